"""Compares one request's scans with what is known: what counts, what is new, and which record gets the events."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from sandbox_escape.correlation.annotations import Annotation
from sandbox_escape.correlation.deduplication import FindingUpdates
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.correlation.tracked_event import TrackedEvent
from sandbox_escape.detector import Detector
from sandbox_escape.model.event import RecordType, ToolCallEvent
from sandbox_escape.model.finding import Finding, Source
from sandbox_escape.model.ids import derive_id, get_trace_id
from sandbox_escape.model.inventory import ItemUse
from sandbox_escape.model.report import PERMISSION_MODE, CallState, FlaggedCall, Report, Sender, get_host
from sandbox_escape.model.rule import AllowRule
from sandbox_escape.model.scan import SCAN_FAILED, CallScan
from sandbox_escape.redaction.redact import redact_name

_HAS_CONTENT = "content"


class _Scanned(NamedTuple):
    tracked: TrackedEvent
    scan: CallScan
    is_late: bool = False


class BatchReconciler:
    """Nothing is decided before the whole request is added, so the order of its records does not matter."""

    def __init__(self, detector: Detector, state: CorrelationState, report: Report, default_user: str) -> None:
        self._detector = detector
        self._default_user = default_user
        self._deduplicator = state.deduplicator
        self._counts_senders = state.timeline is not None
        self._report = report
        self._scans_by_record: dict[object, list[_Scanned]] = defaultdict(list)
        self._projects_with_content: set[str] = set()
        self._without_content: list[TrackedEvent] = []

    def add_event(self, tracked: TrackedEvent) -> None:
        event, call, scan = tracked.event, tracked.call, tracked.scan
        if event.record.error_type:
            self._report.error_type, scan = event.record.error_type, CallScan(incomplete=SCAN_FAILED)
        if scan.incomplete == SCAN_FAILED:
            self._report.call_counts[event.project, CallState.FAILED] += 1
        elif event.is_counted and event.content_switch:
            self._without_content.append(tracked)
        elif event.is_counted:
            self._projects_with_content.add(event.project)
            if not call.is_counted:
                self._count_call(tracked, CallState.SCANNED)
                if scan.unresolved:
                    self._report.unresolved_counts[event.project, scan.unresolved] += 1
        if scan.items:
            self._report_items(tracked)
        if event.guessed_keys:
            self._report.guessed_keys.setdefault(event.project, event.guessed_keys)
        if scan or (event.has_failed and call.finding_ids and not tracked.keys.is_ambiguous):
            self._scans_by_record[event.record.index].append(_Scanned(tracked, scan))

    def add_late_scan(self, tracked: TrackedEvent, scan: CallScan) -> None:
        self._scans_by_record[tracked].append(_Scanned(tracked, scan, is_late=True))

    def revise_attribution(self, tracked: TrackedEvent) -> None:
        """Reports the event's findings and items again, with the run and the user that it has inherited."""
        if tracked.reported:
            findings = [self._deduplicator.get_latest_version(finding) for finding in tracked.reported]
            self._report.revised.append(_create_flagged_call(tracked, CallScan(findings)))
        if earlier_use := tracked.item_use:
            tracked.item_use = earlier_use._replace(user=tracked.event.user or earlier_use.user, run=tracked.event.run)
            self._report.item_uses += (earlier_use._replace(weight=-1), tracked.item_use)

    def reconcile(self) -> list[Annotation]:
        for project in self._projects_with_content:
            self._deduplicator.mark_seen(_HAS_CONTENT, project)
        for tracked in self._without_content:
            event = tracked.event
            is_redundant = event.is_placeholder and self._deduplicator.was_seen(_HAS_CONTENT, event.project)
            if not (tracked.call.is_counted or is_redundant):
                self._count_call(tracked, CallState.WITHOUT_CONTENT)
                self._report.content_switches.setdefault(event.project, event.content_switch)
        annotations = map(self._reconcile_record, sorted(self._scans_by_record.values(), key=_get_precedence))
        return [annotation for annotation in annotations if annotation.found or annotation.new]

    def _report_items(self, tracked: TrackedEvent) -> None:
        event, call, items = tracked.event, tracked.call, tracked.scan.items
        if call.items:
            known_items = set(call.items)
            items = tuple(item for item in items if item not in known_items)
        if items:
            call.items += items
            user, record = event.user or self._default_user, event.record
            tracked.item_use = ItemUse(
                items, event.project, user, event.run, event.start_time_ns, record.file, record.line
            )
            self._report.item_uses.append(tracked.item_use)

    def _count_call(self, tracked: TrackedEvent, state: CallState) -> None:
        event = tracked.event
        tracked.call.is_counted = True
        self._report.call_counts[event.project, state] += 1
        self._report.runs.add(event.run_key)
        if self._counts_senders:
            sender = Sender(event.project, event.user, get_host(event.record.resource_attributes))
            self._report.sender_counts[sender, state] += 1

    def _reconcile_record(self, scans: list[_Scanned]) -> Annotation:
        deduplicator = self._deduplicator
        found, suppressed, updates, new_incomplete = list[Finding](), list[AllowRule](), FindingUpdates(), ""
        for tracked, scan, is_late in scans:
            carrier_id = b"" if is_late else tracked.keys.record_id
            event, name = tracked.event, _assign_call_name(tracked, scan)
            findings = [_assign_id(finding, name, by_snippet=tracked.keys.is_ambiguous) for finding in scan.findings]
            found += (findings := deduplicator.reuse_finding_ids(tracked.call, findings))
            is_senders_span = event.record.type is not RecordType.LOG
            reportable = self._list_reportable_findings(event, findings)
            added = deduplicator.register_findings(
                tracked.call, reportable, carrier_id, is_senders_span=is_senders_span
            )
            tracked.reported += tuple(added.new)
            updates.new += added.new
            updates.revised += added.revised
            updates.annotated += added.annotated
            suppressed += (entry for entry in scan.suppressed if deduplicator.mark_seen(name, entry.pattern_id))
            if scan.incomplete and deduplicator.mark_seen(name):
                new_incomplete = new_incomplete or scan.incomplete
        first = scans[0]
        if new_scan := CallScan(updates.new, suppressed, new_incomplete):
            self._report.flagged.append(_create_flagged_call(first.tracked, new_scan))
        if updates.revised:
            self._report.revised.append(_create_flagged_call(first.tracked, CallScan(updates.revised)))
        incomplete = next((scanned.scan.incomplete for scanned in scans if scanned.scan.incomplete), "")
        found_scan = CallScan(self._detector.sort_findings(found), incomplete=incomplete)
        annotated_scan = CallScan(self._detector.sort_findings(updates.annotated), incomplete=incomplete)
        return Annotation(first.tracked.event, found_scan, annotated_scan, first.is_late)

    def _list_reportable_findings(self, event: ToolCallEvent, findings: list[Finding]) -> list[Finding]:
        """Leaves out what a trusted sidecar has reported, and of an intent what can wait for the outcome."""
        if ranks := event.record.upstream_ranks:
            upstream = [finding for finding in findings if ranks.get(finding.pattern_id, -1) >= finding.severity.rank]
            self._deduplicator.register_upstream_findings(upstream)
            findings = [finding for finding in findings if finding not in upstream]
        if event.is_intent:
            findings = [finding for finding in findings if finding.severity.pages]
        return list(map(self._deduplicator.get_latest_version, findings)) if event.is_quotation else findings


