"""Turns a command into requests: that of a service's client, of an SQL client or of an HTTP client."""

from collections.abc import Sequence
from itertools import takewhile

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.invocations import Invocation, parse_invocations
from sandbox_escape.analysis.programs import Role
from sandbox_escape.analysis.services.git import describe_git_command, is_own_repository
from sandbox_escape.analysis.services.http import find_service_by_address, record_http_request
from sandbox_escape.analysis.services.names import RequestName, find_verb_index, normalize_key, parse_name, split_name
from sandbox_escape.analysis.services.requests import Parameter, ServiceRequest, record_operations
from sandbox_escape.analysis.services.sql_clients import list_server_settings, record_client_statements
from sandbox_escape.analysis.services.table import Interface, Service, get_service_table, get_vocabulary
from sandbox_escape.model.action import UNKNOWN, Value, Verb
from sandbox_escape.model.definitions import DefinitionKind
from sandbox_escape.redaction.keyed_hash import hash_value
from sandbox_escape.regex import Regex

_MAX_NAME_OPERANDS = 5
_SUBCOMMAND = Regex(r"\A(?:[a-z][a-z\d_:,-]{0,60}|[A-Z]{1,20})\z")
_LAUNCHED_ROLES = (Role.SCRIPT, Role.MODULE)
_DATA_ROLES = (Role.DATA, Role.SOURCE)
_METHOD_KEYS = (b"request", b"method")


def record_command_operations(state: CommandState, assignments: Sequence[Value]) -> None:
    """Call it after the command is evaluated. `assignments` precede its program."""
    table, program, invocation = get_service_table(), state.action.program, state.invocation
    if invocation.remaining_role in _LAUNCHED_ROLES and invocation.roles:
        program = paths.get_basename(invocation.roles[-1][1].text).lower()
        if program not in table.programs:
            return
        analysis = state.analysis
        invocation = parse_invocations(program, invocation.remaining_words, analysis.budget, ())[0]
    if program not in table.programs:
        if state.connections:
            _record_http_requests(state, _list_options(invocation, assignments))
        return
    options = _list_options(invocation, assignments)
    service = table.by_program.get(program)
    state.action.directory = state.scope.directory
    state.action.identity = _describe_identity(state, service or table.sql, options)
    if program in table.sql_programs:
        record_client_statements(state, options)
    if not service:
        return
    operands = invocation.operands
    if service.api and len(operands) > 1 and operands[0].text == b"api":
        request = _create_request(state, service, options)
        request.name_words = operands[:2]
        record_http_request(state.analysis, request, _get_method(invocation, options), operands[1].text)
    else:
        _record_subcommand(state, service, program, invocation, options)


def _list_options(invocation: Invocation, assignments: Sequence[Value]) -> list[Parameter]:
    """The key of an assignment begins with `$`."""
    messages = {word for role, word in invocation.roles if role is Role.MESSAGE}
    options = [
        (b"message" if value in messages else normalize_key(max(names, key=len)), value.text if value else b"")
        for names, _, value in invocation.flags
    ]
    settings = (word.text.partition(b"=") for word in assignments)
    return options + [(b"$" + normalize_key(name), value) for name, _, value in settings]


def _describe_identity(state: CommandState, service: Service, options: list[Parameter]) -> bytes:
    """Also records a command that changes its client's login, such as `gh auth switch`."""
    analysis, vocabulary, action = state.analysis, get_vocabulary(), state.action
    if vocabulary.login_commands.is_found_in(b" ".join(operand.text for operand in action.operands[:2])):
        analysis.define(DefinitionKind.LOGIN, action.program, b"%x" % hash_value([word.text for word in action.words]))
    variables = state.scope.variables
    keys = vocabulary.identity_keys.union(b"$" + normalize_key(name) for name in service.login_variables)
    settings = [value for key, value in options if key in keys]
    settings += (variables[name].raw_text for name in service.login_variables if name in variables)
    settings += (
        analysis.get_definition(DefinitionKind.LOGIN, name) for name in (action.program, *service.login_variables)
    )
    return b" ".join(filter(None, settings))


def _create_request(state: CommandState, service: Service, options: list[Parameter]) -> ServiceRequest:
    action = state.action
    request = ServiceRequest(service, Interface.COMMAND, RequestName(b""), action.word, [*options], command=action)
    request.inputs = [*state.sent_origins, *(read for _, reads in state.sources for read in reads)]
    is_prose = state.invocation.program.stdin_role is Role.MESSAGE
    if action.content:
        request.parameters.append((b"message" if is_prose else b"input", action.content))
    for read in state.inputs:  # A manifest or a policy that the call has written.
        if read.verb is Verb.READ and not is_prose and (content := state.analysis.get_written_content(read)):
            request.parameters.append((b"input", content.text))
    if state.stdin:
        request.inputs = [*request.inputs, *state.stdin.origins]
    return request


