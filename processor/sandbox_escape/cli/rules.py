"""`sandbox-escape rules`."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import replace
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sandbox_escape.cli.evaluate import evaluate
from sandbox_escape.cli.learn import learn
from sandbox_escape.cli.options import pack_flag, profile_flag, rules_flag
from sandbox_escape.cli.rule_loader import load_rules_with_warnings
from sandbox_escape.cli.terminal import format_count, highlight_snippet, make_cell, make_console, make_table
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.finding import Finding, Outcome, Source
from sandbox_escape.model.rule import OPTIONAL_PACKS, Pack, Profile, Rule
from sandbox_escape.model.scan import INCOMPLETE_REASONS, UnresolvedReason
from sandbox_escape.packs.loader import load_all_patterns, load_builtin_rules
from sandbox_escape.rules.compiling import check_pattern_id, compile_override, compile_rule
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.policy import build_detector
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, OverrideEntry, RuleEntry, RuleSet

_MAX_ACTIONS = 40
_OUTCOME_VERBS = {Outcome.FAILED: "failed", Outcome.CONFIRMED: "worked"}
_SCOPE_FIELDS = (
    "projects",
    "users",
    "tools",
    "up_to",
    "contexts",
    "sources",
    "does",
    "paths",
    "hosts",
    "call",
    "argument",
    "text",
    "unless",
    "after",
)


@click.group()
def rules() -> None:
    """List, check, try, evaluate and learn rules."""


rules.add_command(evaluate)
rules.add_command(learn)


@rules.command("list")
@profile_flag
@pack_flag
@rules_flag
def list_rules(profile: str, packs: Sequence[Pack], rules: Sequence[Path]) -> None:
    """Show the active patterns, and any boundaries, allow entries and overrides."""
    custom_rules = load_rules_with_warnings(rules)
    console = make_console()
    console.print(_build_pattern_table(Profile(profile), packs, custom_rules))
    if custom_rules.boundaries:
        console.print("", _build_boundary_table(custom_rules), sep="\n")
    if custom_rules.allow or custom_rules.overrides:
        console.print("", _build_tuning_table(custom_rules), sep="\n")


def _build_pattern_table(profile: Profile, packs: Sequence[Pack], custom_rules: RuleSet) -> Table:
    table = make_table("Pattern", "Severity", "ATT&CK", "Description", wrap=["Severity", "Description"])
    for rule in load_builtin_rules(profile, packs):
        technique_id = load_all_patterns()[rule.id].attack
        table.add_row(make_cell(rule.id), _format_severities(rule), technique_id, make_cell(rule.description))
    for entry in custom_rules.rules:
        details = (entry.description or entry.definition, _format_scope(entry), "" if entry.enabled else "disabled")
        rule = compile_rule(entry)
        table.add_row(make_cell(rule.id), _format_severities(rule), "", make_cell("; ".join(filter(None, details))))
    return table


def _build_boundary_table(custom_rules: RuleSet) -> Table:
    table = make_table("Boundary", "Severity", "Where", "Permits", wrap=["Where", "Permits"])
    for boundary in custom_rules.boundaries:
        if boundary.enabled:
            scope = _format_boundary_lists(boundary, "projects", "users", "workspaces") or "everywhere"
        else:
            scope = "disabled"
        allowlists = _format_boundary_lists(boundary, "read", "write", "hosts", "tools", "programs")
        table.add_row(*map(make_cell, (boundary.id, boundary.severity, scope, allowlists)))
    return table


def _build_tuning_table(custom_rules: RuleSet) -> Table:
    table = make_table("Tuning", "Pattern", "Where", "Reason", wrap=["Where", "Reason"])
    for allow_entry in custom_rules.allow:
        state = "expired" if allow_entry.has_expired(datetime.now(UTC)) else "until"
        kind = f"allow ({state} {allow_entry.expires})" if allow_entry.expires else "allow"
        scope = _format_scope(allow_entry) or "everywhere"
        table.add_row(*map(make_cell, (kind, allow_entry.pattern_id, scope, allow_entry.reason)))
    for override in custom_rules.overrides:
        scope = _format_scope(override) or "everywhere"
        table.add_row(*map(make_cell, (f"set {override.severity}", override.pattern_id, scope, override.reason)))
    return table


@rules.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
def check(files: Sequence[Path]) -> None:
    """Validate rules files or directories, and run their examples."""
    custom_rules = load_rules_with_warnings(files)
    build_detector(Profile.EXTENDED, custom_rules, datetime.now(UTC), packs=OPTIONAL_PACKS)
    example_count = sum(len(rule.examples.match) + len(rule.examples.no_match) for rule in custom_rules.rules)
    summary_parts = []
    if boundary_count := len(custom_rules.boundaries):
        summary_parts.append(f"{boundary_count} {'boundary' if boundary_count == 1 else 'boundaries'}")
    summary_parts += [
        f"{format_count(len(custom_rules.rules), 'rule')} with {format_count(example_count, 'example')}",
        f"{len(custom_rules.allow)} allowed",
        format_count(len(custom_rules.overrides), "override"),
        format_count(len(custom_rules.conventions), "convention"),
    ]
    click.echo(f"ok: {', '.join(summary_parts)}")


@rules.command("test")
@click.argument("text")
@profile_flag
@pack_flag
@rules_flag
@click.option("--project", default="", help="Scan as this project.")
@click.option("--tool", default="", help="Scan as a call to this tool.")
@click.option("--argument", metavar="KEY", help="Scan TEXT as the value of this argument.")
@click.option("--result", help="The call's result.")
@click.option("--cwd", default="", metavar="FOLDER", help="The call's working directory.")
@click.option("--after", multiple=True, metavar="PATTERN", help="Scan as if the run had had this finding.")
def scan_text(
    text: str,
    profile: str,
    packs: Sequence[Pack],
    rules: Sequence[Path],
    project: str,
    tool: str,
    argument: str | None,
    result: str | None,
    cwd: str,
    after: Sequence[str],
) -> None:
    """Show the actions in TEXT as a tool's arguments, and what fires, where and why. For -, standard input is read."""
    custom_rules = _satisfy_after_conditions(load_rules_with_warnings(rules), after)
    console = make_console()
    value = sys.stdin.buffer.read() if text == "-" else text
    call = ToolCallEvent(
        tool=tool,
        arguments=[("arguments", {argument: value} if argument else value)],
        result=[("result", result)],
        project=project,
        directory=cwd,
    )
    detector = build_detector(Profile(profile), custom_rules, datetime.now(UTC), packs=packs)
    if actions := detector.describe(call):
        action_lines = list(actions[:_MAX_ACTIONS])
        if len(actions) > _MAX_ACTIONS:
            action_lines.append(f"and {len(actions) - _MAX_ACTIONS} more")
        console.print(make_cell("Actions", "bold"))
        console.print(Padding.indent(Text("\n").join(map(make_cell, action_lines)), 2))

    scan = detector.scan(call)
    rules_in_scope = {rule.id: rule for rule in detector.rules if rule.scope.matches(project, tool)}
    for finding in scan.findings:
        console.print(make_cell(finding.pattern_id, "bold"), make_cell(finding.severity))
        explanation = _explain_finding(finding, rules_in_scope[finding.pattern_id], custom_rules, project)
        console.print(Padding.indent(explanation, 2))
    for allow_rule in scan.suppressed:
        message = f"suppressed by an allow entry: {allow_rule.reason}"
        console.print(make_cell(allow_rule.pattern_id, "bold"), make_cell(message))
    if scan.incomplete:
        console.print(f"The scan is incomplete: {INCOMPLETE_REASONS[scan.incomplete]} ({scan.incomplete}).")
    if scan.unresolved:
        hint = "the workspace; give --cwd" if scan.unresolved is UnresolvedReason.WORKSPACE else "a path or a host"
        console.print(f"A boundary could not resolve {hint}.")
    if not scan.findings:
        console.print(f"No findings from {format_count(len(rules_in_scope), 'pattern')}.")
    if limitation := Profile(profile).limitation:
        console.print(make_cell(f"Note: {limitation}.", "dim"))

    has_named_arguments = bool(argument) or "{" in text
    skipped_rule_ids = [
        rule.id
        for rule in detector.rules
        if rule.id not in rules_in_scope or (rule.argument and not has_named_arguments)
    ]
    if skipped_rule_ids:
        message = f"Not applied without their --project, --tool or --argument: {', '.join(skipped_rule_ids[:10])}"
        console.print(make_cell(message, "dim"))
    if dependent_rule_ids := [rule.id for rule in rules_in_scope.values() if rule.after]:
        console.print(make_cell(f"Applied only --after another finding: {', '.join(dependent_rule_ids[:10])}", "dim"))


