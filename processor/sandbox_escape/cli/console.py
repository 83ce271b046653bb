"""`sandbox-escape console`."""

import asyncio
import sys
from typing import Any

import click

from sandbox_escape.cli.console_flags import console_flags
from sandbox_escape.cli.fleet_flags import FLEET_TOKEN_VARIABLE, read_fleet_token
from sandbox_escape.cli.options import ADDRESS, DURATION, FILE, define_flag, make_choice_type
from sandbox_escape.cli.output_flags import build_webhook
from sandbox_escape.cli.serve import (
    ADMIN_TOKEN_VARIABLE,
    build_admin_settings,
    build_tls,
)
from sandbox_escape.cli.storage_flags import open_console_store, storage_flags
from sandbox_escape.telemetry.log import configure_log


@click.command(
    epilog=f"Needs {ADMIN_TOKEN_VARIABLE} for people and {FLEET_TOKEN_VARIABLE} for instances."
    " Every flag is also an environment variable: --listen is SANDBOX_ESCAPE_LISTEN."
)
@define_flag("--listen", type=ADDRESS, default="127.0.0.1:8080", help="The pages, the API and the instances' reports.")
@define_flag(
    "--metrics-listen", type=ADDRESS, default="off", help="/metrics, /healthz and /readyz, without TLS or a token."
)
@storage_flags
@define_flag(
    "--database", metavar="URL", help="Keeps the data in PostgreSQL, for several replicas. Prefer the variable."
)
@define_flag("--tls-cert", type=FILE, help="Serves over TLS with this certificate, in PEM.")
@define_flag("--tls-key", type=FILE, help="Its key.")
@console_flags
@define_flag("--trace-url", metavar="URL", help="The link to a trace, with {trace_id} and {span_id}.")
@define_flag(
    "--notify", metavar="URL", help="Sends findings that page to chat, PagerDuty or email. Prefer the variable."
)
@define_flag(
    "--notify-digest", type=DURATION, default="5m", help="The time between messages about one project and pattern."
)
@define_flag("--console-link", metavar="URL", help="The address at which people reach it.  [default: --listen]")
@define_flag("--log-format", type=make_choice_type("text", "json"), default="text")
@define_flag("--log-level", type=make_choice_type("info", "warning", "error"), default="info")
def console(**flags: Any) -> None:
    """Run one console for many sidecars and gateways."""
    configure_log(as_json=flags["log_format"] == "json", level=flags["log_level"])
    if not flags["listen"]:
        raise click.UsageError("--listen is off, so nothing could arrive")
    if flags["database"] and not flags["database"].startswith(("postgresql://", "postgres://")):
        raise click.UsageError("--database must look like postgresql://USER:PASSWORD@HOST/NAME")
    admin_settings = build_admin_settings(flags["listen"], build_tls(flags, "tls"), flags, required_by="the console")
    fleet_token = read_fleet_token(required_by="the console")
    if fleet_token == admin_settings.token:
        raise click.UsageError(f"{FLEET_TOKEN_VARIABLE} must differ from {ADMIN_TOKEN_VARIABLE}")
    from sandbox_escape.server.fleet_console import ConsoleSettings, FleetConsole  # Slow import; --help skips it.

    webhook = build_webhook(flags)
    with open_console_store(flags) as store:
        settings = ConsoleSettings(admin_settings, fleet_token, flags["metrics_listen"], store, webhook)
        sys.exit(asyncio.run(FleetConsole(settings).run()))
