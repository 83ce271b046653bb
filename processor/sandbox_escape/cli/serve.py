"""`sandbox-escape serve`."""

import asyncio
import os
import ssl
import sys
from dataclasses import replace
from logging import INFO, WARNING
from pathlib import Path
from typing import Any, NoReturn

import click

from sandbox_escape.cli.console_flags import build_console_options, console_flags
from sandbox_escape.cli.discovery import Discovery, discover_transcripts, list_supported_roots
from sandbox_escape.cli.export_flags import (
    HeaderType,
    build_export_targets,
    export_flags,
    infer_protocol,
    parse_headers,
    parse_url,
)
from sandbox_escape.cli.fleet_flags import (
    FLEET_TOKEN_VARIABLE,
    build_fleet_settings,
    read_resource_attributes,
    read_token,
)
from sandbox_escape.cli.options import (
    ADDRESS,
    DURATION,
    FILE,
    SIZE,
    build_pipeline_config,
    define_flag,
    make_choice_type,
    scanning_flags,
)
from sandbox_escape.cli.output_flags import build_webhook, get_console_link, get_trace_url
from sandbox_escape.cli.storage_flags import open_serve_directory, storage_flags
from sandbox_escape.export.target import ExportTarget, Protocol
from sandbox_escape.notify.links import LinkBuilder
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.receive.access import AccessConfig, Address, TlsConfig
from sandbox_escape.server.export_loop_check import find_matching_listener
from sandbox_escape.server.settings import AdminSettings, Settings
from sandbox_escape.telemetry.log import configure_log, log

ADMIN_TOKEN_VARIABLE = "SANDBOX_ESCAPE_ADMIN_TOKEN"


