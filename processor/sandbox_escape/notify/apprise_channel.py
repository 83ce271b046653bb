"""Delivers messages to Teams, PagerDuty, Discord, email and Apprise's other services."""

import asyncio
import logging
from collections.abc import Sequence

import apprise
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.workflows import NotifyWorkflows

from sandbox_escape.notify.channels import TIMEOUT_SECONDS, Failure, find_cause
from sandbox_escape.notify.message import (
    MAX_MESSAGE_BYTES,
    LinkFunction,
    format_markdown,
    format_plain_text,
    format_summary,
)
from sandbox_escape.notify.outbox import Notification
from sandbox_escape.regex import Regex

# Apprise reports a failure's cause only in its log.
_LOGGED_STATUS = Regex(r"\berror=(\d{3})\b")
_ASSET = apprise.AppriseAsset(
    app_id="sandbox-escape", app_desc="sandbox-escape", app_url="", image_url_mask="", image_url_logo=""
)


class _FailureRecorder(logging.Handler):
    status, cause = 0, ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith("Socket Exception"):
            self.cause = find_cause(message)
        elif record.levelno >= logging.WARNING and (
            span := _LOGGED_STATUS.find(encoded := message.encode(errors="replace"), 0, 1)
        ):
            self.status = int(encoded[slice(*span)])


_RECORDER = _FailureRecorder()
logging.getLogger("apprise").setLevel(logging.DEBUG)
logging.getLogger("apprise").addHandler(_RECORDER)
logging.getLogger("apprise").propagate = False  # Its messages can quote the URL.


def create_service(url: str) -> apprise.NotifyBase | None:
    """Returns None if Apprise cannot use `url`."""
    return apprise.Apprise.instantiate(url, asset=_ASSET)


class AppriseChannel:
    def __init__(self, url: str, build_link: LinkFunction) -> None:
        service = create_service(url)
        assert service is not None  # The flag's parser has checked `url`.
        service.socket_connect_timeout = service.socket_read_timeout = TIMEOUT_SECONDS
        # Apprise's conversion from plain text breaks links for Teams, and leaves senders' text as markup for Discord.
        self._is_markdown = isinstance(service, NotifyDiscord | NotifyWorkflows)
        self._format_body = format_markdown if self._is_markdown else format_plain_text
        self._has_title = service.title_maxlen > 0 and not self._is_markdown
        title_length = service.title_maxlen if self._has_title and service.overflow_amalgamate_title else 0
        self._max_length = min(service.body_maxlen, MAX_MESSAGE_BYTES) - title_length
        self._sender = apprise.Apprise(service, asset=_ASSET)
        self._build_link = build_link

    def fits_message(self, notifications: Sequence[Notification]) -> bool:
        """A service with neither titles nor markup, such as PagerDuty, shows one line, so each group gets a message."""
        is_short_enough = len(self._format_body(notifications, self._build_link)) <= self._max_length
        return is_short_enough and (self._has_title or self._is_markdown or len(notifications) == 1)

    async def post_message(self, notifications: Sequence[Notification]) -> Failure | None:
        _RECORDER.status, _RECORDER.cause = 0, ""
        is_delivered = await asyncio.to_thread(
            self._sender.notify,
            body=self._format_body(notifications, self._build_link)[: self._max_length],
            title=format_summary(notifications) if self._has_title else "",
            notify_type=apprise.NotifyType.FAILURE,  # PagerDuty gives a warning low urgency, which wakes nobody.
            body_format=None if self._is_markdown else apprise.NotifyFormat.TEXT,
        )
        if is_delivered:
            return None
        if _RECORDER.status:
            return Failure.from_status(_RECORDER.status)
        # The message itself may be the cause, so it must not hold up the others.
        return Failure(
            _RECORDER.cause or "the service could not be reached, or refused the message", is_transient=False
        )
