"""Reads what identifies a process to a console: its URL, the tokens and the resource attributes."""

import os
from typing import Any
from urllib.parse import unquote

import click

from sandbox_escape.cli.export_flags import parse_url
from sandbox_escape.server.settings import FleetSettings

FLEET_TOKEN_VARIABLE = "SANDBOX_ESCAPE_FLEET_TOKEN"
MIN_TOKEN_LENGTH = 16


def read_resource_attributes() -> dict[str, str]:
    """Parses `key=value,...` with percent-encoded values. As in the SDK, a malformed item is skipped."""
    items = (item.partition("=") for item in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    return {key.strip(): unquote(value.strip()) for key, separator, value in items if separator and key.strip()}


def build_fleet_settings(flags: dict[str, Any]) -> FleetSettings | None:
    if not flags["console"]:
        return None
    if flags.get("admin_listen"):
        raise click.UsageError("give --console or --admin-listen, not both: an instance takes rules from one console")
    url, credentials = parse_url(flags["console"], "--console")
    if credentials:
        raise click.UsageError(f"--console takes no credentials in its URL; set {FLEET_TOKEN_VARIABLE}")
    return FleetSettings(url, read_fleet_token(required_by="--console"))


def read_fleet_token(*, required_by: str) -> str:
    token = read_token(FLEET_TOKEN_VARIABLE, required_by)
    if not (token.isascii() and token.isprintable()):
        raise click.UsageError(f"{FLEET_TOKEN_VARIABLE} must be printable ASCII")
    return token


def read_token(variable_name: str, required_by: str) -> str:
    token = os.environ.get(variable_name, "").strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise click.UsageError(f"{required_by} needs {variable_name} of at least {MIN_TOKEN_LENGTH} characters")
    return token
