"""Extracts the strings from an attribute's value, through any layers of serialisation."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import LazyValue
from sandbox_escape.model.location import ExtractedString, Keys, StringKind
from sandbox_escape.regex import to_valid_utf8
from sandbox_escape.text import literals
from sandbox_escape.text.chunking import CHUNK_BYTES, ChunkKind, split_into_chunks
from sandbox_escape.text.escapes import unescape

# Each layer of JSON inside a string is another pass over the text. Brackets may nest without limit.
MAX_LAYERS = 16
_FINAL_LAYER = -1  # A sentinel layer count, for a text that must not be unpacked.
# Each layer of a large value is another copy in memory, so the layers after the first few are charged by size.
_FREE_LAYER_COUNT = 2
_STEPS_PER_LAYER_BYTE = 0.1
MAX_UNESCAPES = 4  # The number of layers that are unescaped without parsing.
_MAX_KEYS = 64  # Of a longer path, the outermost and innermost keys are kept.
_SCALAR_TYPES = (str, bytes, int, float)
_MEMBER_SEPARATORS = (b'", "', b'","', b"', '", b'", ', b'",', b"', ")
_PUNCTUATION_TO_NEWLINES = bytes.maketrans(b"\"',[]{}", b"\n" * 7)


_STRING_KIND_BY_CHUNK_KIND = {
    ChunkKind.TEXT: StringKind.VALUE,
    ChunkKind.KEY: StringKind.KEY,
    ChunkKind.COMMAND_LINE: StringKind.COMMAND_LINE,
}

# Takes a serialised text and its key path, and returns whether to parse it.
ParseFilter = Callable[[bytes, Keys], bool]
# A value, its key path, its kind and the number of serialisation layers around it. A plain tuple, for speed.
_Node = tuple[object, Keys, StringKind, int]


class UnpackOptions(NamedTuple):
    should_parse: ParseFilter | None = None
    max_unchunked_bytes: int = CHUNK_BYTES  # JSON up to this size is parsed without chunking.
    file_keys: frozenset[bytes] = frozenset()  # The values of these keys are file contents, also yielded unparsed.


_DEFAULT_OPTIONS = UnpackOptions()


def extract_strings(
    value: object, budget: Budget, options: UnpackOptions = _DEFAULT_OPTIONS
) -> Iterator[ExtractedString]:
    """Yields every value and key, and every list of scalars as a command line, in document order.

    With `options.should_parse`, a text that it rejects is omitted, and a large value is parsed in chunks.
    """
    # An explicit stack, since nesting may exceed Python's recursion limit.
    stack: list[Iterator[_Node]] = [iter([(value, (), StringKind.VALUE, 0)])]
    while stack:
        for item, keys, kind, layer in stack[-1]:
            if isinstance(item, _SCALAR_TYPES):
                text = to_bytes(item)
                is_serialised = layer != _FINAL_LAYER and literals.may_be_serialised(text)
                if is_serialised and layer >= MAX_LAYERS:
                    budget.mark_exhausted()
                    is_serialised = False
                if not is_serialised:
                    yield ExtractedString(text, keys, kind)
                    continue
                stack.append(_unpack_serialised(ExtractedString(text, keys, kind), layer + 1, budget, options))
            elif isinstance(item, list):
                stack.append(_iterate_list(item, keys, layer))
            elif isinstance(item, (tuple, dict)):
                stack.append(_iterate_map(item.items() if isinstance(item, dict) else item, keys, layer))
            elif isinstance(item, LazyValue):
                stack.append(_read_lazy_value(item, budget, options.should_parse))
            break
        else:
            stack.pop()


def iterate_unescaped(text: bytes) -> Iterator[bytes]:
    """Yields the serialised `text` with successive layers of escapes decoded. Its values are substrings of these."""
    if b"\\" not in text or not literals.is_json(text):
        yield text
    for _ in range(MAX_UNESCAPES):
        unescaped = unescape(text)
        if unescaped == text:
            return
        text = unescaped
        yield text


def to_bytes(scalar: object) -> bytes:
    if isinstance(scalar, str):
        return scalar.encode("utf-8", "replace")
    if isinstance(scalar, bytes):
        return to_valid_utf8(scalar)
    return b"" if scalar is None else str(scalar).lower().encode()


def _iterate_list(items: list[object], keys: Keys, layer: int) -> Iterator[_Node]:
    for are_scalars, group in groupby(items, lambda item: isinstance(item, _SCALAR_TYPES)):
        members, kind = list(group), StringKind.VALUE
        if are_scalars and len(members) > 1:
            yield b" ".join(map(to_bytes, members)), keys, StringKind.COMMAND_LINE, _FINAL_LAYER
            kind = StringKind.WORD
        for member in members:
            yield member, keys, kind, layer


def _iterate_map(pairs: Iterable[Any], keys: Keys, layer: int) -> Iterator[_Node]:
    value_keys = keys
    for raw_key, value in pairs:
        if raw_key is not None:
            key = to_bytes(raw_key)
            yield key, keys, StringKind.KEY, layer
            value_keys = _extend_keys(keys, (key,))
        yield value, value_keys, StringKind.VALUE, layer


def _extend_keys(keys: Keys, inner_keys: Keys) -> Keys:
    keys += inner_keys
    return keys if len(keys) <= _MAX_KEYS else keys[: _MAX_KEYS // 2] + keys[-_MAX_KEYS // 2 :]


def _read_lazy_value(lazy_value: LazyValue, budget: Budget, should_parse: ParseFilter | None) -> Iterator[_Node]:
    outline = to_valid_utf8(lazy_value.outline)
    if not should_parse or len(outline) <= CHUNK_BYTES or should_parse(outline, ()):
        value = lazy_value.read(budget)
        if value is None:
            yield from _flatten_without_parsing(outline, ())
        else:
            yield value, (), StringKind.VALUE, 0


def _unpack_serialised(
    serialised: ExtractedString, layer: int, budget: Budget, options: UnpackOptions
) -> Iterator[_Node]:
    text, keys, kind = serialised
    should_parse, max_unchunked_bytes, file_keys = options
    if serialised.name in file_keys:
        yield text, keys, kind, _FINAL_LAYER
    if layer > _FREE_LAYER_COUNT and not budget.spend(len(text) * _STEPS_PER_LAYER_BYTE):
        yield from _flatten_without_parsing(text, keys)
    elif should_parse and len(text) > CHUNK_BYTES and (len(text) > max_unchunked_bytes or not literals.is_json(text)):
        yield from _unpack_in_chunks(serialised, layer, budget, should_parse)
    elif not should_parse or should_parse(text, keys):
        parsed = literals.parse_values(text, budget)
        if parsed is None and budget.exhaustion_reason:
            yield from _flatten_without_parsing(text, keys)
        elif parsed is None or not parsed.is_exact:
            yield text, keys, kind, _FINAL_LAYER
        if parsed:
            for value in parsed.values:
                yield value, keys, StringKind.VALUE, layer


def _unpack_in_chunks(
    serialised: ExtractedString, layer: int, budget: Budget, should_parse: ParseFilter
) -> Iterator[_Node]:
    text, outer_keys, kind = serialised
    start, end, is_exact = literals.find_literal_extent(text)
    if not is_exact:
        yield text, outer_keys, kind, _FINAL_LAYER
    for chunk_kind, chunk, inner_keys in split_into_chunks(text, start, end, budget):
        keys = _extend_keys(outer_keys, inner_keys)
        if chunk_kind is ChunkKind.REMAINDER:
            yield from _flatten_without_parsing(chunk, keys)
        elif chunk_kind is ChunkKind.MEMBERS:
            yield from _unpack_members(chunk, keys, layer, budget, should_parse)
        else:
            chunk_layer = _FINAL_LAYER if chunk_kind is ChunkKind.COMMAND_LINE else layer
            yield chunk, keys, _STRING_KIND_BY_CHUNK_KIND[chunk_kind], chunk_layer


def _unpack_members(chunk: bytes, keys: Keys, layer: int, budget: Budget, should_parse: ParseFilter) -> Iterator[_Node]:
    if should_parse(chunk, keys):
        if parsed := literals.parse_values(chunk, budget):
            yield from ((value, keys, StringKind.VALUE, layer) for value in parsed.values)
        else:
            yield from _flatten_without_parsing(chunk, keys)


def _flatten_without_parsing(text: bytes, keys: Keys) -> Iterator[_Node]:
    for unescaped in iterate_unescaped(text):
        yield unescaped, keys, StringKind.FLAT, _FINAL_LAYER
    yield _join_members(unescaped), keys, StringKind.FLAT, _FINAL_LAYER
    yield _split_values_into_lines(unescaped), keys, StringKind.FLAT, _FINAL_LAYER


def _join_members(text: bytes) -> bytes:
    """Joins list members with spaces, for patterns that match a command line."""
    for separator in _MEMBER_SEPARATORS:
        text = text.replace(separator, b" ")
    return text


def _split_values_into_lines(text: bytes) -> bytes:
    """Puts each value on its own line, for patterns that are anchored to the start or the end of a value."""
    return text.replace(b'": ', b'"').replace(b'":', b'"').translate(_PUNCTUATION_TO_NEWLINES)
