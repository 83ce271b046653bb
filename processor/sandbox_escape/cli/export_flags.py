"""Builds each signal's export target from the --export flags, or else from the OTEL_EXPORTER_OTLP_* variables."""

import base64
import ssl
from collections.abc import Iterable, Mapping
from logging import WARNING
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import click
from yarl import URL

from sandbox_escape.cli.options import (
    DURATION,
    FILE,
    SIZE,
    combine_decorators,
    define_flag,
    is_following,
    make_choice_type,
)
from sandbox_escape.export.target import ExportTarget, Protocol
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.regex import Regex
from sandbox_escape.telemetry.log import log

_HEADER_NAME = Regex(r"\A[\w.-]+\z")
# Every OTLP/HTTP server accepts protobuf, so an inherited `http/json` is not a startup error.
_PROTOCOLS = {"grpc": Protocol.GRPC, "http/protobuf": Protocol.HTTP, "http/json": Protocol.HTTP}
_COMPRESSIONS = {"none": False, "gzip": True}


class HeaderType(click.types.StringParamType):
    envvar_list_splitter = ","


export_flags = combine_decorators(
    define_flag("--export", metavar="URL", help="The backend; http:// is plain, https:// is TLS."),
    define_flag(
        "--export-protocol",
        type=make_choice_type(*Protocol),
        help="[default: grpc, or http/protobuf for a URL with a path]",
    ),
    define_flag("--export-header", type=HeaderType(), metavar="NAME=VALUE", multiple=True, help="Repeatable."),
    define_flag("--export-ca", type=FILE, help="The CA to trust, in PEM.  [default: the system's]"),
    define_flag("--export-cert", type=FILE, help="A client certificate, for mTLS."),
    define_flag("--export-key", type=FILE, help="Its key."),
    define_flag("--export-compression", type=make_choice_type(*_COMPRESSIONS), help="[default: none]"),
    define_flag("--export-timeout", type=DURATION, help="For one request.  [default: 10s]"),
    define_flag("--export-max-size", type=SIZE, default="4MiB", help="Larger batches are split before they are sent."),
)


def build_export_targets(flags: Mapping[str, Any], environ: Mapping[str, str]) -> dict[Signal, ExportTarget]:
    targets = {signal: _SignalSettings(flags, environ, signal).build_target() for signal in Signal}
    return {signal: target for signal, target in targets.items() if target}


class _Setting(NamedTuple):
    origin: str  # The flag or environment variable that set the value.
    value: str


