"""The fleet protocol, version 1: an instance posts a `Message` in JSON, and is answered with a `Reply`.

Unknown fields are ignored, so that instances and the console can be upgraded in any order.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sandbox_escape import record_format
from sandbox_escape.model.report import FindingRecord, TimelineStep
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.unicode import replace_surrogates

REPORT_PATH = "/fleet/v1/report"
REPORT_INTERVAL_SECONDS = 2
MAX_MESSAGE_BYTES = 4 << 20
MAX_SECTION_BYTES = MAX_MESSAGE_BYTES // 4  # For each of records, suppressions and inventory batches.
MAX_RECORDS = 500
MAX_INVENTORY_BATCHES = 40
MAX_SUPPRESSIONS = 1000
MAX_STEPS = 100  # Also limits senders. This many always fit in a message beside the records and suppressions.
MAX_COVERAGE_GAPS = 10
MAX_NAME_LENGTH = 500  # In characters. Names are indexed, and PostgreSQL limits an index entry.
MAX_TEXT_LENGTH = 4000
_MAX_KEY_BYTES = 1500
_MAX_STEP_TEXT_LENGTH = 200
_MAX_COLLECTION_ITEMS = 32
_HEX_DIGITS = frozenset("0123456789abcdef")

Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Meta(ge=0, lt=1 << 53)]


class CoverageGap(msgspec.Struct, frozen=True):
    """Recent counts for a project whose tool calls an instance cannot scan."""

    project: Name
    spans: Count
    calls: Count
    unread: Count
    fix: Name = ""  # How to make its framework record content, if that is known.


class Health(msgspec.Struct, frozen=True, kw_only=True):
    """Counts are since the instance started."""

    name: Name = ""
    release: Name = ""
    project: Name = ""  # If it is pinned.
    profile: Name = ""
    packs: Annotated[tuple[Name, ...], Meta(max_length=32)] = ()
    patterns: Count = 0
    rules_version: Name = ""  # The version of the console's rules that is active.
    rules_error: Name = ""  # Why a later version was rejected.
    file_rules_stale: bool = False
    spans: Count = 0
    calls_scanned: Count = 0
    calls_unread: Count = 0  # Without content, or with a scan that failed.
    is_blind: bool = False
    findings_waiting: Count = 0
    findings_dropped: Count = 0
    is_stopping: bool = False
    rule_keys: Annotated[tuple[Name, ...], Meta(max_length=500)] = ()  # The `ADDED_KEYS` that it supports.
    blind_to: Annotated[tuple[CoverageGap, ...], Meta(max_length=MAX_COVERAGE_GAPS)] = ()
    file_rules_error: Name = ""
    reports_inventory: bool = False
    inventory_dropped: Count = 0


class SuppressionCount(msgspec.Struct, frozen=True):
    project: Name
    key: str  # The key of the allow entry.
    count: Annotated[int, Meta(ge=1, lt=1 << 31)]


class SenderCounts(msgspec.Struct, frozen=True):
    """Tool calls since the last report."""

    project: Name
    user: Name
    host: Name
    calls: Annotated[int, Meta(ge=1, lt=1 << 31)]
    without_content: Annotated[int, Meta(ge=0, lt=1 << 31)] = 0
    seconds_ago: Annotated[int, Meta(ge=0, lt=1 << 31)] = 0  # Since the last call; relative, as clocks may differ.


class Message(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1]
    instance: Annotated[str, Meta(min_length=1, max_length=64)]
    health: Health
    # Each record is decoded separately, so that an invalid one cannot block the others.
    records: Annotated[list[msgspec.Raw], Meta(max_length=MAX_RECORDS)] = []
    suppressions: Annotated[list[SuppressionCount], Meta(max_length=MAX_SUPPRESSIONS)] = []
    suppressions_id: Name = ""  # Unchanged in a retry, whose suppressions and senders are then not counted again.
    senders: Annotated[list[SenderCounts], Meta(max_length=MAX_STEPS)] = []
    steps: Annotated[list[msgspec.Raw], Meta(max_length=MAX_STEPS)] = []
    inventory: Annotated[list[msgspec.Raw], Meta(max_length=MAX_INVENTORY_BATCHES)] = []
    # It is from saved history: it notifies nobody, its sender is no instance, and its counts may have been sent before.
    is_history: bool = False


class InventoryReceipt(msgspec.Struct, frozen=True):
    refused: Count = 0  # Entries that are invalid, or outside the token's limits.
    over_quota: Count = 0


class TokenNotice(msgspec.Struct, frozen=True):
    """What an instance needs to warn about its named token."""

    name: str
    limits: str
    expires: str
    expires_soon: bool


class Reply(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: Literal[1]
    rules_version: Name
    rules: dict[str, object] | None = None  # A rules file's content, unless this version is active on the instance.
    unreadable: Count = 0  # The number of records that were skipped.
    outside_limits: Count = 0  # Those among them that were outside the token's limits.
    token: TokenNotice | None = None
    default_user: Name = ""  # For rules with `users`: the user of a call that names none. It is the token's only user.
    inventory: InventoryReceipt | None = (
        None  # For batches or history. An earlier release, which ignores both, omits it.
    )


def compute_rules_version(rules: RuleSet, default_user: str = "") -> str:
    """Hashes the content, so that all replicas agree, also after a database is restored."""
    return hashlib.sha256(msgspec.json.encode(rules) + default_user.encode()).hexdigest()[:12]


def count_fitting_bodies(bodies: Iterable[bytes]) -> int:
    """Returns how many of the first `bodies` fit in one section of a message. The first always does."""
    return max(1, sum(total <= MAX_SECTION_BYTES for total in accumulate(map(len, bodies))))


def sanitize_text(text: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Truncates `text` to `max_length`. Replaces lone surrogates (invalid in JSON) and NUL (invalid in PostgreSQL)."""
    return replace_surrogates(text[:max_length]).replace("\0", "\ufffd")


