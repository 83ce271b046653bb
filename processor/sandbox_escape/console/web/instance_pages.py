"""The page and the API route that list the instances."""

import time

from aiohttp import web

from sandbox_escape.console.fleet import instances
from sandbox_escape.console.response_models import Instances
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import parse_page


async def list_instances(context: RequestContext) -> Instances:
    page, last_failure_time = parse_page(context.query), context.store.health.last_failure_time
    return await context.services.read_in_scope(instances.list_instances, page, time.time(), last_failure_time)


async def show_instances(context: RequestContext) -> web.Response:
    return context.render_page("instances", listing=await list_instances(context), page=parse_page(context.query))
