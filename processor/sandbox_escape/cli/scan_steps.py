"""Reads and scans one group of files. It prints nothing, so it can run in another process."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sandbox_escape.cli.scan_inputs import Input
from sandbox_escape.model.report import Report
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.batch import Batch, split_by_call
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.transcripts.transcript import Transcript

Group = Sequence[tuple[int, Input]]  # Each file with the start time of its first call.


class ScannedBatch(NamedTuple):
    batch: Batch
    traces: bytes
    report: Report


class FinishedFile(NamedTuple):
    source: Input
    format: str
    item_noun: str
    item_count: int
    call_count: int
    has_findings: bool
    is_unfinished: bool
    unread_count: int
    error: MalformedError | OSError | None


Step = ScannedBatch | FinishedFile
BatchScanner = Callable[[Batch], tuple[bytes, Report]]


def scan_group(group: Group, scan_batch: BatchScanner) -> Iterator[Step]:
    """Several transcripts are scanned in the order of their calls' start times."""
    scans = [_scan_file(source, scan_batch, interleaves=len(group) > 1) for _, source in group]
    next_times = sorted((time_ns, index) for index, (time_ns, _) in enumerate(group))
    while next_times:
        index = heapq.heappop(next_times)[1]
        for step in scans[index]:
            if isinstance(step, int):
                heapq.heappush(next_times, (step, index))
                break
            yield step


def _scan_file(source: Input, scan_batch: BatchScanner, *, interleaves: bool) -> Iterator[Step | int]:
    """With `interleaves`, it also yields each call's start time before it scans that call."""
    reader = FileReader(source.path, transcript=Transcript(source.path, emits_prompts=interleaves))
    item_count, call_count, has_findings, error = 0, 0, False, None
    try:
        with source.open() as stream:
            batches = reader.read_batches(stream)
            for batch in split_by_call(batches) if interleaves else batches:
                if interleaves and batch.calls:
                    yield batch.calls[0].start_time_ns
                batch = replace(batch, file=str(source.path))
                traces, report = scan_batch(batch)
                item_count += report.item_count
                call_count += report.call_counts.total()
                has_findings |= bool(report.flagged)
                yield ScannedBatch(batch, traces, report)
    except (MalformedError, OSError) as read_error:
        error = read_error
    counts = item_count, call_count, has_findings
    yield FinishedFile(
        source, reader.format, reader.item_noun, *counts, reader.is_unfinished, reader.unread_count, error
    )
