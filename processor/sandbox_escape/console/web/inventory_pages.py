"""The page and the API route that search the inventory."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from aiohttp import web

from sandbox_escape.console.inventory.search import MAX_CHARTED_ITEMS, InventoryFilter, search_inventory
from sandbox_escape.console.response_models import Inventory
from sandbox_escape.console.web.render import build_redirect, build_url
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import get_form_status, parse_filter, parse_page, read_form, read_json_body
from sandbox_escape.inventory.usage import MAX_NEW_NAMES
from sandbox_escape.model.inventory import ItemKind
from sandbox_escape.rules.errors import FieldError

_MAX_URL_LENGTH = 2000
_MIN_BARS, _MAX_BARS = 30, 92


class Chart(NamedTuple):
    days_per_bar: int
    bars: list[tuple[date, int]]  # Each with its first day and its call count.


async def list_items(context: RequestContext) -> Inventory:
    return await _run_search(context, context.query)


async def search_items(context: RequestContext) -> Inventory:
    """Takes the filters in the body, since a URL holds only a few hundred names."""
    body = {name: value for name, value in (await read_json_body(context.request)).items() if value is not None}
    for name, value in body.items():
        if name not in InventoryFilter.__struct_fields__ or not isinstance(value, str):
            raise FieldError((name,), f"must be text, under one of {', '.join(InventoryFilter.__struct_fields__)}")
    return await _run_search(context, {**context.query, **body})


async def show_inventory(context: RequestContext) -> web.Response:
    return await _render_inventory(context, context.query)


async def submit_search(context: RequestContext) -> web.Response:
    """A pasted list may be too long for a URL. Any other search gets one, so that it can be shared."""
    form = await read_form(context.request)
    query = {name: form.get(name, "") for name in (*InventoryFilter.__struct_fields__, "limit", "offset")}
    url = build_url("/inventory", **query)
    return build_redirect(url) if len(url) <= _MAX_URL_LENGTH else await _render_inventory(context, query)


async def _run_search(context: RequestContext, query: Mapping[str, str]) -> Inventory:
    filters, page = parse_filter(query, InventoryFilter), parse_page(query)
    return await context.services.read_in_scope(search_inventory, filters, page, time.time())


async def _render_inventory(context: RequestContext, query: Mapping[str, str]) -> web.Response:
    """On invalid input, renders the form again with the submitted values."""
    today = datetime.now(UTC).date()
    values = {
        "query": {name: query.get(name, "") for name in (*InventoryFilter.__struct_fields__, "limit")},
        "kinds": list(ItemKind),
        "week_start": (today - timedelta(days=7)).isoformat(),
        "is_collecting": context.services.collects_inventory,
    }
    try:
        listing = await _run_search(context, query)
    except FieldError as error:
        return context.render_page("inventory", get_form_status(error), listing=None, error=error, **values)
    return context.render_page(
        "inventory",
        200,
        listing=listing,
        page=parse_page(query),
        chart=_build_chart(listing.calls_by_day, today),
        max_charted_items=MAX_CHARTED_ITEMS,
        max_new_names=MAX_NEW_NAMES,
        **values,
    )


def _build_chart(calls_by_day: Mapping[str, int], today: date) -> Chart:
    ages = {(today - date.fromisoformat(day)).days: call_count for day, call_count in calls_by_day.items()}
    day_count = max(max(ages, default=0) + 1, _MIN_BARS)
    days_per_bar = math.ceil(day_count / _MAX_BARS)
    totals = Counter[int]()
    for age, call_count in ages.items():
        totals[max(age, 0) // days_per_bar] += call_count
    indexes = reversed(range(math.ceil(day_count / days_per_bar)))
    return Chart(
        days_per_bar, [(today - timedelta((index + 1) * days_per_bar - 1), totals[index]) for index in indexes]
    )
