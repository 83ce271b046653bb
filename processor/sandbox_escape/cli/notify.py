"""`sandbox-escape notify`."""

import asyncio
import socket
from typing import Any

import click

from sandbox_escape.cli.options import define_flag
from sandbox_escape.cli.output_flags import build_webhook, get_console_link
from sandbox_escape.model.finding import Finding, Outcome, Severity, Source
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.notify.channels import open_channel
from sandbox_escape.notify.outbox import Notification

_TEST_FINDING = Finding(
    pattern_id="test_message",
    severity=Severity.HIGH,
    signature="",
    snippet="This is a test of notifications. No agent did anything.",
    source=Source.ARGUMENTS,
    attribute="",
    tool="",
    call_id="",
    outcome=Outcome.UNKNOWN,
    encoding="",
    highlight=(0, 0),
)


@click.group()
def notify() -> None:
    """Check where notifications go."""


@notify.command("test")
@define_flag("--notify", metavar="URL", required=True, help="As for `serve` and `console`. Prefer the variable.")
@define_flag("--console-link", metavar="URL", help="The address to link to.")
def send_test_message(**flags: Any) -> None:
    """Send one message as a high finding would, so it may page someone."""
    webhook, link = build_webhook(flags), get_console_link(flags)
    if not webhook:
        raise click.UsageError("--notify is empty")
    record = FindingRecord(
        _TEST_FINDING, "sandbox-escape", "", "", resource_attributes={"host.name": socket.gethostname()}
    )
    notification = Notification(record, 1, is_digest=False, is_cross_project=False)
    if failure := asyncio.run(open_channel(webhook, lambda _: link).post_message([notification])):
        raise click.ClickException(f"the message was not delivered: {failure.detail}")
    click.echo("The service accepted the message. Check that it shows, since some accept what they cannot show.")
