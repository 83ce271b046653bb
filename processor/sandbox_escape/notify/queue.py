"""The notification queue of one `serve` process. It is read from memory and saved to `notifications.sqlite`."""

import asyncio
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from sandbox_escape.database import DatabaseError, describe_sqlite_error, open_database
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.notify.group_format import decode_group, encode_group
from sandbox_escape.notify.message import MAX_NOTIFICATIONS
from sandbox_escape.notify.outbox import Group, GroupKey, Notification, Outbox

FILE_NAME = "notifications.sqlite"
FORMAT_VERSION = 1
MAX_SEEN_FINDINGS = 10_000
_SCHEMA = """
CREATE TABLE groups (key BLOB PRIMARY KEY, is_pending INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE seen (id INTEGER PRIMARY KEY, finding TEXT NOT NULL UNIQUE, has_user INTEGER NOT NULL)
"""


class NotificationQueue:
    """A notifier's source. A failed write delays no notification: it is passed to `on_error` and retried."""

    def __init__(self, directory: Path | None, digest_seconds: float, on_error: Callable[[str], None]) -> None:
        """Persists nothing if `directory` is None. Raises DatabaseError."""
        self._on_error = on_error
        self._path = directory / FILE_NAME if directory else None
        self._db = open_database(self._path, FORMAT_VERSION, _SCHEMA) if self._path else None
        groups, seen_findings = self._load_state(self._db) if self._db else ([], [])
        self._outbox = Outbox(digest_seconds, groups)
        self._outbox.retry_rejected_groups(time.time())
        self._seen_findings = OrderedDict(seen_findings)  # By finding id and severity: whether the finding had a user.
        self._saved_keys = set(self._outbox.groups)
        # Each change has a sequence number, so that a save can detect the changes made during its write.
        self._changed_groups: dict[GroupKey, int] = {}
        self._change_count = 0
        self._unsaved_seen_findings: dict[str, bool] = {}
        self._save_lock = asyncio.Lock()
        self._executor = ThreadPoolExecutor(1, "notifications")

    @property
    def pending_count(self) -> int:
        return self._outbox.pending_count

    @property
    def unsaved_count(self) -> int:
        if not self._db:
            return self.pending_count
        return sum(group.count for key in self._changed_groups if (group := self._outbox.groups.get(key)))

    def add_record(self, record: FindingRecord) -> None:
        """A repeated finding is queued only if its severity has changed or its user has become known."""
        finding = record.finding
        finding_key = f"{finding.finding_id} {finding.severity}"
        had_user = self._seen_findings.get(finding_key) if finding.finding_id else None
        if had_user is None:
            self._mark_changed([self._outbox.add_record(record, time.time())])
        elif record.user and not had_user:
            self._mark_changed([self._outbox.add_user(record, time.time())])
        else:
            return
        self._seen_findings[finding_key] = bool(record.user)
        if self._db:
            self._unsaved_seen_findings[finding_key] = bool(record.user)
        if len(self._seen_findings) > MAX_SEEN_FINDINGS:
            oldest_key, _ = self._seen_findings.popitem(last=False)
            self._unsaved_seen_findings.pop(oldest_key, None)

    def add_groups(self, groups: Iterable[Group]) -> None:
        """Imports the pending findings of another queue."""
        for group in groups:
            for run in group.runs.values():
                for _ in range(run.count):
                    self._mark_changed([self._outbox.add_record(run.example, time.time())])
                if not run.count:
                    self._mark_changed([self._outbox.add_user(run.example, time.time())])

    async def list_due_notifications(self, *, is_stopping: bool) -> list[Notification]:
        return self._outbox.list_due_notifications(time.time(), MAX_NOTIFICATIONS, ignore_due_time=is_stopping)

    async def mark_sent(self, notifications: Sequence[Notification], delay_seconds: float) -> None:
        self._outbox.mark_sent(notifications, time.time())
        self._mark_changed(notification.key for notification in notifications)
        await self.save()

    async def mark_failed(self, rejected: Sequence[Notification], delay_seconds: float) -> None:
        self._outbox.mark_rejected(rejected, time.time())

    async def save(self) -> bool:
        async with self._save_lock:
            if not (self._db and self._changed_groups):
                return True
            groups = self._outbox.groups
            change_count = self._change_count
            seen_findings = self._unsaved_seen_findings.copy()
            rows = [_build_row(groups[key]) for key in self._changed_groups if key in groups]
            deleted_keys = [(msgspec.json.encode(key),) for key in self._saved_keys - groups.keys()]
            group_keys = set(groups)
            try:
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(self._executor, _write_changes, self._db, rows, deleted_keys, seen_findings)
            except sqlite3.Error as error:
                self._on_error(describe_sqlite_error(self._path or FILE_NAME, error))
                return False
            self._saved_keys = group_keys
            self._changed_groups = {
                key: sequence_number
                for key, sequence_number in self._changed_groups.items()
                if sequence_number > change_count
            }
            self._unsaved_seen_findings = {
                finding_key: has_user
                for finding_key, has_user in self._unsaved_seen_findings.items()
                if seen_findings.get(finding_key) != has_user
            }
            return True

    async def close(self) -> None:
        await self.save()
        self._executor.shutdown()
        if self._db:
            self._db.close()

    def _mark_changed(self, keys: Iterable[GroupKey]) -> None:
        if self._db:
            self._change_count += 1
            self._changed_groups.update(dict.fromkeys(keys, self._change_count))

    def _load_state(self, db: sqlite3.Connection) -> tuple[list[Group], list[tuple[str, bool]]]:
        try:
            groups = [decode_group(body) for (body,) in db.execute("SELECT body FROM groups")]
            return groups, db.execute("SELECT finding, has_user FROM seen ORDER BY id").fetchall()
        except (sqlite3.Error, msgspec.DecodeError) as error:
            db.close()
            raise DatabaseError(f"{self._path} is damaged and was left as it is ({error})") from None


def _build_row(group: Group) -> tuple[bytes, bool, bytes]:
    return msgspec.json.encode(group.key), bool(group.runs), encode_group(group)


def _write_changes(
    db: sqlite3.Connection,
    rows: list[tuple[bytes, bool, bytes]],
    deleted_keys: list[tuple[bytes]],
    seen_findings: dict[str, bool],
) -> None:
    with db:
        db.execute("BEGIN")
        db.executemany("DELETE FROM groups WHERE key = ?", deleted_keys)
        db.executemany("INSERT OR REPLACE INTO groups VALUES (?, ?, ?)", rows)
        db.executemany("INSERT OR REPLACE INTO seen (finding, has_user) VALUES (?, ?)", seen_findings.items())
        db.execute("DELETE FROM seen WHERE id <= (SELECT max(id) FROM seen) - ?", (MAX_SEEN_FINDINGS,))
