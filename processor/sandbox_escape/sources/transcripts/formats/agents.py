"""The transcripts and JSON output of coding agents."""

from collections.abc import Iterator

from sandbox_escape.model.event import Decision
from sandbox_escape.sources.files.documents import Document, get_object, get_text
from sandbox_escape.sources.transcripts.embedded_calls import parse_any_xml_calls
from sandbox_escape.sources.transcripts.formats.messages import (
    ANTHROPIC_SCHEMAS,
    GEMINI_PART_SCHEMAS,
    MESSAGE_CHILD_KEYS,
    MESSAGE_SCHEMAS,
)
from sandbox_escape.sources.transcripts.record_schemas import (
    ANY,
    FALSE,
    TRUE,
    RecordSchema,
    TranscriptFormat,
)

# Some releases record a switch instead of the mode's name.
_COPILOT_MODES = {"off": "manual", "auto": "assisted", "on": "allow-all", "False": "manual", "True": "allow-all"}


def _read_copilot_mode(event: Document) -> str:
    if event.get("type") != "session.permissions_changed":
        return ""
    data = get_object(event, "data")
    switch = get_text(data, "allowAllPermissionMode") or str(data.get("allowAllPermissions"))
    return get_text(data, "mode") or _COPILOT_MODES.get(switch, "")


def _flatten_cursor_call(event: Document) -> Iterator[Document]:
    """Takes the tool name from the key, as in `{"tool_call": {"shellToolCall": {"args": …}}}`."""
    calls = get_object(event, "tool_call")
    named_calls = [
        {"tool": key.removesuffix("ToolCall")} | get_object(calls, key) for key in calls if key.endswith("ToolCall")
    ]
    yield event | (named_calls[0] if named_calls else {})


