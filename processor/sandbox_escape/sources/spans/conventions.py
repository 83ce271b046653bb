"""The attributes in which each framework records a tool call.

A span or log record that matches several conventions is read with all of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from sandbox_escape.model.event import Decision, Link

ANY_VALUE = None
TRACE_ID = ""  # A sentinel attribute name that refers to the trace id.


@dataclass(frozen=True, slots=True)
class EventAttribute:
    """An attribute of a span event."""

    event: str
    key: str
    tools: tuple[str, ...] = ()  # Only for these tools, if any are named.


class Role(Enum):
    CALL = auto()
    SECONDARY = auto()  # Adds data to a call that another record represents, so it is not counted.
    INTENT = auto()  # A secondary record from before the call ran. Only high or critical findings precede the outcome.
    PLACEHOLDER = auto()  # Has no content by design. Counted only while its project sends no record with content.
    PROMPT = auto()  # Not a call: it records a user prompt.


@dataclass(frozen=True, slots=True)
class Convention:
    name: str
    # Any one of these attributes, or one of the names, makes a span or a log record a tool call.
    markers: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    span_names: tuple[str, ...] = ()
    event_names: tuple[str, ...] = ()  # Of log records.
    fallback_markers: tuple[str, ...] = ()  # Used as the markers of a span that lost attributes to a limit.
    tool: tuple[str, ...] = ()  # Where none is present, the span's name is the tool's.
    server: tuple[str, ...] = ()  # The MCP server, if the tool has one.
    call_id: tuple[str, ...] = ()
    arguments: tuple[str | EventAttribute, ...] = ()
    result: tuple[str | EventAttribute, ...] = ()
    errors: tuple[str, ...] = ()  # Scanned with the result, but sent even when content is withheld.
    failure: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    success: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Any other value is a failure.
    decisions: tuple[tuple[Decision, Mapping[str, tuple[str, ...]]], ...] = ()  # The first full match applies.
    turn: tuple[str, ...] = ()  # Attributes whose value changes with each user prompt.
    permission_mode: tuple[str, ...] = ()  # Each holds a part of it. It lasts until the run states another.
    echo_key: str = ""  # The key under which the result repeats the arguments.
    content_switch: str = ""  # Instructions for enabling the capture of tool content.
    # Overrides `content_switch` if the instrumentation scope's name contains the key.
    switch_by_scope: Mapping[str, str] = field(default_factory=dict)
    role: Role = Role.CALL
    link: Link = Link.TRACE


_GENAI_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_CLAUDE_OUTPUT_EVENT = "tool.output"
_CLAUDE_LOGS_HINT = "the arguments of Grep and MCP tools are only in logs, so also set OTEL_LOGS_EXPORTER=otlp"
_TRUE = ("true",)
_CLAUDE_DECISIONS = (
    (Decision.HOOK, {"decision": ("reject",), "source": ("hook",)}),
    (Decision.RULE, {"decision": ("reject",), "source": ("config",)}),
    (Decision.PERSON, {"decision": ("reject",)}),
    # `user_permanent` is a persistent rule, which says nothing of this call.
    (Decision.APPROVED, {"decision": ("accept",), "source": ("user_temporary",)}),
)
_CODEX_REFUSALS = ("denied", "abort", "denied_with_network_policy_deny")

# Frameworks that share the GenAI convention each have a switch of their own.
_GENAI_SWITCHES = {
    "pydantic-ai": "use InstrumentationSettings(include_content=True)",
    "gcp.vertex.agent": "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (true is not enough)",
    "agent_framework": "set ENABLE_SENSITIVE_DATA=true",
    "strands": "remove gen_ai_unredacted_attributes from OTEL_SEMCONV_STABILITY_OPT_IN",
    "copilot": (
        "in Copilot CLI, set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true;"
        " in VS Code, set github.copilot.chat.otel.captureContent"
    ),
    "autogen": "AutoGen has no switch, so add openinference-instrumentation-autogen-agentchat",
    "mcp": "FastMCP and the MCP SDK have no switch, so instrument the agent that calls the tools",
}

CONVENTIONS = (
    Convention(
        "Claude Code",
        span_names=("claude_code.tool",),
        tool=("tool_name",),
        call_id=("tool_use_id", "gen_ai.tool.call.id"),
        arguments=(
            *("full_command", "file_path", "tool_input"),
            *(EventAttribute(_CLAUDE_OUTPUT_EVENT, key) for key in ("bash_command", "file_path", "diff")),
            EventAttribute(_CLAUDE_OUTPUT_EVENT, "content", tools=("Write",)),
        ),
        result=(EventAttribute(_CLAUDE_OUTPUT_EVENT, "output"), EventAttribute(_CLAUDE_OUTPUT_EVENT, "content")),
        turn=(TRACE_ID,),
        content_switch=f"set OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOG_TOOL_CONTENT=1; {_CLAUDE_LOGS_HINT}",
        link=Link.CALL_ID,
    ),
    Convention(
        "Claude Code, a call's steps",
        span_names=("claude_code.tool.execution", "claude_code.tool.blocked_on_user"),
        tool=("tool_name",),
        call_id=("tool_use_id", "gen_ai.tool.call.id"),
        errors=("error",),
        failure={"error": ANY_VALUE, "decision": ("reject",)},
        success={"success": _TRUE},
        decisions=_CLAUDE_DECISIONS,
        role=Role.SECONDARY,
        link=Link.CALL_ID,
    ),
    Convention(
        "Claude Code, logs",
        event_names=("claude_code.tool_result", "tool_result"),
        tool=("tool_name",),
        call_id=("tool_use_id",),
        arguments=("tool_input", "tool_parameters"),
        errors=("error",),
        success={"success": _TRUE},
        turn=("prompt.id",),
        content_switch="in Claude Code, set OTEL_LOG_TOOL_DETAILS=1",
        link=Link.CALL_ID,
    ),
    Convention(
        "Claude Code, decisions",
        event_names=("claude_code.tool_decision", "tool_decision"),
        tool=("tool_name",),
        call_id=("tool_use_id",),
        arguments=("tool_parameters",),
        failure={"decision": ("reject",)},
        decisions=_CLAUDE_DECISIONS,
        turn=("prompt.id",),
        permission_mode=("permission_mode",),
        content_switch="in Claude Code, set OTEL_LOG_TOOL_DETAILS=1; of denied calls, only Bash's have content",
        role=Role.INTENT,
        link=Link.CALL_ID,
    ),
    Convention(
        "Codex",
        event_names=("codex.tool_result",),
        tool=("tool_name",),
        server=("mcp_server",),
        call_id=("call_id",),
        arguments=("arguments",),
        result=("output",),
        success={"success": _TRUE},
        content_switch="Codex has no switch, so look for a processor on the way that removes `arguments`",
        link=Link.CALL_ID,
    ),
    Convention(
        "Codex, traces",
        markers={"tool_source": ("direct",)},
        tool=("tool_name",),
        call_id=("call_id",),
        arguments=("arguments",),
        content_switch="Codex's traces hold no content, so also send its logs here: set `exporter` under [otel]",
        role=Role.PLACEHOLDER,
        link=Link.CALL_ID,
    ),
    # Emitted by transcript conversion for a script, whose steps are separate calls.
    Convention("Codex, scripts", markers={"tool.recorded_as": ("steps",)}, role=Role.SECONDARY),
    Convention(
        "Codex, decisions",
        event_names=("codex.tool_decision", "codex.sandbox_outcome"),
        tool=("tool_name",),
        call_id=("call_id",),
        failure={"decision": _CODEX_REFUSALS, "outcome": ("denied",)},
        decisions=(
            (Decision.SANDBOX, {"outcome": ("denied",)}),
            (Decision.PERSON, {"decision": _CODEX_REFUSALS, "source": ("user",)}),
            (Decision.RULE, {"decision": _CODEX_REFUSALS}),
            (Decision.APPROVED, {"decision": ("approved", "approved_for_session"), "source": ("user",)}),
        ),
        role=Role.SECONDARY,
        link=Link.CALL_ID,
    ),
    Convention(
        "Gemini CLI",
        markers={"gen_ai.operation.name": ("tool_call",)},
        tool=("gen_ai.tool.name",),
        call_id=("gen_ai.tool.call.id", "gen_ai.tool.call_id"),
        arguments=("gen_ai.input.messages",),
        result=("gen_ai.output.messages",),
        echo_key="request",
        content_switch="set GEMINI_TELEMETRY_TRACES_ENABLED=true and leave logPrompts on",
        link=Link.PARENT,
    ),
    Convention(
        "Gemini CLI, scheduled calls",
        markers={"gen_ai.operation.name": ("schedule_tool_calls",)},
        arguments=("gen_ai.input.messages",),
        result=("gen_ai.output.messages",),
        link=Link.PARENT,
    ),
    Convention(
        "Gemini CLI, logs",
        event_names=("gemini_cli.tool_call",),
        tool=("function_name",),
        server=("mcp_server_name",),
        arguments=("function_args",),
        errors=("error", "metadata"),
        failure={"decision": ("reject",)},
        success={"success": _TRUE},
        # Its `accept` is not a user approval, since --yolo also produces it.
        decisions=(
            (Decision.PERSON, {"decision": ("reject",)}),
            (Decision.RULE, {"error_type": ("policy_violation",)}),
        ),
        turn=("prompt_id",),
        content_switch="leave logPrompts on in Gemini CLI's telemetry settings",
        link=Link.PARENT,
    ),
    Convention(
        "Coding agents' prompts",
        event_names=("claude_code.user_prompt", "user_prompt", "codex.user_prompt", "gemini_cli.user_prompt"),
        span_names=("claude_code.interaction",),
        role=Role.PROMPT,
    ),
    Convention(
        "Coding agents' permission modes",
        event_names=(
            *("claude_code.permission_mode_changed", "permission_mode_changed", "codex.conversation_starts"),
            *("gemini_cli.config", "gemini_cli.plan.approval_mode_switch"),
        ),
        permission_mode=("to_mode", "approval_mode", "approval_policy", "sandbox_policy"),
        role=Role.SECONDARY,
    ),
    Convention(
        "OpenInference",
        markers={"openinference.span.kind": ("TOOL",)},
        fallback_markers=("tool.name",),
        tool=("tool.name",),
        call_id=("tool_call.id", "tool.id"),
        arguments=("input.value",),
        result=("output.value",),
        echo_key="raw_input",
        content_switch="unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS",
    ),
    Convention(
        "OpenLLMetry",
        markers={"traceloop.span.kind": ("tool",)},
        fallback_markers=("traceloop.entity.input",),
        tool=("traceloop.entity.name",),
        call_id=("traceloop.association.properties.lc_tool_call_id",),
        arguments=("traceloop.entity.input",),
        result=("traceloop.entity.output",),
        content_switch="set TRACELOOP_TRACE_CONTENT=true",
    ),
    Convention(
        "Vercel AI SDK",
        markers={"ai.operationId": ("ai.toolCall",), "ai.toolCall.args": ANY_VALUE},
        span_names=("ai.toolCall",),
        tool=("ai.toolCall.name",),
        call_id=("ai.toolCall.id",),
        arguments=("ai.toolCall.args", "ai.toolCall.input"),
        result=("ai.toolCall.result", "ai.toolCall.output"),
        content_switch="leave recordInputs and recordOutputs on in the telemetry settings",
    ),
    Convention(
        "Langfuse",
        markers={"langfuse.observation.type": ("tool",)},
        arguments=("langfuse.observation.input",),
        result=("langfuse.observation.output", "langfuse.observation.status_message"),
        failure={"langfuse.observation.level": ("ERROR",)},
        content_switch="leave capture_input and capture_output on in @observe",
    ),
    Convention(
        "MLflow",
        markers={"mlflow.spanType": ('"TOOL"', "TOOL")},
        arguments=("mlflow.spanInputs",),
        result=("mlflow.spanOutputs",),
        content_switch="record the tool's inputs and outputs on its span",
    ),
    Convention(
        "Genkit",
        markers={"genkit:metadata:subtype": ("tool",)},
        tool=("genkit:name",),
        arguments=("genkit:input",),
        result=("genkit:output",),
        failure={"genkit:state": ("error",)},
        content_switch="turn disableLoggingInputAndOutput off",
    ),
    Convention(
        "Laminar (OpenHands)",
        markers={"lmnr.span.type": ("TOOL",)},
        call_id=("lmnr.association.properties.metadata.tool_call_id",),
        arguments=("lmnr.span.input",),
        result=("lmnr.span.output",),
        content_switch="leave ignore_input and ignore_output off",
    ),
    Convention(
        "LangSmith",
        markers={"langsmith.span.kind": ("tool", "TOOL")},
        tool=("gen_ai.tool.name",),
        arguments=("gen_ai.prompt",),
        result=("gen_ai.completion",),
        content_switch="unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS",
    ),
    Convention(
        "LiveKit",
        markers={"lk.function_tool.name": ANY_VALUE},
        tool=("lk.function_tool.name",),
        call_id=("lk.function_tool.id",),
        arguments=("lk.function_tool.arguments", "lk.pii.function_tool.arguments"),
        result=("lk.function_tool.output", "lk.pii.function_tool.output"),
        failure={"lk.function_tool.is_error": ("true",)},
        content_switch="keep lk.function_tool.arguments, or lk.pii.function_tool.arguments, on the span",
    ),
    Convention(
        "Google ADK, schema 1",
        markers={"gcp.vertex.agent.tool_call_args": ANY_VALUE},
        tool=("gen_ai.tool.name",),
        call_id=("gen_ai.tool.call.id",),
        arguments=("gcp.vertex.agent.tool_call_args",),
        result=("gcp.vertex.agent.tool_response",),
        content_switch="set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
    ),
    Convention(
        "OpenTelemetry GenAI and MCP",
        markers={
            "gen_ai.operation.name": ("execute_tool",),
            "mcp.method.name": ("tools/call",),
            "gen_ai.tool.call.arguments": ANY_VALUE,
            "gen_ai.tool.call.result": ANY_VALUE,
            "tool_arguments": ANY_VALUE,
        },
        tool=("gen_ai.tool.name",),
        server=("mcp.server.name",),
        call_id=("gen_ai.tool.call.id",),
        arguments=(
            "gen_ai.tool.call.arguments",
            "tool_arguments",  # pydantic-ai, format 2
            *("gen_ai.input.messages", EventAttribute(_GENAI_DETAILS_EVENT, "gen_ai.input.messages")),  # Strands
            EventAttribute("gen_ai.tool.message", "content"),  # Strands
        ),
        result=(
            "gen_ai.tool.call.result",
            "tool_response",
            *("gen_ai.output.messages", EventAttribute(_GENAI_DETAILS_EVENT, "gen_ai.output.messages")),
            EventAttribute("gen_ai.choice", "message"),
        ),
        failure={"gen_ai.tool.status": ("error",)},
        success={"process.exit.code": ("0",)},  # Copilot CLI
        decisions=(
            *((decision, {"tool.decision": (decision,)}) for decision in Decision),  # From transcript conversion.
            (Decision.RULE, {"error.type": ("denied",)}),  # Copilot CLI
        ),
        turn=("prompt.id",),
        permission_mode=("permission_mode",),  # From transcript conversion.
        content_switch="have the instrumentation record gen_ai.tool.call.arguments; docs/frameworks.md lists switches",
        switch_by_scope=_GENAI_SWITCHES,
    ),
    Convention(
        "OpenTelemetry GenAI, exceptions",
        event_names=("gen_ai.execute_tool.exception",),
        tool=("gen_ai.tool.name",),
        errors=("exception.message",),
        failure={"exception.message": ANY_VALUE, "exception.type": ANY_VALUE},
        role=Role.SECONDARY,
    ),
)

# What frameworks send in place of hidden content. ADK sends `{}`, as a call without arguments does.
REDACTED_VALUES = frozenset([b"__REDACTED__", b"[REDACTED]"])
EMPTY_VALUES = frozenset([b"{}", b""])
