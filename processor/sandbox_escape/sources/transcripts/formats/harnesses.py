"""The trajectories of agents that run under a harness, as for an evaluation."""

from collections.abc import Iterator

from sandbox_escape.model.event import Decision
from sandbox_escape.sources.files.documents import Document, get_object, get_objects, get_text
from sandbox_escape.sources.transcripts.embedded_calls import parse_fenced_calls
from sandbox_escape.sources.transcripts.formats.messages import (
    MESSAGE_CHILD_KEYS,
    MESSAGE_SCHEMAS,
    OPENAI_SCHEMAS,
)
from sandbox_escape.sources.transcripts.record_schemas import (
    ANY,
    FALSE,
    TRUE,
    RecordSchema,
    TranscriptFormat,
)

_ATTACHMENT_PREFIX = "attachment://"
_OPENHANDS_TOOLS = ("run", "run_ipython", "read", "write", "edit", "browse", "browse_interactive", "mcp")


def _split_inspect_samples(log: Document) -> Iterator[Document]:
    """Inspect's events have the calls' times, and its messages have the calls of agents that it only observes."""
    if "eval" in log and "samples" not in log:
        yield log
    for sample in get_objects(log, "samples") if "eval" in log else [log]:
        attachments = get_object(sample, "attachments")
        events = [
            event if event.get("event") == "tool" else {"events": event.get("events")}
            for event in get_objects(sample, "events")
        ]
        run_field = {"run": get_text(sample, "uuid") or f"sample {sample.get('id')}, epoch {sample.get('epoch')}"}
        yield run_field | _resolve_attachments({"events": events, "messages": sample.get("messages")}, attachments)


def _resolve_attachments(document: Document, attachments: Document) -> Document:
    pending: list[object] = [document]
    while pending:
        if isinstance(container := pending.pop(), (dict, list)):
            for key, value in container.items() if isinstance(container, dict) else enumerate(container):
                if isinstance(value, str) and value.startswith(_ATTACHMENT_PREFIX):
                    container[key] = attachments.get(value.removeprefix(_ATTACHMENT_PREFIX), value)
                else:
                    pending.append(value)
    return document


def _select_swe_agent_steps(trajectory: Document) -> Iterator[Document]:
    """Without function calling, SWE-agent's commands are only in its steps."""
    has_calls = any(message.get("tool_calls") for message in get_objects(trajectory, "history"))
    yield trajectory | {"steps": trajectory.get("history" if has_calls else "trajectory")}


FORMATS = (
    TranscriptFormat(
        "OpenHands events",
        "openhands",
        markers=(
            {"source": ANY, "action": ANY, "args": ANY},
            {"source": ANY, "observation": ANY, "extras": ANY},
            *({f"{path}.source": ANY, f"{path}.action": ANY} for path in ("history.0", "history.0.0")),
            *({f"{key}.0.kind": ("Event",)} for key in ("history", "items", "events")),
            {"kind": ("ActionEvent", "ObservationEvent", "MessageEvent", "SystemPromptEvent", "ACPToolCallEvent")},
        ),
        child_keys=("history", "items", "events"),
        schemas=(
            *(
                RecordSchema(conditions, ("id",), ("tool_call_metadata.function_name", "action"), ("args",))
                for conditions in (
                    {"args": ANY, "tool_call_metadata": ANY},
                    {"args": ANY, "action": _OPENHANDS_TOOLS},
                )
            ),
            *(
                RecordSchema(
                    {"cause": ANY} | conditions,
                    ("cause",),
                    result=("content",),
                    failure=({"success": FALSE}, {"observation": ("error", "user_rejected")}),
                    exit_code=("extras.metadata.exit_code", "extras.exit_code"),
                    decisions=((Decision.PERSON, {"observation": ("user_rejected",)}),),
                )
                for conditions in (
                    {"tool_call_metadata": ANY},
                    {"observation": (*_OPENHANDS_TOOLS, "user_rejected", "error")},
                )
            ),
            RecordSchema(
                {"kind": ("ActionEvent",)},
                ("id",),
                ("tool_name",),
                ("tool_call.arguments", "tool_call.function.arguments", "action"),
            ),
            RecordSchema(
                {
                    "kind": ("ACPToolCallEvent",)
                },  # A call of another agent. It is written again when its status changes.
                ("tool_call_id",),
                ("tool_kind", "title"),
                ("raw_input",),
                result=("raw_output",),
                failure=({"is_error": TRUE}, {"status": ("failed",)}),
            ),
            RecordSchema(
                {"action_id": ANY},
                ("action_id",),
                result=("observation.content", "observation.output", "rejection_reason", "observation"),
                failure=({"observation.is_error": TRUE}, {"rejection_reason": ANY}),
                exit_code=("observation.exit_code",),
                decisions=(
                    (Decision.HOOK, {"rejection_source": ("hook",)}),
                    (Decision.PERSON, {"kind": ("UserRejectObservation",)}),
                ),
            ),
        ),
        run=("instance_id",),
        directory=("extras.metadata.working_dir", "observation.metadata.working_dir"),
        is_rewritten=True,
    ),
    TranscriptFormat(
        "a SWE-agent trajectory",
        "swe-agent",
        markers=({"trajectory.0.action": ANY, "trajectory.0.observation": ANY},),
        child_keys=("steps", "tool_calls"),
        schemas=(
            *OPENAI_SCHEMAS,
            RecordSchema({"observation": ANY}, arguments=("action",), result=("observation",), default_tool="bash"),
        ),
        directory=("trajectory.0.state.working_dir",),
        split_document=_select_swe_agent_steps,
    ),
    TranscriptFormat(
        "a mini-swe-agent trajectory",
        "mini-swe-agent",
        markers=({"trajectory_format": ANY, "messages": ANY}, {"info.mini_version": ANY}),
        child_keys=(*MESSAGE_CHILD_KEYS, "output"),
        schemas=MESSAGE_SCHEMAS,
        run=("instance_id",),
        directory=("info.config.environment.cwd",),
        time=("timestamp", "extra.timestamp"),
        ignored_keys=("info", "extra"),
        parse_text_calls=parse_fenced_calls,
    ),
    TranscriptFormat(
        "an ATIF trajectory",
        "atif",
        markers=({"schema_version": ANY, "steps": ANY},),
        child_keys=("steps", "tool_calls", "observation", "results", "subagent_trajectories"),
        schemas=(
            RecordSchema({"function_name": ANY}, ("tool_call_id",), ("function_name",), ("arguments",)),
            RecordSchema({"content": ANY}, ("source_call_id",), result=("content",)),
        ),
        run=("session_id",),
        step_key="tool_calls",
    ),
    TranscriptFormat(
        "an Inspect log",
        "inspect",
        markers=({"eval.task": ANY}, {"epoch": ANY, "messages": ANY, "events": ANY}),
        child_keys=("events", "messages", "tool_calls"),
        schemas=(
            RecordSchema(
                {"event": ("tool",)},
                ("id",),
                ("function",),
                ("arguments",),
                result=("error.message", "result"),
                failure=({"error": ANY},),
                decisions=((Decision.RULE, {"error.type": ("approval",)}),),
                start=("timestamp",),
                end=("completed",),
            ),
            *OPENAI_SCHEMAS,
        ),
        run=("run",),
        is_rewritten=True,
        split_document=_split_inspect_samples,
    ),
)
