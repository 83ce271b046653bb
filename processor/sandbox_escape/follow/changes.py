"""Decides which files have changed since their checkpoints, and moves a checkpoint with its file."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sandbox_escape.database import DatabaseError
from sandbox_escape.follow.checkpoints import Checkpoint, CheckpointStore
from sandbox_escape.follow.content import get_original_path, read_file_version
from sandbox_escape.follow.watcher import list_files
from sandbox_escape.sources.files.roots import TranscriptRoot

_MAX_POLLED_FILES, _MAX_DELETED_FILES = 128, 1000


class ChangeDetector:
    def __init__(
        self,
        roots: Sequence[TranscriptRoot],
        checkpoints: CheckpointStore,
        save_checkpoints: Callable[[dict[Path, Checkpoint]], None],
    ) -> None:
        self._roots = roots
        self._checkpoints = checkpoints
        self._save_checkpoints = save_checkpoints
        # Calls in these had no result at the last stop, and may never get one.
        self._unfinished_paths = {path for path, checkpoint in checkpoints.by_path.items() if checkpoint.is_unfinished}
        self._deleted: dict[Path, Checkpoint] = {}  # A move's deletion may be seen before its new file.
        by_age = sorted(checkpoints.by_path.items(), key=lambda item: item[1].modified_time_ns)
        self._polled_versions = {path: checkpoint.file_version for path, checkpoint in by_age[-_MAX_POLLED_FILES:]}

    def poll_recent_files(self) -> set[Path]:
        """Returns those that have changed. macOS and Windows may announce no append while the file stays open."""
        changed_paths = set()
        for path, version in self._polled_versions.items():
            with suppress(OSError):
                if read_file_version(path) != version:
                    changed_paths.add(path)
        return changed_paths

    def list_updated_files(self, changed_paths: Iterable[Path]) -> list[Path]:
        existing, known = set[Path](), self._checkpoints.by_path
        for top in changed_paths:
            with suppress(OSError):
                existing |= (present := {path for root in self._roots for path in list_files(root, top)})
                # The files under a root that was moved away keep their checkpoints, since it may return.
                tracked = [path for path in known if path.is_relative_to(top)] if top.is_dir() else [top]
                self._forget_files(path for path in tracked if path in known and path not in present)
        self._inherit_checkpoints(existing - known.keys())
        updated = []
        for path in sorted(existing, key=lambda path: (len(path.parts), path)):  # An agent before its subagents.
            with suppress(OSError):
                version = read_file_version(path)
                if version != known.get(path, Checkpoint()).file_version or path in self._unfinished_paths:
                    updated.append(path)
                    self._polled_versions.pop(path, None)
                    self._polled_versions[path] = version
                elif path in self._polled_versions:
                    self._polled_versions[path] = version
                self._unfinished_paths.discard(path)
        self._polled_versions = dict(list(self._polled_versions.items())[-_MAX_POLLED_FILES:])
        self._deleted = dict(list(self._deleted.items())[-_MAX_DELETED_FILES:])
        return updated

    def _forget_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._deleted[path] = self._checkpoints.by_path[path]
            self._polled_versions.pop(path, None)
            with suppress(DatabaseError):
                self._checkpoints.delete_checkpoint(path)

    def _inherit_checkpoints(self, new_paths: set[Path]) -> None:
        """A new file may be a known one that was renamed, compressed or decompressed. Its content hash decides."""
        if not new_paths:
            return
        sources = self._deleted | self._checkpoints.by_path
        by_version = {checkpoint.file_version: checkpoint for checkpoint in sources.values()}
        originals = {get_original_path(path): checkpoint for path, checkpoint in sources.items()}
        inherited = {}
        for path in new_paths:
            with suppress(OSError):
                original = get_original_path(path)
                if checkpoint := by_version.get(read_file_version(path)) or (original and originals.get(original)):
                    inherited[path] = checkpoint
        if inherited:
            self._save_checkpoints(inherited)
