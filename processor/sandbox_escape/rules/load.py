"""Reads rules files and directories, and reports every problem with its file, line and entry."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandbox_escape.analysis.arguments import ArgumentRow
from sandbox_escape.rules import compiling
from sandbox_escape.rules.document import Document, DocumentError, read_documents
from sandbox_escape.rules.entries import normalize_keys, parse_entry
from sandbox_escape.rules.errors import FieldError, RulesError
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, ConventionEntry, OverrideEntry, RuleEntry, RuleSet

MAX_FILE_BYTES = 4 << 20
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class _Section:
    entry_type: type
    display_name: str
    name_field: str
    validate_entry: Callable[[Any], object]


_SECTIONS = {
    "rules": _Section(RuleEntry, "rule", "id", compiling.compile_rule),
    "allow": _Section(AllowEntry, "allow entry", "pattern_id", compiling.compile_allow_entry),
    "overrides": _Section(OverrideEntry, "override", "pattern_id", compiling.compile_override),
    "conventions": _Section(ConventionEntry, "convention", "name", compiling.check_convention),
    "arguments": _Section(ArgumentRow, "argument", "kind", compiling.check_argument_row),
    "boundaries": _Section(BoundaryEntry, "boundary", "id", compiling.compile_boundary),
}


@dataclass(frozen=True, slots=True)
class _Location:
    file: Path
    document: Document
    path: tuple[str | int, ...] = ()
    label: str = ""


def list_rule_files(paths: Sequence[Path]) -> list[Path]:
    """Expands a directory to its non-hidden files, which skips the `..data` copies in a ConfigMap volume."""
    files: dict[str, Path] = {}
    for path in paths:
        for file in sorted(filter(_is_rules_file, path.iterdir())) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _is_rules_file(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")


def load_rules(paths: Sequence[Path], on_empty: Callable[[Path], object] = lambda _: None) -> RuleSet:
    """Calls `on_empty` for each file without entries, which is valid but rarely intended."""
    loader = _Loader()
    try:
        for file in list_rule_files(paths):
            previous_count = loader.count_entries_and_problems()
            loader.read_file(file)
            if loader.count_entries_and_problems() == previous_count:
                on_empty(file)
    except OSError as error:
        loader.problems.append(f"{error.filename}: cannot be read: {error.strerror}")
    return loader.build_rule_set()


class _Loader:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self._entries: dict[str, list[tuple[Any, _Location]]] = {section: [] for section in _SECTIONS}

    def count_entries_and_problems(self) -> int:
        """Returns the number of entries plus the number of problems so far."""
        return len(self.problems) + sum(map(len, self._entries.values()))

    def read_file(self, file: Path) -> None:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        try:
            if len(content) > MAX_FILE_BYTES:
                raise DocumentError(1, f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            documents = read_documents(content)
        except DocumentError as error:
            self.problems.append(f"{file}:{error.line}: {error}")
            return
        for document in documents:
            location = _Location(file, document)
            with self._collect_errors(location):
                self._read_sections(location)

    def build_rule_set(self) -> RuleSet:
        rules = [entry for entry, _ in self._entries["rules"]]
        entries_by_id: dict[tuple[type, str], list[RuleEntry | BoundaryEntry]] = defaultdict(list)
        for entry, location in self._entries["rules"] + self._entries["boundaries"]:
            with self._collect_errors(location):
                compiling.check_unique_id(entry, entries_by_id[type(entry), entry.id])
            entries_by_id[type(entry), entry.id].append(entry)
        if not self.problems:  # Otherwise an invalid rule would be reported again for each entry that refers to it.
            for entry, location in self._entries["rules"]:
                with self._collect_errors(location):
                    compiling.check_after(entry, rules)
            for entry, location in self._entries["allow"] + self._entries["overrides"]:
                with self._collect_errors(location):
                    compiling.check_pattern_id(entry.pattern_id, rules)
        if self.problems:
            raise RulesError(self.problems)
        sections: dict[str, Any] = {
            section_name: tuple(entry for entry, _ in located_entries)
            for section_name, located_entries in self._entries.items()
        }
        return RuleSet(**sections)

    def _read_sections(self, location: _Location) -> None:
        data = {} if location.document.data is None else location.document.data
        if not isinstance(data, dict):
            raise FieldError((), f"a rules file is a mapping with the keys {', '.join(_SECTIONS)}")
        sections = normalize_keys(data, ["version", *_SECTIONS], ())
        if (version := sections.pop("version", "1")) not in ("1", "1.0"):
            raise FieldError(("version",), f"is {version}, and this release reads version 1")
        for section_name, items in sections.items():
            if not isinstance(items, list | None):
                raise FieldError((section_name,), "must be a list; start each entry with '- '")
            for index, item in enumerate(items or ()):
                self._read_entry(section_name, index, item, location)

    def _read_entry(self, section_name: str, index: int, item: object, document_location: _Location) -> None:
        section = _SECTIONS[section_name]
        entry_name = item.get(section.name_field) if isinstance(item, dict) else None
        label = (
            f"{section.display_name} {entry_name!r}"
            if isinstance(entry_name, str)
            else f"{section.display_name} {index + 1}"
        )
        location = _Location(document_location.file, document_location.document, (section_name, index), label)
        with self._collect_errors(location):
            entry: object = parse_entry(item, section.entry_type)
            if isinstance(item, dict) and isinstance(entry, BoundaryEntry):
                compiling.reject_null_lists(item)
            section.validate_entry(entry)
            self._entries[section_name].append((entry, location))

    @contextmanager
    def _collect_errors(self, location: _Location) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            line = location.document.get_line_number(location.path + error.path)
            parts = (f"{location.file}:{line}", location.label, error.field, str(error))
            self.problems.append(": ".join(part for part in parts if part))
