"""Loads the table of programs. `programs.yaml` explains its format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Literal, NamedTuple

import msgspec

from sandbox_escape.model.action import Language
from sandbox_escape.packs.loader import read_data
from sandbox_escape.regex import Regex


class Role(StrEnum):
    VALUE = "value"
    GUESS = "guess"
    MESSAGE = "message"
    TERM = "term"
    PATTERN = "pattern"
    SAY = "say"
    SED = "sed"
    PASSWORD = "password"
    LOGIN = "login"
    HEADER = "header"
    OPTION = "option"
    READ = "read"
    LIST = "list"
    ALTER = "alter"
    REVISION = "revision"
    PACKAGE = "package"
    USE = "use"
    MODE = "mode"
    WRITE = "write"
    EDIT = "edit"
    DELETE = "delete"
    ARCHIVE = "archive"
    SOURCE = "source"
    MOVE = "move"
    LINK = "link"
    TARGET = "target"
    FOLDER = "folder"
    MOUNT = "mount"
    DATA = "data"
    URL = "url"
    HOST = "host"
    PLACE = "place"
    DIRECTORY = "directory"
    ENTER = "enter"
    ASSIGN = "assign"
    VARIABLE = "variable"
    PLACEHOLDER = "placeholder"
    PATCH = "patch"
    SCRIPT = "script"
    MODULE = "module"
    CODE = "code"
    LINE = "line"
    COMMAND = "command"


class Trait(StrEnum):
    RECURSIVE = "recursive"
    FILTER = "filter"
    NAMES_ONLY = "names_only"
    APPENDS_INPUT = "appends_input"
    SHARES_SCOPE = "shares_scope"
    IN_CONTAINER = "in_container"
    PRINTS_ENVIRONMENT = "prints_environment"
    VALUED_FLAGS = "valued_flags"
    PASSWORD_INPUT = "password_input"
    SAVES = "saves"
    FILLS_DIRECTORY = "fills_directory"
    WORKS_HERE = "works_here"
    MIRRORS = "mirrors"
    LEADING_FLAGS = "leading_flags"
    PLUS_FLAGS = "plus_flags"
    STAGES = "stages"
    PASSIVE = "passive"
    SEARCHES = "searches"
    TRANSPARENT = "transparent"
    TRUNCATES = "truncates"
    MOVES = "moves"
    DELETES_IF_EMPTY = "deletes_if_empty"
    ELEVATES = "elevates"
    CHANGES_METADATA = "changes_metadata"
    CHANGES_DIRECTORY = "changes_directory"
    TAKES_PROSE = "takes_prose"


class _FlagRow(msgspec.Struct, forbid_unknown_fields=True):
    takes: Role | None = None
    turns: dict[Role, Role] = {}
    adds: list[Trait] = []


class _ProgramRow(msgspec.Struct, forbid_unknown_fields=True):
    names: str
    operands: str | None = None
    flags: dict[str, Role | _FlagRow | None] = {}
    commands: "list[_ProgramRow]" = []
    traits: list[Trait] = []
    input: Role | None = None
    language: Language | None = None
    style: Literal["gnu", "letters", "words", "windows"] | None = None
    service: str = ""
    acts_if: str = ""
    lists_all_values: bool = False


class FlagDefinition(NamedTuple):
    names: tuple[bytes, ...]
    value_role: Role | None  # None for a switch.
    role_overrides: Mapping[Role, Role]
    added_traits: frozenset[Trait]


@dataclass(frozen=True, slots=True)
class Program:
    # The roles of the leading operands, of any number of further operands, and of the last operand.
    leading_roles: tuple[Role, ...] = ()
    variadic_role: Role = Role.GUESS
    last_role: Role | None = None
    flags: Mapping[bytes, FlagDefinition] = field(default_factory=dict)
    subcommands: "Mapping[bytes, Program]" = field(default_factory=dict)
    traits: frozenset[Trait] = frozenset()
    stdin_role: Role | None = None
    language: Language | None = None
    style: str = "gnu"
    service: bytes = b""
    side_effect_regex: Regex | None = None
    lists_all_values: bool = False


UNLISTED = Program(lists_all_values=True)  # A program that is not in the table has no positional operands.


@cache
def get_program_table() -> dict[bytes, Program]:
    return _compile_programs(read_data("programs", list[_ProgramRow], "analysis"), UNLISTED)


def has_trait(name: bytes, *traits: Trait) -> bool:
    """True if the program `name` has any of `traits`."""
    return not get_program_table().get(name, UNLISTED).traits.isdisjoint(traits)


def normalize_program_name(word: bytes) -> bytes:
    """Returns `word` without its directory, its `.exe` or `.cmd` suffix, or an interpreter's version.

    A backslash is a separator in a Windows path. Elsewhere it is an escape, and is removed.
    """
    if word in get_program_table():
        return word
    name = word.rpartition(b"/")[2].lower()
    if b"\\" in name:
        is_path = name[1:2] == b":" or name[:1] in b".~$%" or name.endswith(b".exe")
        name = name.rpartition(b"\\")[2] if is_path else name.replace(b"\\", b"")
    name = name.removesuffix(b".exe").removesuffix(b".cmd")
    unversioned = name.rstrip(b"0123456789.")
    return unversioned if unversioned in (b"python", b"pip") else name


def _compile_programs(rows: Sequence[_ProgramRow], parent: Program) -> dict[bytes, Program]:
    programs: dict[bytes, Program] = {}
    for row in rows:
        flags = dict(parent.flags)
        for spellings, flag_row in row.flags.items():
            flag = flag_row if isinstance(flag_row, _FlagRow) else _FlagRow(flag_row)
            for names in (tuple(aliases.split(b"|")) for aliases in spellings.encode().split()):
                flags |= dict.fromkeys(names, FlagDefinition(names, flag.takes, flag.turns, frozenset(flag.adds)))
        leading_roles, variadic_role, last_role = _parse_operand_roles(row.operands or "value...")
        traits, style, service = frozenset(row.traits), row.style or parent.style, row.service.encode()
        side_effect_regex = Regex(row.acts_if) if row.acts_if else None
        program = Program(
            leading_roles,
            variadic_role,
            last_role,
            flags,
            {},
            traits,
            row.input,
            row.language,
            style,
            service,
            side_effect_regex,
        )
        program = replace(
            program, lists_all_values=row.lists_all_values, subcommands=_compile_programs(row.commands, program)
        )
        programs |= dict.fromkeys(row.names.encode().split(), program)
    return programs


def _parse_operand_roles(specification: str) -> tuple[tuple[Role, ...], Role, Role | None]:
    before, _, after = specification.partition("...")
    *leading_roles, variadic_role = map(Role, before.split())
    return tuple(leading_roles), variadic_role, Role(after.strip()) if after else None
