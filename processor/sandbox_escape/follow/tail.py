"""Reads what is new in one file: the appended lines, a database's changed rows, or else the whole file again."""

import codecs
import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sandbox_escape.follow.checkpoints import NOT_INDEXED, Checkpoint
from sandbox_escape.follow.content import HASHED_BYTES, get_original_path, hash_content, open_content, read_file_version
from sandbox_escape.otlp.files import MAX_RECORD_BYTES
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.documents import parse_whole_line
from sandbox_escape.sources.files.event_directories import list_event_files
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.files.opencode_database import SQLITE, count_unread_tables, read_database_rows
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from sandbox_escape.sources.transcripts.transcript import Transcript
from sandbox_escape.sources.transcripts.unread_records import has_call_like_records

CONTEXT_BYTES = 1 << 20  # Read back before the checkpoint of a file whose run has no state.
RESULT_TIMEOUT_SECONDS = 60  # A call that never ends, such as a reverse shell, is then scanned without a result.
_HEADER_LINES, _CHUNK_BYTES, _CHUNK_CALLS, _CONTEXT_EVENT_FILES = 20, 1 << 20, 100, 500
_COMMIT_DELAY_MS = 10_000  # A row may be committed after one with a later time.
_EVENTS_HASH = b"events"  # A directory's checkpoint has no content to hash.


class ChunkType(Enum):
    NEW = auto()
    CONTEXT = auto()  # Its calls precede the checkpoint, and only rebuild their run's state.
    HISTORY = auto()  # Its calls are only recorded as known.


class Chunk(NamedTuple):
    calls: list[TranscriptCall]
    checkpoint: Checkpoint | None = None  # To save once they are scanned.
    type: ChunkType = ChunkType.NEW


