"""The detector for rules over actions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sandbox_escape.analysis.tool_call_parser import ToolCallParser
from sandbox_escape.detectors.actions.action_index import ActionIndex, ActionMatch
from sandbox_escape.detectors.text.text_matcher import classify_match
from sandbox_escape.findings.grading import grade_match
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.location import ScannedText, create_location

_STEPS_PER_MATCH = 50


def find_action_matches(
    index: ActionIndex, parser: ToolCallParser, policy: CallPolicy, decoded_arguments: Sequence[ScannedText]
) -> list[CandidateMatch]:
    """Matches the call's actions, and then those of the commands in `decoded_arguments`."""
    call = policy.call
    matches = list(index.find_matches(call.analysis.list_all_actions(), call.budget))
    candidates = _create_candidates(matches, policy) if matches else []
    if not decoded_arguments:
        return candidates
    verbatim = {_get_matched_text(match) for match in matches}
    for decoded in decoded_arguments:
        decoded_matches = index.find_matches(parser.parse_decoded_text(call.analysis, decoded.text), call.budget)
        # A match is found again if decoding changed something else on its line.
        new_matches = (match for match in decoded_matches if _get_matched_text(match) not in verbatim)
        candidates += _create_candidates(new_matches, policy, decoded)
    return candidates


def _create_candidates(
    matches: Iterable[ActionMatch], policy: CallPolicy, decoded: ScannedText | None = None
) -> list[CandidateMatch]:
    call = policy.call
    candidates_by_rule: dict[str, list[CandidateMatch]] = defaultdict(list)
    ranks_past_budget: dict[str, int] = {}
    for match in matches:
        rule, clause = match.rule, match.clause
        if not policy.is_in_scope(rule) or (clause.only_if_result and not call.result.contains(clause.only_if_result)):
            continue
        if call.budget.spend(_STEPS_PER_MATCH):
            candidates_by_rule[rule.id].append(_create_candidate(match, policy, decoded))
        elif clause.severity.rank > ranks_past_budget.get(rule.id, -1):  # Padding must not hide a worse match.
            candidates_by_rule[rule.id].append(candidate := _create_candidate(match, policy, decoded))
            if (graded := grade_match(candidate, policy)) and not graded.allow_rule:
                ranks_past_budget[rule.id] = max(graded.grade.severity.rank, ranks_past_budget.get(rule.id, -1))
    result: list[CandidateMatch] = []
    for candidates in candidates_by_rule.values():
        siblings = [candidate.location for candidate in candidates]
        result += (candidate._replace(siblings=siblings) for candidate in candidates)
    return result


def _create_candidate(match: ActionMatch, policy: CallPolicy, decoded: ScannedText | None) -> CandidateMatch:
    location = create_location(match.source_text, match.span, match.action)._replace(signature_source=match.path)
    matched_path = match.path[0][slice(*match.path[1])] if match.path else b""
    usage = policy.call.usage_classifier.classify_action(match.action, matched_path)
    if decoded:
        location = location._replace(scanned=decoded._replace(text=location.scanned.text))
        usage = min(usage, classify_match(decoded, location.span, policy).usage, key=lambda usage: usage.weight)
    return CandidateMatch(match.rule, match.clause, usage, location)


def _get_matched_text(match: ActionMatch) -> tuple[str, bytes]:
    return match.rule.id, match.source_text.text[slice(*match.span)]
