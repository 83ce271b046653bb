"""Adds the inventory and the history of tokens, and ranks runs by severity.

It is additive, so format 3 replicas can keep running temporarily.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "4", "3"


def upgrade() -> None:
    if op.get_bind().dialect.name != "sqlite":
        op.execute("SET LOCAL statement_timeout = 0")
    op.execute("UPDATE runs SET is_urgent = severity + 1 WHERE status IN ('open', 'investigating')")
    op.create_index("audit_by_subject", "audit", ["subject"], postgresql_using="hash")
    op.add_column("tokens", sa.Column("last_used", sa.Double))
    op.add_column("tokens", sa.Column("last_instance", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "revoked_tokens",
        *_define_required_columns(sa.BigInteger(), "id"),
        *_define_required_columns(sa.Text(), "name", "token_hash"),
        *_define_required_columns(sa.Double(), "revoked"),
        sa.PrimaryKeyConstraint("token_hash"),
    )
    _add_inventory()


def _add_inventory() -> None:
    op.create_table(
        "inventory_names",
        _define_id_column(),
        *_define_required_columns(sa.Text(), "kind", "name", "folded_name"),
        sa.UniqueConstraint("name", "kind"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "inventory_keys",
        *_define_required_columns(sa.Text(), "key"),
        sa.Column("name_id", sa.BigInteger, sa.ForeignKey("inventory_names.id", ondelete="CASCADE"), nullable=False),
        sa.PrimaryKeyConstraint("key", "name_id"),
        sa.Index("inventory_keys_by_name", "name_id"),
    )
    op.create_table(
        "inventory_items",
        _define_id_column(),
        sa.Column("name_id", sa.BigInteger, sa.ForeignKey("inventory_names.id"), nullable=False),
        *_define_required_columns(sa.Text(), "kind", "project", "user_name"),
        *_define_required_columns(sa.Double(), "first_seen", "last_seen"),
        sa.UniqueConstraint("name_id", "project", "user_name"),
        sa.Index("inventory_items_by_last_use", "last_seen", "id", "name_id", "first_seen"),
        sa.Index("inventory_items_by_first_use", "first_seen"),
        sa.Index("inventory_items_by_kind", "kind", "last_seen", "id", "name_id", "first_seen"),
        sa.Index("inventory_items_by_project", "project", "last_seen", "id", "name_id", "first_seen"),
        sa.Index("inventory_items_by_user", "user_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "inventory_days",
        *_define_required_columns(sa.BigInteger(), "item_id", "day", "call_count"),
        *_define_required_columns(sa.Text(), "calls_by_run"),
        *_define_required_columns(sa.Double(), "received", "loaded_until"),
        sa.PrimaryKeyConstraint("item_id", "day"),
        sa.Index("inventory_days_by_arrival", "received"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "inventory_quotas",
        *_define_required_columns(sa.Text(), "project", "user_name", "scope"),
        *_define_required_columns(sa.BigInteger(), "day", "row_count", "is_exceeded"),
        sa.PrimaryKeyConstraint("day", "project", "user_name", "scope"),
        sa.Index("inventory_quotas_by_state", "is_exceeded"),
    )
    op.create_table(
        "inventory_receipts",
        *_define_required_columns(sa.Text(), "instance_id", "batch_ids"),
        *_define_required_columns(sa.Double(), "received"),
        sa.PrimaryKeyConstraint("instance_id"),
    )


def _define_id_column() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.Identity(), primary_key=True)


def _define_required_columns(column_type: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names]
