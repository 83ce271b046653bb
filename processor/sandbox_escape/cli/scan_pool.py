"""Scans transcripts in several processes, with the results and the order of a scan in one.

A worker scans a group of files with an empty state. Its result is valid unless an earlier group has calls of the same
run. In that case the main process replays those earlier groups to rebuild the state, and scans the group itself.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from sandbox_escape.cli.scan_steps import BatchScanner, FinishedFile, Group, ScannedBatch, Step, scan_group
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.model.report import Report
from sandbox_escape.pipeline import Pipeline
from sandbox_escape.sources.files.batch import Batch

MIN_BYTES_PER_WORKER = 4 << 20  # A worker's start takes about as long as scanning half of this.
_MAX_WORKERS, _PENDING_GROUPS_PER_WORKER = 8, 8

_worker_pipeline: Pipeline


def get_worker_count(groups: Sequence[Group]) -> int:
    """Returns 0 if the main process would be as fast by itself."""
    sizes = [_measure_group(group) for group in groups if _is_transcript(group)]
    cpu_count = os.cpu_count() or 1
    if sys.platform == "linux":
        cpu_count = len(os.sched_getaffinity(0))
    worker_count = min(cpu_count, _MAX_WORKERS, len(sizes), sum(sizes) // MIN_BYTES_PER_WORKER)
    return worker_count if worker_count > 1 else 0


def scan_in_pool(
    groups: Sequence[Group], scan_batch: BatchScanner, build_pipeline: Callable[[], Pipeline], worker_count: int
) -> Iterator[Step]:
    """`build_pipeline` must be picklable. In the steps, the calls may lack their arguments and results."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    try:
        executor = ProcessPoolExecutor(worker_count, context, _start_worker, (build_pipeline,))
    except (OSError, NotImplementedError):  # A sandbox may forbid semaphores.
        yield from (step for group in groups for step in scan_group(group, scan_batch))
        return
    runs, futures = _RunTracker(scan_batch), dict[int, Future[list[Step] | None]]()
    unsubmitted = ((index, group) for index, group in enumerate(groups) if _is_transcript(group))
    try:
        with suppress(OSError):
            _fork_workers(executor)
        for index, group in enumerate(groups):
            steps = None
            with suppress(BrokenExecutor, OSError):
                free_count = 0 if runs.has_telemetry else worker_count * _PENDING_GROUPS_PER_WORKER - len(futures)
                for later_index, later_group in islice(unsubmitted, free_count):
                    futures[later_index] = executor.submit(_scan_in_worker, later_group)
                steps = futures.pop(index).result() if index in futures else None
            yield from steps if steps and runs.claim_runs(group, steps) else scan_group(group, runs.scan_batch)
    finally:
        executor.shutdown(cancel_futures=True)


class _RunTracker:
    """Knows which runs have been scanned, and which of them are missing from the main process's state."""

    def __init__(self, scan_batch: BatchScanner) -> None:
        self.has_telemetry = False  # OTLP has been scanned, whose runs are not tracked.
        self._scan_batch = scan_batch
        self._local_runs: set[str] = set()
        self._remote_groups_by_run: dict[str, Group] = {}

    def claim_runs(self, group: Group, steps: Sequence[Step]) -> bool:
        """Returns False if `steps` are invalid, since one of their runs may have a state."""
        runs = {call.run for step in steps if isinstance(step, ScannedBatch) for call in step.batch.calls}
        if self.has_telemetry or any(run in self._local_runs or run in self._remote_groups_by_run for run in runs):
            return False
        self._remote_groups_by_run |= dict.fromkeys(runs, group)
        return True

    def scan_batch(self, batch: Batch) -> tuple[bytes, Report]:
        self.has_telemetry |= not batch.calls
        self._restore_runs([call.run for call in batch.calls] or list(self._remote_groups_by_run))
        return self._scan_batch(batch)

    def _restore_runs(self, runs: Iterable[str]) -> None:
        for run in runs:
            if run not in self._local_runs and (group := self._remote_groups_by_run.get(run)):
                for step in scan_group(group, self._scan_batch):
                    if isinstance(step, ScannedBatch):
                        self._local_runs.update(call.run for call in step.batch.calls)
            self._local_runs.add(run)


def _is_transcript(group: Group) -> bool:
    """`group_by_run` gives a start time only to a transcript in a regular file, which can be read again."""
    return group[0][0] > 0


def _measure_group(group: Group) -> int:
    try:
        return sum(source.stat().st_size for _, source in group)
    except OSError:
        return 0


def _fork_workers(executor: ProcessPoolExecutor) -> None:
    """SIGINT is blocked meanwhile, since a KeyboardInterrupt during a fork is lost or leaves a worker waiting."""
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            executor.submit(int)  # The first job forks all workers.
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _start_worker(build_pipeline: Callable[[], Pipeline]) -> None:
    global _worker_pipeline
    signal.signal(signal.SIGINT, lambda *_: os._exit(1))  # Without a traceback.
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker_pipeline = build_pipeline()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _scan_in_worker(group: Group) -> list[Step] | None:
    """Returns None if the main process must scan `group`, since it has OTLP or an error."""
    steps: list[Step] = []
    for step in scan_group(group, partial(_worker_pipeline.process_batch, state=CorrelationState())):
        if step.error if isinstance(step, FinishedFile) else not step.batch.calls:
            return None
        if isinstance(step, ScannedBatch):
            calls = [
                call if call.label else replace(call, arguments="", result=None, prompts=(), source_text="")
                for call in step.batch.calls
            ]
            step = step._replace(batch=replace(step.batch, calls=calls))
        steps.append(step)
    return steps
