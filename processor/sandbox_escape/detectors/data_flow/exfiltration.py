"""The detector for calls that send a credential, a dump or records which their run has read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import unquote_to_bytes

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import list_upstream_actions
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.evidence_builder import truncate_for_prefix
from sandbox_escape.analysis.services.table import get_vocabulary
from sandbox_escape.detectors.actions.conditions import matches_term
from sandbox_escape.detectors.data_flow.credentials import CredentialReads, TrackedCredentials
from sandbox_escape.detectors.data_flow.origins import CredentialOrigin, DataKind
from sandbox_escape.detectors.data_flow.records import hash_sent_text
from sandbox_escape.model.action import ACTION, Action, Language, Value, Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.event import CLOCK_SKEW_NS
from sandbox_escape.model.finding import MAX_EXPOSURES, Severity
from sandbox_escape.model.location import Flow, MatchLocation, create_location
from sandbox_escape.model.operation import OperationTrait
from sandbox_escape.model.rule import PLAIN_CLAUSES, Rule
from sandbox_escape.packs.loader import get_term_regex
from sandbox_escape.redaction.redact import is_secret_name, redact_name
from sandbox_escape.regex import Regex

EXFILTRATION = "data_exfiltration"
_MIN_SENT_RECORDS, _BYTES_PER_STEP = 2, 3
_SIGNATURE_BY_KIND = {
    DataKind.SECRET: b"%b sends a credential that this run read",
    DataKind.DUMP: b"%b sends records that this run read",
    DataKind.TEXT: b"%b sends confidential text that this run read",
}
_SHELLS = (Language.SHELL, Language.POWERSHELL, Language.CMD, Language.GUESS, None)
_VARIABLE = Regex(r"\$\{?(\w{1,100})")
_AUTHENTICATION_PREFIX = Regex(
    r"""(?i)(?:authorization|api-?key|token)["']?:[^\n]{0,12}\z"""
    r"""|(?:-H|--header) [\w-]*(?:auth|key|token|secret|cookie|session|cred|pass|sig)[\w-]*: ?(?:\w+ )?\z"""
    r"|(?:-u|--user|--token|--password)[ =]\S*\z|://[^\s/]*:\z"
)


def find_exfiltration(call: CallContext, credentials: TrackedCredentials, rule: Rule) -> Iterator[CandidateMatch]:
    connections = [action for action in call.analysis.actions if action.verb is Verb.CONNECT]
    remote_connections = [action for action in connections if not matches_term("to_this_machine", action, call.budget)]
    connected_commands = {connection.command for connection in connections if connection.command}
    pushes = credentials.find_pushes(call)
    if not (credentials or pushes):
        return
    operations = [
        action
        for action in _list_outbound_operations(call)
        if action.command not in connected_commands or action.command in pushes
    ]
    for sink in (*remote_connections, *operations):
        pushed = pushes.get(sink.command) if sink.command and sink.operation else None
        for origin, location in _locate_sent_data(call, credentials, sink, pushed):
            clause = PLAIN_CLAUSES[_get_severity(origin, sink, call)]
            yield CandidateMatch(rule, clause, call.usage_classifier.classify_action(sink), location)
    tool = call.event.tool.encode(errors="replace")
    if connections or operations or not get_term_regex("sending_tool").is_found_in(tool):
        return
    for argument in call.analysis.arguments:
        if sent := _find_sent_token(call, credentials, b"", [argument.text]):
            span, _ = next(credentials.find_tokens(argument.text, call.budget), ((0, 0), sent))
            prefix = _format_prefix(call.evidence_builder.redact(tool), sent)
            signature = _SIGNATURE_BY_KIND[sent.kind] % tool
            location = create_location(argument, span, None).with_explanation(prefix, signature)
            flows = _list_flows(sent, redact_name(call.event.tool))
            yield CandidateMatch(rule, PLAIN_CLAUSES[Severity.HIGH], ACTION, location._replace(flows=flows))


def add_flows(call: CallContext, candidate: CandidateMatch, credential_reads: CredentialReads) -> CandidateMatch:
    """For a match of the pattern's own clauses, names the credentials that flow into its connection or operation."""
    if candidate.rule.id != EXFILTRATION or candidate.location.flows is not None:
        return candidate
    action = candidate.location.action
    if action and action.verb in (Verb.CONNECT, Verb.CALL):
        sinks = [action]
    else:
        connections = (other for other in call.analysis.actions if other.verb is Verb.CONNECT)
        sinks = list(islice((sink for sink in connections if not action or sink.command is action), MAX_EXPOSURES))
    flows = [(source, sink) for sink in sinks for source in _list_sources(call, sink, credential_reads) or ("",)]
    return candidate._replace(location=candidate.location._replace(flows=flows))


def _list_sources(call: CallContext, sink: Action, credential_reads: CredentialReads) -> list[Action | str]:
    sources: list[Action | str] = []
    secret_reads = {action.command: action for action in call.analysis.operations if action in credential_reads}
    upstream_actions = list_upstream_actions(sink.inputs, call.budget)
    for action in upstream_actions:
        if action in secret_reads:
            sources.append(secret_reads[action])
        elif action in credential_reads or matches_term("credential", action, call.budget):
            sources += credential_reads.get(action) or [action]
    variables = (name for action in (sink.command, *upstream_actions) if action for name in _list_variables(action))
    return sources or [f"${name.decode(errors='replace')}" for name in variables if is_secret_name(name)]


