"""The scan of a request that contains HOLD busy-waits until the test creates the file `released`."""

import gzip
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest
import requests

from sandbox_escape.otlp.signals import Signal
from tests.support import processes
from tests.support.oversized import build_excess_field_cases
from tests.support.polling import wait_until
from tests.support.sidecar import PROTOBUF_HEADERS
from tests.support.spans import build_span, build_tool_span, encode_request, list_pattern_ids

BLOCKING_PIPELINE_SCRIPT = """
import pathlib, sys
from sandbox_escape.cli.main import main
from sandbox_escape.pipeline import Pipeline

directory, process = pathlib.Path(sys.argv.pop(1)), Pipeline.process_traces

def process_when_released(self, payload, *arguments, **options):
    if b"HOLD" in payload:
        (directory / "scanning").touch()
        while not (directory / "released").exists():
            sum(range(10_000))
    return process(self, payload, *arguments, **options)

Pipeline.process_traces = process_when_released
main()
"""


@pytest.fixture
def start_sidecar(start_sidecar):
    return partial(start_sidecar, cold_start=True)


@pytest.fixture
def marker_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "COMMAND", [sys.executable, "-c", BLOCKING_PIPELINE_SCRIPT, str(tmp_path)])
    return tmp_path


def build_blocking_request(size):
    return encode_request(build_tool_span("cat /etc/shadow"), build_span({"HOLD": "x" * size}))


def start_sending(sidecar, payload):
    return sidecar.channel.unary_unary(f"/{Signal.TRACES.grpc_service}/Export").future(payload)


@pytest.mark.parametrize(
    ("blocking_size", "other_sizes"), [(3 << 20, [0, 500_000]), (1 << 20, [0])], ids=["large", "ordinary"]
)
def test_long_scans_do_not_block_smaller_requests_or_probes(
    marker_directory, start_sidecar, backend, blocking_size, other_sizes
):
    sidecar = start_sidecar(*backend.flags)
    calls = [start_sending(sidecar, build_blocking_request(blocking_size)) for _ in range(6)]
    wait_until((marker_directory / "scanning").exists, "the scan")
    for size in other_sizes:
        payload = encode_request(build_tool_span("import os"), build_span({"text": "x" * size}))
        sidecar.send(payload)
        assert sidecar.post(gzip.compress(payload), PROTOBUF_HEADERS | {"Content-Encoding": "gzip"}).ok
    assert requests.get(sidecar.get_url("metrics", "/healthz"), timeout=30).ok
    assert list_pattern_ids(backend.wait_for_spans(1)[0]) == ["python_os_import"]
    assert not any(call.done() for call in calls)
    (marker_directory / "released").touch()
    assert [call.result(60) for call in calls] == [b""] * 6


def test_request_size_class_uses_decompressed_size(marker_directory, start_sidecar):
    sidecar = start_sidecar()
    with ThreadPoolExecutor() as executor:
        response_future = executor.submit(
            sidecar.post,
            gzip.compress(build_blocking_request(3 << 20)),
            PROTOBUF_HEADERS | {"Content-Encoding": "gzip"},
        )
        wait_until((marker_directory / "scanning").exists, "the scan")
        sidecar.send(encode_request(build_span({"text": "x" * 500_000})))
        (marker_directory / "released").touch()
        assert response_future.result().ok


def test_full_worker_pool_refuses_requests_and_cancelled_requests_are_still_reported(marker_directory, start_sidecar):
    sidecar = start_sidecar()
    calls = [start_sending(sidecar, build_blocking_request(50 << 20)) for _ in range(3)]
    (refused_call,) = wait_until(lambda: [call for call in calls if call.done()], "a refusal")
    assert refused_call.code() is grpc.StatusCode.UNAVAILABLE
    assert sidecar.get_metric("requests_refused_total", reason="busy") == 1
    for call in calls:
        call.cancel()
    assert sidecar.post(encode_request(build_span())).ok
    (marker_directory / "released").touch()
    sidecar.wait_for_metric("events_total", 2)
    sidecar.wait_for_metric("spans_received_total", 5)


@pytest.mark.parametrize("listener", ["grpc", "http"])
def test_sigterm_does_not_wait_for_a_scan_past_its_deadline(marker_directory, start_sidecar, backend, listener):
    sidecar = start_sidecar(*backend.flags, "--drain-timeout=200ms")
    with ThreadPoolExecutor() as executor:
        executor.submit(sidecar.send if listener == "grpc" else sidecar.post, build_blocking_request(3 << 20))
        wait_until((marker_directory / "scanning").exists, "the scan")
        assert sidecar.stop() == 0
    assert "stopping before" in sidecar.find_logs("request refused")[0]["detail"]


def test_a_scan_that_ends_before_the_deadline_is_delivered(marker_directory, start_sidecar, backend):
    sidecar = start_sidecar(*backend.flags, "--drain-timeout=50s")
    call = start_sending(sidecar, build_blocking_request(1 << 20))
    wait_until((marker_directory / "scanning").exists, "the scan")
    sidecar.process.terminate()
    wait_until(call.done, "the listener to close")
    (marker_directory / "released").touch()
    assert sidecar.process.wait(60) == 0
    assert list_pattern_ids(backend.list_spans()[0]) == ["host_secret_read"]


def test_millions_of_empty_fields_are_refused_in_bounded_memory(start_sidecar):
    sidecar, cases = start_sidecar(), build_excess_field_cases(3_000_000)
    initial_megabytes = sidecar.get_peak_megabytes()
    for payload, expected_message in cases.values():
        with pytest.raises(grpc.RpcError) as raised:
            sidecar.send(payload)
        assert raised.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert expected_message in raised.value.details()
    assert sidecar.post(cases["attributes"][0]).status_code == 413
    assert sidecar.get_metric("requests_refused_total", reason="too_large") == len(cases) + 1
    assert sidecar.get_peak_megabytes() - initial_megabytes < 80
