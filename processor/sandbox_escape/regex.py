"""The only module that imports RE2.

Everything is matched as UTF-8 bytes: given `str`, the binding re-encodes the text on every call.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

import re2

Span = tuple[int, int]

# A limit, not an allocation: RE2 builds its automaton lazily. A thousand rules need this much.
_MAX_SET_MEMORY_BYTES = 64 << 20


class PatternError(ValueError):
    """RE2 cannot compile a pattern."""


class MatchError(RuntimeError):
    """RE2 aborted a search, so it is unknown whether the text matches."""


def _create_options() -> re2.Options:
    options = re2.Options()
    options.log_errors = False  # RE2 would write to stderr from C++.
    return options


def to_valid_utf8(text: bytes) -> bytes:
    """Replace invalid bytes. RE2's `.` does not match one, so it would defeat `a.*b`."""
    return text if text.isascii() else text.decode(errors="replace").encode()


def escape(literal: str) -> str:
    return str(re2.escape(literal))


class Regex:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        try:
            self._compiled = re2.compile(pattern.encode(errors="replace"), _create_options())
        except re2.error as error:
            raise PatternError(_add_error_hint(error.args[0].decode(errors="replace"))) from None
        self.groups: int = self._compiled.groups

    def __repr__(self) -> str:
        return f"Regex({self.pattern!r})"

    def is_found_in(self, text: bytes) -> bool:
        return self._compiled.search(text) is not None

    def find(self, text: bytes, start: int = 0, group: int = 0) -> Span | None:
        match = self._compiled.search(text, start)
        return None if match is None else match.span(group)

    def is_full_match(self, text: bytes) -> bool:
        return self._compiled.fullmatch(text) is not None

    def get_match_end(self, text: bytes, start: int, end: int | None = None) -> int | None:
        match = self._compiled.match(text, start, end)
        return None if match is None else match.end()

    def find_all(self, text: bytes, group: int = 0) -> Iterator[Span]:
        for match in self._compiled.finditer(text):
            yield match.span(group)

    def replace(self, text: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        parts: list[bytes] = []
        previous_end = 0
        for start, end in self.find_all(text):
            parts += (text[previous_end:start], replacement(text[start:end]))
            previous_end = end
        return b"".join((*parts, text[previous_end:]))


class RegexSet:
    """Finds which of many patterns occur in a text, in one pass."""

    def __init__(self, patterns: Sequence[str]) -> None:
        options = _create_options()
        options.max_mem = _MAX_SET_MEMORY_BYTES
        compiled = re2.Set.SearchSet(options)
        try:
            for pattern in patterns:
                compiled.Add(pattern.encode(errors="replace"))
            # The binding returns None for both "no match" and "out of memory". The sentinel `\z` always matches,
            # so None can only mean failure. The empty pattern would also match, but at every byte, and recording
            # those matches would take longer than the search.
            self._sentinel_index: int = compiled.Add(rb"\z")
            compiled.Compile()
        except re2.error as error:
            raise PatternError(f"the patterns are too large for RE2 to compile together ({error})") from None
        self._match_set = compiled.Match

    def find_matching_indexes(self, text: bytes) -> list[int]:
        """Returns the indexes of the patterns that occur in `text`, in no particular order."""
        indexes: list[int] | None = self._match_set(text)
        if indexes is None:
            raise MatchError("RE2 ran out of memory")
        indexes.remove(self._sentinel_index)
        return indexes


class PatternSet(Protocol):
    def find_matching_indexes(self, text: bytes) -> list[int]: ...


SetFactory = Callable[[tuple[str, ...]], PatternSet]
_SHARED_SETS: WeakValueDictionary[tuple[SetFactory, tuple[str, ...]], PatternSet] = WeakValueDictionary()


def get_shared_set(patterns: tuple[str, ...], create_set: SetFactory = RegexSet) -> PatternSet:
    """Returns the live set for `patterns`, or a new one.

    An automaton takes seconds to warm up, so a new detector reuses the sets of the detector that it replaces.
    """
    key = create_set, patterns
    return _SHARED_SETS.get(key) or _SHARED_SETS.setdefault(key, create_set(patterns))


_HINTS_BY_ERROR_MARKERS = {
    (
        "(?=",
        "(?!",
        "(?<=",
        "(?<!",
    ): "RE2 has no look-around (look-ahead or look-behind); use `unless` instead",
    tuple(f"sequence: \\{digit}" for digit in "123456789"): "RE2 has no back-references",
    ("invalid repetition size",): "RE2 repeats at most 1000 times",
}


def _add_error_hint(message: str) -> str:
    for markers, hint in _HINTS_BY_ERROR_MARKERS.items():
        if any(marker in message for marker in markers):
            return f"{hint} ({message})"
    return message
