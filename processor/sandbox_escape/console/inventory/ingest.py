"""Stores the daily usage of items."""

from collections.abc import Collection, Mapping

import msgspec
import sqlalchemy as sa

from sandbox_escape.buffers.inventory_buffer import InventoryChanges
from sandbox_escape.console.inventory.quotas import Quotas
from sandbox_escape.console.store.sql import (
    Db,
    Insert,
    Row,
    build_greatest,
    build_in_condition,
    build_least,
    define_upsert,
    execute_many,
    normalize_name,
    select_by_keys,
)
from sandbox_escape.console.store.tables import inventory_days, inventory_items, inventory_keys, inventory_names
from sandbox_escape.fleet.wire import sanitize_text
from sandbox_escape.inventory.search_terms import fold_name, list_item_keys
from sandbox_escape.inventory.usage import SECONDS_PER_DAY, DayKey, Usage
from sandbox_escape.model.inventory import Item, ItemKey
from sandbox_escape.model.scope import fold_email_case

_RUNS_DECODER = msgspec.json.Decoder(dict[int, int])


def store_inventory(db: Db, changes: InventoryChanges, now: float, *, is_history: bool = False) -> int:
    """With `is_history`, it is idempotent. Returns the number of usages that exceeded a quota."""
    if not changes:
        return 0
    usages = _normalize_usages(changes.usages, now)
    reported_quotas = [
        (_normalize(project), _normalize(fold_email_case(user)), kind)
        for project, user, kind in changes.exceeded_quotas
    ]
    quotas = Quotas(db, {key[2:] for key, _ in usages} | {quota[:2] for quota in reported_quotas}, now)
    quotas.mark_reported(reported_quotas)

    name_ids = _find_name_ids(db, {Item(key.kind, key.name) for key, _ in usages})
    item_ids = _find_item_ids(db, {key for key, _ in usages}, name_ids)
    day_keys = [(item_ids[key], day) for key, day in usages if key in item_ids]
    stored_rows = {(row.item_id, row.day): row for row in select_by_keys(db, inventory_days.primary_key, day_keys)}

    updated, emptied_keys, over_quota_count = dict[DayKey, Usage](), list[tuple[int, int]](), 0
    known_keys = set(item_ids)
    for (key, day), usage in usages.items():
        row = stored_rows.get((item_ids.get(key), day))
        total = Usage(usage.first_seen, usage.last_seen, *((row.call_count, decode_runs(row)) if row else ()))
        # A follower that was stopped reports the calls that were loaded as history meanwhile.
        may_be_counted = is_history or (row and usage.last_seen <= row.loaded_until and usage.call_count > 0)
        (total.add_history if may_be_counted else total.add_usage)(usage)
        if total.call_count <= 0:
            emptied_keys += [(row.item_id, day)] if row else []
        elif row or quotas.reserve_row(key.project, key.user, "" if key in known_keys else key.kind):
            updated[key, day] = total
            known_keys.add(key)
        else:
            over_quota_count += 1

    name_ids |= _insert_names(db, {Item(key.kind, key.name) for key, _ in updated} - name_ids.keys())
    _write_usages(db, updated, name_ids, now, is_history=is_history)
    _delete_days(db, emptied_keys)
    quotas.save(db)
    return over_quota_count


def decode_runs(row: Row) -> dict[int, int]:
    return _RUNS_DECODER.decode(row.calls_by_run)


def _normalize(name: str) -> str:
    return normalize_name(sanitize_text(name))


