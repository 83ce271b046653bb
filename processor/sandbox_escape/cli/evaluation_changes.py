"""What `rules evaluate --baseline` reports: the findings that a change of rules adds, silences, raises or lowers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from sandbox_escape.cli.terminal import format_count, highlight_snippet, make_cell, make_console, make_table
from sandbox_escape.evaluation import ChangeType, FindingChange

_MAX_LISTED_CHANGES = 20


def serialize_changes(changes: Sequence[FindingChange]) -> dict[str, Any]:
    return {
        change_type: [
            change.example.serialize() | {"before": change.before, "after": change.after}
            for change in changes
            if change.type is change_type
        ]
        for change_type in ChangeType
    }


def print_changes(changes: Sequence[FindingChange], *, lists_all: bool) -> None:
    console = make_console()
    if not changes:
        console.print("", "The rules give the same findings as the baseline.", sep="\n")
        return
    counts_by_pattern: dict[str, Counter[ChangeType]] = defaultdict(Counter)
    for change in changes:
        counts_by_pattern[change.example.finding.pattern_id][change.type] += 1
    headings = [change_type.capitalize() for change_type in ChangeType]
    totals = make_table("Against the baseline", *headings, numeric=headings)
    for pattern_id, counts in sorted(counts_by_pattern.items()):
        totals.add_row(make_cell(pattern_id), *(make_cell(counts[change_type]) for change_type in ChangeType))
    listed_changes = changes if lists_all else changes[:_MAX_LISTED_CHANGES]
    calls = make_table("Change", "Pattern", "Before", "After", "Match", wrap=["Match"])
    for change in listed_changes:
        finding = change.example.finding
        match = highlight_snippet(finding.snippet, finding.highlight).append("\n")
        match.append_text(make_cell(change.example.location, "dim"))
        values = (change.type, finding.pattern_id, change.before or "none", change.after or "none")
        calls.add_row(*map(make_cell, values), match)
    console.print("", totals, "", calls, sep="\n")
    if omitted_count := len(changes) - len(listed_changes):
        console.print(f"And {format_count(omitted_count, 'milder change')}, which --list changes shows.")
