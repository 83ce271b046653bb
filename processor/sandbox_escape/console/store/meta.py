"""Key-value metadata of the store."""

import sqlalchemy as sa

from sandbox_escape.console.store.sql import Db, Insert, define_upsert
from sandbox_escape.console.store.tables import meta


def get_value(db: Db, key: str) -> str:
    return db.scalar(sa.select(meta.c.value).where(meta.c.key == key)) or ""


def set_value(db: Db, key: str, value: str) -> None:
    _upsert_values(db, [{"key": key, "value": value}])


@define_upsert(meta)
def _upsert_values(insert: Insert) -> sa.Executable:
    return insert.on_conflict_do_update(index_elements=[meta.c.key], set_={"value": insert.excluded.value})
