"""Changes to a project's patterns, allowlist and boundaries: validated as a rules file is, then applied and stored."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Protocol, TypeVar

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import (
    ANONYMOUS,
    AccessScope,
    ForbiddenError,
    Permission,
    Principal,
    validate_globs,
)
from sandbox_escape.console.response_models import TrialResult
from sandbox_escape.console.rules import entries
from sandbox_escape.console.rules.dry_run import Trial, dry_run_allow_entry, dry_run_boundary, dry_run_pattern
from sandbox_escape.console.rules.entries import SHARED, Entry, EntryKind, EntryRecord, build_rule_set
from sandbox_escape.console.rules.exporting import export_rules
from sandbox_escape.console.rules.labels import format_value, get_label
from sandbox_escape.console.rules.normalization import normalize_fields
from sandbox_escape.console.rules.scope_filter import is_contained, narrow_entry, narrow_rule_set
from sandbox_escape.console.store.store import Db, Json, NotFoundError, Store
from sandbox_escape.console.store.tables import groups
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.model.rule import Profile
from sandbox_escape.rules import compiling
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError, RulesError
from sandbox_escape.rules.lint import EMPTY_ALTERNATIVE_MESSAGE, find_empty_alternative_fields
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, RuleSet

T = TypeVar("T")

# Fields that responses add to an entry, and that requests may therefore include.
_READ_ONLY_FIELDS = ("project", "version", "matches", "last_match", "expired")


class ConflictError(FieldError):
    pass


class ActiveRules(Protocol):
    file_rules: RuleSet
    profile: Profile
    pinned_project: str | None
    file_problems: Sequence[str]

    async def use_console_rules(self, rules: RuleSet) -> None: ...


class Editor:
    def __init__(self, store: Store, rules: ActiveRules, *, is_fleet_console: bool = False) -> None:
        self.is_fleet_console = is_fleet_console
        self._store = store
        self._rules = rules
        self._change_lock = asyncio.Lock()
        self._principal = ANONYMOUS

    def bind_principal(self, principal: Principal) -> "Editor":
        """Returns a copy that shows and changes only what `principal` may access."""
        bound_editor = copy(self)
        bound_editor._principal = principal
        return bound_editor

    def filter_visible(self, stored_entries: Sequence[EntryRecord]) -> list[EntryRecord]:
        access_scope = self._principal.get_access_scope(Permission.READ)
        return [
            visible_entry
            for stored_entry in stored_entries
            if (visible_entry := stored_entry.narrow_to_scope(access_scope))
        ]

    def can_change(self, stored: EntryRecord) -> bool:
        return not stored.is_partial and is_contained(
            stored.entry, self._principal.get_access_scope(stored.kind.permission)
        )

    async def load_active_rules(self) -> RuleSet:
        return self.file_rules + build_rule_set(await self._load_visible())

    @property
    def file_rules(self) -> RuleSet:
        return narrow_rule_set(self._rules.file_rules, self._principal.get_access_scope(Permission.READ))

    @property
    def pinned_project(self) -> str | None:
        return self._rules.pinned_project

    @property
    def file_problems(self) -> Sequence[str]:
        """Only for an unlimited scope, since the messages may quote an entry of any project."""
        problems = self._rules.file_problems
        if self._principal.get_access_scope(Permission.READ).is_unlimited:
            return problems
        return ["Ask an admin why."] if problems else []

    async def apply_stored_rules(self) -> None:
        if stored_entries := await self._store.run_read(entries.load_entries):
            await self._rules.use_console_rules(build_rule_set(stored_entries))

    async def list_project_entries(self, project: str, kind: EntryKind) -> list[EntryRecord]:
        return [
            stored_entry
            for stored_entry in await self._load_visible()
            if (stored_entry.project, stored_entry.kind) == (project, kind)
        ]

    async def list_applicable_entries(self, project: str, kind: EntryKind) -> list[EntryRecord]:
        """Returns the entries of `project` and the shared entries that apply to it."""
        return [
            stored_entry
            for stored_entry in await self._load_visible()
            if stored_entry.kind is kind and stored_entry.matches_project(project)
        ]

    async def get_entry(self, project: str, kind: EntryKind, entry_id: str) -> EntryRecord:
        matching_entry = next(
            (
                stored_entry
                for stored_entry in await self.list_project_entries(project, kind)
                if str(stored_entry.id) == entry_id
            ),
            None,
        )
        if matching_entry is None:
            raise NotFoundError(f"the {kind} of {'this project' if project else 'many projects'} hold no {entry_id!r}")
        return matching_entry

    async def get_fields_at_version(self, current: EntryRecord, version: str | None) -> Json | None:
        """Returns the entry's fields at `version`, or None if the audit log no longer has them."""
        if version is None or version == current.version:
            return current.dump_fields()
        if (body := await self._store.run_read(audit.find_replaced_body, version)) is None:
            return None
        try:
            return audit.dump_fields(msgspec.json.decode(body, type=current.kind.entry_type))
        except msgspec.ValidationError:  # `version` belongs to an entry of another kind.
            return None

    async def create_entry(self, project: str, kind: EntryKind, fields: Json) -> EntryRecord:
        async with self._change_lock:
            if project != project.strip() and not await self._store.run_read(
                _has_group, self._principal.get_access_scope(Permission.READ), "project", project
            ):
                raise FieldError(("project",), "has a space at one end, and no finding has come from such a project")
            return await self._save_entry(
                EntryRecord(project, _to_entry(project, kind, normalize_fields(fields))), None
            )

    async def update_entry(
        self, project: str, kind: EntryKind, entry_id: str, changes: Json, *, version: str | None = None
    ) -> EntryRecord:
        """A field that `changes` omits is unchanged, and a null field is reset to its default."""
        async with self._change_lock:
            current, changes = await self.get_entry(project, kind, entry_id), normalize_fields(changes)
            self._check_access(current)
            if str(changes.pop("id", entry_id)) != entry_id:
                raise FieldError(("id",), "cannot be changed; create a new entry instead")
            changed = replace(current, entry=_to_entry(project, kind, current.dump_fields() | changes))
            if changed == current:
                return current
            await self._check_version(current, version)
            return await self._save_entry(changed, current.entry)

    async def delete_entry(
        self,
        project: str,
        kind: EntryKind,
        entry_id: str,
        *,
        version: str | None = None,
        keep_allowlist: bool = False,
        confirmed_allow_ids: Collection[str] | None = None,
    ) -> None:
        """Deleting a pattern also deletes its allow entries, or they would apply to a later pattern with its id.

        `confirmed_allow_ids` are the allow entries whose deletion the user has confirmed.
        """
        async with self._change_lock:
            target = await self.get_entry(project, kind, entry_id)
            deleted_entries = [target]
            self._check_access(target)
            await self._check_version(target, version)
            stored_entries = await self._store.run_read(entries.load_entries)
            if kind is EntryKind.PATTERNS and not keep_allowlist:
                deleted_entries += filter(
                    self.can_change, find_dependent_allow_entries(target, stored_entries, self._rules.file_rules)
                )
            if confirmed_allow_ids is not None and any(
                str(stored_entry.id) not in confirmed_allow_ids for stored_entry in deleted_entries[1:]
            ):
                raise ConflictError((), "Nothing was deleted, because this pattern has gained an allow entry")
            deleted_row_ids = {stored_entry.row_id for stored_entry in deleted_entries}
            remaining = [stored_entry for stored_entry in stored_entries if stored_entry.row_id not in deleted_row_ids]
            _check_no_dependent_rules(
                target,
                self._rules.file_rules + build_rule_set(remaining),
                self._principal.get_access_scope(Permission.READ),
            )
            async with self._apply_with_rollback(remaining, previous_entries=stored_entries):
                await self._store.run_write(
                    _write_if_unchanged,
                    stored_entries,
                    lambda db: entries.delete_entries(db, deleted_entries, self._principal),
                )

    async def export_rules(self) -> bytes:
        return export_rules(self.file_rules, build_rule_set(await self._load_visible()))

    async def dry_run_pattern(self, fields: Json) -> TrialResult:
        active_rules = await self.load_active_rules()
        fields = fields | ({"project": self.pinned_project} if self.pinned_project else {})
        return await asyncio.to_thread(dry_run_pattern, fields, active_rules, self._rules.profile)

    async def dry_run_entry(self, entry: AllowEntry | BoundaryEntry, dry_run: Trial) -> TrialResult:
        rules = (await self.load_active_rules(), self._rules.profile)
        if isinstance(entry, AllowEntry):
            return await asyncio.to_thread(dry_run_allow_entry, entry, dry_run, *rules)
        return await asyncio.to_thread(dry_run_boundary, entry, dry_run, *rules)

    async def _load_visible(self) -> list[EntryRecord]:
        return self.filter_visible(await self._store.run_read(entries.load_entries))

    def _check_access(self, stored: EntryRecord) -> None:
        if not self.can_change(stored):
            grants = " or ".join(f"({grant})" for grant in self._principal.grants)
            raise ForbiddenError((), f"This entry reaches beyond what you may change as {grants}")

    async def _check_version(self, current: EntryRecord, version: str | None) -> None:
        if version in (None, current.version):
            return
        loaded_fields = await self.get_fields_at_version(current, version)
        differences = audit.diff_fields(loaded_fields, current.dump_fields()) if loaded_fields else []
        summary = "; ".join(
            f"{get_label(difference.field)} from {format_value(difference.before)!r}"
            f" to {format_value(difference.after)!r}"
            for difference in differences
        )
        cause = f"Nothing was changed, because someone else has edited this entry for {current.pattern_id}"
        raise ConflictError((), f"{cause}: {summary}" if summary else cause)

    async def _save_entry(self, changed: EntryRecord, previous_entry: Entry | None) -> EntryRecord:
        validate_globs(projects=changed.entry.projects, users=getattr(changed.entry, "users", ()))
        self._check_access(changed)
        stored_entries = await self._store.run_read(entries.load_entries)
        other_entries = [stored_entry for stored_entry in stored_entries if stored_entry.row_id != changed.row_id]
        # The fleet's console knows the patterns in the instances' own files only by their findings.
        access_scope = self._principal.get_access_scope(Permission.READ)
        is_reported = self.is_fleet_console and await self._store.run_read(
            _has_group, access_scope, "pattern_id", changed.pattern_id
        )
        was_accepted = isinstance(previous_entry, AllowEntry) and previous_entry.pattern_id == changed.pattern_id
        visible_rules = self.file_rules + build_rule_set(
            [
                stored_entry
                for stored_entry in self.filter_visible(other_entries)
                if _can_share_project(changed, stored_entry)
            ]
        )
        _validate_entry(
            changed, self._rules.file_rules, other_entries, visible_rules, is_known_pattern=is_reported or was_accepted
        )
        _check_applicable(changed, previous_entry, self.pinned_project)
        updated_entries = (
            [changed if stored_entry.row_id == changed.row_id else stored_entry for stored_entry in stored_entries]
            if changed.row_id
            else [*stored_entries, changed]
        )
        async with self._apply_with_rollback(updated_entries, previous_entries=stored_entries):
            row_id = await self._store.run_write(
                _write_if_unchanged, stored_entries, lambda db: entries.save_entry(db, changed, self._principal)
            )
            return replace(changed, row_id=row_id)

    @asynccontextmanager
    async def _apply_with_rollback(
        self, stored_entries: Sequence[EntryRecord], previous_entries: Sequence[EntryRecord]
    ) -> AsyncIterator[None]:
        """Compiles before storing, since stored rules that do not compile would stop the next start."""
        try:
            await self._rules.use_console_rules(build_rule_set(stored_entries))
        except RulesError as error:
            raise FieldError(("pattern",), str(error)) from None
        try:
            yield
        except Exception:
            await self._rules.use_console_rules(build_rule_set(previous_entries))
            raise


