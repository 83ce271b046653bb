"""Gives a call that arrives late the working directory of its own time."""

from collections.abc import Sequence

from msgspec.structs import replace

from sandbox_escape.correlation.run_state import RunState
from sandbox_escape.correlation.tracked_event import TrackedEvent


class DirectoryRewind:
    """Sets a run's directory back to before `later_events`, which were already scanned, and forward as they recur."""

    def __init__(self, run: RunState, later_events: Sequence[TrackedEvent]) -> None:
        self._latest = run.directory
        self._pending = {tracked: tracked.next_directory for tracked in later_events}
        first = min(later_events, key=lambda tracked: tracked.event.start_time_ns)
        run.directory = replace(first.directory or run.directory, workspace=run.directory.workspace)

    def is_pending(self, tracked: TrackedEvent) -> bool:
        return tracked in self._pending

    def advance_past(self, tracked: TrackedEvent, run: RunState) -> None:
        """After the last event, the latest directory applies again, unless a late call has changed it."""
        previous_result = self._pending.pop(tracked)
        is_unchanged = not self._pending and tracked.next_directory == previous_result
        run.directory = self._latest if is_unchanged else tracked.next_directory
