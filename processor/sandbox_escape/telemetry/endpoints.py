"""/metrics, /healthz and /readyz."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from aiohttp import web

from sandbox_escape.telemetry.metrics import Metrics


def create_health_app(metrics: Metrics, is_ready: Callable[[], bool]) -> web.Application:
    scrape_executor = ThreadPoolExecutor(1, "scrape")

    @cache
    def get_renderer() -> Callable[[], bytes]:
        from sandbox_escape.telemetry.scrape import ScrapeView  # A slow import would delay the agent's start.

        return ScrapeView(metrics).render

    async def handle_scrape(_: web.Request) -> web.Response:
        body = await asyncio.get_running_loop().run_in_executor(scrape_executor, lambda: get_renderer()())
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def handle_health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def handle_readiness(_: web.Request) -> web.Response:
        """Independent of the backend, since a sidecar that is not ready makes its whole pod not ready."""
        return web.Response(text="ready\n") if is_ready() else web.Response(status=503, text="not ready\n")

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", handle_scrape), web.get("/healthz", handle_health), web.get("/readyz", handle_readiness)]
    )
    return app
