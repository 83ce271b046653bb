"""Posts notifications to a webhook, one message at a time."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from sandbox_escape.buffers.backoff import Backoff
from sandbox_escape.notify.channels import open_channel
from sandbox_escape.notify.message import LinkFunction, truncate_to_message_limits
from sandbox_escape.notify.outbox import Notification
from sandbox_escape.notify.webhook import Webhook

_POST_INTERVAL_SECONDS = 1  # Slack accepts one message per second.
_MAX_BACKOFF_SECONDS = 30
_FLUSH_TIMEOUT_SECONDS = 3
_POLL_SECONDS = 0.25


class NotificationSource(Protocol):
    """A process's own queue, or the one in a fleet console's store."""

    @property
    def pending_count(self) -> int: ...

    async def list_due_notifications(self, *, is_stopping: bool) -> list[Notification]: ...

    async def mark_sent(self, notifications: Sequence[Notification], delay_seconds: float) -> None:
        """Records that the webhook accepted `notifications`. No replica may post for `delay_seconds`."""

    async def mark_failed(self, rejected: Sequence[Notification], delay_seconds: float) -> None:
        """`rejected` is empty if the failure is transient, and so not caused by the message."""


class Observer(Protocol):
    """Implemented by `Monitor`."""

    def register_pending_gauge(self, get_pending_count: Callable[[], int]) -> None: ...
    def record_notified_findings(self, finding_count: int) -> None: ...
    def record_notification_failure(self, detail: str) -> None: ...


class Notifier:
    """Run `run` as a task. To stop, cancel the task and await `close`."""

    def __init__(
        self, source: NotificationSource, webhook: Webhook, build_link: LinkFunction, observer: Observer
    ) -> None:
        observer.register_pending_gauge(lambda: source.pending_count)
        self._source = source
        self._channel = open_channel(webhook, build_link)
        self._observer = observer
        self._backoff = Backoff(_POST_INTERVAL_SECONDS, _MAX_BACKOFF_SECONDS)
        self._post_task: asyncio.Task[float | None] | None = None

    async def run(self) -> None:
        while True:
            delay_seconds = await self._run_post_task(is_stopping=False)
            await asyncio.sleep(_POLL_SECONDS if delay_seconds is None else delay_seconds)

    async def close(self) -> None:
        """Sends the pending notifications, including digests that are not due yet."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT_SECONDS):
                if self._post_task:
                    await asyncio.shield(self._post_task)
                while (delay_seconds := await self._run_post_task(is_stopping=True)) is not None:
                    await asyncio.sleep(0 if delay_seconds == _POST_INTERVAL_SECONDS else delay_seconds)
        if self._post_task:
            self._post_task.cancel()
            await asyncio.wait([self._post_task])

    async def _run_post_task(self, *, is_stopping: bool) -> float | None:
        """The task survives the cancellation of `run`, so that `close` awaits the response instead of posting again."""
        self._post_task = asyncio.create_task(self._post_due_notifications(is_stopping=is_stopping))
        return await asyncio.shield(self._post_task)

    async def _post_due_notifications(self, *, is_stopping: bool) -> float | None:
        """Returns the seconds until the next attempt, or None if nothing was due."""
        due_notifications = await self._source.list_due_notifications(is_stopping=is_stopping)
        notifications = truncate_to_message_limits(due_notifications, self._channel.fits_message)
        if not notifications:
            return None
        failure = await self._channel.post_message(notifications)
        if not failure:
            self._backoff.reset_delay()
            await self._source.mark_sent(notifications, _POST_INTERVAL_SECONDS)
            self._observer.record_notified_findings(sum(notification.count for notification in notifications))
            return _POST_INTERVAL_SECONDS
        if not failure.is_transient:
            self._backoff.reset_delay()  # The webhook is up, and may accept the next message.
        delay_seconds = max(self._backoff.get_next_delay(), failure.retry_after_seconds)
        await self._source.mark_failed([] if failure.is_transient else notifications, delay_seconds)
        self._observer.record_notification_failure(failure.detail)
        return delay_seconds
