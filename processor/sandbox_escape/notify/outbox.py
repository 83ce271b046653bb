"""Schedules notifications: a group's first finding immediately, then digests. No I/O: the caller passes `now`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sandbox_escape.model.report import FindingRecord

MAX_GROUPS = 1000
MAX_RUNS = 1000  # Pending runs that are listed individually, plus one per group. Further runs are only counted.
# After this many rejections a group is deferred, so that a message that is never accepted does not block others.
_REJECTIONS_TO_DEFER = 3
DEFERRED_RETRY_SECONDS = 15
_OVERFLOW_RUN_KEY = ""

GroupKey = tuple[str | None, str]  # A project and a pattern.


class RunSummary(NamedTuple):
    example: FindingRecord
    finding_count: int  # 0 if the only update is that the run's user became known.
    run_key: str  # Empty for the aggregate of the runs beyond the limit.


@dataclass(frozen=True, slots=True)
class Notification:
    example: FindingRecord  # The first finding of the highest severity.
    count: int
    is_digest: bool
    is_cross_project: bool
    key: GroupKey = (None, "")
    runs: tuple[RunSummary, ...] = ()  # The run of `example` comes first. Their finding counts add up to `count`.
    remaining_run_count: int = 0  # Runs that are deferred to the next digest.

    def limit_runs(self, max_runs: int) -> "Notification":
        if len(self.runs) <= max_runs:
            return self
        count = sum(run_summary.finding_count for run_summary in self.runs[:max_runs])
        omitted_count = len(self.runs) - max_runs
        return replace(
            self, count=count, runs=self.runs[:max_runs], remaining_run_count=self.remaining_run_count + omitted_count
        )


@dataclass(slots=True)
class PendingRun:
    example: FindingRecord
    count: int = 0
    later_example: FindingRecord | None = None  # From the findings added since the last notification was built.


@dataclass(slots=True)
class Group:
    key: GroupKey
    due_time: float
    runs: dict[str, PendingRun] = field(default_factory=dict)  # The oldest first.
    sent_rank: int = -1  # The rank of the highest severity that the webhook has accepted.
    rejection_count: int = 0

    @property
    def count(self) -> int:
        return sum(pending_run.count for pending_run in self.runs.values())

    @property
    def is_deferred(self) -> bool:
        return self.rejection_count >= _REJECTIONS_TO_DEFER

    @property
    def rank(self) -> int:
        return max((_get_severity_rank(pending_run.example) for pending_run in self.runs.values()), default=-1)


class Outbox:
    """Holds a count and an example for each run of each group. Its size stays bounded during a flood or an outage."""

    def __init__(self, digest_seconds: float, groups: Sequence[Group] = ()) -> None:
        self._digest_seconds = digest_seconds
        self.groups = {group.key: group for group in groups}
        self._run_count = sum(len(group.runs) for group in groups)

    @property
    def pending_count(self) -> int:
        return sum(group.count for group in self.groups.values())

    def add_record(self, record: FindingRecord, now: float) -> GroupKey:
        """Returns the key of the group that changed."""
        group = self._get_or_create_group(record, now)
        rank = _get_severity_rank(record)
        # Neither a high-severity decoy nor a finding that the webhook rejects may delay a critical finding.
        if rank > group.sent_rank and rank > group.rank:
            group.due_time = min(group.due_time, now)
        run_key, pending_run = self._get_or_create_run(group, record, record.run or record.trace_id)
        if group.rejection_count and rank >= group.rank:  # The old example may have caused the rejection.
            pending_run.example = record
            group.due_time = min(group.due_time, now)
            group.runs = {run_key: pending_run} | group.runs
        pending_run.count += 1
        pending_run.example = _select_more_severe(pending_run.example, record)
        pending_run.later_example = _select_more_severe(pending_run.later_example, record)
        return group.key

    def add_user(self, record: FindingRecord, now: float) -> GroupKey:
        """Sets the user of a finding that was added earlier. If it was already sent, a digest lists its run again."""
        group = self._get_or_create_group(record, now)
        is_keyed_by_trace = _build_run_key(record, record.trace_id) in group.runs
        run_id = record.trace_id if is_keyed_by_trace else record.run
        run_key, pending_run = self._get_or_create_run(group, record, run_id)
        example = pending_run.example
        if example.user and (example.run, example.user) != (record.run, record.user):
            # That key belongs to another user who shares the trace or the run.
            run_key, pending_run = self._get_or_create_run(group, record, ascii((record.run, record.user)))
        if run_key != _OVERFLOW_RUN_KEY and not pending_run.example.user:
            pending_run.example = replace(pending_run.example, run=record.run, user=record.user)
            pending_run.later_example = pending_run.example
        return group.key

    def list_due_notifications(
        self, now: float, max_count: int, *, ignore_due_time: bool = False
    ) -> list[Notification]:
        """Returns the next notifications, most severe first. Their findings stay pending until marked as sent."""
        self.evict_idle_groups(now)
        due_groups = [
            group for group in self.groups.values() if group.runs and (ignore_due_time or group.due_time <= now)
        ]
        due_groups.sort(key=lambda group: (group.is_deferred, -group.rank, group.due_time))
        if due_groups and due_groups[0].rejection_count:
            # A rejected group is sent alone, since it may be the reason why the others were rejected.
            return [_build_notification(due_groups[0]).limit_runs(1)]
        return list(map(_build_notification, [group for group in due_groups if not group.rejection_count][:max_count]))

    def mark_sent(self, notifications: Sequence[Notification], now: float) -> None:
        if any(self.groups[notification.key].is_deferred for notification in notifications):
            self.retry_rejected_groups(now)  # The webhook was at fault, and has recovered.
        for notification in notifications:
            group = self._remove_sent_findings(notification)
            group.sent_rank = max(group.sent_rank, _get_severity_rank(notification.example))
            group.due_time = now if group.rank > group.sent_rank else now + self._digest_seconds

    def mark_rejected(self, notifications: Sequence[Notification], now: float) -> None:
        for notification in notifications:
            group = self.groups[notification.key]
            group.rejection_count += 1
            if group.is_deferred:  # All deferred groups become due together, so the most severe is retried first.
                group.due_time = (now // DEFERRED_RETRY_SECONDS + 1) * DEFERRED_RETRY_SECONDS

    def retry_rejected_groups(self, now: float) -> None:
        for group in self.groups.values():
            if group.rejection_count:
                group.rejection_count = 0
                group.due_time = min(group.due_time, now)

    def evict_idle_groups(self, now: float) -> None:
        self.groups = {key: group for key, group in self.groups.items() if not _is_idle(group, now)}

    def _get_or_create_group(self, record: FindingRecord, now: float) -> Group:
        key: GroupKey = (record.project, record.finding.pattern_id)
        if key not in self.groups and len(self.groups) >= MAX_GROUPS:
            # Senders invent projects, but not patterns. The second bound is for a fleet's custom rules.
            key = (None, record.finding.pattern_id)
            if key not in self.groups and len(self.groups) >= 2 * MAX_GROUPS:
                key = (None, "")
        if key not in self.groups or _is_idle(self.groups[key], now):
            self.groups[key] = Group(key, now)
        return self.groups[key]

    def _get_or_create_run(self, group: Group, record: FindingRecord, run_id: str) -> tuple[str, PendingRun]:
        run_key = _build_run_key(record, run_id)
        has_capacity = self._run_count < MAX_RUNS and len(group.runs) < MAX_RUNS // 4
        if not has_capacity and group.runs and run_key not in group.runs:
            run_key = _OVERFLOW_RUN_KEY
        if run_key not in group.runs:
            self._run_count += 1
        return run_key, group.runs.setdefault(run_key, PendingRun(record))

    def _remove_sent_findings(self, notification: Notification) -> Group:
        group = self.groups[notification.key]
        group.rejection_count = 0
        for _, sent_count, run_key in notification.runs:
            pending_run = group.runs.pop(run_key)
            remaining_count = pending_run.count - sent_count
            if remaining_count or pending_run.later_example:  # Requeued behind the runs that have not been listed yet.
                group.runs[run_key] = PendingRun(pending_run.later_example or pending_run.example, remaining_count)
            else:
                self._run_count -= 1
        return group


def _build_notification(group: Group) -> Notification:
    for pending_run in group.runs.values():
        pending_run.later_example = None
    summaries = [
        RunSummary(pending_run.example, pending_run.count, run_key) for run_key, pending_run in group.runs.items()
    ]
    most_severe = max(summaries, key=lambda summary: (summary.finding_count > 0, _get_severity_rank(summary.example)))
    runs = (most_severe, *(summary for summary in summaries if summary is not most_severe))
    return Notification(
        example=most_severe.example,
        count=group.count,
        is_digest=group.rank <= group.sent_rank,
        is_cross_project=group.key[0] is None,
        key=group.key,
        runs=runs,
    )


def _build_run_key(record: FindingRecord, run_id: str) -> str:
    return ascii((record.project, run_id))


def _is_idle(group: Group, now: float) -> bool:
    """True if `group` has no pending run when its digest is due. Its next finding then starts a new group."""
    return not group.runs and group.due_time <= now


def _get_severity_rank(record: FindingRecord) -> int:
    return record.finding.severity.rank


def _select_more_severe(first: FindingRecord | None, second: FindingRecord) -> FindingRecord:
    return first if first and _get_severity_rank(first) >= _get_severity_rank(second) else second
