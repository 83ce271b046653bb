import socket
import sys
import time
from importlib.metadata import version

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from prometheus_client.parser import text_string_to_metric_families

from sandbox_escape.cli.fleet_flags import read_resource_attributes
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.telemetry.metrics import Metrics
from sandbox_escape.telemetry.otlp import PushView
from sandbox_escape.telemetry.scrape import ScrapeView

INJECTION_TEXT = 'a"} 1\nsandbox_escape_forged_total 9\n\x1b[2J\u202e\\'
EVENT_LABELS = {
    "pattern_id": "p",
    "severity": "high",
    "source": "arguments",
    "project": INJECTION_TEXT,
    "tool": INJECTION_TEXT,
}


@pytest.fixture
def metrics():
    metrics = Metrics()
    metrics.events.add(2, *EVENT_LABELS.values())
    metrics.scan_seconds.add(0.25)
    metrics.rules_stale.set(True)
    metrics.queue_bytes.readers[(Signal.TRACES,)] = lambda: 7
    return metrics


def parse_push_request(view):
    (resource_metrics,) = ExportMetricsServiceRequest.FromString(view.render()).resource_metrics
    (scope_metrics,) = resource_metrics.scope_metrics
    return resource_metrics.resource, scope_metrics.scope, {metric.name: metric for metric in scope_metrics.metrics}


def get_attributes(message):
    return {item.key: item.value.string_value for item in message.attributes}


def test_a_scrape_has_names_types_help_and_labels_as_text(metrics):
    families = {family.name: family for family in text_string_to_metric_families(ScrapeView(metrics).render().decode())}
    events, queue = families["sandbox_escape_events"], families["sandbox_escape_queue_bytes"]
    assert (events.type, events.documentation) == ("counter", metrics.events.description)
    assert [sample[:3] for sample in events.samples] == [("sandbox_escape_events_total", EVENT_LABELS, 2)]
    assert queue.type == "gauge"
    assert [sample[:3] for sample in queue.samples] == [("sandbox_escape_queue_bytes", {"signal": "traces"}, 7)]
    assert [sample.value for sample in families["sandbox_escape_forged"].samples] == [0]
    assert "process_resident_memory_bytes" in families or sys.platform != "linux"


def test_counters_are_pushed_as_cumulative_sums_from_one_start(metrics):
    start_time_ns, view = time.time_ns(), PushView(metrics)
    first = parse_push_request(view)[2]["sandbox_escape.events"]
    metrics.events.add(3, *EVENT_LABELS.values())
    second = parse_push_request(view)[2]["sandbox_escape.events"]
    assert second.description == metrics.events.description
    assert (second.sum.is_monotonic, second.sum.aggregation_temporality) == (True, AGGREGATION_TEMPORALITY_CUMULATIVE)
    (first_point,), (second_point,) = first.sum.data_points, second.sum.data_points
    assert (first_point.as_int, second_point.as_int, get_attributes(second_point)) == (2, 5, EVENT_LABELS)
    assert (
        start_time_ns
        <= first_point.start_time_unix_nano
        == second_point.start_time_unix_nano
        <= first_point.time_unix_nano
        < second_point.time_unix_nano
    )


def test_a_push_has_gauges_fractions_and_zeros_but_no_empty_metric(metrics):
    metrics_by_name = parse_push_request(PushView(metrics))[2]
    assert set(metrics_by_name) == {
        f"sandbox_escape.{metric.name}" for metric in metrics.list_metrics() if metric.read_values()
    }
    (queue_point,) = metrics_by_name["sandbox_escape.queue_bytes"].gauge.data_points
    assert (queue_point.as_int, get_attributes(queue_point)) == (7, {"signal": "traces"})
    assert queue_point.time_unix_nano
    assert metrics_by_name["sandbox_escape.rules_stale"].gauge.data_points[0].as_int == 1
    assert metrics_by_name["sandbox_escape.scan_seconds"].sum.data_points[0].as_double == 0.25
    assert metrics_by_name["sandbox_escape.forged"].sum.data_points[0].WhichOneof("value") == "as_int"


def test_a_push_sets_the_service_identity_and_inherits_other_resource_attributes(metrics, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "agent")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=agent, team = a%2Cb=c ,broken,=x,,raw=\udcff")
    inherited = read_resource_attributes()
    resource, scope, _ = parse_push_request(PushView(metrics, inherited))
    identity = {"service.name": "sandbox-escape", "service.instance.id": socket.gethostname()}
    assert get_attributes(resource) == identity | {"team": "a,b=c", "raw": "\ufffd"}
    assert (scope.name, scope.version) == ("sandbox_escape", version("sandbox-escape-processor"))
