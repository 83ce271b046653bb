"""Selects and locks the data directory of `serve` or `console`.

A default directory is named by a hash of the settings that identify a process, so a restart with the same settings
resumes it and no queue reaches another destination.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from logging import WARNING
from pathlib import Path
from tempfile import TemporaryFile

import filelock
import platformdirs

from sandbox_escape.database import DatabaseError
from sandbox_escape.telemetry.log import log

_ADVICE = "pass --data-dir DIR to use another directory, or --in-memory to keep nothing on disk"
CONSOLE_STORE, FOLLOW_CHECKPOINTS = "console.sqlite", "follow.sqlite"
_STATE_DESCRIPTIONS = {CONSOLE_STORE: "a console's store", FOLLOW_CHECKPOINTS: "checkpoints of followed transcripts"}
_CREDENTIALS_FILE = "credentials.sha256"
# For each file, a query that returns a row if the file holds undelivered data.
_UNDELIVERED_QUERIES = {
    "queue.sqlite": "SELECT 1 FROM batches",
    "outbox.sqlite": "SELECT 1 FROM records",
    "notifications.sqlite": "SELECT 1 FROM groups WHERE is_pending",
    CONSOLE_STORE: "SELECT 1 FROM notices WHERE waiting",
}


@dataclass(frozen=True, slots=True)
class ProcessIdentity:
    command: str
    settings: Sequence[str]  # Listen addresses, destinations and followed paths.
    state_files: Sequence[str] = ()  # CONSOLE_STORE and FOLLOW_CHECKPOINTS, if the process uses them.
    credentials: Sequence[str] = ()  # For its destinations. They may be rotated, so they are not in the name.
    is_singleton: bool = False  # A second process with these settings is an error, and gets no numbered directory.

    @property
    def directory_name(self) -> str:
        digest = hashlib.sha256(ascii(sorted(self.settings)).encode()).hexdigest()
        return f"{self.command}-{digest[:12]}"

    @property
    def credentials_hash(self) -> bytes:
        return hashlib.sha256(ascii((self.directory_name, sorted(self.credentials))).encode()).digest()


@contextmanager
def lock_data_directory(directory: Path | None, identity: ProcessIdentity) -> Iterator[Path]:
    """Yields `directory`, or the default one if it is None, and holds its lock for the block.

    Raises DatabaseError if the directory is locked or not writable, or if the block cannot open a file in it.
    """
    with ExitStack() as locks:
        try:
            if directory is None:
                directory = _lock_default_directory(identity, locks)
            elif not _try_lock(directory, identity.command, locks):
                raise DatabaseError(f"{directory} is in use by another process; {_ADVICE}")
            TemporaryFile(dir=directory).close()
        except OSError as error:
            path = directory or error.filename
            raise DatabaseError(f"the data directory {path} is not writable: {error.strerror}; {_ADVICE}") from None
        try:
            yield directory
        except DatabaseError as error:
            raise DatabaseError(f"{error}; {_ADVICE}") from None


def _lock_default_directory(identity: ProcessIdentity, locks: ExitStack) -> Path:
    root = _get_state_directory()
    # Processes that start together select one at a time, since inspecting a directory takes its lock.
    with _create_lock(root, "selection"):
        idle_directories = [
            path for path in sorted(root.glob(f"{identity.command}-*/")) if _is_idle(path, identity.command)
        ]
        backlog_directories = [path for path in idle_directories if _has_undelivered_data(path)]
        candidates = _list_candidates(root, identity, backlog_directories)
        selected_directory = next((path for path in candidates if _try_lock(path, identity.command, locks)), None)
        if selected_directory is None:
            raise DatabaseError(f"{root / identity.directory_name} is in use by another process on the same address")
        if _read_credentials_hash(selected_directory) != identity.credentials_hash:
            (selected_directory / _CREDENTIALS_FILE).touch(mode=0o600)
            (selected_directory / _CREDENTIALS_FILE).write_bytes(identity.credentials_hash)

    new_state_files = [name for name in identity.state_files if not (selected_directory / name).exists()]
    for path in idle_directories:
        if path == selected_directory:
            continue
        contents = ["undelivered data"] if path in backlog_directories else []
        contents += (_STATE_DESCRIPTIONS[name] for name in new_state_files if (path / name).exists())
        if contents:
            log(
                WARNING,
                f"another data directory holds {' and '.join(contents)}; to resume it, use --data-dir",
                path=path,
            )
    return selected_directory


def _list_candidates(root: Path, identity: ProcessIdentity, backlog_directories: Sequence[Path]) -> Iterator[Path]:
    """Yields the directories that the process may use, in order of preference."""
    name = identity.directory_name
    hashes = {path: _read_credentials_hash(path) for path in sorted(root.glob(f"{name}*/"))}
    # Unless several credentials have been used with these settings, new credentials are treated as a rotation.
    is_rotation = len(set(hashes.values())) == 1
    matching_directories = [
        path for path, used_hash in hashes.items() if is_rotation or used_hash == identity.credentials_hash
    ]
    yield from sorted(matching_directories, key=lambda path: path not in backlog_directories)
    numbered_directories = () if identity.is_singleton else (root / f"{name}-{number}" for number in count(2))
    yield from (path for path in chain([root / name], numbered_directories) if path not in backlog_directories)


def _read_credentials_hash(directory: Path) -> bytes:
    try:
        return (directory / _CREDENTIALS_FILE).read_bytes()
    except FileNotFoundError:
        return b""


def _get_state_directory() -> Path:
    with suppress(RuntimeError):
        if (root := platformdirs.user_state_path("sandbox-escape", appauthor=False)).is_absolute():
            return root
    raise DatabaseError(f"there is no default data directory, because the user has no home directory; {_ADVICE}")


def _create_lock(directory: Path, name: str) -> filelock.BaseFileLock:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return filelock.FileLock(directory / f"{name}.lock", mode=0o600)


def _try_lock(directory: Path, command: str, locks: ExitStack) -> bool:
    """Adds the lock to `locks`, or returns False if another process holds it."""
    try:
        locks.enter_context(_create_lock(directory, command).acquire(blocking=False))
    except filelock.Timeout:
        return False
    return True


def _is_idle(directory: Path, command: str) -> bool:
    with suppress(OSError), ExitStack() as locks:
        return _try_lock(directory, command, locks)
    return False


def _has_undelivered_data(directory: Path) -> bool:
    for file_name, query in _UNDELIVERED_QUERIES.items():
        uri = f"{(directory / file_name).as_uri()}?mode=rw"  # Unlike the default mode, it creates no file.
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True, timeout=0)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # WAL mode then needs no shared memory.
            if connection.execute(query).fetchone():
                return True
    return False