def _normalize_usages(usages: Mapping[DayKey, Usage], now: float) -> dict[DayKey, Usage]:
    """A time in the future would put its item first in every search."""
    normalized: dict[DayKey, Usage] = {}
    for (key, _), usage in usages.items():
        first_seen, last_seen = sorted((min(usage.first_seen, now), min(usage.last_seen, now)))
        day_key = (
            ItemKey(key.kind, *map(_normalize, (key.name, key.project, fold_email_case(key.user)))),
            int(first_seen // SECONDS_PER_DAY),
        )
        total = normalized.setdefault(day_key, Usage(first_seen, last_seen))
        total.add_usage(Usage(first_seen, last_seen, usage.call_count, usage.calls_by_run))
    return normalized


def _find_name_ids(db: Db, items: Collection[Item]) -> dict[Item, int]:
    condition = build_in_condition(db, inventory_names.c.name, {item.name for item in items})
    return {Item(row.kind, row.name): row.id for row in db.execute(inventory_names.select().where(condition))}


def _find_item_ids(db: Db, keys: Collection[ItemKey], name_ids: Mapping[Item, int]) -> dict[ItemKey, int]:
    keys_by_columns = {
        (name_id, key.project, key.user): key for key in keys if (name_id := name_ids.get(Item(key.kind, key.name)))
    }
    rows = select_by_keys(db, inventory_items.c["name_id", "project", "user_name"], keys_by_columns)
    return {keys_by_columns[row.name_id, row.project, row.user_name]: row.id for row in rows}


def _insert_names(db: Db, items: Collection[Item]) -> dict[Item, int]:
    if not items:
        return {}
    rows = ({"kind": kind, "name": name, "folded_name": fold_name(name)} for kind, name in items)
    execute_many(db, inventory_names.insert(), rows)
    name_ids = _find_name_ids(db, items)
    key_rows = ({"key": key, "name_id": name_ids[item]} for item in items for key in list_item_keys(*item))
    execute_many(db, inventory_keys.insert(), key_rows)
    return name_ids


def _write_usages(
    db: Db, usages: Mapping[DayKey, Usage], name_ids: Mapping[Item, int], now: float, *, is_history: bool
) -> None:
    periods: dict[ItemKey, tuple[float, float]] = {}
    for (key, _), usage in usages.items():
        first_seen, last_seen = periods.get(key, (usage.first_seen, usage.last_seen))
        periods[key] = min(first_seen, usage.first_seen), max(last_seen, usage.last_seen)
    item_rows = (
        {"name_id": name_ids[Item(kind, name)], "kind": kind, "project": project, "user_name": user}
        | {"first_seen": first_seen, "last_seen": last_seen}
        for (kind, name, project, user), (first_seen, last_seen) in periods.items()
    )
    item_ids = {(row.name_id, row.project, row.user_name): row.id for row in _upsert_items(db, item_rows)}
    day_rows = (
        {
            "item_id": item_ids[name_ids[Item(key.kind, key.name)], key.project, key.user],
            "day": day,
            "received": now,
            "loaded_until": usage.last_seen if is_history else 0,
            "call_count": usage.call_count,
            "calls_by_run": _encode_runs(usage),
        }
        for (key, day), usage in usages.items()
    )
    _upsert_days(db, day_rows)


def _encode_runs(usage: Usage) -> str:
    """A run that is not in the stored sample cannot be retracted from it."""
    runs = usage.sample_runs().calls_by_run
    return msgspec.json.encode({run_hash: count for run_hash, count in runs.items() if count > 0}).decode()


def _delete_days(db: Db, keys: Collection[tuple[int, int]]) -> None:
    """`keys` have an item's id and a day. An item goes with its last day."""
    if not keys:
        return
    is_day = (inventory_days.c.item_id == sa.bindparam("key_id")) & (inventory_days.c.day == sa.bindparam("key_day"))
    execute_many(db, inventory_days.delete().where(is_day), ({"key_id": key[0], "key_day": key[1]} for key in keys))
    delete_unused_items(db, {item_id for item_id, _ in keys})


def delete_unused_items(db: Db, item_ids: Collection[int]) -> None:
    """Deletes those of `item_ids` that have no day left, and then their names unless another item has them."""
    has_day = sa.exists().where(inventory_days.c.item_id == inventory_items.c.id)
    statement = inventory_items.delete().where(build_in_condition(db, inventory_items.c.id, item_ids), ~has_day)
    name_ids = set(db.scalars(statement.returning(inventory_items.c.name_id)))
    has_item = sa.exists().where(inventory_items.c.name_id == inventory_names.c.id)
    db.execute(inventory_names.delete().where(build_in_condition(db, inventory_names.c.id, name_ids), ~has_item))


@define_upsert(inventory_items)
def _upsert_items(insert: Insert) -> sa.Executable:
    updates = {
        "first_seen": build_least(inventory_items.c.first_seen, insert.excluded.first_seen),
        "last_seen": build_greatest(inventory_items.c.last_seen, insert.excluded.last_seen),
    }
    key_columns = inventory_items.c["name_id", "project", "user_name"]
    statement = insert.on_conflict_do_update(index_elements=list(key_columns), set_=updates)
    return statement.returning(inventory_items.c.id, *key_columns)


@define_upsert(inventory_days)
def _upsert_days(insert: Insert) -> sa.Executable:
    updates: dict[str, object] = {column: insert.excluded[column] for column in ("call_count", "calls_by_run")}
    updates |= {"loaded_until": build_greatest(inventory_days.c.loaded_until, insert.excluded.loaded_until)}
    return insert.on_conflict_do_update(index_elements=inventory_days.primary_key, set_=updates)
