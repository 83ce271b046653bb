"""Finds the packages that a command installs or runs. `package_managers.yaml` explains its table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import msgspec

from sandbox_escape.inventory.package_urls import Package, parse_specifier
from sandbox_escape.packs.loader import read_data

_FlagRole = Literal["package", "extra", "version"]
_Subcommand = tuple[bytes, ...]

_SIMULATING_FLAGS = (b"--help", b"--dry-run", b"--simulate")
_MAX_SUBCOMMAND_WORDS = 3
_MAX_SPECIFIER_BYTES = 1000


class _Command(msgspec.Struct, forbid_unknown_fields=True):
    operands: Literal["all", "first", "initializer", "none"]
    flags: dict[str, _FlagRole] = {}


class _ManagerRow(msgspec.Struct, forbid_unknown_fields=True):
    programs: str
    type: str
    commands: dict[str, _Command]
    value_flags: str = ""
    switches: str = ""


@dataclass(slots=True)
class PackageManager:
    type: str
    commands: dict[_Subcommand, _Command] = field(default_factory=dict)
    value_flags: set[bytes] = field(default_factory=set)
    switches: set[bytes] = field(default_factory=set)

    def list_packages(self, words: Sequence[bytes]) -> list[Package]:
        """`words` follow the program's name."""
        command, subcommand = self.commands.get(()), list[bytes]()
        operands: list[bytes] = []
        values: dict[_FlagRole, list[bytes]] = {"package": [], "extra": [], "version": []}
        remaining_words = iter(words)
        for word in remaining_words:
            if word in _SIMULATING_FLAGS:
                return []
            if word.startswith((b"-", b"+")):  # `cargo +nightly` selects a toolchain.
                name, separator, value = word.partition(b"=")
                role = command.flags.get(name.decode(errors="replace")) if command else None
                if not separator and (role or self._takes_value(name)):
                    value = next(remaining_words, b"")
                if role:
                    values[role] += _split_list(value) if role == "extra" else [value]
            elif command:
                operands.append(word)
                if command.operands != "all":
                    break
            elif len(subcommand) < _MAX_SUBCOMMAND_WORDS:
                subcommand.append(b"*" if subcommand == [b"workspace"] else word)
                command = self.commands.get(tuple(subcommand))
            else:
                return []
        if not command or command.operands == "none":
            operands = []
        elif command.operands == "initializer":
            operands = list(map(_expand_initializer, operands))
        specifiers = [*(values["package"] or operands), *values["extra"]]
        return list(self._parse_specifiers(specifiers, b"".join(values["version"][:1])))

    def _takes_value(self, flag: bytes) -> bool:
        if flag in self.value_flags or not self.switches or flag == b"--":
            return flag in self.value_flags
        # In a group such as `-itv`, only the last letter can take the next word.
        return (
            flag not in self.switches
            if flag.startswith(b"--")
            else b"-" + flag[-1:] in self.value_flags and flag[1:].isalpha()
        )

    def _parse_specifiers(self, specifiers: list[bytes], version: bytes) -> Iterator[Package]:
        for specifier in specifiers:
            if len(specifier) <= _MAX_SPECIFIER_BYTES and (package := parse_specifier(self.type, specifier, version)):
                yield package


@cache
def get_package_managers() -> dict[bytes, PackageManager]:
    """By program. A program's rows add to each other."""
    managers: dict[bytes, PackageManager] = {}
    for row in read_data("package_managers", list[_ManagerRow], "inventory"):
        for program in row.programs.encode().split():
            manager = managers.setdefault(program, PackageManager(row.type))
            manager.value_flags.update(row.value_flags.encode().split())
            manager.switches.update(row.switches.encode().split())
            for aliases, command in row.commands.items():
                manager.commands |= {tuple(alias.split()): command for alias in aliases.encode().split(b"|")}
    return managers


def _split_list(value: bytes) -> list[bytes]:
    """A comma may also separate one package's extras or constraints, whose later parts are then no specifiers."""
    return [value] if b"[" in value else value.split(b",")


def _expand_initializer(specifier: bytes) -> bytes:
    if not specifier.startswith(b"@"):
        return b"create-" + specifier
    path, separator, version = specifier[1:].partition(b"@")
    scope, _, name = path.partition(b"/")
    return b"@%b/create%b%b%b" % (scope, b"-" + name if name else b"", separator, version)
