"""Computes the earliest time of the next request to a backend, with exponential backoff after failures."""

from random import Random

from sandbox_escape.otlp.signals import Signal

# The minimum time between requests during a fault. Together, the three signals stay within 20 requests per second.
MIN_INTERVAL_SECONDS = {Signal.TRACES: 0.09, Signal.LOGS: 0.3, Signal.METRICS: 0.3}
BACKOFF_FACTOR = 1.25
MAX_BACKOFF_SECONDS = 1.0
MAX_SERVER_DELAY_SECONDS = 300
# One success does not end a fault, because a rate-limiting backend accepts some requests.
SUCCESSES_TO_RECOVER, SECONDS_TO_RECOVER = 16, 3


class RateLimiter:
    def __init__(self, signal: Signal, rng: Random) -> None:
        self.min_interval = MIN_INTERVAL_SECONDS[signal]
        self._rng = rng
        self._interval = 0.0  # Between requests; 0 while the backend is healthy.
        self._consecutive_successes = 0
        self._last_event_time = self._last_failure_time = self._retry_after_time = float("-inf")

    def get_next_send_time(self, *, is_urgent: bool = False) -> float:
        interval = min(self._interval, self.min_interval) if is_urgent else self._interval
        return max(self._last_event_time + interval, self._retry_after_time)

    def record_send(self, now: float) -> None:
        self._last_event_time = now

    def record_success(self, now: float) -> None:
        self._consecutive_successes += 1
        has_recovered = (
            self._consecutive_successes >= SUCCESSES_TO_RECOVER and now - self._last_failure_time >= SECONDS_TO_RECOVER
        )
        self._interval = 0 if has_recovered else min(self._interval, self.min_interval)

    def record_failure(self, now: float, retry_delay: float | None) -> None:
        self._consecutive_successes = 0
        self._last_event_time = self._last_failure_time = now
        jitter = self._rng.uniform(0.8, 1.2)
        self._interval = max(min(self._interval * BACKOFF_FACTOR, MAX_BACKOFF_SECONDS) * jitter, self.min_interval)
        if retry_delay:
            self._retry_after_time = max(self._retry_after_time, now + min(retry_delay, MAX_SERVER_DELAY_SECONDS))

    def reset_backoff(self) -> None:
        """Called after a drop: no request waits for the backend to recover, so backoff would only fill the queue."""
        self._interval = self.min_interval
