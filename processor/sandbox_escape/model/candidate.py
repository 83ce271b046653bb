"""What a detector returns."""

from collections.abc import Sequence
from typing import NamedTuple

from sandbox_escape.model.action import TextUsage
from sandbox_escape.model.location import MatchLocation
from sandbox_escape.model.rule import ActionClause, AllowRule, Clause, Rule


class CandidateMatch(NamedTuple):
    """A match of a rule, before allow entries and severities are applied."""

    rule: Rule
    clause: Clause | ActionClause
    usage: TextUsage  # For a match in a result, only `is_harmless` applies.
    location: MatchLocation
    siblings: Sequence[MatchLocation] = ()  # The rule's matches in the same call, for allow entries with a `text`.
    allow_rules: Sequence[AllowRule] | None = None  # Those whose `text` matches, if the detector has tested them.
