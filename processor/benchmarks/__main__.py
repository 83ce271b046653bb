"""Runs the benchmark and prints Markdown. Exits with an error if a span or a finding goes missing."""

from pathlib import Path

import click

from benchmarks.corpus import read_corpus
from benchmarks.loads import Workload
from benchmarks.sections import SECTIONS, Context
from benchmarks.traffic import Sink
from benchmarks.workload import generate_calls


@click.command()
@click.option("--corpus", multiple=True, type=click.Path(exists=True, path_type=Path), help="JSON Lines of calls.")
@click.option("--only", multiple=True, type=click.Choice(list(SECTIONS)), help="A section to run. Repeatable.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--baseline", default="8a24a3e", show_default=True, help="The commit to compare `scan` with.")
@click.option("--database", metavar="URL", help="An empty PostgreSQL database, for the console's reports.")
@click.option("--soak-minutes", default=10, show_default=True)
@click.option("--chart", type=click.Path(path_type=Path), help="Where to write the chart, as SVG.")
def main(
    corpus: tuple[Path, ...],
    only: tuple[str, ...],
    rounds: int,
    baseline: str,
    database: str | None,
    soak_minutes: int,
    chart: Path | None,
) -> None:
    calls = [call for path in corpus for call in read_corpus(path)] or generate_calls()
    context = Context(Workload(calls), Sink(), rounds, baseline, database, soak_minutes, chart)
    spans = context.workload.spans
    click.echo(f"{len(spans):,} spans of {sum(map(len, spans)) / len(spans):,.0f} bytes on average; {rounds} rounds.")
    for name in only or SECTIONS:
        for title, body in SECTIONS[name](context):
            click.echo(f"\n### {title}\n\n{body}")


main()
