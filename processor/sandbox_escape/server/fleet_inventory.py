"""Supplies the inventory's part of each report to the fleet console. A failure here never holds up findings."""

from logging import WARNING
from pathlib import Path

from sandbox_escape.database import DatabaseError
from sandbox_escape.fleet.inventory_outbox import InventoryOutbox
from sandbox_escape.fleet.wire import MAX_INVENTORY_BATCHES, MAX_SECTION_BYTES, InventoryReceipt
from sandbox_escape.model.report import Report
from sandbox_escape.telemetry.monitor import Monitor


class InventoryReporter:
    def __init__(self, data_directory: Path | None, monitor: Monitor) -> None:
        self._monitor = monitor
        self._refused_count = 0
        try:
            self._outbox = InventoryOutbox(data_directory)
        except DatabaseError as error:
            monitor.record_store_failure("outbox", f"{error}; inventory items wait in memory")
            self._outbox = InventoryOutbox(None)

    @property
    def dropped_count(self) -> int:
        return self._outbox.dropped_count + self._refused_count

    def record_report(self, report: Report) -> None:
        earlier_count = self._outbox.dropped_count
        self._outbox.add_uses(report.item_uses)
        if self._outbox.dropped_count > earlier_count:
            self._monitor.log_problem(WARNING, "the console misses inventory items", reason="outbox_full")

    async def save(self) -> bool:
        try:
            await self._outbox.save()
        except DatabaseError as error:
            self._monitor.record_store_failure("outbox", str(error))
            return False
        return True

    async def peek_batches(self) -> dict[int, bytes]:
        try:
            return await self._outbox.peek_batches()
        except DatabaseError as error:
            self._monitor.record_store_failure("outbox", str(error))
            return {}

    def handle_receipt(self, batches: dict[int, bytes], receipt: InventoryReceipt | None) -> bool:
        """Returns True if the next batches should follow at once."""
        if not batches:
            return False
        if receipt is None:
            self._monitor.log_problem(WARNING, "the console's release has no inventory; items wait for its upgrade")
            return False
        self._outbox.acknowledge_batches(batches)
        if receipt.refused:
            self._refused_count += receipt.refused
            self._monitor.log_problem(
                WARNING, "the console misses inventory items", reason="outside the token's limits"
            )
        return len(batches) == MAX_INVENTORY_BATCHES or sum(map(len, batches.values())) > MAX_SECTION_BYTES / 2

    def close(self) -> None:
        self._outbox.close()
