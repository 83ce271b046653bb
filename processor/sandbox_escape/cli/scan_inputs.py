"""The flags that select saved input, and the files that they stand for."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

from sandbox_escape.cli.discovery import Discovery, discover_transcripts
from sandbox_escape.cli.options import START_TIME, combine_decorators
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.directory_walker import walk_files
from sandbox_escape.sources.files.event_directories import list_complete_directories, parse_event_number
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from sandbox_escape.text.printable import escape_unprintable

STDIN = Path("-")
_JSON_LINES_SUFFIXES = frozenset([".jsonl", ".ndjson"])

input_flags = combine_decorators(
    click.argument("files", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path)),
    click.option("--discover", is_flag=True, help="Read the transcripts of the coding agents on this machine."),
    click.option("--since", type=START_TIME, help="Only calls since a date, or in a period such as 30d."),
    click.option(
        "--verbose", is_flag=True, help="Name every file in a directory that is passed over or gives no call."
    ),
)


class Input(NamedTuple):
    path: Path
    is_named: bool  # False if it was found by walking a directory.
    is_discovered: bool = False

    def open(self) -> AbstractContextManager[io.BufferedIOBase]:
        if self._is_stdin:
            assert isinstance(sys.stdin.buffer, io.BufferedIOBase)
            return nullcontext(sys.stdin.buffer)
        return io.BytesIO() if self.path.is_dir() else self.path.open("rb")  # A directory of events has no stream.

    def stat(self) -> os.stat_result:
        return os.fstat(0) if self._is_stdin else self.path.stat()

    @property
    def _is_stdin(self) -> bool:
        return self.is_named and self.path == STDIN


class InputSelection(NamedTuple):
    sources: list[Input]
    errors: list[OSError]  # From directories that could not be listed.
    discovery: Discovery | None
    since_ns: int
    is_verbose: bool


def select_inputs(flags: Mapping[str, Any]) -> InputSelection:
    """`flags` has the values of `input_flags`."""
    paths, errors, since_ns = list(flags["files"]), list[OSError](), flags["since"] or 0
    discovery = discover_transcripts() if flags["discover"] else None
    if not (paths or discovery):
        if sys.stdin.isatty():
            raise click.UsageError("name a file or a directory, pipe a file in, or use --discover")
        paths = [STDIN]
    sources = list(_iterate_inputs(paths, errors.append))
    if discovery:
        for line in discovery.describe_agents():
            click.echo(escape_unprintable(line), err=True)
        errors += discovery.errors
        named_paths = {os.path.realpath(source.path) for source in sources}
        sources += (
            Input(file, is_named=False, is_discovered=True)
            for file in discovery.files
            if _may_have_changed_since(file, since_ns) and os.path.realpath(file) not in named_paths
        )
    return InputSelection(sources, errors, discovery, since_ns, flags["verbose"])


def _iterate_inputs(paths: Sequence[Path], on_error: Callable[[OSError], object]) -> Iterator[Input]:
    event_directories = list_complete_directories(paths)
    transcript_paths = (
        path.parent if path.parent in event_directories and parse_event_number(path) is not None else path
        for path in paths
    )
    for path in dict.fromkeys(transcript_paths):
        if path == STDIN or not path.is_dir():
            yield Input(path, is_named=True)
        else:
            yield from (Input(file, is_named=False) for file in walk_files(path, on_error))


def _may_have_changed_since(file: Path, since_ns: int) -> bool:
    """Only an agent's own file has a trustworthy time. A database changes in its journal first."""
    try:
        return file.suffix == ".db" or file.stat().st_mtime_ns >= since_ns
    except OSError:
        return True  # Opening it reports the error.


def is_among_inputs(file: Path, inputs: Iterable[Input]) -> bool:
    for source in inputs:
        with suppress(OSError):
            if os.path.samestat(file.stat(), source.stat()):
                return True
    return False


def group_by_run(sources: Sequence[Input]) -> list[list[tuple[int, Input]]]:
    """Groups the transcripts that begin in the same run, such as an agent's and its subagents'.

    Each source comes with the start time of its first call. Any other file is a group by itself.
    """
    groups: dict[object, list[tuple[int, Input]]] = {}
    for index, source in enumerate(sources):
        call = _read_first_call(source.path) if len(sources) > 1 else None
        if call and call.start_time_ns:
            groups.setdefault((call.service, call.run), []).append((call.start_time_ns, source))
        else:
            groups[index] = [(0, source)]
    return list(groups.values())


def _read_first_call(path: Path) -> TranscriptCall | None:
    """Only for JSON Lines, since another format would be parsed whole twice. The scan reports any error."""
    if _JSON_LINES_SUFFIXES.isdisjoint(path.suffixes) or not path.is_file():
        return None
    with suppress(MalformedError, OSError), path.open("rb") as file:
        content = next(FileReader(path).read_contents(file), None)
        return content if isinstance(content, TranscriptCall) else None
    return None
