"""Selects the lines to parse in a text that is not parsed as a whole."""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from sandbox_escape.model.budget import Budget
from sandbox_escape.regex import Regex, RegexSet, Span, escape

FALLBACK_BUDGET_SHARE = 0.3  # Reserved for the line-by-line parse of a text that is too long to parse fully.
MAX_LINE_BYTES = 4096  # Counted from the start of the program name.
_COMMAND_PREFIXES = (b"\n", *b"""; & | ( { " ' ` : = $ - bin/ RUN \\n then do""".split())
_STATE_STATEMENT = Regex(
    r"(?m)(?:^|[;&|{]|\b(?:then|do|else) )[ \t]*"
    r"((?:cd|pushd|popd)(?:[ \t][^\n;&|]*|\b)|(?:(?:export|declare|local|readonly) +)?[A-Za-z_]\w*=[^\n;&|]*)"
)
_TAIL_BYTES = 1024
_STEPS_PER_STATEMENT, _SEARCHED_BYTES_PER_STEP = 3, 2000


def find_program_names(text: bytes, programs: tuple[bytes, ...]) -> list[bytes]:
    return [programs[index] for index in sorted(_compile_name_patterns(programs).find_matching_indexes(text))]


@lru_cache(maxsize=8)
def _compile_name_patterns(programs: tuple[bytes, ...]) -> RegexSet:
    return RegexSet([rf"\b{escape(name.decode())}[ \t]" for name in programs])


def list_command_lines(text: bytes, programs: tuple[bytes, ...], budget: Budget) -> Iterator[Span]:
    """Yields the span of each command that starts with one of `programs`.

    The order is round-robin by program, so that many commands of one program cannot hide another program's.
    """
    queue = deque(_find_command_starts(text, name, budget) for name in find_program_names(text, programs))
    while queue:
        if (start := next(queue[0], None)) is None:
            queue.popleft()
            continue
        queue.rotate(-1)
        end = text.find(b"\n", start, start + MAX_LINE_BYTES)
        while end > 0 and text.endswith((b"\\", b"|"), 0, end):
            end = text.find(b"\n", end + 1, start + MAX_LINE_BYTES)
        line = text[start : end if end > 0 else start + MAX_LINE_BYTES]
        if (quote := text[start - 1 : start]) in (b'"', b"'", b"`"):
            line = line.partition(quote)[0]
        yield start, start + len(line.partition(b";")[0])


def _find_command_starts(text: bytes, name: bytes, budget: Budget) -> Iterator[int]:
    for separator in (b" ", b"\t"):
        position = 0
        while (start := text.find(name + separator, position)) >= 0 and budget.spend(1):
            position = start + len(name)
            before = text[max(start - 40, 0) : start].rstrip(b" \t")
            if not before or before.endswith(_COMMAND_PREFIXES):
                yield start


def list_state_statements(script: bytes, budget: Budget, reserved_steps: float) -> Iterator[Span]:
    """Yields, in order, each change of directory and each assignment to a variable that `script` uses.

    When only `reserved_steps` of `budget` are left, it skips to the end of the script.
    """
    is_used_by_name: dict[bytes, bool] = {}
    previous_statement = b""
    position = 0
    while (span := _STATE_STATEMENT.find(script, position, 1)) and budget.spend(_STEPS_PER_STATEMENT):
        start, end = span
        position = max(end, len(script) - _TAIL_BYTES) if budget.remaining_steps < reserved_steps else end
        statement = script[start:end]
        if statement.startswith((b"cd", b"pushd", b"popd")) and b"=" not in statement:
            if statement != previous_statement or b".." in statement:
                yield start, end
        else:
            name = statement.partition(b"=")[0].rpartition(b" ")[2]
            if name not in is_used_by_name:
                budget.spend(len(script) / _SEARCHED_BYTES_PER_STEP)
                is_used_by_name[name] = name == b"HOME" or b"$" + name in script or b"${" + name in script
            if is_used_by_name[name] and statement != previous_statement:
                yield start, end
        previous_statement = statement
