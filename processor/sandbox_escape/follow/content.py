"""Identifies a followed file's version and content, so that appending can be told from rewriting."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

from sandbox_escape.follow.checkpoints import NOT_INDEXED, Checkpoint
from sandbox_escape.otlp import files
from sandbox_escape.sources.files.event_directories import list_event_files
from sandbox_escape.sources.files.opencode_database import SQLITE, read_last_change_time

HASHED_BYTES = 256
_MAX_PARTIAL_LINE_BYTES = 1 << 20
_LINE_SUFFIXES = (".jsonl", ".ndjson")


def read_file_version(path: Path) -> str:
    """Raises OSError. A database changes in its journal first."""
    stats = [path.stat()]
    if path.suffix == ".db":
        with suppress(FileNotFoundError):
            stats.append(Path(f"{path}-wal").stat())
    return " ".join(f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}" for stat in stats)


def get_original_path(path: Path) -> Path | None:
    """Returns `a.jsonl` for itself and for a copy such as `a.jsonl.zst`, and None for another kind of file."""
    for suffix in _LINE_SUFFIXES:
        if (start := path.name.lower().find(suffix)) >= 0:
            return path.with_name(path.name[: start + len(suffix)])
    return None


@contextmanager
def open_content(path: Path) -> Iterator[BinaryIO]:
    """A compressed copy of JSON Lines is decompressed, so the offsets of its original apply to it."""
    with path.open("rb") as file:
        content = None
        if get_original_path(path) not in (None, path):
            with files.translate_decompression_errors():
                content = files.decompress_stream(file)[1].read(files.MAX_RECORD_BYTES + 1)
            file.seek(0)
        yield file if content is None or len(content) > files.MAX_RECORD_BYTES else io.BytesIO(content)


def create_checkpoint_at_end(path: Path) -> Checkpoint:
    """For a file whose existing content is not to be scanned. Raises OSError and MalformedError."""
    version = read_file_version(path)
    if path.is_dir():
        event_count = len(list_event_files(path))
        return Checkpoint(version, event_count, resume_offset=event_count)
    with open_content(path) as file:
        if file.read(len(SQLITE)) == SQLITE:
            last_change_ms = read_last_change_time(path)
            return Checkpoint(version, last_change_ms, resume_offset=last_change_ms)
        size = file.seek(0, io.SEEK_END)
        for window_bytes in (HASHED_BYTES, _MAX_PARTIAL_LINE_BYTES):  # A partly written line is still to be read.
            start = file.seek(max(size - window_bytes, 0))
            if length := file.read(window_bytes).rfind(b"\n") + 1:
                return Checkpoint(version, start + length, hash_content(file, start + length), NOT_INDEXED)
    return Checkpoint(version, resume_offset=NOT_INDEXED)


def hash_content(file: BinaryIO, end: int) -> bytes:
    file.seek(0)
    head = file.read(min(end, HASHED_BYTES))
    file.seek(start := max(end - HASHED_BYTES, 0))
    return blake2b(head + file.read(end - start), digest_size=8).digest() if end else b""
