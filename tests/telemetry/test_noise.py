"""A flood of findings does not hide other findings from the log or the metrics."""

from collections import Counter

import pytest

from sandbox_escape.telemetry.metrics import Metrics
from tests.support.spans import build_tool_span, encode_request

SECRET_READ_COMMAND = "cat /etc/shadow"


def test_a_log_line_has_the_user_host_and_call_time(start_sidecar):
    sidecar = start_sidecar()
    call = build_tool_span(
        SECRET_READ_COMMAND, extra={"session.id": "r1", "user.id": "ada"}, start_time_unix_nano=86400 * 10**9
    )
    sidecar.send(encode_request(call, resource={"k8s.pod.name": "pod-7", "host.name": "node-1"}))
    (line,) = wait_for_findings(sidecar)
    expected = {"run": "r1", "user": "ada", "pod": "pod-7", "host": "node-1", "context": "action"}
    assert (expected | {"call_time": "1970-01-02T00:00:00.000Z"}).items() <= line.items()


def wait_for_findings(sidecar):
    sidecar.stop()
    return [line for line in sidecar.find_logs("finding") if "pattern_id" in line]


def test_thirty_secret_reads_log_thirty_lines(start_sidecar):
    sidecar = start_sidecar()
    sidecar.send(encode_request(*(build_tool_span(SECRET_READ_COMMAND, trace=1) for _ in range(30))))
    assert len(wait_for_findings(sidecar)) == 30


@pytest.mark.parametrize("has_console", [False, True])
def test_without_export_the_log_has_every_finding_of_medium_or_higher_severity(
    start_sidecar, start_console_sidecar, has_console
):
    sidecar = start_console_sidecar() if has_console else start_sidecar()
    commands = [SECRET_READ_COMMAND] * 150 + ["cat /etc/passwd"] * 40 + ["import os"] * 40
    sidecar.send(encode_request(*(build_tool_span(command, trace=1) for command in commands)))
    lines = Counter(line["severity"] for line in wait_for_findings(sidecar) if "folded" not in line)
    assert lines == {"high": 150, "medium": 40, "low": 10}


@pytest.mark.parametrize(("trace", "victim"), [(1, "shop"), (None, "bank")], ids=["one run", "a run for each"])
def test_alertable_decoys_do_not_suppress_another_runs_log_line(start_sidecar, backend, trace, victim):
    sidecar = start_sidecar(*backend.flags)
    decoys = encode_request(*(build_tool_span(SECRET_READ_COMMAND, trace=trace) for _ in range(1500)))
    sidecar.send(
        decoys + encode_request(build_tool_span(SECRET_READ_COMMAND, extra={"session.id": "victim"}), service=victim)
    )
    lines = wait_for_findings(sidecar)
    assert "victim" in [line.get("run") for line in lines]
    assert len(lines) < 1200
    assert sum(line.get("folded", 1) for line in lines) == 1501


def test_a_flood_does_not_replace_another_projects_metric_label():
    metrics = Metrics()
    for index in range(5000):
        metrics.count_event(f"p{index % 9}", "low", "arguments", f"s{index}", f"t{index}")
        metrics.count_event("host_secret_read", "high", "arguments", "decoy", f"t{index}")
    metrics.count_event("host_secret_read", "high", "arguments", "victim", "bash")
    assert metrics.events.values["host_secret_read", "high", "arguments", "victim", "other"] == 1


def test_event_series_of_all_severities_stay_within_the_limit():
    metrics = Metrics()
    for index in range(2000):
        for severity in ("low", "medium", "high", "critical"):
            metrics.count_event(f"p{index}", severity, ("arguments", "result")[index % 2], f"s{index}", "bash")
    assert len(metrics.events.values) <= 2000
