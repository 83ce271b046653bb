"""Pushes the sidecar's metrics over OTLP, for pods that may exit before anything scrapes them."""

import asyncio
from collections.abc import Mapping
from logging import WARNING

from sandbox_escape.export.target import ExportTarget
from sandbox_escape.export.transports import open_transport
from sandbox_escape.otlp.responses import ExportOutcome
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.telemetry.monitor import Monitor
from sandbox_escape.telemetry.otlp import PushView

_FINAL_PUSH_TIMEOUT_SECONDS = 3


class MetricsPusher:
    def __init__(self, target: ExportTarget, monitor: Monitor, resource_attributes: Mapping[str, str]) -> None:
        self._monitor = monitor
        self._view = PushView(monitor.metrics, resource_attributes)
        self._transport = open_transport(target, Signal.METRICS)

    async def run(self, interval_seconds: float) -> None:
        while True:
            await self._push_metrics()
            await asyncio.sleep(interval_seconds)

    async def close(self) -> None:
        try:
            await asyncio.wait_for(self._push_metrics(), _FINAL_PUSH_TIMEOUT_SECONDS)
        except TimeoutError:
            self._monitor.log_problem(WARNING, "the last metrics push timed out")
        await self._transport.close()

    async def _push_metrics(self) -> None:
        """The values are cumulative, so the next push supersedes a failed one."""
        reply = await self._transport.send_payload(await asyncio.to_thread(self._view.render))
        if reply.outcome is not ExportOutcome.ACCEPTED:
            self._monitor.log_problem(WARNING, "metrics push failed", detail=reply.message)
