"""Filters rules for a limited access scope: keeps the entries that apply within it, without their other globs."""

from typing import TypeVar

import msgspec

from sandbox_escape.console.auth import globs
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.model.rule import CUSTOM_PREFIX
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, OverrideEntry, RuleEntry, RuleSet

ScopedEntry = RuleEntry | AllowEntry | BoundaryEntry | OverrideEntry
E = TypeVar("E", bound=ScopedEntry)


def is_contained(entry: ScopedEntry, access_scope: AccessScope) -> bool:
    return access_scope.is_unlimited or access_scope.can_access_all(entry.projects, _get_users(entry))


def narrow_entry(entry: E, access_scope: AccessScope) -> E | None:
    if is_contained(entry, access_scope):
        return entry
    projects: set[str] = set()
    users: set[str] = set()
    for grant in access_scope.grants:
        project_globs = [glob for glob in entry.projects or ("*",) if globs.has_overlap(grant.projects, glob)]
        user_globs = [
            glob
            for glob in _get_users(entry) or ("*",)
            if globs.matches_ignoring_email_case(globs.has_overlap, grant.users, glob)
        ]
        if project_globs and user_globs:
            projects.update(project_globs)
            users.update(user_globs)
    if not projects:
        return None
    changes = {"projects": tuple(glob for glob in entry.projects if glob in projects)}
    if _get_users(entry):
        changes["users"] = tuple(glob for glob in _get_users(entry) if glob in users)
    return msgspec.structs.replace(entry, **changes)


def narrow_rule_set(all_rules: RuleSet, access_scope: AccessScope) -> RuleSet:
    if access_scope.is_unlimited:
        return all_rules
    sections = {
        name: tuple(filter(None, (narrow_entry(entry, access_scope) for entry in getattr(all_rules, name))))
        for name in ("rules", "allow", "overrides", "boundaries")
    }
    # A rule whose `after` names a hidden rule could never match, and an instance would reject the whole rule set.
    while orphans := [
        rule for rule in sections["rules"] if _has_hidden_prerequisite(rule, sections["rules"], all_rules)
    ]:
        sections["rules"] = tuple(rule for rule in sections["rules"] if rule not in orphans)
    return msgspec.structs.replace(all_rules, **sections)


def _has_hidden_prerequisite(rule: RuleEntry, visible_rules: tuple[RuleEntry, ...], all_rules: RuleSet) -> bool:
    hidden_ids = (
        {other.id for other in all_rules.rules} - {other.id for other in visible_rules} if rule.after else set()
    )
    return any(CUSTOM_PREFIX + rule_id in rule.after for rule_id in hidden_ids)


def _get_users(entry: ScopedEntry) -> tuple[str, ...]:
    return () if isinstance(entry, RuleEntry) else entry.users
