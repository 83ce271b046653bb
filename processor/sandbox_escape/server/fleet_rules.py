"""Applies the fleet console's rules, and caches the last valid version on disk."""

import asyncio
from logging import ERROR, INFO
from pathlib import Path

import msgspec

from sandbox_escape.fleet import rules_cache
from sandbox_escape.fleet.wire import Reply
from sandbox_escape.rules.errors import FieldError, RulesError
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.monitor import Monitor


class FleetRules:
    def __init__(self, live_rules: LiveRules, data_directory: Path | None, monitor: Monitor) -> None:
        self._live_rules = live_rules
        self._data_directory = data_directory
        self._monitor = monitor
        # The version that failed to compile, and the file rules that it was compiled with.
        self._rejected_rules: tuple[str, RuleSet] | None = None
        self._unsaved_reply: Reply | None = None
        self.version = ""
        self.error = ""

    async def load_cached_rules(self) -> None:
        try:
            if self._data_directory and (cached_reply := rules_cache.load_reply(self._data_directory)):
                await self._apply_rules(cached_reply)
        except (OSError, ValueError) as error:
            self._monitor.record_store_failure(
                "outbox", f"{error}; the console's rules are not in force until it answers"
            )

    async def handle_reply(self, reply: Reply) -> None:
        was_rejected = self._rejected_rules == (reply.rules_version, self._live_rules.file_rules)
        if reply.rules_version == self.version:
            self._set_rejection(None, "")
        elif not was_rejected and await self._apply_rules(reply):
            self._unsaved_reply = reply
        if self._data_directory and self._unsaved_reply:
            try:
                await asyncio.to_thread(rules_cache.save_reply, self._data_directory, self._unsaved_reply)
                self._unsaved_reply = None
            except OSError as error:
                self._monitor.record_store_failure(
                    "outbox", f"the console's rules would not survive a restart: {error}"
                )

    async def _apply_rules(self, reply: Reply) -> bool:
        try:
            await self._live_rules.use_console_rules(msgspec.convert(reply.rules, RuleSet), reply.default_user)
        except (msgspec.ValidationError, RulesError, FieldError, ValueError) as error:
            self._set_rejection((reply.rules_version, self._live_rules.file_rules), str(error))
            log(ERROR, "the console's rules were refused; the old ones stay in force", problem=self.error)
            return False
        self.version = reply.rules_version
        self._set_rejection(None, "")
        log(INFO, "the console's rules are in force", version=self.version)
        return True

    def _set_rejection(self, rejected_rules: tuple[str, RuleSet] | None, error: str) -> None:
        self._rejected_rules, self.error = rejected_rules, error
        self._monitor.metrics.fleet_rules_stale.set(int(rejected_rules is not None))
