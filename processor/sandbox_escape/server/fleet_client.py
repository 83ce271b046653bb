"""Sends reports to the fleet console, and applies the rules in its replies. It never delays a span."""

import asyncio
import secrets
import time
from collections import Counter
from contextlib import suppress
from logging import INFO, WARNING

import msgspec

from sandbox_escape.buffers.activity_buffer import Activity, ActivityBatch
from sandbox_escape.buffers.backoff import Backoff
from sandbox_escape.database import DatabaseError
from sandbox_escape.fleet import wire
from sandbox_escape.fleet.connection import ConsoleConnection, ConsoleError
from sandbox_escape.fleet.outbox import Outbox
from sandbox_escape.model.report import Report, Sender
from sandbox_escape.server.fleet_health import HealthTracker
from sandbox_escape.server.fleet_inventory import InventoryReporter
from sandbox_escape.server.fleet_rules import FleetRules
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.server.settings import FleetSettings, Settings
from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.monitor import Monitor

_BATCHING_DELAY_SECONDS = 0.2  # Findings that arrive within this delay share a request.
_INITIAL_RULES_TIMEOUT_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 3
_EXPIRY_WARNING_INTERVAL_SECONDS = 86400
_MAX_INT32 = (1 << 31) - 1


def _encode_sender_activity(sender: Sender, activity: Activity) -> wire.SenderCounts:
    project, user, host = (wire.sanitize_text(name) for name in sender)
    idle_seconds = max(int(time.time() - activity.last_seen), 0)
    values = (activity.call_count, activity.without_content_count, idle_seconds)
    return wire.SenderCounts(project, user, host, *(min(value, _MAX_INT32) for value in values))


