"""`sandbox-escape rules learn`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from sandbox_escape.cli.learn_output import format_rules_file
from sandbox_escape.cli.options import make_choice_type, pack_flag, project_flag, rules_flag
from sandbox_escape.cli.rule_loader import load_rules_with_warnings
from sandbox_escape.cli.scan_files import scan_files
from sandbox_escape.cli.scan_inputs import input_flags, select_inputs
from sandbox_escape.cli.scan_report import ScanStatistics
from sandbox_escape.cli.terminal import format_count, print_warning
from sandbox_escape.detectors.boundaries.history import History
from sandbox_escape.detectors.boundaries.resource_access import ResourceKind
from sandbox_escape.model.rule import Pack, Profile
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.compiling import compile_boundary


@click.command()
@input_flags
@project_flag
@rules_flag
@pack_flag
@click.option(
    "--by",
    "group_by",
    type=make_choice_type("user", "workspace"),
    multiple=True,
    help="Draft a boundary for each user, or for each repository. Repeatable.",
)
@click.option("--tools", is_flag=True, help="Also list the tools that were called.")
@click.option("--programs", is_flag=True, help="Also list the programs that were run.")
def learn(
    project: str | None,
    rules: Sequence[Path],
    packs: Sequence[Pack],
    group_by: Sequence[str],
    tools: bool,
    programs: bool,
    **flags: Any,
) -> int:
    """Print a rules file with a boundary for each project in saved history.

    FILES are what `scan` takes. A credential, and what was refused or flagged as medium or worse under the extended
    profile, is only named in comments. If --rules has boundaries, it prints only the additions to them.
    """
    kinds = [ResourceKind.WRITE, ResourceKind.READ, ResourceKind.HOST]
    if tools:
        kinds.append(ResourceKind.TOOL)
    if programs:
        kinds.append(ResourceKind.PROGRAM)
    inputs = select_inputs(flags)
    config = PipelineConfig(
        Profile.EXTENDED, options=PipelineOptions(project or None, since_ns=inputs.since_ns), packs=tuple(packs)
    )
    existing_rules = load_rules_with_warnings(rules)
    pipeline = config.build(replace(existing_rules, boundaries=()))
    boundaries = [boundary for boundary in existing_rules.boundaries if boundary.enabled]
    history = History(
        kinds,
        list(map(compile_boundary, boundaries)),
        by_user="user" in group_by,
        by_workspace="workspace" in group_by,
    )
    is_complete = scan_files(inputs, pipeline, ScanStatistics(), observer=history.observe_call)
    if history.ungrouped_call_count:
        calls_text = format_count(history.ungrouped_call_count, "call")
        print_warning(f"{calls_text} had no user or no workspace to group by, so the draft does not cover them")
    groups = {group: calls for group, calls in history.groups.items() if calls.access_counts or calls.excluded}
    if not (groups or history.covered_call_count):
        print_warning("no call used a file or a host, so there is nothing to learn from")
        return 2
    if not groups:
        print_warning("the boundaries already permit all that the calls used")
    for group, calls in groups.items():
        if len(calls.users - {""}) > 1:
            print_warning(f"the draft for {group.project} gives each user what the others used; see --by user")
    click.echo("\n".join(format_rules_file(groups, kinds, existing_rules.boundaries)))
    return 0 if is_complete else 2
