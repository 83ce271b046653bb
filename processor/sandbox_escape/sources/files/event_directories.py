"""OpenHands writes a file for each event, so the directory of those files is one transcript."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sandbox_escape.regex import Regex

_EVENT_FILE = Regex(r"\Aevent-(\d+)-[\w-]+\.json\z")
_NUMBERED_FILE = Regex(r"\A(\d+)\.json\z")  # Before the SDK. It counts only in a directory named `events`.


def parse_event_number(path: Path) -> int | None:
    if path.suffix != ".json":
        return None
    name = os.fsencode(path.name)
    span = _EVENT_FILE.find(name, 0, 1) or (path.parent.name == "events" and _NUMBERED_FILE.find(name, 0, 1))
    return int(name[slice(*span)]) if span else None


def get_transcript_path(path: Path) -> Path:
    return path if parse_event_number(path) is None else path.parent


def list_event_files(directory: Path) -> list[Path]:
    """Returns them in order. Raises OSError."""
    numbered_files = ((parse_event_number(path), path) for path in directory.iterdir() if path.is_file())
    return [path for _, path in sorted((number, path) for number, path in numbered_files if number is not None)]


def list_complete_directories(paths: Iterable[Path]) -> set[Path]:
    """Returns the directories whose event files are all among `paths`, as after a shell's `events/*`."""
    event_files, directories = {path for path in paths if parse_event_number(path) is not None}, set()
    for directory in {path.parent for path in event_files}:
        with suppress(OSError):
            if event_files.issuperset(list_event_files(directory)):
                directories.add(directory)
    return directories
