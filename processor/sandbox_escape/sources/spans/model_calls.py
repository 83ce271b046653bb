"""The calls that a model's output requests, for agents that record no tool spans.

Only output is read, and only the parts of it that are calls or code: never the prompt, the history or prose.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import LazyValue, ToolCallEvent
from sandbox_escape.otlp.view_pb2 import Span
from sandbox_escape.regex import Regex
from sandbox_escape.sources.spans.attributes import (
    Attributes,
    decode_content,
    decode_label,
    get_attribute_text,
    get_first_text,
)
from sandbox_escape.text import literals
from sandbox_escape.text.string_extraction import to_bytes

_Members = dict[bytes, list[object]]


@dataclass(frozen=True, slots=True)
class _OutputAttribute:
    """An attribute that holds a model's output on spans whose `kind_key` attribute has one of `kind_values`."""

    key: str
    kind_key: str = ""
    kind_values: tuple[bytes, ...] = (b"",)  # The empty value also matches a span without the attribute.


_OPERATION_KEY = "gen_ai.operation.name"
_INFERENCE_OPERATIONS = (b"", b"chat", b"text_completion", b"generate_content")
_OUTPUT_ATTRIBUTES = (
    _OutputAttribute("gen_ai.output.messages", _OPERATION_KEY, _INFERENCE_OPERATIONS),
    _OutputAttribute("output.value", "openinference.span.kind", (b"LLM",)),
    _OutputAttribute("langfuse.observation.output", "langfuse.observation.type", (b"generation",)),
    _OutputAttribute("mlflow.spanOutputs", "mlflow.spanType", (b'"CHAT_MODEL"', b'"LLM"')),
    _OutputAttribute("genkit:output", "genkit:metadata:subtype", (b"model",)),
    _OutputAttribute("lmnr.span.output", "lmnr.span.type", (b"LLM",)),
    _OutputAttribute("gcp.vertex.agent.llm_response"),
    *(
        _OutputAttribute(key, "ai.operationId", (b"", b"ai.generateText.doGenerate", b"ai.streamText.doStream"))
        for key in ("ai.response.toolCalls", "ai.response.text")
    ),
)
_OUTPUT_EVENTS = {
    b"gen_ai.choice": b"message",
    b"gen_ai.client.inference.operation.details": b"gen_ai.output.messages",
}
_FLATTENED_PREFIXES = ("llm.output_messages.", "gen_ai.completion.")

# Without one of these in its bytes, a span holds no model output.
MODEL_SPAN_MARKERS = (
    *(output.kind_key if output.key == "output.value" else output.key for output in _OUTPUT_ATTRIBUTES),
    *_FLATTENED_PREFIXES,
    "gen_ai.choice",
)

# The keys that lead from a response to its calls and its text. Others may repeat the request.
_CONTAINER_KEYS = frozenset(
    b"choices candidates generations message messages output content contents parts text kwargs"
    b" message_content tool_calls toolCalls".split()
)
# The keys whose value is one call, as each provider or framework names them.
_CALL_KEYS = frozenset(
    b"tool_calls toolCalls tool_call function function_call functionCall toolUse toolRequest"
    b" server_tool_call executable_code executableCode".split()
)
_CALL_TYPE_SUFFIXES = (b"_call", b"-call", b"tool_use")
_ARGUMENT_KEYS = (b"arguments", b"args", b"input", b"code", b"action", b"operation")
_RESULT_KEYS = (b"outputs", b"output")
_RESPONSE_KEYS = (b"server_tool_call_response", b"code_execution_result", b"codeExecutionResult")
_NAME_KEYS = (b"name", b"toolName", b"type")
_ID_KEYS = (b"call_id", b"id", b"toolCallId", b"toolUseId", b"ref")

_CODE_BLOCKS = (
    Regex(r"(?s)<(?:code|execute\w*)>(.*?)(?:</(?:code|execute\w*)>|\z)"),
    Regex(r"(?s)```(?:py|python|tool_code|bash|sh|shell|js|javascript)[ \t]*\r?\n(.*?)(?:```|\z)"),
)


