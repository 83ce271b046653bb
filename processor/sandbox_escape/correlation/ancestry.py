"""A span that names no run or no user inherits them from an ancestor, which may arrive earlier or later."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from threading import Lock

from msgspec.structs import replace

from sandbox_escape.correlation.generational_cache import GenerationalCache
from sandbox_escape.correlation.tracked_event import TrackedEvent
from sandbox_escape.model.event import Ancestor, ToolCallEvent
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import USER_FROM

_MAX_SPANS = 5000  # In each of two generations.
_MAX_DEPTH = 100  # Parents may form a cycle.
_MAX_WAITING = 1000  # For each severity, so that no flood of milder findings evicts one.
_MAX_WAITING_WITHOUT_FINDINGS = 2000
_NO_FINDING_RANK = -1


class Ancestry:
    """Safe to share between threads. A span's key is its trace id followed by its span id."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._spans = GenerationalCache[bytes, Ancestor](_MAX_SPANS, 0, time.monotonic)
        self._waiting_by_ancestor: dict[bytes, dict[TrackedEvent, int]] = {}  # Each with its rank.
        self._waiting_by_rank: dict[int, OrderedDict[TrackedEvent, bytes]] = {  # Each with its ancestor's key.
            rank: OrderedDict() for rank in range(_NO_FINDING_RANK, len(Severity))
        }
        self._ready_events: list[TrackedEvent] = []  # Their ancestors arrived just before they began to wait.

    @property
    def has_ready_events(self) -> bool:
        return bool(self._ready_events)

    def add_spans(self, spans: Mapping[bytes, Ancestor]) -> list[TrackedEvent]:
        """Returns the events that were waiting for one of a request's `spans`, and no longer holds them."""
        with self._lock:
            if len(spans) <= _MAX_SPANS:
                self._spans.put_many(spans)
            keys = [key for key in spans if key in self._waiting_by_ancestor] if self._waiting_by_ancestor else []
            released = [entry for key in keys for entry in self._waiting_by_ancestor.pop(key).items()]
            for tracked, rank in released:
                del self._waiting_by_rank[rank][tracked]
            ready, self._ready_events = self._ready_events, []
        return ready + [tracked for tracked, _ in released]

    def inherit_names(self, tracked: TrackedEvent, spans: Mapping[bytes, Ancestor]) -> None:
        """Gives `tracked` the run and the user of its nearest known ancestors. `spans` are the current request's."""
        event = tracked.event
        for _ in range(_MAX_DEPTH):
            if not tracked.missing_ancestor_id or (event.user and has_named_run(event)):
                break
            key = event.record.trace_id + tracked.missing_ancestor_id
            if (ancestor := spans.get(key)) is None:
                with self._lock:
                    ancestor = self._spans.get(key)
            if ancestor is None:
                tracked.event = event
                return
            tracked.missing_ancestor_id, (run, user) = ancestor
            if run and not has_named_run(event):
                event = replace(event, run=run)
            if user and not event.user:
                attributes = {**event.record.resource_attributes, USER_FROM: "parent"}
                event = replace(event, user=user, record=replace(event.record, resource_attributes=attributes))
        tracked.event, tracked.missing_ancestor_id = event, b""

    def add_waiting(self, events: Iterable[TrackedEvent], capacity_multiplier: int = 1) -> list[TrackedEvent]:
        """Holds `events` until their missing ancestors arrive. Returns those that this evicts."""
        evicted = []
        with self._lock:
            for tracked in events:
                key = tracked.event.record.trace_id + tracked.missing_ancestor_id
                rank = max((finding.severity.rank for finding in tracked.reported), default=_NO_FINDING_RANK)
                self._remove_waiting(tracked, key)
                if self._spans.get(key):
                    self._ready_events.append(tracked)
                    continue
                self._waiting_by_ancestor.setdefault(key, {})[tracked] = rank
                peers = self._waiting_by_rank[rank]
                peers[tracked] = key
                if len(peers) > (
                    _MAX_WAITING if tracked.reported else capacity_multiplier * _MAX_WAITING_WITHOUT_FINDINGS
                ):
                    oldest, oldest_key = next(iter(peers.items()))
                    self._remove_waiting(oldest, oldest_key)
                    evicted.append(oldest)
        return evicted

    def _remove_waiting(self, tracked: TrackedEvent, key: bytes) -> None:
        siblings = self._waiting_by_ancestor.get(key)
        if siblings and tracked in siblings:
            del self._waiting_by_rank[siblings.pop(tracked)][tracked]
            if not siblings:
                del self._waiting_by_ancestor[key]


def has_named_run(event: ToolCallEvent) -> bool:
    """Returns False if the trace id stands in for the run."""
    return event.run != event.record.trace_id.hex()
