"""Posts messages to a fleet console."""

import aiohttp
import msgspec
from yarl import URL

from sandbox_escape.fleet import wire
from sandbox_escape.proxy import get_proxy

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=15, sock_connect=3)
_MAX_REPLY_BYTES = 32 << 20
_MAX_ERROR_LENGTH = 500


class ConsoleError(Exception):
    """The message may or may not have been stored."""


class _ErrorReply(msgspec.Struct):
    error: str


class ConsoleConnection:
    def __init__(self, console_url: URL, token: str) -> None:
        self._url = console_url.with_path(console_url.path.rstrip("/") + wire.REPORT_PATH)
        # As a session's headers, aiohttp would also send them to a proxy.
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._session = aiohttp.ClientSession(timeout=_REQUEST_TIMEOUT)

    async def post_message(self, message: wire.Message) -> wire.Reply:
        """Raises ConsoleError."""
        try:
            return msgspec.json.decode(await self._post_body(msgspec.json.encode(message)), type=wire.Reply)
        except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
            raise ConsoleError(f"the proxy answered HTTP {error.status}") from None
        except (aiohttp.ClientError, OSError, msgspec.DecodeError, ValueError) as error:
            raise ConsoleError(str(error) or type(error).__name__) from None

    async def aclose(self) -> None:
        await self._session.close()

    async def _post_body(self, request_body: bytes) -> bytearray:
        # Redirects are not followed, since they would send findings to a URL that was not configured.
        async with self._session.post(
            self._url, data=request_body, headers=self._headers, allow_redirects=False, proxy=get_proxy(self._url)
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise ConsoleError(f"the console's reply exceeds {_MAX_REPLY_BYTES} bytes")
        if response.status != 200:
            raise ConsoleError(_describe_error(response.status, body))
        return body


def _describe_error(status: int, body: bytearray) -> str:
    try:
        cause = msgspec.json.decode(body, type=_ErrorReply).error[:_MAX_ERROR_LENGTH]
    except (msgspec.DecodeError, UnicodeDecodeError):
        return f"HTTP {status}, from something other than a console's route for reports; check --console and any proxy"
    advice = "; check SANDBOX_ESCAPE_FLEET_TOKEN" if status in (401, 403) else ""
    return f"HTTP {status}: {cause}{advice}"
