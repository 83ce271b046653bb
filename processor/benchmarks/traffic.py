"""Sends requests through a subject to a sink in this process, and accounts for every span."""

import http.client
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import grpc

from sandbox_escape.otlp.envelope import count_items, iter_scopes, parse_envelope
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.view_pb2 import Span

# Sending blocks at this many undelivered spans, so that peak memory reflects processing and not a backlog.
MAX_IN_FLIGHT_SPANS = 2048
SendRequest = Callable[[bytes], object]


@dataclass(frozen=True, slots=True)
class Load:
    """Requests of equal size whose span ids count from 1."""

    requests: Sequence[bytes]
    spans_per_request: int
    is_json: bool = False
    requests_per_second: float | None = None


class DeliveredSpan(NamedTuple):
    arrival_time: float
    payload: bytes


class Sink:
    def __init__(self) -> None:
        self.arrivals: list[tuple[float, bytes]] = []
        self._span_count = 0
        self._arrival_condition = threading.Condition()
        export: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(self._handle_export)
        handler = grpc.method_handlers_generic_handler(Signal.TRACES.grpc_service, {"Export": export})
        self._server = grpc.server(ThreadPoolExecutor(2), [handler], options=[("grpc.max_receive_message_length", -1)])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def send_load(self, send_request: SendRequest, load: Load) -> list[float]:
        """Sends `load` and waits until all its spans arrive. Returns the send time of each request."""
        self.arrivals, self._span_count = [], 0
        send_times: list[float] = []
        for index, request in enumerate(load.requests):
            if load.requests_per_second and send_times:
                time.sleep(max(send_times[0] + index / load.requests_per_second - time.perf_counter(), 0))
            self._wait_for_spans(index * load.spans_per_request - MAX_IN_FLIGHT_SPANS)
            send_times.append(time.perf_counter())
            send_request(request)
        self._wait_for_spans(len(send_times) * load.spans_per_request)
        return send_times

    def get_delivered_spans(self) -> dict[int, DeliveredSpan]:
        """Returns the spans of the last load, keyed by span id."""
        return {
            int.from_bytes(Span.FromString(span).span_id): DeliveredSpan(arrival_time, span)
            for arrival_time, payload in self.arrivals
            for scope in iter_scopes(parse_envelope(payload))
            for span in scope.items
        }

    def _wait_for_spans(self, expected_count: int) -> None:
        with self._arrival_condition:
            if not self._arrival_condition.wait_for(lambda: self._span_count >= expected_count, 60):
                raise SystemExit(f"spans are missing: {self._span_count} of {expected_count} arrived")

    def _handle_export(self, payload: bytes, _: object) -> bytes:
        arrival_time, span_count = time.perf_counter(), count_items(parse_envelope(payload))
        with self._arrival_condition:
            self.arrivals.append((arrival_time, payload))
            self._span_count += span_count
            self._arrival_condition.notify()
        return b""


def make_sender(addresses: Mapping[str, str], load: Load) -> SendRequest:
    return _make_json_sender(addresses["http"]) if load.is_json else make_grpc_sender(addresses["grpc"])


def make_grpc_sender(address: str, timeout_seconds: float = 60) -> SendRequest:
    channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
    export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{Signal.TRACES.grpc_service}/Export")
    return lambda request: export(request, timeout=timeout_seconds)


def _make_json_sender(address: str) -> SendRequest:
    connection = http.client.HTTPConnection(address)

    def send_request(request: bytes) -> None:
        connection.request("POST", "/v1/traces", request, {"Content-Type": "application/json"})
        response = connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise SystemExit(f"HTTP {response.status}: {body!r}")

    return send_request