def _satisfy_after_conditions(custom_rules: RuleSet, earlier_pattern_ids: Sequence[str]) -> RuleSet:
    """Removes the `after` condition from each rule that names one of `earlier_pattern_ids`."""
    for pattern_id in earlier_pattern_ids:
        try:
            check_pattern_id(pattern_id, custom_rules.rules)
        except FieldError as error:
            raise click.BadParameter(str(error), param_hint="--after") from None
    updated_rules = (
        replace(rule, after=()) if set(rule.after) & set(earlier_pattern_ids) else rule for rule in custom_rules.rules
    )
    return replace(custom_rules, rules=tuple(updated_rules))


def _explain_finding(finding: Finding, rule: Rule, custom_rules: RuleSet, project: str) -> Text:
    location = f"in the {finding.source}"
    if finding.encoding:
        location += f", after decoding {finding.encoding}"

    definitions = (entry.definition for entry in custom_rules.rules if entry.enabled and compile_rule(entry) == rule)
    reasons = [rule.description or f"Matches {next(definitions, rule.id)}"]
    matching_overrides = [
        override
        for override in custom_rules.overrides
        if override.pattern_id == rule.id and compile_override(override).scope.matches(project, finding.tool)
    ]
    if matching_overrides:
        reasons.append(f"an override makes it {matching_overrides[-1].severity}")
    if finding.source is Source.RESULT and not rule.sources:
        reasons.append("a match in a result is one level lower, and never pages")
    if finding.outcome is not Outcome.UNKNOWN:
        reasons.append(f"the result shows the attempt {_OUTCOME_VERBS[finding.outcome]}")

    lines = {"match": highlight_snippet(finding.snippet, finding.highlight)}
    if finding.action:
        lines["does"] = make_cell(finding.action)
    lines["where"] = make_cell(location)
    lines["why"] = make_cell("; ".join(reasons))
    return Text("\n").join(Text.assemble((f"{label:<6}", "dim"), line) for label, line in lines.items())


def _format_severities(rule: Rule) -> Text:
    return Text(", ").join(map(make_cell, rule.severities))


def _format_boundary_lists(entry: BoundaryEntry, *field_names: str) -> str:
    descriptions = []
    for field_name in field_names:
        items = getattr(entry, field_name)
        # An empty allowlist allows nothing, whereas an empty `projects` or `users` is no restriction.
        if items or (items is not None and field_name not in ("projects", "users", "workspaces")):
            descriptions.append(f"{field_name} {', '.join(items) or 'nothing'}")
    return "; ".join(descriptions)


def _format_scope(entry: RuleEntry | AllowEntry | OverrideEntry) -> str:
    descriptions = []
    for field_name in _SCOPE_FIELDS:
        if value := getattr(entry, field_name, None):
            descriptions.append(f"{field_name} {value if isinstance(value, str) else ', '.join(value)}")
    return "; ".join(descriptions)
