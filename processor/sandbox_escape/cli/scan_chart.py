"""Lays out findings over time as stacked bars, in a chart whose height is 100."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from sandbox_escape.model.finding import Severity

_MAX_BARS, _MIN_BARS = 60, 12
_HOURS_PER_UNIT = {"hour": 1, "day": 24, "week": 168, "30 days": 720, "year": 8760, "ten years": 87_600}
_MIN_SEGMENT_HEIGHT = 2  # Keeps one critical finding visible beside thousands of low ones.


class BarSegment(NamedTuple):
    severity: Severity
    top: float
    height: float
    finding_count: int


class Bar(NamedTuple):
    index_in_chart: int
    label: str
    segments: list[BarSegment]


class Chart(NamedTuple):
    unit: str
    max_total: int
    bars: list[Bar]


def build_chart(counts_by_hour: Mapping[tuple[int, Severity], int], first_hour: int, last_hour: int) -> Chart:
    """`first_hour`, `last_hour` and the hours in `counts_by_hour` are counted from the Unix epoch."""
    unit = _select_unit(first_hour, last_hour)
    bucket_hours = _HOURS_PER_UNIT[unit]
    counts: Counter[tuple[int, Severity]] = Counter()
    bucket_totals: Counter[int] = Counter()
    for (hour, severity), count in counts_by_hour.items():
        counts[hour // bucket_hours, severity] += count
        bucket_totals[hour // bucket_hours] += count
    max_total = max(bucket_totals.values())
    last_bucket = last_hour // bucket_hours
    first_bucket = min(first_hour // bucket_hours, last_bucket - _MIN_BARS + 1)
    label_format = "%Y-%m-%d %H:00" if bucket_hours == 1 else "%Y-%m-%d"

    bars = []
    for index, bucket in enumerate(range(first_bucket, last_bucket + 1)):
        top = 100.0
        segments = []
        for severity in reversed(Severity):
            if count := counts[bucket, severity]:
                height = round(max(count / max_total * (100 - 3 * _MIN_SEGMENT_HEIGHT), _MIN_SEGMENT_HEIGHT), 1)
                top = round(top - height, 1)
                segments.append(BarSegment(severity, top, height, count))
        start_time = datetime.fromtimestamp(bucket * bucket_hours * 3600, UTC)
        bars.append(Bar(index, start_time.strftime(label_format), segments))
    return Chart(unit, max_total, bars)


def _select_unit(first_hour: int, last_hour: int) -> str:
    for unit, bucket_hours in _HOURS_PER_UNIT.items():
        if last_hour // bucket_hours - first_hour // bucket_hours < _MAX_BARS:
            return unit
    return "ten years"
