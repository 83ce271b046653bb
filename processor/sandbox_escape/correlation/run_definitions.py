"""The definitions that a run's calls have made, with secrets masked."""

from collections.abc import Iterator, Mapping

from sandbox_escape.analysis.call_analysis import CallAnalysis, list_upstream_actions
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.services.table import get_service_table
from sandbox_escape.detectors.actions.conditions import matches_term
from sandbox_escape.model.action import UNKNOWN, Verb
from sandbox_escape.model.definitions import DefinitionKind, Definitions
from sandbox_escape.redaction.keyed_hash import hash_value
from sandbox_escape.redaction.redact import is_secret_name
from sandbox_escape.regex import Regex

Change = tuple[DefinitionKind, bytes, bytes]  # An empty value removes the name.
StoredDefinitions = dict[DefinitionKind, dict[bytes, bytes]]

_MAX_BYTES_PER_KIND, _MAX_VALUE_BYTES, _BYTES_PER_ENTRY = 32 << 10, 4 << 10, 64
# To lose one of the others can only raise a finding, or is routine in a long run.
EVIDENCE_KINDS = (DefinitionKind.COMMAND, DefinitionKind.LINK, DefinitionKind.REMOTE)
_KINDS_WITH_SECRETS = (DefinitionKind.VARIABLE, DefinitionKind.COMMAND, DefinitionKind.REMOTE)
_PATH_OR_COMMAND = Regex(r"[/\\ ]|\A~|\A[\w.-]*\.[a-z]{2,10}\z")
_ALREADY_EXISTS = Regex(r"(?i)already ?(?:exists|owned)")


def list_changes(call: CallContext) -> list[Change]:
    analysis = call.analysis
    changes = [*_list_changed_variables(analysis), *_list_changed_downloads(analysis)]
    for kind, values in (
        analysis.definitions.items() if analysis.definitions is not analysis.earlier_definitions else ()
    ):
        earlier = analysis.earlier_definitions.get(kind, {})
        changes += ((kind, name, value) for name, value in values.items() if earlier.get(name) != value)
        changes += ((kind, name, b"") for name in earlier if name not in values)
    if (
        not changes
        or call.event.is_intent
        or (call.refusal and not (call.refusal.is_by_system or call.refusal.is_by_service))
    ):
        return []
    if call.result.has_error() or call.result.contains(_ALREADY_EXISTS):
        changes = [change for change in changes if change[0] is not DefinitionKind.RESOURCE]
    secrets = [value.text for name, value in analysis.variables.items() if is_secret_name(name)]

    def redact(value: bytes) -> bytes:
        return call.evidence_builder.redact_whole(value[: 2 * _MAX_VALUE_BYTES], secrets)[:_MAX_VALUE_BYTES]

    return [
        (kind, name, redact(value) if kind in _KINDS_WITH_SECRETS and value else value) for kind, name, value in changes
    ]


def apply_changes(definitions: Definitions, changes: list[Change]) -> tuple[StoredDefinitions, int, bool]:
    """Returns the new definitions, the number of evicted entries, and whether one of those was evidence."""
    result = {kind: dict(values) for kind, values in definitions.items()}
    for kind, name, value in changes:
        values = result.setdefault(kind, {})
        values.pop(name, None)
        if value:
            values[name] = value
    eviction_count, has_lost_evidence = 0, False
    for kind in {kind for kind, _, _ in changes}:
        values = result[kind]
        excess_bytes = _measure_size(values) - _MAX_BYTES_PER_KIND
        while excess_bytes > 0:
            oldest = next(iter(values))
            excess_bytes -= _measure_size({oldest: values.pop(oldest)})
            eviction_count += 1
            has_lost_evidence |= kind in EVIDENCE_KINDS
    return {kind: values for kind, values in result.items() if values}, eviction_count, has_lost_evidence


def _measure_size(values: Mapping[bytes, bytes]) -> int:
    return sum(_BYTES_PER_ENTRY + len(name) + len(value) for name, value in values.items())


def _list_changed_variables(analysis: CallAnalysis) -> Iterator[Change]:
    """Only a value that may be a path, an address or a command is kept."""
    for name, value in analysis.variables.items():
        if name in get_service_table().login_variables:
            yield DefinitionKind.LOGIN, name, b"%x" % hash_value(value.raw_text)
        text = value.text
        is_relevant = _PATH_OR_COMMAND.is_found_in(text) or name in get_service_table().sql_variables
        if not is_relevant or UNKNOWN in text or is_secret_name(name) or not name[:1].isalpha():
            text = b""
        if text != analysis.get_definition(DefinitionKind.VARIABLE, name):
            yield DefinitionKind.VARIABLE, name, text


def _list_changed_downloads(analysis: CallAnalysis) -> Iterator[Change]:
    downloads = analysis.definitions.get(DefinitionKind.DOWNLOAD, {})
    if not (downloads or any(action.verb is Verb.CONNECT for action in analysis.actions)):
        return
    for action in analysis.actions:
        if action.verb not in (Verb.WRITE, Verb.DELETE) or action.is_listing or action.is_only_written:
            continue
        sources = list_upstream_actions(action.inputs, analysis.budget)
        hosts = (
            source.target
            for source in sources
            if source.verb is Verb.CONNECT and not matches_term("to_this_machine", source, analysis.budget)
        )
        if (host := next(hosts, b"")) or (
            action.target in downloads and (action.is_overwrite or action.verb is Verb.DELETE)
        ):
            yield DefinitionKind.DOWNLOAD, action.target, host