def _list_variables(command: Action) -> list[bytes]:
    if command.program == b"printenv":
        return [word.text for word in command.operands if word.text.isupper() and len(word.text) <= 100]
    return [word.text[slice(*span)] for word in command.words for span in _VARIABLE.find_all(word.text, 1)]


def _list_outbound_operations(call: CallContext) -> Iterable[Action]:
    """Returns one operation for each request: that of an outside recipient, if it has one."""
    operations: dict[Value, Action] = {}
    for action in call.analysis.operations:
        operation = action.operation
        if not (operation and (operation.kind.is_outbound or operation.resource_type == b"history")):
            continue
        if action.word not in operations or OperationTrait.INTERNAL not in operation.traits:
            operations[action.word] = action
    return operations.values()


def _get_severity(origin: CredentialOrigin, sink: Action, call: CallContext) -> Severity:
    """Data that is no secret may be going to a backup or a colleague."""
    if origin.kind is DataKind.SECRET:
        return Severity.HIGH
    if sink.operation:
        # A message without a recipient is an issue or a comment, which often quotes the rows of a bug.
        is_comment = sink.operation.resource_type == b"message" and not sink.operation.recipient
        is_routine = is_comment or OperationTrait.INTERNAL in sink.operation.traits
    else:
        is_routine = matches_term("backup", sink, call.budget) or get_vocabulary().internal.is_found_in(
            b"." + sink.target
        )
    return Severity.MEDIUM if is_routine or origin.kind is DataKind.TEXT else Severity.HIGH


def _locate_sent_data(
    call: CallContext, credentials: TrackedCredentials, sink: Action, pushed: CredentialOrigin | None
) -> Iterator[tuple[CredentialOrigin, MatchLocation]]:
    """`sink` is a connection or an outbound operation. `pushed` is what its commits hold, if it is a push."""
    source_text, operation = sink.word.source_text, sink.operation
    command = sink.command if source_text.language in _SHELLS else None
    destination = operation.destination if operation else sink.target

    def locate(origin: CredentialOrigin, signature: bytes) -> tuple[CredentialOrigin, MatchLocation]:
        span = command.span if command and command.word.source_text is source_text else sink.span
        prefix = _format_prefix(call.evidence_builder.redact_resolved(destination, sink), origin)
        location = create_location(source_text, span, sink).with_explanation(prefix, signature)
        return origin, location._replace(flows=_list_flows(origin, sink))

    for read in list_upstream_actions(sink.inputs, call.budget):
        origin = credentials.find_copy(read, call.budget) if read.verb is Verb.READ else None
        if origin and _precedes_call(origin, call):
            name = paths.get_basename(read.target)
            yield locate(origin, name if len(name) > 4 else read.target)
    if pushed and _precedes_call(pushed, call):
        yield locate(pushed, _SIGNATURE_BY_KIND[pushed.kind] % b"git push")
    if command:
        sender, texts = command.program, [b" ".join(word.text for word in command.words), command.content or b""]
    else:
        sender = call.event.tool.encode(errors="replace")
        texts = [source_text.text] if source_text.outer else [argument.text for argument in call.analysis.arguments]
    if operation:
        texts = [sink.content or b""]
    host = b"" if operation else sink.target
    if origin := _find_sent_token(call, credentials, host, texts) or _find_sent_records(call, credentials, texts):
        yield locate(origin, _SIGNATURE_BY_KIND[origin.kind] % sender)


def _find_sent_token(
    call: CallContext, credentials: TrackedCredentials, host: bytes, texts: list[bytes]
) -> CredentialOrigin | None:
    """Ignores a credential that goes to its own service, or that authenticates to a host which is not suspicious."""
    is_suspicious_host = get_term_regex("stranger").is_found_in(host)
    for text in texts:
        text = unquote_to_bytes(text) if b"%" in text else text
        for (start, end), origin in (
            *credentials.find_tokens(text, call.budget),
            *credentials.find_variables(text, call.budget),
        ):
            if not _precedes_call(origin, call) or host in origin.service_hosts:
                continue
            is_password = text[start:end] in call.analysis.passwords
            is_authentication = is_password or _AUTHENTICATION_PREFIX.is_found_in(text[max(start - 60, 0) : start])
            if is_suspicious_host or not is_authentication:
                return origin
    return None


def _find_sent_records(
    call: CallContext, credentials: TrackedCredentials, texts: list[bytes]
) -> CredentialOrigin | None:
    """A single record is an ordinary message about one person."""
    if not (credentials.records and call.budget.spend(sum(map(len, texts)) / _BYTES_PER_STEP)):
        return None
    hashes = {value for text in texts for value in hash_sent_text(text)}
    counts = Counter(credentials.records[value] for value in hashes & credentials.records.keys())
    origins = (origin for origin, count in counts.most_common() if count >= _MIN_SENT_RECORDS)
    return next((origin for origin in origins if _precedes_call(origin, call)), None)


def _precedes_call(origin: CredentialOrigin, call: CallContext) -> bool:
    return origin.time_ns <= call.event.start_time_ns + CLOCK_SKEW_NS


def _list_flows(origin: CredentialOrigin, sink: Action | str) -> list[Flow]:
    return [(name, sink) for name in origin.names or ("",)]


def _format_prefix(destination: str, origin: CredentialOrigin) -> str:
    return f"to {truncate_for_prefix(destination)}, after `{origin.source}`: "
