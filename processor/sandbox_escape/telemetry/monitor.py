"""Each event is reported here once, and updates both its counter and the log, so that the two agree."""

from collections.abc import Callable, Mapping
from functools import partial
from logging import ERROR, INFO, WARNING

from sandbox_escape.model.report import NO_WORKSPACE, CallState, FindingRecord, FlaggedCall, Report
from sandbox_escape.model.scan import INCOMPLETE_REASONS, UnresolvedReason
from sandbox_escape.redaction.redact import redact_name
from sandbox_escape.telemetry.log import LogRateLimiter, format_timestamp, log
from sandbox_escape.telemetry.metrics import Metrics

_DROP_REASONS = ("rejected", "too_large", "partial_success", "backend_refused", "damaged", "set_aside", "no_backend")


class Monitor:
    def __init__(self, *, exports_spans: bool = True) -> None:
        """Unless spans are exported, the log may get the only copy of a finding: every other output is bounded."""
        self.metrics = Metrics()
        self.log_limiter = LogRateLimiter(limits_only_low_findings=not exports_spans)
        self.subscribers: list[Callable[[Report], None]] = []
        self._projects_without_content: set[str] = set()
        self._projects_with_guessed_keys: set[str] = set()
        self._projects_without_workspace: set[str] = set()
        self._logged_warnings: set[str] = set()
        # A series that first appears at 1 shows no increase, so those that alerts watch start at 0.
        for reason in _DROP_REASONS:
            self.metrics.spans_dropped.add(0, reason)
        for reason in ("queue_full", "store_failed"):
            self.metrics.spans_refused.add(0, reason)
        for result in ("ok", "failed"):
            self.metrics.rule_reloads.add(0, result)
        for store in ("queue", "console", "outbox", "notifications"):
            self.metrics.store_errors.add(0, store)
        for reason in INCOMPLETE_REASONS:
            self.metrics.incomplete_scans.add(0, reason)

    def record_scan(self, report: Report, duration_seconds: float) -> None:
        """Counts, logs and publishes `report`. All findings pass through here, even if their batch is not delivered."""
        metrics = self.metrics
        metrics.scan_seconds.add(duration_seconds)
        for (project, state), count in report.call_counts.items():
            metrics.tool_calls.add(count, metrics.get_project_label(project), state)
        for (project, reason), count in report.unresolved_counts.items():
            label = metrics.get_project_label(project)
            metrics.boundary_unresolved.add(count, label, reason)
            if reason is UnresolvedReason.WORKSPACE and label not in self._projects_without_workspace:
                self._projects_without_workspace.add(label)
                log(WARNING, NO_WORKSPACE, project=redact_name(project))
        metrics.forged_items.add(report.forged_count)
        if report.forged_count:
            self.log_warning_once(
                "findings that arrived were erased as forged; if sidecars send here, set --trust-upstream"
            )
        for flagged_call in report.flagged:
            self._count_flagged_call(flagged_call)
        for project, content_setting in report.content_switches.items():
            if (label := metrics.get_project_label(project)) not in self._projects_without_content:
                self._projects_without_content.add(label)
                log(
                    WARNING,
                    "a record of a tool call arrived without content",
                    project=redact_name(project),
                    fix=content_setting,
                )
        for project, keys in report.guessed_keys.items():
            if (label := metrics.get_project_label(project)) not in self._projects_with_guessed_keys:
                self._projects_with_guessed_keys.add(label)
                log(
                    WARNING,
                    "tool calls fit no convention and are scanned by their likely keys",
                    project=redact_name(project),
                    keys=redact_name(keys),
                )
        for record in report.list_records():
            self._log_finding(record)
        if report.error_type:
            failed_count = sum(count for (_, state), count in report.call_counts.items() if state is CallState.FAILED)
            self.log_problem(
                ERROR, "a scan failed; its span is forwarded as incomplete", error=report.error_type, spans=failed_count
            )
        for subscriber in self.subscribers:
            subscriber(report)

    def register_eviction_counters(self, get_eviction_counts: Callable[[], Mapping[str, int]]) -> None:
        for cache_name in get_eviction_counts():
            self.metrics.early_evictions.readers[cache_name,] = partial(
                lambda name: get_eviction_counts()[name], cache_name
            )

    def record_refused_request(self, reason: str, detail: str) -> None:
        self.metrics.refused_requests.add(1, reason)
        if self.log_limiter.try_acquire_line(WARNING, "request refused", 1, reason=reason):
            log(WARNING, "request refused", reason=reason, detail=detail)

    def record_store_failure(self, store: str, detail: str) -> None:
        self.metrics.store_errors.add(1, store)
        self.log_problem(ERROR, f"{store} storage failed", detail=detail)

    def record_console_skipped(self, finding_count: int) -> None:
        self.metrics.console_skipped.add(finding_count)
        self.log_problem(WARNING, "the console misses findings: its buffer is full, or it may not or cannot store them")

    def record_console_denied(self, address: str) -> None:
        self.log_problem(WARNING, "the console was given a wrong token", address=address)

    def register_pending_gauge(self, get_pending_count: Callable[[], int]) -> None:
        self.metrics.pending_notifications.readers[()] = get_pending_count

    def record_notified_findings(self, finding_count: int) -> None:
        self.metrics.notified_findings.add(finding_count, "sent")

    def record_notification_failure(self, detail: str) -> None:
        self.metrics.export_retries.add(1, "webhook")
        self.log_problem(WARNING, "a notification failed and will be retried", detail=detail)

    def log_warning_once(self, message: str) -> None:
        """Logs each distinct `message` once. It must come from a small set, since every message is retained."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log(WARNING, message)

    def log_problem(self, level: int, message: str, **fields: object) -> None:
        """Logs `message` at most once per window. For problems that can recur with every request."""
        if self.log_limiter.try_acquire_line(level, message, 1):
            log(level, message, **fields)

    def _count_flagged_call(self, flagged_call: FlaggedCall) -> None:
        metrics = self.metrics
        scan = flagged_call.scan
        for finding in scan.findings:
            metrics.count_event(
                finding.pattern_id, finding.severity, finding.source, flagged_call.project, finding.tool
            )
        metrics.omitted_events.add(scan.omitted_count)
        for allow_rule in scan.suppressed:
            metrics.suppressed_findings.add(1, allow_rule.pattern_id)
        if scan.incomplete:
            metrics.incomplete_scans.add(1, scan.incomplete)

    def _log_finding(self, record: FindingRecord) -> None:
        finding = record.finding
        level = WARNING if finding.severity.pages else INFO
        message = "finding revised" if record.is_revision else "finding"
        if self.log_limiter.try_acquire_finding_line(level, message, record):
            log(
                level,
                message,
                severity=finding.severity,
                pattern_id=finding.pattern_id,
                project=record.project,
                tool=finding.tool,
                source=finding.source,
                context=finding.context,
                outcome=finding.outcome,
                call_status=finding.call_status,
                encoding=finding.encoding,
                signature=finding.signature,
                snippet=finding.snippet,
                action=finding.action,
                run=record.run,
                user=record.user,
                pod=record.resource_attributes.get("k8s.pod.name"),
                host=record.resource_attributes.get("host.name"),
                call_time=format_timestamp(record.time_ns / 1e9) if record.time_ns else None,
                trace_id=record.trace_id,
                span_id=record.span_id,
                finding_id=finding.finding_id,
            )
