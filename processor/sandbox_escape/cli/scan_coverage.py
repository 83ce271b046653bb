"""Which files a scan has read, and which it has not."""

from dataclasses import dataclass, field

from sandbox_escape.cli.terminal import format_count

_MAX_EXAMPLES, _MAX_PROBLEMS = 3, 20


@dataclass(slots=True)
class FileSummary:
    prefix: str
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add_file(self, example: str) -> None:
        self.count += 1
        if self.count <= _MAX_EXAMPLES:
            self.examples.append(example)

    def __str__(self) -> str:
        omitted_count = self.count - _MAX_EXAMPLES
        suffix = f" and {omitted_count:,} more, which --verbose names" if omitted_count > 0 else ""
        return f"{self.prefix} {format_count(self.count, 'file')}: {', '.join(self.examples)}{suffix}"


@dataclass(slots=True)
class Coverage:
    files_by_format: dict[str, FileSummary] = field(default_factory=dict)  # Those that contained tool calls.
    discovered_agents: list[str] = field(default_factory=list)  # As lines of text.
    has_no_transcripts: bool = False  # With --discover alone.
    has_errors: bool = False  # A file could not be read to its end.
    unread_record_count: int = 0  # Records that may contain tool calls but could not be parsed.
    skipped_files: FileSummary = field(default_factory=lambda: FileSummary("passed over"))
    files_without_calls: FileSummary = field(default_factory=lambda: FileSummary("no new tool call came from"))
    _problems: list[str] = field(default_factory=list)
    _omitted_problem_count: int = 0

    def add_file(self, format_name: str, path: str) -> None:
        self.files_by_format.setdefault(format_name, FileSummary(format_name)).add_file(path)

    def add_problem(self, problem: str) -> None:
        if len(self._problems) < _MAX_PROBLEMS:
            self._problems.append(problem)
        else:
            self._omitted_problem_count += 1

    def list_summaries(self) -> list[str]:
        return [str(summary) for summary in (self.skipped_files, self.files_without_calls) if summary.count]

    def list_remarks(self) -> list[str]:
        remarks = list(self._problems)
        if self._omitted_problem_count:
            remarks.append(f"And {self._omitted_problem_count:,} more like these")
        remarks.extend(summary[0].upper() + summary[1:] for summary in self.list_summaries())
        return remarks
