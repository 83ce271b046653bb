"""Parses requests. An invalid value raises FieldError with its field's name."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
from aiohttp import web

from sandbox_escape.console.auth.roles import ForbiddenError
from sandbox_escape.console.findings.groups import GroupFilter
from sandbox_escape.console.response_models import Status
from sandbox_escape.console.rules.normalization import parse_datetime
from sandbox_escape.console.store.store import Json, Page
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.inventory import ItemKind
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError

F = TypeVar("F", bound=msgspec.Struct)

MAX_PAGE_SIZE = 500
MAX_OFFSET = 10**9
FORM_ID_FIELD, ADMIN_TOKEN_FIELD = "form_id", "admin_token"
RECOVERY_CSRF_TOKEN = "handed-back"  # Replaces the CSRF token in a recovered form, whose session may not exist yet.
_CHOICES: dict[str, Sequence[str]] = {"severity": list(Severity), "status": list(Status), "kind": list(ItemKind)}


def parse_page(query: Mapping[str, str], limit: int = 50) -> Page:
    return Page(
        _parse_integer(query, "limit", limit, 1, MAX_PAGE_SIZE),
        _parse_integer(query, "offset", 0, 0, MAX_OFFSET),
        query.get("cursor", ""),
    )


def parse_filter(query: Mapping[str, str], filter_type: type[F]) -> F:
    # Pasted values often have surrounding whitespace. A project name comes from a link, and may really contain it.
    values = {name: query[name].strip() or query[name] for name in filter_type.__struct_fields__ if query.get(name)}
    values |= {"project": query["project"]} if "project" in values else {}
    times = {
        name: parse_datetime(name, values[name], "2026-01-31T12:00:00Z")
        for name in ("since", "until", "first_seen_since")
        if name in values
    }
    for name, choices in _CHOICES.items():
        if name in values and values[name] not in choices:
            raise FieldError((name,), f"must be one of {', '.join(choices)}")
    return msgspec.convert(values | times, filter_type)


def parse_group_filter(query: Mapping[str, str]) -> GroupFilter:
    return parse_entry({name: query[name] for name in GroupFilter.__struct_fields__ if query.get(name)}, GroupFilter)


def parse_if_match(request: web.Request) -> str | None:
    version = request.headers.get("If-Match", "*").removeprefix("W/").strip('"')
    return None if version == "*" else version


async def read_json_body(request: web.Request) -> Json:
    try:
        return msgspec.json.decode(await request.read(), type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FieldError((), f"the body must be a JSON object: {error}") from None


async def read_form(request: web.Request) -> dict[str, str]:
    """Omits the fields that the console adds to every form."""
    return {
        name: value for name, value in await read_form_fields(request) if name not in (FORM_ID_FIELD, ADMIN_TOKEN_FIELD)
    }


async def read_preview_form(request: web.Request) -> Mapping[str, str]:
    """A preview is posted, since the text that it tries may be too long for a URL."""
    return await read_form(request) if request.method == "POST" else request.query


async def read_form_fields(request: web.Request) -> list[tuple[str, str]]:
    if request.content_type != "application/x-www-form-urlencoded":
        return []
    try:
        return [(name, value) for name, value in (await request.post()).items() if isinstance(value, str)]
    except (ValueError, LookupError):
        raise FieldError((), "the form cannot be read") from None


def get_form_status(error: FieldError | None, default_status: int = 400) -> int:
    """Returns the HTTP status for a form that is rendered again with `error`."""
    if error is None:
        return 200
    return 403 if isinstance(error, ForbiddenError) else default_status


def is_same_origin(request: web.Request) -> bool:
    """Uses headers that a page cannot set. Over plain HTTP, browsers send `Sec-Fetch-Site` only to localhost."""
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site == "same-origin"
    return request.headers.get("Origin") in (f"http://{request.host}", f"https://{request.host}")


def _parse_integer(query: Mapping[str, str], name: str, default: int, minimum: int, maximum: int) -> int:
    text = query.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 12 and minimum <= int(text) <= maximum):
        raise FieldError((name,), f"must be a whole number from {minimum} to {maximum}")
    return int(text)
