"""Renders a case as Markdown, for a ticket.

Text from senders and users goes into code spans, so it is not interpreted.
"""

from collections.abc import Iterator
from itertools import groupby

from sandbox_escape.console.findings.display_text import describe_call_status, describe_gap, describe_outcome
from sandbox_escape.console.response_models import Call, Case, Finding
from sandbox_escape.model.finding import Outcome
from sandbox_escape.text.printable import escape_unprintable


def render_markdown(case: Case) -> str:
    return "\n".join(_generate_lines(case)) + "\n"


def _generate_lines(case: Case) -> Iterator[str]:
    yield f"# Run {_format_code_span(case.run)} in {_format_code_span(case.project)}\n"
    yield f"- Severity: {case.severity}\n- Status: {case.status}\n- Owner: {_format_code_span(case.owner) or 'nobody'}"
    yield f"- Users: {', '.join(map(_format_code_span, case.users)) or 'none named'}"
    if case.hosts:
        yield f"- On: {', '.join(map(_format_code_span, case.hosts))}"
    if case.permission_modes:
        yield f"- Permission mode: {' and '.join(map(_format_code_span, case.permission_modes))}"
    yield f"- Findings: {case.findings}, from {case.first_call} to {case.last_call}"
    yield from (f"- It also has findings in {_format_code_span(part.project)}" for part in case.other_parts)
    impact = case.aftermath
    yield f"\n## The worst finding\n\n{_format_finding(impact.finding)}"
    sections = {"Credentials to rotate": impact.credentials, "Hosts": impact.hosts, "Files written": impact.files}
    for title, resources in sections.items():
        if resources:
            yield f"\n## {title}\n"
        for resource in resources:
            sinks = f". Destination: {', '.join(map(_format_code_span, resource.sinks))}" if resource.sinks else ""
            yield f"- {_format_code_span(resource.target)}: {describe_outcome(resource)}{sinks}"
    yield "\n## Calls\n"
    for index, call in enumerate(case.calls):
        if gap := describe_gap(call, is_first=index == 0):
            yield f"- *{gap}*"
        yield f"- {_format_call(call)}"
        yield from (f"  - {_format_finding(finding)}" for finding in call.findings)
    if case.is_cut_short:
        yield "- *Any later calls are not shown.*"
    if case.next_offset:
        yield "\nThe run has more findings than these, which are the worst."
    if case.notes:
        yield "\n## Notes\n"
    for note in case.notes:
        text = " ".join(map(_format_code_span, note.text.splitlines()))
        yield f"- {note.time}, {_format_code_span(note.author)}: {text}"


def _format_call(call: Call) -> str:
    source = "the user's prompt" if call.is_prompt else _format_code_span(call.tool)
    return f"{call.time} {source} {_format_code_span(call.line)} {describe_call_status(call)}".rstrip()


def _format_finding(finding: Finding) -> str:
    summary = f"**{finding.severity}** {_format_code_span(finding.pattern_id)}"
    if finding.outcome is Outcome.CONFIRMED:
        summary += ", confirmed"
    return f"{summary} {_format_code_span(finding.snippet)}".rstrip()


def _format_code_span(text: str) -> str:
    text = escape_unprintable(text).replace("\n", " ")
    fence = "`" * (1 + max((len(list(run)) for char, run in groupby(text) if char == "`"), default=0))
    if "`" in text:
        return f"{fence} {text} {fence}"
    return f"`{text}`" if text else ""
