"""Compiles entries to the objects that the detector runs. Compilation also validates them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from sandbox_escape.analysis.arguments import ArgumentRow
from sandbox_escape.detector import Detector
from sandbox_escape.detectors.actions.conditions import compile_condition
from sandbox_escape.detectors.boundaries import allowlists
from sandbox_escape.detectors.boundaries.allowlists import WorkspaceScope
from sandbox_escape.detectors.boundaries.resource_access import ResourceKind
from sandbox_escape.detectors.boundaries.violations import Boundary
from sandbox_escape.findings import fingerprint
from sandbox_escape.findings.allow_targets import compile_allowed_hosts, compile_allowed_paths
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.finding import FINGERPRINT_LENGTH, Context, Finding, Source
from sandbox_escape.model.rule import CUSTOM_PREFIX, ActionClause, AllowConstraints, AllowRule, Clause, Override, Rule
from sandbox_escape.model.scope import GLOBAL_SCOPE, Scope
from sandbox_escape.packs.loader import load_all_patterns
from sandbox_escape.regex import PatternError, Regex
from sandbox_escape.rules.errors import FieldError, format_suggestion
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, ConventionEntry, OverrideEntry, RuleEntry

_ID_REGEX = Regex(r"\A[A-Za-z0-9][\w.-]{0,63}\z")
_FINGERPRINT_REGEX = Regex(f"[0-9A-Fa-f]{{{FINGERPRINT_LENGTH}}}|[0-9A-Fa-f]{{{fingerprint.VERSION_1_LENGTH}}}")
_TEXT_ONLY_FIELD_HINTS = {
    "pattern": "write two rules, or use the action's `text`",
    "unless": "put `unless` inside the action",
    "argument": "limit the rule with `tools`",
    "sources": "actions are read from arguments",
}
_BOUNDARY_LISTS: dict[
    str, tuple[ResourceKind, Callable[[Sequence[str]], allowlists.DirectoryAllowlist | allowlists.NameAllowlist]]
] = {
    "read": (ResourceKind.READ, allowlists.DirectoryAllowlist),
    "write": (ResourceKind.WRITE, allowlists.DirectoryAllowlist),
    "hosts": (ResourceKind.HOST, allowlists.compile_hosts),
    "tools": (ResourceKind.TOOL, allowlists.NameAllowlist),
    "programs": (ResourceKind.PROGRAM, allowlists.compile_programs),
}


@lru_cache(maxsize=4096)  # A reload compiles only what was edited.
def compile_rule(entry: RuleEntry) -> Rule:
    _check_id(entry.id)
    if entry.id.startswith(CUSTOM_PREFIX):
        raise FieldError(("id",), f"must not start with {CUSTOM_PREFIX}, which is added for you")
    rule = Rule(
        id=CUSTOM_PREFIX + entry.id,
        clauses=() if entry.action else (_compile_text_clause(entry),),
        actions=_compile_action_clauses(entry) if entry.action else (),
        after=frozenset(entry.after),
        description=entry.description,
        scope=_compile_entry_scope(entry),
        unless=_compile_regex(entry.unless, "unless") if entry.unless else None,
        argument=entry.argument.encode(errors="replace") if entry.argument else None,
        sources=frozenset(entry.sources),
        contexts=frozenset(entry.contexts or ([Context.ACTION] if entry.action else Context)),
    )
    _check_examples(entry, rule)
    return rule


def _check_id(entry_id: str) -> None:
    if not _ID_REGEX.is_found_in(entry_id.encode(errors="replace")):
        raise FieldError(("id",), "must be up to 64 letters, digits, '_', '-' and '.'")


def _compile_text_clause(entry: RuleEntry) -> Clause:
    if entry.pattern is None:
        raise FieldError(("pattern",), "is required, unless the rule has an action")
    regex = _compile_regex(entry.pattern, "pattern")
    if regex.is_found_in(b"") and regex.is_found_in(b"\x01") and not (entry.argument or entry.unless):
        raise FieldError(("pattern",), "matches every text; look for a stray '|', '?' or '*'")
    return Clause(regex, entry.severity)


def _compile_action_clauses(entry: RuleEntry) -> tuple[ActionClause, ...]:
    for field, hint in _TEXT_ONLY_FIELD_HINTS.items():
        if getattr(entry, field):
            raise FieldError((field,), f"does not go with an action; {hint}")
    for index, condition in enumerate(entry.action):
        try:
            compile_condition(condition)
        except PatternError as error:
            raise FieldError(("action", index), str(error)) from None
    return tuple(ActionClause(condition, entry.severity) for condition in entry.action)


def compile_allow_entry(entry: AllowEntry, key: str = "") -> AllowRule:
    try:
        entry.parse_expiry()
    except ValueError:
        raise FieldError(("expires",), f"must be a date such as 2027-06-01, not {entry.expires!r}") from None
    text = _compile_regex(entry.text, "text") if entry.text else None
    return AllowRule(
        entry.pattern_id, entry.reason, _compile_entry_scope(entry), text, key, _compile_constraints(entry)
    )


def _compile_constraints(entry: AllowEntry) -> AllowConstraints | None:
    if not entry.has_constraints:
        return None
    targets = {}
    for field, globs, compile_globs in (
        ("paths", entry.paths, compile_allowed_paths),
        ("hosts", entry.hosts, compile_allowed_hosts),
    ):
        try:
            targets[field] = compile_globs(globs) if globs else None
        except PatternError as error:
            raise FieldError((field,), f"is not a valid glob: {error}") from None
    if Source.ARGUMENTS not in (entry.sources or Source) and (entry.contexts or entry.does or any(targets.values())):
        raise FieldError(("sources",), "would never apply, since only a match in arguments has a context or an action")
    if entry.call and not _FINGERPRINT_REGEX.is_full_match(entry.call.encode(errors="replace")):
        raise FieldError(("call",), "must be a finding's `fingerprint`")
    return AllowConstraints(
        entry.up_to,
        frozenset(entry.contexts),
        frozenset(entry.sources),
        frozenset(entry.does),
        targets["paths"],
        targets["hosts"],
        entry.call and entry.call.lower(),
    )


def compile_override(entry: OverrideEntry) -> Override:
    return Override(entry.pattern_id, entry.severity, _compile_entry_scope(entry), frozenset(entry.contexts or Context))


@lru_cache(maxsize=1024)
def compile_boundary(entry: BoundaryEntry) -> Boundary:
    _check_id(entry.id)
    allowlists_by_limit = {}
    for field, (limit, compile_list) in _BOUNDARY_LISTS.items():
        if (items := getattr(entry, field)) is None:
            continue
        path: tuple[str | int, ...] = (field,)
        try:
            for index, item in enumerate(items):  # One at a time, so that an error reports the item's line.
                path = (field, index)
                compile_list([item])
            allowlists_by_limit[limit] = compile_list(items)
        except PatternError as error:
            raise FieldError(path, str(error)) from None
    if not allowlists_by_limit:
        raise FieldError((), f"judges nothing; give it one of {', '.join(_BOUNDARY_LISTS)}")
    try:
        workspaces = WorkspaceScope(entry.workspaces) if entry.workspaces else None
    except PatternError as error:
        raise FieldError(("workspaces",), str(error)) from None
    scope = _compile_scope(entry.projects, (), entry.users)
    return Boundary(entry.id, scope, entry.severity, allowlists_by_limit, workspaces)


def reject_null_lists(boundary: Mapping[str, object]) -> None:
    """Rejects a list whose value is null: removing its last item must not disable the list."""
    for key, items in boundary.items():
        if items is None and (field := key.strip().lower()) in _BOUNDARY_LISTS:
            raise FieldError((field,), "has no entries; write [] to permit nothing, or remove the key to permit all")


def check_convention(entry: ConventionEntry) -> None:
    if not entry.arguments and not entry.result:
        raise FieldError(("arguments",), "name the attribute that holds the arguments, or the result")


def check_argument_row(row: ArgumentRow) -> None:
    if not row.keys:
        raise FieldError(("keys",), "name at least one key; '' is an argument without a name")
    try:
        Scope(tools=row.tools)
    except PatternError as error:
        raise FieldError(("tools",), f"is not a valid glob: {error}") from None


def check_pattern_id(pattern_id: str, rules: Iterable[RuleEntry], field: str = "pattern_id") -> None:
    """Every pack's ids are valid in any profile, so that one file serves all."""
    known_ids = [*load_all_patterns(), *(CUSTOM_PREFIX + rule.id for rule in rules)]
    if pattern_id not in known_ids:
        prefixed_id = CUSTOM_PREFIX + pattern_id
        hint = format_suggestion(prefixed_id if prefixed_id in known_ids else pattern_id.lower(), known_ids)
        raise FieldError((field,), f"no pattern is called {pattern_id!r}{hint}")


