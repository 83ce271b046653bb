"""Adds notifications, tokens, people, cases and senders.

It is additive, so format 2 replicas can keep running temporarily.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from sandbox_escape.console.store.sql import AnyText
from sandbox_escape.fleet.wire import shorten_allow_key

revision, down_revision = "3", "2"


def upgrade() -> None:
    _limit_match_keys()
    for table, column in (("audit", "entry"), ("audit", "address"), ("logins", "holder")):
        op.add_column(table, sa.Column(column, sa.Text, nullable=False, server_default=""))
    op.create_table(
        "tokens",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.Identity(), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False, unique=True) for name in ("name", "token_hash")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("role", "projects", "users", "created_by")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created", "expires")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "notices",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("waiting", sa.BigInteger, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    _add_cases()
    _add_tool_and_host()
    op.create_table(
        "senders",
        sa.Column("key", sa.Text, primary_key=True),
        *_define_required_columns(sa.Text(), "project", "user_name", "host"),
        *_define_required_columns(sa.BigInteger(), "calls", "without_content"),
        *_define_required_columns(sa.Double(), "last_seen"),
        sa.Index("senders_by_project", "project"),
        sa.Index("senders_by_user", "user_name"),
    )


def _define_required_columns(column_type: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def _add_cases() -> None:
    for name, column_type, default in (
        ("status", sa.Text(), "open"),
        ("owner", sa.Text(), ""),
        ("is_urgent", sa.BigInteger(), "0"),
    ):
        op.add_column("runs", sa.Column(name, column_type, nullable=False, server_default=default))
    op.execute("UPDATE runs SET is_urgent = 1 WHERE severity >= 2")
    op.create_index("runs_by_urgency", "runs", ["is_urgent", "last_seen", "severity"])
    op.create_table(
        "notes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.Identity(), primary_key=True),
        *_define_required_columns(sa.Text(), "run", "project", "author", "text"),
        *_define_required_columns(sa.Double(), "time"),
        sa.Index("notes_by_run", "run"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "steps",
        sa.Column("key", sa.Text, primary_key=True),
        *_define_required_columns(sa.Text(), "run", "project", "user_name"),
        *_define_required_columns(sa.Double(), "time", "received"),
        *_define_required_columns(sa.Text(), "step"),
        sa.Index("steps_by_run", "run", "time"),
        sa.Index("steps_by_arrival", "received"),
    )


def _add_tool_and_host() -> None:
    for name in ("tool", "host"):
        op.add_column("findings", sa.Column(name, sa.Text, nullable=False, server_default=""))
    member_template = """json_extract({}, '$."{}"')"""
    if op.get_bind().dialect.name != "sqlite":
        op.execute("SET LOCAL statement_timeout = 0")  # A million findings can take a minute.
        # PostgreSQL's JSON cannot contain NUL.
        member_template = r"(CAST(replace({}, '\u0000', '\ufffd') AS json) ->> '{}')"
    tool, host, pod = (
        member_template.format(*column_and_key)
        for column_and_key in (("finding", "tool"), ("place", "host.name"), ("place", "k8s.pod.name"))
    )
    tool, host = (f"substr(coalesce({expression}, ''), 1, 300)" for expression in (tool, f"{host}, {pod}"))
    op.execute(f"UPDATE findings SET tool = {tool}, host = {host}")
    for name in ("tool", "host"):
        op.create_index(f"findings_by_{name}", "findings", [name, "received", "id", "severity"])


def _limit_match_keys() -> None:
    db = op.get_bind()
    for name in ("entries", "rule_matches"):
        table = sa.table(name, sa.column("match_key", AnyText))
        for key in set(db.scalars(table.select())):
            if shorten_allow_key(key) != key:
                db.execute(table.update().filter_by(match_key=key).values(match_key=shorten_allow_key(key)))
