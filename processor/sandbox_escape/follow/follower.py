"""Follows the transcripts under some paths, and submits each of their calls once."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from logging import INFO, WARNING
from pathlib import Path
from typing import Protocol, TypeVar

from sandbox_escape.database import DatabaseError
from sandbox_escape.follow.changes import ChangeDetector
from sandbox_escape.follow.checkpoints import NOT_INDEXED, Checkpoint, CheckpointStore
from sandbox_escape.follow.content import read_file_version
from sandbox_escape.follow.history import index_history
from sandbox_escape.follow.tail import Chunk, ChunkType, Tail
from sandbox_escape.follow.watcher import list_files, watch_root
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.batch import Batch, group_into_batches
from sandbox_escape.sources.files.roots import TranscriptRoot
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from sandbox_escape.sources.transcripts.calls import TranscriptCall

T = TypeVar("T")

_ITERATION_SECONDS = 1
# To reopen a file, up to a megabyte is read again. So beyond the minimum, only an idle one is closed.
_MIN_TAILS, _MAX_TAILS, _TAIL_IDLE_SECONDS = 64, 2048, 300
_WRITE_TIMEOUT_SECONDS = 5  # A file that stays malformed this long is not merely being written.


class CallScanner(Protocol):
    async def scan_calls(self, calls: Sequence[TranscriptCall], *, should_forward: bool = True) -> None:
        """Returns once their findings, and with `should_forward` their spans, are safe."""

    async def restore_context(self, calls: Sequence[TranscriptCall]) -> None:
        """Adds the calls to their run's state, and reports nothing."""

    def has_run_state(self, service: str, run: str) -> bool: ...

    async def save_run_states(self) -> None: ...

    def report_problem(self, level: int, message: str, **fields: object) -> None: ...


