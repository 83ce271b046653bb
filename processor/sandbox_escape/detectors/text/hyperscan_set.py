"""Searches for the built-in triggers with Hyperscan, once there has been enough text to repay its compilation.

On those triggers it is ten times as fast as RE2, and its memory does not grow. RE2 still decides every match.
"""

import threading
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import ClassVar

from sandbox_escape.regex import RegexSet, to_valid_utf8


class HyperscanSet:
    """Gives the results of a RegexSet. It is not for users' patterns, since Hyperscan's syntax differs from RE2's."""

    def __init__(self, patterns: Sequence[str]) -> None:
        import hyperscan

        self._database = hyperscan.Database()
        self._database.compile(
            expressions=[pattern.encode() for pattern in patterns],
            ids=list(range(len(patterns))),
            flags=hyperscan.HS_FLAG_SINGLEMATCH | hyperscan.HS_FLAG_UTF8,
        )
        self._create_scratch = partial(hyperscan.Scratch, self._database)
        self._thread_state = threading.local()

    def find_matching_indexes(self, text: bytes) -> list[int]:
        if (scratch := getattr(self._thread_state, "scratch", None)) is None:
            scratch = self._thread_state.scratch = self._create_scratch()
        indexes: list[int] = []
        # Invalid UTF-8 is undefined behavior. A vertical tab is whitespace for Hyperscan, and not for RE2.
        self._database.scan(to_valid_utf8(text).replace(b"\v", b"\1"), _record_match, 0, indexes, scratch)  # type: ignore[arg-type]
        return indexes


def _record_match(index: int, _start: int, _end: int, _flags: int, indexes: list[int]) -> None:
    indexes.append(index)


class TieredSet:
    """Starts as a RegexSet, and stays one on a platform without Hyperscan. Safe to share between threads."""

    threshold_bytes: ClassVar[int] = 16 << 20  # RE2 spends about as long on this much as the compilation takes.

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._active_set: RegexSet | HyperscanSet = RegexSet(patterns)
        self._searched_bytes = 0
        self._compilation_claim = threading.Lock()  # Never released.

    def find_matching_indexes(self, text: bytes) -> list[int]:
        if self._searched_bytes < self.threshold_bytes:
            self._searched_bytes += len(text)
        elif self._compilation_claim.acquire(blocking=False) and find_spec("hyperscan"):
            self._active_set = HyperscanSet(self._patterns)
        return self._active_set.find_matching_indexes(text)
