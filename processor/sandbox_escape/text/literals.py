"""Parses JSON and Python reprs, complete or malformed, into plain values.

Arrays become lists, maps become tuples of pairs (a repeated key must not hide a value) and scalars
become text. Time is linear in the input, however deep it nests, and is charged to the budget.
"""

import json
import string
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from sandbox_escape.model.budget import Budget
from sandbox_escape.regex import Regex
from sandbox_escape.text.escapes import unescape

_PADDING = b" \t\r\n\xef\xbb\xbf"  # White space and a byte-order mark.
_JSON_OPENERS = frozenset(b'{["')
_REPR_OPENERS = frozenset(b"('")
_OPENERS = _JSON_OPENERS | _REPR_OPENERS | frozenset(b"b" + string.ascii_uppercase.encode())
_OBJECT_REPR = Regex(r"""b['"]|[A-Z]\w*\((?:\w+=|[\[{])""")

_JSON_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=str, strict=False
)

_JSON_VALIDATOR = msgspec.json.Decoder(msgspec.Raw)

STRING_PATTERN = r"""b?"(?:[^"\\]|\\.)*(?:"|\\?\z)|b?'(?:[^'\\]|\\.)*(?:'|\\?\z)"""
_SCALAR = r"-?\d[\d.]*(?:[eE][-+]?\d+)?|(?:true|false|null|True|False|None|NaN|-?Infinity|nan|-?inf)\b"
_OBJECT_SYNTAX = r"[A-Za-z_][\w.]*[(=]|<[^<>\n]*>"
_PUNCTUATION_RUN = r"[\s\[\]{}(),:]+"
_TOKEN = Regex(rf"(?s){STRING_PATTERN}|{_PUNCTUATION_RUN}|{_OBJECT_SYNTAX}|{_SCALAR}")
_TOKENS = Regex(f"(?:{_TOKEN.pattern})*")
_VALUES = Regex(rf"(?s)(?:(?:{STRING_PATTERN})\s*(?:[\[\]{{}}(),:]|\z)|{_PUNCTUATION_RUN}|{_SCALAR})*")
_STEPS_PER_TOKEN = 4
_LONG_TEXT_BYTES = 8192
_MAX_DEPTH = 1000  # Deeper values are still read, but as members of the container at this depth.
_PUNCTUATION = frozenset(b" \t\r\n\f[]{}(),:")


@dataclass(slots=True)
class ParseResult:
    values: list[object]
    is_exact: bool  # The values cover all of the text, so the raw text need not be matched.


def may_be_serialised(text: bytes) -> bool:
    if text and text[0] in _PADDING:
        text = text.lstrip(_PADDING)
    if not text or text[0] not in _OPENERS:
        return False
    return text[0] in _JSON_OPENERS or text[0] in _REPR_OPENERS or _is_object_repr(text)


def is_json(text: bytes) -> bool:
    """Only validates `text`, so it is fast and allocates no values."""
    try:
        _JSON_VALIDATOR.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True


def find_literal_extent(text: bytes) -> tuple[int, int, bool]:
    """Returns the start and the end of the literal in `text`, and whether its values cover all of `text`."""
    if is_json(text):
        return 0, len(text), True
    start = len(BOM_UTF8) if text.startswith(BOM_UTF8) else 0
    end = _TOKENS.get_match_end(text, start) or start
    return start, end, _VALUES.get_match_end(text, start) == len(text)


def parse_values(text: bytes, budget: Budget, steps_per_value: float = 4) -> ParseResult | None:
    """Returns the values that `text` serialises, or None if it is plain text or `budget` is exhausted.

    `steps_per_value` is the cost of constructing one value, plus that of the caller's processing of it.
    """
    if not may_be_serialised(text):
        return None
    text = text.lstrip(_PADDING)
    if text[0] in _JSON_OPENERS:
        max_value_count = _estimate_max_value_count(text, budget.remaining_steps / steps_per_value)
        if not budget.spend(4 + steps_per_value * max_value_count):
            return None
        with suppress(ValueError, RecursionError):
            source = text.decode("utf-8", "replace")
            value, end = _JSON_DECODER.raw_decode(source)
            if end == len(source) or source[end:].isspace():
                return ParseResult([value], True)
    return _parse_leniently(text, budget)