class _SignalSettings:
    def __init__(self, flags: Mapping[str, Any], environ: Mapping[str, str], signal: Signal) -> None:
        self._flags = flags
        self._environ = environ
        self._signal = signal

    def build_target(self) -> ExportTarget | None:
        origin, endpoint = self._get_setting("export", "ENDPOINT")
        # With --follow, the standard variable configures the agent. It is not consent to export whole transcripts.
        if not endpoint or (is_following(self._flags) and origin != "--export"):
            return None
        protocol = self._get_choice(_PROTOCOLS, "export_protocol", "PROTOCOL") or infer_protocol(endpoint)
        if "://" not in endpoint and origin != "--export" and protocol is Protocol.GRPC:
            is_insecure = self._get_setting("", "INSECURE").value.lower() == "true"
            endpoint = f"http://{endpoint}" if is_insecure else f"https://{endpoint}"
        url, credentials = parse_url(endpoint, origin)
        if protocol is Protocol.HTTP and not origin.endswith(f"{self._signal.upper()}_ENDPOINT"):
            if not url.path.rstrip("/").endswith(Signal.TRACES.http_path):
                url = url.with_path(url.path.rstrip("/") + self._signal.http_path, keep_query=True)
            elif self._signal is not Signal.TRACES:
                return None
        target = ExportTarget(
            url,
            protocol,
            credentials | self._get_headers(),
            ca=self._get_file_path("export_ca", "CERTIFICATE"),
            cert=self._get_file_path("export_cert", "CLIENT_CERTIFICATE"),
            key=self._get_file_path("export_key", "CLIENT_KEY"),
            use_gzip=bool(self._get_choice(_COMPRESSIONS, "export_compression", "COMPRESSION")),
            timeout=self._get_timeout_seconds() or None,
        )
        _check_tls(target)
        return target

    def _get_setting(self, flag_name: str, variable_suffix: str) -> _Setting:
        """Tries the flag, the signal's variable, then the general variable. An empty value counts as unset."""
        if self._flags.get(flag_name):
            return _Setting("--" + flag_name.replace("_", "-"), str(self._flags[flag_name]))
        for prefix in (f"OTEL_EXPORTER_OTLP_{self._signal.upper()}", "OTEL_EXPORTER_OTLP"):
            variable_name = f"{prefix}_{variable_suffix}"
            if value := self._environ.get(variable_name, "").strip():
                return _Setting(variable_name, value)
        return _Setting("", "")

    def _get_choice(self, choices: Mapping[str, Any], flag_name: str, variable_suffix: str) -> Any:
        origin, value = self._get_setting(flag_name, variable_suffix)
        if value and value.lower() not in choices:
            raise click.UsageError(f"{origin} must be one of {', '.join(choices)}, not {value!r}")
        return choices.get(value.lower())

    def _get_file_path(self, flag_name: str, variable_suffix: str) -> Path | None:
        origin, value = self._get_setting(flag_name, variable_suffix)
        if value and not Path(value).is_file():
            raise click.UsageError(f"{origin}: there is no file {value}")
        return Path(value) if value else None

    def _get_headers(self) -> dict[str, str]:
        origin, header_list = self._get_setting("", "HEADERS")
        variable_headers = parse_headers((unquote(pair) for pair in header_list.split(",")), origin)
        return variable_headers | parse_headers(self._flags["export_header"], "--export-header")

    def _get_timeout_seconds(self) -> float:
        if self._flags["export_timeout"] is not None:
            return float(self._flags["export_timeout"])
        origin, value = self._get_setting("", "TIMEOUT")
        if value and not value.isdecimal():
            raise click.UsageError(f"{origin} must be a whole number of milliseconds, not {value!r}")
        milliseconds = int(value or 10_000)
        if 0 < milliseconds < 100 and self._signal is Signal.TRACES:
            log(WARNING, f"{origin} is in milliseconds, though Python's SDK reads seconds", value=value)
        return milliseconds / 1000


def infer_protocol(endpoint: str) -> Protocol:
    """Returns HTTP if `endpoint` has a path, since gRPC endpoints have none."""
    path = endpoint.partition("://")[2].partition("?")[0].partition("/")[2]
    return Protocol.HTTP if path.strip("/") else Protocol.GRPC


def parse_url(text: str, origin: str) -> tuple[URL, dict[str, str]]:
    """Returns the URL without its credentials, and the credentials as an authorization header.

    Errors name `origin` and omit `text`, which may contain credentials.
    """
    try:
        url = URL(text)
        if url.scheme not in ("http", "https") or not url.host or not url.port:
            raise ValueError
    except ValueError:
        raise click.UsageError(
            f"{origin} must be a URL such as http://jaeger:4317 or https://otlp.example.com"
        ) from None
    encoded_credentials = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
    headers = {"authorization": f"Basic {encoded_credentials}"} if url.user or url.password else {}
    return url.with_user(None), headers


def parse_headers(pairs: Iterable[str], origin: str) -> dict[str, str]:
    headers = {}
    for position, pair in enumerate(filter(str.strip, pairs), 1):
        name, separator, value = (part.strip() for part in pair.partition("="))
        is_valid = separator and pair.isascii() and value.isprintable() and _HEADER_NAME.is_found_in(name.encode())
        if not is_valid or name.lower().endswith("-bin"):
            raise click.UsageError(f"{origin}: header {position} is not NAME=VALUE in printable ASCII")
        headers[name.lower()] = value
    return headers


def _check_tls(target: ExportTarget) -> None:
    if bool(target.cert) != bool(target.key):
        raise click.UsageError("a client certificate and its key go together: --export-cert and --export-key")
    if target.ca or target.cert:
        try:
            target.create_ssl_context()
        except (ssl.SSLError, OSError) as error:
            raise click.UsageError(f"the export's CA, certificate or key is not usable PEM: {error}") from None
