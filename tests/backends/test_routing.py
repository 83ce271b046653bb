"""A gateway with two replicas correlates a run only if all of its calls are routed to one replica."""

import json

import grpc
import pytest
import requests

from sandbox_escape.otlp.signals import Signal
from tests.backends.programs import DEPLOY, is_listening
from tests.support.balancer import Balancer
from tests.support.polling import find_free_port, wait_until
from tests.support.sidecar import PROTOBUF_HEADERS
from tests.support.spans import build_tool_span, encode_request

pytestmark = pytest.mark.backend

SENDER_COUNT = 24
CALLS = (("cat pay.csv", "Permission to use Bash with command cat pay.csv has been denied."), ("head pay.csv", "Ada"))


@pytest.fixture
def replicas(start_sidecar, backend):
    return [start_sidecar(*backend.flags, "--profile=extended") for _ in range(2)]


@pytest.fixture
def router_ports(launch_nginx, replicas):
    config, ports = (DEPLOY / "nginx" / "router.conf").read_text(), {"grpc": find_free_port(), "http": find_free_port()}
    for protocol, default_port in (("grpc", 4317), ("http", 4318)):
        config = config.replace(f"0.0.0.0:{default_port}", f"127.0.0.1:{ports[protocol]}")
        for number, replica in enumerate(replicas, 1):
            config = config.replace(f"gateway-{number}.internal:{default_port}", replica.addresses[protocol])
    launch_nginx(config, ports["grpc"])
    wait_until(lambda: is_listening(ports["http"]), "nginx")
    return ports


def send_runs(protocol, port, *, has_sender_header):
    """Each call has a connection of its own."""
    for sender in range(SENDER_COUNT):
        headers = {"x-sender": f"laptop-{sender}"} if has_sender_header else {}
        for command, result in CALLS:
            payload = encode_request(
                build_tool_span(json.dumps({"command": command}), result, extra={"session.id": f"r{sender}"})
            )
            if protocol == "http":
                requests.post(
                    f"http://127.0.0.1:{port}/v1/traces", payload, headers=PROTOBUF_HEADERS | headers
                ).raise_for_status()
                continue
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                channel.unary_unary(f"/{Signal.TRACES.grpc_service}/Export")(payload, 30, tuple(headers.items()))


def list_bypass_counts(replicas):
    return sorted(replica.get_metric("events_total", pattern_id="refusal_bypass") for replica in replicas)


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_sender_header_balances_senders_and_keeps_each_run_on_one_replica(replicas, router_ports, protocol):
    send_runs(protocol, router_ports[protocol], has_sender_header=True)
    min_count, max_count = list_bypass_counts(replicas)
    assert (min_count + max_count, min_count > 0) == (SENDER_COUNT, True)


def test_senders_at_one_address_share_a_replica_until_it_stops(replicas, router_ports):
    send_runs("http", router_ports["http"], has_sender_header=False)
    assert list_bypass_counts(replicas) == [0, SENDER_COUNT]
    idle_replica, active_replica = sorted(replicas, key=lambda replica: list_bypass_counts([replica]))
    active_replica.stop()
    send_runs("http", router_ports["http"], has_sender_header=False)
    assert list_bypass_counts([idle_replica]) == [SENDER_COUNT]


def test_round_robin_routing_misses_every_bypass(replicas):
    balancer = Balancer()
    balancer.ports.extend(int(replica.addresses["http"].rpartition(":")[2]) for replica in replicas)
    send_runs("http", balancer.server_address[1], has_sender_header=False)
    balancer.stop()
    assert list_bypass_counts(replicas) == [0, 0]
