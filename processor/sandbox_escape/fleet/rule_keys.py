"""Selects the entries that an instance can parse, since one unknown key makes it reject the whole rule set.

An instance states which of `ADDED_KEYS` it knows. A test fails if the schema gains a key or a value that is not listed.
"""

from collections.abc import Collection, Iterator

import msgspec

from sandbox_escape.rules.schema import AllowEntry, RuleSet

_CALL_VERSION_2 = "allow.call=version 2"
_ADDED_NAMES = [
    "public_exposure",
    "access_grant",
    "safeguard_removal",
    "service_secret_read",
    "external_publish",
    "$data_files",
]
_ADDED_OPERATIONS = [
    "read",
    "write",
    "delete",
    "read_secret",
    "grant",
    "expose",
    "send",
    "publish",
    "disable_safeguard",
]
_ADDED_TRAITS = ["admin", "read_only", "new", "own", "local", "internal", "dump", "routine", "dry_run", "inferred"]
# What release 0.2.0 does not know: keys, their values, and the names of patterns and lists.
# A nested condition's keys are those of `action`.
ADDED_KEYS = (
    *("allow.example", _CALL_VERSION_2, "action.zone=workspace_root", "action.does=call", "allow.does=call"),
    *(f"action.{key}" for key in ("service", "operation", "resource", "resource_type", "traits")),
    *(f"action.operation={value}" for value in _ADDED_OPERATIONS),
    *(f"action.traits={value}" for value in _ADDED_TRAITS),
    "boundaries.workspaces",
    *(f"name={name}" for name in _ADDED_NAMES),
)


def select_readable_entries(rules: RuleSet, known_keys: Collection[str]) -> RuleSet:
    if not (unknown_keys := set(ADDED_KEYS).difference(known_keys)):
        return rules
    sections = {
        section: tuple(entry for entry in entries if unknown_keys.isdisjoint(_list_entry_keys(section, entry)))
        for section, entries in msgspec.structs.asdict(rules).items()
        if isinstance(entries, tuple)
    }
    return msgspec.structs.replace(rules, **sections)


def _list_entry_keys(section: str, entry: object) -> Iterator[str]:
    yield from _list_keys(section, msgspec.to_builtins(entry))
    if isinstance(entry, AllowEntry) and entry.is_for_one_call:
        yield _CALL_VERSION_2


def _list_keys(parent: str, fields: dict[str, object]) -> Iterator[str]:
    for name, value in fields.items():
        yield f"{parent}.{name}"
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, dict):
                yield from _list_keys(parent if parent == "action" else name, item)
            else:
                yield from (f"{parent}.{name}={item}", f"name={item}")
