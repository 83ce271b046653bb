"""Fills the `<!-- generated: name -->` blocks of the docs from the code and the packs. Run `make docs`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click
import yaml

from sandbox_escape.cli.console import console
from sandbox_escape.cli.serve import serve
from sandbox_escape.model.rule import Pack, Profile
from sandbox_escape.packs.loader import load_all_patterns, load_builtin_rules
from sandbox_escape.packs.playbook import get_attack_url, load_playbook
from sandbox_escape.sources.spans.conventions import CONVENTIONS, Convention, EventAttribute
from sandbox_escape.telemetry.metrics import Metrics
from sandbox_escape.text.printable import escape_unprintable

DOCS_DIRECTORY = Path(__file__).parent
_BLOCK_START, _BLOCK_END = "<!-- generated: ", "<!-- end -->"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _format_code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def _escape_example(example: str) -> str:
    """Returns `example` on one line, since a line break would end its table row."""
    return (example if example.isascii() else escape_unprintable(example)).replace("\r", "").replace("\n", "⏎")


def _render_patterns(pack: Pack, source: str = "arguments") -> str:
    rows = []
    for rule in load_builtin_rules(Profile.CORE, [pack]):
        if rule.pack != pack:
            continue
        pattern = load_all_patterns()[rule.id]
        example_by_severity = {
            group.severity: group.when or f"`` {_escape_example(min(group.examples, key=len))} ``"
            for group in reversed(pattern.matches)
            if group.when or group.examples
        }
        examples = "<br>".join(f"{severity}: {example_by_severity[severity]}" for severity in rule.severities)
        rows.append(
            (_format_code(rule.id), rule.description, examples, f"[{pattern.attack}]({get_attack_url(pattern.attack)})")
        )
    return _format_table(("Pattern", "What it means", f"Severity in {source}, with an example", "ATT&CK"), rows)


def _render_steps() -> str:
    steps = load_playbook()
    sections = (
        f"### {number}. {steps[key].title}\n\n{steps[key].text}"
        for number, key in enumerate(("identify", "trace", "act"), 1)
    )
    options = (f"- **{steps[key].title}.** {steps[key].text}" for key in ("revoke", "tighten", "allowlist"))
    return "\n\n".join((*sections, "\n".join(options)))


def _render_remedies() -> str:
    rows = (
        (_format_code(pattern.id), pattern.innocent_cause, pattern.remedy) for pattern in load_all_patterns().values()
    )
    return _format_table(("Pattern", "Usual innocent cause", "Remedy"), rows)


def _render_conventions() -> str:
    def format_locations(locations: Sequence[str | EventAttribute]) -> str:
        return "<br>".join(
            _format_code(location) if isinstance(location, str) else f"`{location.key}` of event `{location.event}`"
            for location in locations
        )

    def format_markers(convention: Convention) -> str:
        markers = (_format_code(f"{key}={values[0]}" if values else key) for key, values in convention.markers.items())
        return "<br>".join(
            (
                *markers,
                *(f"span name `{name}`" for name in convention.span_names),
                *(f"log event `{name}`" for name in convention.event_names),
            )
        )

    rows = (
        (
            convention.name,
            format_markers(convention),
            format_locations(convention.arguments),
            format_locations(convention.result + convention.errors),
        )
        for convention in CONVENTIONS
    )
    return _format_table(("Convention", "Marked by any of", "Arguments", "Result"), rows)


def _render_flags(command: click.Command = serve) -> str:
    rows = []
    for parameter in command.params:
        if help_record := parameter.get_help_record(click.Context(command)):
            usage, help_text = help_record
            description, _, default = help_text.removesuffix("]").partition("[default: ")
            rows.append((_format_code(usage), default, description.strip()))
    return _format_table(("Flag", "Default", ""), rows)


def _render_metrics() -> str:
    rows = (
        (_format_code(metric.prometheus_name), _format_code(*metric.labels), metric.description)
        for metric in Metrics().list_metrics()
    )
    return _format_table(("Metric", "Labels", ""), rows)


def _render_searches() -> str:
    searches = yaml.safe_load((DOCS_DIRECTORY.parent / "deploy" / "searches.yaml").read_text())
    rows = (
        (search["finds"], _format_code(search.get("jaeger", "")), _format_code(search["traceql"]))
        for search in searches
    )
    return _format_table(("Finds", "Jaeger tags", "TraceQL"), rows)


_BLOCK_RENDERERS: dict[str, Callable[[], str]] = {
    "core": lambda: _render_patterns(Pack.CORE),
    "extended": lambda: _render_patterns(Pack.EXTENDED),
    "prompt_injection": lambda: _render_patterns(Pack.PROMPT_INJECTION, "a result"),
    "data_leakage": lambda: _render_patterns(Pack.DATA_LEAKAGE),
    "destructive": lambda: _render_patterns(Pack.DESTRUCTIVE),
    "steps": _render_steps,
    "remedies": _render_remedies,
    "conventions": _render_conventions,
    "flags": _render_flags,
    "console_flags": lambda: _render_flags(console),
    "metrics": _render_metrics,
    "searches": _render_searches,
}


def fill_generated_blocks(page: str) -> str:
    output, *blocks = page.split(_BLOCK_START)
    for block in blocks:
        name, text_after_block = block.partition(" -->")[0], block.partition(_BLOCK_END)[2]
        output += f"{_BLOCK_START}{name} -->\n{_BLOCK_RENDERERS[name]()}\n{_BLOCK_END}{text_after_block}"
    return output


if __name__ == "__main__":
    for path in DOCS_DIRECTORY.glob("*.md"):
        path.write_text(fill_generated_blocks(path.read_text(encoding="utf-8")), encoding="utf-8")
