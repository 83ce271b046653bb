"""The priority buffer for findings. A higher priority is dequeued first and has reserved capacity."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import FindingRecord

T = TypeVar("T")

_MAX_SEEN_KEYS = 100_000


class Priority(IntEnum):
    """The numbers are stored in `outbox.sqlite`."""

    FIRST_OF_KIND = 0  # High or critical, and the first for its project, pattern and severity.
    FIRST_IN_RUN = 1  # The same, within its run.
    REPEAT = 2  # High or critical, and already seen in its run, as with a looping run or a decoy.
    MEDIUM = 3
    LOW = 4

    @property
    def capacity_fraction(self) -> float:
        """The fraction of the buffer's capacity up to which a finding of this priority is accepted."""
        return (1, 0.9, 0.75, 0.5, 0.4)[self]


class BacklogEntry(NamedTuple, Generic[T]):
    item: T
    size: int
    priority: Priority


class Backlog(Generic[T]):
    def __init__(self, capacity: int, is_delivered: Callable[[], bool] = lambda: True) -> None:
        """`is_delivered` returns True if the downstream queue, where there is one, is empty.

        Once both are empty, the seen keys are cleared, so the next finding of each kind counts as the first again.
        """
        self._capacity = capacity
        self._is_delivered = is_delivered
        self._queues: list[dict[int, BacklogEntry[T]]] = [{} for _ in Priority]
        self._total_size = self._last_sequence_number = 0
        self._seen_keys: set[int] = set()

    def __len__(self) -> int:
        return sum(map(len, self._queues))

    def add_item(self, record: FindingRecord, item: T, size: int = 1) -> int | None:
        """Returns the sequence number of `item`, or None if `size` exceeds the capacity left for its priority."""
        if len(self._seen_keys) >= _MAX_SEEN_KEYS or (not self._total_size and self._is_delivered()):
            self._seen_keys.clear()
        priority, seen_keys = self._classify_record(record)
        if self._total_size + size > self._capacity * priority.capacity_fraction:
            return None
        self._seen_keys.update(seen_keys)
        self.restore_entry(self._last_sequence_number + 1, BacklogEntry(item, size, priority))
        return self._last_sequence_number

    def restore_entry(self, sequence_number: int, entry: BacklogEntry[T]) -> None:
        self._queues[entry.priority][sequence_number] = entry
        self._total_size += entry.size
        self._last_sequence_number = max(self._last_sequence_number, sequence_number)

    def get_entry(self, sequence_number: int) -> BacklogEntry[T] | None:
        return next((queue[sequence_number] for queue in self._queues if sequence_number in queue), None)

    def peek_batch(self, max_items: int, max_size: float = float("inf")) -> dict[int, BacklogEntry[T]]:
        """Returns the highest-priority entries, keyed by sequence number, without removing them."""
        batch: dict[int, BacklogEntry[T]] = {}
        for sequence_number, entry in self._iterate_by_priority():
            max_size -= entry.size
            if batch and (len(batch) >= max_items or max_size < 0):
                break
            batch[sequence_number] = entry
        return batch

    def remove_entries(self, sequence_numbers: Iterable[int]) -> None:
        for sequence_number in sequence_numbers:
            if entry := self.get_entry(sequence_number):
                del self._queues[entry.priority][sequence_number]
                self._total_size -= entry.size

    def _iterate_by_priority(self) -> Iterator[tuple[int, BacklogEntry[T]]]:
        return (numbered_entry for queue in self._queues for numbered_entry in queue.items())

    def _classify_record(self, record: FindingRecord) -> tuple[Priority, tuple[int, ...]]:
        """Returns the priority of `record`, and the keys to mark as seen if it is accepted."""
        severity = record.finding.severity
        if not severity.pages:
            return Priority.LOW if severity is Severity.LOW else Priority.MEDIUM, ()
        kind_key = hash((record.project, record.finding.pattern_id, severity))
        run_key = hash((kind_key, record.run or record.trace_id))
        if kind_key not in self._seen_keys:
            return Priority.FIRST_OF_KIND, (kind_key, run_key)
        return Priority.REPEAT if run_key in self._seen_keys else Priority.FIRST_IN_RUN, (run_key,)
