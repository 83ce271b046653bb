"""Turns a request's calls into the steps of their runs' timelines."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.correlation.run_cache import RunCache
from sandbox_escape.correlation.run_state import INITIAL_DIRECTORY, RunState
from sandbox_escape.correlation.secret_values import find_hints, find_secret_values
from sandbox_escape.correlation.tracked_event import TrackedEvent
from sandbox_escape.detector import Detector
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import CallStatus
from sandbox_escape.model.finding import Context
from sandbox_escape.model.ids import derive_id
from sandbox_escape.model.location import MAX_BYTES, create_location
from sandbox_escape.model.report import TimelineStep
from sandbox_escape.model.rule import CUSTOM_PREFIX
from sandbox_escape.model.scan import CallScan
from sandbox_escape.redaction.redact import redact_name
from sandbox_escape.regex import MatchError
from sandbox_escape.timeline.buffer import TimelineBuffer, TimelineEntry
from sandbox_escape.timeline.truncation import truncate_event

_MAX_ACTIONS, _MAX_ARGUMENTS, _BUDGET_SIZE = 8, 4, 20_000
_MAX_RETAINED_STEPS = 500_000  # The analyses of some hundreds of ordinary calls.
_LISTED_VERBS = (Verb.CONNECT, Verb.WRITE)


class TimelineBuilder:
    """For one request."""

    def __init__(self, buffer: TimelineBuffer, runs: RunCache, detector: Detector) -> None:
        self._buffer = buffer
        self._runs = runs
        self._detector = detector
        self._analyses: dict[TrackedEvent, CallAnalysis] = {}
        self._remaining_steps: float = _MAX_RETAINED_STEPS

    def retain_analysis(self, tracked: TrackedEvent, call: CallContext, scan: CallScan) -> None:
        """Saves analyzing a flagged call twice. An analysis takes memory in proportion to its steps."""
        if scan.has_medium_or_higher:
            budget = call.analysis.budget
            self._remaining_steps -= budget.initial_steps - budget.remaining_steps
            if self._remaining_steps > 0:
                self._analyses[tracked] = call.analysis

    def build_steps(self, scans: Mapping[TrackedEvent, CallScan]) -> Iterator[TimelineStep]:
        """Call it once the findings have their ids."""
        emitted: dict[TimelineEntry, None] = {}
        for tracked in sorted(filter(_belongs_in_timeline, scans), key=lambda tracked: tracked.event.start_time_ns):
            event, call = truncate_event(tracked.event), tracked.call
            if event.is_quotation and call.is_in_timeline:
                event = replace(event, arguments=())
            entry = TimelineEntry(event, call, (event.project, tracked.stated_run), self._analyses.pop(tracked, None))
            has_finding = scans[tracked].has_medium_or_higher
            if entries := self._buffer.add_entry(
                entry, is_first_record=not call.is_in_timeline, has_finding=has_finding
            ):
                emitted |= dict.fromkeys(entries)
            call.is_in_timeline = True
        for entry in emitted:
            with suppress(MatchError):  # The timeline then has a gap, which it shows.
                yield self._build_step(entry)

    def _build_step(self, entry: TimelineEntry) -> TimelineStep:
        known, (project, run_id) = entry.call, entry.run_key
        event = replace(entry.event, has_failed=entry.event.has_failed or known.has_failed, decision=known.decision)
        run = self._runs.get(event.run_key) or RunState()
        call = self._detector.create_context(event, run, Budget(_BUDGET_SIZE), Budget(_BUDGET_SIZE), INITIAL_DIRECTORY)
        if entry.analysis:
            call.analysis, entry.analysis = entry.analysis, None
        if len(known.record_ids) > 1 and (hints := find_hints(event)):  # Its arguments and result came separately.
            run.add_secret_values(find_secret_values(call, hints))
            self._runs.update(event.run_key, run, is_urgent=False)
        performed = [] if event.is_prompt else _list_performed_actions(call)
        line = _build_line(call, performed)
        listed = {action.format_description(): action for action in performed if action.verb in _LISTED_VERBS}
        descriptions = map(call.evidence_builder.describe_action, islice(listed.values(), _MAX_ACTIONS))
        entry.step_id = entry.step_id or derive_id(run_id.encode(errors="replace"), known.name or known.key).hex()
        status = None if event.is_prompt else call.status
        return TimelineStep(
            id=entry.step_id,
            project=project,
            run=redact_name(run_id),
            user=redact_name(event.user),
            time_ns=event.start_time_ns,
            segment_id=entry.segment_id,
            number=entry.number,
            tool=redact_name(event.tool),
            line=line,
            actions=tuple(dict.fromkeys(descriptions)),
            status=status,
            decision=call.refusal.by if status is CallStatus.REFUSED and call.refusal else known.decision,
            finding_ids=known.finding_ids,
            is_prompt=event.is_prompt,
            is_last=entry.is_last,
        )


def _belongs_in_timeline(tracked: TrackedEvent) -> bool:
    event, call = tracked.event, tracked.call
    if event.is_prompt:
        return bool(event.arguments)
    if event.is_placeholder and event.content_switch and not call.is_in_timeline:
        return False  # It has nothing that its call's other records lack.
    return bool(call.is_counted or call.finding_ids or event.is_intent)  # An intent may never get a result.


def _list_performed_actions(call: CallContext) -> list[Action]:
    actions = (action for action in call.analysis.actions if not action.is_guess and action.target != b"/dev/null")
    return [action for action in actions if call.usage_classifier.classify_action(action).context is Context.ACTION]


def _build_line(call: CallContext, performed: list[Action]) -> str:
    """Returns the call's command, or else its actions, or else its arguments. A file's content is left out."""
    builder = call.evidence_builder
    if call.analysis.command and not call.event.is_prompt:
        return builder.redact(call.analysis.command)
    if performed:
        return ", ".join(dict.fromkeys(map(builder.describe_action, performed[:3])))
    parts = []
    for argument in call.analysis.arguments[:_MAX_ARGUMENTS]:
        # As a snippet, so that a key can identify its value as a secret.
        value = builder.build_evidence(CUSTOM_PREFIX, create_location(argument, (0, 0), None)).snippet
        parts.append(f"{builder.redact(argument.keys[-1])}: {value}" if argument.keys else value)
    return ", ".join(parts)[:MAX_BYTES]
