"""The sidecar's metrics as an OTLP export request."""

import socket
import time
from collections.abc import Iterable, Mapping
from importlib.metadata import version

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from sandbox_escape.telemetry.metrics import Metrics
from sandbox_escape.unicode import replace_surrogates


class PushView:
    def __init__(self, metrics: Metrics, resource_attributes: Mapping[str, str] | None = None) -> None:
        self._metrics = metrics
        self._start_time_ns = time.time_ns()
        self._scope = InstrumentationScope(name="sandbox_escape", version=version("sandbox-escape-processor"))
        # These override `resource_attributes`, which may be shared with the agent and name its service.
        identity = {"service.name": "sandbox-escape", "service.instance.id": socket.gethostname()}
        self._resource = Resource(attributes=build_key_values({**(resource_attributes or {}), **identity}.items()))

    def render(self) -> bytes:
        now_ns = time.time_ns()
        request = metrics_pb2.MetricsData()  # The same on the wire as ExportMetricsServiceRequest.
        scope_metrics = request.resource_metrics.add(resource=self._resource).scope_metrics.add(scope=self._scope)
        for metric in self._metrics.list_metrics():
            if not (series := metric.read_values()):
                continue  # Some backends reject a metric without points.
            message = scope_metrics.metrics.add(name=f"sandbox_escape.{metric.name}", description=metric.description)
            if metric.is_counter:
                message.sum.aggregation_temporality = metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
                message.sum.is_monotonic = True
            points = message.sum.data_points if metric.is_counter else message.gauge.data_points
            start_time_ns = self._start_time_ns if metric.is_counter else 0
            for labels, value in series.items():
                attributes = build_key_values(zip(metric.labels, map(str, labels), strict=True))
                point = points.add(attributes=attributes, start_time_unix_nano=start_time_ns, time_unix_nano=now_ns)
                if isinstance(value, int):
                    point.as_int = int(value)  # protobuf refuses a bool.
                else:
                    point.as_double = value
        return request.SerializeToString()


def build_key_values(pairs: Iterable[tuple[str, str]]) -> list[KeyValue]:
    return [
        KeyValue(key=replace_surrogates(key), value=AnyValue(string_value=replace_surrogates(value)))
        for key, value in pairs
    ]
