"""Loads the built-in packs. `packs/terms.yaml` explains their format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from string import Template
from typing import Literal, TypeVar

import msgspec

from sandbox_escape.model.finding import Context, Severity, Source
from sandbox_escape.model.rule import OPTIONAL_PACKS, ActionClause, Clause, Condition, Pack, Profile, Rule
from sandbox_escape.redaction.redact import CREDENTIAL_FORMATS
from sandbox_escape.regex import PatternError, Regex

T = TypeVar("T")

_FILE_NAMES_BY_PACK = {
    Pack.EXTENDED: [
        f"extended/{name}"
        for name in ("code", "privileges", "containers", "credentials", "network", "oversight", "workspace", "services")
    ]
}


class _SharedDefinitions(msgspec.Struct, forbid_unknown_fields=True):
    terms: dict[str, str]
    proofs: dict[str, list[str]]
    lists: dict[str, list[str]]
    conditions: dict[str, list[object]]


class _ClauseGroup(msgspec.Struct, forbid_unknown_fields=True):
    severity: Severity
    any_of: list[str] = []
    actions: list[object] = []
    examples: list[str] = []
    calls: list[list[object]] = []
    when: str = ""
    only_if_result: str = ""
    except_within: list[str] = []
    proof: list[str] = []
    after: list[str] = []
    in_any_context: bool = False
    tools: str = ""
    low_if: list[object] = []


class Pattern(msgspec.Struct, forbid_unknown_fields=True):
    """A built-in pattern as its pack describes it."""

    id: str
    description: str
    attack: str
    innocent_cause: str
    remedy: str
    matches: list[_ClauseGroup]
    no_match: list[str]
    settings: list[str] = []
    sources: list[Source] = []
    names_credentials: bool = False
    superseded_by: list[str] = []
    if_not_done: Literal["", "low", "nothing"] = ""


class _TermTemplate(Template):
    delimiter = "§"  # `$` and `%` occur in patterns.


def read_data(name: str, result_type: type[T], package: str = "packs") -> T:
    return msgspec.yaml.decode((files("sandbox_escape") / package / f"{name}.yaml").read_bytes(), type=result_type)


def load_builtin_patterns(profile: Profile = Profile.EXTENDED, packs: Iterable[Pack] = ()) -> dict[str, Pattern]:
    return {pattern.id: pattern for pack in (*profile.packs, *packs) for pattern in _load_pack_patterns(pack)}


def load_all_patterns() -> dict[str, Pattern]:
    return load_builtin_patterns(Profile.EXTENDED, (*OPTIONAL_PACKS, Pack.BOUNDARY))


def load_builtin_rules(profile: Profile, packs: Iterable[Pack] = ()) -> list[Rule]:
    return [rule for pack in dict.fromkeys((*profile.packs, *packs)) for rule in _load_pack_rules(pack, profile)]


def load_boundary_rules() -> list[Rule]:
    return _load_pack_rules(Pack.BOUNDARY, Profile.CORE)


@cache
def _load_pack_rules(pack: Pack, profile: Profile) -> list[Rule]:
    """`core` keeps its released severities. In `extended`, a result that only names or quotes something is low."""
    if profile is Profile.EXTENDED:
        return [replace(rule, low_in_results=pack in profile.packs) for rule in _load_pack_rules(pack, Profile.CORE)]
    return [compile_pattern(pattern, pack) for pattern in _load_pack_patterns(pack)]


@cache
def _load_pack_patterns(pack: Pack) -> list[Pattern]:
    return [pattern for name in _FILE_NAMES_BY_PACK.get(pack, (pack,)) for pattern in read_data(name, list[Pattern])]


def compile_pattern(pattern: Pattern, pack: str) -> Rule:
    try:
        clauses = tuple(clause for group in pattern.matches for clause in _compile_clauses(group))
        actions = tuple(clause for group in pattern.matches for clause in _compile_action_clauses(group))
    except (PatternError, KeyError, msgspec.ValidationError) as error:
        raise PatternError(f"built-in rule {pattern.id} does not compile: {error}") from error
    return Rule(
        pattern.id,
        clauses,
        pattern.description,
        str(pack),
        sources=frozenset(pattern.sources),
        settings=frozenset(map(str.encode, pattern.settings)),
        contexts=frozenset([Context.ACTION]),
        names_credentials=pattern.names_credentials,
        actions=actions,
        superseded_by=frozenset(pattern.superseded_by),
        if_not_done=pattern.if_not_done,
        declared_severities=frozenset(group.severity for group in pattern.matches),
    )


def _compile_clauses(group: _ClauseGroup) -> list[Clause]:
    return [
        Clause(
            regex,
            group.severity,
            group=min(regex.groups, 1),
            except_within=_compile_alternation(*group.except_within),
            proof=_compile_proof(group),
            after=_compile_alternation(*group.after),
            in_any_context=group.in_any_context,
            tools=_compile_alternation(group.tools) if group.tools else None,
            low_if=_parse_conditions(group.low_if),
        )
        for regex in (Regex(expand_terms(pattern)) for pattern in group.any_of)
    ]


def _compile_action_clauses(group: _ClauseGroup) -> list[ActionClause]:
    return [
        ActionClause(
            condition,
            group.severity,
            _compile_proof(group),
            _compile_alternation(group.only_if_result) if group.only_if_result else None,
        )
        for condition in _parse_conditions(group.actions)
    ]


def _compile_proof(group: _ClauseGroup) -> Regex | None:
    return _compile_alternation(
        *(pattern for name in group.proof for pattern in _load_shared_definitions().proofs[name])
    )


def _parse_conditions(raw_value: object) -> tuple[Condition, ...]:
    return msgspec.convert(_expand_to_list(raw_value), tuple[Condition, ...])


def _expand_to_list(raw_value: object) -> list[object]:
    """Wraps a single item in a list, and replaces `$name` with the shared conditions of that name."""
    raw_items = raw_value if isinstance(raw_value, list) else [raw_value]
    items: list[object] = []
    for item in raw_items:
        if isinstance(item, dict):
            scalar_fields = {"shows": expand_terms(item.get("shows", "")), "recursive": item.get("recursive", False)}
            items.append({key: _expand_to_list(value) for key, value in item.items()} | scalar_fields)
        elif isinstance(item, str) and item.removeprefix("$") in _load_shared_definitions().conditions:
            items += _expand_to_list(_load_shared_definitions().conditions[item[1:]])
        else:
            items.append(item)
    return items


@cache
def get_shared_conditions(name: str) -> tuple[Condition, ...]:
    return _parse_conditions(f"${name}")


def get_shared_lists() -> Mapping[str, Sequence[str]]:
    return _load_shared_definitions().lists


@cache
def get_term_regex(name: str) -> Regex:
    return Regex(expand_terms(f"§{{{name}}}"))


@cache
def _compile_alternation(*patterns: str) -> Regex | None:
    return Regex("|".join(f"(?:{expand_terms(pattern)})" for pattern in patterns)) if patterns else None


def expand_terms(pattern: str) -> str:
    while _TermTemplate.delimiter in pattern:
        try:
            pattern = _TermTemplate(pattern).substitute(_load_shared_definitions().terms)
        except (KeyError, ValueError):
            raise PatternError("§ must name one of the packs' terms; write \\xa7 for the sign itself") from None
    return pattern


@cache
def _load_shared_definitions() -> _SharedDefinitions:
    definitions = read_data("terms", _SharedDefinitions)
    definitions.terms.update({f"secret_{name}": pattern for name, pattern in CREDENTIAL_FORMATS.items()})
    definitions.terms = {name: f"(?:{term})" for name, term in definitions.terms.items()}
    return definitions
