"""Limits the work that a scan may do beyond its linear passes over the text.

Work is counted in steps of about a microsecond, not timed, and each call has its own budget. A call's findings
therefore depend neither on timing nor on the other calls in the request.
"""

STEPS_PER_BYTE = 0.12
# A small call costs more for each byte than a large one.
_STEPS_PER_CALL, _STEPS_PER_INITIAL_BYTE, _INITIAL_BYTES = 4000, 2, 8000


class Budget:
    __slots__ = ("exhaustion_reason", "initial_steps", "remaining_steps", "size")

    def __init__(self, size: float, multiplier: float = 1) -> None:
        """`size` is the call's size in bytes. `multiplier` scales the extra steps for the first `_INITIAL_BYTES`."""
        self.size = size
        initial_byte_steps = multiplier * _STEPS_PER_INITIAL_BYTE * min(size, _INITIAL_BYTES)
        self.initial_steps = self.remaining_steps = _STEPS_PER_CALL + initial_byte_steps + STEPS_PER_BYTE * size
        self.exhaustion_reason = ""  # Reported as the reason for an incomplete scan.

    def spend(self, steps: float, reason: str = "scan_budget") -> bool:
        """Deducts `steps`. If fewer remain, deducts nothing, records `reason` and returns False."""
        if steps > self.remaining_steps:
            self.exhaustion_reason = self.exhaustion_reason or reason
            return False
        self.remaining_steps -= steps
        return True

    def mark_exhausted(self) -> bool:
        """Records that another limit ended the scan early. Always returns False."""
        self.exhaustion_reason = self.exhaustion_reason or "scan_budget"
        return False


def create_unlimited_budget() -> Budget:
    return Budget(float("inf"))
