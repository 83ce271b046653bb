"""Lists the files in a directory tree that may hold telemetry or transcripts."""

import math
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from sandbox_escape.sources.files.event_directories import parse_event_number

_SKIPPED_DIRECTORIES = frozenset([".git", ".venv", "node_modules", "__pycache__"])


def walk_files(
    root: Path, on_error: Callable[[OSError], object] | None = None, max_depth: float = math.inf
) -> Iterator[Path]:
    """Follows directory symlinks, and enters each directory once. Skips named pipes, since opening one blocks.

    A directory of events is yielded instead of its files. A file in `root` has the depth 1.
    """
    visited_paths: set[str] = set()
    for directory, subdirectories, file_names in os.walk(root, onerror=on_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited_paths:
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        subdirectories[:] = sorted(set(subdirectories) - _SKIPPED_DIRECTORIES)
        if len(Path(directory).parts) - len(root.parts) + 1 >= max_depth:
            subdirectories.clear()
        files = [Path(directory, name) for name in sorted(file_names)]
        other_files = [file for file in files if parse_event_number(file) is None]
        if len(other_files) < len(files):
            yield Path(directory)
        for file in other_files:
            try:
                is_file = stat.S_ISREG(file.stat().st_mode)
            except OSError:
                is_file = os.path.lexists(file)  # Such as a dangling symlink. Opening it reports the error.
            if is_file:
                yield file


def is_included_in_walk(relative_path: Path) -> bool:
    return _SKIPPED_DIRECTORIES.isdisjoint(relative_path.parts)
