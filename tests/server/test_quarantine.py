import json
import signal
import sqlite3
import zlib
from contextlib import closing
from threading import Event

import pytest

from tests.support.backend import OK, UNAVAILABLE
from tests.support.polling import wait_until
from tests.support.spans import (
    build_span,
    build_tool_span,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    list_raw_spans,
)

CRASH_RECORD_FILE = "queue-crashes.json"


def insert_queued_batches(start_sidecar, directory, *payloads):
    """Writes directly to the queue file, as an earlier release with different limits might have."""
    assert start_sidecar("--data-dir", directory).stop() == 0
    with closing(sqlite3.connect(directory / "queue.sqlite")) as connection, connection:
        rows = [(zlib.crc32(payload), payload) for payload in payloads]
        connection.executemany("INSERT INTO batches VALUES (NULL, 'traces', 1, ?, ?)", rows)


def test_only_the_batch_that_causes_crashes_is_quarantined(start_sidecar, backend, tmp_path):
    names = ["before", "fatal", "after"]
    insert_queued_batches(
        start_sidecar, tmp_path, *(encode_request(build_span({"text": "x" * 1_500_000}, name)) for name in names)
    )
    flags, running_sidecars = [*backend.flags, "--data-dir", tmp_path], []

    def kill_on_fatal_batch(payload):
        if b"fatal" in payload:
            wait_until(lambda: running_sidecars, "the sidecar")[0].process.kill()
        return UNAVAILABLE

    backend.responder = kill_on_fatal_batch
    for _ in range(10):  # A late kill is not counted as a crash caused by the batch.
        sidecar = start_sidecar(*flags)
        running_sidecars.append(sidecar)
        wait_until(
            lambda sidecar=sidecar: sidecar.process.poll() or sidecar.find_logs("spans dropped"), "a crash or a drop"
        )
        if sidecar.process.poll() is None:
            break
        running_sidecars.clear()
    backend.responder = lambda _: OK
    sidecar.wait_for_metric("queue_bytes", 0)
    assert sorted(span.name for span in backend.list_spans()) == ["after", "before"]
    assert (
        sidecar.get_metric("spans_dropped_total") == sidecar.get_metric("spans_dropped_total", reason="set_aside") == 1
    )
    assert sidecar.stop() == 0

    (tmp_path / CRASH_RECORD_FILE).unlink()
    start_sidecar(*flags)
    assert backend.wait_for_spans(3)[2].name == "fatal"


def test_kills_while_waiting_for_the_backend_are_not_counted_as_crashes(start_sidecar, backend, tmp_path):
    insert_queued_batches(start_sidecar, tmp_path, encode_request(build_span()))
    flags, release = [*backend.flags, "--data-dir", tmp_path], Event()
    backend.responder = lambda _: release.wait() and UNAVAILABLE
    try:
        for kill_count in range(4):
            sidecar = start_sidecar(*flags)
            wait_until(lambda kill_count=kill_count: backend.attempt_count > kill_count, "an attempt")
            sidecar.stop(signal.SIGKILL)
    finally:
        release.set()
    assert json.loads((tmp_path / CRASH_RECORD_FILE).read_text()) == {"version": 1, "in_hand": [], "crashes": {}}


@pytest.mark.parametrize("text", ['{"version": 1, "in_h', '{"version": 2, "in_hand": [], "crashes": {"1": 3}}'])
def test_unreadable_crash_record_is_ignored(start_sidecar, backend, tmp_path, text):
    insert_queued_batches(start_sidecar, tmp_path, encode_request(build_span()))
    (tmp_path / CRASH_RECORD_FILE).write_text(text)
    start_sidecar(*backend.flags, "--data-dir", tmp_path)
    assert backend.wait_for_spans(1)


def test_queued_span_with_excess_attributes_delivers_its_findings(start_sidecar, backend, core_scanner, tmp_path):
    original_span = build_tool_span("cat /etc/shadow")
    (enriched_span,), size = (
        list_raw_spans(core_scanner.enrich(encode_request(original_span))),
        original_span.ByteSize(),
    )
    insert_queued_batches(
        start_sidecar, tmp_path, encode_request(enriched_span[:size] + b"\x4a\0" * 3_000_000 + enriched_span[size:])
    )
    sidecar = start_sidecar(*backend.flags, "--data-dir", tmp_path, cold_start=True)
    (delivered_span,) = backend.wait_for_spans(1)
    assert (delivered_span.span_id, list_pattern_ids(delivered_span)) == (original_span.span_id, ["host_secret_read"])
    assert get_enrichment(delivered_span).keys() >= {"detected", "shortened"}
    assert delivered_span.dropped_attributes_count > 2_999_000
    assert sidecar.get_peak_megabytes() < 200
