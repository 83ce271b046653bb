"""Scans one request's events in time order, each with its run's state.

Events from earlier requests are scanned again if this one brings what they depend on: an earlier call that adds
evidence to their run or changes its directory, or an ancestor span that names their run or user. That includes
requests which are scanned while this one is paused.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from sandbox_escape.correlation.ancestry import has_named_run
from sandbox_escape.correlation.annotations import Annotation
from sandbox_escape.correlation.batch_reconciler import BatchReconciler
from sandbox_escape.correlation.directory_rewind import DirectoryRewind
from sandbox_escape.correlation.keys import add_transcript_keys, compute_keys
from sandbox_escape.correlation.ordering import iterate_in_time_order
from sandbox_escape.correlation.recent_events import CAPACITY_BYTES, measure_event
from sandbox_escape.correlation.run_state import RunState
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.correlation.tracked_event import TrackedEvent
from sandbox_escape.detector import Detector
from sandbox_escape.model.event import Ancestor, RecordType, RunKey, ToolCallEvent
from sandbox_escape.model.report import Report
from sandbox_escape.model.scan import CLEAN_SCAN, SCAN_FAILED, CallScan
from sandbox_escape.timeline.builder import TimelineBuilder

_CAPACITY_MULTIPLIER_FOR_USERS = 8  # A root span, which may be the only one to name the user, arrives last.


class BatchOptions(NamedTuple):
    default_user: str  # For a call that names none.
    joins_transcripts: bool  # A call may come from both a transcript and telemetry.
    max_replayed_bytes: float  # It bounds the work that a backdated call can cause.
    since_ns: int = 0  # An earlier call is neither counted nor reported.


def scan_batch(
    events: Sequence[ToolCallEvent],
    spans: Mapping[bytes, Ancestor],
    detector: Detector,
    state: CorrelationState,
    report: Report,
    options: BatchOptions,
) -> list[Annotation]:
    """`spans` are all of the request's, as possible ancestors. Fills `report`, and returns what to write."""
    annotations = _BatchScanner(detector, state, report, options).scan_events(events, spans)
    while state.ancestry.has_ready_events:  # Another thread has received their ancestors meanwhile.
        annotations += _BatchScanner(detector, state, report, options).scan_events([], {})
    request_key = compute_keys(events[0]).record_id if events else next(iter(spans), b"")
    return state.late_annotations.add_resent(request_key, annotations)


