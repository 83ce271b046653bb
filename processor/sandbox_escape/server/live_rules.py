"""Rebuilds the pipeline when the rules files or the console's rules change, or an allow entry expires."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from logging import ERROR, INFO, WARNING
from pathlib import Path

from sandbox_escape.pipeline import Pipeline
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.errors import RulesError
from sandbox_escape.rules.lint import list_lint_warnings
from sandbox_escape.rules.load import load_rules
from sandbox_escape.rules.policy import list_expired_entries
from sandbox_escape.rules.schema import AllowEntry, RuleSet
from sandbox_escape.rules.watch import POLL_SECONDS, RulesWatcher
from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.metrics import Metrics


class LiveRules:
    """Compiles new rules in a thread and replaces the pipeline atomically, so an invalid edit changes nothing."""

    def __init__(self, pipeline_config: PipelineConfig, paths: Sequence[Path], metrics: Metrics) -> None:
        self.profile = pipeline_config.profile
        self.pinned_project = pipeline_config.options.project
        self.file_problems: Sequence[str] = ()  # The errors of the last reload, if it failed.
        self._pipeline_config = pipeline_config
        self._paths = paths
        self._metrics = metrics
        self._watcher = RulesWatcher(paths)
        self._update_lock = asyncio.Lock()
        self._reload_requested = asyncio.Event()
        self._expired_entries: list[AllowEntry] = []
        file_rules, now = self._load_file_rules(), datetime.now(UTC)
        self._install_pipeline(pipeline_config.build(file_rules, now), file_rules, RuleSet(), now)

    def request_reload(self) -> None:
        self._reload_requested.set()

    async def use_console_rules(self, rules: RuleSet, default_user: str = "") -> None:
        """Raises RulesError if `rules` is invalid, and leaves the active rules unchanged."""
        async with self._update_lock:
            options = replace(self._pipeline_config.options, default_user=default_user)
            self._pipeline_config = replace(self._pipeline_config, options=options)
            await self._rebuild_pipeline(self.file_rules, rules)

    async def watch_for_changes(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._reload_requested.wait()
            async with self._update_lock:
                if self._watcher.poll_for_stable_edit() or self._reload_requested.is_set():
                    self._reload_requested.clear()
                    await self._reload_file_rules()
                if self._next_expiry and self._next_expiry <= datetime.now(UTC):
                    await self._rebuild_pipeline(self.file_rules, self._console_rules)

    def _load_file_rules(self) -> RuleSet:
        rules = load_rules(self._paths, on_empty=lambda path: log(WARNING, "a rules file has no entries", file=path))
        for warning in list_lint_warnings(rules):
            log(WARNING, "a rules file has an entry that matches everything", problem=warning)
        return rules

    async def _reload_file_rules(self) -> None:
        try:
            await self._rebuild_pipeline(await asyncio.to_thread(self._load_file_rules), self._console_rules)
        except RulesError as error:
            self._metrics.rule_reloads.add(1, "failed")
            self._metrics.rules_stale.set(1)
            self.file_problems = error.problems[:10]
            for problem in self.file_problems:
                log(ERROR, "rules not reloaded; the old ones stay in force", problem=problem)
        else:
            self._metrics.rule_reloads.add(1, "ok")
            self._metrics.rules_stale.set(0)
            self.file_problems = ()
            log(INFO, "rules reloaded", patterns=len(self.pipeline.detector.rules))

    async def _rebuild_pipeline(self, file_rules: RuleSet, console_rules: RuleSet) -> None:
        now = datetime.now(UTC)
        pipeline = await asyncio.to_thread(self._pipeline_config.build, file_rules + console_rules, now)
        self._install_pipeline(pipeline, file_rules, console_rules, now)

    def _install_pipeline(self, pipeline: Pipeline, file_rules: RuleSet, console_rules: RuleSet, now: datetime) -> None:
        self.pipeline = pipeline
        self.file_rules = file_rules
        self._console_rules = console_rules
        rules = file_rules + console_rules
        expiries = (entry.parse_expiry() for entry in rules.allow)
        self._next_expiry = min((expiry for expiry in expiries if expiry and expiry > now), default=None)
        previously_expired = self._expired_entries
        self._expired_entries = list_expired_entries(rules, now)
        for entry in self._expired_entries:
            if entry not in previously_expired:
                details = {"pattern_id": entry.pattern_id, "expires": entry.expires, "reason": entry.reason}
                log(WARNING, "an allow entry has expired and no longer applies", **details)
        self._metrics.expired_allow_entries.set(len(self._expired_entries))
        self._metrics.rules.set(len(pipeline.detector.rules))
