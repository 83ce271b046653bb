import asyncio
import json

import pytest

from sandbox_escape.buffers.inventory_buffer import InventoryBuffer
from sandbox_escape.fleet.inventory_outbox import InventoryOutbox
from sandbox_escape.inventory.usage import MAX_NEW_NAMES, MAX_RUNS, add_uses, count_runs
from sandbox_escape.model.inventory import Item, ItemKind, ItemUse


def build_use(name="a.example", user="ann", run="r", kind=ItemKind.HOST):
    return ItemUse((Item(kind, name),), "shop", user, run, 10**18)


def build_usage(run_numbers):
    add_uses(usages := {}, (build_use(run=str(number)) for number in run_numbers), 0)
    (usage,) = usages.values()
    return usage.sample_runs()


def test_history_adds_only_the_calls_that_are_not_counted_yet():
    stored = build_usage([1, 1, 2])
    for _ in range(2):
        stored.add_history(build_usage([1, 1, 1, 3]))
        assert (stored.call_count, count_runs([stored.calls_by_run])) == (5, 3)


def test_history_with_more_runs_than_the_sample_is_idempotent():
    stored = build_usage([0])
    for _ in range(2):
        stored.add_history(build_usage(range(10 * MAX_RUNS)))
        stored = stored.sample_runs()
        assert stored.call_count == 10 * MAX_RUNS


def test_runs_are_distinct_across_days():
    assert count_runs([build_usage(range(start, start + 200)).calls_by_run for start in (0, 100)]) == 300
    samples = [build_usage(range(start, start + 4000)).calls_by_run for start in (0, 2000)]
    assert count_runs(samples) == pytest.approx(6000, rel=0.15)


def test_the_buffer_limits_each_sender_and_kind_apart():
    buffer = InventoryBuffer()
    buffer.add_uses([build_use(f"{index}.example") for index in range(MAX_NEW_NAMES + 5)], 0)
    assert len(buffer.pop_changes().usages) == MAX_NEW_NAMES
    uses = [build_use("0.example"), build_use("new"), build_use("new", "bob"), build_use("new", kind=ItemKind.PACKAGE)]
    buffer.add_uses(uses, 0)
    changes = buffer.pop_changes()
    assert (len(changes.usages), changes.exceeded_quotas) == (3, {("shop", "ann", ItemKind.HOST)})


def test_a_full_outbox_aggregates_in_memory_until_batches_are_acknowledged(tmp_path):
    async def count_delivered_calls():
        outbox, call_count = InventoryOutbox(tmp_path, capacity=20_000), 0
        for _ in range(300):
            outbox.add_uses([build_use()])
            await outbox.save()
        batch_count = 0
        while batches := await outbox.peek_batches():
            call_count += sum(entry["call_count"] for body in batches.values() for entry in json.loads(body)["entries"])
            batch_count += len(batches)
            outbox.acknowledge_batches(batches)
        outbox.close()
        return call_count, batch_count

    call_count, batch_count = asyncio.run(count_delivered_calls())
    assert batch_count < call_count == 300
