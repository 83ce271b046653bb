"""The unit in which a file is scanned: an OTLP request, or some calls of a transcript."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sandbox_escape.otlp.signals import Signal
from sandbox_escape.sources.transcripts.calls import TranscriptCall

_MAX_CALLS = 100
_MAX_CHARACTERS = 1 << 20


@dataclass(frozen=True, slots=True)
class Batch:
    signal: Signal
    payload: bytes = b""  # An export request, as protobuf.
    calls: Sequence[TranscriptCall] = ()  # Instead of a payload. They are all from one service.
    file: str = ""
    line: int = 0  # On which a request in JSON begins.
    lines_by_id: Mapping[str, int] = field(default_factory=dict)  # If that spans lines.


def group_into_batches(contents: Iterable[Batch | TranscriptCall]) -> Iterator[Batch]:
    """If `contents` raises, the calls before that are yielded first."""
    calls, size = list[TranscriptCall](), 0
    try:
        for content in contents:
            is_full = len(calls) >= _MAX_CALLS or size >= _MAX_CHARACTERS
            if calls and (is_full or isinstance(content, Batch) or content.service != calls[0].service):
                yield Batch(Signal.TRACES, calls=calls)
                calls, size = [], 0
            if isinstance(content, Batch):
                yield content
            else:
                calls.append(content)
                size += content.size
    except Exception:
        if calls:
            yield Batch(Signal.TRACES, calls=calls)
        raise
    if calls:
        yield Batch(Signal.TRACES, calls=calls)


def split_by_call(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yields a batch for each call, in the order of their start times within each of `batches`."""
    for batch in batches:
        if not batch.calls:
            yield batch
        for call in sorted(batch.calls, key=lambda call: call.start_time_ns):
            yield Batch(batch.signal, calls=[call])