def _to_entry(project: str, kind: EntryKind, fields: Json) -> Entry:
    fields = {key: value for key, value in fields.items() if key not in _READ_ONLY_FIELDS}
    if project == SHARED:
        # An omitted `projects` would mean every project, which must be an explicit choice.
        if not fields.get("projects"):
            raise FieldError(("projects",), 'is required; "*" means every project')
        shared_entry: Entry = parse_entry(fields, kind.entry_type)
        return shared_entry
    if fields.get("projects") not in (None, [], project, [project], [escape_glob(project)]):
        raise FieldError(("projects",), "must be left out, since the entry belongs to the project in the URL")
    entry: Entry = parse_entry(fields | {"projects": [escape_glob(project)]}, kind.entry_type)
    return entry


def _write_if_unchanged(db: Db, validated_entries: Sequence[EntryRecord], write: Callable[[Db], T]) -> T:
    """Raises ConflictError if another replica has changed the entries since `validated_entries` was read."""
    if [(stored_entry.row_id, stored_entry.entry) for stored_entry in entries.load_entries(db)] != [
        (stored_entry.row_id, stored_entry.entry) for stored_entry in validated_entries
    ]:
        raise ConflictError((), "someone else changed the rules at the same moment; try again")
    return write(db)


def _has_group(db: Db, access_scope: AccessScope, column: str, value: str) -> bool:
    return any(
        map(access_scope.has_grant_for, db.scalars(sa.select(groups.c.project).where(groups.c[column] == value)).all())
    )