class FleetClient:
    def __init__(self, fleet: FleetSettings, settings: Settings, live_rules: LiveRules, monitor: Monitor) -> None:
        self._monitor = monitor
        self._health_tracker = HealthTracker(settings, monitor.metrics, live_rules)
        self._rules = FleetRules(live_rules, settings.data_dir, monitor)
        try:
            self._outbox = Outbox(settings.data_dir)
        except DatabaseError as error:
            monitor.record_store_failure("outbox", f"{error}; findings for the console wait in memory")
            self._outbox = Outbox(None)
        self._suppression_counts: Counter[tuple[str, str]] = Counter()
        self._in_flight_suppressions: list[wire.SuppressionCount] = []
        self._in_flight_id = ""
        self._pending_activity = ActivityBatch()
        self._in_flight_activity = ActivityBatch()
        self._findings_added = asyncio.Event()
        self._is_failing = False
        self._next_expiry_warning_time = 0.0
        self._has_more_inventory = False
        self._connection = ConsoleConnection(fleet.url, fleet.token)
        self._inventory = (
            InventoryReporter(settings.data_dir, monitor) if settings.pipeline_config.collects_items else None
        )
        monitor.metrics.fleet_pending_findings.readers[()] = lambda: len(self._outbox)
        for reason in ("outbox_full", "unreadable", "outside_limits"):
            monitor.metrics.fleet_dropped.add(self._outbox.drop_counts[reason], reason)

    @property
    def unsaved_count(self) -> int:
        return self._outbox.unsaved_count

    async def open(self) -> None:
        """Waits briefly for the console's rules, so that a new pod's first spans are scanned with them."""
        await self._rules.load_cached_rules()
        with suppress(TimeoutError):
            async with asyncio.timeout(_INITIAL_RULES_TIMEOUT_SECONDS):
                await self._send_report()

    def record_report(self, report: Report) -> None:
        self._health_tracker.record_report(report)
        self._pending_activity.add_report(report)
        if self._inventory:
            self._inventory.record_report(report)
        for record in report.list_records():
            if not self._outbox.add_record(record):
                self._count_dropped(1, "outbox_full")
            self._findings_added.set()
        for call in report.flagged:
            for allow_rule in call.scan.suppressed:
                key = (wire.sanitize_text(call.project), wire.shorten_allow_key(allow_rule.key))
                if key in self._suppression_counts or len(self._suppression_counts) < wire.MAX_SUPPRESSIONS:
                    self._suppression_counts[key] += 1

    async def report_periodically(self) -> None:
        backoff = Backoff(0.5, 2 * wire.REPORT_INTERVAL_SECONDS)
        while True:
            self._findings_added.clear()
            if not await self._send_report():
                await asyncio.sleep(backoff.get_next_delay())
                continue
            backoff.reset_delay()
            if len(self._outbox) < wire.MAX_RECORDS and not self._has_more_inventory:
                # A busy instance always has pending call counts. They are urgent only if they exceed one message.
                has_urgent_data = (
                    self._outbox or self._pending_activity.steps or len(self._pending_activity.senders) > wire.MAX_STEPS
                )
                with suppress(TimeoutError):
                    async with asyncio.timeout(0 if has_urgent_data else wire.REPORT_INTERVAL_SECONDS):
                        await self._findings_added.wait()
                await asyncio.sleep(_BATCHING_DELAY_SECONDS)

    async def close(self) -> None:
        await self.save_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS):
                while await self._send_report(is_stopping=True):
                    if not (
                        self._outbox or self._suppression_counts or self._pending_activity or self._has_more_inventory
                    ):
                        break
        await self.save_all()
        if self._outbox and not self.unsaved_count:
            log(INFO, "findings for the console stay on disk for the next start", findings=len(self._outbox))
        await self._connection.aclose()
        self._outbox.close()
        if self._inventory:
            self._inventory.close()

    async def save_all(self) -> bool:
        """Unlike `save`, it includes the inventory, for which no request waits."""
        are_findings_saved = await self.save()
        return (not self._inventory or await self._inventory.save()) and are_findings_saved

    async def save(self) -> bool:
        try:
            await self._outbox.save()
        except DatabaseError as error:
            self._monitor.record_store_failure("outbox", str(error))
            return False
        return self._outbox.is_durable or not self.unsaved_count

    async def _send_report(self, *, is_stopping: bool = False) -> bool:
        inventory = await self._inventory.peek_batches() if self._inventory else {}
        batch = self._outbox.peek_batch(wire.MAX_RECORDS, wire.MAX_SECTION_BYTES)
        try:
            reply = await self._connection.post_message(self._build_message(batch, inventory, is_stopping=is_stopping))
        except ConsoleError as error:
            self._is_failing = True
            self._monitor.metrics.fleet_failures.add()
            self._monitor.log_problem(WARNING, "the console takes no reports; findings wait for it", cause=str(error))
            return False
        if self._is_failing:
            log(INFO, "the console takes reports again")
        self._is_failing = False
        self._in_flight_suppressions = []
        self._in_flight_activity = ActivityBatch()
        self._outbox.remove_records(batch)
        if self._inventory:
            self._has_more_inventory = self._inventory.handle_receipt(inventory, reply.inventory)
        self._log_reply_problems(reply)
        if not is_stopping:
            await self._rules.handle_reply(reply)
        return True

    def _build_message(
        self, batch: dict[int, bytes], inventory: dict[int, bytes], *, is_stopping: bool
    ) -> wire.Message:
        if not (self._in_flight_suppressions or self._in_flight_activity):
            self._in_flight_suppressions = self._pop_suppressions()
            self._in_flight_id = secrets.token_hex(8)
            self._in_flight_activity = self._pending_activity.pop_batch(wire.MAX_STEPS)
        activity_batch = self._in_flight_activity
        health = self._health_tracker.build_health(
            rules_version=self._rules.version,
            rules_error=self._rules.error,
            pending_finding_count=len(self._outbox) - len(batch),
            inventory_dropped_count=self._inventory.dropped_count if self._inventory else 0,
            is_stopping=is_stopping,
        )
        return wire.Message(
            version=1,
            instance=self._outbox.instance_id,
            health=health,
            records=[msgspec.Raw(body) for body in batch.values()],
            suppressions=self._in_flight_suppressions,
            suppressions_id=self._in_flight_id,
            senders=[_encode_sender_activity(sender, activity) for sender, activity in activity_batch.senders.items()],
            steps=[msgspec.Raw(wire.encode_step(step)) for step in activity_batch.steps.values()],
            inventory=list(map(msgspec.Raw, inventory.values())),
        )

    def _pop_suppressions(self) -> list[wire.SuppressionCount]:
        suppressions = []
        remaining_bytes = wire.MAX_SECTION_BYTES
        while self._suppression_counts and remaining_bytes > 0:
            (project, key), count = self._suppression_counts.popitem()
            suppressions.append(wire.SuppressionCount(project, key, min(count, _MAX_INT32)))
            remaining_bytes -= len(msgspec.json.encode(suppressions[-1]))
        return suppressions

    def _log_reply_problems(self, reply: wire.Reply) -> None:
        token = reply.token
        if reply.unreadable > reply.outside_limits:
            self._count_dropped(reply.unreadable - reply.outside_limits, "unreadable")
        if token and reply.outside_limits:
            self._count_dropped(reply.outside_limits, "outside_limits", token=token.name, limits=token.limits)
        if token and token.expires_soon and time.monotonic() >= self._next_expiry_warning_time:
            self._next_expiry_warning_time = time.monotonic() + _EXPIRY_WARNING_INTERVAL_SECONDS
            log(
                WARNING,
                "the token for the console expires soon; ask for a new one",
                token=token.name,
                expires=token.expires,
            )

    def _count_dropped(self, finding_count: int, reason: str, **fields: object) -> None:
        self._outbox.drop_counts[reason] += finding_count
        self._monitor.metrics.fleet_dropped.add(finding_count, reason)
        self._monitor.log_problem(WARNING, "the console misses findings", reason=reason, **fields)
