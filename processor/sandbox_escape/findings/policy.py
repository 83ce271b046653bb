"""A team's allow entries and overrides, and how they apply to one call."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from sandbox_escape.analysis.arguments import ArgumentTable
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.caching import cached_property
from sandbox_escape.findings.allow_text import allows_location
from sandbox_escape.findings.fingerprint import VERSION_1_LENGTH, Fingerprint, hash_parts
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Context, Severity, Source
from sandbox_escape.model.location import MatchLocation
from sandbox_escape.model.rule import AllowRule, Override, Rule

_Entry = TypeVar("_Entry", AllowRule, Override)


class Policy:
    def __init__(
        self,
        allow_rules: Iterable[AllowRule],
        overrides: Iterable[Override],
        arguments: ArgumentTable,
        *,
        shows_snippets: bool,
    ) -> None:
        self.allow_rules = _group_by_pattern(allow_rules)
        self.overrides = _group_by_pattern(overrides)
        self.arguments = arguments
        self.shows_snippets = shows_snippets

    @property
    def depends_on_user(self) -> bool:
        scopes = [entry.scope for entries in self.allow_rules.values() for entry in entries]
        scopes += (entry.scope for entries in self.overrides.values() for entry in entries)
        return any(scope.users for scope in scopes)


class CallPolicy:
    """The part of a policy whose scope matches `call`."""

    def __init__(self, policy: Policy, call: CallContext) -> None:
        self.call = call
        self.shows_snippets = policy.shows_snippets
        self.arguments = policy.arguments
        self._policy = policy

    def is_in_scope(self, rule: Rule) -> bool:
        return rule.scope.matches(self.call.event.project, self.call.event.tool)

    def list_allow_rules(self, rule: Rule) -> list[AllowRule]:
        return self._filter_by_scope(self._policy.allow_rules.get(rule.id, ()))

    def list_overrides(self, rule: Rule) -> list[Override]:
        return self._filter_by_scope(self._policy.overrides.get(rule.id, ()))

    def match_allow_texts(self, candidate: CandidateMatch) -> Sequence[AllowRule]:
        """Returns the allow entries whose `text` matches `candidate`, including those without a `text`."""
        if candidate.allow_rules is not None:
            return candidate.allow_rules
        allow_rules = self.list_allow_rules(candidate.rule)
        return [allow_rule for allow_rule in allow_rules if allows_location(allow_rule, candidate, self.call)]

    def find_allow_rule(
        self, allow_rules: Iterable[AllowRule], location: MatchLocation, severity: Severity, context: Context | None
    ) -> AllowRule | None:
        """Returns the first of `allow_rules` whose constraints the match satisfies."""
        for allow_rule in allow_rules:
            if not (constraints := allow_rule.constraints):
                return allow_rule
            fingerprint = ""
            if constraints.call and len(constraints.call) != VERSION_1_LENGTH:
                fingerprint = self.get_fingerprint(location)
            elif constraints.call and not location.snippet_prefix:
                fingerprint = self._fingerprint.version_1_text
            if constraints.matches(severity, context, location.scanned.source, location.describe_action(), fingerprint):
                return allow_rule
        return None

    def get_fingerprint(self, location: MatchLocation) -> str:
        """A match that depends on earlier calls includes them, as its snippet's prefix describes them."""
        if location.scanned.source is Source.RESULT and not self.call.analysis.arguments:
            return ""  # It would be the same for every result of the tool.
        text = self._fingerprint.text
        return hash_parts(text, location.snippet_prefix) if location.snippet_prefix else text

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        call = self.call
        return Fingerprint(call.event, call.analysis, self.arguments, call.run.list_file_digests(call.analysis))

    def _filter_by_scope(self, entries: Sequence[_Entry]) -> list[_Entry]:
        event = self.call.event
        return [entry for entry in entries if entry.scope.matches(event.project, event.tool, event.user)]


def _group_by_pattern(entries: Iterable[_Entry]) -> dict[str, list[_Entry]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.pattern_id].append(entry)
    return dict(grouped)
