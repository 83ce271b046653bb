"""The errors that loading and compiling rules raise."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

Path = tuple[str | int, ...]  # Keys and indexes, from the root of a document or an entry.


class FieldError(ValueError):
    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.path = path

    @property
    def field(self) -> str:
        return ".".join(segment for segment in self.path if isinstance(segment, str))


class RulesError(ValueError):
    """Each problem reads `file:line: entry: field: cause`."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    close_matches = get_close_matches(word, list(choices), n=1)
    return f"; did you mean {close_matches[0]}?" if close_matches else ""
