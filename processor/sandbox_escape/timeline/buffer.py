"""Buffers each run's latest calls, truncated, and emits those around a finding."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from secrets import token_hex
from threading import Lock

from msgspec.structs import replace

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.correlation.deduplication import KnownCall
from sandbox_escape.correlation.generational_cache import GenerationalCache
from sandbox_escape.model.event import RunKey, ToolCallEvent

CONTEXT_CALL_COUNT = 25  # Calls before a finding, and after it.
_MAX_RUNS = 500  # In each of two generations.


@dataclass(slots=True, eq=False)
class TimelineEntry:
    """Most are never emitted, so each is analyzed and redacted only when it is."""

    event: ToolCallEvent
    call: KnownCall
    run_key: RunKey  # As its record states it. The console joins a trace to its run.
    analysis: CallAnalysis | None  # From the scan, until it is emitted.
    step_id: str = ""  # Fixed when it is first emitted, since its call may get a name later.
    segment_id: str = ""  # Empty until it is emitted.
    number: int = 0
    is_last: bool = False


@dataclass(slots=True)
class _Timeline:
    entries: list[TimelineEntry] = field(default_factory=list)
    segment_id: str = ""
    call_count: int = 0
    remaining_count: int = 0  # Calls that are still to be emitted after the last finding.


class TimelineBuffer:
    """Safe to share between threads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._lock = Lock()
        self._timelines = GenerationalCache[RunKey, _Timeline](_MAX_RUNS, 0, clock)

    def add_entry(self, entry: TimelineEntry, *, is_first_record: bool, has_finding: bool) -> list[TimelineEntry]:
        """Returns the entries to emit now. `has_finding` is for a severity of medium or higher."""
        with self._lock:
            if (timeline := self._timelines.get(entry.run_key)) is None:
                self._timelines.put(entry.run_key, timeline := _Timeline())
            earlier = None
            if not is_first_record:
                earlier = next((other for other in timeline.entries if other.call is entry.call), None)
            if earlier:
                _merge_entry(earlier, entry)
            elif is_first_record or has_finding:
                timeline.call_count += 1
                entry.number = timeline.call_count
                del timeline.entries[:-CONTEXT_CALL_COUNT]
                timeline.entries.append(entry)
            else:
                return []
            if has_finding:
                emitted = [other for other in timeline.entries if not other.segment_id or other is earlier]
                timeline.remaining_count = CONTEXT_CALL_COUNT
            elif earlier:
                return [earlier] if earlier.segment_id else []
            elif timeline.remaining_count:
                emitted = [entry]
                timeline.remaining_count -= 1
                entry.is_last = not timeline.remaining_count
            else:
                return []
            timeline.segment_id = timeline.segment_id or token_hex(4)
            for other in emitted:
                other.segment_id = timeline.segment_id
            return emitted


def _merge_entry(entry: TimelineEntry, later: TimelineEntry) -> None:
    """Of a call's records, one may have its arguments and another its result."""
    event, fuller = entry.event, max(entry, later, key=_measure_completeness)
    entry.analysis = fuller.analysis
    entry.event = replace(
        event,
        tool=event.tool or later.event.tool,
        arguments=fuller.event.arguments,
        result=later.event.result or event.result,
        has_succeeded=event.has_succeeded or later.event.has_succeeded,
        user=event.user or later.event.user,
    )


def _measure_completeness(entry: TimelineEntry) -> tuple[int, bool]:
    return len(repr([value for _, value in entry.event.arguments])), entry.analysis is not None
