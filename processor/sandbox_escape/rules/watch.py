"""Detects edits to rules files by polling.

File system notifications miss a ConfigMap's symlink swap, network file systems and some container mounts.
"""

from collections.abc import Sequence
from pathlib import Path

from sandbox_escape.rules.load import list_rule_files

POLL_SECONDS = 0.5


class RulesWatcher:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._applied_fingerprint = self._latest_fingerprint = self._compute_fingerprint()

    def poll_for_stable_edit(self) -> bool:
        """True once per edit, at the first poll that finds it unchanged: a file may be half written."""
        previous_fingerprint = self._latest_fingerprint
        self._latest_fingerprint = self._compute_fingerprint()
        if self._latest_fingerprint == previous_fingerprint and self._latest_fingerprint != self._applied_fingerprint:
            self._applied_fingerprint = self._latest_fingerprint
            return True
        return False

    def _compute_fingerprint(self) -> object:
        try:
            stats = [(file, file.stat()) for file in list_rule_files(self._paths)]
        except OSError as error:
            return error.filename, error.errno
        return [(file, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]
