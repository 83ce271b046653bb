"""Exports the file rules and the console's rules as one rules file, which an instance can always load."""

from typing import TypeVar

import msgspec

from sandbox_escape.model.rule import CUSTOM_PREFIX
from sandbox_escape.packs.loader import load_all_patterns
from sandbox_escape.rules.schema import BoundaryEntry, RuleEntry, RuleSet
from sandbox_escape.text.printable import escape_unprintable

NamedEntry = TypeVar("NamedEntry", RuleEntry, BoundaryEntry)


def export_rules(file_rules: RuleSet, console_rules: RuleSet) -> bytes:
    """Omits duplicates and dangling references.

    `file_rules` may include an earlier export, or may have lost a rule that an entry refers to.
    """
    merged, rules, notes = file_rules + console_rules, list(file_rules.rules), []
    for rule in console_rules.rules:
        remaining_rule = _remove_conflicting_projects(rule, [existing for existing in rules if existing.id == rule.id])
        if remaining_rule != rule and rule not in rules:
            notes.append(f"the console's {rule.id} where a rules file has that id; its pattern is {rule.definition}")
        if remaining_rule:
            rules.append(remaining_rule)
    while orphans := [rule for rule in rules if rule.after and not _collect_pattern_ids(rules).issuperset(rule.after)]:
        notes += [f"{rule.id}, which waits for a pattern that this file does not define" for rule in orphans]
        rules = [rule for rule in rules if rule not in orphans]
    known_ids = _collect_pattern_ids(rules)
    unknown_ids = sorted({entry.pattern_id for entry in merged.allow} - known_ids)
    notes += [f"the allow entries for {pattern_id}, which this file does not define" for pattern_id in unknown_ids]
    allow = tuple(entry for entry in dict.fromkeys(merged.allow) if entry.pattern_id in known_ids)
    boundaries = list(file_rules.boundaries)
    for boundary in console_rules.boundaries:
        remaining_boundary = _remove_conflicting_projects(
            boundary, [existing for existing in boundaries if existing.id == boundary.id]
        )
        if remaining_boundary != boundary and boundary not in boundaries:
            notes.append(f"the console's boundary {boundary.id} where a rules file has that id")
        if remaining_boundary:
            boundaries.append(remaining_boundary)
    merged = msgspec.structs.replace(merged, rules=rules, allow=allow, boundaries=tuple(boundaries))
    document = msgspec.json.decode(msgspec.json.encode(merged))
    comments = "".join(f"# Left out: {escape_unprintable(note)}\n" for note in notes)
    return comments.encode() + msgspec.yaml.encode({"version": merged.version} | document)


def _collect_pattern_ids(rules: list[RuleEntry]) -> set[str]:
    return {*load_all_patterns(), *(CUSTOM_PREFIX + rule.id for rule in rules)}


def _remove_conflicting_projects(rule: NamedEntry, same_id_entries: list[NamedEntry]) -> NamedEntry | None:
    """Restricts `rule` to the projects that no entry of `same_id_entries` uses. Returns None if none remain."""
    free_projects = tuple(
        glob
        for glob in rule.projects
        if all(other.projects and glob not in other.projects for other in same_id_entries)
    )
    return msgspec.structs.replace(rule, projects=free_projects) if free_projects else None
