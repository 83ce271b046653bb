"""Every metric, declared once. Counting is a dictionary update; scrapes and pushes read the values."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sandbox_escape.model.finding import Severity
from sandbox_escape.redaction.redact import redact_name

OTHER = "other"
MAX_PROJECTS = 200  # The same number again is reserved for the projects of high and critical findings.
# High and critical findings have half of the series of `events`, and other findings the other half.
# As a half reaches each limit, its new series have OTHER for the tool, then the project, then the pattern.
MAX_SERIES_WITH_TOOL = 400
MAX_SERIES_WITH_PROJECT = 800
MAX_SERIES_WITH_PATTERN = 995

Labels = tuple[str, ...]


@dataclass(slots=True)
class Metric:
    name: str
    description: str
    labels: Labels = ()
    is_counter: bool = True
    values: dict[Labels, float] = field(default_factory=dict)
    readers: dict[Labels, Callable[[], float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.labels:
            self.values[()] = 0

    @property
    def prometheus_name(self) -> str:
        suffix = "_total" if self.is_counter else ""
        return f"sandbox_escape_{self.name}{suffix}"

    def add(self, amount: float = 1, *labels: str) -> None:
        self.values[labels] = self.values.get(labels, 0) + amount

    def set(self, value: float) -> None:
        self.values[()] = value

    def read_values(self) -> dict[Labels, float]:
        return self.values.copy() | {labels: read_value() for labels, read_value in self.readers.copy().items()}


def _create_gauge(name: str, description: str, labels: Labels = ()) -> Metric:
    return Metric(name, description, labels, is_counter=False)


class Metrics:
    def __init__(self) -> None:
        self.events = Metric(
            "events",
            "Findings, each once, those past the cap of 20 included",
            ("pattern_id", "severity", "source", "project", "tool"),
        )
        self.omitted_events = Metric("omitted_events", "Findings that the cap of 20 kept off their span")
        self.suppressed_findings = Metric("suppressed", "Findings that an allow entry suppressed", ("pattern_id",))
        self.tool_calls = Metric(
            "tool_calls", "Tool calls by state: scanned, without_content or failed", ("project", "state")
        )
        self.incomplete_scans = Metric("incomplete_scans", "Spans marked incomplete", ("reason",))
        self.boundary_unresolved = Metric(
            "boundary_unresolved",
            "Tool calls that a boundary could not wholly judge, for want of a target or of the workspace",
            ("project", "reason"),
        )
        self.forged_items = Metric(
            "forged", "Spans, log records, scopes and resources cleared of sandbox_escape.* data"
        )
        self.early_evictions = Metric("forgotten_early", "Entries that a full memory had to let go early", ("memory",))
        self.scan_seconds = Metric("scan_seconds", "Time spent decoding and scanning requests")

        self.spans_received = Metric("spans_received", "Spans acknowledged to their sender")
        self.spans_forwarded = Metric("spans_forwarded", "Spans that the backend accepted")
        self.spans_refused = Metric("spans_refused", "Spans that their sender was asked to send again", ("reason",))
        self.spans_dropped = Metric("spans_dropped", "Acknowledged spans that were not delivered", ("reason",))
        self.spans_truncated = Metric("spans_shortened", "Spans delivered with values cut to fit the backend")
        self.passthrough = Metric(
            "passthrough",
            "Log records and metrics by state: received, forwarded, refused or dropped",
            ("signal", "state"),
        )
        self.refused_requests = Metric("requests_refused", "Requests answered with an error", ("reason",))
        self.export_retries = Metric("export_retries", "Export requests that failed and will be repeated", ("signal",))
        self.export_repairs = Metric(
            "export_repairs", "Export requests delivered with invalid UTF-8 replaced", ("signal",)
        )
        self.store_errors = Metric("store_errors", "Failed reads and writes of each store", ("store",))
        self.queue_bytes = _create_gauge("queue_bytes", "Bytes waiting or in flight", ("signal",))
        self.queue_capacity = _create_gauge("queue_capacity_bytes", "The most that the queue holds", ("signal",))

        self.rule_reloads = Metric("rule_reloads", "Reloads of the rules files: ok or failed", ("result",))
        self.rules_stale = _create_gauge("rules_stale", "1 while the last edit of the rules files is not active")
        self.rules = _create_gauge("rules", "Active patterns")
        self.expired_allow_entries = _create_gauge("expired_allow_entries", "Allow entries past their expiry")
        self.console_skipped = Metric("console_skipped", "Findings that the console could not record")
        self.finding_records = Metric("finding_records", "Records for --findings-export: made or forwarded", ("state",))
        self.records_dropped = Metric("finding_records_dropped", "Finding records that were not delivered", ("reason",))
        self.notified_findings = Metric(
            "notified_findings", "Findings that the webhook has accepted, with the state sent", ("state",)
        )
        self.pending_notifications = _create_gauge(
            "notifications_waiting", "Findings that the webhook has yet to be told of"
        )
        self.fleet_pending_findings = _create_gauge(
            "fleet_findings_waiting", "Findings that the fleet console has yet to acknowledge"
        )
        self.fleet_dropped = Metric(
            "fleet_findings_dropped",
            "Findings that the fleet console misses: outbox_full, outside_limits or unreadable",
            ("reason",),
        )
        self.fleet_failures = Metric("fleet_report_failures", "Reports that the fleet console did not acknowledge")
        self.fleet_rules_stale = _create_gauge(
            "fleet_rules_stale", "1 while the fleet console's latest rules are refused"
        )
        self.start_time = _create_gauge("start_time_seconds", "When this process started, in Unix time")

        self._projects: set[str] = set()
        self._alertable_projects: set[str] = set()
        self._event_series_counts: Counter[bool] = Counter()  # Keyed by whether the severity is high or critical.

    def list_metrics(self) -> Iterable[Metric]:
        return [metric for metric in vars(self).values() if isinstance(metric, Metric)]

    def get_project_label(self, project: str) -> str:
        project = redact_name(project)
        if project not in self._projects:
            if len(self._projects) >= MAX_PROJECTS:
                return OTHER
            self._projects.add(project)
        return project

    def count_event(self, pattern_id: str, severity: str, source: str, project: str, tool: str) -> None:
        """If a sender invents names, the `tool` and `project` labels become OTHER, but not the pattern or severity."""
        is_alertable = Severity(severity).pages
        base_labels = (pattern_id, severity, source)
        project = self._get_alertable_project_label(project) if is_alertable else self.get_project_label(project)
        candidates = (
            ((*base_labels, project, redact_name(tool)), MAX_SERIES_WITH_TOOL),
            ((*base_labels, project, OTHER), MAX_SERIES_WITH_PROJECT),
            # A sidecar has one project, and its alerts are routed by it.
            ((*base_labels, project if self._projects == {project} else OTHER, OTHER), MAX_SERIES_WITH_PATTERN),
        )
        series = self.events.values
        series_count = self._event_series_counts[is_alertable]
        fallback_labels = (OTHER, severity, source, OTHER, OTHER)
        labels = next(
            (labels for labels, limit in candidates if labels in series or series_count < limit), fallback_labels
        )
        if labels not in series:
            self._event_series_counts[is_alertable] += 1
        self.events.add(1, *labels)

    def _get_alertable_project_label(self, project: str) -> str:
        if (label := self.get_project_label(project)) != OTHER:
            return label
        project = redact_name(project)
        if len(self._alertable_projects) < MAX_PROJECTS:
            self._alertable_projects.add(project)
        return project if project in self._alertable_projects else OTHER