def check_after(entry: RuleEntry, rules: Collection[RuleEntry]) -> None:
    for pattern_id in entry.after:
        if pattern_id == CUSTOM_PREFIX + entry.id:
            raise FieldError(("after",), "names the rule itself")
        check_pattern_id(pattern_id, rules, "after")


def check_unique_id(
    entry: RuleEntry | BoundaryEntry, entries_with_same_id: Iterable[RuleEntry | BoundaryEntry]
) -> None:
    kind = "rules" if isinstance(entry, RuleEntry) else "boundaries"
    for other_entry in entries_with_same_id:
        if not entry.projects or not other_entry.projects or set(entry.projects) & set(other_entry.projects):
            raise FieldError(("id",), f"is taken; two {kind} may share an id only if they name different projects")


def dry_run_rule(rule: Rule, text: str) -> Sequence[Finding]:
    """Scans `text` with `rule`, ignoring its scope and `after`. Unless a map, `text` is its argument or a command."""
    is_map = text.lstrip().startswith("{")
    unscoped_rule = replace(rule, scope=GLOBAL_SCOPE, sources=frozenset(), after=frozenset())
    detector = Detector([unscoped_rule if is_map else replace(unscoped_rule, argument=None)])
    value = {"command": text} if rule.actions and not is_map else text
    return detector.scan(ToolCallEvent(arguments=[("text", value)])).findings


def _check_examples(entry: RuleEntry, rule: Rule) -> None:
    for kind, texts in (("match", entry.examples.match), ("no_match", entry.examples.no_match)):
        for index, text in enumerate(texts):
            is_match = bool(dry_run_rule(rule, text))
            if is_match != (kind == "match"):
                message = f"the rule {'fires' if is_match else 'does not fire'} on the example {text!r}"
                raise FieldError(("examples", kind, index), message)


def _compile_regex(pattern: str, field: str) -> Regex:
    try:
        # A YAML block scalar ends in an unintended newline.
        return Regex(pattern.removesuffix("\n") or pattern)
    except PatternError as error:
        raise FieldError((field,), str(error)) from None


def _compile_entry_scope(entry: RuleEntry | AllowEntry | OverrideEntry) -> Scope:
    return _compile_scope(entry.projects, entry.tools, () if isinstance(entry, RuleEntry) else entry.users)


def _compile_scope(projects: Sequence[str], tools: Sequence[str], users: Sequence[str]) -> Scope:
    for field, globs in (("projects", projects), ("tools", tools), ("users", users)):
        try:
            Scope(globs)
        except PatternError as error:
            raise FieldError((field,), f"is not a valid glob: {error}") from None
    return Scope(projects, tools, users)
