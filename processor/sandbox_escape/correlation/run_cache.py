"""The states of the most recently active runs."""

import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from enum import IntEnum
from threading import Lock
from typing import NamedTuple

from sandbox_escape.correlation.run_state import INITIAL_DIRECTORY, RunState, deserialize_run_state
from sandbox_escape.model.event import RunKey

MAX_RUNS = 1000  # In each tier but DIRECTORY.
ACTIVE_SECONDS = 3600  # A run that is evicted sooner after its last call counts as evicted early.
_DIRECTORY_TIER_MULTIPLIER = 10  # Nearly every run has a directory, and that takes little memory.


class _Tier(IntEnum):
    """The most valuable part of a state. Each tier has its own capacity, so a run evicts only runs like itself."""

    DIRECTORY = 0
    FILES_OR_SECRETS = 1
    EVIDENCE = 2


_DIRECTORY, _FILES_OR_SECRETS, _EVIDENCE = _Tier  # Looking up an enum's member is slow enough to show in a profile.


class _Entry(NamedTuple):
    state: RunState
    tier: _Tier
    last_use: float


class RunCache:
    """Thread-safe. It holds a state from `get_or_create` only after `update`, and only if it is not empty."""

    def __init__(self, capacity: int = MAX_RUNS, clock: Callable[[], float] = time.monotonic) -> None:
        self.early_eviction_count = 0
        self.has_urgent_changes = False  # A state's `revision` has increased since `take_changes`.
        self._clock = clock
        self._lock = Lock()
        self._entries: dict[RunKey, _Entry] = {}
        self._keys_by_tier = [OrderedDict[RunKey, None]() for _ in _Tier]  # The least recently used first.
        self._capacities = [capacity * (_DIRECTORY_TIER_MULTIPLIER if tier is _Tier.DIRECTORY else 1) for tier in _Tier]
        self._changed_keys: set[RunKey] | None = None  # None without a store.

    def get(self, key: RunKey) -> RunState | None:
        entry = self._entries.get(key)
        return entry and entry.state

    def get_or_create(self, key: RunKey) -> RunState:
        entry = self._entries.get(key)
        return entry.state if entry else RunState()

    def update(self, key: RunKey, state: RunState, *, is_urgent: bool) -> None:
        if key not in self._entries and _get_tier(state) is None:
            return
        while True:
            with self._lock:
                current = self.get(key) or state
                if current is state:
                    self.early_eviction_count += state.eviction_count
                    state.eviction_count = 0
                    self.has_urgent_changes |= is_urgent
                    self._insert(key, state)
                    return
            current.merge(state)  # Another thread has created a state for the same run.
            state = current

    def merge(self, source_key: RunKey, target_key: RunKey) -> None:
        """The source keeps its own copy, since more of its calls may come."""
        if source := self.get(source_key):
            target = self.get_or_create(target_key)
            target.merge(deserialize_run_state(source.serialize()))
            self.update(target_key, target, is_urgent=source.evidence_count > 0)

    def restore_states(self, states: Mapping[RunKey, RunState]) -> None:
        """Adds stored states, the least recently used first, and begins to track changes for `take_changes`."""
        with self._lock:
            for key, state in states.items():
                self._insert(key, state)
            self._changed_keys = {key for key, state in states.items() if self.get(key) is not state}

    def take_changes(self) -> dict[RunKey, RunState | None]:
        """Returns the states that may have changed since the last call, with None for those that were evicted."""
        with self._lock:
            keys, self._changed_keys = self._changed_keys or set(), set()
            self.has_urgent_changes = False
            return {key: self.get(key) for key in keys}

    def _insert(self, key: RunKey, state: RunState) -> None:
        if previous := self._entries.get(key):
            del self._keys_by_tier[previous.tier][key]
        if self._changed_keys is not None:
            self._changed_keys.add(key)
        if (tier := _get_tier(state)) is None:
            self._entries.pop(key, None)
            return
        self._entries[key] = _Entry(state, tier, self._clock())
        keys = self._keys_by_tier[tier]
        keys[key] = None
        if len(keys) > self._capacities[tier]:
            self._evict(next(iter(keys)))

    def _evict(self, key: RunKey) -> None:
        """A state in a higher tier keeps its directory and its permission mode."""
        state, tier, last_use = self._entries[key]
        self.early_eviction_count += self._clock() - last_use < ACTIVE_SECONDS
        remainder = RunState(
            state.directory, has_lost_evidence=tier is _EVIDENCE, permission_mode=state.permission_mode
        )
        self._insert(key, RunState() if tier is _DIRECTORY else remainder)


def _get_tier(state: RunState) -> _Tier | None:
    """Returns None for an empty state."""
    if state.evidence_count:
        return _EVIDENCE
    if (
        state.written_files.versions
        or state.definitions
        or state.secret_values.length_by_hash
        or state.script_items.items_by_path
    ):
        return _FILES_OR_SECRETS
    has_content = state.has_lost_evidence or state.permission_mode or state.directory != INITIAL_DIRECTORY
    return _DIRECTORY if has_content else None