def find_dependent_allow_entries(
    pattern: EntryRecord, stored_entries: Sequence[EntryRecord], file_rules: RuleSet
) -> list[EntryRecord]:
    """Returns the allow entries of `pattern` that no other pattern with its id needs, in the store or in a file."""
    related_entries = [
        stored_entry
        for stored_entry in stored_entries
        if stored_entry.pattern_id == pattern.pattern_id and stored_entry.row_id != pattern.row_id
    ]
    same_id_patterns = [stored_entry for stored_entry in related_entries if stored_entry.kind is EntryKind.PATTERNS]
    same_id_file_rules = [rule for rule in file_rules.rules if rule.id == pattern.id]
    return [
        stored_entry
        for stored_entry in related_entries
        if stored_entry.kind is EntryKind.ALLOWLIST
        and _can_share_project(stored_entry, pattern)
        and not any(_can_share_project(stored_entry, other_pattern) for other_pattern in same_id_patterns)
        and not any(stored_entry.can_overlap(rule.projects) for rule in same_id_file_rules)
    ]


def _check_no_dependent_rules(deleted: EntryRecord, remaining_rules: RuleSet, access_scope: AccessScope) -> None:
    is_last_definition = deleted.kind is EntryKind.PATTERNS and all(
        rule.id != deleted.id for rule in remaining_rules.rules
    )
    if is_last_definition and (
        dependent_rules := [rule for rule in remaining_rules.rules if deleted.pattern_id in rule.after]
    ):
        names = dict.fromkeys(
            rule.id if narrow_entry(rule, access_scope) else "another team's pattern" for rule in dependent_rules
        )
        raise ConflictError((), f"Nothing was deleted, because {', '.join(names)} has it under After")


