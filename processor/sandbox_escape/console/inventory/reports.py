"""Stores the inventory batches of an instance's message: each once, and within its token's limits."""

import json

import sqlalchemy as sa

from sandbox_escape.buffers.inventory_buffer import InventoryChanges
from sandbox_escape.console.auth.roles import AccessScope, Permission, Principal
from sandbox_escape.console.fleet.instance_reports import qualify_instance_id
from sandbox_escape.console.fleet.limits import get_default_user
from sandbox_escape.console.inventory.ingest import store_inventory
from sandbox_escape.console.store.sql import Db, Insert, define_upsert
from sandbox_escape.console.store.tables import inventory_receipts
from sandbox_escape.fleet import wire
from sandbox_escape.fleet.inventory_wire import InventoryBatch, decode_batch
from sandbox_escape.inventory.usage import SECONDS_PER_DAY, Usage
from sandbox_escape.model.inventory import ItemKey, ItemKind

_KINDS = {kind.value: kind for kind in ItemKind}


def store_reported_inventory(
    db: Db, message: wire.Message, principal: Principal, now: float
) -> wire.InventoryReceipt | None:
    """Returns None if `message` needs no receipt."""
    if not message.inventory:
        return wire.InventoryReceipt() if message.is_history else None
    batches = {batch.id: batch for batch in map(decode_batch, message.inventory) if batch}
    refused_count = len(message.inventory) - len(batches)
    if not message.is_history:
        for batch_id in _replace_receipt(db, qualify_instance_id(message.instance, principal), list(batches), now):
            batches.pop(batch_id, None)
    changes, access_scope = InventoryChanges(), principal.get_access_scope(Permission.REPORT)
    for batch in batches.values():
        refused_count += _add_permitted_changes(changes, batch, access_scope)
    over_quota_count = store_inventory(db, changes, now, is_history=message.is_history)
    return wire.InventoryReceipt(refused_count, over_quota_count)


def _replace_receipt(db: Db, instance_id: str, batch_ids: list[str], now: float) -> list[str]:
    """Returns the ids of the batches in the instance's previous message."""
    previous_json = db.scalar(sa.select(inventory_receipts.c.batch_ids).filter_by(instance_id=instance_id))
    _upsert_receipts(db, [{"instance_id": instance_id, "batch_ids": json.dumps(batch_ids), "received": now}])
    return list(json.loads(previous_json or "[]"))


def _add_permitted_changes(changes: InventoryChanges, batch: InventoryBatch, access_scope: AccessScope) -> int:
    """Returns the number of entries that are refused."""
    default_user, refused_count = get_default_user(access_scope), 0
    for entry in batch.entries:
        kind, user = _KINDS.get(entry.kind), entry.user or default_user
        # Only a call without a user is ever retracted, so that no token can erase what a user did.
        if not (kind and entry.name and access_scope.can_access(entry.project, user)) or (
            user and entry.call_count < 0
        ):
            refused_count += 1
            continue
        day_key = ItemKey(kind, entry.name, entry.project, user), int(entry.first_seen // SECONDS_PER_DAY)
        usage = changes.usages.setdefault(day_key, Usage(entry.first_seen, entry.last_seen))
        usage.add_usage(Usage(entry.first_seen, entry.last_seen, entry.call_count, entry.calls_by_run))
    for project, user, kind_name in batch.exceeded_quotas:
        if kind_name in _KINDS and access_scope.can_access(project, user or default_user):
            changes.exceeded_quotas.add((project, user or default_user, _KINDS[kind_name]))
    return refused_count


@define_upsert(inventory_receipts)
def _upsert_receipts(insert: Insert) -> sa.Executable:
    updates = {column: insert.excluded[column] for column in ("batch_ids", "received")}
    return insert.on_conflict_do_update(index_elements=inventory_receipts.primary_key, set_=updates)
