"""`sandbox-escape scan`."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sandbox_escape.cli.options import build_pipeline_config, make_choice_type, scanning_flags
from sandbox_escape.cli.rule_loader import load_rules_with_warnings
from sandbox_escape.cli.scan_files import scan_files
from sandbox_escape.cli.scan_inputs import input_flags, is_among_inputs, select_inputs
from sandbox_escape.cli.scan_report import JsonReport, ScanStatistics, TableReport
from sandbox_escape.cli.scan_sarif import SarifReport
from sandbox_escape.cli.terminal import format_count
from sandbox_escape.detector import Detector
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import CallState
from sandbox_escape.model.rule import Profile

if TYPE_CHECKING:
    from sandbox_escape.cli.scan_upload import HistoryUpload

_REPORT_SUFFIXES = {"html": (".html", ".htm"), "sarif": ("",)}


@click.command()
@input_flags
@scanning_flags
@click.option(
    "--format",
    "output_format",
    type=make_choice_type("table", "json", "html", "sarif"),
    default="table",
    show_default=True,
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the enriched traces: protobuf for .pb and .binpb, or else JSON Lines; .gz compresses."
    " It gets the report instead with --format sarif, or with --format html if it ends in .html.",
)
@click.option(
    "--fail-on",
    type=make_choice_type(*Severity),
    help="Exit with 1 if a finding is this severe or worse, and otherwise with 2 if the scan was incomplete.",
)
@click.option(
    "--console",
    metavar="URL",
    help="Also load the findings into this fleet console, without paging. Needs SANDBOX_ESCAPE_FLEET_TOKEN.",
)
@click.option(
    "--report-inventory", is_flag=True, help="With --console, also load the hosts, packages and tools that calls used."
)
def scan(output_format: str, output: Path | None, fail_on: str | None, **flags: Any) -> int:
    """Run the live pipeline over saved traces, logs and coding agents' transcripts.

    FILES are files or directories, recognised by their content, plain or compressed: OTLP traces and logs, downloads
    from Jaeger and Tempo, agents' transcripts, or a corpus. For -, or without any and without
    --discover, standard input is read. A file that cannot be read to its end makes the exit status 2.
    """
    if fail_on and flags["trust_upstream"]:
        raise click.UsageError(
            "--trust-upstream passes over findings that are in the file, so --fail-on would miss them"
        )
    if flags["report_inventory"] and not flags["console"]:
        raise click.UsageError("--report-inventory needs --console; the command `inventory` lists the items here")
    inputs = select_inputs(flags)
    if output and is_among_inputs(output, inputs.sources):
        raise click.UsageError("--output names one of the input files, which would destroy it")
    rules = load_rules_with_warnings(flags["rules"])
    config, upload = build_pipeline_config(flags), _connect_to_console(flags) if flags["console"] else None
    if upload:
        config = replace(config, options=replace(config.options, default_user=upload.default_user))
    build_pipeline = partial(config.build, rules + upload.rules if upload else rules)
    pipeline = build_pipeline()
    is_report_file = output and output.name.lower().endswith(_REPORT_SUFFIXES.get(output_format, ()))
    report_path, traces_path = (output, None) if is_report_file else (None, output)
    with ExitStack() as files:
        report = _create_report(output_format, Profile(flags["profile"]), pipeline.detector, report_path, files)
        report.rules = rules
        is_complete = scan_files(
            inputs, pipeline, report, output=traces_path, upload=upload, build_pipeline=build_pipeline
        )
    if (upload and not upload.send_history()) or not is_complete:
        return 2
    if fail_on and report.has_finding_at_least(Severity(fail_on)):
        return 1
    if fail_on and (coverage_gap := _describe_coverage_gap(report)):
        raise click.UsageError(f"{coverage_gap}, so --fail-on cannot say that all is well")
    return 0


def _connect_to_console(flags: dict[str, Any]) -> "HistoryUpload | None":
    from sandbox_escape.cli.fleet_flags import build_fleet_settings  # These are slow to import.
    from sandbox_escape.cli.scan_upload import HistoryUpload

    fleet = build_fleet_settings(flags)
    return HistoryUpload(fleet) if fleet else None


def _create_report(
    output_format: str, profile: Profile, detector: Detector, path: Path | None, files: ExitStack
) -> ScanStatistics:
    """`path` replaces standard output. `files` closes it."""
    if output_format == "html":
        from sandbox_escape.cli.scan_html import HtmlReport  # The console's templates are slow to import.

        return HtmlReport(profile, detector, path)
    if output_format == "sarif":
        try:
            return SarifReport(profile, detector, files.enter_context(path.open("w")) if path else sys.stdout)
        except OSError as error:
            raise click.UsageError(f"cannot write {path}: {error.strerror}") from None
    return JsonReport(profile) if output_format == "json" else TableReport(profile)


def _describe_coverage_gap(report: ScanStatistics) -> str:
    """Returns why the scan may have missed a finding, or an empty string."""
    if not report.calls[CallState.SCANNED]:
        return "no tool call could be scanned"
    if report.coverage.unread_record_count:
        return "some records were not understood"
    return (
        f"the scan of {format_count(report.incomplete_count, 'call')} is incomplete" if report.incomplete_count else ""
    )
