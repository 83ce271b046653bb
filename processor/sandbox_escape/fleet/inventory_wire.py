"""The inventory's part of the fleet protocol: batches of daily aggregates."""

import secrets
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

from sandbox_escape.buffers.inventory_buffer import InventoryChanges
from sandbox_escape.fleet.wire import Name, sanitize_text
from sandbox_escape.inventory.usage import HASH_LIMIT, MAX_RUNS

ENTRIES_PER_BATCH = 50  # So that a batch of the longest names fits in its section of a message.
_MAX_SECONDS = 1 << 35

_Time = Annotated[float, Meta(ge=0, le=_MAX_SECONDS)]
_CallCount = Annotated[int, Meta(gt=-(1 << 31), lt=1 << 31)]
_RunHash = Annotated[int, Meta(ge=0, lt=HASH_LIMIT)]


class InventoryEntry(msgspec.Struct, frozen=True):
    """The uses of one item on one day, as in `Usage`."""

    kind: Name  # A console skips a kind that it does not know.
    name: Name
    project: Name
    user: Name
    first_seen: _Time
    last_seen: _Time
    call_count: _CallCount
    calls_by_run: Annotated[dict[_RunHash, _CallCount], Meta(max_length=MAX_RUNS)] = {}


class InventoryBatch(msgspec.Struct, frozen=True):
    id: Annotated[str, Meta(min_length=1, max_length=64)]  # Unchanged in a retry, which is then not counted again.
    entries: Annotated[list[InventoryEntry], Meta(max_length=ENTRIES_PER_BATCH)] = []
    # The project, the user and the kind of each quota that the instance found exceeded.
    exceeded_quotas: Annotated[list[tuple[Name, Name, Name]], Meta(max_length=ENTRIES_PER_BATCH)] = []


def split_into_batches(changes: InventoryChanges) -> Iterator[InventoryBatch]:
    entries = [
        InventoryEntry(key.kind, *_sanitize_names(*key[1:]), *msgspec.structs.astuple(usage.sample_runs()))
        for (key, _), usage in changes.usages.items()
    ]
    quotas = [_sanitize_names(*quota_key) for quota_key in changes.exceeded_quotas]
    for start in range(0, max(len(entries), len(quotas)), ENTRIES_PER_BATCH):
        end = start + ENTRIES_PER_BATCH
        yield InventoryBatch(secrets.token_hex(8), entries[start:end], quotas[start:end])


def decode_batch(raw_json: msgspec.Raw) -> InventoryBatch | None:
    try:
        return msgspec.json.decode(raw_json, type=InventoryBatch)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _sanitize_names(first: str, second: str, third: str) -> tuple[str, str, str]:
    return sanitize_text(first), sanitize_text(second), sanitize_text(third)