class _BatchScanner:
    def __init__(self, detector: Detector, state: CorrelationState, report: Report, options: BatchOptions) -> None:
        self._detector = detector
        self._state = state
        self._report = report
        self._options = options
        self._reconciler = BatchReconciler(detector, state, report, options.default_user)
        self._timeline = None
        if state.timeline and detector.policy.shows_snippets:
            self._timeline = TimelineBuilder(state.timeline, state.runs, detector)
        self._changed_runs: set[RunKey] = set()  # Those that have gained evidence or a user.
        self._revisions: dict[RunKey, int] = {}  # Of each run, after the last of this request's calls in it.
        self._shared_runs: set[RunKey] = set()  # Those to which another request has added evidence meanwhile.
        self._late_scans: dict[TrackedEvent, CallScan] = {}
        self._remaining_replay_bytes = options.max_replayed_bytes

    def scan_events(self, events: Sequence[ToolCallEvent], spans: Mapping[bytes, Ancestor]) -> list[Annotation]:
        current = [self._track_event(event) for event in events]
        released = self._state.ancestry.add_spans(spans)
        self._scan_in_order(self._resolve_ancestors(released, current, spans), current)

        for tracked in current:
            self._reconciler.add_event(tracked)
        for tracked, scan in self._late_scans.items():
            self._reconciler.add_late_scan(tracked, scan)
        annotations = self._reconciler.reconcile()
        if self._timeline:
            scans = {tracked: tracked.scan for tracked in current} | self._late_scans
            self._report.steps += self._timeline.build_steps(scans)

        self._retain_events(list(dict.fromkeys([*released, *current, *self._late_scans])))
        return annotations

    def _track_event(self, event: ToolCallEvent) -> TrackedEvent:
        if 0 < event.start_time_ns < self._options.since_ns:
            event = replace(event, is_counted=False)
        keys = compute_keys(event)
        if self._options.joins_transcripts:
            keys = add_transcript_keys(keys, event)
        parent_id = b"" if event.record.type is RecordType.LOG else event.record.parent_span_id
        return TrackedEvent(event, keys, self._state.deduplicator.register_record(event, keys), event.run, parent_id)

    def _resolve_ancestors(
        self, waiting: list[TrackedEvent], current: list[TrackedEvent], spans: Mapping[bytes, Ancestor]
    ) -> list[TrackedEvent]:
        """Completes the runs and the users of all events. Returns those of `waiting` that have changed."""
        ancestry, runs = self._state.ancestry, self._state.runs
        renamed, merges = [], dict[tuple[RunKey, RunKey], None]()
        for tracked in waiting:
            before = tracked.event
            ancestry.inherit_names(tracked, spans)
            if tracked.event is before:
                continue
            renamed.append(tracked)
            self._reconciler.revise_attribution(tracked)
            self._remaining_replay_bytes += measure_event(tracked.event)  # This happens at most twice for an event.
            if tracked.event.run != before.run:
                merges[before.run_key, tracked.event.run_key] = None
            if tracked.event.user != before.user and self._detector.depends_on_user:
                self._changed_runs.add(tracked.event.run_key)
        for tracked in current:
            if tracked.missing_ancestor_id:
                ancestry.inherit_names(tracked, spans)
        for source_key, target_key in merges:
            source, target = runs.get(source_key), runs.get(target_key)
            if (source and source.evidence_count) or (target and target.evidence_count):
                self._changed_runs.add(target_key)
            runs.merge(source_key, target_key)
        return renamed

    def _list_later_events(self, events: list[TrackedEvent]) -> dict[RunKey, list[TrackedEvent]]:
        """Returns the events of earlier requests that started after one of `events` in the same run."""
        start_times: dict[RunKey, int] = {}
        for tracked in events:
            if time_ns := tracked.event.start_time_ns:
                run_key = tracked.event.run_key
                start_times[run_key] = min(time_ns, start_times.get(run_key, time_ns))
        list_later_events = self._state.recent_events.list_later_events
        return {
            run_key: later_events
            for run_key, time_ns in start_times.items()
            if (later_events := list_later_events(run_key, time_ns))
        }

    def _scan_in_order(self, renamed: list[TrackedEvent], current: list[TrackedEvent]) -> None:
        runs, later_by_run = self._state.runs, self._list_later_events([*renamed, *current])
        earlier = list(dict.fromkeys(chain(renamed, *later_by_run.values())))
        rewinds = {key: DirectoryRewind(runs.get_or_create(key), later) for key, later in later_by_run.items()}
        ordered = [*earlier, *current]
        for index in iterate_in_time_order([tracked.event for tracked in ordered]):
            self._state.before_call()
            tracked, is_current = ordered[index], index >= len(earlier)
            run_key = tracked.event.run_key
            run = runs.get_or_create(run_key)
            if self._revisions.setdefault(run_key, revision := run.revision) != revision:
                self._shared_runs.add(run_key)
            if not is_current or tracked.directory:
                self._replay_event(tracked, run, rewinds.get(run_key), is_current=is_current)
            elif not tracked.event.record.error_type:
                tracked.scan = self._scan_event(tracked, run, is_replay=False)
                if run.revision != revision:
                    self._changed_runs.add(run_key)
            self._revisions[run_key] = run.revision
            runs.update(run_key, run, is_urgent=run.revision != revision)
        self._replay_concurrent_events(ordered, len(earlier))

    def _replay_concurrent_events(self, scanned: list[TrackedEvent], earlier_count: int) -> None:
        """Another request may have added evidence for this one's events, or later events for this one's evidence."""
        runs = self._state.runs
        self._shared_runs |= {
            run_key
            for run_key, revision in self._revisions.items()
            if (run := runs.get(run_key)) and run.revision != revision
        }
        self._changed_runs |= self._shared_runs
        if not self._changed_runs:
            return
        changed = [tracked for tracked in scanned if tracked.event.run_key in self._changed_runs]
        known, current = set(changed), set(scanned[earlier_count:])
        pending = [tracked for tracked in changed if tracked.event.run_key in self._shared_runs]
        pending += (
            tracked for later in self._list_later_events(changed).values() for tracked in later if tracked not in known
        )
        for tracked in pending:
            self._state.before_call()
            run = runs.get_or_create(tracked.event.run_key)
            revision = run.revision
            self._replay_event(tracked, run, None, is_current=tracked in current)
            runs.update(tracked.event.run_key, run, is_urgent=run.revision != revision)

    def _replay_event(
        self, tracked: TrackedEvent, run: RunState, rewind: DirectoryRewind | None, *, is_current: bool
    ) -> None:
        """Scans `tracked` again if its run's evidence or its directory has changed, and keeps what is new."""
        rewind = rewind if rewind and rewind.is_pending(tracked) else None
        run_directory = run.directory
        is_outdated = (rewind and run_directory != tracked.directory) or tracked.event.run_key in self._changed_runs
        if is_outdated and not is_current:
            self._remaining_replay_bytes -= measure_event(tracked.event)
        if is_outdated and not (tracked.directory and (is_current or self._remaining_replay_bytes >= 0)):
            self._state.unchecked_call_count += not is_current
        elif is_outdated and tracked.directory:
            run.directory = run_directory if rewind else tracked.directory
            ranks = {finding.pattern_id: finding.severity.rank for finding in tracked.scan.findings}
            findings = self._scan_event(tracked, run, is_replay=True).findings
            run.directory = run_directory
            added = [finding for finding in findings if finding.severity.rank > ranks.get(finding.pattern_id, -1)]
            if added:
                tracked.scan = replace(
                    tracked.scan, findings=self._detector.sort_findings([*tracked.scan.findings, *added])
                )
            if added and not is_current:
                earlier = self._late_scans.get(tracked, CLEAN_SCAN)
                self._late_scans[tracked] = CallScan(self._detector.sort_findings([*earlier.findings, *added]))
        if rewind:
            rewind.advance_past(tracked, run)

    def _scan_event(self, tracked: TrackedEvent, run: RunState, *, is_replay: bool) -> CallScan:
        event, call = tracked.event, tracked.call
        tracked.directory = tracked.next_directory = run.directory
        if event.is_prompt:
            run.record_prompt(event.start_time_ns, event.prompts[0].text)
            return CLEAN_SCAN
        if not is_replay:
            tracked.permission_mode = run.permission_mode = event.permission_mode or run.permission_mode
        completed = replace(
            event,
            call_key=call.key,
            permission_mode=tracked.permission_mode,
            has_failed=event.has_failed or call.has_failed,
            decision=None if event.is_secondary else call.decision or event.decision,
            user=event.user or self._options.default_user,
        )
        observer = partial(self._timeline.retain_analysis, tracked) if self._timeline else self._state.observer
        is_context = 0 < event.start_time_ns < self._options.since_ns
        try:
            scan = self._detector.scan(
                completed, run, None if is_replay or is_context else observer, is_replay=is_replay
            )
        except Exception as error:  # Whatever went wrong, the span is forwarded, marked and counted.
            self._report.error_type, tracked.directory = type(error).__name__, None
            return CallScan(incomplete=SCAN_FAILED)
        tracked.next_directory = run.directory
        return CLEAN_SCAN if is_context else scan

    def _retain_events(self, events: list[TrackedEvent]) -> None:
        depends_on_user = self._detector.depends_on_user
        multiplier = _CAPACITY_MULTIPLIER_FOR_USERS if depends_on_user else 1
        waiting, replayable = [], []
        for tracked in events:
            event = tracked.event
            needs_user = tracked.reported or depends_on_user or (tracked.item_use and not event.user)
            if tracked.missing_ancestor_id and (needs_user or not has_named_run(event)):
                waiting.append(tracked)
                replayable.append(tracked)
            elif event.start_time_ns:
                tracked.missing_ancestor_id = b""
                replayable.append(tracked)
        self._state.recent_events.add_events(replayable, multiplier * CAPACITY_BYTES)
        if waiting:
            evicted = self._state.ancestry.add_waiting(waiting, multiplier)
            self._state.unchecked_call_count += sum(depends_on_user and not tracked.event.user for tracked in evicted)
