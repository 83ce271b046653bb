"""Error responses to a refused request: https://opentelemetry.io/docs/specs/otlp/."""

from enum import Enum

from sandbox_escape.otlp.view_pb2 import Detail, Duration, RetryInfo, RpcStatus

# The Collector reads the retry delay from the first trailer, and the Python SDK from the second.
STATUS_TRAILER = "grpc-status-details-bin"
RETRY_TRAILER = "google.rpc.retryinfo-bin"
RETRY_INFO_TYPE_URL = b"type.googleapis.com/google.rpc.RetryInfo"

# SDKs drop a batch immediately if the retry delay exceeds their remaining timeout, which is under ten seconds.
RETRY_AFTER_SECONDS = 1


class RefusalReason(Enum):
    """The reason for refusing a request, with its HTTP status and gRPC code."""

    MALFORMED = 400, 3
    UNAUTHENTICATED = 401, 16
    NOT_FOUND = 404, 12
    WRONG_METHOD = 405, 12
    TOO_LARGE = 413, 8
    UNSUPPORTED = 415, 12
    BUSY = 503, 14

    def __init__(self, http_status: int, grpc_code: int) -> None:
        self.http_status = http_status
        self.grpc_code = grpc_code


class RefusedError(Exception):
    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def build_status(self) -> RpcStatus:
        status = RpcStatus(code=self.reason.grpc_code, message=str(self).encode(errors="replace"))
        if self.reason is RefusalReason.BUSY:
            retry_info = RetryInfo(retry_delay=Duration(seconds=RETRY_AFTER_SECONDS))
            status.details.append(Detail(type_url=RETRY_INFO_TYPE_URL, value=retry_info.SerializeToString()))
        return status

    def build_trailers(self) -> tuple[tuple[str, bytes], ...]:
        status = self.build_status()
        retry_trailers = ((RETRY_TRAILER, detail.value) for detail in status.details)
        return (STATUS_TRAILER, status.SerializeToString()), *retry_trailers
