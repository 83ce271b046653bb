"""Splits a large serialised value into chunks without parsing it, so that only chunks near a match need parsing."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from sandbox_escape.model.budget import Budget
from sandbox_escape.regex import Regex
from sandbox_escape.text import literals
from sandbox_escape.text.escapes import unescape

CHUNK_BYTES = 4096
_STEPS_PER_CHUNK = 40
_MAX_CHUNK_DEPTH = 8  # A container that nests deeper is split into its members.

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_SCALAR_TOKEN = rf"""(?:{_STRING}|[^"'\[\]{{}}(),])"""
_OPENING_BRACKET, _CLOSING_BRACKET = r"[\[{(]", r"[\]})]"


def _build_container_pattern(depth: int) -> str:
    nested_alternative = f"|{_build_container_pattern(depth - 1)}" if depth else ""
    return f"{_OPENING_BRACKET}(?:{_SCALAR_TOKEN}|,{nested_alternative})*{_CLOSING_BRACKET}"


_MEMBERS = Regex(f"(?s)(?:{_SCALAR_TOKEN}*(?:,|{_build_container_pattern(_MAX_CHUNK_DEPTH)}))*")
_LAST_MEMBER = Regex(rf"(?s){_SCALAR_TOKEN}*(?:{_CLOSING_BRACKET}|\z)")
_ONLY_CONTAINERS = Regex(rf"(?s)(?:[\s,]|[\w.]*{_build_container_pattern(_MAX_CHUNK_DEPTH)})*")
_ONLY_SCALARS = Regex(f"(?s)(?:{_SCALAR_TOKEN}|,)*")
_KEY = Regex(rf"(?s)\s*(?:b?(?:{_STRING})\s*:|\w+\s*[=:])")
_UNQUOTED_PREFIX = Regex(r"""[^"'\[\]{}(),]*""")
_STRING_LITERAL = Regex(f"(?s){literals.STRING_PATTERN}")


class ChunkKind(Enum):
    MEMBERS = auto()  # Adjacent members of a container, serialised as a container of their own.
    TEXT = auto()  # One decoded string.
    KEY = auto()
    COMMAND_LINE = auto()  # The scalars of a list that was split, joined by spaces.
    REMAINDER = auto()  # The raw text that remained when the budget was exhausted.


class Chunk(NamedTuple):
    kind: ChunkKind
    text: bytes
    keys: tuple[bytes, ...]


@dataclass(slots=True)
class _OpenContainer:
    """A container that is being split and whose closing bracket has not been read yet."""

    keys: tuple[bytes, ...]
    is_map: bool = False
    command_line: bytearray = field(default_factory=bytearray)


def split_into_chunks(text: bytes, position: int, end: int, budget: Budget) -> Iterator[Chunk]:
    stack = [_OpenContainer(())]
    while position < end:
        if not budget.spend(_STEPS_PER_CHUNK + len(stack) / 8):
            yield Chunk(ChunkKind.REMAINDER, text[position:end], stack[-1].keys)
            break
        container = stack[-1]
        max_end = min(position + CHUNK_BYTES, end)
        members_end = _MEMBERS.get_match_end(text, position, max_end) or position
        last_member_end = _LAST_MEMBER.get_match_end(text, members_end, max_end)
        if members_end == position and last_member_end is None:
            position = yield from _enter_member(text, position, end, stack)
            continue
        chunk_end = last_member_end or members_end
        is_closed = chunk_end > members_end and text[chunk_end - 1] in b"]})"
        content_end = chunk_end - 1 if is_closed else chunk_end
        if members := text[position:content_end].strip(b", \t\r\n"):
            if container.is_map:
                serialised = b"{%b}" % members
            else:
                serialised = b"[%b%b]" % (_build_context_member(container.command_line), members)
            yield Chunk(ChunkKind.MEMBERS, serialised, container.keys)
            if not container.is_map and len(stack) > 1 and not _ONLY_CONTAINERS.is_full_match(members):
                container.command_line += _join_scalars(members) + b" "
        position = chunk_end
        if is_closed and len(stack) > 1:
            yield from _flush_command_line(stack.pop())
    for container in reversed(stack):
        yield from _flush_command_line(container)


def _enter_member(text: bytes, position: int, end: int, stack: list[_OpenContainer]) -> Generator[Chunk, None, int]:
    """Consumes the start of a member that is too large or too deep for one chunk. Returns the next position."""
    container = stack[-1]
    keys = container.keys
    if key_end := _KEY.get_match_end(text, position, end):
        key = text[position : key_end - 1].strip()
        if key.endswith((b'"', b"'")):
            key = literals.decode_string_literal(key)
        yield Chunk(ChunkKind.KEY, key, keys)
        keys = (*keys, key)
        position = key_end
    prefix_start = position
    position = _UNQUOTED_PREFIX.get_match_end(text, position, end) or position
    if unquoted_text := text[prefix_start:position].strip():
        yield Chunk(ChunkKind.TEXT, unquoted_text, keys)
    if string_end := _STRING_LITERAL.get_match_end(text, position, end):
        value = literals.decode_string_literal(text[position:string_end])
        yield Chunk(ChunkKind.TEXT, value, keys)
        if keys is container.keys and len(stack) > 1:
            container.command_line += value + b" "
        return string_end
    if position < end and text[position] in b"[{(":
        stack.append(_OpenContainer(keys, is_map=text[position] == ord("{")))
        return position + 1
    return position


def _build_context_member(command_line: bytearray) -> bytes:
    """Returns the last words of `command_line` as a list member, to precede the next chunk.

    They are longer than a snippet, because redaction must see a `--password` that lies before the chunk boundary.
    """
    if not command_line:
        return b""
    last_words = command_line[-500:-1].decode(errors="ignore").partition(" ")[2]
    return msgspec.json.encode(last_words) + b","


def _join_scalars(members: bytes) -> bytes:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        values = msgspec.json.decode(b"[%b]" % members)
        words = ("\n" if isinstance(value, (list, dict)) else str(value) for value in values)
        return " ".join(words).encode(errors="replace")
    if not _ONLY_SCALARS.is_full_match(members):
        return b"\n"
    # An approximation that suffices for a repr this long: a comma inside a string also becomes a space.
    return unescape(b" ".join([word.strip(b" \t\r\n\"'") for word in members.split(b",")]))


def _flush_command_line(container: _OpenContainer) -> Iterator[Chunk]:
    if container.command_line:
        command_line = bytes(container.command_line)
        container.command_line = bytearray()
        yield Chunk(ChunkKind.COMMAND_LINE, command_line, container.keys)