@click.command(epilog="Every flag is also an environment variable: --grpc-listen is SANDBOX_ESCAPE_GRPC_LISTEN.")
@define_flag("--grpc-listen", type=ADDRESS, default="127.0.0.1:4317", help="OTLP/gRPC in, or off.")
@define_flag("--http-listen", type=ADDRESS, default="127.0.0.1:4318", help="OTLP/HTTP in, or off.")
@define_flag("--metrics-listen", type=ADDRESS, default="127.0.0.1:9464", help="/metrics, /healthz and /readyz, or off.")
@export_flags
@scanning_flags
@storage_flags
@define_flag("--queue-size", type=SIZE, help="For traces.  [default: 1GiB, or 64MiB with --in-memory]")
@define_flag("--hold-for", type=DURATION, help="Drops valid data that the backend refuses this long.  [default: never]")
@define_flag("--drain-timeout", type=DURATION, default="10s", help="How long to keep delivering after SIGTERM.")
@define_flag("--tls-cert", type=FILE, help="Serves OTLP over TLS with this certificate, in PEM.")
@define_flag("--tls-key", type=FILE, help="Its key.")
@define_flag("--tls-client-ca", type=FILE, help="Requires senders' certificates from this CA.")
@define_flag("--receiver-token", help="Requires this bearer token from senders. Prefer the variable.")
@define_flag("--max-connection-age", type=DURATION, help="Makes gRPC senders reconnect, and so find new replicas.")
@define_flag("--metrics-push", metavar="URL", help="Also pushes our metrics over OTLP, a last time on exit.")
@define_flag(
    "--metrics-push-protocol",
    type=make_choice_type(*Protocol),
    help="[default: grpc, or http/protobuf for a URL with a path]",
)
@define_flag("--metrics-push-header", type=HeaderType(), metavar="NAME=VALUE", multiple=True, help="Repeatable.")
@define_flag("--metrics-push-interval", type=DURATION, default="30s")
@define_flag(
    "--console", metavar="URL", help=f"Reports to a fleet console, and takes its rules. Needs {FLEET_TOKEN_VARIABLE}."
)
@define_flag(
    "--report-inventory", is_flag=True, help="Also tells the console which hosts, packages and tools calls use."
)
@define_flag(
    "--admin-listen", type=ADDRESS, default="off", help=f"The console and its API. Needs {ADMIN_TOKEN_VARIABLE}."
)
@define_flag("--admin-tls-cert", type=FILE, help="Serves the console over TLS with this certificate, in PEM.")
@define_flag("--admin-tls-key", type=FILE, help="Its key.")
@console_flags
@define_flag("--trace-url", metavar="URL", help="The console's link to a trace, with {trace_id} and {span_id}.")
@define_flag("--findings-export", metavar="URL", help="Sends each finding as an OTLP log record, for a SIEM.")
@define_flag(
    "--findings-export-protocol", type=make_choice_type(*Protocol), help="[default: as for --metrics-push-protocol]"
)
@define_flag("--findings-export-header", type=HeaderType(), metavar="NAME=VALUE", multiple=True, help="Repeatable.")
@define_flag(
    "--notify", metavar="URL", help="Sends findings that page to chat, PagerDuty or email. Prefer the variable."
)
@define_flag(
    "--notify-digest", type=DURATION, default="5m", help="The time between messages about one project and pattern."
)
@define_flag(
    "--console-link", metavar="URL", help="The address at which people reach the console, for links and sign-in."
)
@define_flag(
    "--follow",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Also scans the transcripts in this directory or file as they grow. Repeatable.",
)
@define_flag("--discover", is_flag=True, help="Follows the transcripts of the coding agents on this machine.")
@define_flag(
    "--show-prompts", is_flag=True, help="Also shows the start of what users typed, redacted, on a run's page."
)
@define_flag("--log-format", type=make_choice_type("text", "json"), default="text")
@define_flag(
    "--log-level",
    type=make_choice_type("info", "warning", "error"),
    default="info",
    help="warning hides low and medium findings.",
)
def serve(**flags: Any) -> NoReturn:
    """Receive OTLP, flag the tool calls, and forward everything."""
    configure_log(as_json=flags["log_format"] == "json", level=flags["log_level"])
    settings = build_settings(flags)
    if flags["discover"]:
        _log_discovery(discover_transcripts())
    from sandbox_escape.server.process import run_sidecar  # Slow import; --help and usage errors skip it.

    with open_serve_directory(flags, settings) as data_directory:
        exit_status = asyncio.run(run_sidecar(replace(settings, data_dir=data_directory)))
    # Everything is closed by now. sys.exit would wait for threads that are still scanning or splitting a batch.
    sys.stderr.flush()
    os._exit(exit_status)


def _log_discovery(discovery: Discovery) -> None:
    found_names, absent_names = ", ".join(discovery.files_by_agent), ", ".join(discovery.absent_agents)
    log(INFO, "agents are followed, also once they appear", found=found_names or "none", not_found=absent_names)
    if discovery.unreadable_agents:
        log(WARNING, "some agents' transcripts cannot be read", agents=", ".join(discovery.unreadable_agents))
    for error in discovery.errors:
        log(WARNING, "a directory cannot be followed", path=error.filename, cause=error.strerror)


