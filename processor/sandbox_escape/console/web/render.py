"""Renders pages. Every value is HTML-escaped, and its control characters are written as escape sequences."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote

import msgspec
from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from yarl import URL

from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.findings.display_text import describe_call_status, describe_gap, describe_outcome
from sandbox_escape.console.rules.labels import format_glob, format_value, get_label
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.packs.playbook import get_attack_url, load_playbook
from sandbox_escape.text.printable import escape_unprintable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def build_url(path: str, **query: object) -> str:
    return str(URL(path).with_query({name: str(value) for name, value in query.items() if value not in (None, "")}))


def build_redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def build_json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.json_response(msgspec.to_builtins(body), status=status, headers=headers)


def get_age_seconds(iso_time: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(iso_time)).total_seconds()


def _format_age(iso_time: str) -> str:
    seconds = get_age_seconds(iso_time)
    return next((f"{int(seconds // size)} {unit} ago" for unit, size in _UNITS if seconds >= size), "just now")


def _escape_output(value: object) -> object:
    """Markup is unchanged. Templates pass form values through `|e`, since those must be resubmitted unmodified."""
    return escape_unprintable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sandbox_escape.console.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_output,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        build_url=build_url,
        get_attack_url=get_attack_url,
        playbook=load_playbook(),
        Permission=Permission,
        describe_call_status=describe_call_status,
        describe_gap=describe_gap,
        describe_outcome=describe_outcome,
        generate_form_id=lambda: secrets.token_urlsafe(16),
    )
    environment.filters.update(
        get_label=get_label,
        format_value=format_value,
        format_glob=format_glob,
        escape_glob=escape_glob,
        format_age=_format_age,
        format_number="{:,}".format,
        quote=lambda text: quote(text, safe=""),
    )
    return environment


class Renderer:
    def __init__(self, *, is_durable: bool) -> None:
        self._is_durable = is_durable

    def render_page(self, template: str, status: int = 200, **values: object) -> web.Response:
        return web.Response(
            body=self.render_html(template, **values), status=status, content_type="text/html", charset="utf-8"
        )

    def render_html(self, template: str, **values: object) -> bytes:
        values = {"error": None, "form": {}, "is_durable": self._is_durable} | values
        return get_template_environment().get_template(f"{template}.html").render(values).encode(errors="replace")
