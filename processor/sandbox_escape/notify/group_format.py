"""The JSON of a notification group, as `serve` and the console store it. Its field names are released."""

import msgspec

from sandbox_escape.notify.outbox import Group, PendingRun
from sandbox_escape.record_format import Record, deserialize_record, serialize_record


class _StoredRun(msgspec.Struct, frozen=True):
    example: Record
    count: int = 0
    later_example: Record | None = None


class _StoredGroup(msgspec.Struct, frozen=True):
    key: tuple[str | None, str]
    due: float
    runs: dict[str, _StoredRun] = {}
    told_rank: int = -1
    refusals: int = 0


def encode_group(group: Group) -> bytes:
    runs = {
        run_key: _StoredRun(
            example=serialize_record(run.example),
            count=run.count,
            later_example=serialize_record(run.later_example) if run.later_example else None,
        )
        for run_key, run in group.runs.items()
    }
    stored = _StoredGroup(
        key=group.key, due=group.due_time, runs=runs, told_rank=group.sent_rank, refusals=group.rejection_count
    )
    return msgspec.json.encode(stored)


def decode_group(body: bytes | str) -> Group:
    """Raises msgspec.DecodeError."""
    stored = msgspec.json.decode(body, type=_StoredGroup)
    runs = {
        run_key: PendingRun(
            example=deserialize_record(run.example),
            count=run.count,
            later_example=deserialize_record(run.later_example) if run.later_example else None,
        )
        for run_key, run in stored.runs.items()
    }
    return Group(
        key=stored.key, due_time=stored.due, runs=runs, sent_rank=stored.told_rank, rejection_count=stored.refusals
    )
