"""Matches the triggered clauses against one call's texts, and classifies how the call uses each match."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from sandbox_escape.analysis.arguments import Argument
from sandbox_escape.analysis.text_usage import Classification, is_key_setting
from sandbox_escape.detectors.actions.conditions import compile_condition
from sandbox_escape.detectors.text.match_search import (
    MAX_COMPARED_MATCHES,
    find_clause_matches,
    to_multiline,
    was_present_before_decoding,
)
from sandbox_escape.detectors.text.pattern_prefilter import Check
from sandbox_escape.findings.grading import MAX_LISTED_ACTIONS, MatchSelection, grade_match
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.findings.severity import compute_max_priority
from sandbox_escape.model.action import ACTION, HARMLESS, MENTION, Action, TextUsage, Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Source
from sandbox_escape.model.location import MatchLocation, ScannedText, StringKind, create_location
from sandbox_escape.model.rule import AllowRule, Clause, Rule
from sandbox_escape.regex import Span

_STEPS_PER_MATCH = 15
_MENTION_KINDS = (Argument.PROSE, Argument.QUERY, Argument.REMOVED)


class TextMatcher:
    """A text can have any number of matches, so the search for a clause stops once none could change its finding."""

    def __init__(self, policy: CallPolicy) -> None:
        self._policy = policy
        self._call = policy.call
        self._budget = policy.call.budget
        self._selection = MatchSelection()  # Only to decide when to stop.
        self._argument_matches: set[bytes] = set()
        self._command_line_clause_ids: set[int] = set()  # Of the clauses that match the last command line.

    def can_change_finding(self, rule: Rule, clause: Clause, source: Source, encoding: str = "") -> bool:
        if source not in rule.scanned_sources or self._selection.is_allowed_entirely(rule.id):
            return False
        if not self._policy.is_in_scope(rule):
            return False
        is_in_arguments = source is Source.ARGUMENTS
        if clause.tools and not (
            is_in_arguments and clause.tools.is_found_in(self._call.event.tool.encode(errors="replace"))
        ):
            return False
        best = self._selection.best.get(rule.id)
        if best is None or (
            is_in_arguments and 0 < len(self._selection.performed.get(rule.id, ())) < MAX_LISTED_ACTIONS
        ):
            return True
        overrides = self._policy.list_overrides(rule)
        return compute_max_priority(rule, clause, source, encoding, overrides, self._call.result) > best.priority

    def match_text(self, scanned: ScannedText, checks: Iterable[Check]) -> Iterator[CandidateMatch]:
        is_command_line = scanned.origin.kind is StringKind.COMMAND_LINE and not scanned.encoding
        if is_command_line:
            self._command_line_clause_ids.clear()
        for rule, clause in checks:
            if self.can_change_finding(rule, clause, scanned.source, scanned.encoding) and self._applies_to(
                scanned, rule, clause
            ):
                yield from self._match_clause(scanned, rule, clause)
                if is_command_line and clause.regex.is_found_in(scanned.text):
                    self._command_line_clause_ids.add(id(clause))

    def match_target(self, action: Action, target: bytes, checks: Iterable[Check]) -> Iterator[CandidateMatch]:
        """For a resolved path or address. A part that the call has verbatim is matched in its text instead."""
        word, workspace = action.word, self._call.analysis.workspace
        for rule, clause in checks:
            if rule.argument or (rule.names_credentials and action.verb in (Verb.WRITE, Verb.DELETE)):
                continue
            if not self.can_change_finding(rule, clause, Source.ARGUMENTS):
                continue
            matches = find_clause_matches(target, rule, clause, (), self._budget)
            for (start, end), _ in islice(matches, MAX_COMPARED_MATCHES):
                is_in_workspace_path = end <= len(workspace) and target.startswith(workspace)
                if is_in_workspace_path or target[start:end] in word.verbatim_text.replace(b"\\", b"/"):
                    continue
                location = create_location(word.source_text, (word.start, word.end), action)
                usage = self._call.usage_classifier.classify_action(action, target[start:end])
                yield self._create_candidate(
                    rule, clause, usage, location._replace(signature_source=(target, (start, end)))
                )

    def _applies_to(self, scanned: ScannedText, rule: Rule, clause: Clause) -> bool:
        text, keys, kind = scanned.origin
        if rule.argument is None:
            # A word of a command is matched within its line, which shows `ssh-keygen -f` or an allowed text.
            is_matched_in_line = kind is StringKind.WORD and id(clause) in self._command_line_clause_ids
            if is_matched_in_line and len(scanned.text.split(None, 1)) == 1:
                return False
        elif rule.argument not in keys and not (kind is StringKind.FLAT and rule.argument in text):
            return False
        elif scanned.encoding and rule.unless and clause.regex.is_found_in(text):
            return False  # A restricted argument is matched as it was sent: a permitted id may decode to anything.
        return not (scanned.source is Source.RESULT and self._call.result.is_echo(scanned.origin))

    def _match_clause(self, scanned: ScannedText, rule: Rule, clause: Clause) -> Iterator[CandidateMatch]:
        searched = to_multiline(clause) if scanned.origin.kind is StringKind.FLAT else clause
        scoped_allow_rules = self._policy.list_allow_rules(rule)
        for span, allow_rules in find_clause_matches(scanned.text, rule, searched, scoped_allow_rules, self._budget):
            if self._is_repetition(scanned, span, rule, clause):
                continue
            if scanned.source is Source.RESULT:
                usage = HARMLESS if rule.names_credentials and is_key_setting(scanned.text, span) else ACTION
                yield self._create_candidate(rule, clause, usage, MatchLocation(scanned, span), allow_rules)
            else:
                classification = (
                    Classification(ACTION) if clause.in_any_context else classify_match(scanned, span, self._policy)
                )
                usage = classification.usage
                if usage.context:
                    self._argument_matches.add(scanned.text[span[0] : span[1]])
                yield from self._create_candidates_for_actions(
                    rule, clause, MatchLocation(scanned, span), classification, allow_rules
                )
                is_file_content = usage.file and not allow_rules
                if is_file_content and self._call.usage_classifier.is_maximum_usage(usage, scanned.origin.keys):
                    return
            if not self.can_change_finding(rule, clause, scanned.source, scanned.encoding):
                return

    def _is_repetition(self, scanned: ScannedText, span: Span, rule: Rule, clause: Clause) -> bool:
        """Returns True if the match was already found elsewhere. Once the budget is exhausted, none is a repetition."""
        if not self._budget.spend(_STEPS_PER_MATCH):
            return False
        matched, encoded = scanned.text[span[0] : span[1]], scanned.encoded_text
        if encoded and was_present_before_decoding(clause, matched, encoded, scanned.text, self._budget):
            return True
        # A result repeats what the call printed or searched for.
        return scanned.source is Source.RESULT and matched in self._argument_matches and not rule.sources

    def _create_candidates_for_actions(
        self,
        rule: Rule,
        clause: Clause,
        location: MatchLocation,
        classification: Classification,
        allow_rules: Sequence[AllowRule],
    ) -> Iterator[CandidateMatch]:
        """Braces or a loop can turn one match into several actions."""
        usage, action, other_actions = classification
        # An entry's `text` may also describe a setting together with its command, which grading tests.
        is_tested = allow_rules or not location.scanned.is_setting
        yield self._create_candidate(
            rule, clause, usage, location._replace(action=action), allow_rules if is_tested else None
        )
        for other in other_actions if allow_rules else other_actions[:MAX_LISTED_ACTIONS]:
            has_budget = self._budget.spend(_STEPS_PER_MATCH)
            yield self._create_candidate(
                rule, clause, usage, location._replace(action=other), allow_rules if has_budget else ()
            )
            if not has_budget:
                return

    def _create_candidate(
        self,
        rule: Rule,
        clause: Clause,
        usage: TextUsage,
        location: MatchLocation,
        allow_rules: Sequence[AllowRule] | None = None,
    ) -> CandidateMatch:
        action = location.action
        if action and any(compile_condition(condition).match(action, self._budget) for condition in clause.low_if):
            usage = usage._replace(is_harmless=True)
        candidate = CandidateMatch(rule, clause, usage, location, (), allow_rules)
        self._selection.add(grade_match(candidate, self._policy))
        return candidate


def classify_match(scanned: ScannedText, span: Span, policy: CallPolicy) -> Classification:
    call = policy.call
    text, keys, kind = scanned.origin
    if kind is StringKind.FLAT:
        return Classification(ACTION)
    if policy.arguments.get_kind(call.event.tool, (scanned.attribute.encode(), *keys)) in _MENTION_KINDS:
        return Classification(MENTION)
    if scanned.text is text:
        return call.usage_classifier.classify_match(text, span, keys)
    usage = call.usage_classifier.classify_decoded_match(keys).usage
    actions, matched = call.analysis.actions, scanned.text[span[0] : span[1]]
    if not call.budget.spend(len(actions) / 4):
        return Classification(usage)
    return Classification(usage, next((action for action in actions if matched in action.target), None))
