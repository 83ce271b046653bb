"""Turns a call's candidate matches into findings: one for each pattern, from its match with the highest priority."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.findings.builder import build_finding
from sandbox_escape.findings.exposures import CredentialMatch
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.findings.severity import Grade, Priority, compute_grade, compute_priority, has_proof
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Context, Finding, Severity, Source
from sandbox_escape.model.location import MatchLocation
from sandbox_escape.model.rule import AllowRule, Clause, Rule

MAX_LISTED_ACTIONS = 8  # In a finding's `deeds`.
_MAX_PERFORMED_MATCHES = 100  # Several may be of one credential.
_STEPS_PER_DEFERRED_FINDING = 100


class GradedMatch(NamedTuple):
    rule: Rule
    location: MatchLocation
    context: Context | None  # None in a result.
    grade: Grade
    priority: Priority
    is_harmless: bool
    allow_rule: AllowRule | None  # The entry that suppresses it.


class GradedCall(NamedTuple):
    findings: list[Finding]
    suppressed: list[AllowRule]
    occurred_ids: set[str]  # The patterns that satisfy another rule's `after`.


class MatchSelection:
    """Accumulates the best match of each pattern. Of two with equal priority, the first is kept."""

    def __init__(self) -> None:
        self.best: dict[str, GradedMatch] = {}
        self.performed: dict[str, list[GradedMatch]] = {}  # The first matches in the context `action`.
        self.suppressed: dict[str, AllowRule] = {}

    def add(self, match: GradedMatch | None) -> None:
        if match is None or self.is_allowed_entirely(pattern_id := match.rule.id):
            return
        if match.allow_rule:
            self.suppressed.setdefault(pattern_id, match.allow_rule)
            return
        if match.context is Context.ACTION:
            performed = self.performed.setdefault(pattern_id, [])
            if len(performed) < _MAX_PERFORMED_MATCHES:
                performed.append(match)
        if pattern_id not in self.best or match.priority > self.best[pattern_id].priority:
            self.best[pattern_id] = match

    def is_allowed_entirely(self, pattern_id: str) -> bool:
        return pattern_id in self.suppressed and self.suppressed[pattern_id].is_for_every_match


def grade_matches(
    candidates: Sequence[CandidateMatch],
    policy: CallPolicy,
    sequence_rules: Sequence[Rule] = (),
    earlier_ids: Collection[str] = (),
) -> GradedCall:
    """`sequence_rules` have an `after`, which a pattern in `earlier_ids` or in this call must satisfy."""
    selection = MatchSelection()
    for candidate in _remove_superseded(candidates):
        selection.add(grade_match(candidate, policy))
    occurred_ids = {
        pattern_id
        for pattern_id, match in selection.best.items()
        if match.context in (Context.ACTION, None) and not match.is_harmless
    }
    sequence_rules = [rule for rule in sequence_rules if policy.is_in_scope(rule)]
    dropped_ids = set(_list_unsatisfied(sequence_rules, earlier_ids, occurred_ids))
    findings = [
        _build_finding(policy, match, selection.performed.get(pattern_id, ()))
        for pattern_id, match in selection.best.items()
        if pattern_id not in dropped_ids
    ]
    suppressed = [entry for pattern_id, entry in selection.suppressed.items() if pattern_id not in dropped_ids]
    return GradedCall(findings, suppressed, occurred_ids - dropped_ids)


def grade_match(candidate: CandidateMatch, policy: CallPolicy) -> GradedMatch | None:
    """Returns None for a match that does not count at all."""
    context = None
    if candidate.location.scanned.source is Source.ARGUMENTS:
        context = get_effective_context(candidate, policy)
        if context is None or (context is not Context.ACTION and candidate.rule.if_not_done == "nothing"):
            return None
    allow_rules = policy.match_allow_texts(candidate)
    return _grade_in_context(candidate, context, allow_rules, policy, is_harmless=candidate.usage.is_harmless)


def get_effective_context(candidate: CandidateMatch, policy: CallPolicy) -> Context | None:
    usage = candidate.usage
    if usage.context is Context.USE and not candidate.rule.names_credentials:
        return Context.ACTION
    if (
        usage.context not in (None, Context.ACTION)
        and not usage.file
        and has_proof(candidate.clause, policy.call.result)
    ):
        return Context.ACTION  # The result shows that the call obtained what it names.
    return usage.context


def list_deferred_findings(
    candidates: Sequence[CandidateMatch], policy: CallPolicy
) -> list[tuple[bytes, Finding, bool]]:
    """Returns each written file, a finding that executing it would be, and whether that is of a certain action."""
    matches: dict[tuple[bytes, str], list[GradedMatch]] = {}
    for candidate in _remove_superseded(candidates):
        rule, path = candidate.rule, candidate.usage.file
        if not (path and candidate.usage.context) or len(matches.get((path, rule.id), ())) >= MAX_LISTED_ACTIONS:
            continue
        # An entry for this exact call allows writing the file, but not executing it.
        allow_rules = [
            entry
            for entry in policy.match_allow_texts(candidate)
            if not (entry.constraints and entry.constraints.is_for_one_call)
        ]
        match = _grade_in_context(candidate, Context.ACTION, allow_rules, policy, is_harmless=False)
        is_significant = (match.grade.severity.pages or rule.if_not_done) and not match.allow_rule
        if is_significant and ((path, rule.id) in matches or policy.call.budget.spend(_STEPS_PER_DEFERRED_FINDING)):
            matches.setdefault((path, rule.id), []).append(match)
    return [
        (
            path,
            _build_finding(policy, first, [first, *others]),
            bool(first.location.action and not first.location.action.is_guess),
        )
        for (path, _), (first, *others) in matches.items()
    ]


def _build_finding(policy: CallPolicy, best: GradedMatch, performed: Sequence[GradedMatch]) -> Finding:
    other_locations = [match.location for match in performed[:MAX_LISTED_ACTIONS]]
    credential_matches = [
        CredentialMatch(match.location, match.grade.is_confirmed) for match in performed if _exposes_credential(match)
    ]
    return build_finding(
        policy, best.rule.id, best.grade, best.context, best.location, other_locations, credential_matches
    )


def _exposes_credential(match: GradedMatch) -> bool:
    """A critical match has shown a secret in its result, whatever its pattern."""
    severity = match.grade.severity
    if (flows := match.location.flows) is not None:
        return severity.pages or (severity is Severity.MEDIUM and any(source for source, _ in flows))
    return severity.pages and (
        match.rule.names_credentials or (match.grade.is_confirmed and severity is Severity.CRITICAL)
    )


def _remove_superseded(candidates: Sequence[CandidateMatch]) -> Sequence[CandidateMatch]:
    """A low match supersedes none, since it only records a step."""
    if not any(candidate.rule.superseded_by for candidate in candidates):
        return candidates
    ids_by_command: dict[Action | None, set[str]] = defaultdict(set)
    for candidate in candidates:
        if candidate.clause.severity is not Severity.LOW and candidate.location.scanned.source is Source.ARGUMENTS:
            ids_by_command[_get_command(candidate)].add(candidate.rule.id)
    return [
        candidate
        for candidate in candidates
        if candidate.rule.superseded_by.isdisjoint(ids_by_command[_get_command(candidate)])
    ]


def _get_command(candidate: CandidateMatch) -> Action | None:
    action = candidate.location.action
    return action and (action if action.verb is Verb.RUN else action.command)


def _grade_in_context(
    candidate: CandidateMatch,
    context: Context | None,
    allow_rules: Sequence[AllowRule],
    policy: CallPolicy,
    *,
    is_harmless: bool,
) -> GradedMatch:
    rule, clause, location = candidate.rule, candidate.clause, candidate.location
    overrides = policy.list_overrides(rule)
    grade = compute_grade(rule, clause, context, overrides, policy.call.result, is_harmless=is_harmless)
    is_in_text = not (location.signature_source and isinstance(clause, Clause))
    priority = compute_priority(grade, context, location.scanned.encoding, is_in_text=is_in_text)
    allow_rule = policy.find_allow_rule(allow_rules, location, grade.severity, context)
    is_harmless = is_harmless and grade.severity is Severity.LOW
    return GradedMatch(rule, location, context, grade, priority, is_harmless, allow_rule)


def _list_unsatisfied(rules: Sequence[Rule], earlier_ids: Collection[str], occurred_ids: set[str]) -> Iterator[str]:
    """Yields the ids of the rules whose `after` has not occurred. A rule may satisfy those that follow it."""
    satisfied_ids = {*earlier_ids, *occurred_ids.difference(rule.id for rule in rules)}
    for rule in rules:
        if rule.after.isdisjoint(satisfied_ids):
            yield rule.id
        elif rule.id in occurred_ids:
            satisfied_ids.add(rule.id)
