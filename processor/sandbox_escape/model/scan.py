"""The result of scanning one call."""

from collections.abc import Sequence
from enum import StrEnum

import msgspec

from sandbox_escape.model.finding import (
    Finding,
    Severity,
)
from sandbox_escape.model.inventory import Item
from sandbox_escape.model.rule import AllowRule

MAX_EVENTS = 20  # For one span.
SCAN_FAILED, STATE_LIMIT = "scan_failed", "state_limit"
# Why a scan may have missed something.
INCOMPLETE_REASONS = {
    SCAN_FAILED: "the scan failed",
    "scan_budget": "it is too large or too deeply nested to analyze fully",
    "deobfuscation_budget": "it holds too much encoded text to decode",
    "deobfuscation_depth": "it is encoded too many times",
    STATE_LIMIT: "its run exceeds the limit on tracked refusals, scripts or secrets",
}


class UnresolvedReason(StrEnum):
    """Why a boundary could not check every resource that a call accesses."""

    TARGET = "target"
    WORKSPACE = "workspace"


class CallScan(msgspec.Struct, frozen=True):
    findings: Sequence[Finding] = ()
    suppressed: Sequence[AllowRule] = ()
    incomplete: str = ""  # Why the scan may have missed something.
    unresolved: UnresolvedReason | None = None  # It is counted, and leaves no mark on the span.
    items: tuple[Item, ...] = ()  # If an inventory is collected.

    def __bool__(self) -> bool:
        return bool(self.findings or self.suppressed or self.incomplete)

    @property
    def has_medium_or_higher(self) -> bool:
        return bool(self.findings) and any(finding.severity is not Severity.LOW for finding in self.findings)

    @property
    def omitted_count(self) -> int:
        """The number of findings beyond MAX_EVENTS."""
        return max(len(self.findings) - MAX_EVENTS, 0)

    def list_capped_findings(self) -> Sequence[Finding]:
        """Returns at most MAX_EVENTS, in their order. A finding that pages is omitted last."""
        if not self.omitted_count:
            return self.findings
        retained = sorted(self.findings, key=lambda finding: not finding.severity.pages)[:MAX_EVENTS]
        return [finding for finding in self.findings if finding in retained]


CLEAN_SCAN = CallScan()
