"""Finds the line of a call within a JSON document that spans lines."""

import json

from sandbox_escape.regex import Regex

_ID_VALUE = Regex(r'(?i)"\w*id": ?"([^"\\]{1,200})"')
_MAX_NEEDLE_CHARACTERS = 200
_MAX_FAILED_SEARCHES = 8  # Each reads the rest of the text.


class LineIndex:
    def __init__(self, text: bytes, first_line: int) -> None:
        self._text = text
        self._position, self._line, self._failure_count = 0, first_line, 0
        self.lines_by_id: dict[str, int] = {}  # Where each value of a key such as `id` or `call_id` first occurs.
        line, position = first_line, 0
        for start, end in _ID_VALUE.find_all(text, 1):
            line, position = line + text.count(b"\n", position, start), start
            self.lines_by_id.setdefault(text[start:end].decode(errors="replace"), line)

    def find_next_string(self, string: str) -> int | None:
        """Returns the line of the next JSON string that equals `string`, or begins as a long one does."""
        if not string or self._failure_count >= _MAX_FAILED_SEARCHES:
            return None
        for ensure_ascii in (True, False):
            needle = json.dumps(string[:_MAX_NEEDLE_CHARACTERS], ensure_ascii=ensure_ascii).encode(errors="replace")
            start = self._text.find(needle[:-1] if len(string) > _MAX_NEEDLE_CHARACTERS else needle, self._position)
            if start >= 0:
                self._line, self._position = self._line + self._text.count(b"\n", self._position, start), start + 1
                return self._line
        self._failure_count += 1
        return None
