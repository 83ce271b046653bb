"""Builds the health status that an instance reports to the fleet console."""

import socket
import time
from importlib.metadata import version

from sandbox_escape.fleet.coverage_monitor import CoverageMonitor
from sandbox_escape.fleet.rule_keys import ADDED_KEYS
from sandbox_escape.fleet.wire import Health, sanitize_text
from sandbox_escape.model.report import CallState, Report
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.server.settings import Settings
from sandbox_escape.telemetry.metrics import Metrics


class HealthTracker:
    def __init__(self, settings: Settings, metrics: Metrics, live_rules: LiveRules) -> None:
        attributes = settings.resource_attributes
        self._instance_name = attributes.get("k8s.pod.name") or attributes.get("host.name") or socket.gethostname()
        self._release = version("sandbox-escape-processor")
        self._pipeline_config = settings.pipeline_config
        self._metrics = metrics
        self._span_count = self._scanned_call_count = self._unscanned_call_count = 0
        self._live_rules = live_rules
        self._coverage_monitor = CoverageMonitor()

    def record_report(self, report: Report) -> None:
        self._span_count += report.item_count
        for (_, state), call_count in report.call_counts.items():
            if state is CallState.SCANNED:
                self._scanned_call_count += call_count
            else:
                self._unscanned_call_count += call_count
        self._coverage_monitor.record_report(report, time.monotonic())

    def build_health(
        self,
        *,
        rules_version: str,
        rules_error: str,
        pending_finding_count: int,
        inventory_dropped_count: int,
        is_stopping: bool,
    ) -> Health:
        coverage_gaps = self._coverage_monitor.list_coverage_gaps(time.monotonic())
        file_problems = self._live_rules.file_problems
        return Health(
            rule_keys=ADDED_KEYS,
            name=sanitize_text(self._instance_name),
            release=self._release,
            project=sanitize_text(self._pipeline_config.options.project or ""),
            profile=self._pipeline_config.profile,
            packs=self._pipeline_config.packs,
            patterns=int(self._metrics.rules.values[()]),
            rules_version=rules_version,
            rules_error=sanitize_text(rules_error),
            file_rules_stale=bool(self._metrics.rules_stale.values[()]),
            spans=self._span_count,
            calls_scanned=self._scanned_call_count,
            calls_unread=self._unscanned_call_count,
            is_blind=bool(coverage_gaps),
            blind_to=coverage_gaps,
            file_rules_error=sanitize_text(file_problems[0] if file_problems else ""),
            findings_waiting=pending_finding_count,
            findings_dropped=int(sum(self._metrics.fleet_dropped.values.values())),
            is_stopping=is_stopping,
            reports_inventory=self._pipeline_config.collects_items,
            inventory_dropped=inventory_dropped_count,
        )
