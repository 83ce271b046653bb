"""Builds the detector for a profile and a set of rules, at a given time."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from sandbox_escape.detector import Detector
from sandbox_escape.model.rule import Pack, Profile
from sandbox_escape.packs.loader import load_builtin_rules
from sandbox_escape.regex import PatternError
from sandbox_escape.rules.compiling import compile_allow_entry, compile_boundary, compile_override, compile_rule
from sandbox_escape.rules.errors import RulesError
from sandbox_escape.rules.schema import AllowEntry, RuleSet


def build_allow_key(entry: AllowEntry) -> str:
    """Returns the key by which a suppression identifies the allow entry that caused it."""
    return msgspec.json.encode(entry).decode()


def list_expired_entries(rules: RuleSet, now: datetime) -> list[AllowEntry]:
    return [entry for entry in rules.allow if entry.enabled and entry.has_expired(now)]


def build_detector(
    profile: Profile,
    rules: RuleSet,
    now: datetime,
    *,
    packs: Iterable[Pack] = (),
    snippets: bool = True,
    shortcuts: bool = True,
    collects_items: bool = False,
) -> Detector:
    builtin_rules = load_builtin_rules(profile, packs)
    try:
        return Detector(
            [*builtin_rules, *(compile_rule(entry) for entry in rules.rules if entry.enabled)],
            allow_rules=[
                compile_allow_entry(entry, build_allow_key(entry))
                for entry in rules.allow
                if entry.enabled and not entry.has_expired(now)
            ],
            overrides=map(compile_override, rules.overrides),
            arguments=rules.arguments,
            boundaries=[compile_boundary(entry) for entry in rules.boundaries if entry.enabled],
            deobfuscate=profile.uses_deobfuscation,
            snippets=snippets,
            collects_items=collects_items,
            shortcuts=shortcuts,
        )
    except PatternError as error:
        raise RulesError([str(error)]) from None
