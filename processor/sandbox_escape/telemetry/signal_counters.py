"""Counts one signal's items: each received item is forwarded, dropped or still queued."""

from logging import ERROR, INFO, WARNING

from sandbox_escape.telemetry.log import log
from sandbox_escape.telemetry.metrics import Metric
from sandbox_escape.telemetry.monitor import Monitor


class SignalCounters:
    def __init__(self, monitor: Monitor, signal: str) -> None:
        self._monitor = monitor
        self._metrics = monitor.metrics
        self._signal = signal
        self._is_traces = signal == "traces"
        self._has_logged_outage = self._has_logged_drops = False

    def record_received(self, item_count: int) -> None:
        self._count_items(self._metrics.spans_received, "received", item_count)

    def record_refused(self, item_count: int, reason: str) -> None:
        self._count_items(self._metrics.spans_refused, "refused", item_count, reason)

    def record_forwarded(self, item_count: int) -> None:
        self._count_items(self._metrics.spans_forwarded, "forwarded", item_count)
        if self._has_logged_outage:
            self._has_logged_outage = False
            log(INFO, "the backend accepts requests again", signal=self._signal)

    def record_dropped(self, item_count: int, reason: str, detail: str) -> None:
        self._count_items(self._metrics.spans_dropped, "dropped", item_count, reason)
        if self._is_traces:
            was_logged_at_startup = reason == "no_backend"
            if not was_logged_at_startup and self._monitor.log_limiter.try_acquire_line(
                ERROR, "spans dropped", reason=reason
            ):
                log(ERROR, "spans dropped", spans=item_count, reason=reason, detail=detail)
        elif not self._has_logged_drops:
            self._has_logged_drops = True
            log(WARNING, f"{self._signal} are being dropped; from now on they are only counted", detail=detail)

    def record_retry(self, detail: str) -> None:
        self._metrics.export_retries.add(1, self._signal)
        if self._monitor.log_limiter.try_acquire_line(
            WARNING, "export failed and will be retried", 1, signal=self._signal
        ):
            self._has_logged_outage = True
            log(WARNING, "export failed and will be retried", signal=self._signal, detail=detail)

    def record_truncation(self) -> None:
        self._metrics.spans_truncated.add()
        self._monitor.log_problem(WARNING, "a span was shortened to fit the backend")

    def record_repair(self) -> None:
        self._metrics.export_repairs.add(1, self._signal)
        self._monitor.log_problem(WARNING, "invalid UTF-8 was replaced for the backend", signal=self._signal)

    def record_backend_warning(self, detail: str) -> None:
        self._monitor.log_problem(WARNING, "the backend accepted a request with a warning", detail=detail)

    def record_store_failure(self, detail: str) -> None:
        self._monitor.record_store_failure("queue", detail)

    def _count_items(self, span_metric: Metric, state: str, item_count: int, *labels: str) -> None:
        if self._is_traces:
            span_metric.add(item_count, *labels)
        else:
            self._metrics.passthrough.add(item_count, self._signal, state)


class FindingRecordCounters(SignalCounters):
    """Counts the sidecar's own finding records. They have no sender, so they are never refused."""

    def __init__(self, monitor: Monitor, name: str) -> None:
        super().__init__(monitor, name)
        self._metrics.records_dropped.add(0, "queue_full")

    def record_received(self, item_count: int) -> None:
        self._metrics.finding_records.add(item_count, "made")

    def record_dropped(self, item_count: int, reason: str, detail: str) -> None:
        self._metrics.records_dropped.add(item_count, reason)
        if self._monitor.log_limiter.try_acquire_line(ERROR, "finding records dropped", 1, reason=reason):
            log(ERROR, "finding records dropped", records=item_count, reason=reason, detail=detail)

    def _count_items(self, span_metric: Metric, state: str, item_count: int, *labels: str) -> None:
        self._metrics.finding_records.add(item_count, state)
