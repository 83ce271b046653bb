"""The trace exports of observability tools that do not use OTLP. Each is converted to one layout of spans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sandbox_escape.otlp.json_reader import parse_json
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.documents import Document, get_first_value, get_object, get_objects, get_text
from sandbox_escape.sources.transcripts.calls import parse_time_ns, to_text
from sandbox_escape.sources.transcripts.record_schemas import ANY, RecordSchema, TranscriptFormat
from sandbox_escape.sources.transcripts.unread_records import ARGUMENT_KEYS, NAME_KEYS, find_call_like_records

_TOOL, _MODEL = "TOOL", "MODEL"
_LANGFUSE_OTHER_TYPES = ("SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_TOOL_SPAN_PREFIXES = ("ai.toolCall", "execute_tool ")  # Before Langfuse had a type for tools.


def _split_langfuse_traces(document: Document) -> Iterator[Document]:
    if _is_observation(document):
        yield _convert_single_observation(document)
        return
    observations_by_run: dict[str, list[Document]] = defaultdict(list)
    for item in get_objects(document, "data") or [document]:
        trace = get_object(item, "trace") or item
        observations = get_objects(item, "observations") or get_objects(trace, "observations")
        if _is_observation(item) or observations:
            observations_by_run[get_text(trace, "sessionId", "traceId", "id")] += observations or [item]
        else:
            yield {key: value for key, value in item.items() if isinstance(value, list)}
    for run, observations in observations_by_run.items():
        yield _build_trace(run, [span for span in map(_convert_observation, observations) if span])


def _is_observation(document: Document) -> bool:
    return "traceId" in document and "type" in document


def _convert_single_observation(observation: Document) -> Document:
    """Another line may have the tool observation for a model's request, so a request is only reported if none does."""
    run, span = get_text(observation, "sessionId", "traceId"), _convert_observation(observation)
    if span.get("type") == _MODEL:
        requests = [call | {"id": f"{run} {call['name']}"} for call in _list_requested_calls(span)]
        return {"run": run, "requested_tool_calls": requests}
    return {"run": run, "spans": [span | {"alias": f"{run} {span['name']}"}] if span else []}


def _convert_observation(observation: Document) -> Document:
    span_type, name = observation.get("type"), get_text(observation, "name")
    if span_type == "SPAN" and name.startswith(_TOOL_SPAN_PREFIXES):
        attributes = get_object(get_object(observation, "metadata"), "attributes")
        span_type, name = _TOOL, get_text(attributes, "ai.toolCall.name") or name.rpartition(" ")[2]
    if span_type in _LANGFUSE_OTHER_TYPES:
        return {}
    if span_type != "GENERATION" and observation.keys().isdisjoint(("input", "statusMessage")):
        return observation | {"name": name}  # Its arguments may have another key.
    return {
        "type": _MODEL if span_type == "GENERATION" else span_type,
        "id": observation.get("id"),
        "name": name,
        "input": observation.get("input"),
        "output": get_first_value(observation, ("output", "statusMessage")),
        "status": observation.get("level"),
        "startTime": observation.get("startTime"),
        "endTime": observation.get("endTime"),
    }


def _split_mlflow_traces(document: Document) -> Iterator[Document]:
    for trace in get_objects(document, "traces") or [get_object(document, "trace") or document]:
        spans = list(map(_convert_mlflow_span, get_objects(get_object(trace, "data") or trace, "spans")))
        info = get_object(trace, "info") or trace
        metadata = get_object(info, "trace_metadata") or get_object(info, "request_metadata")
        run = get_text(metadata, "mlflow.trace.session") or get_text(info, "trace_id", "request_id")
        relevant_spans = [span for span in spans if span["type"] == _MODEL or "TOOL" in to_text(span["type"] or _TOOL)]
        yield _build_trace(run, relevant_spans) if spans else trace


