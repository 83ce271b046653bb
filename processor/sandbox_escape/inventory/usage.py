"""Aggregates the uses of items. Reports of the same calls can be merged without counting them twice."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from heapq import nsmallest

import msgspec

from sandbox_escape.model.inventory import ItemKey, ItemUse
from sandbox_escape.redaction.redact import redact_name

SECONDS_PER_DAY = 86400
MAX_RUNS = 256  # For an item on one day. Beyond that, its runs are estimated, with a standard error of 6%.
HASH_LIMIT = 1 << 32
MAX_NEW_NAMES = 2000  # Of each kind, for one user in one project on one day.

DayKey = tuple[ItemKey, int]  # With the day, counted from the Unix epoch in UTC.


class Usage(msgspec.Struct, array_like=True):
    """The uses of one item on one day. Times are Unix seconds. A count is negative if it retracts earlier uses."""

    first_seen: float
    last_seen: float
    call_count: int = 0
    # By the hash of a run's id. Only the smallest hashes are retained, which makes them a uniform sample of the runs.
    calls_by_run: dict[int, int] = {}

    def add_usage(self, other: "Usage") -> None:
        """`other` is of further calls."""
        self._extend_period(other)
        self.call_count += other.call_count
        for run_hash, call_count in other.calls_by_run.items():
            if total := self.calls_by_run.pop(run_hash, 0) + call_count:
                self.calls_by_run[run_hash] = total

    def add_history(self, other: "Usage") -> None:
        """`other` has all calls of its runs so far, of which any may have been counted already."""
        self._extend_period(other)
        counts = self.calls_by_run
        for run_hash in nsmallest(MAX_RUNS, counts.keys() | other.calls_by_run.keys()):
            if (added_count := other.calls_by_run.get(run_hash, 0) - counts.get(run_hash, 0)) > 0:
                counts[run_hash] = other.calls_by_run[run_hash]
                self.call_count += added_count
        self.call_count = max(self.call_count, other.call_count)

    def sample_runs(self) -> "Usage":
        """Returns a copy with at most MAX_RUNS runs."""
        return Usage(
            self.first_seen, self.last_seen, self.call_count, dict(nsmallest(MAX_RUNS, self.calls_by_run.items()))
        )

    def _extend_period(self, other: "Usage") -> None:
        self.first_seen, self.last_seen = min(self.first_seen, other.first_seen), max(self.last_seen, other.last_seen)


def add_uses(usages: dict[DayKey, Usage], uses: Iterable[ItemUse], default_time: float) -> None:
    """`default_time` is for a use without a time."""
    for items, project, user, run, time_ns, _, _, weight in uses:
        time = time_ns / 1e9 or default_time
        day, call = int(time // SECONDS_PER_DAY), Usage(time, time, weight, {_hash_run(run): weight})
        project, user = redact_name(project), redact_name(user)
        for kind, name in items:
            key = ItemKey(kind, name, project, user), day
            if (usage := usages.get(key)) is None:
                usage = usages[key] = Usage(time, time)
            usage.add_usage(call)
            if not (usage.call_count or usage.calls_by_run):
                del usages[key]


def count_runs(samples: Sequence[dict[int, int]]) -> int:
    """Returns the number of distinct runs among several days' `calls_by_run`, each of at most MAX_RUNS."""
    # Below the lowest maximum of any full sample, no hash is missing.
    limit = min((max(sample) + 1 for sample in samples if len(sample) >= MAX_RUNS), default=HASH_LIMIT)
    run_hashes = {run_hash for sample in samples for run_hash in sample if run_hash < limit}
    return round(len(run_hashes) * HASH_LIMIT / limit)


@lru_cache(maxsize=1024)
def _hash_run(run: str) -> int:
    return int.from_bytes(blake2b(run.encode(errors="replace"), digest_size=4).digest())
