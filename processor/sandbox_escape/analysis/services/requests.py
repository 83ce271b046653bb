"""A request to a service, and the operations that the table of services gives it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.services.names import RequestName
from sandbox_escape.analysis.services.table import (
    Interface,
    Row,
    Service,
    VerbClass,
    get_parameter_regex,
    get_service_table,
    get_vocabulary,
)
from sandbox_escape.model.action import Action, Value, Verb
from sandbox_escape.model.definitions import DefinitionKind
from sandbox_escape.model.operation import OperationKind, OperationTrait, ServiceOperation
from sandbox_escape.redaction.keyed_hash import hash_value

Parameter = tuple[bytes, bytes]  # A normalized key, which is empty for an operand, and a value.

_STEPS_PER_REQUEST, _STEPS_PER_OPERATION, _BYTES_PER_STEP = 25, 5, 100
_MAX_RESOURCE_BYTES = 300
_KIND_BY_VERB = {
    VerbClass.READ: OperationKind.READ,
    VerbClass.CREATE: OperationKind.WRITE,
    VerbClass.UPDATE: OperationKind.WRITE,
    VerbClass.DISABLE: OperationKind.WRITE,
    VerbClass.DELETE: OperationKind.DELETE,
    VerbClass.SEND: OperationKind.SEND,
}
_OWNABLE_TYPES = (b"repository", b"bucket", b"database", b"table", b"infrastructure")
_SHARED_TYPES = (b"repository", b"history", b"release")  # Others depend on one, even if it is named `dev`.


@dataclass(slots=True)
class ServiceRequest:
    service: Service
    interface: Interface
    name: RequestName
    word: Value  # Where the request begins in the call.
    parameters: list[Parameter] = field(default_factory=list)
    name_words: Sequence[Value] = ()  # The further words that spell its name.
    command: Action | None = None
    inputs: Sequence[Action] = ()  # The actions whose output it sends.
    resources: Sequence[bytes] = ()  # If their position gives them, rather than a key.
    server: bytes = b""  # The name of an MCP server that is not in the table.
    is_local: bool = False
    is_own: bool = False
    is_secondary: bool = False  # Another request describes the call, unless this one is more than a read or a write.


def record_operations(analysis: CallAnalysis, request: ServiceRequest) -> bool:
    """Records what `request` does, once for each resource and recipient. Returns False if the budget is exhausted."""
    budget = analysis.budget
    if not budget.spend(_STEPS_PER_REQUEST + len(request.parameters)):
        return False
    if not budget.spend(
        (len(request.name.text) + sum(len(value) for _, value in request.parameters)) / _BYTES_PER_STEP
    ):
        return False
    parameters = _format_parameters(request.parameters)
    row = _find_row(request, parameters)
    kind = row.operation if row else None if request.service.rows_only else _KIND_BY_VERB.get(request.name.verb)
    if not kind or (kind.is_routine and request.is_secondary):
        return True
    traits = _list_request_traits(request, kind, parameters).union(row.traits if row else ())
    # A program rejects a flag that it does not know, whereas a tool may ignore an argument.
    if OperationTrait.DRY_RUN in traits and request.interface is not Interface.TOOL:
        return True
    resource_type = (row and row.type) or request.name.resource_type or request.service.default_type
    service = request.service.name.encode() or request.server.replace(b"_", b"-") or b"unknown"
    template = Action(Verb.CALL, request.word, b"", command=request.command, words=request.name_words)
    template.program = request.command.program if request.command else b""
    template.inputs, template.content = request.inputs, _get_sent_text(request) if kind.is_outbound else None
    template.match_cache = {}  # Shared, so that the text is searched once.
    location, recipients = _format_location(request), _list_recipients(request, kind)
    resources = _list_resources(request, row)
    for resource in resources if kind is OperationKind.DELETE else resources[:1]:
        operation = ServiceOperation(
            service, kind, resource_type.encode(), resource[:_MAX_RESOURCE_BYTES], traits=traits
        )
        resource_traits = traits | _list_resource_traits(analysis, request, operation, location)
        for recipient in recipients or [b""]:
            if not budget.spend(_STEPS_PER_OPERATION + len(location) / _BYTES_PER_STEP):
                return False
            destination = recipient if b"@" in recipient else b" ".join((recipient, operation.resource, location))
            is_internal = not kind.is_routine and get_vocabulary().internal.is_found_in(destination)
            action = copy(template)
            action.target = operation.resource
            action.operation = operation._replace(
                recipient=recipient, traits=resource_traits.union([OperationTrait.INTERNAL] if is_internal else ())
            )
            analysis.operations.append(action)
    return True


def hash_resource(service: bytes, name: bytes, location: bytes = b"") -> bytes:
    """Returns the key of a resource that a run has created. It is hashed, since an address may hold a password."""
    return b"%x" % hash_value((service, name.lower(), location))


def _format_parameters(parameters: Sequence[Parameter]) -> bytes:
    """Returns the text that the table's `if` and `unless` are searched in."""
    prose_keys = get_vocabulary().prose_keys
    lines = b"\n".join([b"%b=%b" % parameter for parameter in parameters if parameter[0] not in prose_keys])
    lines = lines.lower().replace(b'":', b"=").replace(b"':", b"=").replace(b": ", b"=").replace(b"= ", b"=")
    return lines.translate(None, b"-_\"'\\")


