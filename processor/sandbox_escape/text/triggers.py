"""Derives from a pattern a looser one, its trigger, which can be searched for before anything is parsed.

Wherever the pattern matches a value or a command line, its trigger matches the serialised text that contains it,
after unescaping. Three transformations ensure this:

- An anchor also matches the quote or the punctuation around a value.
- Whatever matches a space also matches the separator between two members of a list.
- Gaps such as `.*` are removed, and the two most selective segments between them are searched for separately. In a
  set of patterns, each unbounded gap doubles the states of RE2's automaton, which a hostile text forces it to build.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sandbox_escape.regex import Regex, escape

_TOKEN = Regex(
    r"(?s)\\Q.*?(?:\\E|\z)|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\."
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]"
    r"|\(\?[imsU-]*[:)]|\(\?P?<\w+>|(?:[*+?]|\{\d+(?:,\d*)?\})\??|."
)
_MEMBER_SEPARATOR = r"""["']?\s*,\s*b?["']?|["']\s*b?["']"""
_VALUE_START, _VALUE_END = r"""(?:(?m:^)|["'\s,:=(\[{])""", r"""(?:(?m:$)|["'\s,:=)\]}\\])"""
_ANCHORS = {"^": _VALUE_START, r"\A": _VALUE_START, "$": _VALUE_END, r"\z": _VALUE_END}
_WORD_BOUNDARIES = (r"\b", r"\B")
_MIN_TRIMMED_WEIGHT = 6
_MIN_SECOND_TRIGGER_WEIGHT = 2
_PROSE_SAMPLES = (b"ab cd", b"AB CD")


class _Item(NamedTuple):
    pattern: str
    weight: float  # Selectivity: approximately the number of literal characters that it requires.
    matches_space: bool = False


_GAP = _Item("", 0)


@lru_cache(maxsize=4096)
def derive_triggers(pattern: str) -> tuple[str, ...]:
    """Returns one or two triggers, all of which must match. `pattern` must be valid RE2."""
    first_segments: list[list[_Item]] = []
    second_segments: list[list[_Item]] = []
    for alternative in _parse_alternatives(_tokenize_pattern(pattern), ""):
        segments = _rank_segments(alternative)
        has_second = len(segments) > 1 and _concatenate_items(segments[1]).weight >= _MIN_SECOND_TRIGGER_WEIGHT
        first_segments.append(_trim_segment(segments[0]))
        second_segments.append(_trim_segment(segments[1] if has_second else segments[0]))
    first_trigger = _combine_best_segments(first_segments).pattern
    second_trigger = _combine_best_segments(second_segments).pattern
    return (first_trigger,) if first_trigger == second_trigger else (first_trigger, second_trigger)


def _tokenize_pattern(pattern: str) -> Iterator[str]:
    encoded = pattern.encode(errors="replace")
    for start, end in _TOKEN.find_all(encoded):
        token = encoded[start:end].decode()
        if token.startswith(r"\Q"):
            yield from map(escape, token[2:].removesuffix(r"\E"))
        else:
            yield token


def _parse_alternatives(tokens: Iterator[str], flags: str) -> list[list[_Item]]:
    """Consumes `tokens` up to the end of the current group."""
    alternatives: list[list[_Item]] = [[]]
    operand_start = 0  # The index of the first item to which a repetition operator would apply.
    for token in tokens:
        items = alternatives[-1]
        if token == ")":
            break
        if token == "|":
            alternatives.append([])
        elif token.startswith("(?") and token.endswith(")"):
            flags = _apply_flags(flags, token)
        elif token[0] in "*+?" or (token[0] == "{" and len(token) > 1):
            items[operand_start:] = [_convert_repetition(items[operand_start:], token)]
        else:
            operand_start = len(items)
            if token[0] == "(":
                items += _convert_group(_parse_alternatives(tokens, _apply_flags(flags, token)))
            else:
                items.append(_convert_atom(token, flags))
    return alternatives


def _apply_flags(flags: str, group_opener: str) -> str:
    is_named_group = group_opener.endswith(">")
    modifiers = "" if is_named_group else group_opener[2:-1]
    enabled_flags, _, disabled_flags = modifiers.partition("-")
    return "".join(flag for flag in "is" if flag in flags + enabled_flags and flag not in disabled_flags)


@lru_cache(maxsize=4096)
def _convert_atom(token: str, flags: str) -> _Item:
    if token in _ANCHORS or token in _WORD_BOUNDARIES:
        return _Item(_ANCHORS.get(token, token), 0.1)
    is_literal = (len(token) == 1 and token != ".") or (len(token) == 2 and token[0] == "\\" and not token[1].isalnum())
    pattern = escape(token[-1]) if is_literal else token
    pattern = f"(?{flags}:{pattern})" if flags else pattern
    matches_space = token[-1] == " " if is_literal else Regex(pattern).is_full_match(b" ")
    if matches_space:
        return _Item(f"(?:{pattern}|{_MEMBER_SEPARATOR})", 0.3, matches_space=True)
    return _Item(pattern, 1 if is_literal else 0.3)


def _convert_group(alternatives: list[list[_Item]]) -> list[_Item]:
    if len(alternatives) == 1:
        return alternatives[0]
    combined = _combine_best_segments(alternatives)
    has_gap = any(item is _GAP for items in alternatives for item in items)
    return [_GAP, combined, _GAP] if has_gap else [combined]


def _convert_repetition(items: list[_Item], repetition: str) -> _Item:
    if any(item is _GAP for item in items):
        return _GAP
    operand = _concatenate_items(items)
    pattern = f"(?:{operand.pattern}){repetition}"
    if operand.matches_space and repetition[0] != "?" and _matches_prose(operand.pattern):
        return _GAP
    is_optional = repetition[0] in "*?" or repetition.startswith("{0")
    return _Item(pattern, 0 if is_optional else operand.weight, operand.matches_space)


@lru_cache(maxsize=1024)
def _matches_prose(pattern: str) -> bool:
    return any(map(Regex(f"(?:{pattern})*").is_full_match, _PROSE_SAMPLES))


def _combine_best_segments(alternatives: list[list[_Item]]) -> _Item:
    best_segments = [_concatenate_items(_rank_segments(items)[0]) for items in alternatives]
    pattern = f"(?:{'|'.join(item.pattern for item in best_segments)})"
    return _Item(pattern, min(item.weight for item in best_segments), any(item.matches_space for item in best_segments))


def _trim_segment(items: list[_Item]) -> list[_Item]:
    """Removes the leading and trailing context that a selective segment does not need.

    That context accounts for most of the automaton's size.
    """
    start, end = 0, len(items)
    total_weight = _concatenate_items(items).weight
    while start < end and _can_trim_item(items[start], total_weight):
        total_weight -= items[start].weight
        start += 1
    while start < end and _can_trim_item(items[end - 1], total_weight):
        total_weight -= items[end - 1].weight
        end -= 1
    return items[start:end]


def _can_trim_item(item: _Item, total_weight: float) -> bool:
    return item.weight == 0 or (item.weight < 1 and total_weight - item.weight >= _MIN_TRIMMED_WEIGHT)


def _rank_segments(items: list[_Item]) -> list[list[_Item]]:
    """Splits `items` at the gaps and returns the segments, the most selective first."""
    segments: list[list[_Item]] = [[]]
    for previous_item, item, next_item in zip([_GAP, *items], items, [*items[1:], _GAP], strict=False):
        # A converted anchor consumes a character, so the adjacent item outside the anchor must be dropped.
        if item is _GAP or next_item.pattern == _VALUE_START or previous_item.pattern == _VALUE_END:
            segments.append([])
        else:
            segments[-1].append(item)
    return sorted(segments, key=lambda segment: -sum(item.weight for item in segment))


def _concatenate_items(items: list[_Item]) -> _Item:
    return _Item(
        "".join(item.pattern for item in items),
        sum(item.weight for item in items),
        any(item.matches_space for item in items),
    )
