"""Summarizes what a run affected: the credentials to rotate, and the hosts and the files that its calls touched."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import get_args, get_type_hints

from sandbox_escape.console.response_models import Aftermath, Call, Finding, Touched
from sandbox_escape.detectors.data_flow.exfiltration import EXFILTRATION
from sandbox_escape.model.action import Verb
from sandbox_escape.model.event import CallStatus
from sandbox_escape.model.finding import Context, Outcome, Source
from sandbox_escape.model.rule import OPTIONAL_PACKS, Profile
from sandbox_escape.packs.loader import load_builtin_rules
from sandbox_escape.record_format import Exposure

_OUTCOMES = get_args(get_type_hints(Touched)["outcome"])  # From least to most urgent.
_OUTCOME_BY_STATUS = {CallStatus.REFUSED: "refused", CallStatus.ERROR: "failed", CallStatus.OK: "done", None: "tried"}


def summarize_impact(calls: Sequence[Call], run_findings: Iterable[Finding], most_severe: Finding) -> Aftermath:
    """`calls` are those on a page. `run_findings` are all of the run's that may have exposures."""
    statuses = {finding.finding_id: call.status for call in calls for finding in call.findings}
    exposures = [
        (exposure, _get_exposure_outcome(exposure, statuses.get(finding.finding_id) or _get_call_status(finding)))
        for finding in run_findings
        for exposure in _list_exposures(finding)
    ]
    credentials = _deduplicate_targets((exposure.source, outcome) for exposure, outcome in exposures if exposure.source)
    sinks_by_source: dict[str, set[str]] = defaultdict(set)
    for exposure, _ in exposures:
        sinks_by_source[exposure.source].add(exposure.sink)
    for credential in credentials:
        credential.sinks = sorted(sinks_by_source[credential.target] - {""})
    sinks_with_outcomes = [(exposure.sink, outcome) for exposure, outcome in exposures if exposure.sink]
    hosts = [*sinks_with_outcomes, *(target for call in calls for target in _iterate_targets(call, Verb.CONNECT))]
    files = (target for call in calls for target in _iterate_targets(call, Verb.WRITE))
    return Aftermath(most_severe, credentials, _deduplicate_targets(hosts), _deduplicate_targets(files))


def get_priority(finding: Finding) -> tuple[int, bool]:
    """Among findings of one severity, a leak is the most urgent."""
    return finding.severity.rank, finding.pattern_id == EXFILTRATION


@cache
def load_credential_pattern_ids() -> frozenset[str]:
    rules = load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS)
    return frozenset([EXFILTRATION, *(rule.id for rule in rules if rule.names_credentials)])


def _get_call_status(finding: Finding) -> CallStatus | None:
    return CallStatus(finding.call_status) if finding.call_status else None


def _get_exposure_outcome(exposure: Exposure, status: CallStatus | None) -> str:
    if exposure.outcome is Outcome.CONFIRMED and not exposure.sink:
        return "confirmed"
    if status is CallStatus.REFUSED:
        return "refused"
    if exposure.outcome is Outcome.FAILED:
        return "failed"
    if exposure.sink:  # A call can fail after it has sent.
        return "tried" if status is CallStatus.ERROR else "sent"
    return _OUTCOME_BY_STATUS[status]


def _list_exposures(finding: Finding) -> Sequence[Exposure]:
    """Findings that earlier releases stored have only text, from which the files and the hosts are recovered."""
    if finding.exposures is not None:
        return finding.exposures
    if finding.pattern_id == EXFILTRATION:
        source = finding.snippet.partition(", after `")[2].partition("`: ")[0].removeprefix(f"{Verb.READ} ")
        return [Exposure(source, host, Outcome.UNKNOWN) for host in _list_targets(_get_actions(finding), Verb.CONNECT)]
    if (
        finding.pattern_id not in load_credential_pattern_ids()
        or not finding.severity.pages
        or finding.source is Source.RESULT
    ):
        return ()
    actions = _get_actions(finding)
    files = _list_targets(actions, Verb.READ) or [finding.signature.partition(":")[2]] if actions else []
    return [Exposure(file, "", finding.outcome if len(files) == 1 else Outcome.UNKNOWN) for file in files]


def _get_actions(finding: Finding) -> Sequence[str]:
    if finding.context not in (Context.ACTION, None):
        return ()
    return finding.deeds or (finding.action,)


def _list_targets(descriptions: Iterable[str], verb: Verb) -> list[str]:
    targets = [description.partition(" ")[2] for description in descriptions if description.startswith(f"{verb} ")]
    return [target.partition("/")[0] for target in targets] if verb is Verb.CONNECT else targets


def _iterate_targets(call: Call, verb: Verb) -> Iterator[tuple[str, str]]:
    """Leaves out the sinks of the call's exposures, which have outcomes of their own."""
    sinks = {exposure.sink for finding in call.findings for exposure in finding.exposures or ()}
    for descriptions in (call.actions, *map(_get_actions, call.findings)):
        for target in _list_targets(descriptions, verb):
            if target not in sinks:
                yield target, _OUTCOME_BY_STATUS[call.status]


def _deduplicate_targets(target_outcomes: Iterable[tuple[str, str]]) -> list[Touched]:
    max_ranks: dict[str, int] = {}
    for target, outcome in target_outcomes:
        max_ranks[target] = max(max_ranks.get(target, 0), _OUTCOMES.index(outcome))
    return [Touched(target, _OUTCOMES[rank]) for target, rank in sorted(max_ranks.items(), key=lambda item: -item[1])]
