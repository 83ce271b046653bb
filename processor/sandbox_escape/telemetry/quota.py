"""Divides a window's log lines among high and critical findings, so that decoys exhaust only their own quota."""

from collections import Counter, defaultdict

from sandbox_escape.model.report import FindingRecord

LINES_PER_RUN = 100
SHARED_LINES = 500
RESERVED_LINES = 200  # The size of each reserved pool: for the first line of a project, of a run and of a signature.

_Key = tuple[str, ...]


class AlertableLogQuota:
    """Each pattern and severity has its own quota. Only logged findings are tracked, which bounds memory use."""

    def __init__(self) -> None:
        self._line_counts: defaultdict[_Key, Counter[_Key]] = defaultdict(Counter)
        self._pool_usage: Counter[tuple[_Key, int]] = Counter()

    def try_acquire_line(self, record: FindingRecord) -> bool:
        finding = record.finding
        quota_key = (finding.pattern_id, finding.severity)
        project_key = (record.project,)
        run_key = (record.project, record.run)
        signature_key = (*run_key, finding.signature)
        line_counts = self._line_counts[quota_key]
        pools = (
            (line_counts[run_key] < LINES_PER_RUN, SHARED_LINES),
            (not line_counts[project_key], RESERVED_LINES),
            (not line_counts[run_key], RESERVED_LINES),
            (not line_counts[signature_key], RESERVED_LINES),
        )
        for pool_index, (is_eligible, pool_size) in enumerate(pools):
            if is_eligible and self._pool_usage[quota_key, pool_index] < pool_size:
                self._pool_usage[quota_key, pool_index] += 1
                line_counts.update((project_key, run_key, signature_key))
                return True
        return False

    def clear(self) -> None:
        self._line_counts.clear()
        self._pool_usage.clear()