class Tail:
    """Byte offsets stand in for line numbers. `has_run_state` takes a service and a run."""

    def __init__(self, path: Path, has_run_state: Callable[[str, str], bool] = lambda *_: False) -> None:
        self.path = path
        self.transcript = Transcript(path, emits_prompts=True)
        self.last_change_time = 0.0  # On the monotonic clock.
        self._unread_count = 0
        self._has_run_state = has_run_state
        self._has_context = False
        self._recent_rows: set[int] = set()  # Hashes of the database rows that the next read sees again.
        self._pending_since: dict[str, float] = {}  # By span id.

    @property
    def unread_count(self) -> int:
        """The number of records and tables that may hold calls, and were not read."""
        return self._unread_count + self.transcript.unread_count

    def read_updates(self, checkpoint: Checkpoint) -> Iterator[Chunk]:
        """Raises OSError, and MalformedError for a file that is unsupported or partly written."""
        version = read_file_version(self.path)
        if self.path.is_dir():
            yield from self._read_new_events(checkpoint, version)
            return
        with open_content(self.path) as file:
            if not (header := file.read(len(SQLITE))):
                return  # It is about to be written, perhaps with its old content.
            if header == SQLITE:
                yield from self._read_changed_rows(checkpoint, version)
            elif not self._is_json_lines(file):
                yield from _separate_history(self._read_whole_file(version), checkpoint)
            elif hash_content(file, checkpoint.end_offset) != checkpoint.content_hash:
                yield Chunk(self.transcript.take_calls(is_end_of_file=True))
                self.transcript, self._has_context = Transcript(self.path, emits_prompts=True), True
                yield from _separate_history(self._read_appended_lines(file, Checkpoint(), version), checkpoint)
            elif file.seek(0, io.SEEK_END) == checkpoint.end_offset and not checkpoint.is_unfinished:
                yield Chunk([], checkpoint._replace(file_version=version))
            else:
                yield from self._read_appended_lines(file, checkpoint, version)

    def take_overdue_calls(self) -> list[TranscriptCall]:
        """Returns each call once. It stays pending, and is scanned again with its result."""
        now, pending = time.monotonic(), {call.span_id: call for call in self.transcript.pending_calls}
        self._pending_since = {span_id: self._pending_since.get(span_id, now) for span_id in pending}
        overdue = [span_id for span_id, since in self._pending_since.items() if now - since >= RESULT_TIMEOUT_SECONDS]
        self._pending_since |= dict.fromkeys(overdue, math.inf)
        return [pending[span_id] for span_id in overdue]

    def _is_json_lines(self, file: BinaryIO) -> bool:
        file.seek(0)
        line = file.readline(CONTEXT_BYTES)
        start = line[:HASHED_BYTES].removeprefix(codecs.BOM_UTF8).strip()
        is_indented = start == b"{" and line.endswith(b"\n")
        is_text = not (b"\0" in start or start.startswith(b"[") or is_indented)
        return is_text and (
            bool(get_original_path(self.path)) or (line.endswith(b"\n") and parse_whole_line(line) is not None)
        )

    def _read_appended_lines(self, file: BinaryIO, checkpoint: Checkpoint, version: str) -> Iterator[Chunk]:
        if checkpoint.resume_offset == NOT_INDEXED:
            yield from Tail(self.path)._read_history(file, checkpoint.end_offset)
        if not self._has_context:
            yield Chunk(self._read_context(file, checkpoint), type=ChunkType.CONTEXT)
        self._has_context, end = True, checkpoint.end_offset
        while True:
            start, end = end, self._read_lines(file, end, end + _CHUNK_BYTES)
            is_at_end = end - start < _CHUNK_BYTES
            reached = Checkpoint(
                version if is_at_end else "", end, hash_content(file, end), self._get_resume_offset(end)
            )
            yield Chunk(self.transcript.take_calls(), reached)
            if is_at_end:
                return

    def _read_history(self, file: BinaryIO, end: int) -> Iterator[Chunk]:
        offset = 0
        while (next_offset := self._read_lines(file, offset, min(offset + _CHUNK_BYTES, end))) > offset:
            yield Chunk(self.transcript.take_calls(), type=ChunkType.HISTORY)
            offset = next_offset
        yield Chunk(self.transcript.pending_calls, type=ChunkType.HISTORY)

    def _get_resume_offset(self, end: int) -> int:
        offsets = [call.line for call in self.transcript.pending_calls]
        reader = self.transcript.current_reader
        if reader and reader.turn_line is not None and (offsets or not reader.has_turn_calls):
            offsets.append(max(reader.turn_line, end - CONTEXT_BYTES))
        return min(offsets, default=end)

    def _read_context(self, file: BinaryIO, checkpoint: Checkpoint) -> list[TranscriptCall]:
        """The first lines name the run and the directory. Returns the calls from which to rebuild the run's state."""
        file.seek(0)
        header_bytes = sum(map(len, islice(iter(lambda: file.readline(CONTEXT_BYTES), b""), _HEADER_LINES)))
        header_end = self._read_lines(file, 0, min(header_bytes, checkpoint.end_offset))
        reader, was_scanned = self.transcript.current_reader, checkpoint.resume_offset != NOT_INDEXED
        is_known = was_scanned and reader is not None and self._has_run_state(reader.service, reader.run)
        start = checkpoint.resume_offset if was_scanned else checkpoint.end_offset
        if not is_known:
            start = min(start, checkpoint.end_offset - CONTEXT_BYTES)
        if start > header_end:
            self.transcript.take_calls(is_end_of_file=True)  # Their results are in the skipped lines.
            if reader:
                reader.skip_lines()
            start = file.seek(start - 1) + len(file.readline(MAX_RECORD_BYTES))
        self._read_lines(file, max(start, header_end), checkpoint.end_offset)
        self._unread_count = 0
        calls = self.transcript.take_calls()
        return [] if is_known else calls

    def _read_lines(self, file: BinaryIO, offset: int, end: int) -> int:
        """Returns the offset after the last whole line."""
        file.seek(offset)
        while offset < end and (line := file.readline(MAX_RECORD_BYTES)):
            if (
                (document := parse_whole_line(line)) is None
                and not line.endswith(b"\n")
                and len(line) < MAX_RECORD_BYTES
            ):
                break
            try:
                if document is not None and not self.transcript.read_document(document, offset):
                    self._unread_count += has_call_like_records(document)
            except MalformedError:
                document = None
            if document is None and self.transcript.format and b'{"' in line:
                self._unread_count += 1
            offset += len(line)
        return offset

    def _read_changed_rows(self, checkpoint: Checkpoint, version: str) -> Iterator[Chunk]:
        """Change times stand in for offsets. `resume_offset` is the time up to which calls are old and not indexed."""
        latest_ms, old_time_ns, recent_rows = checkpoint.end_offset, checkpoint.resume_offset * 10**6, {}
        if not self._has_context:
            self._unread_count, self._has_context = count_unread_tables(self.path), True
        try:
            for change_ms, row in read_database_rows(self.path, checkpoint.end_offset - _COMMIT_DELAY_MS):
                latest_ms = max(latest_ms, change_ms)
                recent_rows[row_hash := hash(repr(row))] = change_ms
                if row_hash not in self._recent_rows:
                    self.transcript.read_document(row, change_ms)
                calls = self.transcript.take_calls()
                if new_calls := [
                    call for call in calls if not 0 < max(call.start_time_ns, call.end_time_ns) <= old_time_ns
                ]:
                    yield Chunk(new_calls)
        except UnsupportedFormatError:
            raise
        except MalformedError:
            self._unread_count += 1
            version = ""  # It is read again, in case it was only locked.
        pending_times = [
            call.line for call in self.transcript.pending_calls if self._pending_since.get(call.span_id) != math.inf
        ]
        end_ms = min(pending_times, default=latest_ms)
        self._recent_rows = {
            row_hash for row_hash, time_ms in recent_rows.items() if time_ms >= end_ms - _COMMIT_DELAY_MS
        }
        yield Chunk([], checkpoint._replace(file_version="" if pending_times else version, end_offset=end_ms))

    def _read_whole_file(self, version: str) -> Iterator[Chunk]:
        reader = FileReader(self.path)
        with self.path.open("rb") as file:
            calls = (content for content in reader.read_contents(file) if isinstance(content, TranscriptCall))
            while chunk_calls := list(islice(calls, _CHUNK_CALLS)):
                yield Chunk(chunk_calls)
        self._unread_count = reader.unread_count
        yield Chunk([], Checkpoint(version))

    def _read_new_events(self, checkpoint: Checkpoint, version: str) -> Iterator[Chunk]:
        """The checkpoint's offsets are indexes of event files."""
        paths, reader = list_event_files(self.path), FileReader(self.path, transcript=self.transcript)
        end = checkpoint.end_offset if checkpoint.end_offset <= len(paths) else 0

        def read_calls(event_files: list[Path]) -> list[TranscriptCall]:
            return [call for call in reader.read_event_files(event_files) if isinstance(call, TranscriptCall)]

        if not self._has_context:
            self._has_context = True
            with suppress(MalformedError):
                yield Chunk(read_calls(paths[max(end - _CONTEXT_EVENT_FILES, 0) : end]), type=ChunkType.CONTEXT)
        for index, path in enumerate(paths[end:], end + 1):
            is_last, calls = index == len(paths), []
            try:
                calls = read_calls([path])
            except MalformedError:
                if is_last:  # It is still being written.
                    raise
                self._unread_count += 1
            if is_last and not path.stat().st_size:
                return
            resume_index = 0 if self.transcript.pending_calls else index
            yield Chunk(calls, Checkpoint(version if is_last else "", index, _EVENTS_HASH, resume_index))
        self._unread_count += reader.unread_count - self.transcript.unread_count


def _separate_history(chunks: Iterator[Chunk], checkpoint: Checkpoint) -> Iterator[Chunk]:
    """In a file that is rewritten before its calls were indexed, only their times tell which are new."""
    last_old_time_ns = checkpoint.modified_time_ns if checkpoint.resume_offset == NOT_INDEXED else 0
    for chunk in chunks:
        old_calls = [call for call in chunk.calls if 0 < call.start_time_ns <= last_old_time_ns]
        if old_calls:
            yield Chunk(old_calls, type=ChunkType.CONTEXT)
        yield chunk
