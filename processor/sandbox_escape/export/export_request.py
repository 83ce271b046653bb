"""One export request: a contiguous range of queued items, and its retry state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sandbox_escape.export.queue import Batch


class BatchSlice(NamedTuple):
    """The items of `batch` from index `start` to `stop`."""

    batch: Batch
    start: int
    stop: int

    @property
    def item_count(self) -> int:
        return self.stop - self.start


class CachedPayload(NamedTuple):
    """A serialized request that contains the items of an ExportRequest, and possibly others."""

    payload: bytes
    start_index: int  # Of the ExportRequest's first item within `payload`.
    item_count: int  # Of the whole `payload`.


@dataclass(slots=True, eq=False)
class ExportRequest:
    slices: Sequence[BatchSlice]
    item_count: int
    size: int  # In bytes; an estimate until the payload has been built.
    cached_payload: CachedPayload | None = None  # Avoids reading from the queue again.

    should_repair: bool = False  # Replace invalid UTF-8 before sending.
    truncation_limit: int | None = None  # Truncate the single item to this many bytes.

    is_new: bool = True  # No response has been received for any of its items.
    has_failed: bool = False  # Since it was last split or passed to data error handling.
    failure_count: int = 0  # Counts only failures that directly followed another request's success.
    has_had_item_probe: bool = False
    has_failed_empty_probe: bool = False  # The backend reported a data error, and then refused an empty request too.
    is_data_error: bool = False  # The backend reported a data error, and then accepted another request.
    send_time: float = 0
    first_data_error_time: float | None = None
    first_failure_time: float | None = None
    refusal_start_time: float | None = None  # The start of its current series of non-retryable failures.

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "ExportRequest":
        slices = [BatchSlice(batch, 0, batch.item_count) for batch in batches]
        return cls(slices, sum(batch.item_count for batch in batches), sum(batch.size for batch in batches))

    @classmethod
    def create_empty(cls) -> "ExportRequest":
        # The payload is one empty resource, since some backends refuse an empty body.
        return cls((), 0, 0, cached_payload=CachedPayload(b"\n\0", 0, 0))

    @property
    def batches(self) -> list[Batch]:
        return [batch_slice.batch for batch_slice in self.slices]

    @property
    def enqueue_time(self) -> float:
        """The time at which its newest item was queued."""
        return self.slices[-1].batch.enqueue_time

    def slice_items(self, start: int, stop: int) -> "ExportRequest":
        """Returns a request for the items from index `start` to `stop`, which inherits the retry state."""
        cached_payload = self.cached_payload
        if cached_payload:
            cached_payload = cached_payload._replace(start_index=cached_payload.start_index + start)
        return replace(
            self,
            slices=list(self._iter_slices(start, stop)),
            item_count=stop - start,
            size=self.size * (stop - start) // self.item_count,
            cached_payload=cached_payload,
            has_failed=False,
            failure_count=min(self.failure_count, 1),
        )

    def split_in_half(self) -> list["ExportRequest"]:
        """Splits at a batch boundary if there is one, which quickly separates the data of different senders."""
        first_half = self.slices[: len(self.slices) // 2]
        split_index = sum(batch_slice.item_count for batch_slice in first_half) or self.item_count // 2
        return [self.slice_items(0, split_index), self.slice_items(split_index, self.item_count)]

    def split_around_item(self, index: int) -> list["ExportRequest"]:
        """Returns up to two requests: for the items before `index`, and for those after it."""
        ranges = ((0, index), (index + 1, self.item_count))
        return [self.slice_items(start, stop) for start, stop in ranges if start < stop]

    def _iter_slices(self, start: int, stop: int) -> Iterator[BatchSlice]:
        for batch, slice_start, slice_stop in self.slices:
            item_count = slice_stop - slice_start
            if start < item_count and stop > 0:
                yield BatchSlice(batch, slice_start + max(start, 0), min(slice_start + stop, slice_stop))
            start, stop = start - item_count, stop - item_count
