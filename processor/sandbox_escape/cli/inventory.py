"""`sandbox-escape inventory`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from sandbox_escape.cli.inventory_report import WRITERS, InventoryReport
from sandbox_escape.cli.options import make_choice_type, model_spans_flag, project_flag, rules_flag
from sandbox_escape.cli.rule_loader import load_rules_with_warnings
from sandbox_escape.cli.scan_files import scan_files
from sandbox_escape.cli.scan_inputs import input_flags, select_inputs
from sandbox_escape.cli.terminal import print_warning
from sandbox_escape.inventory.search_terms import NameSearch, SearchError, parse_globs, parse_pasted_names
from sandbox_escape.model.inventory import ItemKind
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig


@click.command()
@input_flags
@click.option("--kind", "kinds", type=make_choice_type(*ItemKind), multiple=True, help="Only this kind. Repeatable.")
@click.option("--name", "globs", metavar="GLOB", multiple=True, help="Only names such as 'pkg:npm/*'. Repeatable.")
@click.option(
    "--search",
    metavar="NAMES",
    multiple=True,
    help="Only the hosts and packages in this list, as an advisory spells them.",
)
@click.option("--format", "output_format", type=make_choice_type(*WRITERS), default="table", show_default=True)
@project_flag
@rules_flag
@model_spans_flag
def inventory(
    kinds: Sequence[str], globs: Sequence[str], search: Sequence[str], output_format: str, **flags: Any
) -> int:
    """List the hosts, packages, MCP servers, credentials and permission modes in saved history.

    FILES are what `scan` takes. It sees what a call names, not what a lock file or a dependency pulls in. A file that
    cannot be read to its end makes the exit status 2.
    """
    searches = _parse_searches(globs, "\n".join(search) if search else None)
    inputs = select_inputs(flags)
    options = PipelineOptions(flags["project"] or None, flags["scan_model_spans"], since_ns=inputs.since_ns)
    config = PipelineConfig(options=options, collects_items=True)
    build_pipeline = partial(config.build, load_rules_with_warnings(flags["rules"]))
    report = InventoryReport()
    is_complete = scan_files(inputs, build_pipeline(), report, build_pipeline=build_pipeline)
    rows = report.list_items(kinds, searches)
    WRITERS[output_format](rows, report)
    if globs and not rows and (similar_rows := report.list_items(kinds, _parse_searches((), " ".join(globs)))):
        print_warning(f"--name matches whole names, such as {similar_rows[0].name}; --search takes a bare name")
    return 0 if is_complete else 2


def _parse_searches(globs: Sequence[str], pasted_names: str | None) -> list[NameSearch]:
    try:
        searches = [parse_globs(globs)] if globs else []
    except SearchError as error:
        raise click.UsageError(f"--name {error}") from None
    if pasted_names is not None and not pasted_names.strip():
        raise click.UsageError("--search is empty")
    try:
        return [*searches, parse_pasted_names(pasted_names)] if pasted_names else searches
    except SearchError as error:
        raise click.UsageError(f"--search {error}") from None