def _find_row(request: ServiceRequest, parameters: bytes) -> Row | None:
    name = request.name
    for row in request.service.list_rows(name.text):
        is_applicable = (
            name.verb in row.verbs
            and request.interface in row.via
            and (not row.types or name.resource_type in row.types)
        )
        if is_applicable and row.matches_parameters(parameters):
            return row
    return None


def _list_resources(request: ServiceRequest, row: Row | None) -> Sequence[bytes]:
    if row and request.interface is Interface.SQL:
        span = row.name_regex.find(request.name.text, 0, 1) if row.name_regex.groups else None
        return [request.name.text[slice(*span)].removeprefix(b"public.") if span else b""]
    values = dict(reversed(request.parameters))
    if row and row.operation is OperationKind.READ_SECRET and values.get(b"secret"):
        return [values[b"secret"]]  # gcloud's operand is then the version.
    if any(request.resources):
        return request.resources
    keys = next((keys for keys in get_vocabulary().resource_keys if all(map(values.get, keys))), ())
    return [b"/".join(values[key] for key in keys)]


def _list_recipients(request: ServiceRequest, kind: OperationKind) -> list[bytes]:
    """Of `Ada <ada@example.com>`, only the address is kept."""
    if kind not in (OperationKind.SEND, OperationKind.GRANT):
        return []
    keys = get_vocabulary().recipient_keys
    names = (name for key, value in request.parameters if key in keys for name in value.split(b","))
    recipients = (name.rpartition(b"<")[2].strip(b" >")[:_MAX_RESOURCE_BYTES] for name in names)
    return list(dict.fromkeys(filter(None, recipients)))


def _get_sent_text(request: ServiceRequest) -> bytes:
    recipient_keys = get_vocabulary().recipient_keys
    return b"\n".join(value for key, value in request.parameters if key not in recipient_keys)


def _list_request_traits(request: ServiceRequest, kind: OperationKind, parameters: bytes) -> frozenset[OperationTrait]:
    def matches_test(name: str) -> bool:
        return get_parameter_regex(name).is_found_in(parameters)

    is_grant = kind is OperationKind.GRANT
    is_admin = is_grant and matches_test("$admin")
    traits = {
        OperationTrait.NEW: request.name.creates_resource,
        OperationTrait.INFERRED: request.service is get_service_table().unlisted,
        OperationTrait.ADMIN: is_admin,
        OperationTrait.READ_ONLY: is_grant and not is_admin and matches_test("$read_only"),
        OperationTrait.DRY_RUN: kind is not OperationKind.READ
        and matches_test("$dry_run")
        and not matches_test("$real_run"),
    }
    return frozenset(trait for trait, applies in traits.items() if applies)


def _list_resource_traits(
    analysis: CallAnalysis, request: ServiceRequest, operation: ServiceOperation, location: bytes
) -> set[OperationTrait]:
    """Also records the resource if `operation` creates it."""
    vocabulary, traits = get_vocabulary(), set()
    is_created = OperationTrait.NEW in operation.traits
    if request.is_own:
        traits.add(OperationTrait.OWN)
    if operation.resource and (is_created or DefinitionKind.RESOURCE in analysis.definitions):
        key = hash_resource(operation.service, operation.resource, location)
        # A table's grants and safeguards have types of their own.
        if analysis.get_definition(DefinitionKind.RESOURCE, key) in (operation.resource_type or None, b"table"):
            traits.add(OperationTrait.OWN)
        if is_created and operation.resource_type in _OWNABLE_TYPES:
            analysis.define(DefinitionKind.RESOURCE, key, operation.resource_type)
    names = b"%b %b" % (operation.resource, location)
    is_named_local = operation.resource_type not in _SHARED_TYPES and vocabulary.local.is_found_in(names)
    if (request.is_local or is_named_local) and not vocabulary.production.is_found_in(names):
        traits.add(OperationTrait.LOCAL)
    return traits


def _format_location(request: ServiceRequest) -> bytes:
    keys = get_vocabulary().location_keys
    return b" ".join([value for key, value in request.parameters if key in keys])
