"""All that is remembered between requests."""

from collections.abc import Callable

from sandbox_escape.correlation.ancestry import Ancestry
from sandbox_escape.correlation.annotations import LateAnnotations
from sandbox_escape.correlation.deduplication import Deduplicator
from sandbox_escape.correlation.recent_events import RecentEvents
from sandbox_escape.correlation.run_cache import RunCache
from sandbox_escape.detector import Observer
from sandbox_escape.timeline.buffer import TimelineBuffer


class CorrelationState:
    """Safe to share between threads. With a `timeline`, reports also have what a console shows."""

    def __init__(
        self,
        timeline: TimelineBuffer | None = None,
        observer: Observer | None = None,
        before_call: Callable[[], None] = lambda: None,
    ) -> None:
        self.runs = RunCache()
        self.deduplicator = Deduplicator()
        self.ancestry = Ancestry()
        self.recent_events = RecentEvents()
        self.late_annotations = LateAnnotations()
        self.timeline = timeline
        self.observer = observer
        self.before_call = before_call  # Runs without any lock held, so it may block while other requests are scanned.
        self.unchecked_call_count = 0  # Calls that needed another scan, but were evicted or exceeded the limit.

    def count_early_evictions(self) -> dict[str, int]:
        counts = self.deduplicator.early_eviction_counts
        return counts | {"calls": counts["calls"] + self.unchecked_call_count, "runs": self.runs.early_eviction_count}
