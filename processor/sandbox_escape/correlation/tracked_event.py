"""An event with what correlation has learned about it."""

from dataclasses import dataclass

from sandbox_escape.correlation.deduplication import KnownCall
from sandbox_escape.correlation.keys import CorrelationKeys
from sandbox_escape.correlation.run_state import INITIAL_DIRECTORY
from sandbox_escape.correlation.working_directory import WorkingDirectoryState
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.finding import Finding
from sandbox_escape.model.inventory import ItemUse
from sandbox_escape.model.scan import CLEAN_SCAN, CallScan


@dataclass(slots=True, eq=False)
class TrackedEvent:
    event: ToolCallEvent  # With the run and the user that its ancestors name.
    keys: CorrelationKeys
    call: KnownCall
    stated_run: str  # As its own record has it. Ids are derived from it, so that they do not depend on batching.
    missing_ancestor_id: bytes = b""  # Of the nearest ancestor span that has not been seen.
    directory: WorkingDirectoryState | None = None  # The run's, before its scan. None if it cannot be replayed.
    next_directory: WorkingDirectoryState = INITIAL_DIRECTORY  # After its scan.
    permission_mode: str = ""  # The run's, at its first scan.
    scan: CallScan = CLEAN_SCAN
    reported: tuple[Finding, ...] = ()  # The findings that it was the first to report.
    item_use: ItemUse | None = None  # Likewise for items.
