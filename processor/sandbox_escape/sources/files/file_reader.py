"""Detects a file's format from its content, and yields its requests one at a time."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sandbox_escape.otlp import files
from sandbox_escape.otlp.legacy import upgrade_legacy_scopes
from sandbox_escape.otlp.limits import check_limits
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusedError
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.regex import Regex
from sandbox_escape.sources.files.batch import Batch, group_into_batches
from sandbox_escape.sources.files.documents import Document, DocumentStream, LineError
from sandbox_escape.sources.files.event_directories import list_event_files
from sandbox_escape.sources.files.inspect_archives import ZIP_MAGIC, read_inspect_samples
from sandbox_escape.sources.files.jaeger import convert_jaeger_to_batches, is_jaeger
from sandbox_escape.sources.files.line_index import LineIndex
from sandbox_escape.sources.files.opencode_database import SQLITE, count_unread_tables, read_database_rows
from sandbox_escape.sources.files.otlp_json import convert_otlp_to_batches, is_otlp
from sandbox_escape.sources.files.unsupported_formats import (
    SUPPORTED_FORMATS_ADVICE,
    UNSUPPORTED_METRICS,
    UnsupportedFormat,
    UnsupportedFormatError,
    guess_format_from_bytes,
    guess_format_from_json,
)
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from sandbox_escape.sources.transcripts.transcript import Transcript

# Formats in which each document is a complete request, with their predicates and converters.
_REQUEST_FORMATS: dict[str, tuple[Callable[[Document], bool], Callable[[Document], Iterator[Batch]]]] = {
    "OTLP": (is_otlp, convert_otlp_to_batches),
    "Jaeger's JSON": (is_jaeger, convert_jaeger_to_batches),
}
_MAX_PREAMBLE_DOCUMENTS = 100  # Unrecognized documents allowed before one identifies the transcript format.
# Distinguishes a corrupt file in a supported format from a file in an unsupported one.
_SUPPORTED_FORMAT_KEYS = Regex(
    r'"(?:resource_?(?i:spans|logs)|batches|traceID|sessionId|parentUuid|session_meta|arguments|tool_use|trajectory)"'
)
_COPILOT_OUTPUT = Regex(r'(?m)^\W{0,3}\{"type": ?"(?:session|user|assistant|tool)\.')


class FileReader:
    """Reads one file, or one directory of events."""

    def __init__(self, path: Path | None = None, *, transcript: Transcript | None = None) -> None:
        self.format = "empty"
        self.item_noun = "spans"  # The name of its items in messages.
        self.is_unfinished = False
        self.transcript = transcript or Transcript(path)
        self._path = path
        self._is_format_known = False
        self._unread_count = 0
        self._documents: DocumentStream | None = None

    @property
    def unread_count(self) -> int:
        """The number of records and tables that may hold tool calls, and were not read."""
        return self.transcript.unread_count + self._unread_count

    def read_batches(self, stream: io.BufferedIOBase) -> Iterator[Batch]:
        """Yields traces and logs. Raises UnsupportedFormatError for another format, MalformedError for corruption."""
        signals = set()
        try:
            for batch in group_into_batches(self.read_contents(stream)):
                signals.add(batch.signal)
                if batch.signal is not Signal.METRICS:
                    if batch.signal is Signal.LOGS:
                        self.item_noun = "log records"
                    check_limits(batch.payload, batch.signal)
                    yield batch
        except RefusedError as error:
            raise MalformedError(str(error)) from None
        if signals == {Signal.METRICS}:
            raise UnsupportedFormatError(UNSUPPORTED_METRICS)

    def read_contents(self, stream: io.BufferedIOBase) -> Iterator[Batch | TranscriptCall]:
        try:
            with files.translate_decompression_errors():
                if self._path and self._path.is_dir():
                    yield from self.read_event_files(list_event_files(self._path))
                else:
                    yield from self._read_stream(stream)
        except MalformedError:
            yield from self.transcript.take_calls(is_end_of_file=True)  # The calls before the error are still scanned.
            raise
        yield from self.transcript.take_calls(is_end_of_file=True)

    def read_event_files(self, paths: Iterable[Path]) -> Iterator[Batch | TranscriptCall]:
        """A call stays pending for the result in a later file. Raises MalformedError after the last file."""
        first_error = None
        for path in paths:
            self.transcript.current_file = str(path)
            try:
                with path.open("rb") as file:
                    yield from self._read_stream(file)
            except UnsupportedFormatError as error:  # Not every kind of event identifies the format.
                self._unread_count += error.unsupported_format.may_hold_calls
            except MalformedError as error:
                first_error = first_error or MalformedError(f"{path.name}: {error}")
        if first_error:
            raise first_error

    def _read_stream(
        self, stream: io.BufferedIOBase, *, may_be_length_prefixed: bool = True
    ) -> Iterator[Batch | TranscriptCall]:
        header, stream = files.decompress_stream(stream)
        if header.startswith(ZIP_MAGIC):
            yield from self._read_archive(stream)
        elif header.startswith(SQLITE) and (path := self._get_path_with_magic(SQLITE)):
            self._unread_count = count_unread_tables(path)
            yield from self._read_documents((0, row) for _, row in read_database_rows(path))
        elif files.is_json(header):
            yield from self._read_json(DocumentStream(stream), header)
        elif files.is_protobuf(header):
            self.format, self._is_format_known = "OTLP", True
            for payload in map(upgrade_legacy_scopes, files.read_resource_groups(stream)):
                yield Batch(files.detect_signal(payload), payload)
        elif may_be_length_prefixed and files.is_length_prefixed(header):
            for record in files.read_length_prefixed_records(stream):
                yield from self._read_stream(io.BytesIO(record), may_be_length_prefixed=False)
        elif self._is_format_known:
            raise MalformedError("not OTLP: a record is neither JSON nor protobuf")
        elif _COPILOT_OUTPUT.is_found_in(header) and header.count(b"\n", 0, header.find(b"{")) < 3:
            yield from self._read_json(DocumentStream(stream), header)
        else:
            raise UnsupportedFormatError(guess_format_from_bytes(header))

    def _get_path_with_magic(self, magic: bytes) -> Path | None:
        """Returns the path if it is a regular file that starts with `magic`, so neither piped nor compressed."""
        if not (self._path and self._path.is_file()):
            return None
        with self._path.open("rb") as file:
            return self._path if file.read(len(magic)) == magic else None

    def _read_archive(self, stream: io.BufferedIOBase) -> Iterator[Batch | TranscriptCall]:
        """A zip file's index is at its end, so an archive that is piped or compressed again is read into memory."""
        path = self._get_path_with_magic(ZIP_MAGIC)
        archive_bytes = b"" if path else stream.read(files.MAX_RECORD_BYTES + 1)
        files.check_record_size(len(archive_bytes))
        with path.open("rb") if path else io.BytesIO(archive_bytes) as archive:
            yield from self._read_documents(read_inspect_samples(archive))

    def _read_json(self, documents: DocumentStream, header: bytes) -> Iterator[Batch | TranscriptCall]:
        self._documents = documents
        documents.skips_text_lines = _COPILOT_OUTPUT.is_found_in(header)

        def iterate_documents() -> Iterator[tuple[int, Document]]:
            for numbered_document in documents:
                yield numbered_document
                documents.skips_corrupt_lines = bool(self.transcript.format)

        try:
            yield from self._read_documents(iterate_documents())
        except MalformedError as error:
            if not (
                self._is_format_known
                or isinstance(error, UnsupportedFormatError)
                or _SUPPORTED_FORMAT_KEYS.is_found_in(header)
            ):
                raise UnsupportedFormatError(
                    UnsupportedFormat(f"damaged JSON ({error})", SUPPORTED_FORMATS_ADVICE)
                ) from None
            raise
        finally:
            self.is_unfinished = documents.is_unfinished

    def _read_documents(self, documents: Iterable[tuple[int, Document]]) -> Iterator[Batch | TranscriptCall]:
        unsupported_format, unread_count = None, 0
        for index, (line, document) in enumerate(documents):
            try:
                contents = self._convert_document(document, line)
                yield from contents or ()
            except MalformedError as error:
                raise LineError(line, error) from None
            if contents is None and document:
                if self._is_format_known:
                    raise LineError(line, f"not {self.format}, but {guess_format_from_json(document).kind}")
                guess = guess_format_from_json(document)
                unread_count += guess.may_hold_calls
                unsupported_format = unsupported_format or guess
                if document.keys().isdisjoint(("type", "kind", "role")) or index >= _MAX_PREAMBLE_DOCUMENTS:
                    break
        if unsupported_format and not self._is_format_known:
            raise UnsupportedFormatError(unsupported_format._replace(may_hold_calls=bool(unread_count)))
        self._unread_count += unread_count

    def _convert_document(self, document: Document, line: int) -> Iterable[Batch | TranscriptCall] | None:
        """Returns None if `document` is in no supported format."""
        text = self._documents.multiline_text if self._documents else b""
        index = LineIndex(text, line) if text else None
        lines_by_id = index.lines_by_id if index else {}
        for name, (matches_format, convert) in _REQUEST_FORMATS.items():
            if matches_format(document):
                self.format, self._is_format_known = name, True
                return (replace(batch, line=line, lines_by_id=lines_by_id) for batch in convert(document))
        if not self.transcript.read_document(document, line):
            return None
        self.format, self.item_noun, self._is_format_known = self.transcript.format, "calls", True
        calls = self.transcript.take_calls()
        if index:
            for call in (*calls, *self.transcript.pending_calls):
                if call.line == line:
                    call.line = lines_by_id.get(call.call_id) or index.find_next_string(call.source_text) or line
        return calls
