"""A received request, and the interface of the handler that a receiver passes it to."""

from dataclasses import dataclass
from typing import Protocol

from sandbox_escape.otlp.compression import decompress_body
from sandbox_escape.otlp.json_reader import has_more_values_than, read_json
from sandbox_escape.otlp.legacy import upgrade_legacy_scopes
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusalReason, RefusedError

READ_TIMEOUT_SECONDS = 30  # For a request's body to arrive.
MAX_JSON_VALUES = 1_000_000  # Each takes up to 200 bytes once parsed, however short its text.


@dataclass(slots=True)
class IncomingRequest:
    signal: Signal
    body: bytes
    encoding: str = ""
    is_json: bool = False
    sender: str = ""  # Identifies the connection.
    queue_timeout_seconds: float = 0  # Seconds to wait for queue capacity before the request is refused.

    def decode_body(self, max_bytes: int) -> bytes:
        """Raises DecompressionLimitError if the decompressed body exceeds `max_bytes`."""
        body = decompress_body(self.body, self.encoding, max_bytes) if self.encoding else self.body
        if not (self.is_json and body):
            return upgrade_legacy_scopes(body)
        if has_more_values_than(body, MAX_JSON_VALUES):
            raise RefusedError(
                RefusalReason.TOO_LARGE, f"the request is over the limit of {MAX_JSON_VALUES:,} JSON values"
            )
        return read_json(body, self.signal)


class RequestHandler(Protocol):
    async def accept_request(self, request: IncomingRequest) -> None:
        """Returns once the request is queued. Raises RefusedError otherwise."""

    def record_refusal(self, error: RefusedError) -> None:
        """Counts a refusal, whether this handler or the receiver raised it."""
