"""Runs the sidecar as a process: handles signals and returns the exit status."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from logging import INFO

from sandbox_escape.server.settings import Settings
from sandbox_escape.server.sidecar import Sidecar
from sandbox_escape.server.tuning import tune_after_start, tune_before_start
from sandbox_escape.telemetry.log import log


def create_stop_event() -> asyncio.Event:
    stop_event = asyncio.Event()
    for signal_name in ("SIGTERM", "SIGINT", "SIGBREAK"):
        _handle_signal(signal_name, stop_event.set)
    return stop_event


def _handle_signal(name: str, callback: Callable[[], object]) -> None:
    """Only Windows has SIGBREAK. It has no SIGHUP, and its event loop takes no signal handlers."""
    if (signal_number := getattr(signal, name, None)) is None:
        return
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(signal_number, callback)
    except NotImplementedError:
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(callback))


async def run_sidecar(settings: Settings) -> int:
    tune_before_start()
    stop_event = create_stop_event()
    sidecar = Sidecar(settings)
    _handle_signal("SIGHUP", sidecar.rules.request_reload)
    async with sidecar:
        tune_after_start()
        await wait_for_first(stop_event.wait(), sidecar.crashed.wait())
        stop_event.clear()
        log(INFO, "stopping; a second signal skips the wait for the backend", deadline=f"{settings.drain_seconds:g}s")
        await wait_for_first(sidecar.drain(), stop_event.wait())
    return 0 if sidecar.report_undelivered() and not sidecar.crashed.is_set() else 1


async def wait_for_first(*awaitables: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.wait(tasks)
    for task in done:
        task.result()
