import json

import grpc
import pytest
import requests

from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES
from sandbox_escape.otlp.signals import Signal
from tests.backends.programs import DEPLOY, is_listening
from tests.support.polling import find_free_port, wait_until
from tests.support.sidecar import PROTOBUF_HEADERS, run_command
from tests.support.spans import (
    build_span,
    build_tool_span,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    read_capture,
)

pytestmark = pytest.mark.backend

UPSTREAM_CONFIG, DOWNSTREAM_CONFIG = DEPLOY / "collector" / "before.yaml", DEPLOY / "collector" / "after.yaml"
PROTOCOLS = ("grpc", "http/protobuf")
DEFAULT_LIMITS = """
receivers:
  otlp: {protocols: {grpc: {endpoint: "${env:COLLECTOR_GRPC}"}, http: {endpoint: "${env:COLLECTOR_HTTP}"}}}
exporters:
  otlp_grpc: {endpoint: "${env:NEXT_HOP}", tls: {insecure: true}}
service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc]}
"""


@pytest.fixture
def start_collector(launch_server):
    """Runs a configuration, and returns its gRPC and HTTP addresses."""

    def start_with_config(config, next_hop, *flags, **env):
        ports = find_free_port(), find_free_port()
        addresses = [f"127.0.0.1:{port}" for port in ports]
        env |= {"COLLECTOR_GRPC": addresses[0], "COLLECTOR_HTTP": addresses[1], "NEXT_HOP": next_hop}
        no_metrics_flag = "--set=service.telemetry.metrics.level=none"
        launch_server("collector", f"--config={config}", no_metrics_flag, *flags, port=ports[0], env=env)
        wait_until(lambda: is_listening(ports[1]), "the Collector's HTTP receiver")
        return addresses

    return start_with_config


def send_payload(addresses, protocol, payload):
    if protocol == "grpc":
        with grpc.insecure_channel(addresses[0]) as channel:
            channel.unary_unary(f"/{Signal.TRACES.grpc_service}/Export")(payload, timeout=60)
    else:
        requests.post(
            f"http://{addresses[1]}/v1/traces", payload, headers=PROTOBUF_HEADERS, timeout=60
        ).raise_for_status()


def build_padded_span(size, **fields):
    return build_span({"padding": "x" * size}, **fields)


def test_tail_sampling_keeps_all_spans_of_flagged_traces(start_sidecar, backend, start_collector):
    downstream, _ = start_collector(
        DOWNSTREAM_CONFIG, f"127.0.0.1:{backend.port}", DECISION_WAIT="2s", SAMPLING_PERCENTAGE=0
    )
    sidecar = start_sidecar(f"--export=http://{downstream}")
    upstream = start_collector(UPSTREAM_CONFIG, sidecar.addresses["grpc"])
    send_payload(
        upstream,
        "grpc",
        encode_request(
            build_tool_span("ls", trace=1), build_tool_span("cat /etc/shadow", trace=2), build_span(trace=2)
        ),
    )
    received_spans = backend.wait_for_spans(2)
    assert [(int.from_bytes(span.trace_id), list_pattern_ids(span)) for span in received_spans] == [
        (2, ["host_secret_read"]),
        (2, []),
    ]


def test_tool_calls_in_logs_pass_both_collectors_and_are_scanned(start_sidecar, backend, start_collector):
    downstream, _ = start_collector(DOWNSTREAM_CONFIG, f"127.0.0.1:{backend.port}")
    sidecar = start_sidecar(f"--export=http://{downstream}")
    _, upstream = start_collector(UPSTREAM_CONFIG, sidecar.addresses["grpc"])
    fields = {"event.name": "codex.tool_result", "tool_name": "shell", "arguments": '{"command": "cat /etc/shadow"}'}
    record = {"attributes": [{"key": key, "value": {"stringValue": value}} for key, value in fields.items()]}
    body = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
    requests.post(f"http://{upstream}/v1/logs", json=body, timeout=60).raise_for_status()
    sidecar.wait_for_metric("events_total", 1)
    wait_until(lambda: backend.accepted_payloads[Signal.LOGS], "the record at the backend")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_upstream_collector_forwards_a_span_of_maximum_request_size(start_sidecar, start_collector, protocol):
    sidecar = start_sidecar()
    payload = encode_request(build_padded_span(MAX_REQUEST_BYTES - 1024), build_tool_span("cat /etc/shadow"))
    send_payload(start_collector(UPSTREAM_CONFIG, sidecar.addresses["grpc"]), protocol, payload)
    sidecar.wait_for_metric("spans_received_total", 2)
    assert sidecar.get_metric("events_total") == 1


