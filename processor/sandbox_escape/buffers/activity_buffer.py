"""A bounded in-memory buffer of timeline steps and per-sender call counts that await delivery to a console."""

import time
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from sandbox_escape.model.report import CallState, Report, Sender, TimelineStep
from sandbox_escape.model.scope import fold_email_case
from sandbox_escape.redaction.redact import redact_name

MAX_BUFFERED_ENTRIES = (
    5000  # Limits steps and senders separately. The newest steps are dropped; their timeline shows the gap.
)


class Activity(NamedTuple):
    call_count: int = 0
    without_content_count: int = 0
    last_seen: float = 0


@dataclass(slots=True)
class ActivityBatch:
    steps: dict[str, TimelineStep] = field(default_factory=dict)
    senders: dict[Sender, Activity] = field(default_factory=dict)
    max_senders: float = MAX_BUFFERED_ENTRIES

    def __bool__(self) -> bool:
        return bool(self.steps or self.senders)

    def add_report(self, report: Report) -> None:
        for step in report.steps:
            self._store_step(step)
        for (sender, state), call_count in report.sender_counts.items():
            without_content_count = call_count if state is CallState.WITHOUT_CONTENT else 0
            activity = Activity(call_count, without_content_count, time.time())
            self.add_sender_activity(sender._replace(user=redact_name(sender.user)), activity)

    def add_sender_activity(self, sender: Sender, activity: Activity) -> None:
        sender = sender._replace(user=fold_email_case(sender.user))
        if sender in self.senders or len(self.senders) < self.max_senders:
            total = self.senders.get(sender, Activity())
            self.senders[sender] = Activity(
                total.call_count + activity.call_count,
                total.without_content_count + activity.without_content_count,
                max(total.last_seen, activity.last_seen),
            )

    def pop_batch(self, max_count: int) -> "ActivityBatch":
        """Removes and returns the oldest `max_count` steps and the oldest `max_count` senders."""
        return ActivityBatch(
            {step_id: self.steps.pop(step_id) for step_id in list(islice(self.steps, max_count))},
            {sender: self.senders.pop(sender) for sender in list(islice(self.senders, max_count))},
        )

    def restore_batch(self, batch: "ActivityBatch") -> None:
        """Restores `batch` after a failed delivery. A step that was emitted again meanwhile keeps its newer value."""
        for step in batch.steps.values():
            self._store_step(self.steps.get(step.id, step))
        for sender, activity in batch.senders.items():
            self.add_sender_activity(sender, activity)

    def _store_step(self, step: TimelineStep) -> None:
        if step.id in self.steps or len(self.steps) < MAX_BUFFERED_ENTRIES:
            self.steps[step.id] = step
