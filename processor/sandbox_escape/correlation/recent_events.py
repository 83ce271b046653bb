"""The latest events, which are scanned again if an earlier call or an ancestor span arrives after them."""

from collections import OrderedDict
from threading import Lock

from msgspec.structs import replace

from sandbox_escape.correlation.tracked_event import TrackedEvent
from sandbox_escape.model.event import RunKey, ToolCallEvent

CAPACITY_BYTES = 4 << 20
_MAX_EVENT_BYTES = 256 << 10
_OVERHEAD_BYTES = 1500  # For each event.


class _RunEvents:
    __slots__ = ("by_record_id", "latest_start_time_ns")

    def __init__(self) -> None:
        self.by_record_id: dict[bytes, TrackedEvent] = {}  # In the order of their arrival.
        self.latest_start_time_ns = 0


class RecentEvents:
    """Safe to share between threads. It holds calls' content, so it is never stored."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._run_keys = OrderedDict[TrackedEvent, RunKey]()  # The oldest first.
        self._runs: dict[RunKey, _RunEvents] = {}
        self._size = 0

    def add_events(self, events: list[TrackedEvent], capacity_bytes: int = CAPACITY_BYTES) -> None:
        """An event that is too large, or is evicted, loses its content."""
        with self._lock:
            for tracked in events:
                self._remove_event(tracked)  # Its run may have changed.
                if tracked.directory and measure_event(tracked.event) <= _MAX_EVENT_BYTES:
                    self._add_event(tracked)
                else:
                    _release_content(tracked)
            while self._size > capacity_bytes:
                self._remove_event(oldest := next(iter(self._run_keys)))
                _release_content(oldest)

    def list_later_events(self, run_key: RunKey, time_ns: int) -> list[TrackedEvent]:
        """Returns the run's events that started after `time_ns`, in the order of their arrival."""
        with self._lock:
            run = self._runs.get(run_key)
            if run is None or run.latest_start_time_ns <= time_ns:
                return []
            return [tracked for tracked in run.by_record_id.values() if tracked.event.start_time_ns > time_ns]

    def _add_event(self, tracked: TrackedEvent) -> None:
        event, record_id = tracked.event, tracked.keys.record_id
        run_key = event.run_key
        if (run := self._runs.get(run_key)) and (duplicate := run.by_record_id.get(record_id)):
            self._remove_event(duplicate)
            _release_content(duplicate)
        run = self._runs.get(run_key) or self._runs.setdefault(run_key, _RunEvents())
        run.by_record_id[record_id] = tracked
        run.latest_start_time_ns = max(run.latest_start_time_ns, event.start_time_ns)
        self._run_keys[tracked] = run_key
        self._size += measure_event(event)

    def _remove_event(self, tracked: TrackedEvent) -> None:
        if run_key := self._run_keys.pop(tracked, None):
            events = self._runs[run_key].by_record_id
            del events[tracked.keys.record_id]
            if not events:
                del self._runs[run_key]
            self._size -= measure_event(tracked.event)


def measure_event(event: ToolCallEvent) -> int:
    """Returns an upper estimate of the bytes that it keeps alive."""
    return event.record.size + len(event.record.resource) + _OVERHEAD_BYTES


def _release_content(tracked: TrackedEvent) -> None:
    """It may still be waiting for an ancestor."""
    tracked.directory = None
    if tracked.missing_ancestor_id:
        record = replace(tracked.event.record, name=b"", size=0, resource=b"", upstream_ranks=None)
        tracked.event = replace(tracked.event, arguments=(), result=(), prompts=(), record=record)