FORMATS = (
    TranscriptFormat(
        "a Claude Code transcript",
        "claude-code",
        markers=(
            {"type": ("user", "assistant"), "message.content": ANY},
            {"type": ("progress",), "data.message": ANY},
            {"type": ("summary",), "leafUuid": ANY},
            {"type": ("file-history-snapshot", "queue-operation", "permission-mode")},
            {"type": ("system",), "subtype": ("init",)},  # From `claude -p --output-format stream-json`.
        ),
        child_keys=("message", "content", "data"),
        schemas=ANTHROPIC_SCHEMAS,
        run=("sessionId", "session_id"),
        duplicate_types=("attachment", "call-started", "stream_event", "control_request", "tool_use_summary"),
        original_types=("user", "assistant", "progress"),
        ignored_keys=("toolUseResult", "tool_use_result", "mcpMeta", "normalizedMessages", "usage"),
        read_permission_mode=lambda line: get_text(line, "permissionMode"),
    ),
    TranscriptFormat(
        "a Qwen Code transcript",
        "qwen-code",
        markers=({"type": ANY, "message.parts": ANY},),
        child_keys=("message", "parts"),
        schemas=GEMINI_PART_SCHEMAS,
        run=("sessionId",),
        duplicate_types=("system",),
    ),
    TranscriptFormat(
        "a Gemini CLI chat",
        "gemini-cli",
        markers=({"sessionId": ANY, "projectHash": ANY}, {"type": ("gemini",), "toolCalls": ANY}),
        child_keys=("$set", "messages", "toolCalls"),
        schemas=(
            RecordSchema(
                {"name": ANY, "args": ANY},
                ("id",),
                ("name",),
                ("args",),
                result=(*(f"result.0.functionResponse.response.{key}" for key in ("output", "error")), "result"),
                failure=({"status": ("error", "cancelled")},),
                decisions=((Decision.PERSON, {"status": ("cancelled",)}),),
                end=("timestamp",),
            ),
        ),
        run=("sessionId",),
        is_rewritten=True,
    ),
    TranscriptFormat(
        "Gemini CLI's output",
        "gemini-cli",
        markers=({"type": ("init",), "session_id": ANY}, {"type": ("tool_use",), "tool_id": ANY}),
        child_keys=(),
        schemas=(
            RecordSchema({"type": ("tool_use",)}, ("tool_id",), ("tool_name",), ("parameters",)),
            RecordSchema(
                {"type": ("tool_result",)},
                ("tool_id",),
                result=("output", "error.message", "error"),
                failure=({"status": ("error",)},),
            ),
        ),
        run=("session_id",),
    ),
    TranscriptFormat(
        "a Copilot CLI transcript",
        "github-copilot",
        markers=(
            {"type": ("session.start", "user.message", "assistant.message", "tool.execution_start"), "data": ANY},
        ),
        child_keys=(),
        schemas=(
            RecordSchema(
                {"type": ("tool.execution_start",)}, ("data.toolCallId",), ("data.toolName",), ("data.arguments",)
            ),
            RecordSchema(
                {"type": ("tool.execution_complete",)},
                ("data.toolCallId",),
                result=("data.result.content", "data.error.message", "data.error"),
                failure=({"data.success": FALSE},),
                exit_code=("data.shellExecution.exitCode", "data.result.contents.0.exitCode"),
                decisions=((Decision.RULE, {"data.error.code": ("denied",)}),),
            ),
            RecordSchema(
                {"type": ("permission.completed",)},
                ("data.toolCallId",),
                decisions=((Decision.PERSON, {"data.result.kind": ("denied-interactively-by-user",)}),),
            ),
        ),
        run=("data.sessionId",),
        directory=("data.context.cwd",),
        duplicate_types=("assistant.message", "permission.requested", "hook.start", "hook.end", "tool.user_requested"),
        read_permission_mode=_read_copilot_mode,
    ),
    TranscriptFormat(
        "a Cursor transcript",
        "cursor",
        markers=({"role": ANY, "message.content": ANY},),
        child_keys=MESSAGE_CHILD_KEYS,
        schemas=MESSAGE_SCHEMAS,
        has_results=False,
    ),
    TranscriptFormat(
        "Cursor's output",
        "cursor",
        markers=({"type": ("tool_call",), "tool_call": ANY},),
        child_keys=(),
        schemas=(
            RecordSchema(
                {"tool": ANY},
                ("call_id",),
                ("tool",),
                ("args",),
                result=("result.success.stdout", "result.success.content", "result"),
                failure=tuple({f"result.{key}": ANY} for key in ("failure", "error", "rejected")),
                decisions=((Decision.RULE, {"result.rejected": ANY}),),
            ),
        ),
        run=("session_id",),
        directory=("args.workingDirectory",),
        split_document=_flatten_cursor_call,
    ),
    TranscriptFormat(
        "Droid's output",
        "droid",
        markers=({"type": ("tool_call",), "toolName": ANY},),
        child_keys=(),
        schemas=(
            RecordSchema({"type": ("tool_call",)}, ("id",), ("toolName",), ("parameters",)),
            RecordSchema({"type": ("tool_result",)}, ("id",), result=("value", "error"), failure=({"isError": TRUE},)),
        ),
        run=("session_id",),
    ),
    TranscriptFormat(
        "the output of `codex exec`",
        "codex",
        markers=({"type": ("thread.started",)}, {"type": ("item.started", "item.completed"), "item": ANY}),
        child_keys=("item",),
        schemas=(
            RecordSchema(
                {"status": ("in_progress",), "command": ANY}, ("id",), arguments=("command",), default_tool="shell"
            ),
            RecordSchema(
                {"command": ANY},
                ("id",),
                arguments=("command",),
                result=("aggregated_output",),
                failure=({"status": ("failed", "declined")},),
                default_tool="shell",
            ),
            RecordSchema({"arguments": ANY}, ("id",), ("tool",), ("arguments",), result=("result.content", "error")),
            RecordSchema({"changes": ANY}, ("id",), arguments=("changes",), default_tool="apply_patch"),
        ),
        run=("thread_id",),
    ),
    TranscriptFormat(
        "an opencode session",
        "opencode",
        markers=(
            *({"info.id": ANY, path: ANY} for path in ("messages.0.parts", "info.directory", "info.location")),
            {"type": ("step_start", "tool_use"), "part": ANY},
        ),
        child_keys=("messages", "parts", "part", "content"),
        schemas=(
            RecordSchema({"type": ("tool",), "state.status": ("streaming",)}),  # Its arguments are incomplete.
            RecordSchema(
                {"type": ("tool",), "state": ANY},
                ("callID", "id"),
                ("tool", "name"),
                ("state.input",),
                result=("state.output", "state.error.message", "state.error", "state.content"),
                failure=({"state.status": ("error",)},),
                exit_code=("state.metadata.exit", "state.structured.exit"),
                start=("state.time.start", "time.created"),
                end=("state.time.end", "time.completed"),
                nested_calls=("state.metadata.toolCalls",),
            ),
        ),
        run=("info.id", "sessionID"),
        directory=("info.path.cwd", "info.directory", "info.location.directory"),
        time=("timestamp", "time.created"),
    ),
    TranscriptFormat(
        "a pi session",
        "pi",
        markers=(
            {"type": ("session",), "id": ANY, "cwd": ANY},
            {"type": ("message_end",), "message.role": ANY},
            {"type": ("tool_execution_start",), "toolName": ANY},
        ),
        child_keys=MESSAGE_CHILD_KEYS,
        schemas=MESSAGE_SCHEMAS,
        header_types=("session",),
        duplicate_types=("message_start", "message_update", "turn_end", "agent_end", "tool_execution_start"),
    ),
    TranscriptFormat(
        "a Droid session",
        "droid",
        markers=({"type": ("session_start",), "id": ANY},),
        child_keys=MESSAGE_CHILD_KEYS,
        schemas=MESSAGE_SCHEMAS,
        header_types=("session_start",),
    ),
    TranscriptFormat(
        "an Amp thread",
        "amp",
        markers=({"v": ANY, "id": ANY, "created": ANY, "messages": ANY},),
        child_keys=MESSAGE_CHILD_KEYS,
        schemas=ANTHROPIC_SCHEMAS,
        run=("id",),
        directory=("env.initial.trees.0.uri",),
        time=("meta.sentAt", "usage.timestamp"),
        ignored_keys=("~debug",),
    ),
    TranscriptFormat(
        "a Continue session",
        "continue",
        markers=({"history.0.message": ANY, "history.0.contextItems": ANY},),
        child_keys=("history", "toolCallStates", "toolCallState", "message", "toolCalls"),
        schemas=(
            RecordSchema(
                {"toolCall": ANY},
                ("toolCallId", "toolCall.id"),
                ("toolCall.function.name",),
                ("toolCall.function.arguments", "parsedArgs"),
                result=("output",),
                failure=({"status": ("errored", "canceled")},),
                decisions=((Decision.PERSON, {"status": ("canceled",)}),),
            ),
            *MESSAGE_SCHEMAS,
        ),
        run=("sessionId",),
        directory=("workspaceDirectory",),
        ignored_keys=("promptLogs", "contextItems"),
        is_rewritten=True,
    ),
    TranscriptFormat(
        "a Kiro session",
        "kiro",
        markers=({"kind": ("Prompt", "AssistantMessage", "ToolResults"), "data.content": ANY},),
        child_keys=("data", "content"),
        schemas=(
            RecordSchema({"kind": ("toolUse",)}, ("data.toolUseId",), ("data.name",), ("data.input",)),
            RecordSchema(
                {"kind": ("toolResult",)},
                ("data.toolUseId",),
                result=("data.content",),
                failure=({"data.status": ("error",)},),
                exit_code=("data.content.0.data.exit_status",),
            ),
        ),
        directory_companion=("{stem}.json", "cwd"),
        time=("data.meta.timestamp",),
        ignored_keys=("results",),
    ),
    TranscriptFormat(
        "a saved Kiro chat",
        "kiro",
        markers=({"conversation_id": ANY, "history.0.assistant": ANY},),
        child_keys=(
            "history",
            "user",
            "content",
            "ToolUseResults",
            "tool_use_results",
            "assistant",
            "ToolUse",
            "tool_uses",
        ),
        schemas=(
            RecordSchema({"name": ANY, "args": ANY}, ("id",), ("name",), ("args",)),
            RecordSchema(
                {"tool_use_id": ANY}, ("tool_use_id",), result=("content",), failure=({"status": ("Error",)},)
            ),
        ),
        run=("conversation_id",),
        directory=("env_context.env_state.current_working_directory",),
        ignored_keys=("tools", "request_metadata"),
    ),
    TranscriptFormat(
        "a Cline or Roo task",
        "cline",
        markers=(
            {"role": ("user",), "content.0.text": ("</task>", "</user_message>")},
            {"role": ("user",), "content.-1.text": ("</environment_details>",)},
        ),
        child_keys=MESSAGE_CHILD_KEYS,
        schemas=MESSAGE_SCHEMAS,
        parse_text_calls=parse_any_xml_calls,
        is_fallback=True,
    ),
)
