"""The route for instances: it stores a report and responds with the rules."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, compress
from logging import WARNING
from typing import NamedTuple

import msgspec
from aiohttp import web

from sandbox_escape.buffers.activity_buffer import ActivityBatch
from sandbox_escape.console.auth.roles import AccessScope, Permission, Principal
from sandbox_escape.console.findings import activity_store
from sandbox_escape.console.findings.ingest import Suppressions
from sandbox_escape.console.findings.recorder import Observer, Recorder
from sandbox_escape.console.fleet.instance_reports import ReceivedReport, record_reports
from sandbox_escape.console.fleet.limits import (
    add_permitted_activity,
    filter_records,
    filter_suppressions,
    get_default_user,
    resolve_id_collisions,
)
from sandbox_escape.console.inventory.reports import store_reported_inventory
from sandbox_escape.console.rules import entries
from sandbox_escape.console.rules.scope_filter import narrow_rule_set
from sandbox_escape.console.store.store import Db, Store
from sandbox_escape.database import DatabaseError
from sandbox_escape.fleet import wire
from sandbox_escape.fleet.inventory_wire import ENTRIES_PER_BATCH
from sandbox_escape.fleet.rule_keys import ADDED_KEYS, select_readable_entries
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import RuleSet

MAX_MERGED_RECORDS = 2000  # Keeps a transaction short, since edits of the rules wait for it.


class _RecordSource(NamedTuple):
    token_name: str | None  # None for any unlimited token.
    is_history: bool


@dataclass(eq=False, slots=True)
class _PendingReport:
    message: wire.Message
    records: list[FindingRecord]
    refused_records: list[FindingRecord]  # Outside the token's limits.
    principal: Principal
    reply: wire.Reply | None = None
    error: DatabaseError | None = None

    @property
    def access_scope(self) -> AccessScope:
        return self.principal.get_access_scope(Permission.REPORT)

    @property
    def row_count(self) -> int:
        """An upper bound."""
        return len(self.records) + len(self.message.inventory) * ENTRIES_PER_BATCH


class ReportHandler:
    def __init__(self, store: Store, observer: Observer, recorder: Recorder) -> None:
        self._store = store
        self._observer = observer
        self._recorder = recorder
        self._write_lock = asyncio.Lock()
        self._pending: list[_PendingReport] = []

    async def handle_report(self, request: web.Request, principal: Principal) -> web.Response:
        """Responds only after the findings are stored. Until then the instance retains them and retries."""
        body = await request.clone(client_max_size=wire.MAX_MESSAGE_BYTES).read()
        try:
            message = msgspec.json.decode(body, type=wire.Message)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FieldError((), f"this is not a report of version 1: {error}") from None
        if "\0" in message.instance:
            raise FieldError(("instance",), "must not hold NUL")
        sent_records = [record for raw_record in message.records if (record := wire.decode_record(raw_record))]
        records, refused = filter_records(principal, sent_records), list[FindingRecord]()
        if len(records) < len(sent_records):
            refused = [record for record in sent_records if not filter_records(principal, [record])]
            log_fields = {"token": principal.name, "project": refused[0].project, "user": refused[0].user}
            self._observer.log_problem(WARNING, "findings outside a token's limits were left out", **log_fields)
        try:
            reply = await self._process_report(_PendingReport(message, records, refused, principal))
        except DatabaseError as error:
            self._observer.record_store_failure("console", str(error))
            # The cause is not disclosed to instances.
            raise DatabaseError("the console's storage failed") from None
        if reply.unreadable:
            self._observer.record_console_skipped(reply.unreadable)
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    async def _process_report(self, pending_report: _PendingReport) -> wire.Reply:
        """Concurrent reports share one transaction, whose cost is mostly its round trips and its commit."""
        self._pending.append(pending_report)
        async with self._write_lock:
            while not (pending_report.reply or pending_report.error):
                batch = self._take_pending() if pending_report in self._pending else [pending_report]
                try:
                    await self._persist_reports(batch)
                except DatabaseError as error:
                    # Otherwise each would wait for its own failure.
                    for failed_report in (*batch, *self._pending):
                        failed_report.error = error
                    self._pending.clear()
        if pending_report.reply:
            return pending_report.reply
        raise DatabaseError(pending_report.error)

    def _take_pending(self) -> list[_PendingReport]:
        totals = accumulate(pending_report.row_count for pending_report in self._pending)
        report_count = max(1, sum(total <= MAX_MERGED_RECORDS for total in totals))
        batch, self._pending = self._pending[:report_count], self._pending[report_count:]
        return batch

    async def _persist_reports(self, pending_reports: Sequence[_PendingReport]) -> None:
        replies = await self._store.run_write(_store_reports, self._recorder, pending_reports, time.time())
        for pending_report, reply in zip(pending_reports, replies, strict=True):
            pending_report.reply = reply


def _store_reports(
    db: Db, recorder: Recorder, pending_reports: Sequence[_PendingReport], now: float
) -> list[wire.Reply]:
    all_rules = entries.build_rule_set(entries.load_entries(db))

    @cache
    def get_rules_and_version(
        access_scope: AccessScope, known_keys: tuple[str, ...] = ADDED_KEYS
    ) -> tuple[RuleSet, str]:
        rules = select_readable_entries(narrow_rule_set(all_rules, access_scope), known_keys)
        return rules, wire.compute_rules_version(rules, get_default_user(access_scope))

    suppressions: Counter[tuple[str, str]] = Counter()
    records_by_source: dict[_RecordSource, list[FindingRecord]] = defaultdict(list)
    activity = ActivityBatch(max_senders=math.inf)  # Each message has its own limit.
    received_reports = {
        pending_report: ReceivedReport(
            pending_report.message,
            pending_report.principal,
            get_rules_and_version(pending_report.access_scope)[1],
            next(iter(pending_report.refused_records), None),
        )
        for pending_report in pending_reports
        if not pending_report.message.is_history
    }
    new_reports = set(compress(received_reports, record_reports(db, list(received_reports.values()), now)))
    for pending_report in pending_reports:
        access_scope, is_history = pending_report.access_scope, pending_report.message.is_history
        is_new = pending_report in new_reports
        add_permitted_activity(activity, access_scope, pending_report.message, now, is_repeat=not is_new)
        if is_new:
            suppressions += filter_suppressions(access_scope, all_rules, pending_report.message.suppressions)
        token_name = None if access_scope.is_unlimited else pending_report.principal.name
        records_by_source[_RecordSource(token_name, is_history)] += pending_report.records
    rejected_ids = _store_records(db, recorder, records_by_source, suppressions, now)
    activity_store.store_activity(db, activity, now)
    replies = []
    for pending_report in pending_reports:
        health, access_scope = pending_report.message.health, pending_report.access_scope
        rules, version = get_rules_and_version(access_scope, health.rule_keys)
        stored_count = sum(id(record) not in rejected_ids for record in pending_report.records)
        dropped_count = len(pending_report.message.records) - stored_count
        rules_payload = None if health.rules_version == version else msgspec.to_builtins(rules)
        replies.append(
            wire.Reply(
                version=1,
                rules_version=version,
                rules=rules_payload,
                unreadable=dropped_count,
                outside_limits=len(pending_report.refused_records),
                token=_describe_token(pending_report.principal),
                default_user=get_default_user(access_scope),
                inventory=store_reported_inventory(db, pending_report.message, pending_report.principal, now),
            )
        )
    return replies


def _describe_token(principal: Principal) -> wire.TokenNotice | None:
    if not (token := principal.token):
        return None
    return wire.TokenNotice(token.name, str(principal.grants[0]), token.expires, token.expires_soon)


def _store_records(
    db: Db,
    recorder: Recorder,
    batches: Mapping[_RecordSource, list[FindingRecord]],
    suppressions: Suppressions,
    now: float,
) -> set[int]:
    """Stores `batches` in sequence, so that id collisions with earlier batches are resolved.

    Returns the `id()` of each rejected record.
    """
    rejected_ids: set[int] = set()
    for source, records in batches.items():
        resolved_records = resolve_id_collisions(db, records)
        failed = recorder.persist_findings(db, resolved_records, suppressions, now, is_history=source.is_history)
        failed_ids = set(map(id, failed))
        rejected_ids.update(
            id(original)
            for original, resolved in zip(records, resolved_records, strict=True)
            if id(resolved) in failed_ids
        )
        suppressions = {}
    return rejected_ids
