"""Records which queued batches were in progress when the process crashed, so that one cannot cause a crash loop.

The file is only a hint, so it is written without fsync, and read and write errors are ignored.
"""

import asyncio
import json
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

FILE_NAME = "queue-crashes.json"
FORMAT_VERSION = 1
CRASHES_TO_QUARANTINE = 3
_MAX_PADDING_BYTES = 4096


class CrashTracker:
    def __init__(self, directory: Path, is_queued: Callable[[int], bool]) -> None:
        path = directory / FILE_NAME
        # The counts of deleted rows are discarded now, since their ids can be reused.
        self.crash_counts = {row_id: count for row_id, count in _read_crash_counts(path).items() if is_queued(row_id)}
        self._in_progress: list[Sequence[int]] = []
        self._suspect_lock = asyncio.Lock()
        self._file_descriptor: int | None = None
        self._file_size = 0
        with suppress(OSError):
            self._file_descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            self._file_size = os.fstat(self._file_descriptor).st_size
        self._write_file()

    @asynccontextmanager
    async def mark_in_progress(self, row_ids: Sequence[int]) -> AsyncIterator[None]:
        """Rows with an earlier crash are processed one at a time, so that the next crash identifies one of them."""
        is_suspect = any(row_id in self.crash_counts for row_id in row_ids)
        async with self._suspect_lock if is_suspect else nullcontext():
            self._in_progress.append(row_ids)
            self._write_file()
            try:
                yield
            except asyncio.CancelledError:  # A clean shutdown. Any other error ends the process, and is a crash.
                self._clear_in_progress(row_ids)
                raise
            self._clear_in_progress(row_ids)

    def clear_counts(self, row_ids: Iterable[int]) -> None:
        for row_id in row_ids:
            self.crash_counts.pop(row_id, None)

    def close(self) -> None:
        if self._file_descriptor is not None:
            self._write_file()
            os.close(self._file_descriptor)
            self._file_descriptor = None

    def _clear_in_progress(self, row_ids: Sequence[int]) -> None:
        self._in_progress.remove(row_ids)
        self._write_file()

    def _write_file(self) -> None:
        if self._file_descriptor is None:
            return
        in_progress = [row_id for row_ids in self._in_progress for row_id in row_ids]
        content = json.dumps({"version": FORMAT_VERSION, "in_hand": in_progress, "crashes": self.crash_counts}).encode()
        with suppress(OSError):
            # Padding overwrites the old content, so that the file is valid JSON after a crash before ftruncate.
            os.lseek(self._file_descriptor, 0, os.SEEK_SET)
            os.write(self._file_descriptor, content.ljust(self._file_size))
            self._file_size = max(self._file_size, len(content))
            if self._file_size > len(content) + _MAX_PADDING_BYTES:
                os.ftruncate(self._file_descriptor, len(content))
                self._file_size = len(content)


def _read_crash_counts(path: Path) -> Counter[int]:
    """Returns the crash count per row id, including a crash that ended the previous process."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        document = json.loads(path.read_bytes())
        if document["version"] == FORMAT_VERSION:
            previous_counts = Counter({int(row_id): int(count) for row_id, count in document["crashes"].items()})
            return previous_counts + Counter(set(map(int, document["in_hand"])))
    return Counter()
