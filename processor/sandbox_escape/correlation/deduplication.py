"""Remembers calls and findings, so that each counts once, however often and wherever it is recorded."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import NamedTuple

from sandbox_escape.correlation.generational_cache import GenerationalCache
from sandbox_escape.correlation.keys import TRANSCRIPT_KIND, CorrelationKeys
from sandbox_escape.findings.merging import merge_findings
from sandbox_escape.model.event import CallStatus, Decision, ToolCallEvent
from sandbox_escape.model.finding import Finding, Outcome
from sandbox_escape.model.ids import derive_id
from sandbox_escape.model.inventory import Item

CAPACITY = 10_000
LIFETIME_SECONDS = 600  # The Collector stops retrying a batch after five minutes.
_MAX_CALLS_PER_KEY, _MAX_FINDINGS_PER_CALL, _MAX_CARRIERS = 16, 100, 4


@dataclass(slots=True, eq=False)
class KnownCall:
    """What all records of one call have shown so far."""

    key: bytes  # The id of its first record.
    tool: str = ""
    call_id: str = ""
    name: bytes = b""  # Its findings' ids are derived from it.
    record_ids: dict[Hashable, bytes] = field(default_factory=dict)  # By kind.
    has_failed: bool = False
    decision: Decision | None = None
    finding_ids: tuple[str, ...] = ()
    items: tuple[Item, ...] = ()  # Those that have been reported.
    is_counted: bool = False
    is_in_timeline: bool = False

    @property
    def status(self) -> CallStatus | None:
        if self.decision and self.decision.is_refusal:
            return CallStatus.REFUSED
        return CallStatus.ERROR if self.has_failed else None


class _KnownFinding(NamedTuple):
    finding: Finding
    carrier_ids: tuple[bytes, ...]  # The records that were annotated with it. A resent one is annotated again.
    is_on_senders_span: bool  # Or on its child, rather than only on the span for a log record.


@dataclass(slots=True)
class FindingUpdates:
    """What one record adds to the known findings."""

    new: list[Finding] = field(default_factory=list)
    revised: list[Finding] = field(default_factory=list)  # Counted before, but now more severe or better known.
    annotated: list[Finding] = field(default_factory=list)  # Those that need a span event.


class Deduplicator:
    """Safe to share between threads. An eviction repeats a report rather than hides one."""

    def __init__(self, capacity: int = CAPACITY, clock: Callable[[], float] = time.monotonic) -> None:
        self._lock = Lock()
        self._calls = GenerationalCache[Hashable, tuple[KnownCall, ...]](capacity, LIFETIME_SECONDS, clock)
        self._findings = GenerationalCache[str, _KnownFinding](capacity, LIFETIME_SECONDS, clock)
        self._seen_keys = GenerationalCache[int, bool](capacity, LIFETIME_SECONDS, clock)

    @property
    def early_eviction_counts(self) -> dict[str, int]:
        return {"calls": self._calls.early_eviction_count, "findings": self._findings.early_eviction_count}

    def register_record(self, event: ToolCallEvent, keys: CorrelationKeys) -> KnownCall:
        """Returns the call that the record belongs to."""
        with self._lock:
            candidates = [call for calls in self._calls.get_many(keys.lookup_keys) for call in calls]
            call = _find_matching_call(candidates, keys) if candidates else None
            if call is None:
                name = derive_id(keys.name, keys.record_id) if keys.name and candidates else keys.name
                call = KnownCall(keys.record_id, keys.tool, keys.call_id, name)
            if keys.kind not in call.record_ids:
                call.record_ids[keys.kind] = keys.record_id
                for key in keys.index_keys:
                    if call not in (others := self._calls.get(key) or ()):
                        self._calls.put(key, (*others[1 - _MAX_CALLS_PER_KEY :], call))
            if not keys.is_ambiguous:
                call.has_failed |= event.has_failed
                if event.decision and not (call.decision and call.decision.is_refusal):
                    call.decision = event.decision
        return call

    def register_findings(
        self, call: KnownCall, findings: Sequence[Finding], record_id: bytes, *, is_senders_span: bool
    ) -> FindingUpdates:
        """`findings` have their ids. A record without any may still show that the call's earlier ones failed."""
        updates = FindingUpdates()
        with self._lock:
            ids = [finding.finding_id for finding in findings]
            earlier = self._findings.get_many(key for key in call.finding_ids if call.has_failed and key not in ids)
            for finding in (*findings, *(known.finding for known in earlier)):
                known = self._findings.get(finding.finding_id)
                merged = _add_call_outcome(merge_findings(known.finding, finding) if known else finding, call)
                if known is None or (merged.severity.pages and not known.finding.severity.pages):
                    updates.new.append(merged)
                elif replace(merged, call_status=known.finding.call_status) != known.finding:  # A status is no update.
                    updates.revised.append(merged)
                elif record_id not in known.carrier_ids:
                    is_first_real_span = is_senders_span and not known.is_on_senders_span and merged.finding_id in ids
                    if not is_first_real_span:
                        continue
                updates.annotated.append(merged)
                _, carrier_ids, was_on_senders_span = known or _KnownFinding(merged, (), is_on_senders_span=False)
                carrier_ids = tuple(dict.fromkeys((*carrier_ids[1 - _MAX_CARRIERS :], record_id)))
                self._findings.put(
                    merged.finding_id, _KnownFinding(merged, carrier_ids, was_on_senders_span or is_senders_span)
                )
            call.finding_ids = tuple(dict.fromkeys((*call.finding_ids, *ids)))[-_MAX_FINDINGS_PER_CALL:]
        return updates

    def register_upstream_findings(self, findings: Sequence[Finding]) -> None:
        """For findings that another instance has reported."""
        with self._lock:
            for finding in findings:
                self._findings.put(finding.finding_id, _KnownFinding(finding, (), is_on_senders_span=True))

    def get_latest_version(self, finding: Finding) -> Finding:
        with self._lock:
            known = self._findings.get(finding.finding_id)
        return known.finding if known else finding

    def reuse_finding_ids(self, call: KnownCall, findings: list[Finding]) -> list[Finding]:
        """A transcript and telemetry spell a call differently, so its findings may come with other ids."""
        if TRANSCRIPT_KIND not in call.record_ids or len(call.record_ids) < 2:
            return findings
        with self._lock:
            ids = {
                known.finding.pattern_id: known.finding.finding_id
                for known in self._findings.get_many(call.finding_ids)
            }
        return [replace(finding, finding_id=ids.get(finding.pattern_id, finding.finding_id)) for finding in findings]

    def mark_seen(self, *key: Hashable) -> bool:
        """Returns True only the first time."""
        with self._lock:
            was_seen = self._seen_keys.get(key_hash := hash(key))
            self._seen_keys.put(key_hash, True)
        return not was_seen

    def was_seen(self, *key: Hashable) -> bool:
        with self._lock:
            return bool(self._seen_keys.get(hash(key)))


def _add_call_outcome(finding: Finding, call: KnownCall) -> Finding:
    if call.status is None:
        return finding
    outcome = Outcome.FAILED if call.has_failed else Outcome.UNKNOWN
    return merge_findings(finding, replace(finding, outcome=outcome, call_status=call.status))


def _find_matching_call(calls: list[KnownCall], keys: CorrelationKeys) -> KnownCall | None:
    """Returns the call that already has this record, or else the first that has none of its kind."""

    def is_compatible(first: str, second: str) -> bool:
        return first == second or not (first and second)

    for call in calls:
        if call.record_ids.get(keys.kind) == keys.record_id:
            return call
    for call in calls:
        is_same = is_compatible(call.tool, keys.tool) and is_compatible(call.call_id, keys.call_id)
        if is_same and keys.kind not in call.record_ids:
            return call
    return None
