import itertools
import random
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import grpc
import psutil
import pytest
import requests

from sandbox_escape.export.disk import QueueFile
from sandbox_escape.export.queue import Batch
from sandbox_escape.otlp.signals import Signal
from tests.support.backend import OK, TOO_LARGE, TRANSIENT_ERRORS, UNAVAILABLE
from tests.support.polling import wait_until
from tests.support.sidecar import ADMIN_TOKEN, EPHEMERAL_PORT_FLAGS, run_command
from tests.support.spans import DATA, build_span, build_tool_span, encode_request, list_pattern_ids


def get_startup_error(directory):
    status, _, error = run_command("serve", *EPHEMERAL_PORT_FLAGS, "--data-dir", directory)
    assert (status, error.count("\n")) == (2, 1)
    return error


@pytest.fixture
def backlog_directory(start_sidecar, backend, tmp_path):
    """A data directory in which a stopped sidecar has left two queued batches."""
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, "--data-dir", tmp_path, "--drain-timeout=0")
    sidecar.send(encode_request(build_span(name="first batch")))
    sidecar.send(encode_request(build_span(name="second batch")))
    assert sidecar.stop() == 0
    assert sidecar.find_logs("2 spans on disk")
    backend.responder = lambda _: OK
    return tmp_path


def test_every_acknowledged_span_arrives(start_sidecar, backend, tmp_path):
    """20,000 spans, five sidecar kills, and a backend that stalls, restarts and returns every transient error."""
    span_count, batch_size, generator, fault_generator = 20_000, 50, random.Random(7), random.Random(8)
    fault_cycle, pending_faults = itertools.cycle([*TRANSIENT_ERRORS.values(), TOO_LARGE, None]), []

    def choose_response(payload):
        with lock:
            if not pending_faults and fault_generator.random() < 0.25:
                pending_faults.extend([next(fault_cycle)] * fault_generator.randint(1, 3))
            fault = pending_faults.pop() if pending_faults else OK
            injected_faults.append(fault)
        if fault is None:
            time.sleep(0.7)
        return OK if fault is None or (fault is TOO_LARGE and len(payload) < 1000) else fault

    lock, injected_faults = threading.Lock(), []
    backend.responder = choose_response
    flags = [*backend.flags, "--data-dir", tmp_path, "--export-timeout=500ms", "--export-max-size=16KiB"]
    sidecars, acknowledged_numbers = [start_sidecar(*flags)], set()

    def send_batch(first_number):
        payload = encode_request(
            *(build_span({"n": number}, number=number) for number in range(first_number, first_number + batch_size))
        )
        for _ in range(1000):
            with suppress(grpc.RpcError, ValueError):  # ValueError: the killed sidecar's channel is closed.
                sidecars[-1].send(payload)
                acknowledged_numbers.update(range(first_number, first_number + batch_size))
                break
            time.sleep(0.05)

    disruptions = ["kill", "restart"] * 5
    generator.shuffle(disruptions)
    with ThreadPoolExecutor(3) as senders:
        for disruption, start in zip(disruptions, range(1, span_count, span_count // 10), strict=True):
            futures = [
                senders.submit(send_batch, first_number)
                for first_number in range(start, start + span_count // 10, batch_size)
            ]
            futures[generator.randrange(40)].result()
            if disruption == "kill":
                sidecars[-1].stop(signal.SIGKILL)
                sidecars.append(start_sidecar(*flags))
            else:
                backend.stop()
                time.sleep(generator.random() / 2)
                backend.start()
    assert len(acknowledged_numbers) == span_count
    wait_until(lambda: sidecars[-1].get_metric("queue_bytes") == 0, "the queue to empty", 120)
    assert {int.from_bytes(span.span_id) for span in backend.list_spans()} == acknowledged_numbers
    for span in backend.list_spans():
        number = int.from_bytes(span.span_id)
        assert span == build_span({"n": number}, number=number)
    assert all(fault in injected_faults for fault in [*TRANSIENT_ERRORS.values(), TOO_LARGE, None])


@pytest.mark.parametrize("size", [300, 5500, 8300, 17_000])
def test_the_queue_file_stays_within_its_bound(start_sidecar, backend, tmp_path, size):
    """Rows of just over a third or half of a page waste the most."""
    backend.responder = lambda _: UNAVAILABLE
    sidecar, payload = (
        start_sidecar(*backend.flags, "--data-dir", tmp_path, "--queue-size=1MiB"),
        encode_request(bytes(size)),
    )
    if size < 1000:
        payload *= 8
    for otlp_signal in Signal:
        with suppress(grpc.RpcError):
            while True:
                sidecar.send(payload, otlp_signal)
    assert sidecar.get_metric("spans_refused_total", reason="queue_full")
    assert 0.9 < sum(file.stat().st_size for file in tmp_path.iterdir()) / (1 << 20) < 1.75


def test_a_backlog_is_delivered_once(start_sidecar, backend, backlog_directory):
    for _ in range(2):
        assert start_sidecar(*backend.flags, "--data-dir", backlog_directory).stop() == 0
    assert [span.name for span in backend.list_spans()] == ["first batch", "second batch"]


def test_delivered_payloads_do_not_stay_readable(start_sidecar, backend):
    sidecar = start_sidecar(*backend.flags)
    directory = Path(sidecar.addresses["data_dir"])

    def is_readable():
        return any(b"hunter2" in file.read_bytes() for file in directory.iterdir())

    backend.responder = lambda _: UNAVAILABLE
    for repeat_count in (1, 100, 3000, 100_000):
        sidecar.send(encode_request(build_span({"text": "hunter2 " * repeat_count})))
    assert is_readable()
    backend.responder = lambda _: OK
    backend.wait_for_spans(4)
    wait_until(lambda: not is_readable(), "the running process to erase the payloads")


@pytest.mark.parametrize("seed", range(3))
def test_no_fragment_of_a_deleted_batch_remains_in_the_file(tmp_path, seed):
    generator, queue_file, row_ids = random.Random(seed), QueueFile(tmp_path, 1 << 30), range(1, 301)
    for row_id in row_ids:
        payload = b"<%d>" % row_id * generator.choice([30, 100, 400, 1200])
        queue_file.insert_batch("traces", Batch(payload, 1, len(payload)), is_only=False)
    deleted_ids = generator.sample(row_ids, 250)
    for row_id in deleted_ids:
        queue_file.delete_rows([row_id])
    queue_file.close()
    readable_ids = set(map(int, re.findall(rb"<(\d+)>", (tmp_path / "queue.sqlite").read_bytes())))
    assert readable_ids == set(row_ids) - set(deleted_ids)


def test_second_process_on_the_same_directory_fails_to_start(start_sidecar, tmp_path):
    start_sidecar("--data-dir", tmp_path)
    assert "in use by another process" in get_startup_error(tmp_path)


def test_corrupt_queue_file_is_not_modified(backlog_directory):
    file = backlog_directory / "queue.sqlite"
    corrupt_content = b"not a header" * 9 + file.read_bytes()[108:]
    file.write_bytes(corrupt_content)
    assert "queue.sqlite is damaged" in get_startup_error(backlog_directory)
    assert file.read_bytes() == corrupt_content


def test_corrupt_batch_is_counted_retained_and_skipped(start_sidecar, backend, backlog_directory):
    file = backlog_directory / "queue.sqlite"
    file.write_bytes(file.read_bytes().replace(b"first batch", b"worst batch"))
    sidecar = start_sidecar(*backend.flags, "--data-dir", backlog_directory)
    assert [span.name for span in backend.wait_for_spans(1)] == ["second batch"]
    assert sidecar.get_metric("spans_dropped_total", reason="damaged") == 1
    sidecar.stop()
    with closing(sqlite3.connect(file)) as connection:
        assert connection.execute("SELECT count(*) FROM batches").fetchone() == (1,)


def test_corrupt_console_store_does_not_block_spans(start_console_sidecar, backend, tmp_path):
    corrupt_content = b"not a database" * 99
    (tmp_path / "console.sqlite").write_bytes(corrupt_content)
    sidecar = start_console_sidecar(*backend.flags, "--data-dir", tmp_path)
    sidecar.send(encode_request(build_tool_span("import os")))
    assert backend.wait_for_spans(1)
    assert "console.sqlite is damaged" in sidecar.find_logs("storage failed")[0]["detail"]
    assert (tmp_path / "console.sqlite").read_bytes() == corrupt_content


def test_a_newer_format_is_refused(backlog_directory):
    with closing(sqlite3.connect(backlog_directory / "queue.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    assert "format version 2" in get_startup_error(backlog_directory)


@pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit")
def test_file_size_limit_causes_backpressure_until_lifted(start_sidecar, backend, tmp_path):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, "--data-dir", tmp_path)
    psutil.Process(sidecar.process.pid).rlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
    statuses = [sidecar.post(encode_request(build_span({"text": "x" * 100_000}))).status_code for _ in range(40)]
    assert set(statuses) == {200, 503}
    assert "disk" in sidecar.find_logs("storage failed")[0]["detail"]
    psutil.Process(sidecar.process.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    backend.responder = lambda _: OK
    assert sidecar.post(encode_request(build_span())).ok
    sidecar.wait_for_metric("queue_bytes", 0)
    assert len(backend.list_spans()) == statuses.count(200) + 1


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk requires Linux and root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_queue_on_a_full_disk_drains_without_intervention(small_disk, start_sidecar, backend):
    sidecar, accepted_count = start_sidecar(*backend.flags, "--data-dir", small_disk), 0
    for _ in range(2):
        backend.responder = lambda _: UNAVAILABLE
        statuses = [sidecar.post(encode_request(build_span({"text": "x" * 100_000}))).status_code for _ in range(40)]
        assert set(statuses) == {200, 503}
        accepted_count += statuses.count(200)
        backend.responder = lambda _: OK
        sidecar.wait_for_metric("queue_bytes", 0)
    assert "the disk is full" in sidecar.find_logs("storage failed")[0]["detail"]
    assert sidecar.stop() == start_sidecar(*backend.flags, "--data-dir", small_disk).stop() == 0
    assert len(backend.list_spans()) == accepted_count


def test_a_batch_larger_than_the_free_space_is_deleted_and_erased(small_disk):
    queue_file = QueueFile(small_disk, 1 << 30)
    payload = b"hunter2 " * 110_000
    queue_file.insert_batch("traces", Batch(payload, 1, len(payload)), is_only=True)
    queue_file.close()
    queue_file = QueueFile(small_disk, 1 << 30)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 300_000))
    queue_file.delete_rows([1])
    queue_file.close()
    assert b"hunter2" not in (small_disk / "queue.sqlite").read_bytes()


def test_format_1_data_directory_loads_completely(start_console_sidecar, backend, tmp_path):
    directory = shutil.copytree(DATA / "format-1", tmp_path / "data")
    sidecar = start_console_sidecar(*backend.flags, "--data-dir", directory, "--rules", directory / "rules.yaml")
    assert list_pattern_ids(backend.wait_for_spans(1)[0]) == ["host_secret_read"]
    backend.accepted_payloads[Signal.TRACES].clear()
    sidecar.send(encode_request(build_tool_span("import socket; kubectl delete")))
    assert list_pattern_ids(backend.wait_for_spans(1)[0]) == ["custom.kube"]
    audit = requests.get(
        sidecar.get_url("console", "/api/v1/audit"), headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}
    )
    assert audit.json()["total"] == 2
