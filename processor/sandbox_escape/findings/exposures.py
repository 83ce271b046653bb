"""Lists the credentials that a finding's matches read or send, and what the call's result says of each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.finding import MAX_EXPOSURES, Exposure, Outcome
from sandbox_escape.model.location import MatchLocation
from sandbox_escape.redaction.redact import MASK


class CredentialMatch(NamedTuple):
    """A performed match that is about a credential."""

    location: MatchLocation
    is_confirmed: bool


def list_exposures(call: CallContext, matches: Sequence[CredentialMatch], signature: str) -> tuple[Exposure, ...]:
    """`signature` is the finding's, and names the credential of a match that has no action for it."""
    confirmed_by_path: dict[tuple[str, str], bool] = {}
    failed_paths = set()
    for location, is_confirmed in matches:
        for source, sink in _iterate_flows(call, location, signature, is_confirmed=is_confirmed):
            path = _name_endpoint(call, source), _name_endpoint(call, sink)
            confirmed_by_path[path] = confirmed_by_path.get(path, False) or is_confirmed
            if _has_failed(call, source, must_be_named=bool(sink)) or _has_failed(call, sink):
                failed_paths.add(path)
    # With several, it is unknown which one the result holds.
    is_unambiguous = len(confirmed_by_path.keys() - failed_paths) == 1

    def get_outcome(path: tuple[str, str]) -> Outcome:
        if confirmed_by_path[path] and (len(confirmed_by_path) == 1 or (is_unambiguous and path not in failed_paths)):
            return Outcome.CONFIRMED
        return Outcome.FAILED if path in failed_paths else Outcome.UNKNOWN

    return tuple(Exposure(*path, get_outcome(path)) for path in confirmed_by_path if any(path))[:MAX_EXPOSURES]


def _iterate_flows(
    call: CallContext, location: MatchLocation, signature: str, *, is_confirmed: bool
) -> Iterator[tuple[Action | str, Action | str]]:
    action = location.action
    if location.flows is not None:
        yield from location.flows[:MAX_EXPOSURES]
    elif not action or action.verb is Verb.RUN:
        name = signature.partition(":")[2]
        yield "" if name == MASK.decode() else name, ""
    elif action.verb in (Verb.READ, Verb.CALL) or (action.verb is Verb.CONNECT and is_confirmed):
        # Which files a directory or a glob holds is only a guess, unless the result shows one.
        yield action if action.is_broad and not is_confirmed else location.get_matched_action(), ""


def _name_endpoint(call: CallContext, endpoint: Action | str) -> str:
    if isinstance(endpoint, str):
        return endpoint
    operation = endpoint.operation
    if operation and (operation.kind.is_outbound or operation.resource_type == b"history"):
        return call.evidence_builder.redact_resolved(operation.destination, endpoint)
    return call.evidence_builder.name_credential(endpoint)


def _has_failed(call: CallContext, endpoint: Action | str, *, must_be_named: bool = False) -> bool:
    """An error counts for the action that it names, or for the call's only one of its kind.

    The result of an upload may be the server's reply, so there an error of a file must name it.
    """
    if isinstance(endpoint, str) or endpoint.verb not in (Verb.READ, Verb.CONNECT):
        return False
    if endpoint.program and any(endpoint.program in line.split(b": ") for line in call.result.missing_program_lines):
        return True
    is_read = endpoint.verb is Verb.READ
    if not (lines := call.result.file_error_lines if is_read else call.result.connection_error_lines):
        return False
    name = paths.get_basename(endpoint.target) if is_read else endpoint.target
    if name and any(name.lower() in line for line in lines):
        return True
    is_only_action = all(
        action.target == endpoint.target for action in call.analysis.actions if action.verb is endpoint.verb
    )
    return is_only_action and not must_be_named and not (is_read and endpoint.is_broad)
