"""The flags that `console` and `serve --admin-listen` share."""

import os
from typing import Any

import click

from sandbox_escape.cli.options import (
    FILE,
    combine_decorators,
    define_flag,
    make_parameter_type,
    parse_duration,
)
from sandbox_escape.cli.output_flags import get_console_link, get_trace_url
from sandbox_escape.console_options import ConsoleOptions, Retention, SignInOptions

OIDC_SECRET_VARIABLE = "SANDBOX_ESCAPE_OIDC_CLIENT_SECRET"


def parse_period(text: str) -> float:
    """Requires a unit: a bare number would mean seconds, and `--retention 90` would then empty the store."""
    has_unit = text.strip()[-1:].isalpha()
    if not has_unit or not (seconds := parse_duration(text.strip())):
        raise click.BadParameter(f"{text!r} is not a period with a unit, such as 90d")
    return seconds


PERIOD = make_parameter_type("period", parse_period)


console_flags = combine_decorators(
    define_flag(
        "--oidc-issuer", metavar="URL", help="Lets people sign in to the console through this OpenID provider."
    ),
    define_flag(
        "--oidc-client-id", metavar="ID", help=f"The console's id there. Its secret, if any, is {OIDC_SECRET_VARIABLE}."
    ),
    define_flag(
        "--oidc-scopes",
        metavar="SCOPES",
        help="The scopes to request.  [default: openid email profile, and groups if offered]",
    ),
    define_flag("--access", type=FILE, help="The file that gives those people their roles."),
    define_flag(
        "--retention", type=PERIOD, default="30d", help="How long the console keeps findings and the inventory."
    ),
    define_flag("--audit-retention", type=PERIOD, help="How long it keeps the audit list.  [default: for good]"),
)


def build_console_options(flags: dict[str, Any]) -> ConsoleOptions:
    retention = Retention(flags["retention"], flags["audit_retention"])
    return ConsoleOptions(get_trace_url(flags), get_console_link(flags), retention, _build_sign_in(flags))


def _build_sign_in(flags: dict[str, Any]) -> SignInOptions | None:
    flag_values = [flags[name] for name in ("oidc_issuer", "oidc_client_id", "access")]
    if not any(flag_values):
        return None
    if not all(flag_values):
        raise click.UsageError("signing in needs all of --oidc-issuer, --oidc-client-id and --access")
    from sandbox_escape.console.auth.oidc import is_secure_url  # Imported only if the console is enabled.
    from sandbox_escape.console.auth.role_bindings import AccessError, AccessFile

    issuer = flags["oidc_issuer"].strip()
    if not is_secure_url(issuer):
        raise click.UsageError("--oidc-issuer must begin with https://, unless the provider is on loopback")
    try:
        AccessFile(flags["access"])
    except AccessError as error:
        raise click.UsageError(str(error)) from None
    listed_scopes = (flags["oidc_scopes"] or "").replace(",", " ").split()
    scopes = tuple(dict.fromkeys(["openid", *listed_scopes])) if listed_scopes else ()
    return SignInOptions(
        issuer,
        flags["oidc_client_id"].strip(),
        os.environ.get(OIDC_SECRET_VARIABLE, "").strip(),
        flags["access"],
        scopes,
    )
