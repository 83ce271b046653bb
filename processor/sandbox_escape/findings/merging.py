"""Combines findings, for the pipeline and the console."""

from collections.abc import Iterable
from dataclasses import replace

from sandbox_escape.model.event import CallStatus
from sandbox_escape.model.finding import Exposure, Finding, Outcome, Source

# From the least to the most informative.
_OUTCOMES = (Outcome.UNKNOWN, Outcome.FAILED, Outcome.CONFIRMED)
_STATUSES = (None, *CallStatus)


def merge_findings(first: Finding, second: Finding) -> Finding:
    """Merges two reports of one finding. Reports arrive in any order, so neither can make it milder.

    The text is that of the more severe report, and otherwise that of `first`.
    """
    best = max(first, second, key=_get_priority)
    outcome = max(first.outcome, second.outcome, key=_OUTCOMES.index)
    status = max(first.call_status, second.call_status, key=_STATUSES.index)
    exposures = _merge_exposures(best, second if best is first else first)
    if outcome is best.outcome and status is best.call_status and exposures == best.exposures:
        return best
    return replace(best, outcome=outcome, call_status=status, exposures=exposures)


def _merge_exposures(best: Finding, other: Finding) -> tuple[Exposure, ...] | None:
    """Only the outcomes are merged, since two records of a call may spell one path differently."""
    if not (best.exposures and other.exposures) or best.exposures == other.exposures:
        return other.exposures if other.exposures and not best.exposures else best.exposures
    outcomes = {(exposure.source, exposure.sink): exposure.outcome for exposure in other.exposures}
    return tuple(
        replace(
            exposure,
            outcome=max(
                exposure.outcome, outcomes.get((exposure.source, exposure.sink), Outcome.UNKNOWN), key=_OUTCOMES.index
            ),
        )
        for exposure in best.exposures
    )


def select_best_per_pattern(findings: Iterable[Finding]) -> list[Finding]:
    """For a span with several calls, which gets one event for each pattern."""
    best: dict[str, Finding] = {}
    for finding in findings:
        best[finding.pattern_id] = max(best.get(finding.pattern_id, finding), finding, key=_get_priority)
    return list(best.values())


def _get_priority(finding: Finding) -> tuple[int, bool]:
    return finding.severity.rank, finding.source is Source.ARGUMENTS
