"""Reads a span's tool call from the attributes that its conventions name."""

from collections.abc import Iterable, Sequence

from sandbox_escape.model.event import MODE_SEPARATOR, Decision, Field, Link, ToolCallEvent
from sandbox_escape.otlp.values import SMALL_VALUE_BYTES
from sandbox_escape.otlp.view_pb2 import Span
from sandbox_escape.sources.spans.agent_adapters import ADAPTERS
from sandbox_escape.sources.spans.attributes import Attributes, decode_content, decode_label, get_first_text
from sandbox_escape.sources.spans.conventions import (
    CONVENTIONS,
    EMPTY_VALUES,
    REDACTED_VALUES,
    TRACE_ID,
    Convention,
    EventAttribute,
    Role,
)
from sandbox_escape.sources.spans.logs import LOG_PREFIX
from sandbox_escape.text.string_extraction import to_bytes

_STATUS_OK, _STATUS_ERROR = 1, 2
_OPERATION_PREFIXES = (b"execute_tool ", b"tools/call ")
_MAX_PLACEHOLDER_BYTES = max(map(len, REDACTED_VALUES | EMPTY_VALUES))


class _FieldKeys:
    """Where arguments, results or errors may be."""

    def __init__(self, keys: Iterable[str | EventAttribute]) -> None:
        keys = list(keys)
        self._attributes = list(dict.fromkeys(key for key in keys if isinstance(key, str)))
        self.in_events = {
            (key.event.encode(), key.key.encode()): key for key in keys if isinstance(key, EventAttribute)
        }

    def read_fields(self, attributes: Attributes) -> list[Field]:
        fields: list[Field] = []
        previous = None
        for key in self._attributes:
            # Frameworks that follow two conventions send everything twice.
            if key in attributes and (value := attributes[key]) != previous:
                fields.append((key, decode_content(value)))
                previous = value
        return fields


