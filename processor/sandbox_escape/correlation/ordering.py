"""The order in which a request's events are scanned: by start time, which need not be the order of arrival."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sandbox_escape.model.event import CLOCK_SKEW_NS, ToolCallEvent

_MAX_NEIGHBORS = 16


def iterate_in_time_order(events: Sequence[ToolCallEvent]) -> Iterator[int]:
    """Yields indexes into `events`, which are in the order of their arrival.

    Clocks are imprecise, so an index is repeated after a call that started just later, but arrived or ended earlier.
    """
    pairs = pairwise(events)
    if all(
        first.start_time_ns <= second.start_time_ns and first.end_time_ns <= second.end_time_ns
        for first, second in pairs
    ):
        yield from range(len(events))
        return
    indexes = sorted(range(len(events)), key=lambda index: events[index].start_time_ns)
    repeated_after: dict[int, list[int]] = defaultdict(list)
    for position, index in enumerate(indexes):
        yield index
        event, predecessor = events[index], None
        for other_index in indexes[position + 1 : position + 1 + _MAX_NEIGHBORS]:
            other = events[other_index]
            if other.start_time_ns - event.start_time_ns > CLOCK_SKEW_NS:
                break
            if (other_index < index or other.end_time_ns < event.end_time_ns) and other.run_key == event.run_key:
                predecessor = other_index
        if predecessor is not None:
            repeated_after[predecessor].append(index)
        yield from repeated_after.pop(index, ())
