"""The JSON objects in a stream, one at a time: JSON Lines, indented documents, or an array of documents."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import re2

from sandbox_escape.otlp.files import MAX_RECORD_BYTES, check_record_size
from sandbox_escape.otlp.json_reader import has_more_values_than, parse_json
from sandbox_escape.otlp.wire import MalformedError

Document = dict[str, Any]

MAX_VALUES = 10_000_000  # Each takes up to 200 bytes once parsed, however short its text.

# Everything up to the next brace that is outside a string.
_UP_TO_NEXT_BRACE = re2.compile(rb'(?s)(?:[^"{}]|"(?:[^"\\]|\\.)*")*[{}]')
_DOCUMENT_SEPARATORS = b" \t\r\n[],\x1a\x1e" + codecs.BOM_UTF8


class LineError(MalformedError):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, str(cause)


class DocumentStream:
    """Yields each JSON object with the number of its first line. Raises MalformedError for corrupt input."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        # For append-only files, where a crash corrupts one line. The error is then raised after the last line.
        self.skips_corrupt_lines = False
        self.skips_text_lines = False  # A program's output may have plain-text messages between the JSON lines.
        self.multiline_text = b""  # Of the document that was last yielded, if it spans lines.
        self.is_unfinished = False  # True if an append-only file ends in the middle of a line, as during a write.

    def __iter__(self) -> Iterator[tuple[int, Document]]:
        chunks: list[bytes] = []
        depth = record_size = first_line = 0
        is_json_lines, deferred_error = False, None
        for line_number, raw_line in enumerate(iter(lambda: self._stream.readline(MAX_RECORD_BYTES + 1), b""), 1):
            record_size = check_record_size(record_size + len(raw_line) if depth else len(raw_line))
            if not depth and (document := parse_whole_line(raw_line)) is not None:
                is_json_lines, self.multiline_text = True, b""
                yield line_number, document
                continue
            if not depth and self.skips_text_lines and b'{"' not in raw_line:
                continue
            if is_json_lines and self.skips_corrupt_lines and raw_line.strip(_DOCUMENT_SEPARATORS):
                if raw_line.endswith(b"\n"):
                    deferred_error = deferred_error or LineError(
                        line_number, "not valid JSON; the lines around it were read"
                    )
                else:
                    self.is_unfinished = True
                continue
            line, start, position = raw_line.decode(errors="replace").encode(), 0, 0
            while brace := _UP_TO_NEXT_BRACE.match(line, position):
                if not depth:
                    start, first_line = brace.end() - 1, line_number
                    _check_only_separators(line[position:start] + line[start : start + 1].strip(b"{"), line_number)
                position = brace.end()
                depth += 1 if line[position - 1] == ord("{") else -1
                if not depth:
                    text = b"".join((*chunks, line[start:position]))
                    chunks, self.multiline_text = [], text if chunks else b""
                    yield first_line, _parse_document(text, first_line)
            if depth:
                chunks.append(line[start:])
            else:
                _check_only_separators(line[position:], line_number)
        if depth:
            yield first_line, _parse_document(b"".join(chunks), first_line)
        if deferred_error:
            raise deferred_error


def parse_whole_line(line: bytes) -> Document | None:
    """Fast path for a line that is one complete object, where counting braces would double the work."""
    line = line.strip(b" \t\r\n\x1a\x1e" + codecs.BOM_UTF8)
    if line.startswith(b"{") and line.endswith(b"}"):
        with suppress(MalformedError):
            return _parse_document(line, 0)
    return None


def _parse_document(text: bytes, line: int) -> Document:
    if has_more_values_than(text, MAX_VALUES):
        raise LineError(line, f"a record is over the limit of {MAX_VALUES:,} JSON values")
    try:
        document: Document = parse_json(text)
    except MalformedError as error:
        raise LineError(line, error) from None
    return document


def _check_only_separators(text: bytes, line: int) -> None:
    if text.strip(_DOCUMENT_SEPARATORS):
        raise LineError(line, "not valid JSON: expected an object")


def get_object(document: Document, key: str) -> Document:
    """Other programs' formats change, so a value of another type counts as absent."""
    return value if isinstance(value := document.get(key), dict) else {}


def get_objects(document: Document, key: str) -> list[Document]:
    value = document.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_text(document: Document, *keys: str) -> str:
    return next((value for key in keys if isinstance(value := document.get(key), str) and value), "")


def get_value(document: object, path: str) -> object:
    """Returns the value at a dotted `path` such as `result.0.text`, or None if there is none."""
    for segment in path.split("."):
        if type(document) is dict:
            document = document.get(segment)
        elif type(document) is list and segment in ("0", "-1") and document:
            document = document[int(segment)]
        else:
            return None
    return document


def get_first_value(document: Document, paths: Iterable[str]) -> object:
    """Returns the first value at `paths` that is neither None nor "". Otherwise "" if a path has it, or else None."""
    fallback = None
    for path in paths:
        value = get_value(document, path) if "." in path else document.get(path)
        if value == "":
            fallback = value
        elif value is not None:
            return value
    return fallback
