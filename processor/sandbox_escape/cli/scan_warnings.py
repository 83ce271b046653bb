"""Reports problems with the input files of `scan`.

A file that was named on the command line gets its own message. Files that were found in a directory are summarized.
"""

import click

from sandbox_escape.cli.scan_coverage import Coverage
from sandbox_escape.cli.scan_inputs import Input
from sandbox_escape.cli.scan_report import ProgressIndicator
from sandbox_escape.cli.terminal import print_warning
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from sandbox_escape.text.printable import escape_unprintable


class FileProblemReporter:
    def __init__(self, progress: ProgressIndicator, coverage: Coverage, *, verbose: bool) -> None:
        self._progress = progress
        self._is_verbose = verbose
        self._coverage = coverage

    def report_error(self, message: str) -> None:
        self._coverage.has_errors = True
        self._coverage.add_problem(message)
        self._progress.clear_line()
        click.echo(f"sandbox-escape: error: {escape_unprintable(message)}", err=True)

    def report_warning(self, message: str) -> None:
        self._coverage.add_problem(message)
        self._progress.clear_line()
        print_warning(message)

    def report_unreadable_file(self, error: OSError) -> None:
        self.report_error(f"{error.filename}: cannot be read: {error.strerror}")

    def report_unsupported_format(self, source: Input, error: UnsupportedFormatError) -> None:
        if source.is_named:
            self.report_error(f"{source.path}: {error}")
        elif error.unsupported_format.may_hold_calls:
            self._coverage.unread_record_count += 1
            kind = error.unsupported_format.kind
            self.report_warning(f"{source.path} ({kind}) may hold tool calls, which were not scanned")
        elif self._is_verbose:
            self.report_warning(f"{source.path}: {error}")
        else:
            self._coverage.skipped_files.add_file(f"{source.path} ({error.unsupported_format.kind})")

    def report_file_without_calls(self, source: Input, format_name: str, *, may_be_duplicate: bool) -> None:
        """`may_be_duplicate` is True if the file's calls may be duplicates of calls in an earlier file."""
        if source.is_named or self._is_verbose:
            noun = "new tool call" if may_be_duplicate else "tool call"
            self.report_warning(f"{source.path} ({format_name}) gave no {noun}")
        elif not source.is_discovered:
            self._coverage.files_without_calls.add_file(str(source.path))

    def print_summaries(self) -> None:
        for summary in self._coverage.list_summaries():
            print_warning(summary)
