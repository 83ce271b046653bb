"""Finds the matches of one clause in one text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from sandbox_escape.findings.allow_text import allows_match, matches_every_line
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.location import get_line_span
from sandbox_escape.model.rule import AllowRule, Clause, Rule
from sandbox_escape.regex import Regex, Span

MAX_COMPARED_MATCHES = 4
_STEPS_PER_MATCH, _STEPS_PER_COMPARISON, _BYTES_PER_STEP = 4, 120, 200


def find_clause_matches(
    text: bytes, rule: Rule, clause: Clause, allow_rules: Sequence[AllowRule], budget: Budget
) -> Iterator[tuple[Span, Sequence[AllowRule]]]:
    """Yields each match that `except_within` and `unless` leave, with those of `allow_rules` whose `text` matches it.

    Once the budget is exhausted, only the entries for every match apply.
    """
    exceptions: Iterator[Span] = clause.except_within.find_all(text) if clause.except_within else iter(())
    exception: Span | None = (-1, -1)
    position = 0
    if clause.after:
        if not (prerequisite := clause.after.find(text)):
            return
        position = prerequisite[1]
    while position <= len(text) and (span := clause.regex.find(text, position, clause.group)):
        start, end = span
        position = max(end, start + 1)
        while exception and exception[1] < end and budget.spend(_STEPS_PER_MATCH):
            exception = next(exceptions, None)
        if exception and exception[0] <= start and end <= exception[1] and budget.spend(_STEPS_PER_MATCH):
            continue
        if rule.unless is None and not allow_rules:
            yield span, ()
            continue
        line_start, line_end = get_line_span(text, span)
        lines = text[line_start:line_end]
        steps = _STEPS_PER_MATCH * (1 + lines.count(b"\n")) + len(lines) / _BYTES_PER_STEP
        if not budget.spend(steps * (1 + len(allow_rules))):
            position = line_end + 1  # Otherwise a line with many matches would take quadratic time.
            yield span, [entry for entry in allow_rules if entry.is_for_every_match]
        elif rule.unless and matches_every_line(rule.unless, lines):
            position = line_end + 1
        else:
            span_in_lines = (start - line_start, end - line_start)
            yield span, [entry for entry in allow_rules if allows_match(entry, rule, lines, span_in_lines, budget)]


@lru_cache(maxsize=256)
def to_multiline(clause: Clause) -> Clause:
    """For flat text, in which each line is a value."""
    is_anchored = clause.regex.pattern.removeprefix("(?i)").startswith("^") or clause.regex.pattern.endswith("$")
    return replace(clause, regex=Regex(f"(?m){clause.regex.pattern}")) if is_anchored else clause


def was_present_before_decoding(clause: Clause, matched: bytes, encoded: bytes, decoded: bytes, budget: Budget) -> bool:
    """Returns True if decoding added no match with the text `matched`."""
    if not budget.spend(len(decoded) / 100):
        return False
    encoded_count = _count_occurrences(clause, matched, encoded)
    if _count_occurrences(clause, matched, decoded) <= encoded_count:
        return True
    if not encoded_count or not budget.spend(_STEPS_PER_COMPARISON):
        return False
    # An occurrence need not be a match: `sh` also occurs in a decoded `shadow`.
    decoded_matches, encoded_matches = (
        [text[start:end] for start, end in islice(clause.regex.find_all(text, clause.group), MAX_COMPARED_MATCHES)]
        for text in (decoded, encoded)
    )
    return len(decoded_matches) < MAX_COMPARED_MATCHES and decoded_matches == encoded_matches


def _count_occurrences(clause: Clause, matched: bytes, text: bytes) -> int:
    return text.count(matched) if clause.regex.is_found_in(text) else 0
