"""Lists every rule, allow entry and override, with its current state and match count."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from sandbox_escape.caching import cached_property
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.auth.scope_filter import build_group_scope_conditions
from sandbox_escape.console.fleet import instances
from sandbox_escape.console.response_models import Instance, format_optional_timestamp
from sandbox_escape.console.rules import entries
from sandbox_escape.console.rules.editor import Editor, find_dependent_allow_entries
from sandbox_escape.console.rules.entries import Entry, EntryRecord
from sandbox_escape.console.rules.labels import get_label
from sandbox_escape.console.store.sql import build_equality_conditions
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import groups, rule_matches
from sandbox_escape.fleet.wire import shorten_allow_key
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.rule import BOUNDARY_KEY_PREFIX, CUSTOM_PREFIX, OPTIONAL_PACKS, Pack, Profile, Rule
from sandbox_escape.model.scope import Scope
from sandbox_escape.packs.loader import load_boundary_rules, load_builtin_rules
from sandbox_escape.rules.lint import EMPTY_ALTERNATIVE_MESSAGE, find_empty_alternative_fields
from sandbox_escape.rules.policy import build_allow_key
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, OverrideEntry, RuleEntry


class Usage(NamedTuple):
    match_count: int
    last_match_time: float | None


_UNUSED = Usage(0, None)


@dataclass(slots=True)
class RuleRow:
    pattern_id: str
    entry: Rule | Entry | OverrideEntry
    stored: EntryRecord | None = None  # None for a built-in rule or an entry from a file.
    usage: Usage = _UNUSED
    state: str = "on"  # Or partly, off, expired, or idle if it can never apply here.
    note: str = ""
    severities: Sequence[Severity] = ()
    overrides: Sequence[OverrideEntry] = ()
    dependents: Sequence[str] = ()  # The ids of the allow entries that would be deleted with it.

    @property
    def lint_warnings(self) -> list[str]:
        return [f"{get_label(name)} {EMPTY_ALTERNATIVE_MESSAGE}." for name in find_empty_alternative_fields(self.entry)]

    @property
    def last_match(self) -> str | None:
        return format_optional_timestamp(self.usage.last_match_time)


@dataclass(slots=True)
class RuleListing:
    patterns: list[RuleRow] = field(default_factory=list)
    allow: list[RuleRow] = field(default_factory=list)
    boundaries: list[RuleRow] = field(default_factory=list)
    overrides: list[RuleRow] = field(default_factory=list)
    builtin: list[RuleRow] = field(default_factory=list)
    outdated_instances: list[Instance] = field(default_factory=list)  # Instances that rejected their latest rules.
    other_project_count: int = 0  # Entries that apply only to projects other than the selected one.


def list_effective_rules(
    db: Db, access_scope: AccessScope, editor: Editor, builtin_rules: Sequence[Rule], project: str
) -> RuleListing:
    """An empty `project` selects all projects."""
    return _ListingBuilder(db, access_scope, editor, builtin_rules, project).build_listing()


class _ListingBuilder:
    def __init__(
        self, db: Db, access_scope: AccessScope, editor: Editor, builtin_rules: Sequence[Rule], project: str
    ) -> None:
        self._db = db
        self._reach = access_scope
        self._editor = editor
        self._project = project
        self._file_rules = editor.file_rules
        self._pinned_project = editor.pinned_project
        self._has_file_rules = not editor.is_fleet_console
        self._stored_entries = editor.filter_visible(entries.load_entries(db))
        merged = self._file_rules + entries.build_rule_set(self._stored_entries)
        self._active_pattern_ids = {rule.id for rule in builtin_rules} | {
            CUSTOM_PREFIX + rule.id for rule in merged.rules if rule.enabled
        }
        self._active_pattern_ids |= {
            rule.id for rule in load_boundary_rules() if any(boundary.enabled for boundary in merged.boundaries)
        }
        totals = db.execute(rule_matches.select()) if access_scope.is_unlimited else ()
        active_instances = (
            instances.list_active_instances(db, access_scope, time.time()) if editor.is_fleet_console else []
        )
        relevant = [pair for pair in active_instances if not project or pair.instance.project in ("", project)]
        self._instances = [instance for instance, _ in relevant]
        self._named_instances = [instance for instance, is_shared in relevant if not is_shared]
        self._usage_by_key = {key: Usage(match_count, last_match) for key, match_count, last_match in totals}

    def build_listing(self) -> RuleListing:
        rule_listing = RuleListing(
            builtin=[self._build_builtin_row(rule) for rule in load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS)]
        )
        rule_listing.outdated_instances = [
            instance for instance in self._named_instances if instance.file_rules_stale or instance.rules_error
        ]
        for entry, stored in self._iterate_entries():
            if self._project and not Scope(entry.projects).matches_project(self._project):
                rule_listing.other_project_count += 1
            elif isinstance(entry, RuleEntry):
                rule_listing.patterns.append(self._build_pattern_row(entry, stored))
            elif isinstance(entry, BoundaryEntry):
                usage = (
                    _get_usage(stored) if stored else self._usage_by_key.get(BOUNDARY_KEY_PREFIX + entry.id, _UNUSED)
                )
                rule_listing.boundaries.append(
                    RuleRow(entry.id, entry, stored, usage, *self._get_state_and_note(entry), [entry.severity])
                )
            elif isinstance(entry, AllowEntry):
                usage = (
                    _get_usage(stored)
                    if stored
                    else self._usage_by_key.get(shorten_allow_key(build_allow_key(entry)), _UNUSED)
                )
                rule_listing.allow.append(
                    RuleRow(entry.pattern_id, entry, stored, usage, *self._get_state_and_note(entry))
                )
            else:
                rule_listing.overrides.append(
                    RuleRow(entry.pattern_id, entry, None, _UNUSED, *self._get_state_and_note(entry))
                )
        return rule_listing

    def _iterate_entries(self) -> Iterator[tuple[Entry | OverrideEntry, EntryRecord | None]]:
        yield from ((stored.entry, stored) for stored in self._stored_entries)
        for section in (
            self._file_rules.rules,
            self._file_rules.allow,
            self._file_rules.boundaries,
            self._file_rules.overrides,
        ):
            yield from ((entry, None) for entry in section)

    def _build_builtin_row(self, rule: Rule) -> RuleRow:
        is_unfiltered = self._reach.is_unlimited and not self._project
        usage = self._usage_by_key.get(rule.id, _UNUSED) if is_unfiltered else self._sum_group_usage(rule.id, ())
        row = RuleRow(rule.id, rule, usage=usage, severities=rule.severities)
        flag = f"--pack {rule.pack}" if rule.pack in OPTIONAL_PACKS else f"--profile {rule.pack}"
        instance_count = self._count_instances_with(rule)
        if self._editor.is_fleet_console and not self._instances:
            row.state, row.note = "idle", "No instance is reporting."
        elif rule.id not in self._active_pattern_ids or (self._instances and not instance_count):
            row.state, row.note = "off", f"Needs {flag}."
        elif instance_count < len(self._instances):
            row.state, row.note = (
                "partly",
                f"In {instance_count} of {len(self._instances)} instances. The others need {flag}.",
            )
        return self._apply_overrides(row, ())

    def _build_pattern_row(self, entry: RuleEntry, stored: EntryRecord | None) -> RuleRow:
        pattern_id = CUSTOM_PREFIX + entry.id
        usage = _get_usage(stored) if stored else self._sum_group_usage(pattern_id, entry.projects)
        row = RuleRow(pattern_id, entry, stored, usage, *self._get_state_and_note(entry), severities=[entry.severity])
        if stored:
            dependents = find_dependent_allow_entries(stored, self._stored_entries, self._file_rules)
            row.dependents = [str(dependent.id) for dependent in dependents if self._editor.can_change(dependent)]
            if any(rule.id == entry.id and stored.can_overlap(rule.projects) for rule in self._file_rules.rules):
                row.note = "A rules file has this id too, and both apply. Delete this copy once the file's is right."
        return self._apply_overrides(row, entry.projects)

    def _get_state_and_note(self, entry: Entry | OverrideEntry) -> tuple[str, str]:
        if not isinstance(entry, OverrideEntry) and not entry.enabled:
            return "off", ""
        if isinstance(entry, AllowEntry) and entry.has_expired(datetime.now(UTC)):
            return "expired", ""
        if self._pinned_project and not Scope(entry.projects).matches_project(self._pinned_project):
            return "idle", f"This instance scans everything as the project {self._pinned_project}."
        if isinstance(entry, AllowEntry | OverrideEntry) and not self._can_be_active(entry.pattern_id):
            return "idle", "Its pattern is not in force."
        return "on", ""

    def _can_be_active(self, pattern_id: str) -> bool:
        """A fleet console does not know the patterns in its instances' own rules files."""
        if self._has_file_rules:
            return pattern_id in self._active_pattern_ids
        rule = next(
            (
                builtin_rule
                for builtin_rule in load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS)
                if builtin_rule.id == pattern_id
            ),
            None,
        )
        return not (rule and self._instances) or bool(self._count_instances_with(rule))

    def _count_instances_with(self, rule: Rule) -> int:
        packs_by_profile = {profile.value: profile.packs for profile in Profile}
        return sum(
            rule.pack in (Pack.CORE, *packs_by_profile.get(instance.profile, ()), *instance.packs)
            for instance in self._instances
        )

    def _apply_overrides(self, row: RuleRow, projects: Sequence[str]) -> RuleRow:
        """The last unconditional override sets the severity. Later overrides are listed as exceptions."""
        project = self._project or self._pinned_project or (row.stored.project if row.stored else "")
        for override in self._file_rules.overrides:
            if override.pattern_id != row.pattern_id:
                continue
            if project and not Scope(override.projects).matches_project(project):
                continue
            matches_all_projects = project or _is_superset(override.projects, projects)
            if matches_all_projects and not (override.tools or override.users or override.contexts):
                row.severities, row.overrides = [override.severity], [override]
            else:
                row.overrides = [*row.overrides, override]
        return row

    def _sum_group_usage(self, pattern_id: str, projects: Sequence[str]) -> Usage:
        scope = Scope(projects)
        usages = [
            (events, last_match)
            for project, events, last_match in self._group_usage[pattern_id]
            if scope.matches_project(project)
        ]
        return Usage(sum(events for events, _ in usages), max((last_match for _, last_match in usages), default=None))

    @cached_property
    def _group_usage(self) -> dict[str, list[tuple[str, int, float]]]:
        """By pattern id: the project, event count and last event time of each visible group."""
        conditions = build_equality_conditions(groups, project=self._project or None) + build_group_scope_conditions(
            self._db, self._reach
        )
        by_pattern = defaultdict(list)
        for row in self._db.execute(groups.select().where(*conditions)):
            by_pattern[row.pattern_id].append((row.project, row.events, row.last_seen))
        return by_pattern


def _get_usage(stored: EntryRecord) -> Usage:
    return Usage(stored.matches, stored.last_match)


def _is_superset(globs: Sequence[str], other_globs: Iterable[str]) -> bool:
    """Whether `globs` certainly matches every project that `other_globs` matches. An empty list matches all."""
    return not globs or "*" in globs or (set(other_globs) or {"*"}) <= set(globs)
