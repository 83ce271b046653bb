"""Passes what `--follow` reads to the relay, and retries for as long as that is busy."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from logging import ERROR, INFO

from sandbox_escape.buffers.backoff import Backoff
from sandbox_escape.database import DatabaseError
from sandbox_escape.follow.checkpoints import CheckpointStore
from sandbox_escape.follow.follower import Follower
from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.server.local_identity import build_local_attributes
from sandbox_escape.server.relay import Relay
from sandbox_escape.server.settings import Settings
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from sandbox_escape.telemetry.monitor import Monitor


class _RelayScanner:
    def __init__(
        self, relay: Relay, rules: LiveRules, monitor: Monitor, resource_attributes: Mapping[str, str]
    ) -> None:
        self._relay = relay
        self._rules = rules
        self._monitor = monitor
        self._resource_attributes = resource_attributes
        self._loop = asyncio.get_running_loop()

    async def scan_calls(self, calls: Sequence[TranscriptCall], *, should_forward: bool = True) -> None:
        backoff = Backoff(0.5, 5)
        while True:
            try:
                await self._relay.accept_transcript(calls, self._resource_attributes, should_forward=should_forward)
            except RefusedError as error:
                self._relay.record_refusal(error)
                if error.reason is RefusalReason.BUSY:
                    await asyncio.sleep(backoff.get_next_delay())
                    continue
                self.report_problem(ERROR, "calls of a transcript could not be scanned", cause=str(error))
            return

    async def restore_context(self, calls: Sequence[TranscriptCall]) -> None:
        process_transcript = self._rules.pipeline.process_transcript
        await asyncio.to_thread(
            process_transcript, calls, self._relay.state, resource_attributes=self._resource_attributes
        )

    def has_run_state(self, service: str, run: str) -> bool:
        state = self._relay.state.runs.get(self._rules.pipeline.get_transcript_run_key(service, run))
        return state is not None and not state.has_lost_evidence

    async def save_run_states(self) -> None:
        if self._relay.run_store:
            await self._relay.run_store.save()

    def report_problem(self, level: int, message: str, **fields: object) -> None:
        self._loop.call_soon_threadsafe(lambda: self._monitor.log_problem(level, message, **fields))


def create_follower(settings: Settings, relay: Relay, rules: LiveRules, monitor: Monitor) -> Follower:
    try:
        checkpoints = CheckpointStore(settings.data_dir)
    except DatabaseError as error:
        monitor.record_store_failure("follower", f"{error}; transcripts are followed from their ends")
        checkpoints = CheckpointStore(None)
    attributes = build_local_attributes(settings.resource_attributes)
    for path in settings.follow:
        if not os.access(path, os.F_OK):
            monitor.log_problem(INFO, "a path to follow does not exist yet, and is waited for", path=path)
    return Follower(settings.followed_roots, checkpoints, _RelayScanner(relay, rules, monitor, attributes))
