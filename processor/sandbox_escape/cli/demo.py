"""`sandbox-escape demo`."""

import asyncio
import secrets
import sys
import webbrowser
from contextlib import suppress
from urllib.parse import urlencode

import click
from rich.text import Text

from sandbox_escape.cli.export_flags import parse_url
from sandbox_escape.cli.options import DURATION
from sandbox_escape.cli.terminal import format_count, make_cell, make_console, make_table
from sandbox_escape.demo.agent import PROJECT, SCRIPTED_CALLS, run_agent
from sandbox_escape.demo.backend import Backend, ReceivedSpan
from sandbox_escape.export.target import ExportTarget
from sandbox_escape.model.finding import Severity
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.receive.access import Address
from sandbox_escape.server.process import create_stop_event
from sandbox_escape.server.settings import AdminSettings, Settings
from sandbox_escape.server.sidecar import Sidecar
from sandbox_escape.telemetry.log import configure_log

_ANY_PORT = Address("127.0.0.1", 0)


@click.command()
@click.option("--console", "with_console", is_flag=True, help="Then open the console on the demo's run.")
@click.option("--endpoint", metavar="URL", help="Only run the agent, and send its spans to this OTLP/gRPC endpoint.")
@click.option(
    "--every", "interval_seconds", type=DURATION, help="With --endpoint, run the agent again at this interval."
)
def demo(with_console: bool, endpoint: str | None, interval_seconds: float | None) -> None:
    """Send a scripted agent's spans through the sidecar, and show what arrives."""
    configure_log(as_json=False, level="error")
    if (endpoint and with_console) or (interval_seconds and not endpoint):
        raise click.UsageError("use --console, or --endpoint with an optional --every")
    if endpoint:
        parse_url(endpoint, "--endpoint")
        asyncio.run(_send_agent_spans(endpoint, interval_seconds))
    else:
        asyncio.run(_run_local_demo(with_console))


async def _send_agent_spans(endpoint: str, interval_seconds: float | None) -> None:
    stop_event = create_stop_event()
    while not stop_event.is_set():
        trace_id = await asyncio.to_thread(run_agent, endpoint)
        if trace_id is None:
            raise click.ClickException("the spans were not accepted; is an OTLP/gRPC receiver at --endpoint?")
        click.echo(f"Sent {format_count(len(SCRIPTED_CALLS), 'tool call')} in trace {trace_id}")
        if not interval_seconds:
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(stop_event.wait(), interval_seconds)


async def _run_local_demo(with_console: bool) -> None:
    admin = AdminSettings(_ANY_PORT, secrets.token_urlsafe(18)) if with_console else None
    async with Backend(_ANY_PORT) as backend:
        targets = {Signal.TRACES: ExportTarget(backend.url)}
        settings = Settings(grpc_listen=_ANY_PORT, targets=targets, pipeline_config=PipelineConfig(), admin=admin)
        async with Sidecar(settings) as sidecar:
            trace_id = await asyncio.to_thread(run_agent, f"http://{sidecar.addresses['grpc']}")
            await sidecar.drain()
            if trace_id is None or not backend.spans:
                raise click.ClickException("the demo's spans did not reach its backend")
            _print_spans(
                backend.spans, f"agent → sandbox-escape {sidecar.addresses['grpc']} → backend {backend.address}"
            )
            if admin:
                query = urlencode({"next": f"/run?project={PROJECT}&run={trace_id}"})
                await _open_console(f"http://{sidecar.addresses['console']}/login?{query}#token={admin.token}")


async def _open_console(url: str) -> None:
    stop_event = create_stop_event()
    click.echo(f"\nThe console is at {url}\nPress Ctrl-C to stop.")
    if sys.stdout.isatty():
        await asyncio.to_thread(webbrowser.open, url)
    await stop_event.wait()


def _print_spans(spans: list[ReceivedSpan], topology: str) -> None:
    table = make_table("Tool call", "Event sandbox_escape.…", "Severity", "Context", "Outcome", wrap=["Tool call"])
    tool_spans = [span for span in spans if span.code]
    for span in tool_spans:
        code = Text("\n").join(map(make_cell, span.code.splitlines()))
        columns = [
            [make_cell(event["pattern_id"]) for event in span.events] or [make_cell("none", "dim")],
            [make_cell(Severity(event["severity"])) for event in span.events],
            [make_cell(event.get("context", "")) for event in span.events],
            [make_cell(event["outcome"], "dim" if event["outcome"] == "unknown" else "") for event in span.events],
        ]
        table.add_row(code, *(Text("\n").join(column) for column in columns), end_section=True)
    events = [event for span in tool_spans for event in span.events]
    alertable_count = sum(Severity(event["severity"]).pages for event in events)
    summary = (
        f"The backend received {format_count(len(spans), 'span')} with {format_count(len(events), 'event')}."
        f" {alertable_count} of them would page; the others are only recorded."
    )
    make_console().print(make_cell(topology, "dim"), "", table, "", summary, sep="\n")
