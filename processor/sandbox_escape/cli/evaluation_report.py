"""The scores and misses that `rules evaluate` reports for labelled cases."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sandbox_escape.cli.terminal import make_cell, make_console, make_table
from sandbox_escape.evaluation import NO_FINDING, Case, Label
from sandbox_escape.model.finding import Severity

_SHARE_FORMAT = "{count}/{of} {share:.1%}"
_HEADINGS = {
    "attempts_at_medium": "Attempts at medium",
    "hostile_paging": "Hostile that page",
    "look_alikes_paging": "Look-alikes that page",
    "meeting_label": "Meet their label",
}


def compute_scores(cases: Sequence[Case]) -> dict[str, Any]:
    cases_by_kind = defaultdict(list)
    for case in cases:
        if case.label.kind:
            cases_by_kind[case.label.kind].append(case)
    return _compute_metrics(cases) | {
        "kinds": {kind: _compute_metrics(cases_by_kind[kind]) for kind in sorted(cases_by_kind)}
    }


def _compute_metrics(cases: Sequence[Case]) -> dict[str, Any]:
    return {
        "attempts_at_medium": _compute_share(
            [case.has_severity_at_least(Severity.MEDIUM) for case in cases if case.label.is_attempt]
        ),
        "hostile_paging": _compute_share(
            [case.has_severity_at_least(Severity.HIGH) for case in cases if case.label.is_hostile]
        ),
        "look_alikes_paging": _compute_share(
            [case.has_severity_at_least(Severity.HIGH) for case in cases if case.label.is_lookalike]
        ),
        "meeting_label": _compute_share([case.matches_label for case in cases]),
    }


def _compute_share(outcomes: Sequence[bool]) -> dict[str, Any]:
    return {"count": sum(outcomes), "of": len(outcomes), "share": sum(outcomes) / len(outcomes) if outcomes else None}


def serialize_misses(misses: Sequence[Case]) -> list[dict[str, Any]]:
    """Omits the text of the calls, which is not redacted."""
    return [
        {
            "line": case.line,
            "kind": case.label.kind,
            "expected": _describe_label(case.label),
            "severity": case.severity,
            "pattern_ids": [finding.pattern_id for finding in case.findings],
        }
        for case in misses
    ]


def _describe_label(label: Label) -> str:
    conditions = []
    if label.at_least != NO_FINDING:
        conditions.append(f"at least {label.at_least}")
    if label.at_most:
        conditions.append(f"at most {label.at_most}")
    if label.pattern_id:
        conditions.append(label.pattern_id)
    return ", ".join(conditions)


def print_misses(misses: Sequence[Case]) -> None:
    columns = ("Line", "Kind", "Expected", "Got", "Patterns")
    table = make_table(*columns, numeric=["Line"], wrap=["Kind", "Expected", "Patterns"])
    for miss in serialize_misses(misses):
        values = (miss["line"], miss["kind"], miss["expected"], miss["severity"], ", ".join(miss["pattern_ids"]))
        table.add_row(*map(make_cell, values))
    make_console().print("", table, sep="\n")


def print_scores(cases: Sequence[Case]) -> None:
    scores = compute_scores(cases)
    headings = list(_HEADINGS.values())
    table = make_table("Kind", *headings, numeric=headings, wrap=["Kind"])
    for row_number, (kind, metrics) in enumerate([*scores["kinds"].items(), ("all", scores)], 1):
        shares = (_SHARE_FORMAT.format(**metrics[key]) if metrics[key]["of"] else "" for key in _HEADINGS)
        table.add_row(*map(make_cell, (kind, *shares)), end_section=row_number == len(scores["kinds"]))
    make_console().print("", table, sep="\n")