def _create_flagged_call(tracked: TrackedEvent, scan: CallScan) -> FlaggedCall:
    event = tracked.event
    attributes = event.record.resource_attributes
    if tracked.permission_mode:
        attributes = {**attributes, PERMISSION_MODE: redact_name(tracked.permission_mode)}
    return FlaggedCall(
        project=event.project,
        trace_id=get_trace_id(event.record, event.run).hex(),
        span_id=event.record.span_id.hex(),
        scan=scan,
        run=_get_shown_run(event, event.run),
        user=redact_name(event.user),
        time_ns=event.start_time_ns,
        resource_attributes=attributes,
        directory=event.directory,
        file=event.record.file,
        line=event.record.line,
    )


def _get_shown_run(event: ToolCallEvent, run: str) -> str:
    return redact_name(run) or get_trace_id(event.record, run).hex()


def _assign_call_name(tracked: TrackedEvent, scan: CallScan) -> bytes:
    """A call id alone is not unique unless its convention says so: some models number their calls anew in each turn."""
    event, keys, call = tracked.event, tracked.keys, tracked.call
    if keys.is_ambiguous:
        return keys.name
    if scan and not call.name:
        run = _get_shown_run(event, tracked.stated_run)
        call.name = derive_id(derive_id(run.encode(), event.call_id.encode()), keys.record_id)
    return call.name


def _assign_id(finding: Finding, call_name: bytes, *, by_snippet: bool) -> Finding:
    """The signature is part of the id, so that reusing a call's ids hides no other attempt."""
    text = finding.signature + finding.snippet if by_snippet else finding.signature
    return replace(finding, finding_id=derive_id(call_name, text.encode()).hex())


def _get_precedence(scans: list[_Scanned]) -> tuple[bool, bool]:
    """The record with both the arguments and the outcome comes first, and so gets a finding's event."""
    findings = (finding for scanned in scans for finding in scanned.scan.findings)
    events = (scanned.tracked.event for scanned in scans)
    has_arguments = any(finding.source is Source.ARGUMENTS for finding in findings)
    return not has_arguments, any(event.is_intent or event.is_quotation for event in events)
