import json

from sandbox_escape.telemetry.metrics import Metrics
from tests.support.spans import build_tool_span, encode_request, list_pattern_ids

HOSTILE_NAME = 'a"} 1\n\x1b[2J\u202e\\'


def test_series_are_bounded_and_keep_pattern_and_severity(start_sidecar):
    sidecar = start_sidecar()
    sidecar.send(
        b"".join(
            encode_request(build_tool_span("import os", tool=f"t{index}"), service=f"s{index}") for index in range(3000)
        )
    )
    sidecar.send(encode_request(build_tool_span("cat /etc/shadow", tool="late")))
    assert len(sidecar.list_samples("events_total")) <= 2000
    assert sidecar.get_metric("events_total", pattern_id="python_os_import", severity="low") == 3000
    assert sidecar.get_metric("events_total", pattern_id="host_secret_read", project="shop", tool="late") == 1


def test_very_many_patterns_stay_within_the_bound():
    metrics = Metrics()
    for number in range(5000):
        metrics.count_event(f"custom.r{number}", "high", "arguments", "shop", "bash")
    assert len(metrics.events.values) <= 2000
    assert sum(metrics.events.values.values()) == 5000


def test_findings_past_the_cap_are_counted(start_sidecar, write_rules_file):
    sidecar = start_sidecar(
        "--rules", write_rules_file(json.dumps({"rules": [{"id": f"r{index}", "pattern": "x"} for index in range(25)]}))
    )
    sidecar.send(encode_request(build_tool_span("x")))
    assert (sidecar.get_metric("events_total"), sidecar.get_metric("omitted_events_total")) == (25, 5)


def test_hostile_names_are_escaped_in_metrics_and_logs(start_sidecar):
    sidecar = start_sidecar(env={"OTEL_SDK_DISABLED": "true"})
    sidecar.send(encode_request(build_tool_span("import os", tool=HOSTILE_NAME), service=HOSTILE_NAME))
    assert sidecar.get_metric("events_total", tool=HOSTILE_NAME, project=HOSTILE_NAME) == 1
    assert [record["tool"] for record in sidecar.find_logs("finding") if "tool" in record] == [HOSTILE_NAME]


def test_repeated_findings_are_aggregated_and_high_finding_is_still_logged(start_sidecar):
    sidecar = start_sidecar("--no-snippets")
    sidecar.send(
        encode_request(*(build_tool_span("import os") for _ in range(500)), build_tool_span("cat /etc/shadow"))
    )
    sidecar.stop()
    finding_logs = [record for record in sidecar.find_logs("finding") if "pattern_id" in record]
    assert len(finding_logs) < 30
    assert sum(record.get("folded", 1) for record in finding_logs) == 501
    assert [record["pattern_id"] for record in finding_logs if record["level"] == "warning"] == ["host_secret_read"]
    assert "/etc/shadow" not in "".join(sidecar.log_lines)
    assert sidecar.find_logs("spans go nowhere")


def test_a_gateway_keeps_a_sidecars_findings_without_counting_them(start_sidecar, backend):
    gateway = start_sidecar(*backend.flags, "--trust-upstream")
    sidecar = start_sidecar("--export", gateway.get_url("grpc"), "--profile=extended")
    sidecar.send(encode_request(build_tool_span("nsenter -t 1")))
    assert list_pattern_ids(backend.wait_for_spans(1)[0]) == ["container_breakout"]
    assert (sidecar.get_metric("events_total"), gateway.get_metric("events_total")) == (1, 0)
