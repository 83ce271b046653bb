"""Selects the spans that may hold a tool call from their raw bytes, which saves parsing the others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.regex import Regex, escape
from sandbox_escape.sources.origin import Origin
from sandbox_escape.sources.spans.conventions import Convention

_COMMON_MARKERS = ("tool", "TOOL", "Tool")  # Nearly every convention has one, and so does every inferred one.
_MIN_SEARCHED_BYTES = 16 << 10


class ItemPrefilter:
    """Its markers select every item that matches a convention or contains one of `extra_markers`.

    Protobuf stores text verbatim, so a convention's key and value are in the item's bytes however its fields are
    ordered or framed. Searching for a part of either can only select more items.
    """

    def __init__(self, conventions: Sequence[Convention], extra_markers: Iterable[str], *, for_spans: bool) -> None:
        required: list[tuple[str, ...]] = []  # An item contains all texts of one of these.
        for convention in conventions:
            names = convention.span_names if for_spans else convention.event_names
            required += ((name,) for name in (*names, *convention.fallback_markers))
            required += ((key, value) for key, values in convention.markers.items() for value in values or (key,))
        uncommon = (texts[0] for texts in required if not any(marker in " ".join(texts) for marker in _COMMON_MARKERS))
        self._patterns = {
            marker.encode(): Regex(escape(marker)) for marker in (*_COMMON_MARKERS, *extra_markers, *uncommon)
        }

    def list_markers(self, request: bytes) -> Sequence[bytes]:
        """RE2 rules out a rare marker for a whole request ten times as fast as Python does item by item."""
        if len(request) < _MIN_SEARCHED_BYTES:
            return list(self._patterns)
        return [marker for marker, regex in self._patterns.items() if regex.is_found_in(request)]


class ScopeBatch(NamedTuple):
    """The serialized spans or log records of one scope."""

    items: list[bytes]
    origin: Origin
    scope: bytes
    scope_name: str


def select_items(batches: Iterable[ScopeBatch], markers: Sequence[bytes]) -> Iterator[tuple[int, bytes, ScopeBatch]]:
    """Yields each item that contains a marker, with its index in the request."""
    offset = 0
    for batch in batches:
        items = batch.items
        for index in sorted({index for marker in markers for index, item in enumerate(items) if marker in item}):
            yield offset + index, items[index], batch
        offset += len(items)
