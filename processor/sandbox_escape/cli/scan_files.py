"""Runs a pipeline over saved files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_escape.cli.scan_inputs import InputSelection, group_by_run
from sandbox_escape.cli.scan_output import open_trace_writer
from sandbox_escape.cli.scan_pool import get_worker_count, scan_in_pool
from sandbox_escape.cli.scan_report import ProgressIndicator, ScanStatistics
from sandbox_escape.cli.scan_steps import FinishedFile, scan_group
from sandbox_escape.cli.scan_warnings import FileProblemReporter
from sandbox_escape.cli.terminal import format_count
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.detector import Observer
from sandbox_escape.pipeline import Pipeline
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from sandbox_escape.timeline.buffer import TimelineBuffer

if TYPE_CHECKING:
    from sandbox_escape.cli.scan_upload import HistoryUpload


def scan_files(
    inputs: InputSelection,
    pipeline: Pipeline,
    statistics: ScanStatistics,
    *,
    output: Path | None = None,
    observer: Observer | None = None,
    upload: "HistoryUpload | None" = None,
    build_pipeline: Callable[[], Pipeline] | None = None,
) -> bool:
    """Returns False if a file could not be read to its end.

    `build_pipeline` lets other processes scan, if `statistics` needs no call's content.
    """
    progress = ProgressIndicator(len(inputs.sources))
    problems = FileProblemReporter(progress, statistics.coverage, verbose=inputs.is_verbose)
    statistics.since_ns = inputs.since_ns
    if inputs.discovery:
        statistics.coverage.discovered_agents = inputs.discovery.describe_agents()
        statistics.coverage.has_no_transcripts = not (inputs.sources or inputs.discovery.files)
    for error in inputs.errors:
        problems.report_unreadable_file(error)
    state = CorrelationState(statistics.timeline_buffer or (TimelineBuffer() if upload else None), observer)
    scan_batch = partial(
        pipeline.process_batch,
        state=state,
        transcript_attributes=upload.transcript_attributes if upload else None,
        builds_spans=bool(output),
    )
    groups, finished_count = group_by_run(inputs.sources), 0
    if build_pipeline and not (output or observer or state.timeline) and (worker_count := get_worker_count(groups)):
        steps = scan_in_pool(groups, scan_batch, build_pipeline, worker_count)
    else:
        steps = (step for group in groups for step in scan_group(group, scan_batch))
    with open_trace_writer(output) as write_request:
        for step in steps:
            if isinstance(step, FinishedFile):
                finished_count += 1
                _record_file(step, statistics, problems)
            else:
                write_request(step.traces)
                if upload:
                    upload.add_report(step.report, step.batch)
                statistics.add_report(step.report, step.batch)
            progress.show_progress(min(finished_count + 1, len(inputs.sources)), statistics)
    progress.clear_line()
    statistics.finish()
    problems.print_summaries()
    return not statistics.coverage.has_errors


def _record_file(file: FinishedFile, statistics: ScanStatistics, problems: FileProblemReporter) -> None:
    path, coverage = file.source.path, statistics.coverage
    if file.call_count:
        coverage.add_file(file.format, str(path))
    if isinstance(file.error, UnsupportedFormatError):
        problems.report_unsupported_format(file.source, file.error)
        return
    if file.error:
        problems.report_error(f"{path}: {file.error} ({file.item_count:,} of its {file.item_noun} were scanned)")
        return
    coverage.unread_record_count += file.is_unfinished + file.unread_count
    if file.is_unfinished:
        problems.report_warning(f"{path}: the last line is unfinished, and was not scanned")
    if file.unread_count:
        cause = "of a kind that this release does not know may hold tool calls, which were not scanned"
        problems.report_warning(f"{path}: {format_count(file.unread_count, 'record')} {cause}")
    if not (file.call_count or file.has_findings or (file.item_count and statistics.since_ns)):
        may_be_duplicate = bool(file.item_count and statistics.calls.total())
        problems.report_file_without_calls(file.source, file.format, may_be_duplicate=may_be_duplicate)
