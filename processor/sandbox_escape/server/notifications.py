"""Opens the notification queue of `serve`, and subscribes it to high and critical findings."""

from functools import partial
from logging import INFO
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_escape.database import DatabaseError
from sandbox_escape.fleet.wire import sanitize_record
from sandbox_escape.model.report import Report
from sandbox_escape.notify.queue import NotificationQueue
from sandbox_escape.notify.webhook import Webhook
from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.monitor import Monitor

if TYPE_CHECKING:
    from sandbox_escape.console.store.store import Store


async def open_notification_queue(
    directory: Path | None, webhook: Webhook, console_store: "Store | None", monitor: Monitor
) -> NotificationQueue:
    """A file that cannot be opened is left unchanged, and does not stop the forwarding of spans."""
    on_error = partial(monitor.record_store_failure, "notifications")
    try:
        queue = NotificationQueue(directory, webhook.digest_seconds, on_error)
    except DatabaseError as error:
        on_error(f"{error}; notifications wait in memory")
        queue, console_store = NotificationQueue(None, webhook.digest_seconds, on_error), None
    if console_store:
        try:
            await _migrate_from_console(console_store, queue)
        except DatabaseError as error:
            on_error(str(error))
    if queue.pending_count:
        log(INFO, "resuming the notifications on disk", findings=queue.pending_count)
    monitor.subscribers.append(partial(_add_findings, queue))
    return queue


def _add_findings(queue: NotificationQueue, report: Report) -> None:
    for record in report.list_records():
        if record.finding.severity.pages:
            queue.add_record(sanitize_record(record))


async def _migrate_from_console(store: "Store", queue: NotificationQueue) -> None:
    """Up to release 0.2.0, `serve --admin-listen` kept its notifications in the console's store."""
    from sandbox_escape.console.findings import notification_store

    if groups := await store.run_read(notification_store.list_groups):
        queue.add_groups(groups)
        if await queue.save():
            await store.run_write(notification_store.delete_groups)