def shorten_allow_key(key: str) -> str:
    """Hashes `key`, an allow entry's JSON, if it is too long for a database index. Idempotent."""
    encoded_key = key.encode(errors="replace")
    return key if len(encoded_key) <= _MAX_KEY_BYTES else f"sha256:{hashlib.sha256(encoded_key).hexdigest()}"


def encode_record(record: FindingRecord) -> bytes:
    return msgspec.json.encode(record_format.serialize_record(sanitize_record(record)))


def decode_record(raw_json: msgspec.Raw) -> FindingRecord | None:
    try:
        record = record_format.deserialize_record(msgspec.json.decode(raw_json, type=record_format.Record))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    # `trace_id` and `span_id` are inserted into links unescaped.
    is_valid = record.finding.finding_id and _HEX_DIGITS.issuperset(record.trace_id + record.span_id)
    return sanitize_record(record) if is_valid else None


def encode_step(step: TimelineStep) -> bytes:
    return msgspec.json.encode(record_format.serialize_step(sanitize_step(step)))


def decode_step(raw_json: msgspec.Raw) -> TimelineStep | None:
    try:
        return sanitize_step(record_format.deserialize_step(msgspec.json.decode(raw_json, type=record_format.Step)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def sanitize_step(step: TimelineStep) -> TimelineStep:
    def sanitize_step_text(text: str) -> str:
        return sanitize_text(text, _MAX_STEP_TEXT_LENGTH)

    return replace(
        step,
        id=sanitize_step_text(step.id),
        project=sanitize_text(step.project),
        run=sanitize_text(step.run),
        user=sanitize_text(step.user),
        time_ns=step.time_ns if 0 <= step.time_ns < 1 << 63 else 0,
        segment_id=sanitize_step_text(step.segment_id),
        number=min(max(step.number, 0), 1 << 31),
        tool=sanitize_step_text(step.tool),
        line=sanitize_step_text(step.line),
        actions=tuple(map(sanitize_step_text, step.actions[:8])),
        finding_ids=tuple(sanitize_text(finding_id, 64) for finding_id in step.finding_ids[-_MAX_COLLECTION_ITEMS:]),
    )


def sanitize_record(record: FindingRecord) -> FindingRecord:
    finding = record.finding
    snippet = sanitize_text(finding.snippet, MAX_TEXT_LENGTH)
    start, end = (min(max(offset, 0), len(snippet)) for offset in finding.highlight)
    finding = replace(
        finding,
        pattern_id=sanitize_text(finding.pattern_id),
        signature=sanitize_text(finding.signature),
        attribute=sanitize_text(finding.attribute),
        tool=sanitize_text(finding.tool),
        call_id=sanitize_text(finding.call_id),
        encoding=sanitize_text(finding.encoding),
        finding_id=sanitize_text(finding.finding_id),
        action=sanitize_text(finding.action, MAX_TEXT_LENGTH),
        deeds=tuple(sanitize_text(description) for description in finding.deeds[:_MAX_COLLECTION_ITEMS]),
        fingerprint=sanitize_text(finding.fingerprint),
        boundary_id=sanitize_text(finding.boundary_id),
        exposures=finding.exposures
        and tuple(
            replace(exposure, source=sanitize_text(exposure.source), sink=sanitize_text(exposure.sink))
            for exposure in finding.exposures[:_MAX_COLLECTION_ITEMS]
        ),
        snippet=snippet,
        highlight=(start, end),
    )
    return replace(
        record,
        finding=finding,
        project=sanitize_text(record.project),
        run=sanitize_text(record.run),
        user=sanitize_text(record.user),
        trace_id=record.trace_id[:64],
        span_id=record.span_id[:64],
        time_ns=record.time_ns if 0 <= record.time_ns < 1 << 63 else 0,
        resource_attributes={
            sanitize_text(key): sanitize_text(value)
            for key, value in list(record.resource_attributes.items())[:_MAX_COLLECTION_ITEMS]
        },
    )