def _can_share_project(first: EntryRecord, second: EntryRecord) -> bool:
    return first.matches_project(second.project) if second.project else first.can_overlap(second.entry.projects)


def _check_applicable(changed: EntryRecord, previous_entry: Entry | None, pinned_project: str | None) -> None:
    """Validates only what changed, so that an expired entry can still be disabled."""
    entry = changed.entry
    for field in find_empty_alternative_fields(entry):
        if getattr(entry, field) != getattr(previous_entry, field, None):
            raise FieldError((field,), EMPTY_ALTERNATIVE_MESSAGE)
    if (
        pinned_project
        and not changed.matches_project(pinned_project)
        and (previous_entry is None or previous_entry.projects != entry.projects)
    ):
        cause = f"would never apply, since this instance scans everything as the project {pinned_project!r}"
        raise FieldError(("project" if changed.project else "projects",), cause)
    if isinstance(entry, AllowEntry) and entry.has_expired(datetime.now(UTC)):
        was_expired = isinstance(previous_entry, AllowEntry) and previous_entry.expires == entry.expires
        if not was_expired or (previous_entry and entry.enabled and not previous_entry.enabled):
            cause = "must be in the future, or the entry would never apply; a date expires as it begins, in UTC"
            raise FieldError(("expires",), cause)


def _validate_entry(
    changed: EntryRecord,
    file_rules: RuleSet,
    other_entries: Sequence[EntryRecord],
    visible_rules: RuleSet,
    *,
    is_known_pattern: bool,
) -> None:
    """An id must be unique among all entries, but an entry may refer only to patterns in `visible_rules`."""
    entry, overlapping_rules = (
        changed.entry,
        build_rule_set([stored_entry for stored_entry in other_entries if _can_share_project(changed, stored_entry)]),
    )
    if isinstance(entry, BoundaryEntry):
        compiling.compile_boundary(entry)
        if any(boundary.id == entry.id for boundary in overlapping_rules.boundaries):
            raise ConflictError(("id",), "is taken by another boundary")
        return
    if isinstance(entry, AllowEntry):
        compiling.compile_allow_entry(entry)
        if not is_known_pattern:
            compiling.check_pattern_id(entry.pattern_id, visible_rules.rules)
        return
    compiling.compile_rule(entry)
    compiling.check_after(entry, visible_rules.rules)
    try:
        compiling.check_unique_id(entry, [rule for rule in file_rules.rules if rule.id == entry.id])
    except FieldError:
        raise ConflictError(("id",), "is taken by a rules file; edit it there, and delete any copy here") from None
    if any(rule.id == entry.id for rule in overlapping_rules.rules):
        owner = "this project" if changed.project else "these projects"
        raise ConflictError(("id",), f"is taken by another pattern of {owner}")
