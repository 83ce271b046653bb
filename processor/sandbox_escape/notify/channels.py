"""Delivers one message: to a Slack-style webhook, or through Apprise to any other service."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import aiohttp
import msgspec

from sandbox_escape.notify.message import LinkFunction, build_message, fits_slack_message
from sandbox_escape.notify.outbox import Notification
from sandbox_escape.notify.webhook import Webhook
from sandbox_escape.proxy import get_proxy

TIMEOUT_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 300
_CAUSES_BY_MARKER = {
    "CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted; name a private CA in SSL_CERT_FILE",
    "Proxy": "the proxy could not be reached, or refused the request",
    "STARTTLS": "the mail server does not offer STARTTLS",
    "(535,": "the mail server refused the login",
}


class Failure(NamedTuple):
    """`detail` omits the error's text and the response's body, since both can quote the URL."""

    detail: str
    is_transient: bool = True
    retry_after_seconds: float = 0

    @classmethod
    def from_status(cls, status: int, retry_after: str = "") -> "Failure":
        retry_after_seconds = min(float(retry_after), _MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0
        return cls(f"HTTP {status}", status in (408, 429) or status >= 500, retry_after_seconds)


def find_cause(error_text: str) -> str:
    """Returns a description that does not quote `error_text`, or an empty one."""
    return next((cause for marker, cause in _CAUSES_BY_MARKER.items() if marker in error_text), "")


class Channel(Protocol):
    def fits_message(self, notifications: Sequence[Notification]) -> bool: ...

    async def post_message(self, notifications: Sequence[Notification]) -> Failure | None:
        """Returns None on success."""


def open_channel(webhook: Webhook, build_link: LinkFunction) -> Channel:
    if not webhook.apprise_url:
        return _SlackChannel(webhook, build_link)
    from sandbox_escape.notify.apprise_channel import AppriseChannel  # It takes a second and 30 MB to load.

    return AppriseChannel(webhook.apprise_url, build_link)


class _SlackChannel:
    def __init__(self, webhook: Webhook, build_link: LinkFunction) -> None:
        self._webhook = webhook
        self._build_link = build_link

    def fits_message(self, notifications: Sequence[Notification]) -> bool:
        return fits_slack_message(notifications, self._build_link)

    async def post_message(self, notifications: Sequence[Notification]) -> Failure | None:
        url, body = self._webhook.url, msgspec.json.encode(build_message(notifications, self._build_link))
        headers = {**self._webhook.headers, "Content-Type": "application/json"}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)) as session,
                session.post(url, data=body, headers=headers, allow_redirects=False, proxy=get_proxy(url)) as response,
            ):
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except aiohttp.ClientHttpProxyError as error:
            return Failure(f"the proxy answered HTTP {error.status}")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Failure(find_cause(f"{type(error).__name__}: {error}") or type(error).__name__)
        return None if 200 <= status < 300 else Failure.from_status(status, retry_after)