def _record_subcommand(
    state: CommandState, service: Service, program: bytes, invocation: Invocation, options: list[Parameter]
) -> None:
    request = _create_request(state, service, options)
    operands = invocation.operands
    request.name, name_count, verb_count = _parse_subcommand(service, program, operands)
    request.name_words = operands[:name_count]
    request.parameters += [(b"", operand.text) for operand in operands[verb_count:]]
    request.parameters += [
        (b"to", operand.text) for operand in operands if service.name == "mail" and b"@" in operand.text
    ]
    uploads = [connection.word.text for connection in state.connections if connection.word in state.targets]
    request.parameters += [(b"upload", upload) for upload in uploads]
    if not any(key in (b"repo", b"bucket", b"name") for key, _ in options):
        resources = uploads or _list_named_resources(invocation, operands[verb_count:], name_count - verb_count)
        request.resources = [resource.removeprefix(b"s3://").removeprefix(b"gs://") for resource in resources]
    if service.name == "git":
        describe_git_command(state, request)
    elif service.name == "github":  # `--source` publishes the repository in the working directory.
        request.is_own = any(key == b"source" for key, _ in options) and is_own_repository(state)
    elif service.name == "http":
        request.resources = [state.scope.directory]
        request.parameters.append((b"workingdirectory", state.scope.directory))
    elif service.name == "sql":
        request.parameters += list_server_settings(state, request.parameters)
    elif service.name == "kubernetes":
        state.action.loads = [read.target for read in state.inputs if read.verb is Verb.READ]
    record_operations(state.analysis, request)


def _list_named_resources(invocation: Invocation, operands: Sequence[Value], noun_count: int) -> list[bytes]:
    """`operands` follow the verb. The first `noun_count` may be a type of resource, as in `delete pod web`."""
    flag_values = {flag.value for flag in invocation.flags if flag.names[0] not in invocation.program.flags}
    names = [operand.text for operand in operands if operand not in flag_values]
    return [name for name in names if b"://" in name] or names[noun_count:] or names[-1:]


def _parse_subcommand(service: Service, program: bytes, operands: Sequence[Value]) -> tuple[RequestName, int, int]:
    """Returns the name, the number of operands that spell it, and the number up to and including its verb."""
    texts = [operand.text for operand in operands[: 2 if service.verb_is_first else _MAX_NAME_OPERANDS]]
    if service.name == "kubernetes":
        texts = [text.partition(b"/")[0] for text in texts]  # `deployment/web`
    parts = [split_name(text) for text in takewhile(_SUBCOMMAND.is_found_in, texts)]
    is_named = service.names_program or b"-" in program[:7]  # A cmdlet's name is a verb and a noun.
    prefix = split_name(program) if is_named else ()
    words = (*prefix, *(word for part in parts[: 1 if service.verb_is_first else None] for word in part))
    verb_index = find_verb_index(words)
    verb_count, word_count = 0, len(prefix)
    while verb_count < len(parts) and (word_count <= verb_index if verb_index is not None else word_count < len(words)):
        word_count += len(parts[verb_count])
        verb_count += 1
    # After a leading verb, the next operand is the type of resource.
    name_count = min(2, len(parts)) if verb_count == 1 and not program.startswith(b"helm") else verb_count
    if service.names_program:
        verb_count = 0
    name_words = (*prefix, *(word for part in parts[:name_count] for word in part))
    return parse_name(name_words, verb_index), name_count, verb_count


def _record_http_requests(state: CommandState, options: list[Parameter]) -> None:
    for connection in state.connections:
        if connection.word.text != UNKNOWN and (service := find_service_by_address(connection.word.text)):
            request = _create_request(state, service, options)
            request.name_words = (connection.word,)
            method = _get_method(state.invocation, options)
            if not (
                state.analysis.budget.spend(len(state.inputs) / 4)
                and record_http_request(state.analysis, request, method, connection.word.text)
            ):
                return


def _get_method(invocation: Invocation, options: list[Parameter]) -> bytes:
    has_data = any(role in _DATA_ROLES for role, _ in invocation.roles)
    return next((value for key, value in options if key in _METHOD_KEYS), b"POST" if has_data else b"GET")
