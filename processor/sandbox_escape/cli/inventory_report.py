"""Totals the items of saved history, and prints them."""

import csv
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import click

from sandbox_escape.cli.scan_report import ScanStatistics
from sandbox_escape.cli.terminal import format_count, make_cell, make_console, make_table
from sandbox_escape.inventory.search_terms import NameSearch
from sandbox_escape.model.inventory import ItemKey, ItemKind, ItemUse
from sandbox_escape.model.report import Report
from sandbox_escape.redaction.redact import redact_name
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.telemetry.log import format_timestamp
from sandbox_escape.text.printable import escape_unprintable

_FORMULA_PREFIXES = ("=", "+", "-", "@")


class ItemRow(NamedTuple):
    kind: ItemKind
    name: str
    project: str
    user: str
    first_seen: str | None  # None if no call has a time.
    last_seen: str | None
    call_count: int
    run_count: int
    file: str  # Of an example, as is the line.
    line: int | None


@dataclass(slots=True)
class _ItemTotal:
    example: ItemUse | None = None  # The latest.
    first_time_ns: int = 0
    calls_by_run: Counter[str] = field(default_factory=Counter)

    def add_use(self, use: ItemUse) -> None:
        self.calls_by_run[use.run] += use.weight
        self.first_time_ns = min(self.first_time_ns or use.time_ns, use.time_ns or self.first_time_ns)
        if not self.example or use.time_ns > self.example.time_ns:
            self.example = use

    def to_row(self, key: ItemKey) -> ItemRow:
        assert self.example
        times = (self.first_time_ns, self.example.time_ns)
        first_seen, last_seen = (format_timestamp(time_ns / 1e9) if time_ns else None for time_ns in times)
        counts = self.calls_by_run.total(), len(+self.calls_by_run)
        return ItemRow(*key, first_seen, last_seen, *counts, self.example.file, self.example.line or None)


class InventoryReport(ScanStatistics):
    def __init__(self) -> None:
        super().__init__()
        self._totals: dict[ItemKey, _ItemTotal] = defaultdict(_ItemTotal)

    def add_report(self, report: Report, batch: Batch) -> None:
        super().add_report(report, batch)
        for use in report.item_uses:
            for item in use.items:
                self._totals[ItemKey(*item, redact_name(use.project), redact_name(use.user))].add_use(use)

    def list_items(self, kinds: Collection[str], searches: Sequence[NameSearch]) -> list[ItemRow]:
        """Returns the items that match all of `searches`, by kind and then by descending call count."""
        names = {(key.kind, key.name) for key in self._totals if not kinds or key.kind in kinds}
        for search in searches:
            names = search.filter_names(names)
        rows = (total.to_row(key) for key, total in self._totals.items() if (key.kind, key.name) in names)
        kind_order = list(ItemKind)
        return sorted(
            (row for row in rows if row.call_count),
            key=lambda row: (kind_order.index(row.kind), -row.call_count, row[1:4]),
        )


def _write_table(rows: Sequence[ItemRow], report: InventoryReport) -> None:
    console = make_console()
    if rows:
        columns = ("Kind", "Name and example", "Project and user", "Calls", "Runs", "First and last use")
        table = make_table(*columns, numeric=["Calls", "Runs"], wrap=columns[1:3])
        for row in rows:
            name, sender = make_cell(row.name), make_cell(row.project)
            name.append("\n" + escape_unprintable(f"{row.file}:{row.line}" if row.line else row.file), "dim")
            sender.append("\n" + escape_unprintable(row.user), "dim")
            times = "\n".join(time[:16].replace("T", " ") for time in (row.first_seen, row.last_seen) if time)
            table.add_row(row.kind, name, sender, f"{row.call_count:,}", f"{row.run_count:,}", times)
        console.print(table, "", sep="\n")
    console.print(
        f"{format_count(len(rows), 'item')} in {format_count(report.calls.total(), 'tool call')}. Times are in UTC."
    )
    console.print("Note: this is what the calls name, not what a lock file or a dependency pulls in.")


def _write_json(rows: Sequence[ItemRow], _: InventoryReport) -> None:
    click.echo(json.dumps({"items": [row._asdict() for row in rows]}, indent=2))


def _write_csv(rows: Sequence[ItemRow], _: InventoryReport) -> None:
    # A spreadsheet whose separator is `;` would split an unquoted cell, and evaluate its parts.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(sys.stdout, lineterminator="\n").writerow(ItemRow._fields)
    writer.writerows([_escape_cell(value) if isinstance(value, str) else value for value in row] for row in rows)


def _escape_cell(text: str) -> str:
    text = escape_unprintable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


WRITERS: dict[str, Callable[[Sequence[ItemRow], InventoryReport], None]] = {
    "table": _write_table,
    "json": _write_json,
    "csv": _write_csv,
}