class ConventionReader:
    """The conventions that one span matches, merged and encoded once for all spans like it."""

    def __init__(self, conventions: Sequence[Convention]) -> None:
        self.conventions = rows = conventions
        self.role = next((row.role for row in rows if row.role in (Role.SECONDARY, Role.INTENT)), Role.CALL)
        self.is_prompt = all(row.role is Role.PROMPT for row in rows)
        self.adapter = next((ADAPTERS[row.name] for row in rows if row.name in ADAPTERS and row in CONVENTIONS), None)
        self._tool_keys = [key for row in rows for key in row.tool]
        self._server_keys = [key for row in rows for key in row.server]
        self._call_id_keys = [key for row in rows for key in row.call_id]
        self._turn_keys = [key for row in rows for key in row.turn]
        self._mode_keys = list(dict.fromkeys(key for row in rows for key in row.permission_mode))
        self._arguments = _FieldKeys(key for row in rows for key in row.arguments)
        self._result = _FieldKeys(key for row in rows for key in row.result)
        self._errors = _FieldKeys(key for row in rows for key in row.errors)
        self._failure = {"error.type": None} | {
            key: encode_values(values) for row in rows for key, values in row.failure.items()
        }
        self._success = {key: encode_values(values) for row in rows for key, values in row.success.items()}
        self._decisions = [
            (decision, [(key, encode_values(values)) for key, values in conditions.items()])
            for row in rows
            for decision, conditions in row.decisions
        ]
        self._decision_keys = list(dict.fromkeys(conditions[0][0] for _, conditions in self._decisions))
        self._echo_key = next((row.echo_key.encode() for row in rows if row.echo_key), None)
        self._content_convention = next((row for row in rows if row.arguments), None)
        self._link = next((row.link for row in rows if row.link is not Link.TRACE), Link.TRACE)
        self._is_secondary, self._is_intent = self.role is Role.SECONDARY, self.role is Role.INTENT

    def read_event(self, span: Span, attributes: Attributes, scope_name: str) -> ToolCallEvent:
        tool = get_first_text(attributes, self._tool_keys) or decode_label(_get_tool_from_name(span.name))
        arguments, result = self._arguments.read_fields(attributes), self._result.read_fields(attributes)
        errors = self._errors.read_fields(attributes)
        has_failed = has_succeeded = False
        for span_event in span.events:
            name = span_event.name
            has_failed |= name.endswith(b"exception")
            for attribute in span_event.attributes:
                key = self._arguments.in_events.get((name, attribute.key))
                if key and (not key.tools or tool in key.tools):
                    arguments.append((key.key, decode_content(attribute.value)))
                elif key := self._result.in_events.get((name, attribute.key)):
                    result.append((key.key, decode_content(attribute.value)))
                elif attribute.key == b"exception.message":
                    errors.append(("exception.message", decode_content(attribute.value)))
                    has_failed = True
        if span.HasField("status"):
            status = span.status
            has_failed |= status.code == _STATUS_ERROR
            has_succeeded = status.code == _STATUS_OK
            if status.message:
                errors.append(("status.message", status.message))
        for failure_key, values in self._failure.items():
            if failure_key in attributes and (scalar := _read_scalar(attributes[failure_key])):
                has_failed |= values is None or scalar in values
        for success_key, values in self._success.items():
            if success_key in attributes and (scalar := _read_scalar(attributes[success_key])):
                has_succeeded = values is None or scalar in values
                has_failed |= not has_succeeded
        withheld_by = self._content_convention if is_content_withheld(arguments, result) else None
        is_intent = self._is_intent and not has_failed  # A denied call has no other record to represent it.
        return ToolCallEvent(
            tool=tool,
            server=get_first_text(attributes, self._server_keys),
            call_id=get_first_text(attributes, self._call_id_keys),
            arguments=arguments,
            result=result + errors,
            echo_key=self._echo_key,
            has_failed=has_failed,
            has_succeeded=has_succeeded,
            decision=self._read_decision(attributes),
            turn=self._read_turn(span, attributes),
            permission_mode=self._read_permission_mode(attributes),
            is_counted=not (is_intent or self._is_secondary),
            is_intent=is_intent,
            is_secondary=self._is_secondary,
            is_placeholder=withheld_by is not None and withheld_by.role is Role.PLACEHOLDER,
            content_switch=_get_content_switch(withheld_by, scope_name) if withheld_by else "",
            link=self._link,
        )

    def _read_decision(self, attributes: Attributes) -> Decision | None:
        if not any(map(attributes.__contains__, self._decision_keys)):
            return None
        for decision, conditions in self._decisions:
            if all(
                key in attributes and _read_scalar(attributes[key]).lower() in (values or ())
                for key, values in conditions
            ):
                return decision
        return None

    def _read_permission_mode(self, attributes: Attributes) -> str:
        parts = [get_first_text(attributes, (key,)) for key in self._mode_keys if key in attributes]
        return MODE_SEPARATOR.join(filter(None, parts)) if parts else ""

    def _read_turn(self, span: Span, attributes: Attributes) -> tuple[str, str] | None:
        for key in reversed(self._turn_keys):
            if value := span.trace_id[:16].hex() if key == TRACE_ID else get_first_text(attributes, (key,)):
                return key, value
        return None


def encode_values(values: tuple[str, ...] | None) -> frozenset[bytes] | None:
    return None if values is None else frozenset(value.encode() for value in values)


def is_content_withheld(arguments: Sequence[Field], result: Sequence[Field]) -> bool:
    for _, value in arguments:
        if _is_content(value):
            return False
    is_redacted = any(isinstance(value, bytes) and value in REDACTED_VALUES for _, value in arguments)
    return is_redacted or not any(_is_content(value) for _, value in result)


def _is_content(value: object) -> bool:
    if isinstance(value, bytes):
        return len(value) > _MAX_PLACEHOLDER_BYTES or not (value in REDACTED_VALUES or value in EMPTY_VALUES)
    return value is not None


def _get_content_switch(convention: Convention, scope_name: str) -> str:
    """Returns how to make the framework that sent a span record tool content."""
    for framework, switch in convention.switch_by_scope.items():
        if framework in scope_name.lower():
            return switch
    return convention.content_switch or f"record {convention.arguments[0]}"


def _read_scalar(value: bytes) -> bytes:
    """Returns a string, a boolean or a number as text."""
    return to_bytes(decode_content(value)) if len(value) <= SMALL_VALUE_BYTES else value


def _get_tool_from_name(span_name: bytes) -> bytes:
    if span_name.startswith(LOG_PREFIX):
        return b""
    return span_name.partition(b" ")[2] if span_name.startswith(_OPERATION_PREFIXES) else span_name
