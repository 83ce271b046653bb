"""The findings to write for each record."""

import time
from threading import Lock
from typing import NamedTuple

from msgspec.structs import replace

from sandbox_escape.correlation.generational_cache import GenerationalCache
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.scan import CallScan

_MAX_REQUESTS = 100  # In each of two generations.


class Annotation(NamedTuple):
    event: ToolCallEvent
    found: CallScan  # All findings in its record.
    new: CallScan  # Those that need a span event, since no other record's span has one.
    is_late: bool  # Its record left with an earlier request.


class LateAnnotations:
    """A request that is refused after its scan is sent again, and must then produce the same late findings' spans."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._by_request = GenerationalCache[bytes, list[Annotation]](_MAX_REQUESTS, 0, time.monotonic)

    def add_resent(self, request_key: bytes, annotations: list[Annotation]) -> list[Annotation]:
        """Returns `annotations` with the late ones from the request's earlier attempt, and remembers any new ones."""
        late = [
            annotation._replace(event=replace(annotation.event, arguments=(), result=(), prompts=()))
            for annotation in annotations
            if annotation.is_late
        ]
        with self._lock:
            earlier = self._by_request.get(request_key) or []
            if late:
                self._by_request.put(request_key, late)
        return annotations if late else annotations + earlier
