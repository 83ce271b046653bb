"""Analyzes a patch in Codex's format or in unified diff format."""

from itertools import groupby

from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.model.action import MENTION, REPEATED, SourceText, TrackedRange, Value, Verb

_WRITE_HEADERS = (b"*** Add File: ", b"*** Update File: ", b"*** Move to: ", b"+++ ")
_DELETE_HEADER = b"*** Delete File: "
_STEPS_PER_LINE = 0.5


def analyze_patch(analysis: CallAnalysis, source_text: SourceText, scope: Scope, _: Value | None) -> None:
    if not analysis.budget.spend(_STEPS_PER_LINE * source_text.text.count(b"\n")):
        return
    file: Value | None = None
    added_blocks: list[Value] = []
    removed_lines: list[bytes] = []
    position = 0
    for marker, group in groupby(source_text.text.splitlines(keepends=True), _get_line_marker):
        lines = list(group)
        start, position = position, position + sum(map(len, lines))
        if marker == b"*":
            for line in lines:
                if file:
                    analysis.record_write(
                        file, analysis.join_values(added_blocks, b""), scope, scope.command, b"".join(removed_lines)
                    )
                file = _parse_file_header(analysis, Value(source_text, start, start + len(line.rstrip()), line), scope)
                added_blocks, removed_lines = [], []
                start += len(line)
        elif file and marker == b"+":
            added_blocks.append(
                Value(source_text, start, position, b"".join([line[1:] for line in lines])).with_tracked_range()
            )
        elif file and marker in b" @-":
            source_text.tracked_ranges.append(
                TrackedRange(source_text, start, position, MENTION if marker == b"-" else REPEATED)
            )
            removed_lines += [line[1:] for line in lines if marker == b"-"]
    if file:
        analysis.record_write(
            file, analysis.join_values(added_blocks, b""), scope, scope.command, b"".join(removed_lines)
        )


def _get_line_marker(line: bytes) -> bytes:
    if line[:1] in b"*+" and line.startswith((*_WRITE_HEADERS, _DELETE_HEADER)):
        return b"*"
    return b"?" if line[:1] == b"*" or line.startswith(b"--- ") else line[:1]


def _parse_file_header(analysis: CallAnalysis, header: Value, scope: Scope) -> Value | None:
    is_unified = header.text.startswith(b"+++ ")
    name = header.text[4:].partition(b"\t")[0].removeprefix(b"b/") if is_unified else header.text.partition(b": ")[2]
    if not header.text.startswith(_DELETE_HEADER):
        return header.with_text(name.strip())
    analysis.record_access(Verb.DELETE, header.with_text(name.strip()), scope, scope.command)
    return None
