"""The patterns, allow entries and boundaries that the console stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import AccessScope, Permission, Principal
from sandbox_escape.console.response_models import (
    StoredAllowEntry,
    StoredBoundaryEntry,
    StoredEntry,
    StoredRuleEntry,
    format_optional_timestamp,
)
from sandbox_escape.console.rules.scope_filter import narrow_entry
from sandbox_escape.console.store.store import Db, Json
from sandbox_escape.console.store.tables import entries
from sandbox_escape.fleet.wire import shorten_allow_key
from sandbox_escape.model.rule import BOUNDARY_KEY_PREFIX, CUSTOM_PREFIX
from sandbox_escape.model.scope import Scope
from sandbox_escape.rules.policy import build_allow_key
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, RuleEntry, RuleSet

Entry = RuleEntry | AllowEntry | BoundaryEntry
SHARED = ""  # The project of an entry that lists its projects as globs.


class EntryKind(StrEnum):
    PATTERNS = "patterns"
    ALLOWLIST = "allowlist"
    BOUNDARIES = "boundaries"

    @property
    def entry_type(self) -> type[RuleEntry] | type[AllowEntry] | type[BoundaryEntry]:
        return _ENTRY_TYPES[self]

    @property
    def permission(self) -> Permission:
        """The permission that is required to change an entry of this kind."""
        return Permission.TRIAGE if self is EntryKind.ALLOWLIST else Permission.RULES


_ENTRY_TYPES: dict[EntryKind, type[RuleEntry] | type[AllowEntry] | type[BoundaryEntry]] = {
    EntryKind.PATTERNS: RuleEntry,
    EntryKind.ALLOWLIST: AllowEntry,
    EntryKind.BOUNDARIES: BoundaryEntry,
}
_NOUNS = {EntryKind.PATTERNS: "pattern", EntryKind.ALLOWLIST: "allow entry", EntryKind.BOUNDARIES: "boundary"}


@dataclass(frozen=True, slots=True)
class EntryRecord:
    project: str
    entry: Entry
    row_id: int | None = None
    matches: int = 0
    last_match: float | None = None
    is_partial: bool = False  # It also applies outside the viewer's scope, and was narrowed to that scope.

    def narrow_to_scope(self, access_scope: AccessScope) -> "EntryRecord | None":
        if (entry := narrow_entry(self.entry, access_scope)) is self.entry:
            return self
        return EntryRecord(self.project, entry, self.row_id, is_partial=True) if entry else None

    @property
    def kind(self) -> EntryKind:
        return next(kind for kind in EntryKind if isinstance(self.entry, kind.entry_type))

    @property
    def id(self) -> str | int | None:
        return self.row_id if isinstance(self.entry, AllowEntry) else self.entry.id

    @property
    def pattern_id(self) -> str:
        """A boundary has no pattern id, so one is derived from its id."""
        if isinstance(self.entry, AllowEntry):
            return self.entry.pattern_id
        return (CUSTOM_PREFIX if self.kind is EntryKind.PATTERNS else BOUNDARY_KEY_PREFIX) + self.entry.id

    @property
    def body(self) -> str:
        return msgspec.json.encode(self.entry).decode()

    @property
    def version(self) -> str:
        return audit.compute_version(self.body)

    def can_overlap(self, projects: Sequence[str]) -> bool:
        """Whether a project can match both this entry and `projects`. Two lists of globs are assumed to overlap."""
        return not self.project or Scope(projects).matches_project(self.project)

    def matches_project(self, project: str) -> bool:
        return self.project == project or (not self.project and Scope(self.entry.projects).matches_project(project))

    def dump_fields(self) -> Json:
        return audit.dump_fields(self.entry)

    def to_response(self) -> StoredEntry:
        fields: Json = msgspec.structs.asdict(self.entry) | {"project": self.project, "version": self.version}
        fields |= {"matches": self.matches, "last_match": format_optional_timestamp(self.last_match)}
        if isinstance(self.entry, BoundaryEntry):
            return StoredBoundaryEntry(**fields)
        if isinstance(self.entry, RuleEntry):
            return StoredRuleEntry(**fields)
        return StoredAllowEntry(**fields, id=self.row_id or 0, expired=self.entry.has_expired(datetime.now(UTC)))


def build_rule_set(stored_entries: Sequence[EntryRecord]) -> RuleSet:
    return RuleSet(
        rules=tuple(stored.entry for stored in stored_entries if isinstance(stored.entry, RuleEntry)),
        allow=tuple(stored.entry for stored in stored_entries if isinstance(stored.entry, AllowEntry)),
        boundaries=tuple(stored.entry for stored in stored_entries if isinstance(stored.entry, BoundaryEntry)),
    )


def load_entries(db: Db) -> list[EntryRecord]:
    rows = db.execute(entries.select().order_by(entries.c.id))
    return [
        EntryRecord(project, msgspec.json.decode(body, type=EntryKind(kind).entry_type), row_id, matches, last_match)
        for row_id, project, kind, body, _, matches, last_match in rows
    ]


def save_entry(db: Db, stored: EntryRecord, principal: Principal) -> int:
    key = shorten_allow_key(
        build_allow_key(stored.entry) if isinstance(stored.entry, AllowEntry) else stored.pattern_id
    )
    if stored.row_id:
        previous_body = db.execute(sa.select(entries.c.body).filter_by(id=stored.row_id)).scalar_one()
        _audit_change(db, "update", stored, principal, previous_body)
        db.execute(entries.update().filter_by(id=stored.row_id).values(body=stored.body, match_key=key))
        return stored.row_id
    insert = entries.insert().values(project=stored.project, kind=stored.kind, body=stored.body, match_key=key)
    row_id: int = db.execute(insert.returning(entries.c.id)).scalar_one()
    _audit_change(db, "create", replace(stored, row_id=row_id), principal)
    return row_id


def delete_entries(db: Db, stored_entries: Sequence[EntryRecord], principal: Principal) -> None:
    for stored in stored_entries:
        db.execute(entries.delete().filter_by(id=stored.row_id))
        _audit_change(db, "delete", stored, principal)


def _audit_change(db: Db, verb: str, stored: EntryRecord, principal: Principal, previous_body: str = "") -> None:
    action = f"{verb} {_NOUNS[stored.kind]}"
    previous_projects = msgspec.json.decode(previous_body).get("projects", ()) if previous_body else ()
    project = stored.project or ", ".join(dict.fromkeys((*stored.entry.projects, *previous_projects)))
    audit.add_record(
        db,
        principal,
        action,
        project,
        stored.pattern_id,
        stored.body,
        previous_body=previous_body,
        entry=f"{stored.kind}/{stored.id}",
    )
