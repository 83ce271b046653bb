"""Warns once about each entry of the rules files whose `projects` matches no project that has made a call."""

import time
from logging import WARNING

from sandbox_escape.model.report import Report
from sandbox_escape.rules.lint import list_unmatched_project_warnings
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.telemetry.log import log

_MAX_PROJECTS = 1000
_GATEWAY_DELAY_SECONDS = 600  # A gateway's projects arrive one after another.


class ProjectCheck:
    def __init__(self, rules: LiveRules, *, follows_transcripts: bool) -> None:
        self._rules = rules
        self._check_time = time.monotonic() + (0 if follows_transcripts else _GATEWAY_DELAY_SECONDS)
        self._projects: set[str] = set()
        self._checked_rules: RuleSet | None = None

    def add_report(self, report: Report) -> None:
        if len(self._projects) >= _MAX_PROJECTS:
            return
        self._projects.update(project for project, _ in report.call_counts)
        rules = self._rules.file_rules
        if self._projects and rules is not self._checked_rules and time.monotonic() >= self._check_time:
            self._checked_rules = rules
            for warning in list_unmatched_project_warnings(rules, self._projects):
                log(WARNING, "a rules file has an entry that has matched no project so far", problem=warning)
