"""The store's tables. Times are Unix seconds, flags are 0 or 1, and a severity is its rank from 0 (low).

A change here needs a new format version, and a revision under `migrations`.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Index, PrimaryKeyConstraint, Table, UniqueConstraint

from sandbox_escape.console.store.sql import AnyText

FORMAT_VERSION = 4

metadata = sa.MetaData()


def _define_table(name: str, *schema_items: sa.schema.SchemaItem) -> Table:
    return Table(name, metadata, *schema_items, sqlite_autoincrement=True)  # An id is never used twice.


def _define_id_column() -> Column[int]:
    return Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.Identity(), primary_key=True)


def _define_group_id_column() -> Column[int]:
    return Column("group_id", sa.BigInteger, sa.ForeignKey("groups.id", ondelete="CASCADE"), nullable=False)


def _define_text_columns(*names: str, nullable: bool = False, default: str | None = None) -> list[Column[Any]]:
    return [Column(name, AnyText, nullable=nullable, server_default=default) for name in names]


def _define_integer_columns(*names: str, default: str | None = None) -> list[Column[Any]]:
    return [Column(name, sa.BigInteger, nullable=False, server_default=default) for name in names]


def _define_time_columns(*names: str, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, sa.Double, nullable=nullable) for name in names]


meta = _define_table(
    "meta", *_define_text_columns("key"), *_define_text_columns("value", nullable=True), PrimaryKeyConstraint("key")
)

instances = _define_table(
    "instances",
    *_define_text_columns("id"),
    *_define_time_columns("last_seen", nullable=True),
    *_define_text_columns("report", nullable=True),
    PrimaryKeyConstraint("id"),
)

logins = _define_table(
    "logins",
    *_define_text_columns("token_hash"),
    *_define_time_columns("expires", nullable=True),
    *_define_text_columns("data", nullable=True),  # The CSRF token.
    *_define_text_columns("holder", default=""),  # In JSON. Empty for the admin token.
    PrimaryKeyConstraint("token_hash"),
)

tokens = _define_table(
    "tokens",
    _define_id_column(),
    *_define_text_columns("name", "token_hash", "role"),
    *_define_text_columns("projects", "users"),  # Globs, in JSON.
    *_define_text_columns("created_by"),
    *_define_time_columns("created", "expires"),
    *_define_time_columns("last_used", nullable=True),
    *_define_text_columns("last_instance", default=""),
    UniqueConstraint("name"),
    UniqueConstraint("token_hash"),
)

# So that a refusal can name the token.
revoked_tokens = _define_table(
    "revoked_tokens",
    *_define_integer_columns("id"),
    *_define_text_columns("name", "token_hash"),
    *_define_time_columns("revoked"),
    PrimaryKeyConstraint("token_hash"),
)

# Recently submitted forms, and the redirect location of each.
submissions = _define_table(
    "submissions",
    *_define_text_columns("key"),
    *_define_time_columns("time"),
    *_define_text_columns("location"),
    PrimaryKeyConstraint("key"),
)

groups = _define_table(
    "groups",
    _define_id_column(),
    *_define_text_columns("project", "pattern_id"),
    *_define_integer_columns("severity", "events", "executions", default="0"),
    *_define_time_columns("first_seen", "last_seen"),
    *_define_integer_columns("resolved", default="0"),
    *_define_text_columns("resolved_reason", nullable=True),  # Kept when the group reopens.
    *_define_time_columns("resolved_at", nullable=True),  # Likewise.
    *_define_integer_columns("resolved_up_to", default="0"),  # The id of the last finding that the resolution covers.
    *_define_integer_columns("confirmed", "failed", default="0"),  # Events by outcome. The rest are unknown.
    UniqueConstraint("project", "pattern_id"),
)

# The traces that each group has counted recently, so that none is counted twice.
traces = _define_table(
    "traces",
    _define_id_column(),
    *_define_integer_columns("group_id"),
    *_define_text_columns("trace_id"),
    UniqueConstraint("group_id", "trace_id"),
)

# A group's tools and signatures.
facets = _define_table(
    "facets",
    _define_group_id_column(),
    *_define_text_columns("kind", "value"),
    *_define_integer_columns("events"),
    *_define_time_columns("first_seen", "last_seen"),
    *_define_integer_columns("severity", default="0"),
    PrimaryKeyConstraint("group_id", "kind", "value"),
)

activity = _define_table(
    "activity",
    _define_group_id_column(),
    *_define_integer_columns("hour", "events"),
    PrimaryKeyConstraint("group_id", "hour"),
)

# Literal SQL, since a partial index is not used for a condition with a bound parameter.
IS_CONFIRMED = sa.text("outcome = 'confirmed'")

findings = _define_table(
    "findings",
    _define_id_column(),  # In update order: a finding that escalates gets a new id.
    *_define_text_columns("finding_id"),
    *_define_integer_columns("group_id"),
    *_define_text_columns("project", "pattern_id"),  # Its own project, even if its group is that of `other`.
    *_define_integer_columns("severity"),
    *_define_text_columns("outcome", "run", "user_name", "trace_id", "span_id"),
    *_define_time_columns("time"),  # The call's time, as reported by the sender.
    *_define_time_columns("received"),  # By the console's clock. Searches and retention use it.
    *_define_text_columns("place", "finding"),  # JSON
    *_define_text_columns("tool", "host", default=""),
    UniqueConstraint("finding_id"),
    # The trailing columns let a second filter be answered from the index.
    Index("findings_by_arrival", "received", "id", "severity"),
    Index("findings_by_project", "project", "received", "id", "severity", "pattern_id"),
    Index("findings_by_pattern", "pattern_id", "received", "id", "severity"),
    Index("findings_by_user", "user_name", "received", "id", "severity", "pattern_id"),
    Index("findings_by_tool", "tool", "received", "id", "severity"),
    Index("findings_by_host", "host", "received", "id", "severity"),
    Index("findings_by_run", "run", "time", "id"),
    Index("findings_by_trace", "trace_id"),
    Index("findings_by_group", "group_id", "severity", "id"),
    Index("findings_confirmed", "group_id", "severity", "id", sqlite_where=IS_CONFIRMED, postgresql_where=IS_CONFIRMED),
)

runs = _define_table(
    "runs",
    *_define_text_columns("run", "project"),
    *_define_text_columns("user_name"),  # The first user that the run reported.
    *_define_integer_columns("severity", "findings"),
    *_define_time_columns("first_call", "last_call", "last_seen"),
    *_define_text_columns("status", default="open"),
    *_define_text_columns("owner", default=""),
    *_define_integer_columns("is_urgent", default="0"),  # 0 if it is closed, and otherwise its severity plus 1.
    PrimaryKeyConstraint("run", "project"),
    Index("runs_by_urgency", "is_urgent", "last_seen", "severity"),
    Index("runs_by_arrival", "last_seen", "severity"),
    Index("runs_by_project", "project", "last_seen", "severity"),
    Index("runs_by_user", "user_name", "last_seen", "severity"),
)

notes = _define_table(
    "notes",
    _define_id_column(),
    *_define_text_columns("run", "project", "author", "text"),
    *_define_time_columns("time"),
    Index("notes_by_run", "run"),
)

# The calls around findings.
steps = _define_table(
    "steps",
    *_define_text_columns("key"),  # A hash of its project and its id.
    *_define_text_columns("run", "project", "user_name"),
    *_define_time_columns("time", "received"),
    *_define_text_columns("step"),  # JSON
    PrimaryKeyConstraint("key"),
    Index("steps_by_run", "run", "time"),
    Index("steps_by_arrival", "received"),
)

senders = _define_table(
    "senders",
    *_define_text_columns("key"),  # A hash of the three names.
    *_define_text_columns("project", "user_name", "host"),
    *_define_integer_columns("calls", "without_content"),
    *_define_time_columns("last_seen"),
    PrimaryKeyConstraint("key"),
    Index("senders_by_project", "project"),
    Index("senders_by_user", "user_name"),
)

# Pending and recently sent webhook notifications, per project and pattern.
notices = _define_table(
    "notices",
    *_define_text_columns("key"),
    *_define_time_columns("due"),
    *_define_integer_columns("waiting"),
    *_define_text_columns("body"),
    PrimaryKeyConstraint("key"),
)

entries = _define_table(
    "entries",
    _define_id_column(),
    *_define_text_columns("project", "kind"),
    *_define_text_columns("body"),  # A rules file's entry, in JSON.
    *_define_text_columns("match_key"),  # How a finding or a suppression names the entry.
    *_define_integer_columns("matches", default="0"),
    *_define_time_columns("last_match", nullable=True),
)

# For every rule and allow entry, wherever it is defined.
rule_matches = _define_table(
    "rule_matches",
    *_define_text_columns("match_key"),
    *_define_integer_columns("matches"),
    *_define_time_columns("last_match"),
    PrimaryKeyConstraint("match_key"),
)

audit = _define_table(
    "audit",
    _define_id_column(),
    *_define_time_columns("time"),
    *_define_text_columns("actor", "action", "project", "subject", "detail"),
    *_define_text_columns("earlier", default=""),  # The entry that an update replaced, in JSON.
    *_define_text_columns("entry", "address", default=""),
    Index("audit_by_subject", "subject", postgresql_using="hash"),  # A hash index has no limit on a value's length.
)

# The distinct names in the inventory. A search reads these first, since they are far fewer than the items.
inventory_names = _define_table(
    "inventory_names",
    _define_id_column(),
    *_define_text_columns("kind", "name"),
    *_define_text_columns("folded_name"),  # What a glob is compared with.
    UniqueConstraint("name", "kind"),
)

# What a pasted name is compared with.
inventory_keys = _define_table(
    "inventory_keys",
    *_define_text_columns("key"),
    Column("name_id", sa.BigInteger, sa.ForeignKey("inventory_names.id", ondelete="CASCADE"), nullable=False),
    PrimaryKeyConstraint("key", "name_id"),
    Index("inventory_keys_by_name", "name_id"),
)

inventory_items = _define_table(
    "inventory_items",
    _define_id_column(),
    Column("name_id", sa.BigInteger, sa.ForeignKey("inventory_names.id"), nullable=False),
    *_define_text_columns("kind", "project", "user_name"),
    *_define_time_columns("first_seen", "last_seen"),  # As reported by the sender.
    UniqueConstraint("name_id", "project", "user_name"),
    Index("inventory_items_by_last_use", "last_seen", "id", "name_id", "first_seen"),
    Index("inventory_items_by_first_use", "first_seen"),
    Index("inventory_items_by_kind", "kind", "last_seen", "id", "name_id", "first_seen"),
    Index("inventory_items_by_project", "project", "last_seen", "id", "name_id", "first_seen"),
    Index("inventory_items_by_user", "user_name"),
)

inventory_days = Table(
    "inventory_days",
    metadata,
    *_define_integer_columns("item_id", "day", "call_count"),
    *_define_text_columns("calls_by_run"),  # JSON
    *_define_time_columns("received"),  # When the row was added. Retention uses it.
    *_define_time_columns("loaded_until"),  # The last call that came from saved history, or 0.
    PrimaryKeyConstraint("item_id", "day"),
    Index("inventory_days_by_arrival", "received"),
    sqlite_with_rowid=False,  # An item's days are then adjacent in the file.
)

inventory_quotas = _define_table(
    "inventory_quotas",
    *_define_text_columns("project", "user_name", "scope"),
    *_define_integer_columns("day", "row_count", "is_exceeded"),
    PrimaryKeyConstraint("day", "project", "user_name", "scope"),
    Index("inventory_quotas_by_state", "is_exceeded"),
)

# The batches in each instance's last message, which it sends again if the reply was lost.
inventory_receipts = _define_table(
    "inventory_receipts",
    *_define_text_columns("instance_id", "batch_ids"),
    *_define_time_columns("received"),
    PrimaryKeyConstraint("instance_id"),
)
