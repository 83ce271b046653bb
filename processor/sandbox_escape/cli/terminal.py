"""Tables for a terminal. Cells are Text, never markup, since their content comes from spans and is untrusted."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sandbox_escape.model.finding import Severity
from sandbox_escape.text.printable import escape_unprintable

_SEVERITY_STYLES = {
    Severity.LOW: "cyan",
    Severity.MEDIUM: "yellow",
    Severity.HIGH: "bold red",
    Severity.CRITICAL: "bold white on red",
}
_NON_TERMINAL_WIDTH = 160


def make_console() -> Console:
    width = None if sys.stdout.isatty() else _NON_TERMINAL_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def make_table(*columns: str, numeric: Iterable[str] = (), wrap: Iterable[str] = ()) -> Table:
    """`numeric` names the columns to align right, and `wrap` those whose text may wrap."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1))
    for column in columns:
        table.add_column(
            column, justify="right" if column in numeric else "left", no_wrap=column not in wrap, overflow="fold"
        )
    return table


def make_cell(value: object, style: str = "") -> Text:
    return Text(escape_unprintable(str(value)), _SEVERITY_STYLES[value] if isinstance(value, Severity) else style)


def highlight_snippet(snippet: str, highlight_range: tuple[int, int]) -> Text:
    start, end = highlight_range
    return Text.assemble(
        make_cell(snippet[:start]), make_cell(snippet[start:end], "bold underline"), make_cell(snippet[end:])
    )


def format_count(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def print_warning(message: str) -> None:
    print(f"sandbox-escape: warning: {escape_unprintable(message)}", file=sys.stderr)
