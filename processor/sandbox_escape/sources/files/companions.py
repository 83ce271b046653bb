"""Reads a transcript's working directory from the file in which its agent keeps that."""

from contextlib import suppress
from pathlib import Path

from sandbox_escape.otlp.json_reader import parse_json
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.documents import get_value

_MAX_BYTES = 16 << 20


def read_companion_value(transcript: Path | None, relative_path: str, key: str) -> str:
    """In `relative_path`, `{stem}` is the transcript's name without suffixes. Returns "" if anything is missing."""
    if transcript is None:
        return ""
    path = transcript.parent / relative_path.format(stem=transcript.name.partition(".")[0])
    with suppress(OSError, MalformedError):
        if path != transcript and path.is_file() and path.stat().st_size <= _MAX_BYTES:
            return value if isinstance(value := get_value(parse_json(path.read_bytes()), key), str) else ""
    return ""
