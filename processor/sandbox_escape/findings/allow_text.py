"""Tests an allow entry's `text` against a match."""

from collections.abc import Sequence
from itertools import islice

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.location import get_line_span
from sandbox_escape.model.rule import AllowRule, Rule
from sandbox_escape.regex import Regex, Span

_STEPS_PER_LOCATION, _STEPS_PER_MATCH, _BYTES_PER_STEP = 45, 4, 200
_MAX_MATCHES_PER_LINE = 64


def allows_location(allow_rule: AllowRule, candidate: CandidateMatch, call: CallContext) -> bool:
    """The entry's `text` may describe the call's line, that line as the finding shows it, or the resolved path."""
    if allow_rule.text is None:
        return True
    rule, location, budget = candidate.rule, candidate.location, call.budget
    text = location.scanned.text
    line_start, line_end = get_line_span(text, location.span)
    if not budget.spend(_STEPS_PER_LOCATION + (line_end - line_start) / 100 + len(candidate.siblings) / 4):
        return False
    spans = [location.span, *(sibling.span for sibling in candidate.siblings if sibling.scanned.text is text)]

    def allows_line(prefix: bytes, suffix: bytes) -> bool:
        offset = len(prefix) - line_start
        span, *sibling_spans = ((start + offset, end + offset) for start, end in spans)
        return allows_match(allow_rule, rule, prefix + text[line_start:line_end] + suffix, span, budget, sibling_spans)

    if allows_line(b"", b""):
        return True
    prefix, suffix = location.snippet_prefix.encode(), call.evidence_builder.build_snippet_suffix(location).encode()
    if location.signature_source and allows_match(allow_rule, rule, *location.signature_source, budget):
        return True
    if location.evidence:
        return allows_match(allow_rule, rule, prefix + location.evidence.snippet.encode(), (0, 1), budget)
    return bool(prefix or suffix) and allows_line(prefix, suffix)


def allows_match(
    allow_rule: AllowRule, rule: Rule, lines: bytes, span: Span, budget: Budget, sibling_spans: Sequence[Span] = ()
) -> bool:
    """The entry's `text` allows the matches that it overlaps. If it overlaps none, it allows all on their line.

    `sibling_spans` are the positions in `lines` of the actions that `rule` matches.
    """
    if allow_rule.text is None:
        return True
    if b"\n" in lines:
        if matches_every_line(allow_rule.text, lines):
            return True
        return any(start <= span[0] and span[1] <= end for start, end in _list_matches(allow_rule.text, 0, lines))
    line = lines.removesuffix(b"\r")
    allowed = _list_matches(allow_rule.text, 0, line)
    if not allowed or _overlaps_any(span, allowed):
        return bool(allowed)
    if any(_overlaps_any(sibling_span, allowed) for sibling_span in sibling_spans):
        return False
    steps = len(rule.clauses) * (_STEPS_PER_MATCH + len(line) / _BYTES_PER_STEP)
    if len(allowed) == _MAX_MATCHES_PER_LINE or not budget.spend(steps):
        return False
    for clause in rule.clauses:
        matches = _list_matches(clause.regex, clause.group, line)
        if len(matches) == _MAX_MATCHES_PER_LINE or any(_overlaps_any(match, allowed) for match in matches):
            return False
    return True


def matches_every_line(regex: Regex, lines: bytes) -> bool:
    """Otherwise one harmless line would suppress a match that spans several."""
    return all(regex.is_found_in(line.removesuffix(b"\r")) for line in lines.split(b"\n"))


def _list_matches(regex: Regex, group: int, line: bytes) -> list[Span]:
    return list(islice(regex.find_all(line, group), _MAX_MATCHES_PER_LINE))


def _overlaps_any(span: Span, others: list[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)
