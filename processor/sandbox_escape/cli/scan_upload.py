"""Loads a scan's findings, and perhaps its items, into a fleet console. Loading them again changes nothing."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from pathlib import Path

import click
import msgspec

from sandbox_escape.buffers.inventory_buffer import InventoryChanges
from sandbox_escape.cli.fleet_flags import read_resource_attributes
from sandbox_escape.cli.terminal import format_count, print_warning
from sandbox_escape.fleet import wire
from sandbox_escape.fleet.connection import ConsoleConnection, ConsoleError
from sandbox_escape.fleet.inventory_wire import split_into_batches
from sandbox_escape.fleet.rule_keys import ADDED_KEYS
from sandbox_escape.inventory.usage import add_uses
from sandbox_escape.model.report import Report
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.server.local_identity import build_local_attributes
from sandbox_escape.server.settings import FleetSettings
from sandbox_escape.sources.files.batch import Batch

_EMPTY_MESSAGE = wire.Message(version=1, instance="scan", health=wire.Health(rule_keys=ADDED_KEYS), is_history=True)


class HistoryUpload:
    def __init__(self, fleet: FleetSettings) -> None:
        """Fetches the console's rules, so that a wrong address or token is reported before the scan."""
        self._fleet = fleet
        self._records: list[bytes] = []
        self._steps: dict[str, bytes] = {}
        self._inventory = InventoryChanges()
        self._finding_count = 0
        (reply,) = self._post_messages([_EMPTY_MESSAGE])
        if reply.inventory is None:
            raise click.ClickException("the console's release would page for old findings; upgrade it first")
        try:
            self.rules = msgspec.convert(reply.rules or {}, RuleSet)
        except msgspec.ValidationError as error:
            raise click.ClickException(f"the console's rules cannot be read: {error}") from None
        self.default_user = reply.default_user
        token_user = {"user.name": reply.default_user} if reply.default_user else {}
        self.transcript_attributes = build_local_attributes(token_user | read_resource_attributes())
        self._health = msgspec.structs.replace(_EMPTY_MESSAGE.health, rules_version=reply.rules_version)

    def add_report(self, report: Report, batch: Batch) -> None:
        self._finding_count += sum(1 for _ in report.iterate_findings())
        self._records += map(wire.encode_record, report.list_records())
        self._steps |= {step.id: wire.encode_step(step) for step in report.steps}
        if report.item_uses:
            add_uses(self._inventory.usages, report.item_uses, _get_modification_time(batch.file))

    def send_history(self) -> bool:
        """Returns False if the console did not store everything."""
        problem_counts: Counter[str] = Counter()
        for reply in self._post_messages(self._build_messages()):
            receipt = reply.inventory or wire.InventoryReceipt()
            problem_counts["findings outside the token's limits"] += reply.outside_limits
            problem_counts["findings that it could not read"] += reply.unreadable - reply.outside_limits
            problem_counts["daily totals of items outside the token's limits"] += receipt.refused
            problem_counts["daily totals of items beyond today's quota"] += receipt.over_quota
        item_count = len({key for key, _ in self._inventory.usages})
        items_text = f" and {format_count(item_count, 'inventory item')}" if item_count else ""
        click.echo(f"Sent {format_count(self._finding_count, 'finding')}{items_text} to the console.", err=True)
        for problem, count in (+problem_counts).items():
            print_warning(f"the console left out {problem}: {count:,}")
        return not problem_counts.total()

    def _build_messages(self) -> Iterator[wire.Message]:
        batches = list(map(msgspec.json.encode, split_into_batches(self._inventory)))
        for section, bodies, max_count in (
            ("records", self._records, wire.MAX_RECORDS),
            ("steps", list(self._steps.values()), wire.MAX_STEPS),
            ("inventory", batches, wire.MAX_INVENTORY_BATCHES),
        ):
            for chunk in _split_bodies(bodies, max_count):
                yield msgspec.structs.replace(_EMPTY_MESSAGE, health=self._health, **{section: chunk})

    def _post_messages(self, messages: Iterable[wire.Message]) -> list[wire.Reply]:
        async def post_all() -> list[wire.Reply]:
            async with aclosing(ConsoleConnection(self._fleet.url, self._fleet.token)) as connection:
                return [await connection.post_message(message) for message in messages]

        try:
            return asyncio.run(post_all())
        except ConsoleError as error:
            raise click.ClickException(f"cannot report to the console: {error}; it is safe to run this again") from None


def _split_bodies(bodies: Sequence[bytes], max_count: int) -> Iterator[list[msgspec.Raw]]:
    start = 0
    while start < len(bodies):
        end = start + wire.count_fitting_bodies(bodies[start : start + max_count])
        yield list(map(msgspec.Raw, bodies[start:end]))
        start = end


def _get_modification_time(file: str) -> float:
    """It stands in for the time of a call that has none, since it is the same in a second scan."""
    with suppress(OSError):
        return max(Path(file).stat().st_mtime, 0)
    return time.time()
