"""Reads the parent, the run and the user of every span in a request, for the calls that inherit them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from google.protobuf.message import DecodeError

from sandbox_escape.model.event import Ancestor
from sandbox_escape.otlp.view_pb2 import KeyedSpan, Lineage
from sandbox_escape.sources.origin import NAME_MARKERS
from sandbox_escape.sources.spans.prefilter import ScopeBatch, select_items


def read_ancestors(
    payload: bytes, batches: Sequence[ScopeBatch], known_names: dict[int, tuple[str, str]]
) -> dict[bytes, Ancestor]:
    """The keys are a trace id followed by a span id. `known_names` has the spans whose run and user are known."""
    names: list[tuple[str, str]] = []
    for batch in batches:
        names += [_share_names(batch.origin.get_run({}), batch.origin.get_user({}))] * len(batch.items)
    markers = [marker for marker, pattern in NAME_MARKERS.items() if pattern.is_found_in(payload)]
    for index, item, batch in select_items(batches, markers):
        with suppress(DecodeError):
            if index in known_names:
                names[index] = _share_names(*known_names[index])
            else:
                attributes = KeyedSpan.FromString(item).attributes
                names[index] = _share_names(batch.origin.get_run(attributes), batch.origin.get_user(attributes))
    try:
        groups = Lineage.FromString(payload).groups
    except DecodeError:
        return {}
    spans = (span for group in groups for scope in group.scopes for span in scope.spans)
    return {
        span.trace_id[:16] + span.span_id[:8]: (span.parent_span_id[:8], span_names)
        for span, span_names in zip(spans, names, strict=False)
    }


@lru_cache(maxsize=256)
def _share_names(run: str, user: str) -> tuple[str, str]:
    """Thousands of spans are remembered, and most have the same names."""
    return run, user
