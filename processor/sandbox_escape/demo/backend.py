"""An OTLP backend that stores received spans. It parses them with the official protobuf classes, like any backend."""

import json
from dataclasses import dataclass
from typing import Self

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from yarl import URL

from sandbox_escape.otlp.signals import Signal
from sandbox_escape.receive.access import Address


@dataclass(frozen=True, slots=True)
class ReceivedSpan:
    code: str
    events: list[dict[str, str]]


class Backend:
    def __init__(self, address: Address) -> None:
        self.spans: list[ReceivedSpan] = []
        export_handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(self._handle_export)
        handler = grpc.method_handlers_generic_handler(Signal.TRACES.grpc_service, {"Export": export_handler})
        self._server = grpc.aio.server(handlers=[handler])
        self.address = Address(address.host, self._server.add_insecure_port(str(address)))
        self.url = URL(f"http://{self.address}")

    async def __aenter__(self) -> Self:
        await self._server.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._server.stop(None)

    async def _handle_export(self, payload: bytes, _: object) -> bytes:
        for resource in ExportTraceServiceRequest.FromString(payload).resource_spans:
            self.spans += [_summarize_span(span) for scope in resource.scope_spans for span in scope.spans]
        return b""


def _summarize_span(span: Span) -> ReceivedSpan:
    attributes = {attribute.key: attribute.value.string_value for attribute in span.attributes}
    events = [
        {attribute.key.removeprefix("sandbox_escape."): attribute.value.string_value for attribute in event.attributes}
        for event in span.events
    ]
    arguments = json.loads(attributes.get("gen_ai.tool.call.arguments", "{}"))
    if len(arguments) > 1:
        lines = [attributes["gen_ai.tool.name"], *(f"{key}={value}" for key, value in arguments.items())]
        return ReceivedSpan("\n".join(lines), events)
    return ReceivedSpan(next(iter(arguments.values()), ""), events)