class Follower:
    def __init__(self, roots: Sequence[TranscriptRoot], checkpoints: CheckpointStore, scanner: CallScanner) -> None:
        self.drained = asyncio.Event()
        self._roots = [replace(root, path=root.path.resolve()) for root in roots]
        self._checkpoints = checkpoints
        self._scanner = scanner
        self._thread = ThreadPoolExecutor(1, "follow")  # It alone accesses the files and the checkpoints.
        self._tails: dict[Path, Tail] = {}  # The least recently changed first.
        self._changed_paths: set[Path] = set()
        self._malformed_files: dict[Path, tuple[float, str]] = {}  # Since when, and why.
        self._has_changes = asyncio.Event()
        self._submit_lock = asyncio.Lock()
        self._is_draining = False

    async def open(self) -> None:
        """Skips the existing content under each root that has not been followed before."""
        new_roots = [root for root in self._roots if root.path not in self._checkpoints.roots]
        if new_roots:
            await self._run_in_thread(self._skip_existing_files, new_roots)

    async def run(self) -> None:
        changes = await self._run_in_thread(ChangeDetector, self._roots, self._checkpoints, self._save_checkpoints)
        async with asyncio.TaskGroup() as tasks:
            for root in self._roots:
                tasks.create_task(watch_root(root, self._mark_changed, self._report_watch_error))
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ITERATION_SECONDS):
                        await self._has_changes.wait()
                self._has_changes.clear()
                changed_paths, self._changed_paths, is_last_pass = self._changed_paths, set(), self._is_draining
                changed_paths |= await self._run_in_thread(changes.poll_recent_files)
                if changed_paths:
                    for path in await self._run_in_thread(changes.list_updated_files, changed_paths):
                        await self._follow_file(path)
                if is_last_pass:
                    await self._scan_pending_calls()
                    self.drained.set()
                    await asyncio.Future()  # Until `stop` cancels the task.
                self._report_malformed_files()
                for tail in list(self._tails.values()):
                    await self._submit_chunk(tail.path, Chunk(tail.take_overdue_calls()))

    async def drain(self) -> None:
        """Waits until `run` has scanned all that is written so far, including calls that have no result yet."""
        self._is_draining = True
        self._mark_changed(root.path for root in self._roots)
        await self.drained.wait()

    async def stop(self, task: asyncio.Task[None], timeout_seconds: float) -> None:
        """Lets a chunk that is being scanned reach its checkpoint, or the next start would repeat it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await self._submit_lock.acquire()
        task.cancel()
        await asyncio.wait([task])

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._checkpoints.close()

    def _mark_changed(self, paths: Iterable[Path]) -> None:
        self._changed_paths.update(paths)
        if self._changed_paths:
            self._has_changes.set()

    def _report_watch_error(self, error: Exception) -> None:
        self._scanner.report_problem(WARNING, "a directory cannot be watched, so it is polled", error=error)

    def _report_malformed_files(self) -> None:
        for path, (since, cause) in list(self._malformed_files.items()):
            if time.monotonic() - since >= _WRITE_TIMEOUT_SECONDS:
                del self._malformed_files[path]
                self._scanner.report_problem(
                    WARNING, "a transcript is damaged, and was not read to its end", file=path, cause=cause
                )

    async def _follow_file(self, path: Path) -> None:
        tail = self._tails.pop(path) if path in self._tails else Tail(path, self._scanner.has_run_state)
        self._tails[path] = tail
        tail.last_change_time = time.monotonic()
        await self._close_excess_tails()
        unread_count = tail.unread_count
        has_unread_records = False
        self._malformed_files.pop(path, None)
        chunks = tail.read_updates(self._checkpoints.by_path.get(path, Checkpoint()))
        try:
            while chunk := await self._run_in_thread(next, chunks, None):
                await self._submit_chunk(path, chunk)
        except UnsupportedFormatError as error:
            has_unread_records = error.unsupported_format.may_hold_calls
            await self._run_in_thread(self._skip_file, path)
        except MalformedError as error:
            self._malformed_files[path] = time.monotonic(), str(error)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._scanner.report_problem(WARNING, "a file cannot be followed", file=path, cause=error.strerror)
        if has_unread_records or tail.unread_count > unread_count:
            message = "a transcript has records that may hold calls and were not read"
            self._scanner.report_problem(WARNING, message, file=path)

    async def _close_excess_tails(self) -> None:
        while len(self._tails) > _MIN_TAILS:
            oldest = next(iter(self._tails.values()))
            if len(self._tails) <= _MAX_TAILS and time.monotonic() - oldest.last_change_time < _TAIL_IDLE_SECONDS:
                return
            del self._tails[oldest.path]
            await self._submit_chunk(oldest.path, Chunk(oldest.transcript.pending_calls))

    async def _scan_pending_calls(self) -> None:
        """One of them may be the call that is stopping this process."""
        for tail in self._tails.values():
            pending = Chunk(tail.transcript.pending_calls)
            if not self._checkpoints.is_durable:
                await self._submit_chunk(tail.path, pending)
                continue
            batches, _ = await self._run_in_thread(self._batch_new_calls, pending)
            for batch in batches:  # The next start forwards their spans, with the results.
                await self._scanner.scan_calls(batch.calls, should_forward=False)
            if batches:
                self._scanner.report_problem(INFO, "calls without a result are scanned again after the next start")

    async def _submit_chunk(self, path: Path, chunk: Chunk) -> None:
        if not (chunk.calls or chunk.checkpoint):
            return
        batches, call_names = await self._run_in_thread(self._batch_new_calls, chunk)
        async with self._submit_lock:
            process_calls = self._scanner.scan_calls if chunk.type is ChunkType.NEW else self._scanner.restore_context
            for batch in batches:
                await process_calls(batch.calls)
            if batches:  # The stored state must be at least as recent as the checkpoint.
                await self._scanner.save_run_states()
            checkpoints = {path: chunk.checkpoint} if chunk.checkpoint else {}
            await self._run_in_thread(self._save_checkpoints, checkpoints, call_names)

    async def _run_in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    def _batch_new_calls(self, chunk: Chunk) -> tuple[list[Batch], list[str]]:
        calls = {_get_call_name(call): call for call in chunk.calls}
        if chunk.type is ChunkType.HISTORY:
            return [], list(calls)
        if chunk.type is ChunkType.NEW:
            with suppress(DatabaseError):  # A repeat is better than a loss.
                calls = {name: call for name, call in calls.items() if not self._checkpoints.has_scanned(name)}
        return list(group_into_batches(calls.values())), list(calls)

    def _save_checkpoints(
        self, checkpoints: dict[Path, Checkpoint], call_names: Iterable[str] = (), roots: Iterable[Path] = ()
    ) -> None:
        try:
            self._checkpoints.save(checkpoints, call_names, roots)
        except DatabaseError as error:
            self._scanner.report_problem(WARNING, "a restart may scan some calls again", cause=str(error))

    def _skip_existing_files(self, roots: Sequence[TranscriptRoot]) -> None:
        paths: set[Path] = set()
        for root in roots:
            with suppress(OSError):
                paths.update(list_files(root))
        checkpoints, call_names = {}, list[str]()
        for path, checkpoint, calls in index_history(paths - self._checkpoints.by_path.keys()):
            checkpoints[path] = checkpoint
            call_names += map(_get_call_name, calls)
        self._save_checkpoints(checkpoints, call_names, [root.path for root in roots])

    def _skip_file(self, path: Path) -> None:
        """A file that was not indexed keeps its checkpoint, since it may only be partly rewritten."""
        if self._checkpoints.by_path.get(path, Checkpoint()).resume_offset == NOT_INDEXED:
            return
        with suppress(OSError):
            self._save_checkpoints({path: Checkpoint(read_file_version(path))})


def _get_call_name(call: TranscriptCall) -> str:
    """A call that was scanned without its result is scanned again with it."""
    return call.span_id if call.result is None else f"{call.span_id}+"
