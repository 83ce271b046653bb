"""A bounded cache that counts the entries which it evicts early."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class GenerationalCache(Generic[K, V]):
    """Holds at least the last `capacity` entries, and about twice as many at most. It evicts a generation at a time.

    An eviction is early if it comes within `lifetime_seconds` of the generation's last use.
    """

    def __init__(self, capacity: int, lifetime_seconds: float, clock: Callable[[], float]) -> None:
        self.early_eviction_count = 0
        self._capacity = capacity
        self._lifetime_seconds = lifetime_seconds
        self._clock = clock
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}
        self._rotation_time = clock()

    def get(self, key: K) -> V | None:
        value = self._young.get(key)
        if value is None and (value := self._old.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def get_many(self, keys: Iterable[K]) -> list[V]:
        """Most keys are absent, and this finds that out without a function call for each."""
        young, old = self._young, self._old
        return [value for key in keys if (key in young or key in old) and (value := self.get(key)) is not None]

    def put(self, key: K, value: V) -> None:
        if len(self._young) >= self._capacity:
            self._rotate_generations()
        self._young[key] = value

    def put_many(self, entries: Mapping[K, V]) -> None:
        if len(self._young) + len(entries) > self._capacity:
            self._rotate_generations()
        self._young.update(entries)

    def _rotate_generations(self) -> None:
        now = self._clock()
        if now - self._rotation_time < self._lifetime_seconds:
            self.early_eviction_count += len(self._old)
        self._young, self._old, self._rotation_time = {}, self._young, now
