"""Reports the paths that may have changed under a followed root."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from watchfiles import Change, awatch

from sandbox_escape.sources.files.event_directories import get_transcript_path
from sandbox_escape.sources.files.roots import TranscriptRoot

_RESCAN_SECONDS = 60  # For changes that the system's notifications miss.
_POLL_SECONDS, _WAIT_FOR_ROOT_SECONDS = 3, 1
# The times are in milliseconds.
_watch_directory = partial(awatch, watch_filter=None, debounce=1000, step=200, rust_timeout=1000, yield_on_timeout=True)


async def watch_root(
    root: TranscriptRoot, on_change: Callable[[Iterable[Path]], None], on_error: Callable[[Exception], None]
) -> None:
    """A directory may appear, vanish and return. One that cannot be watched is polled."""
    while True:
        while not _read_inode(root.path):
            await asyncio.sleep(_WAIT_FOR_ROOT_SECONDS)
        try:
            await _watch_until_replaced(root, on_change)
        except (OSError, RuntimeError, ValueError) as error:
            if _read_inode(root.path):
                on_error(error)
            on_change([root.path])
            await asyncio.sleep(_POLL_SECONDS)


async def _watch_until_replaced(root: TranscriptRoot, on_change: Callable[[Iterable[Path]], None]) -> None:
    is_directory = root.path.is_dir()
    directory = root.path if is_directory else root.path.parent
    inode, rescan_time = _read_inode(directory), 0.0
    async for changes in _watch_directory(directory.resolve(), recursive=is_directory and root.max_depth > 1):
        paths = (directory / Path(path).relative_to(directory.resolve()) for _, path in changes)
        on_change(path for path in map(_get_main_file, paths) if path.is_relative_to(root.path))
        if not rescan_time or time.monotonic() - rescan_time > _RESCAN_SECONDS:
            rescan_time = time.monotonic()
            on_change([root.path])
        is_deleted = (Change.deleted, str(directory)) in changes  # A new one may reuse its inode.
        if is_deleted or (_read_inode(directory), root.path.is_dir()) != (inode, is_directory):
            return


def list_files(root: TranscriptRoot, top: Path | None = None) -> Iterator[Path]:
    """Leaves out SQLite's auxiliary files."""
    return (path for path in root.list_files(top) if not path.name.endswith((".db-wal", "-shm")))


def _get_main_file(path: Path) -> Path:
    return (
        path.with_name(path.name.removesuffix("-wal")) if path.name.endswith(".db-wal") else get_transcript_path(path)
    )


def _read_inode(path: Path) -> int:
    """Returns 0 if `path` does not exist. Some file systems have no inodes."""
    try:
        return path.stat().st_ino or 1
    except OSError:
        return 0
