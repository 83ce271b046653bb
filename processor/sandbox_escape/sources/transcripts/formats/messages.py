"""The message lists of model providers' APIs, which many agents' formats contain."""

from sandbox_escape.model.event import Decision
from sandbox_escape.sources.transcripts.embedded_calls import parse_common_xml_calls
from sandbox_escape.sources.transcripts.record_schemas import (
    ANY,
    FALSE,
    TRUE,
    FieldConditions,
    RecordSchema,
    TranscriptFormat,
)


def _create_decision_conditions(decision: str, *sources: str) -> FieldConditions:
    return {"permissionDecision.decision": (decision,), "permissionDecision.source": sources}


ANTHROPIC_SCHEMAS = (
    # Tools that run at the provider add a prefix to both types.
    RecordSchema({"type": ("tool_use",)}, ("id",), ("name",), ("input",)),
    RecordSchema(
        {"type": ("tool_result",), "toolUseID": ANY},  # Amp's variant.
        ("toolUseID",),
        result=("run.result.output", "run.result", "run.error.message", "run.error", "run.reason"),
        failure=({"run.status": ("error", "cancelled", "rejected-by-user")},),
        exit_code=("run.result.exitCode",),
        nested_calls=("run.progress.tool_uses",),
        decisions=((Decision.PERSON, {"run.status": ("rejected-by-user",)}),),
    ),
    RecordSchema(
        {"type": ("tool_result",), "tool_use_id": ANY},
        ("tool_use_id",),
        result=("content",),
        failure=({"is_error": TRUE}, {"content.0.success": FALSE}),
        decisions=(
            (Decision.APPROVED, _create_decision_conditions("accept", "user_temporary")),
            (Decision.RULE, _create_decision_conditions("reject", "config")),
            (Decision.HOOK, _create_decision_conditions("reject", "hook")),
            (Decision.PERSON, _create_decision_conditions("reject", "user_reject", "user_abort")),
        ),
    ),
)
OPENAI_SCHEMAS = (
    RecordSchema(
        {"role": ("tool", "function")},
        ("tool_call_id", "tool_call_ids.0", "toolCallId"),
        result=("content", "error.message"),
        failure=({"error": ANY},),
    ),
    RecordSchema({"function.name": ANY}, ("id",), ("function.name",), ("function.arguments",)),
    RecordSchema({"type": ("function_call", "custom_tool_call")}, ("call_id",), ("name",), ("arguments", "input")),
    RecordSchema({"type": ("shell_call",)}, ("call_id",), arguments=("action",), default_tool="shell"),
    RecordSchema({"type": ("_call_output",)}, ("call_id",), result=("output",)),
    RecordSchema({"arguments": ANY}, ("id",), ("name", "function"), ("arguments",)),  # Also used by pi and Inspect.
)
_PI_RESULT_SCHEMA = RecordSchema(
    {"role": ("toolResult",)},
    ("toolCallId",),
    result=("content",),
    failure=({"isError": TRUE},),
    nested_calls=("nestedCalls.calls",),
)
GEMINI_PART_SCHEMAS = (
    RecordSchema({"functionCall": ANY}, ("functionCall.id",), ("functionCall.name",), ("functionCall.args",)),
    RecordSchema(
        {"functionResponse": ANY},
        ("functionResponse.id",),
        result=tuple(f"functionResponse.response{key}" for key in (".output", ".error", "")),
        failure=({"functionResponse.response.error": ANY},),
        decisions=((Decision.PERSON, {"toolCallResult.status": ("cancelled",)}),),
    ),
)
MESSAGE_SCHEMAS = (*ANTHROPIC_SCHEMAS, _PI_RESULT_SCHEMA, *OPENAI_SCHEMAS, *GEMINI_PART_SCHEMAS)
MESSAGE_CHILD_KEYS = ("messages", "message", "content", "parts", "tool_calls", "function_call")
_MESSAGE_WRAPPER_KEYS = ("history", "items", "input", "output", "request", "response", "choices")

FORMATS = (
    TranscriptFormat(
        "a list of messages",
        "messages",
        markers=(
            {"role": ANY, "content": ANY},
            {"role": ANY, "tool_calls": ANY},
            {"role": ANY, "parts": ANY},
            *({f"{key}.0.role": ANY} for key in ("messages", "request.messages", "history", "items", "input")),
            {"type": ("function_call",), "call_id": ANY},
            {"type": ("message",), "message.role": ANY},
        ),
        child_keys=MESSAGE_CHILD_KEYS + _MESSAGE_WRAPPER_KEYS,
        schemas=MESSAGE_SCHEMAS,
        run=("session.id", "session_id", "sessionId"),
        directory=("session.cwd", "cwd"),
        parse_text_calls=parse_common_xml_calls,
        is_fallback=True,
    ),
)
