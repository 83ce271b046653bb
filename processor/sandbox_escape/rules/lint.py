"""Lint warnings for entries that are valid, and so must still load, but are almost certainly mistakes."""

from collections.abc import Collection, Iterator
from itertools import chain

from sandbox_escape.model.rule import CUSTOM_PREFIX, Condition
from sandbox_escape.model.scope import Scope
from sandbox_escape.regex import PatternError, Regex
from sandbox_escape.rules.schema import AllowEntry, RuleEntry, RuleSet

EMPTY_ALTERNATIVE_MESSAGE = "has an empty alternative, so it matches every text; remove the stray '|'"

_MAX_NAMED_PROJECTS = 10
_ESCAPE_OR_CLASS = Regex(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]")
_EMPTY_ALTERNATIVE = Regex(r"(?:\A|[(|]|\(\?[\w-]*[:)]|\(\?P?<\w+>)[\^\s]?\||\|\$?\s*(?:\z|\))")
_PROBE_TEXT = b"qj\x01 qj"  # Words that no real pattern targets, so that `\b` and a space can match.


def find_empty_alternative_fields(entry: object) -> list[str]:
    """Returns the fields whose regex matches every text through an empty alternative. `.*` counts as intentional."""
    patterns_by_field = {name: getattr(entry, name, None) for name in ("pattern", "unless", "text")}
    fields = [
        name
        for name, pattern in patterns_by_field.items()
        if isinstance(pattern, str) and _has_empty_alternative(pattern)
    ]
    return [*fields, "action"] if any(map(_has_stray_bar, getattr(entry, "action", ()))) else fields


def _has_stray_bar(condition: Condition) -> bool:
    regexes, nested = [*condition.text, condition.shows or ""], (*condition.input, *condition.runs, *condition.unless)
    word_lists = (condition.program, condition.under, condition.words, condition.flags, condition.host, condition.path)
    for item in chain(*word_lists, condition.service, condition.resource, condition.resource_type):
        if item.startswith("re:"):
            regexes.append(item)
        elif any("" in word.split("|") for word in item.split()):
            return True
    return any(_has_empty_alternative(regex.removeprefix("re:")) for regex in regexes) or any(
        map(_has_stray_bar, nested)
    )


def list_lint_warnings(rules: RuleSet) -> Iterator[str]:
    entries: tuple[RuleEntry | AllowEntry, ...] = (*rules.rules, *rules.allow)
    for entry in entries:
        name = CUSTOM_PREFIX + entry.id if isinstance(entry, RuleEntry) else f"the allow entry for {entry.pattern_id}"
        yield from (
            f"the `{field}` of {name} {EMPTY_ALTERNATIVE_MESSAGE}" for field in find_empty_alternative_fields(entry)
        )


def list_unmatched_project_warnings(rules: RuleSet, projects: Collection[str]) -> Iterator[str]:
    """Names each entry whose `projects` matches none of the `projects` that were seen, if any were."""
    globs_by_name = [
        *((CUSTOM_PREFIX + rule.id, rule.projects) for rule in rules.rules if rule.enabled),
        *((f"the boundary {boundary.id}", boundary.projects) for boundary in rules.boundaries if boundary.enabled),
        *((f"the allow entry for {entry.pattern_id}", entry.projects) for entry in rules.allow if entry.enabled),
        *((f"the override for {override.pattern_id}", override.projects) for override in rules.overrides),
    ]
    seen_names = ", ".join(sorted(projects)[:_MAX_NAMED_PROJECTS])
    for name, globs in dict.fromkeys(globs_by_name):
        if globs and projects and not any(map(Scope(globs).matches_project, projects)):
            yield f"{name} applied to no call: its `projects` ({', '.join(globs)}) match none of {seen_names}"


def _has_empty_alternative(pattern: str) -> bool:
    masked_pattern = _ESCAPE_OR_CLASS.replace(pattern.encode(errors="replace"), lambda _: b"x")
    try:
        return _EMPTY_ALTERNATIVE.is_found_in(masked_pattern) and Regex(pattern.removesuffix("\n")).is_found_in(
            _PROBE_TEXT
        )
    except PatternError:  # The error is reported when the entry is compiled.
        return False