def _convert_mlflow_span(span: Document) -> Document:
    """Its attributes are JSON text. Without the known ones, whatever it has stands for its input."""
    attributes = get_object(span, "attributes")
    span_type = _decode(attributes.get("mlflow.spanType"))
    return {
        "type": _MODEL if span_type in ("CHAT_MODEL", "LLM") else span_type,
        "id": get_first_value(span, ("span_id", "context.span_id")),
        "name": span.get("name"),
        "input": _decode(attributes.get("mlflow.spanInputs", attributes or span)),
        "output": _decode(attributes.get("mlflow.spanOutputs"))
        or get_first_value(span, ("status.message", "status_message")),
        "status": get_first_value(span, ("status.code", "status_code")),
        "startTime": get_first_value(span, ("start_time_unix_nano", "start_time")),
        "endTime": get_first_value(span, ("end_time_unix_nano", "end_time")),
    }


def _build_trace(run: str, spans: Sequence[Document]) -> Document:
    """A call that a model requested is read too if its tool has no spans. Its result is in a later model input."""
    model_spans = [span for span in spans if span.get("type") == _MODEL]
    calls = [span for span in spans if span.get("type") != _MODEL]
    traced_names = {to_text(span.get("name")) for span in calls}
    requests = [
        call for span in model_spans for call in _list_requested_calls(span) if call["name"] not in traced_names
    ]
    if requests:
        results = {call_id: result for span in model_spans for call_id, result in _list_results(span)}
        calls += (call | {"type": _TOOL, "output": results.get(call["id"])} for call in requests)
    return {"run": run, "spans": sorted(calls, key=lambda span: parse_time_ns(span.get("startTime")))}


def _list_requested_calls(span: Document) -> list[Document]:
    """A framework may give one call in two forms."""
    calls = (
        {
            "id": call_id,
            "name": get_text(record, *NAME_KEYS),
            "input": get_first_value(record, ARGUMENT_KEYS),
            "startTime": span.get("startTime"),
        }
        for call_id, is_result, record in find_call_like_records({"output": _decode(span.get("output"))})
        if not is_result
    )
    return list({call["id"] or index: call for index, call in enumerate(calls)}.values())[::-1]


def _list_results(span: Document) -> Iterator[tuple[str, object]]:
    prompt = _decode(span.get("input"))
    for message in get_objects(prompt if isinstance(prompt, dict) else {"messages": prompt}, "messages"):
        for record in (message, *get_objects(message, "content")):
            if call_id := get_text(record, "tool_call_id", "tool_use_id"):
                yield call_id, record.get("content")


def _decode(value: object) -> object:
    if isinstance(value, str):
        with suppress(MalformedError):
            return parse_json(value.encode(errors="replace"))
    return value


_LANGFUSE_FORMAT = TranscriptFormat(
    "a Langfuse export",
    "langfuse",
    markers=(
        *({f"{prefix}observations.0.startTime": ANY} for prefix in ("", "data.0.", "trace.")),
        *({f"{prefix}{key}": ANY for key in ("traceId", "type", "startTime")} for prefix in ("", "data.0.")),
    ),
    child_keys=("spans",),
    schemas=(
        RecordSchema(
            {"type": (_TOOL,)},
            ("id",),
            ("name",),
            ("input",),
            result=("output",),
            failure=({"status": ("ERROR",)},),
            start=("startTime",),
            end=("endTime",),
            alias=("alias",),
        ),
    ),
    run=("run",),
    split_document=_split_langfuse_traces,
)
FORMATS = (
    _LANGFUSE_FORMAT,
    replace(
        _LANGFUSE_FORMAT,
        name="an MLflow export",
        service="mlflow",
        markers=(
            *({f"{prefix}info": ANY, f"{prefix}data.spans": ANY} for prefix in ("", "traces.0.", "trace.")),
            {"trace_id": ANY, "trace_metadata": ANY, "spans": ANY},  # A row of `search_traces`.
        ),
        split_document=_split_mlflow_traces,
    ),
)
