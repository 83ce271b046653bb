"""The syntax tree of a script in sh, PowerShell or cmd."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox_escape.model.action import Value


class Variable(NamedTuple):
    name: bytes
    raw_text: bytes
    is_quoted: bool
    operator: bytes = b""  # The `:-` of `${name:-operand}`. Empty unless the operand is a default value.
    operand: "Word | None" = None


class Substitution(NamedTuple):
    commands: "list[Command]"
    opener: bytes
    is_quoted: bool


Part = bytes | Variable | Substitution


@dataclass(slots=True, eq=False)
class Word(Value):
    """A word that has to be expanded. A literal word is a plain `Value`."""

    parts: list[Part] = field(default_factory=list)
    has_braces: bool = False


@dataclass(slots=True, eq=False)
class Command:
    words: list[Value]  # For a function definition, its name. For a `for` loop, the words before `do`.
    redirects: tuple[tuple[bytes, Value], ...] = ()
    body: "list[Command] | None" = None  # Of a compound command or a function definition.
    opener: bytes = b""  # The keyword or bracket before the body, or FUNCTION.
    is_piped: bool = False  # Its output is piped into the next command.
    is_data: bool = False  # Its words are expanded but not run: an array, an arithmetic expression, a `case` pattern.


ARRAY = b"=("  # The opener of the substitution that holds an array's members.
FUNCTION = b"()"


def walk_commands(commands: Sequence[Command]) -> Iterator[Command]:
    """Yields `commands` and all commands in their bodies and substitutions."""
    for command in commands:
        yield command
        for word in (*command.words, *(target for _, target in command.redirects)):
            yield from _walk_word(word)
        yield from walk_commands(command.body or ())


def _walk_word(word: Value) -> Iterator[Command]:
    if not isinstance(word, Word):
        return
    for part in word.parts:
        if isinstance(part, Substitution):
            yield from walk_commands(part.commands)
        elif isinstance(part, Variable) and part.operand:
            yield from _walk_word(part.operand)