def _estimate_max_value_count(text: bytes, max_quote_count: float) -> int:
    """Returns an upper bound on the number of values in the JSON `text`.

    Commas inside a string, such as a file's content, separate no values, so the strings of a long text are excluded.
    """
    if len(text) > _LONG_TEXT_BYTES:
        without_escapes = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        if without_escapes.count(b'"') < max_quote_count:
            text = b"".join(without_escapes.split(b'"')[::2])
    return text.count(b",") + text.count(b":") + text.count(b"[")


def _is_object_repr(text: bytes) -> bool:
    name, parenthesis, _ = text[:80].partition(b"(")
    is_candidate = (parenthesis and b" " not in name) or text.startswith((b"b'", b'b"'))
    return bool(is_candidate) and _OBJECT_REPR.get_match_end(text, 0) is not None


@dataclass(slots=True)
class _Container:
    items: list[object] = field(default_factory=list)
    keys: dict[int, object] = field(default_factory=dict)  # By the index of the item that they name.

    def convert_last_item_to_key(self) -> None:
        """Called at a `:` or `=`, which shows that the last item is a key."""
        last_index = len(self.items) - 1
        if (
            last_index >= 0
            and isinstance(self.items[last_index], bytes)
            and last_index not in self.keys
            and last_index + 1 not in self.keys
        ):
            self.keys[last_index] = self.items.pop()

    def build_value(self) -> object:
        if not self.keys:
            return self.items
        if len(self.items) in self.keys:
            self.items.append(None)  # The text was truncated after a key.
        return tuple((self.keys.get(index), item) for index, item in enumerate(self.items))


def _parse_leniently(text: bytes, budget: Budget) -> ParseResult | None:
    """Parses for as long as `text` looks like a literal, then closes the open containers."""
    stack = [_Container()]
    position = 0
    string_count = 0
    is_exact = True
    follows_string = False
    while position < len(text) and (end := _TOKEN.get_match_end(text, position)):
        token, position = text[position:end], end
        if not budget.spend(_STEPS_PER_TOKEN + (len(token) / 2 if token[0] in _PUNCTUATION else 0)):
            return None
        if token[0] in _PUNCTUATION:
            _apply_punctuation(token, stack)
            follows_string &= token.isspace()
        elif token.startswith((b'"', b"'", b'b"', b"b'")):
            stack[-1].items.append(decode_string_literal(token))
            string_count += 1
            # Code can start with a string too: '/etc/' 'shadow', or a docstring.
            is_exact &= not follows_string and (len(stack) > 1 or len(stack[0].items) == 1)
            follows_string = True
        elif token.endswith((b"(", b"=", b">")):
            is_exact = False  # `Name(key=…)` may be a repr, but it may also be a function call.
            if token.endswith(b"="):
                stack[-1].items.append(token[:-1])
            _apply_punctuation(token[-1:].replace(b"=", b":"), stack)
        else:
            stack[-1].items.append(token)
    _apply_punctuation(b")" * (len(stack) - 1), stack)
    if not string_count:
        return None
    root = stack[0]
    return ParseResult([root.build_value()] if root.keys else root.items, is_exact and position == len(text))


def _apply_punctuation(punctuation: bytes, stack: list[_Container]) -> None:
    for byte in punctuation:
        if byte in b"[{(" and len(stack) < _MAX_DEPTH:
            stack.append(_Container())
        elif byte in b"]})" and len(stack) > 1:
            closed_container = stack.pop()
            stack[-1].items.append(closed_container.build_value())
        elif byte in b":":
            stack[-1].convert_last_item_to_key()


def decode_string_literal(token: bytes) -> bytes:
    """Returns the value of the string literal `token`, whose closing quote may have been truncated."""
    body_start = 2 if token.startswith(b"b") else 1
    body = token[body_start:-1]
    is_last_byte_escaped = body.endswith(b"\\") and (len(body) - len(body.rstrip(b"\\"))) % 2 == 1
    is_closed = len(token) > body_start and token[-1] == token[body_start - 1] and not is_last_byte_escaped
    return unescape(body if is_closed else token[body_start:])
