"""Flattens a call's arguments into strings, each with its key path."""

from collections.abc import Iterator, Sequence

from sandbox_escape.analysis.arguments import Argument, ArgumentTable
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.model.action import SourceText, Value
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import LazyValue, ToolCallEvent
from sandbox_escape.model.location import Keys
from sandbox_escape.text import literals
from sandbox_escape.text.string_extraction import iterate_unescaped, to_bytes

FlattenedArgument = tuple[Keys, list[Value]]  # A key path, and the string or the list of strings under it.

_MAX_KEYS = 16
_STEPS_PER_ARGUMENT, _STEPS_PER_WORD, _STEPS_PER_PARSED_VALUE = 8, 3, 2.5
_EXECUTABLE_KINDS = (Argument.COMMAND, Argument.CODE, Argument.PATCH)


def flatten_arguments(call: ToolCallEvent, table: ArgumentTable, analysis: CallAnalysis) -> Iterator[FlattenedArgument]:
    """Yields each string in `call.arguments`, and records it in `analysis.arguments`.

    Iterative, because the nesting may exceed Python's recursion limit. Every value of a duplicate key is yielded.
    """
    budget = analysis.budget
    # Separate, so that parsing a long repr leaves steps to analyze the commands in it.
    parsing_budget = Budget(budget.size, multiplier=2)
    for attribute, value in call.arguments:
        pending: list[tuple[object, Keys]] = [(value, (attribute.encode(),))]
        while pending and budget.spend(_STEPS_PER_ARGUMENT):
            item, keys = pending.pop()
            if isinstance(item, (str, bytes)):
                text = to_bytes(item)
                if literals.may_be_serialised(text) and _should_parse_literal(text, keys, table, call.tool):
                    inner_values, is_exact = _parse_literal(text, parsing_budget)
                    pending += [(member, keys) for member in reversed(inner_values)]
                    if is_exact:
                        continue
                source_text = SourceText(text, attribute=attribute, keys=keys[1:])
                analysis.arguments.append(source_text)
                yield keys, [Value(source_text, 0, len(text), text)]
            elif isinstance(item, (tuple, dict)):
                pairs = item.items() if isinstance(item, dict) else item
                outer_keys = keys[: _MAX_KEYS - 1]
                analysis.argument_maps.append((outer_keys, pairs))
                pending += reversed(
                    [(member, (*outer_keys, to_bytes(name))) for name, member in pairs if _is_text_or_container(member)]
                )
            elif (
                isinstance(item, list)
                and len(item) > 1
                and all(isinstance(member, (str, bytes, int)) for member in item)
            ):
                texts = list(map(to_bytes, item))
                source_text = SourceText(b" ".join(texts), attribute=attribute, keys=keys[1:])
                analysis.arguments.append(source_text)
                is_affordable = budget.spend(_STEPS_PER_WORD * len(texts))
                yield keys, list(_create_word_values(source_text, texts if is_affordable else [source_text.text]))
            elif isinstance(item, list):
                pending += [(member, keys) for member in reversed(item)]
            elif isinstance(item, LazyValue):
                pending.append((item.read(budget) or item.outline, keys))
    if parsing_budget.exhaustion_reason:
        budget.mark_exhausted()


def list_scalars(analysis: CallAnalysis) -> Iterator[tuple[Keys, bytes]]:
    """Yields the numbers and booleans that `flatten_arguments` skipped, with their key paths below the attribute."""
    for keys, pairs in analysis.argument_maps:
        for name, value in pairs:
            if value is not None and not _is_text_or_container(value):
                yield (*keys[1:], to_bytes(name)), to_bytes(value)


def _is_text_or_container(value: object) -> bool:
    """False for an empty value, a boolean or a short number, none of which is a command or a path."""
    return bool(value) and value is not True and not (type(value) is str and len(value) < 7 and value.isdigit())


def _should_parse_literal(text: bytes, keys: Keys, table: ArgumentTable, tool: str) -> bool:
    """False for a file's content, and for a command that only starts with a quote."""
    if len(keys) == 1 and text[:1] == b"{":
        return True
    kind = table.get_kind(tool, keys)
    if kind in _EXECUTABLE_KINDS:
        return text[:1] in b"{[" or literals.is_json(text)
    return kind is Argument.UNKNOWN


def _parse_literal(text: bytes, budget: Budget) -> tuple[Sequence[object], bool]:
    """Returns the values serialized in `text`, and whether they represent all of `text`."""
    if parsed := literals.parse_values(text, budget, _STEPS_PER_PARSED_VALUE):
        return parsed.values, parsed.is_exact
    if budget.exhaustion_reason and b"\\" in text:
        return list(iterate_unescaped(text))[-1:], False
    return (), False


def _create_word_values(source_text: SourceText, texts: list[bytes]) -> Iterator[Value]:
    position = 0
    for text in texts:
        yield Value(source_text, position, position + len(text), text)
        position += len(text) + 1