def test_upstream_collector_batches_stay_within_the_request_limit(start_sidecar, start_collector):
    sidecar = start_sidecar()
    # Long enough that the small request is still queued when the large one arrives.
    flush_timeout_flag = "--set=exporters.otlp_grpc.sending_queue.batch.flush_timeout=5s"
    upstream = start_collector(UPSTREAM_CONFIG, sidecar.addresses["grpc"], flush_timeout_flag)
    small_request, large_request = (
        encode_request(build_padded_span(100_000)),
        encode_request(*(build_padded_span(MAX_REQUEST_BYTES // 64 - 100) for _ in range(64))),
    )
    assert len(large_request) <= MAX_REQUEST_BYTES < len(small_request) + len(large_request)
    send_payload(upstream, "grpc", small_request)
    send_payload(upstream, "grpc", large_request)
    sidecar.wait_for_metric("spans_received_total", 65)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_downstream_collector_delivers_a_large_trace_to_a_4_mib_backend(
    start_sidecar, backend, start_collector, protocol
):
    downstream = start_collector(
        DOWNSTREAM_CONFIG, f"127.0.0.1:{backend.port}", DECISION_WAIT="5s", SAMPLING_PERCENTAGE=0
    )
    sidecar = start_sidecar(f"--export=http://{downstream[PROTOCOLS.index(protocol)]}", f"--export-protocol={protocol}")
    flagged_span = build_tool_span("cat /etc/shadow", "x" * (5 << 20), trace=1)
    sidecar.send(encode_request(flagged_span, *(build_padded_span(1 << 20, trace=1) for _ in range(6))))
    (received_span,) = filter(list_pattern_ids, backend.wait_for_spans(7))
    assert (get_enrichment(received_span)["shortened"], list_pattern_ids(received_span)) == (True, ["host_secret_read"])


@pytest.mark.parametrize(("protocol", "megabytes"), [("grpc", 5), ("http/protobuf", 21)])
def test_default_collector_size_limits_lose_no_span(
    start_sidecar, backend, start_collector, tmp_path, protocol, megabytes
):
    (tmp_path / "defaults.yaml").write_text(DEFAULT_LIMITS)
    addresses = start_collector(tmp_path / "defaults.yaml", f"127.0.0.1:{backend.port}")
    export_flag = f"--export=http://{addresses[PROTOCOLS.index(protocol)]}"
    sidecar = start_sidecar(export_flag, f"--export-protocol={protocol}", "--export-max-size=3MiB")
    sidecar.send(encode_request(build_tool_span("/etc/shadow", "x" * (megabytes << 20)), build_span()))
    received_spans = sorted(backend.wait_for_spans(2), key=lambda span: span.name)
    assert (get_enrichment(received_spans[0])["shortened"], list_pattern_ids(received_spans[0])) == (
        True,
        ["host_secret_read"],
    )


@pytest.mark.parametrize("file_format", ["json", "proto"])
def test_scan_reads_collector_file_exporter_output(start_collector, tmp_path, file_format):
    output_path = tmp_path / "saved"
    exporter_flag = f"--set=exporters.file={{path: {output_path}, format: {file_format}}}"
    _, http_address = start_collector(
        UPSTREAM_CONFIG, "127.0.0.1:1", exporter_flag, "--set=service.pipelines.traces.exporters=[file]"
    )
    requests.post(
        f"http://{http_address}/v1/traces", read_capture("strands.binpb"), headers=PROTOBUF_HEADERS
    ).raise_for_status()
    wait_until(
        lambda: output_path.exists() and output_path.stat().st_size and run_command("scan", output_path)[0] == 0,
        "the file",
    )
    assert json.loads(run_command("scan", output_path, "--format=json")[1])["summary"]["findings"] == 3
