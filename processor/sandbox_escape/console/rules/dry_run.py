"""Runs an unsaved entry as an instance would: with its profile and the other active rules."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from sandbox_escape.console.response_models import TrialResult
from sandbox_escape.console.rules.normalization import normalize_fields
from sandbox_escape.console.store.store import Json
from sandbox_escape.model.action import Verb
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.finding import Context, Severity, Source
from sandbox_escape.model.rule import CUSTOM_PREFIX, OPTIONAL_PACKS, Condition, Pack, Profile
from sandbox_escape.model.scan import INCOMPLETE_REASONS, UnresolvedReason
from sandbox_escape.rules import compiling
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.policy import build_detector
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, Name, RuleEntry, RuleSet, Text

_MAX_ACTIONS = 40
_LISTS_BY_VERB = {Verb.READ: "read", Verb.WRITE: "write", Verb.DELETE: "write", Verb.CONNECT: "hosts"}
_UNRESOLVED_NOTES = {
    UnresolvedReason.WORKSPACE: "Its files were not judged: a list names {workspace}, so give it a working directory.",
    UnresolvedReason.TARGET: "A path or a host was not judged: it has a variable, or needs a working directory.",
}


class Trial(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A pattern or a boundary, and a call to try it on."""

    pattern: Text | None = None
    text: str = ""
    unless: Text | None = None
    id: Name = "preview"
    severity: Severity = Severity.MEDIUM
    argument: Name | None = None
    tools: tuple[Name, ...] = ()
    sources: tuple[Source, ...] = ()
    contexts: tuple[Context, ...] = ()
    project: str = ""
    tool: str = ""
    source: Source | None = None
    profile: Profile | None = None
    action: tuple[Condition, ...] = ()
    after: tuple[Name, ...] = ()  # The dry run assumes that these patterns have matched.
    boundary: BoundaryEntry | None = None  # Replaces `pattern`. Its projects, users and workspaces are ignored.
    user: str = ""
    directory: str = ""


def dry_run_pattern(fields: Json, active_rules: RuleSet, profile: Profile) -> TrialResult:
    dry_run = parse_entry(normalize_fields(fields), Trial)
    if dry_run.boundary:
        return dry_run_boundary(dry_run.boundary, dry_run, active_rules, profile)
    rule = compiling.compile_rule(entry := _build_rule_entry(dry_run))
    is_result = dry_run.source is Source.RESULT or (
        dry_run.source is None and Source.ARGUMENTS not in rule.scanned_sources
    )
    call = _build_call(dry_run, "command" if rule.actions else dry_run.argument, is_result=is_result)
    rules = replace(active_rules, rules=(entry,), boundaries=())
    return _run_detector(dry_run, call, rules, profile, rule.id.__eq__, include_actions=bool(rule.actions))


def dry_run_boundary(entry: BoundaryEntry, dry_run: Trial, active_rules: RuleSet, profile: Profile) -> TrialResult:
    """Whatever another boundary of the project allows is also allowed in the dry run."""
    compiling.compile_boundary(unscoped_entry := replace(entry, projects=(), users=(), workspaces=(), enabled=True))
    other_boundaries = (boundary for boundary in active_rules.boundaries if boundary.id != entry.id)
    rules = replace(active_rules, rules=(), boundaries=(unscoped_entry, *other_boundaries))
    call = _build_call(dry_run, "command")
    result = _run_detector(dry_run, call, rules, profile, lambda name: name.startswith(f"{Pack.BOUNDARY}."))
    verbs = {action.partition(" ")[0] for action in result.actions or ()}
    unlisted = dict.fromkeys(
        name for verb, name in _LISTS_BY_VERB.items() if verb in verbs and getattr(entry, name) is None
    )
    notes = [f"This boundary has no list `{name}`, so it does not judge those actions." for name in unlisted]
    return replace(result, not_judged=[*result.not_judged, *notes])


def dry_run_allow_entry(entry: AllowEntry, dry_run: Trial, active_rules: RuleSet, profile: Profile) -> TrialResult:
    """Applies only `entry`, and assumes that the call matches its projects, users and tools."""
    custom_rules = (
        replace(rule, after=()) for rule in active_rules.rules if CUSTOM_PREFIX + rule.id == entry.pattern_id
    )
    unscoped_entry = replace(entry, projects=(), users=(), tools=(), expires=None, enabled=True)
    rules = replace(active_rules, rules=tuple(custom_rules), allow=(unscoped_entry,))
    call = _build_call(dry_run, "command", is_result=dry_run.source is Source.RESULT)
    return _run_detector(dry_run, call, rules, profile, entry.pattern_id.__eq__)


def _run_detector(
    dry_run: Trial,
    call: ToolCallEvent,
    rules: RuleSet,
    profile: Profile,
    is_target_pattern: Callable[[str], bool],
    *,
    include_actions: bool = True,
) -> TrialResult:
    detector = build_detector(dry_run.profile or profile, rules, datetime.now(UTC), packs=OPTIONAL_PACKS)
    scan = detector.scan(call)
    actions = detector.describe(call)[:_MAX_ACTIONS] if include_actions else None
    not_judged = [_UNRESOLVED_NOTES[scan.unresolved]] if scan.unresolved else []
    if scan.incomplete:
        not_judged.append(f"The scan is incomplete, since {INCOMPLETE_REASONS[scan.incomplete]}.")
    if not (finding := next((finding for finding in scan.findings if is_target_pattern(finding.pattern_id)), None)):
        allow_reason = next(
            (suppression.reason for suppression in scan.suppressed if is_target_pattern(suppression.pattern_id)), None
        )
        return TrialResult(False, allowed=allow_reason, actions=actions, not_judged=not_judged)
    snippet, (start, end) = finding.snippet, finding.highlight
    parts = (snippet[:start], snippet[start:end], snippet[end:])
    return TrialResult(True, finding.signature, finding.severity, *parts, actions=actions, not_judged=not_judged)


def _build_rule_entry(dry_run: Trial) -> RuleEntry:
    return RuleEntry(
        dry_run.id,
        dry_run.pattern,
        dry_run.severity,
        unless=dry_run.unless,
        # A call without a tool name matches any of the tools.
        tools=dry_run.tools if dry_run.tool.strip() else (),
        argument=dry_run.argument,
        sources=dry_run.sources,
        contexts=dry_run.contexts,
        action=dry_run.action,
    )


def _build_call(dry_run: Trial, key: str | None, *, is_result: bool = False) -> ToolCallEvent:
    """As in a pattern's examples, text that is not a JSON object becomes the value of `key`."""
    is_plain_text = not dry_run.text.lstrip().startswith("{")
    fields = [("text", {key: dry_run.text} if key and is_plain_text else dry_run.text)]
    arguments, result = ([], fields) if is_result else (fields, [])
    return ToolCallEvent(
        dry_run.tool.strip(),
        "",
        arguments,
        result,
        project=dry_run.project,
        user=dry_run.user,
        directory=dry_run.directory.strip(),
    )
