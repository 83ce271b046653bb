"""Selects the conventions that a span matches, and extracts its tool calls by them. A log record is read as a span."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import Prompt, ToolCallEvent
from sandbox_escape.otlp.view_pb2 import Span
from sandbox_escape.sources.spans.attributes import Attributes, decode_content
from sandbox_escape.sources.spans.convention_reader import ConventionReader, encode_values
from sandbox_escape.sources.spans.conventions import CONVENTIONS, REDACTED_VALUES, Convention, Role
from sandbox_escape.sources.spans.heuristic_extraction import has_tool_kind, infer_convention
from sandbox_escape.sources.spans.logs import LOG_PREFIX

_PROMPT_KEYS = ("prompt", "prompt_text", "user_prompt")
_HIDDEN_PROMPTS = REDACTED_VALUES | {b"<REDACTED>", b""}


class Extractor:
    """A set of conventions is a bit mask of their indexes."""

    def __init__(self, extra_conventions: Sequence[Convention] = ()) -> None:
        self.conventions = (*extra_conventions, *CONVENTIONS)
        self._masks_by_span_name: dict[bytes, int] = defaultdict(int)
        self._masks_by_marker: dict[str, dict[bytes | None, int]] = defaultdict(lambda: defaultdict(int))
        for index, convention in enumerate(self.conventions):
            for name in convention.span_names:
                self._masks_by_span_name[name.encode()] |= 1 << index
            for name in convention.event_names:
                self._masks_by_span_name[LOG_PREFIX + name.encode()] |= 1 << index
            for key, values in convention.markers.items():
                for value in encode_values(values) or (None,):
                    self._masks_by_marker[key][value] |= 1 << index
        self._get_reader = cache(self._create_reader)

    def extract_events(
        self, span: Span, attributes: Attributes, scope_name: str, budget: Budget
    ) -> list[ToolCallEvent]:
        mask, has_marker_key = self._match_conventions(span, attributes)
        if not mask:
            if has_marker_key and not has_tool_kind(attributes, self._masks_by_marker):
                return []  # The span states its kind, and it is not a tool call.
            inferred = infer_convention(span.name, attributes)
            return [_read_with_inferred(inferred, [], span, attributes, scope_name)] if inferred else []
        reader = self._get_reader(mask)
        if reader.is_prompt:
            return [ToolCallEvent(prompts=[_read_prompt(attributes)], is_prompt=True, is_counted=False)]
        event = reader.read_event(span, attributes, scope_name)
        lacks_arguments = event.content_switch and not event.arguments and reader.role is Role.CALL
        if lacks_arguments and (inferred := infer_convention(span.name, attributes, is_known_call=True)):
            inferred_event = _read_with_inferred(inferred, reader.conventions, span, attributes, scope_name)
            if not inferred_event.content_switch:
                return [inferred_event]
        return reader.adapter(event, attributes, budget) if reader.adapter else [event]

    def _create_reader(self, mask: int) -> ConventionReader:
        return ConventionReader([convention for index, convention in enumerate(self.conventions) if mask >> index & 1])

    def _match_conventions(self, span: Span, attributes: Attributes) -> tuple[int, bool]:
        """Returns the conventions that the span matches, and whether it has any marker's key."""
        mask, has_marker_key = self._masks_by_span_name.get(span.name, 0), False
        for key in filter(attributes.__contains__, self._masks_by_marker):
            masks_by_value, has_marker_key = self._masks_by_marker[key], True
            mask |= masks_by_value.get(None, 0)
            if len(masks_by_value) == 1 and None in masks_by_value:
                continue
            if isinstance(value := decode_content(attributes[key]), bytes):
                mask |= masks_by_value.get(value, 0)
            elif value is not None:  # The key is repeated, or its value is a list.
                for marker, marker_mask in masks_by_value.items():
                    if marker and marker in attributes[key]:
                        mask |= marker_mask
        if span.dropped_attributes_count and not (mask or has_marker_key):
            for index, convention in enumerate(self.conventions):
                if any(key in attributes for key in convention.fallback_markers) and not _has_prompt(
                    attributes, convention
                ):
                    mask |= 1 << index
        return mask, has_marker_key


def _read_prompt(attributes: Attributes) -> Prompt:
    values = (decode_content(attributes[key]) for key in _PROMPT_KEYS if key in attributes)
    texts = (value for value in values if isinstance(value, bytes) and value not in _HIDDEN_PROMPTS)
    return Prompt(next((text.decode(errors="replace") for text in texts), None))


def _read_with_inferred(
    inferred: Convention, known: Sequence[Convention], span: Span, attributes: Attributes, scope_name: str
) -> ToolCallEvent:
    event = ConventionReader([*known, inferred]).read_event(span, attributes, scope_name)
    return replace(event, guessed_keys=", ".join(map(str, inferred.arguments + inferred.result)))


def _has_prompt(attributes: Attributes, convention: Convention) -> bool:
    """A workflow's span has the same keys as a tool's."""
    values = (attributes[key] for key in convention.arguments if isinstance(key, str) and key in attributes)
    return any(b'"prompt"' in value or b'"messages"' in value for value in values)
