"""The structured log: one line per event, as text or JSON. Lines beyond the rate limit are only counted."""

import asyncio
import json
import logging
import sys
from collections import Counter
from datetime import UTC, datetime

from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.telemetry.quota import AlertableLogQuota
from sandbox_escape.text.printable import escape_unprintable

LINES_PER_WINDOW = 10
WINDOW_SECONDS = 10

_logger = logging.getLogger("sandbox_escape")

_LineKey = tuple[int, str, tuple[tuple[str, str], ...]]  # The level, the message and the labels.


def log(level: int, message: str, **fields: object) -> None:
    _logger.log(
        level, message, extra={"fields": {name: value for name, value in fields.items() if value not in ("", None)}}
    )


def format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class LogRateLimiter:
    """Allows a limited number of lines per message and labels in each window, then logs how many it suppressed."""

    def __init__(self, *, limits_only_low_findings: bool = False) -> None:
        self._limits_only_low_findings = limits_only_low_findings
        self._written_counts: Counter[_LineKey] = Counter()
        self._suppressed_counts: Counter[_LineKey] = Counter()
        self._alertable_quota = AlertableLogQuota()

    def try_acquire_line(self, level: int, message: str, limit: int = LINES_PER_WINDOW, **labels: str) -> bool:
        """Counts a line, and returns True if it is within `limit`. `labels` must come from small, fixed sets."""
        key = (level, message, tuple(labels.items()))
        if self._written_counts[key] < limit:
            self._written_counts[key] += 1
            return True
        self._suppressed_counts[key] += 1
        return False

    def try_acquire_finding_line(self, level: int, message: str, record: FindingRecord) -> bool:
        severity = record.finding.severity
        if self._limits_only_low_findings and severity is not Severity.LOW:
            return True
        if severity.pages and self._alertable_quota.try_acquire_line(record):
            return True
        limit = 0 if severity.pages else LINES_PER_WINDOW
        return self.try_acquire_line(level, message, limit, severity=severity, pattern_id=record.finding.pattern_id)

    async def close_windows_periodically(self) -> None:
        while True:
            await asyncio.sleep(WINDOW_SECONDS)
            self.close_window()

    def close_window(self) -> None:
        for (level, message, labels), count in self._suppressed_counts.items():
            log(level, f"{message} (more, not logged)", **dict(labels), folded=count)
        self._written_counts.clear()
        self._suppressed_counts.clear()
        self._alertable_quota.clear()


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        formatted_time = format_timestamp(record.created)
        fields: dict[str, object] = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            base_fields = {"time": formatted_time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(base_fields | fields, default=str)
        formatted_fields = "".join(f" {name}={_quote_value(str(value))}" for name, value in fields.items())
        return f"{formatted_time} {record.levelname:<7} {escape_unprintable(record.getMessage())}{formatted_fields}"


def _quote_value(value: str) -> str:
    if value.isprintable() and not any(char in value for char in ' "=\\'):
        return value
    return escape_unprintable(json.dumps(value, ensure_ascii=False))


def configure_log(*, as_json: bool, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(level.upper())
