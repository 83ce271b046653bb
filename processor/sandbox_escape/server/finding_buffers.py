"""Saves the findings that outputs hold in memory: before a request is acknowledged, and again after a failure."""

import asyncio
from collections.abc import Awaitable, Callable
from logging import ERROR
from typing import NamedTuple, Protocol

from sandbox_escape.telemetry.log import log

_SAVE_INTERVAL_SECONDS = 1


class FindingBuffer(Protocol):
    @property
    def unsaved_count(self) -> int:
        """The number of undelivered findings that exist only in memory."""

    async def save(self) -> bool:
        """Stores every finding that was added before the call. On failure it logs the cause and returns False."""


class _Output(NamedTuple):
    name: str
    buffer: FindingBuffer
    may_refuse: bool


class FindingBuffers:
    def __init__(self, *, is_durable: bool) -> None:
        self._is_durable = is_durable
        self._outputs: list[_Output] = []

    def add(self, name: str, buffer: FindingBuffer, *, may_refuse: bool = True) -> None:
        """`may_refuse` says whether a failure to save `buffer` counts in the result of `save`."""
        self._outputs.append(_Output(name, buffer, may_refuse))

    async def save(self, timeout_seconds: float) -> bool:
        """Returns False if a request must not be acknowledged, because a save failed or timed out."""
        unsaved_outputs = [output for output in self._outputs if self._is_durable and output.buffer.unsaved_count]
        if not unsaved_outputs:
            return True
        tasks = {asyncio.create_task(output.buffer.save()): output for output in unsaved_outputs}
        await asyncio.wait(tasks, timeout=timeout_seconds)
        return all(task.done() and task.result() for task, output in tasks.items() if output.may_refuse)

    def report_lost(self) -> bool:
        """Call it once the outputs are closed. Logs the findings that the exit loses, and returns True if any."""
        unsaved_outputs = [output for output in self._outputs if output.buffer.unsaved_count]
        cause = "their file cannot be written" if self._is_durable else "--in-memory is set"
        for name, buffer, _ in unsaved_outputs:
            log(ERROR, "undelivered findings are lost", output=name, findings=buffer.unsaved_count, cause=cause)
        return bool(unsaved_outputs)


async def save_periodically(save: Callable[[], Awaitable[bool]]) -> None:
    """Retries a failed save, and saves the changes that no request waits for."""
    while True:
        await asyncio.sleep(_SAVE_INTERVAL_SECONDS)
        await save()
