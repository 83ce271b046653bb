"""Exponential backoff between retries."""

import random


class Backoff:
    """Doubles the delay up to `max_delay_seconds`. Jitter subtracts up to 25%, so a fleet does not retry in step."""

    def __init__(self, initial_delay_seconds: float, max_delay_seconds: float) -> None:
        self._initial_delay_seconds = self._next_delay_seconds = initial_delay_seconds
        self._max_delay_seconds = max_delay_seconds

    def get_next_delay(self) -> float:
        """Returns the seconds to wait after a failure, and doubles the next delay."""
        delay_seconds, self._next_delay_seconds = (
            self._next_delay_seconds,
            min(2 * self._next_delay_seconds, self._max_delay_seconds),
        )
        return delay_seconds * random.uniform(0.75, 1)

    def reset_delay(self) -> None:
        self._next_delay_seconds = self._initial_delay_seconds
