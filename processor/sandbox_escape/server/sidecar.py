"""Starts the sidecar's components in order, and stops them in reverse order."""

import asyncio
import os
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from logging import ERROR, INFO, WARNING
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sandbox_escape.database import DatabaseError
from sandbox_escape.export.disk import DiskStore, QueueFile
from sandbox_escape.export.forwarder import Forwarder
from sandbox_escape.export.queue import MemoryStore, Queue
from sandbox_escape.export.retry_policy import RetryPolicy
from sandbox_escape.export.target import ExportTarget
from sandbox_escape.export.transports import open_transport
from sandbox_escape.notify.webhook import Webhook
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.packs.loader import load_builtin_rules
from sandbox_escape.receive.access import Address
from sandbox_escape.receive.grpc import GrpcReceiver
from sandbox_escape.receive.http import create_otlp_app
from sandbox_escape.receive.listener import HttpListener
from sandbox_escape.server.finding_buffers import FindingBuffer, FindingBuffers, save_periodically
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.server.project_check import ProjectCheck
from sandbox_escape.server.relay import Relay
from sandbox_escape.server.run_store import RunStore
from sandbox_escape.server.settings import FINDINGS_QUEUE, AdminSettings, FleetSettings, Settings
from sandbox_escape.telemetry.endpoints import create_health_app
from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.monitor import Monitor
from sandbox_escape.telemetry.signal_counters import FindingRecordCounters, SignalCounters
from sandbox_escape.timeline.buffer import TimelineBuffer

if TYPE_CHECKING:
    from sandbox_escape.console.store.store import Store
    from sandbox_escape.follow.follower import Follower

_GRACE_SECONDS = 1  # For requests that are in progress when a listener stops.


