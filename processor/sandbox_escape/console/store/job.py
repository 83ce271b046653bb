"""A transaction that the event loop can cancel, which frees its worker thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sandbox_escape.database import DatabaseError


class Job:
    def __init__(self) -> None:
        self._interrupt: Callable[[], None] | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self._interrupt:
                self._interrupt()

    def raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise DatabaseError("the store transaction timed out and was cancelled")

    @contextmanager
    def register_interrupt(self, interrupt: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self.raise_if_cancelled()
            self._interrupt = interrupt
        try:
            yield
        finally:
            with self._lock:
                self._interrupt = None
