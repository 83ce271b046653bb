"""Each stored or wire format against the golden files that commit 8a24a3e wrote, in `data/format-3`."""

import dataclasses
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from sandbox_escape import record_format
from sandbox_escape.fleet import wire
from sandbox_escape.follow.checkpoints import Checkpoint, CheckpointStore
from sandbox_escape.model import finding as finding_model
from sandbox_escape.model import report
from sandbox_escape.notify.group_format import decode_group, encode_group
from tests.support import fleet as console_api
from tests.support.backend import Backend
from tests.support.polling import wait_until
from tests.support.spans import DATA

GOLDEN = DATA / "format-3"
REPORT = json.loads((GOLDEN / "report.json").read_text())


@pytest.fixture
def data_directory(tmp_path):
    return shutil.copytree(GOLDEN, tmp_path / "data")


def assert_contains(actual, expected):
    """A later release may add keys to an object, and may change nothing else."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("key", "decode", "encode"),
    [("records", wire.decode_record, wire.encode_record), ("steps", wire.decode_step, wire.encode_step)],
)
def test_records_and_steps_survive_a_round_trip(key, decode, encode):
    assert len(REPORT[key]) == 4
    assert_contains([json.loads(encode(decode(json.dumps(item).encode()))) for item in REPORT[key]], REPORT[key])


def test_notification_groups_survive_a_round_trip(data_directory):
    with closing(sqlite3.connect(data_directory / "console.sqlite")) as connection:
        bodies = [body for (body,) in connection.execute("SELECT body FROM notices WHERE waiting")]
    assert bodies
    for body in bodies:
        assert_contains(json.loads(encode_group(decode_group(body))), json.loads(body))


@pytest.mark.parametrize(
    ("value_type", "stored_type"),
    [
        (finding_model.Finding, record_format.Finding),
        (report.FindingRecord, record_format.Record),
        (report.TimelineStep, record_format.Step),
    ],
)
def test_every_attribute_has_a_stored_field(value_type, stored_type):
    assert len(dataclasses.fields(value_type)) == len(msgspec.structs.fields(stored_type))


def test_released_store_returns_the_recorded_responses(fleet, data_directory):
    console = fleet.start_console(f"--data-dir={data_directory}", "--retention=36500d")
    for path, expected in json.loads((GOLDEN / "replies.json").read_text()).items():
        actual = console_api.call_api(console, "GET", path).json()
        if path == "groups":
            for group in expected:
                del group["activity"]  # It covers the last 24 hours.
        assert_contains(actual["items"] if isinstance(expected, list) else actual, expected)


def test_the_stores_pending_notifications_are_posted(fleet, data_directory):
    webhook = Backend("http/protobuf").start()
    try:
        fleet.start_console(
            f"--data-dir={data_directory}", "--retention=36500d", "--notify", webhook.url
        ).wait_for_metric("notified_findings_total", 3, state="sent")
    finally:
        webhook.stop()


def test_released_report_and_outbox_are_stored_completely(fleet, data_directory):
    expected = {record["finding"]["finding_id"]: record["finding"] for record in REPORT["records"]}
    report_console, outbox_console = fleet.start_console(), fleet.start_console()
    assert console_api.post_report(report_console, **REPORT).ok
    fleet.start_instance(outbox_console.get_url("console"), f"--data-dir={data_directory}")
    wait_until(lambda: len(console_api.list_items(outbox_console, "findings")) == len(expected), "the outbox")
    for console in (report_console, outbox_console):
        assert_contains(
            {finding["finding_id"]: finding for finding in console_api.list_items(console, "findings")}, expected
        )


def test_released_checkpoints_load_completely(data_directory):
    with closing(CheckpointStore(data_directory)) as checkpoints:
        root = Path("/home/dev/.claude/projects")
        assert checkpoints.by_path == {root / "a.jsonl": Checkpoint("7:900:1", 900, b"12345678", 450)}
        assert (checkpoints.roots, checkpoints.has_scanned("ab+")) == ({root}, True)
