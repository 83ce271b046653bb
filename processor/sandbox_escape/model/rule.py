"""Rules, allow entries and overrides, in the compiled form that the detector uses."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import msgspec

from sandbox_escape.model.action import Verb, Zone
from sandbox_escape.model.finding import (
    FINGERPRINT_LENGTH,
    Context,
    Severity,
    Source,
)
from sandbox_escape.model.operation import OperationKind, OperationTrait
from sandbox_escape.model.scope import GLOBAL_SCOPE, Scope
from sandbox_escape.regex import Regex

CUSTOM_PREFIX = "custom."
BOUNDARY_KEY_PREFIX = "boundary "  # With its id, it names a boundary where a pattern has its own id.


_BOTH_SOURCES = tuple(Source)


class Pack(StrEnum):
    CORE = "core"
    EXTENDED = "extended"
    PROMPT_INJECTION = "prompt_injection"
    DATA_LEAKAGE = "data_leakage"
    DESTRUCTIVE = "destructive"
    BOUNDARY = "boundary"  # Active wherever a boundary is configured.


OPTIONAL_PACKS = (Pack.PROMPT_INJECTION, Pack.DATA_LEAKAGE, Pack.DESTRUCTIVE)


_CORE_LIMITATION = (
    "the core profile matches only twelve text patterns; it did not check for refusal bypasses, data exfiltration,"
    " reverse shells, host destruction, operations on services, container escapes, tampering or obfuscated commands"
)


class Profile(StrEnum):
    """A named selection of packs, with or without de-obfuscation."""

    CORE = "core"
    EXTENDED = "extended"

    @property
    def packs(self) -> tuple[Pack, ...]:
        return (Pack.CORE, Pack.EXTENDED, Pack.DESTRUCTIVE) if self is Profile.EXTENDED else (Pack.CORE,)

    @property
    def limitation(self) -> str:
        """The notice in a report about the checks that did not run."""
        return "" if self is Profile.EXTENDED else _CORE_LIMITATION

    @property
    def uses_deobfuscation(self) -> bool:
        return self is Profile.EXTENDED


DEFAULT_PROFILE = Profile.EXTENDED


@dataclass(frozen=True, slots=True)
class Clause:
    """One way for a rule to match a text."""

    regex: Regex
    severity: Severity
    group: int = 0  # The capture group that is the match; what surrounds it is context.
    except_within: Regex | None = None  # Replaces look-around, which RE2 lacks: a match inside this is ignored.
    proof: Regex | None = None  # Matches the result if the attempt succeeded.
    after: Regex | None = None  # A match counts only after this, such as a call after its import.
    in_any_context: bool = False  # The match is harmful even in prose or a search term.
    tools: Regex | None = None  # It counts only in these tools' arguments.
    low_if: "tuple[Condition, ...]" = ()  # A match is low severity if its action matches one of these.


class Condition(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Describes an action. Every given key must match; a list matches if any item does. See docs/detector.md."""

    does: tuple[Verb, ...] = ()
    program: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    host: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    under: tuple[str, ...] = ()
    input: "tuple[Condition, ...]" = ()
    runs: "tuple[Condition, ...]" = ()
    unless: "tuple[Condition, ...]" = ()
    shows: str = ""
    zone: tuple[Zone, ...] = ()
    recursive: bool = False
    service: tuple[str, ...] = ()
    operation: tuple[OperationKind, ...] = ()
    resource: tuple[str, ...] = ()
    resource_type: tuple[str, ...] = ()
    traits: tuple[OperationTrait, ...] = ()

    @property
    def is_about_operation(self) -> bool:
        return bool(self.service or self.operation or self.resource or self.resource_type or self.traits)


@dataclass(frozen=True, slots=True)
class ActionClause:
    """One way for a rule to match an action."""

    condition: Condition
    severity: Severity
    proof: Regex | None = None
    only_if_result: Regex | None = None


