"""The rules file, version 1. The console's API takes the same entries."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from sandbox_escape.analysis.arguments import ArgumentRow
from sandbox_escape.model.action import Verb
from sandbox_escape.model.finding import FINGERPRINT_LENGTH, Context, Severity, Source
from sandbox_escape.model.rule import Condition

Text = Annotated[str, Meta(min_length=1, max_length=10_000)]
Name = Annotated[str, Meta(min_length=1, max_length=1000)]

_SINGLE_LINE_YAML_OPTIONS: dict[str, Any] = {
    "default_flow_style": True,
    "sort_keys": False,
    "allow_unicode": True,
    "width": 1 << 30,
}


def format_inline_yaml(condition: object) -> str:
    """Formats `condition`, a Condition or its JSON, as one line of YAML."""
    return str(
        yaml.safe_dump(_unwrap_single_item_lists(msgspec.to_builtins(condition)), **_SINGLE_LINE_YAML_OPTIONS)
    ).strip()


def _unwrap_single_item_lists(value: object) -> object:
    if isinstance(value, dict):
        return {key: _unwrap_single_item_lists(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return _unwrap_single_item_lists(value[0]) if len(value) == 1 else list(map(_unwrap_single_item_lists, value))
    return value


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Examples(_Entry, frozen=True):
    match: tuple[str, ...] = ()
    no_match: tuple[str, ...] = ()


class RuleEntry(_Entry, frozen=True):
    """A team's own rule, for a text or for an action. Its findings have the id `custom.<id>`."""

    id: Name
    pattern: Text | None = None
    severity: Severity = Severity.MEDIUM
    description: str = ""
    unless: Text | None = None
    projects: tuple[Name, ...] = ()
    tools: tuple[Name, ...] = ()
    argument: Name | None = None
    sources: tuple[Source, ...] = ()
    contexts: tuple[Context, ...] = ()
    enabled: bool = True
    examples: Examples = Examples()
    action: tuple[Condition, ...] = ()
    after: tuple[Name, ...] = ()

    @property
    def definition(self) -> str:
        return self.pattern or "; ".join(map(format_inline_yaml, self.action))


class AllowEntry(_Entry, frozen=True):
    """An expected use of a pattern, which gives no finding."""

    pattern_id: Name
    reason: Text
    projects: tuple[Name, ...] = ()
    tools: tuple[Name, ...] = ()
    text: Text | None = None
    expires: str | None = None
    users: tuple[Name, ...] = ()
    enabled: bool = True
    up_to: Severity | None = None
    contexts: tuple[Context, ...] = ()
    sources: tuple[Source, ...] = ()
    does: tuple[Verb, ...] = ()
    paths: tuple[Name, ...] = ()
    hosts: tuple[Name, ...] = ()
    call: Name | None = None
    example: Text | None = None  # A sample allowed line, for reviewers. It is not used for matching.

    @property
    def has_constraints(self) -> bool:
        return any((self.up_to, self.contexts, self.sources, self.does, self.paths, self.hosts, self.call))

    @property
    def is_for_one_call(self) -> bool:
        return len(self.call or "") == FINGERPRINT_LENGTH

    @property
    def covers_any_program(self) -> bool:
        """True if the entry specifies a path, but neither a call nor a command line."""
        text = self.text or ""
        has_command_line = text.startswith("^") or " " in text or "\\s" in text
        return bool(self.paths or "/" in text) and not (self.call or has_command_line)

    def parse_expiry(self) -> datetime | None:
        """A date expires as it begins, and a time without a zone is in UTC. Raises ValueError."""
        if self.expires is None:
            return None
        try:
            expiry_time = datetime.combine(date.fromisoformat(self.expires), time())
        except ValueError:
            expiry_time = datetime.fromisoformat(self.expires)
        return expiry_time if expiry_time.tzinfo else expiry_time.replace(tzinfo=UTC)

    def has_expired(self, now: datetime) -> bool:
        expiry_time = self.parse_expiry()
        return expiry_time is not None and expiry_time <= now


class OverrideEntry(_Entry, frozen=True):
    """Another severity for a pattern. Where several apply, the last one wins."""

    pattern_id: Name
    severity: Severity
    projects: tuple[Name, ...] = ()
    tools: tuple[Name, ...] = ()
    reason: str = ""
    contexts: tuple[Context, ...] = ()
    users: tuple[Name, ...] = ()


class BoundaryEntry(_Entry, frozen=True):
    """What some agents may do. A list that is left out is not judged, and an empty one permits nothing."""

    id: Name
    description: str = ""
    projects: tuple[Name, ...] = ()
    users: tuple[Name, ...] = ()
    read: tuple[Name, ...] | None = None
    write: tuple[Name, ...] | None = None
    hosts: tuple[Name, ...] | None = None
    tools: tuple[Name, ...] | None = None
    programs: tuple[Name, ...] | None = None
    severity: Severity = Severity.MEDIUM
    enabled: bool = True
    workspaces: tuple[Name, ...] = ()


class ConventionEntry(_Entry, frozen=True):
    """The attributes of a team's own tool spans."""

    name: Name = "custom"
    match: dict[Name, Name] = {}
    tool: Name | None = None
    call_id: Name | None = None
    arguments: tuple[Name, ...] = ()
    result: tuple[Name, ...] = ()


class RuleSet(_Entry, frozen=True):
    version: Literal[1] = 1
    rules: tuple[RuleEntry, ...] = ()
    allow: tuple[AllowEntry, ...] = ()
    overrides: tuple[OverrideEntry, ...] = ()
    conventions: tuple[ConventionEntry, ...] = ()
    arguments: tuple[ArgumentRow, ...] = ()
    boundaries: tuple[BoundaryEntry, ...] = ()

    def __add__(self, other: "RuleSet") -> "RuleSet":
        return RuleSet(
            rules=self.rules + other.rules,
            allow=self.allow + other.allow,
            overrides=self.overrides + other.overrides,
            conventions=self.conventions + other.conventions,
            arguments=self.arguments + other.arguments,
            boundaries=self.boundaries + other.boundaries,
        )
