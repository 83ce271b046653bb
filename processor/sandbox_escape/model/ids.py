"""Derived ids. Finding ids are stored and deduplicated, so they must be the same in every release."""

from hashlib import blake2b

from sandbox_escape.model.event import RecordType, SourceRecord


def derive_id(first: bytes, second: bytes) -> bytes:
    return blake2b(b"%d:%b%b" % (len(first), first, second), digest_size=16).digest()


def get_trace_id(record: SourceRecord, run: str) -> bytes:
    """A log record without a trace gets one that its whole run shares."""
    if record.type is not RecordType.LOG or len(record.trace_id) == 16:
        return record.trace_id
    return derive_id(b"run", run.encode() or record.span_id)