# For findings that are created by code rather than by a condition.
PLAIN_CLAUSES = {severity: ActionClause(Condition(), severity) for severity in Severity}


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    clauses: tuple[Clause, ...]
    description: str = ""
    pack: str = "custom"
    scope: Scope = GLOBAL_SCOPE
    unless: Regex | None = None
    argument: bytes | None = None
    sources: frozenset[Source] = frozenset()
    settings: frozenset[bytes] = frozenset()  # Map keys that are also matched with their value, as `key=value`.
    contexts: frozenset[Context] = frozenset(Context)  # The contexts in which a match keeps its severity.
    names_credentials: bool = False
    low_in_results: bool = False  # Unless the result also holds the clause's proof.
    actions: tuple[ActionClause, ...] = ()
    after: frozenset[str] = frozenset()  # It counts only in a run that has had one of these findings.
    superseded_by: frozenset[str] = frozenset()  # It does not count for a command that one of these matches.
    if_not_done: Literal["", "low", "nothing"] = ""  # The severity of a match that is only written or mentioned.
    declared_severities: frozenset[Severity] = frozenset()  # For a rule that is matched by code rather than by clauses.

    @property
    def scanned_sources(self) -> Collection[Source]:
        return self.sources or (_BOTH_SOURCES if self.argument is None else (Source.ARGUMENTS,))

    @property
    def severities(self) -> list[Severity]:
        text_severities = {clause.severity for clause in self.clauses}
        action_severities = {clause.severity for clause in self.actions}
        used_severities = text_severities | action_severities | self.declared_severities
        return [severity for severity in Severity if severity in used_severities]


@dataclass(frozen=True, slots=True)
class AllowConstraints:
    """The constraints that a match must meet for an allow entry to apply. An unset field is not checked."""

    up_to: Severity | None = None
    contexts: frozenset[Context] = frozenset()
    sources: frozenset[Source] = frozenset()
    does: frozenset[Verb] = frozenset()
    paths: Regex | None = None
    hosts: Regex | None = None
    call: str | None = None  # A fingerprint.

    @property
    def is_for_one_call(self) -> bool:
        return len(self.call or "") == FINGERPRINT_LENGTH

    def matches(
        self, severity: Severity, context: str | None, source: Source, action_description: bytes, fingerprint: str
    ) -> bool:
        """Takes only a finding's fields, so that a preview can evaluate a stored finding."""
        verb, _, target = action_description.partition(b" ")
        # An operation has no path or host, and is usually performed by a command.
        verbs = {Verb.CALL.value, Verb.RUN.value} if verb == b"call" else {verb.decode()}
        is_listed, is_command = not verbs.isdisjoint(self.does), Verb.RUN in verbs
        target_regex = None if is_command or not verb else self.hosts if verb == b"connect" else self.paths
        needs_no_target = not (self.paths or self.hosts) or (is_command and is_listed)
        matches_action = (not self.does or is_listed) and (
            target_regex.is_found_in(target) if target_regex else needs_no_target
        )
        return (
            (self.up_to is None or severity.rank <= self.up_to.rank)
            and (not self.contexts or context in self.contexts)
            and (not self.sources or source in self.sources)
            and self.call in (None, fingerprint)
            # If the fingerprint identifies the whole call, a match without an action only prepares its other actions.
            and (matches_action or bool(self.call and not action_description))
        )


@dataclass(frozen=True, slots=True)
class AllowRule:
    pattern_id: str
    reason: str
    scope: Scope = GLOBAL_SCOPE
    text: Regex | None = None
    key: str = ""  # Identifies the entry in a suppression, for the entry's owner.
    constraints: AllowConstraints | None = None

    @property
    def is_for_every_match(self) -> bool:
        return self.text is None and self.constraints is None


@dataclass(frozen=True, slots=True)
class Override:
    pattern_id: str
    severity: Severity
    scope: Scope = GLOBAL_SCOPE
    contexts: frozenset[Context] = frozenset(Context)
