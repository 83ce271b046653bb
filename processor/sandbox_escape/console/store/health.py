"""Tracks whether the store accepts writes, from the results of recent writes."""

from dataclasses import dataclass

_RECOVERY_SECONDS = 10  # A full disk still accepts an occasional small write between failures.


@dataclass(slots=True)
class StoreHealth:
    fault: str = ""
    last_failure_time: float = 0
    last_write_time: float = 0

    def record_failure(self, cause: str, now: float) -> None:
        self.fault, self.last_failure_time = cause, now

    def record_success(self, now: float) -> None:
        self.last_write_time = now
        if now - self.last_failure_time > _RECOVERY_SECONDS:
            self.fault = ""
