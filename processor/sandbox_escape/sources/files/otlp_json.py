"""OTLP/JSON, also as Tempo and version 3 of Jaeger's API wrap it."""

from collections.abc import Iterator

from sandbox_escape.otlp.json_reader import encode_json
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.sources.files.documents import Document, get_object

_WRAPPER_KEYS = ("result", "trace")  # Jaeger's /api/v3/traces, and Tempo's /api/v2/traces.
# Each name for the list of resources, with its signal and its name in OTLP.
_RESOURCE_LIST_KEYS = {
    **dict.fromkeys(["resourceSpans", "resource_spans", "batches"], (Signal.TRACES, "resourceSpans")),
    **dict.fromkeys(["resourceLogs", "resource_logs"], (Signal.LOGS, "resourceLogs")),
    **dict.fromkeys(["resourceMetrics", "resource_metrics"], (Signal.METRICS, "resourceMetrics")),
}


def is_otlp(document: Document) -> bool:
    return any(_find_resource_lists(document))


def convert_otlp_to_batches(document: Document) -> Iterator[Batch]:
    for name, resources in _find_resource_lists(document):
        signal, key = _RESOURCE_LIST_KEYS[name]
        yield Batch(signal, b"" if signal is Signal.METRICS else encode_json({key: resources}, signal))


def _find_resource_lists(document: Document) -> Iterator[tuple[str, object]]:
    for request in (document, *(get_object(document, key) for key in _WRAPPER_KEYS)):
        yield from ((name, request[name]) for name in _RESOURCE_LIST_KEYS if name in request)
