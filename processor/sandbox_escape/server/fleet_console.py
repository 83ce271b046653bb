"""Runs the fleet console as a process."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from logging import ERROR, INFO, WARNING
from pathlib import Path

from sandbox_escape.console.app import Console
from sandbox_escape.console.store.store import Store
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.model.rule import OPTIONAL_PACKS, Profile
from sandbox_escape.notify.links import LinkBuilder
from sandbox_escape.notify.notifier import Notifier
from sandbox_escape.notify.webhook import Webhook
from sandbox_escape.packs.loader import load_builtin_rules
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.receive.access import Address
from sandbox_escape.receive.listener import HttpListener
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.server.process import create_stop_event, wait_for_first
from sandbox_escape.server.settings import AdminSettings
from sandbox_escape.server.tuning import tune_after_start, tune_before_start
from sandbox_escape.telemetry.endpoints import create_health_app
from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.monitor import Monitor

MAX_CONNECTIONS = 4096  # Each instance keeps one connection open.


@dataclass(frozen=True, slots=True)
class ConsoleSettings:
    admin: AdminSettings
    fleet_token: str = field(repr=False)
    metrics_listen: Address | None = None
    store: Path | str | None = field(default=None, repr=False)  # A directory, or a URL that may hold a password.
    webhook: Webhook | None = None


class _RuleValidator:
    """The fleet console does not scan. It compiles edited rules only to reject those that instances would reject."""

    file_rules = RuleSet()
    profile = PipelineConfig().profile
    pinned_project: str | None = None
    file_problems: Sequence[str] = ()

    async def use_console_rules(self, rules: RuleSet) -> None:
        await asyncio.to_thread(PipelineConfig().build, rules)


class FleetConsole:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings = settings
        self._monitor = Monitor()
        self._links = LinkBuilder(settings.admin.options.public_url)

    async def run(self) -> int:
        """Returns the exit status, which is 1 if a notification was lost."""
        tune_before_start()
        stop_event = create_stop_event()
        self._monitor.metrics.start_time.set(time.time())
        async with AsyncExitStack() as exit_stack:
            exit_stack.callback(self._monitor.log_limiter.close_window)
            console = self._open_console()
            exit_stack.push_async_callback(console.close)
            task_functions = [
                stop_event.wait,
                console.recorder.run,
                self._monitor.log_limiter.close_windows_periodically,
            ]
            if console.notification_store and (webhook := self._settings.webhook):
                notifier = Notifier(console.notification_store, webhook, self._get_finding_link, self._monitor)
                exit_stack.push_async_callback(notifier.close)
                task_functions.append(notifier.run)
            data_directory = self._settings.store if isinstance(self._settings.store, Path) else None
            log(INFO, "ready", **await self._start_listeners(console, exit_stack), data_dir=data_directory)
            tune_after_start()
            await wait_for_first(*(task_function() for task_function in task_functions))
        if console.notification_store and console.notification_store.pending_count and not console.store.is_durable:
            log(
                ERROR,
                "undelivered notifications are lost",
                findings=console.notification_store.pending_count,
                cause="--in-memory is set",
            )
            return 1
        log(INFO, "stopped")
        return 0

    def _open_console(self) -> Console:
        """Never falls back to memory: an empty store would remove the rules from every instance."""
        settings = self._settings
        if settings.store is None:
            log(WARNING, "with --in-memory, a restart loses the findings and the whole fleet's rules")
        return Console(
            Store(settings.store),
            load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS),
            _RuleValidator(),
            self._monitor,
            settings.admin.options,
            fleet_token=settings.fleet_token,
            digest_seconds=settings.webhook.digest_seconds if settings.webhook else None,
        )

    async def _start_listeners(self, console: Console, exit_stack: AsyncExitStack) -> dict[str, Address]:
        admin = self._settings.admin
        listener = HttpListener(console.create_app(admin.token), admin.tls, max_connections=MAX_CONNECTIONS)
        addresses = {"console": await listener.start(admin.listen)}
        exit_stack.push_async_callback(listener.stop)
        self._links = LinkBuilder(
            self._settings.admin.options.public_url or f"{'https' if admin.tls else 'http'}://{addresses['console']}"
        )
        if self._settings.metrics_listen:
            listener = HttpListener(create_health_app(self._monitor.metrics, lambda: not console.store.health.fault))
            addresses["metrics"] = await listener.start(self._settings.metrics_listen)
            exit_stack.push_async_callback(listener.stop)
        return addresses

    def _get_finding_link(self, record: FindingRecord) -> str | None:
        return self._links.build_link(record)
