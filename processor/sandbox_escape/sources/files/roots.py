"""A file or directory to read transcripts from, and which of its files count."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from sandbox_escape.sources.files.directory_walker import is_included_in_walk, walk_files


@dataclass(frozen=True, slots=True)
class TranscriptRoot:
    path: Path
    patterns: tuple[str, ...] = ("*",)  # Relative to `path`. `*` also matches `/`, and `!NAME` excludes.
    max_depth: float = math.inf  # It keeps the walk out of an agent's caches.

    def includes(self, file: Path) -> bool:
        relative_path = file.relative_to(self.path).as_posix()
        is_excluded = f"!{relative_path}" in self.patterns
        return not is_excluded and any(fnmatchcase(relative_path, pattern) for pattern in self.patterns)

    def list_files(
        self, top: Path | None = None, on_error: Callable[[OSError], object] | None = None
    ) -> Iterator[Path]:
        """Yields the transcripts at or under `top`, which defaults to `path`."""
        top = top or self.path
        if not (top.is_relative_to(self.path) and is_included_in_walk(relative_path := top.relative_to(self.path))):
            return
        if top.is_dir():
            yield from filter(self.includes, walk_files(top, on_error, self.max_depth - len(relative_path.parts)))
        elif top.is_file() and self.includes(top):
            yield top
