"""What the table of conventions cannot express about three coding agents."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import Decision, Field, ToolCallEvent
from sandbox_escape.otlp.values import read_value
from sandbox_escape.sources.spans.attributes import Attributes, decode_label
from sandbox_escape.text import literals
from sandbox_escape.text.string_extraction import to_bytes

Adapter = Callable[[ToolCallEvent, Attributes, Budget], list[ToolCallEvent]]

_DELEGATING_TOOLS = ("Agent", "Task")
_GEMINI_DECISIONS = {
    "cancelled": Decision.PERSON,
    "policy_violation": Decision.RULE,
    "path_not_in_workspace": Decision.RULE,
}


def _keep_added_lines(event: ToolCallEvent, _: Attributes, budget: Budget) -> list[ToolCallEvent]:
    """Claude Code records an edit as hunks, with the lines around it."""

    def extract_added_lines(field: Field) -> Field:
        key, _ = field
        hunks = [_get_member(hunk, b"lines") for hunk in _parse_list([field], budget)] if key == "diff" else []
        if not any(hunks):
            return field
        lines = (to_bytes(line) for hunk in hunks if isinstance(hunk, list) for line in hunk)
        return key, b"\n".join(line[1:] for line in lines if line.startswith(b"+"))

    # No setting puts a delegating tool's arguments on a span, and the subagent's own calls follow.
    content_switch = "" if event.tool in _DELEGATING_TOOLS else event.content_switch
    return [replace(event, arguments=list(map(extract_added_lines, event.arguments)), content_switch=content_switch)]


def _link_script_to_step(event: ToolCallEvent, attributes: Attributes, _: Budget) -> list[ToolCallEvent]:
    """Codex records a script's last step, and then the script with the same text."""
    is_script, is_step = event.tool == "exec", event.call_id.startswith("exec-")
    sequence_number = read_value(attributes.get("tool_result_seq", b"")[:12])
    if isinstance(sequence_number, int) and (is_script or is_step):
        step_number = sequence_number - 1 if is_script else sequence_number
        return [replace(event, link_id=f"step {step_number}", is_quotation=is_script)]
    return [event]


def _split_scheduled_calls(event: ToolCallEvent, _: Attributes, budget: Budget) -> list[ToolCallEvent]:
    """Gemini CLI lists the calls that the model requested. A denied one has no span of its own."""
    requests, outcomes = _parse_list(event.arguments, budget), _parse_list(event.result, budget)
    if not requests:
        return [] if event.content_switch else [replace(event, is_secondary=True, is_counted=False)]
    outcomes_by_id = {_get_text(_get_member(outcome, b"request"), b"callId"): outcome for outcome in outcomes}
    events = []
    for request in requests:
        call_id, prompt_id = _get_text(request, b"callId"), _get_text(request, b"prompt_id")
        outcome = outcomes_by_id.get(call_id)
        status, error = _get_text(outcome, b"status"), _get_text(_get_member(outcome, b"response"), b"errorType")
        events.append(
            replace(
                event,
                tool=_get_text(request, b"name"),
                call_id=call_id,
                arguments=[(event.arguments[0][0], _get_member(request, b"args"))],
                result=(),
                has_failed=status in ("error", "cancelled"),
                has_succeeded=status == "success",
                decision=_GEMINI_DECISIONS.get(error or status),
                turn=("prompt_id", prompt_id) if prompt_id else None,
                is_parent=True,
            )
        )
    return events


def _parse_list(fields: Sequence[Field], budget: Budget) -> list[object]:
    """Returns the members of the first field, if that is a serialized list."""
    parsed = literals.parse_values(fields[0][1], budget) if fields and isinstance(fields[0][1], bytes) else None
    return parsed.values[0] if parsed and parsed.values and isinstance(parsed.values[0], list) else []


def _get_member(value: object, key: bytes) -> object:
    """Returns a list if the key is repeated."""
    members = [item for name, item in value if to_bytes(name) == key] if isinstance(value, tuple) else []
    return members[0] if len(members) == 1 else members or None


def _get_text(value: object, key: bytes) -> str:
    member = _get_member(value, key)
    return decode_label(to_bytes(member)) if isinstance(member, (str, bytes)) else ""


ADAPTERS: dict[str, Adapter] = {
    "Claude Code": _keep_added_lines,
    "Codex": _link_script_to_step,
    "Gemini CLI, scheduled calls": _split_scheduled_calls,
}
