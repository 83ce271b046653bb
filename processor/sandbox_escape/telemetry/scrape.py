"""The sidecar's metrics and the process metrics, in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from sandbox_escape.telemetry.metrics import Metrics


class ScrapeView(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[CounterMetricFamily | GaugeMetricFamily]:
        for metric in self._metrics.list_metrics():
            if series := metric.read_values():
                family_type = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
                family = family_type(metric.prometheus_name, metric.description, labels=metric.labels)
                for labels, value in series.items():
                    family.add_metric(list(map(str, labels)), value)
                yield family
