"""Searches findings, runs and senders, in pages and in the API."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web

from sandbox_escape.console.findings import activity_store, run_search, search
from sandbox_escape.console.findings.activity_store import SenderFilter
from sandbox_escape.console.findings.run_search import CaseFilter
from sandbox_escape.console.findings.search import FindingFilter
from sandbox_escape.console.response_models import Finding, Listing, Run, Search, SenderActivity
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import get_form_status, parse_filter, parse_page
from sandbox_escape.rules.errors import FieldError

F = TypeVar("F", bound=msgspec.Struct)


async def show_findings(context: RequestContext) -> web.Response:
    return await _render_search_page(context, "findings", FindingFilter, list_findings)


async def show_runs(context: RequestContext) -> web.Response:
    return await _render_search_page(context, "runs", CaseFilter, list_runs)


async def show_senders(context: RequestContext) -> web.Response:
    return await _render_search_page(context, "senders", SenderFilter, list_senders)


async def list_findings(context: RequestContext) -> Search[Finding]:
    results = await context.services.read_in_scope(
        search.list_findings, parse_filter(context.query, FindingFilter), parse_page(context.query)
    )
    search.set_trace_urls(results.items, context.services.trace_url)
    return results


async def list_runs(context: RequestContext) -> Search[Run]:
    return await context.services.read_in_scope(
        run_search.list_runs, parse_filter(context.query, CaseFilter), parse_page(context.query)
    )


async def list_senders(context: RequestContext) -> Listing[SenderActivity]:
    filters = parse_filter(context.query, SenderFilter)
    return await context.services.read_in_scope(activity_store.list_senders, filters, parse_page(context.query))


async def _render_search_page(
    context: RequestContext,
    template: str,
    filter_type: type[F],
    run_query: Callable[[RequestContext], Awaitable[object]],
) -> web.Response:
    """On invalid input, renders the form again with the submitted values."""
    query = {name: context.query.get(name, "") for name in (*filter_type.__struct_fields__, "limit")}
    try:
        return context.render_page(
            template, listing=await run_query(context), query=query, page=parse_page(context.query)
        )
    except FieldError as error:
        return context.render_page(
            template, get_form_status(error), listing=Search([], 0, None, True), query=query, error=error
        )
