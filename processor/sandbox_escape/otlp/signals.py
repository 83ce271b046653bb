"""The three telemetry signals, and their names in each protocol."""

from enum import StrEnum

TRANSCRIPT_SCOPE = "sandbox_escape.transcript"  # The scope name of spans that are generated from transcripts.


class Signal(StrEnum):
    TRACES = "traces"
    LOGS = "logs"
    METRICS = "metrics"

    @property
    def http_path(self) -> str:
        return f"/v1/{self}"

    @property
    def package(self) -> str:
        return f"opentelemetry.proto.collector.{self._proto_name}.v1"

    @property
    def grpc_service(self) -> str:
        return f"{self.package}.{self._proto_name.title()}Service"

    @property
    def service_module(self) -> str:
        return f"{self.package}.{self._proto_name}_service_pb2"

    @property
    def _proto_name(self) -> str:
        return "trace" if self is Signal.TRACES else self.value
