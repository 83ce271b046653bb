"""Searches the inventory, and says what it may lack."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.auth.scope_filter import build_scope_conditions, build_user_conditions
from sandbox_escape.console.findings.search import MAX_COUNTED, build_name_conditions, to_seconds
from sandbox_escape.console.inventory.coverage import list_instance_gaps
from sandbox_escape.console.inventory.ingest import decode_runs
from sandbox_escape.console.inventory.quotas import list_exceeded_quotas
from sandbox_escape.console.response_models import Inventory, InventoryItem, format_timestamp
from sandbox_escape.console.store.sql import Condition, Db, Row, Select, build_glob_condition, build_in_condition
from sandbox_escape.console.store.store import Page
from sandbox_escape.console.store.tables import inventory_days, inventory_items, inventory_keys, inventory_names
from sandbox_escape.inventory.search_terms import NameSearch, SearchError, parse_globs, parse_pasted_names
from sandbox_escape.inventory.usage import SECONDS_PER_DAY, count_runs
from sandbox_escape.model.inventory import ItemKind
from sandbox_escape.rules.errors import FieldError

MAX_CHARTED_ITEMS = 500
_MAX_LOOKED_UP_NAMES = 3000


class InventoryFilter(msgspec.Struct, frozen=True):
    kind: ItemKind | None = None
    name: str | None = None  # A glob.
    search: str | None = None  # A list of names, as an advisory spells them.
    project: str | None = None
    user: str | None = None
    since: datetime | None = None
    first_seen_since: datetime | None = None


def search_inventory(db: Db, access_scope: AccessScope, filters: InventoryFilter, page: Page, now: float) -> Inventory:
    """Returns the most recently used items first."""
    page_end = page.offset + page.limit
    item_ids, is_total_exact = _find_item_ids(db, access_scope, filters, page_end + 1)
    first_day = int(to_seconds(filters.since) // SECONDS_PER_DAY) if filters.since else 0
    return Inventory(
        _load_items(db, item_ids[page.offset : page_end], first_day),
        len(item_ids),
        page_end if page_end < len(item_ids) else None,
        total_is_exact=is_total_exact,
        calls_by_day=_sum_calls_by_day(db, item_ids[:MAX_CHARTED_ITEMS], first_day),
        instance_gaps=list_instance_gaps(db, access_scope, now),
        exceeded_quotas=list_exceeded_quotas(db, access_scope),
    )


def _find_item_ids(
    db: Db, access_scope: AccessScope, filters: InventoryFilter, min_count: int
) -> tuple[list[int], bool]:
    """Returns the first `min_count` ids or more, and whether those are all."""
    items = inventory_items.c
    conditions = build_name_conditions(inventory_items, kind=filters.kind, project=filters.project)
    conditions += build_user_conditions(db, inventory_items, filters.user)
    conditions += build_scope_conditions(db, access_scope, inventory_items)
    for column, time_limit in ((items.last_seen, filters.since), (items.first_seen, filters.first_seen_since)):
        if time_limit:
            conditions.append(column >= to_seconds(time_limit))
    query = sa.select(items.last_seen, items.id).where(*conditions)
    name_queries = [_select_name_ids(db, search) for search in _parse_searches(filters)]
    unindexed_name_id = items.name_id + 0  # Keeps the planner from the names' index.
    name_conditions: list[Condition] = [unindexed_name_id.in_(name_query) for name_query in name_queries]
    # A few names are looked up in their index. With many, reading in the order of time ends sooner.
    if (
        name_queries
        and len(name_ids := db.scalars(name_queries[0].limit(_MAX_LOOKED_UP_NAMES)).all()) < _MAX_LOOKED_UP_NAMES
    ):
        by_name = query.where(build_in_condition(db, items.name_id, name_ids), *name_conditions[1:])
        if len(rows := db.execute(by_name.limit(MAX_COUNTED)).all()) < MAX_COUNTED:
            return [item_id for _, item_id in sorted(map(tuple, rows), reverse=True)], True
        name_conditions[0] = build_in_condition(db, unindexed_name_id, name_ids)
    max_count = max(min_count, MAX_COUNTED)
    by_time = query.where(*name_conditions)
    ordered = by_time.with_only_columns(items.id).order_by(items.last_seen.desc(), items.id.desc())
    item_ids = list(db.scalars(ordered.limit(max_count)))
    return item_ids, len(item_ids) < max_count


def _parse_searches(filters: InventoryFilter) -> list[NameSearch]:
    searches = []
    for field, text, parse in (
        ("name", filters.name, lambda glob: parse_globs([glob])),
        ("search", filters.search, parse_pasted_names),
    ):
        try:
            searches += [parse(text)] if text else []
        except SearchError as error:
            raise FieldError((field,), str(error)) from None
    return searches


def _select_name_ids(db: Db, search: NameSearch) -> "Select | sa.CompoundSelect[tuple[int]]":
    by_key = sa.select(inventory_keys.c.name_id).where(build_in_condition(db, inventory_keys.c.key, search.keys))
    if not search.globs:
        return by_key
    matches_glob = sa.or_(*(build_glob_condition(db, inventory_names.c.folded_name, glob) for glob in search.globs))
    by_glob = sa.select(inventory_names.c.id).where(matches_glob)
    return sa.union_all(by_key, by_glob) if search.keys else by_glob


def _load_items(db: Db, item_ids: Sequence[int], first_day: int) -> list[InventoryItem]:
    days_by_item: dict[int, list[Row]] = defaultdict(list)
    for day_row in db.execute(inventory_days.select().where(*_build_day_conditions(db, item_ids, first_day))):
        days_by_item[day_row.item_id].append(day_row)
    query = sa.select(inventory_items, inventory_names.c.name).join_from(inventory_items, inventory_names)
    rows = {row.id: row for row in db.execute(query.where(build_in_condition(db, inventory_items.c.id, item_ids)))}
    return [_build_item(rows[item_id], days_by_item[item_id]) for item_id in item_ids]


def _build_item(row: Row, day_rows: Sequence[Row]) -> InventoryItem:
    return InventoryItem(
        kind=ItemKind(row.kind),
        name=row.name,
        project=row.project,
        user=row.user_name,
        first_seen=format_timestamp(row.first_seen),
        last_seen=format_timestamp(row.last_seen),
        call_count=sum(day_row.call_count for day_row in day_rows),
        run_count=count_runs(list(map(decode_runs, day_rows))),
    )


def _sum_calls_by_day(db: Db, item_ids: Sequence[int], first_day: int) -> dict[str, int]:
    day = inventory_days.c.day
    query = sa.select(day, sa.func.sum(inventory_days.c.call_count)).where(
        *_build_day_conditions(db, item_ids, first_day)
    )
    rows = db.execute(query.group_by(day).order_by(day))
    return {format_timestamp(day_number * SECONDS_PER_DAY)[:10]: int(call_count) for day_number, call_count in rows}


def _build_day_conditions(db: Db, item_ids: Sequence[int], first_day: int) -> list[Condition]:
    return [build_in_condition(db, inventory_days.c.item_id, item_ids), inventory_days.c.day >= first_day]
