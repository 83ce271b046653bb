"""Parses the resources and scopes of an export request of any signal. Its items stay serialized."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from sandbox_escape.otlp.view_pb2 import Request, ScopeGroup
from sandbox_escape.otlp.wire import MalformedError

MAX_REQUEST_BYTES = 64 << 20


def parse_envelope(payload: bytes) -> Request:
    try:
        request = Request.FromString(payload)
    except DecodeError:
        raise MalformedError("not an OTLP export request: the protobuf is corrupt or truncated") from None
    if payload and not request.groups:
        raise MalformedError("not an OTLP export request: the protobuf contains no resource")
    return request


def iter_scopes(request: Request) -> Iterator[ScopeGroup]:
    return (scope for group in request.groups for scope in group.scopes)


def count_items(request: Request) -> int:
    return sum(len(scope.items) for scope in iter_scopes(request))


def slice_request(payload: bytes, start: int, stop: int) -> bytes:
    """Returns the request with only the items from index `start` to `stop`, each under its resource and scope."""
    request = parse_envelope(payload)
    for scope in iter_scopes(request):
        item_count = len(scope.items)
        del scope.items[max(stop, 0) :]
        del scope.items[: max(start, 0)]
        start, stop = start - item_count, stop - item_count
    # Copying the non-empty groups takes linear time. Deleting the empty groups one by one does not.
    sliced_request = Request()
    for group in request.groups:
        if scopes := [scope for scope in group.scopes if scope.items]:
            del group.scopes[:]
            group.scopes.extend(scopes)
            sliced_request.groups.append(group)
    return sliced_request.SerializeToString()