class Sidecar:
    """Use as `async with Sidecar(settings) as sidecar`, and call `drain` before leaving the block."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._monitor = Monitor(exports_spans=Signal.TRACES in settings.targets)
        self._signal_counters = {signal: SignalCounters(self._monitor, signal) for signal in Signal}
        self._queues: dict[Signal, Queue] = {}
        self._findings_queue: Queue | None = None
        self._findings_writer: FindingBuffer | None = None
        self._buffers = FindingBuffers(is_durable=settings.data_dir is not None)
        self._follower: Follower | None = None
        self._exit_stack = AsyncExitStack()
        self._receivers = AsyncExitStack()
        self._is_ready = False
        self.rules = LiveRules(settings.pipeline_config, settings.rules, self._monitor.metrics)
        self._relay = Relay(self.rules, self._queues, self._signal_counters, self._buffers, self._monitor)
        project_check = ProjectCheck(self.rules, follows_transcripts=bool(settings.followed_roots))
        self._monitor.subscribers.append(project_check.add_report)
        self.addresses: dict[str, Address] = {}
        self.crashed = asyncio.Event()

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._exit_stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    async def drain(self) -> None:
        """Stops receiving, then scans the received data and delivers the queued items until the deadline."""
        self._is_ready = False
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._settings.drain_seconds
        loop.call_at(deadline, self._relay.refuse_pending)
        await self._receivers.aclose()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                if self._follower:
                    await self._follower.drain()
                await self._relay.wait_until_idle()
                if self._findings_writer:
                    await self._findings_writer.save()
                for queue in self._get_all_queues().values():
                    await queue.wait_until_empty()

    def report_undelivered(self) -> bool:
        """Logs the undelivered items. Returns True if no data is lost."""
        undelivered_counts = {
            signal: queue.item_count for signal, queue in self._get_all_queues().items() if queue.item_count
        }
        nouns = {Signal.TRACES: "span", Signal.LOGS: "log record", Signal.METRICS: "metric", FINDINGS_QUEUE: "finding"}
        summary = " and ".join(
            f"{item_count} {nouns[signal]}{'' if item_count == 1 else 's'}"
            for signal, item_count in undelivered_counts.items()
        )
        has_lost_data = self._buffers.report_lost()
        if self._follower and not self._follower.drained.is_set():
            if self._settings.data_dir:
                log(INFO, "the rest of the followed transcripts is scanned after the next start")
            else:
                log(ERROR, "stopped before the end of the followed transcripts; --in-memory keeps no checkpoint")
                has_lost_data = True
        if undelivered_counts and not self._settings.data_dir:
            log(ERROR, f"stopped with {summary} left undelivered; --in-memory keeps nothing for the next start")
            return False
        log(INFO, f"stopped with {summary} on disk for the next start" if undelivered_counts else "stopped")
        return not has_lost_data

    async def _start(self) -> None:
        settings, monitor = self._settings, self._monitor
        monitor.metrics.start_time.set(time.time())
        self._exit_stack.callback(monitor.log_limiter.close_window)
        if settings.metrics_listen:
            app = create_health_app(monitor.metrics, lambda: self._is_ready)
            await self._start_listener("metrics", HttpListener(app), settings.metrics_listen, self._exit_stack)
        if settings.metrics_push:
            from sandbox_escape.server.push import MetricsPusher

            pusher = MetricsPusher(settings.metrics_push, monitor, settings.resource_attributes)
            self._exit_stack.push_async_callback(pusher.close)
            self._spawn_task(pusher.run(settings.metrics_push_seconds))
        self._open_queues()
        if settings.data_dir:
            self._open_run_store(settings.data_dir)
        # No request may be writing when the queue closes.
        self._exit_stack.push_async_callback(self._relay.wait_until_idle)
        self._relay.state.timeline = TimelineBuffer() if settings.admin or settings.fleet else None
        console_store = await self._start_console(settings.admin) if settings.admin else None
        if settings.fleet:
            await self._start_fleet_client(settings.fleet)
        if settings.webhook:
            await self._start_notifier(settings.webhook, console_store)
        self._start_forwarders()
        await self._start_receivers(self._relay)
        if settings.followed_roots:
            await self._start_follower()
        self._exit_stack.callback(self._relay.refuse_pending)
        self._spawn_task(self.rules.watch_for_changes())
        self._spawn_task(self._monitor.log_limiter.close_windows_periodically())
        self._is_ready = True
        self._log_ready()

    def _get_all_queues(self) -> dict[str, Queue]:
        queues: dict[str, Queue] = dict(self._queues.items())
        return queues | {FINDINGS_QUEUE: self._findings_queue} if self._findings_queue else queues

    def _open_queues(self) -> None:
        settings, metrics = self._settings, self._monitor.metrics
        file_bytes = sum(map(settings.get_queue_capacity, (*Signal, FINDINGS_QUEUE)))
        queue_file = QueueFile(settings.data_dir, file_bytes) if settings.data_dir else None
        if queue_file:
            self._exit_stack.callback(queue_file.close)
            self._spawn_task(queue_file.erase_periodically())

        def open_queue(name: str) -> Queue:
            queue = Queue(
                DiskStore(queue_file, name) if queue_file else MemoryStore(), settings.get_queue_capacity(name)
            )
            metrics.queue_bytes.readers[name,] = lambda: queue.used_bytes
            metrics.queue_capacity.add(queue.capacity, name)
            return queue

        self._queues.update({signal: open_queue(signal) for signal in settings.targets})
        if settings.findings_export:
            self._findings_queue = open_queue(FINDINGS_QUEUE)
            self._start_findings_export(settings.findings_export, self._findings_queue)
        if not queue_file:
            return
        for signal, (_, item_count, _) in queue_file.backlogs.items():
            if signal in self._get_all_queues():
                log(INFO, "resuming the queue on disk", signal=signal, items=item_count)
            else:
                log(WARNING, "items stay on disk until their signal has an endpoint", signal=signal, items=item_count)

    def _open_run_store(self, directory: Path) -> None:
        report_failure = partial(self._monitor.record_store_failure, "runs")
        try:
            store = self._relay.run_store = RunStore(directory, self._relay.state.runs, report_failure)
        except DatabaseError as error:
            report_failure(f"{error}; runs are remembered only until the next restart")
        else:
            self._exit_stack.push_async_callback(store.close)
            self._spawn_task(save_periodically(store.save))

    def _start_forwarders(self) -> None:
        settings = self._settings
        for signal, queue in self._queues.items():
            transport = open_transport(settings.targets[signal], signal)
            self._exit_stack.push_async_callback(transport.close)
            policy = RetryPolicy(
                signal, settings.max_export_bytes, settings.hold_seconds, has_backlog=bool(queue.item_count)
            )
            self._spawn_task(Forwarder(queue, transport, policy, self._signal_counters[signal]).run())

    async def _start_console(self, admin: AdminSettings) -> "Store":
        # Imported here, so that a sidecar without a console loads none of its modules.
        from sandbox_escape.console.app import Console, open_store_or_fall_back

        builtin_rules = load_builtin_rules(self._settings.pipeline_config.profile, self._settings.pipeline_config.packs)
        store = open_store_or_fall_back(self._settings.data_dir, self._monitor)
        console = Console(
            store,
            builtin_rules,
            self.rules,
            self._monitor,
            admin.options,
            collects_inventory=self._settings.pipeline_config.collects_items,
        )
        self._exit_stack.push_async_callback(console.close)
        await console.open()
        self._monitor.subscribers.append(console.recorder.record_report)
        self._spawn_task(console.recorder.run())
        await self._start_listener(
            "console", HttpListener(console.create_app(admin.token), admin.tls), admin.listen, self._exit_stack
        )
        self._buffers.add("--admin-listen", console.recorder)
        return store

    def _start_findings_export(self, target: ExportTarget, queue: Queue) -> None:
        from sandbox_escape.server.findings import FindingWriter  # Its protobuf messages are slow to import.

        settings = self._settings
        counters = FindingRecordCounters(self._monitor, FINDINGS_QUEUE)
        writer = FindingWriter(queue, counters)
        self._monitor.subscribers.append(writer.add_findings)
        self._findings_writer = writer
        self._buffers.add("--findings-export", writer)
        self._exit_stack.push_async_callback(writer.save)
        self._spawn_task(save_periodically(writer.save))
        transport = open_transport(target, Signal.LOGS)
        self._exit_stack.push_async_callback(transport.close)
        policy = RetryPolicy(Signal.LOGS, settings.max_export_bytes, settings.hold_seconds, is_signal_expected=True)
        self._spawn_task(Forwarder(queue, transport, policy, counters).run())

    async def _start_notifier(self, webhook: Webhook, console_store: "Store | None") -> None:
        from sandbox_escape.notify.notifier import Notifier
        from sandbox_escape.server.notifications import open_notification_queue

        queue = await open_notification_queue(self._settings.data_dir, webhook, console_store, self._monitor)
        self._exit_stack.push_async_callback(queue.close)
        self._buffers.add("--notify", queue, may_refuse=False)
        self._spawn_task(save_periodically(queue.save))
        links, admin = self._settings.links, self._settings.admin
        if admin and not links.console_url:
            links = replace(links, console_url=f"{'https' if admin.tls else 'http'}://{self.addresses['console']}")
        notifier = Notifier(queue, webhook, links.build_link, self._monitor)
        self._exit_stack.push_async_callback(notifier.close)
        self._spawn_task(notifier.run())

    async def _start_fleet_client(self, fleet: FleetSettings) -> None:
        from sandbox_escape.server.fleet_client import FleetClient

        client = FleetClient(fleet, self._settings, self.rules, self._monitor)
        self._exit_stack.push_async_callback(client.close)
        await client.open()
        self._monitor.subscribers.append(client.record_report)
        self._buffers.add("--console", client)
        self._spawn_task(client.report_periodically())
        self._spawn_task(save_periodically(client.save_all))

    async def _start_receivers(self, relay: Relay) -> None:
        settings = self._settings
        await self._exit_stack.enter_async_context(self._receivers)
        if settings.http_listen:
            listener = HttpListener(
                create_otlp_app(relay, settings.access), settings.access.tls, self._monitor.log_warning_once
            )
            await self._start_listener("http", listener, settings.http_listen, self._receivers)
        if settings.grpc_listen:
            receiver = GrpcReceiver(relay, settings.access, settings.max_connection_age)
            self.addresses["grpc"] = await receiver.start(settings.grpc_listen)
            self._receivers.push_async_callback(receiver.stop, _GRACE_SECONDS)

    async def _start_follower(self) -> None:
        from sandbox_escape.server.follow_adapter import create_follower

        follower = self._follower = create_follower(self._settings, self._relay, self.rules, self._monitor)
        self._exit_stack.callback(follower.close)
        await follower.open()
        task = asyncio.create_task(follower.run())
        task.add_done_callback(self._handle_task_exit)
        self._exit_stack.push_async_callback(follower.stop, task, _GRACE_SECONDS)

    async def _start_listener(
        self, name: str, listener: HttpListener, address: Address, exit_stack: AsyncExitStack
    ) -> None:
        self.addresses[name] = await listener.start(address)
        exit_stack.push_async_callback(listener.stop)

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Runs `coroutine` until shutdown. If it ends earlier, the sidecar stops.

        Otherwise the sidecar could acknowledge data that it never forwards.
        """
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._handle_task_exit)
        self._exit_stack.push_async_callback(asyncio.wait, [task])
        self._exit_stack.callback(task.cancel)

    def _handle_task_exit(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            asyncio.get_running_loop().call_exception_handler(
                {"message": "an internal task failed; stopping", "exception": task.exception()}
            )
            self.crashed.set()

    def _log_ready(self) -> None:
        target = self._settings.targets.get(Signal.TRACES)
        if target is None:
            log(WARNING, "no --export is set: findings are printed here and spans go nowhere")
        log(
            INFO,
            "ready",
            **{name: self.addresses.get(name) for name in ("grpc", "http", "metrics", "console")},
            following=sum(os.access(root.path, os.F_OK) for root in self._settings.followed_roots) or None,
            export=target,
            protocol=target and target.protocol,
            queue="disk" if self._settings.data_dir else "memory",
            data_dir=self._settings.data_dir,
            profile=self._settings.pipeline_config.profile,
            not_checked=self._settings.pipeline_config.profile.limitation or None,
            patterns=len(self.rules.pipeline.detector.rules),
        )