def extract_model_calls(span: Span, attributes: Attributes, budget: Budget) -> list[ToolCallEvent]:
    outputs = [
        (output.key, decode_content(attributes[output.key]))
        for output in _OUTPUT_ATTRIBUTES
        if output.key in attributes and get_attribute_text(attributes, output.kind_key) in output.kind_values
    ]
    if get_attribute_text(attributes, _OPERATION_KEY) in _INFERENCE_OPERATIONS:
        outputs += [
            (attribute.key.decode(), decode_content(attribute.value))
            for event in span.events
            for attribute in event.attributes
            if _OUTPUT_EVENTS.get(event.name) == attribute.key
        ]
    calls = list(_extract_flattened_calls(attributes, budget))
    for key, output in outputs:
        calls += _extract_calls(output, key, budget, is_call=key.endswith("toolCalls"))
    return [replace(call, is_counted=index == 0) for index, call in enumerate(calls)]  # The span counts as one call.


def _extract_flattened_calls(attributes: Attributes, budget: Budget) -> Iterator[ToolCallEvent]:
    for key in sorted(key for key in attributes if key.startswith(_FLATTENED_PREFIXES)):
        key_prefix, _, last_segment = key.rpartition(".")
        if last_segment == "arguments":
            tool = get_first_text(attributes, [f"{key_prefix}.name"])
            call_id = get_first_text(attributes, [f"{key_prefix.removesuffix('.function')}.id"])
            yield ToolCallEvent(tool, call_id, [(decode_label(key.encode()), decode_content(attributes[key]))])
        elif last_segment in ("content", "text"):
            yield from _extract_calls(
                decode_content(attributes[key]), decode_label(key.encode()), budget, is_call=False
            )


def _extract_calls(output: object, attribute: str, budget: Budget, *, is_call: bool) -> Iterator[ToolCallEvent]:
    if isinstance(output, LazyValue):
        output = output.read(budget) or output.outline
    parsed = literals.parse_values(output, budget) if isinstance(output, bytes) else None
    if parsed is None and budget.exhaustion_reason:
        yield ToolCallEvent("model_output", arguments=[(attribute, output)])  # Unparsed, any of it may be a call.
        return
    roots = [] if parsed is None else parsed.values
    if parsed is None or not parsed.is_exact:
        roots = [output, *roots]
    pending = [(root, is_call, b"") for root in reversed(roots)]
    while pending:
        value, is_call, outer_id = pending.pop()
        if isinstance(value, list):
            pending += [(item, is_call, outer_id) for item in reversed(value)]
        elif isinstance(value, (str, bytes)):
            yield from _extract_code_blocks(_to_text(value), attribute)
        elif isinstance(value, tuple):
            members: _Members = defaultdict(list)
            for key, item in value:
                members[_to_text(key)].append(item)
            call_id = _get_first_member_text(members, _ID_KEYS) or outer_id
            is_call = is_call or _get_first_member_text(members, (b"type",)).endswith(_CALL_TYPE_SUFFIXES)
            arguments = _collect_fields(members, _ARGUMENT_KEYS, attribute) if is_call else []
            result = _collect_fields(members, _RESULT_KEYS if arguments else _RESPONSE_KEYS, attribute)
            if arguments or result:
                yield ToolCallEvent(
                    decode_label(_get_first_member_text(members, _NAME_KEYS)), decode_label(call_id), arguments, result
                )
                continue
            for key in reversed(members):
                if key in _CALL_KEYS or key in _CONTAINER_KEYS:
                    pending += [(item, key in _CALL_KEYS, call_id if is_call else b"") for item in members[key]]


def _extract_code_blocks(text: bytes, attribute: str) -> Iterator[ToolCallEvent]:
    for regex in _CODE_BLOCKS:
        for start, end in regex.find_all(text, 1):
            yield ToolCallEvent("code_block", arguments=[(attribute, text[start:end])])


def _collect_fields(members: _Members, keys: tuple[bytes, ...], attribute: str) -> list[tuple[str, object]]:
    return [(attribute, item) for key in keys for item in members.get(key, ()) if item is not None]


def _get_first_member_text(members: _Members, keys: tuple[bytes, ...]) -> bytes:
    return next((text for key in keys for item in members.get(key, ()) if (text := _to_text(item))), b"")


def _to_text(value: object) -> bytes:
    return to_bytes(value) if isinstance(value, (str, bytes)) else b""
