"""Parses the flags for notifications and their links."""

import os
import ssl
from typing import Any

import click
from yarl import URL

from sandbox_escape.cli.export_flags import parse_url
from sandbox_escape.notify.webhook import Webhook
from sandbox_escape.regex import Regex

# These do not take Slack's format.
_TEAMS_WEBHOOK = Regex(r"\Ahttps://[^/]*\.(?:logic\.azure|powerplatform)\.\w+[:/]")
_DISCORD_WEBHOOK = Regex(r"\Ahttps://(?:\w+\.)?discord(?:app)?\.com/api/(?:v\d+/)?webhooks/(\d+/[\w-]+)/?(?:\z|\?)")
_UNUSABLE_HOSTS = {
    "webhook.office.com": "Teams has retired these connectors; create a webhook with its Workflows app",
    "pagerduty.com": "write PagerDuty's as pagerduty://INTEGRATION_KEY@API_KEY",
}
_LOOPBACK = "localhost,127.0.0.0/8,::1"


def build_webhook(flags: dict[str, Any]) -> Webhook | None:
    if not (text := (flags["notify"] or "").strip()):
        return None
    digest_seconds = max(flags.get("notify_digest", 0), 1)
    if span := _DISCORD_WEBHOOK.find(text.encode(errors="replace"), 0, 1):
        query = text.partition("?")[2].replace("thread_id=", "thread=")
        text = f"discord://{text[slice(*span)]}?{query}".removesuffix("?")
    if not text.lower().startswith(("http://", "https://")) or _TEAMS_WEBHOOK.is_found_in(
        text.encode(errors="replace")
    ):
        _check_apprise_url(text)
        _configure_requests()
        return Webhook(URL(), {}, digest_seconds, text)
    url, credentials = parse_url(text, "--notify")
    for host, advice in _UNUSABLE_HOSTS.items():
        if f".{url.host}".endswith(f".{host}"):
            raise click.UsageError(f"--notify cannot post to this address: {advice}")
    return Webhook(url, credentials, digest_seconds)


def _check_apprise_url(text: str) -> None:
    from sandbox_escape.notify.apprise_channel import create_service  # Slow import.

    if create_service(text) is None:
        examples = (
            "https://hooks.slack.com/…, pagerduty://INTEGRATION_KEY@API_KEY or mailtos://USER:PASSWORD@HOST?to=ADDRESS"
        )
        raise click.UsageError(f"--notify must be a webhook's URL or a complete Apprise URL, such as {examples}")


def _configure_requests() -> None:
    """Apprise uses the library requests, which only variables can give our certificate authorities and proxy rules."""
    if ca_file := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("REQUESTS_CA_BUNDLE", ca_file)
    if (no_proxy := os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")) != "*":
        os.environ["no_proxy"] = f"{no_proxy},{_LOOPBACK}".lstrip(",")


def get_console_link(flags: dict[str, Any]) -> str | None:
    """Strips credentials, the query and the fragment, since notifications show the link to a whole channel."""
    for name in ("console_link", "console"):
        if flags.get(name):
            url, _ = parse_url(flags[name], f"--{name.replace('_', '-')}")
            return str(url.with_query(None).with_fragment(None))
    return None


def get_trace_url(flags: dict[str, Any]) -> str | None:
    trace_url: str | None = flags["trace_url"]
    if trace_url and not (trace_url.startswith(("http://", "https://")) and "{trace_id}" in trace_url):
        raise click.UsageError("--trace-url must look like http://localhost:16686/trace/{trace_id}")
    return trace_url