def build_settings(flags: dict[str, Any]) -> Settings:
    resource_attributes = read_resource_attributes()
    settings = Settings(
        grpc_listen=flags["grpc_listen"],
        http_listen=flags["http_listen"],
        metrics_listen=flags["metrics_listen"],
        access=AccessConfig(build_tls(flags, "tls"), _read_receiver_token(flags["receiver_token"])),
        max_connection_age=flags["max_connection_age"],
        targets=build_export_targets(flags, os.environ),
        max_export_bytes=flags["export_max_size"],
        hold_seconds=flags["hold_for"],
        queue_bytes=flags["queue_size"],
        drain_seconds=flags["drain_timeout"],
        pipeline_config=build_pipeline_config(flags, resource_attributes),
        rules=flags["rules"],
        metrics_push=_build_telemetry_target(flags, "metrics_push", Signal.METRICS),
        metrics_push_seconds=max(flags["metrics_push_interval"], 0.1),
        resource_attributes=resource_attributes,
        admin=_build_optional_admin_settings(flags),
        fleet=build_fleet_settings(flags),
        findings_export=_build_telemetry_target(flags, "findings_export", Signal.LOGS),
        webhook=build_webhook(flags),
        links=LinkBuilder(get_console_link(flags), get_trace_url(flags)),
        follow=tuple(path.expanduser() for path in flags["follow"]),
        discovered_roots=tuple(list_supported_roots() if flags["discover"] else ()),
    )
    if flags["report_inventory"] and not (settings.fleet or settings.admin):
        raise click.UsageError("--report-inventory needs --console or --admin-listen")
    listeners = (settings.grpc_listen, settings.http_listen)
    if not (any(listeners) or settings.followed_roots):
        raise click.UsageError("--grpc-listen and --http-listen are both off, so nothing could arrive")
    if settings.findings_export and (listener := find_matching_listener(settings.findings_export, listeners)):
        raise click.UsageError(f"--findings-export is our own listener {listener}, which clears records as forged")
    for target in settings.targets.values():
        if listener := find_matching_listener(target, listeners):
            raise click.UsageError(
                f"the export endpoint {target} is our own listener {listener}, so spans would loop;"
                " set --export to the backend (OTEL_EXPORTER_OTLP_ENDPOINT may be the agent's)"
            )
    return settings


def build_tls(flags: dict[str, Any], prefix: str) -> TlsConfig | None:
    cert, key, client_ca = (flags.get(f"{prefix}_{name}") for name in ("cert", "key", "client_ca"))
    flag_names = "--{0}-cert and --{0}-key".format(prefix.replace("_", "-"))
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise click.UsageError(f"TLS needs both {flag_names}")
    try:
        tls = TlsConfig(cert, key, client_ca)
        tls.create_ssl_context()
    except (ssl.SSLError, OSError) as error:
        raise click.UsageError(f"{flag_names} must be a matching pair in PEM, and any CA in PEM too: {error}") from None
    return tls


def _read_receiver_token(token: str | None) -> str | None:
    # An empty token must not silently disable authentication on the receivers.
    token = os.environ.get("SANDBOX_ESCAPE_RECEIVER_TOKEN") if token is None else token
    if token is not None and not token.strip():
        raise click.UsageError("--receiver-token is set but empty")
    return token and token.strip()


def _build_telemetry_target(flags: dict[str, Any], flag_name: str, signal: Signal) -> ExportTarget | None:
    """Builds the target for the sidecar's own telemetry from `flag_name` and its `-protocol` and `-header` flags."""
    if not flags[flag_name]:
        return None
    option = f"--{flag_name.replace('_', '-')}"
    url, credentials = parse_url(flags[flag_name], option)
    protocol = Protocol(flags[f"{flag_name}_protocol"] or infer_protocol(flags[flag_name]))
    if protocol is Protocol.HTTP:
        url = url.with_path(url.path.rstrip("/").removesuffix(signal.http_path) + signal.http_path, keep_query=True)
    return ExportTarget(url, protocol, credentials | parse_headers(flags[f"{flag_name}_header"], f"{option}-header"))


def _build_optional_admin_settings(flags: dict[str, Any]) -> AdminSettings | None:
    if not flags["admin_listen"]:
        return None
    return build_admin_settings(
        flags["admin_listen"], build_tls(flags, "admin_tls"), flags, required_by="--admin-listen"
    )


def build_admin_settings(
    listen_address: Address, tls: TlsConfig | None, flags: dict[str, Any], *, required_by: str
) -> AdminSettings:
    return AdminSettings(
        listen_address, read_token(ADMIN_TOKEN_VARIABLE, required_by), tls, build_console_options(flags)
    )
