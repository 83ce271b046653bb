"""Reads opencode's SQLite database as documents in the format of its export."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from sandbox_escape.otlp.files import check_record_size
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.regex import Regex
from sandbox_escape.sources.files.documents import Document, parse_whole_line
from sandbox_escape.sources.files.unsupported_formats import UNSUPPORTED_DATABASE, UnsupportedFormatError

SQLITE = b"SQLite format 3"
_CONTENT_TABLES = ("part", "session_message")
_READABLE_TABLES = (*_CONTENT_TABLES, "message", "session", "session_v2", "sqlite_master")
_CONTENT_TABLE_NAME = Regex(r"(?i)(?:\A|_)(?:message|part|tool|call)s?(?:_?v?\d*|_\w+)\z")
# Each query gives the update time, the session's id and directory, the message's type and data, and a part's data.
_PARTS_QUERY = """
SELECT part.time_updated, part.session_id, session.directory, NULL, message.data, part.data
FROM part LEFT JOIN message ON message.id = part.message_id LEFT JOIN session ON session.id = part.session_id
WHERE part.rowid IN (SELECT rowid FROM part WHERE time_updated >= ?) {condition} ORDER BY part.rowid
"""
_NOT_MIGRATED = "AND part.message_id NOT IN (SELECT id FROM session_message)"
_MESSAGES_QUERY = """
SELECT own.time_updated, own.session_id, session.directory, own.type, own.data, NULL
FROM session_message AS own LEFT JOIN {session_table} AS session ON session.id = own.session_id
WHERE own.rowid IN (SELECT rowid FROM session_message WHERE time_updated >= ?) {condition} ORDER BY own.rowid
"""
_NOT_COPIED_BY_FORK = """AND (session.fork_session_id IS NULL OR NOT EXISTS (
    SELECT 1 FROM session_message AS original
    WHERE original.session_id = session.fork_session_id AND original.time_created = own.time_created
        AND original.data = own.data
))"""


def read_database_rows(database: Path, since_ms: int = 0) -> Iterator[tuple[int, Document]]:
    """Yields the update time and the document of each row that was updated since `since_ms`."""
    has_corrupt_row = False
    try:
        with closing(_open_read_only(database)) as connection:
            for query in _build_queries(_read_table_definitions(connection)):
                for updated_ms, session_id, directory, message_type, message, part in connection.execute(
                    query, (since_ms,)
                ):
                    content = _parse_json_column(part if message_type is None else message)
                    has_corrupt_row |= content is None
                    if message_type is None:
                        exported: Document = {"info": _parse_json_column(message), "parts": [content]}
                    else:
                        exported = (content or {}) | {"type": _decode_text_column(message_type)}
                    session = {"id": _decode_text_column(session_id), "directory": _decode_text_column(directory)}
                    yield updated_ms if isinstance(updated_ms, int) else 0, {"info": session, "messages": [exported]}
    except sqlite3.Error as error:
        raise MalformedError(f"the database cannot be read ({error})") from None
    if has_corrupt_row:
        raise MalformedError("a row of the database is not valid JSON; the others were read")


def count_unread_tables(database: Path) -> int:
    """Counts the tables with rows that are named as if they held tool calls. It reads none of their columns."""
    with suppress(sqlite3.Error), closing(_open_read_only(database)) as connection:
        names = (name for name in _read_table_definitions(connection) if name not in _READABLE_TABLES)
        suspects = [name.replace('"', '""') for name in names if _CONTENT_TABLE_NAME.is_found_in(name.encode())]
        return sum(bool(connection.execute(f'SELECT 1 FROM "{name}" LIMIT 1').fetchone()) for name in suspects)
    return 0


def read_last_change_time(database: Path) -> int:
    times = [0]
    for table in _CONTENT_TABLES:
        with suppress(sqlite3.Error), closing(_open_read_only(database)) as connection:
            times += connection.execute(f"SELECT max(time_updated) FROM {table}").fetchone()
    return max(time for time in times if isinstance(time, int))


def _read_table_definitions(connection: sqlite3.Connection) -> dict[str, str]:
    rows = connection.execute("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')")
    return {_decode_text_column(name): _decode_text_column(definition) for name, definition in rows}


def _build_queries(definitions: Mapping[str, str]) -> list[str]:
    """opencode 2 keeps the tables of version 1, and copies their rows into its own."""
    queries = []
    if definitions.keys() >= {"part", "message", "session"}:
        queries.append(_PARTS_QUERY.format(condition=_NOT_MIGRATED if "session_message" in definitions else ""))
    session_table = "session_v2" if "session_v2" in definitions else "session"
    if definitions.keys() >= {"session_message", session_table}:
        condition = _NOT_COPIED_BY_FORK if "fork_session_id" in definitions[session_table] else ""
        queries.append(_MESSAGES_QUERY.format(session_table=session_table, condition=condition))
    if not queries:
        raise UnsupportedFormatError(UNSUPPORTED_DATABASE)
    return queries


def _open_read_only(database: Path) -> sqlite3.Connection:
    """Without a journal file there is no writer, so it opens `database` as immutable and SQLite creates no files."""
    has_journal = any(Path(f"{database}-{suffix}").exists() for suffix in ("wal", "journal"))
    connection = sqlite3.connect(
        f"{database.absolute().as_uri()}?{'mode=ro' if has_journal else 'immutable=1'}", uri=True
    )
    connection.text_factory = bytes
    connection.set_authorizer(_authorize_access)
    return connection


def _authorize_access(action: int, table: str | None, column: str | None, *_: object) -> int:
    """Denies reads outside `_READABLE_TABLES`, also through a view: the database holds opencode's credentials too."""
    is_denied = action == sqlite3.SQLITE_READ and column and table not in _READABLE_TABLES
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


def _parse_json_column(data: object) -> Document | None:
    return parse_whole_line(data) if isinstance(data, bytes) and check_record_size(len(data)) else None


def _decode_text_column(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""
