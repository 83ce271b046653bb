import json

import pytest
import yaml

from tests.backends.programs import DEPLOY, run_node_script
from tests.support.backend import OK, UNAVAILABLE
from tests.support.spans import build_span, encode_request, list_pattern_ids

pytestmark = pytest.mark.backend


@pytest.mark.parametrize("exporter", ["grpc", "proto", "http"])
def test_javascript_sdk_delivers_spans(start_sidecar, backend, exporter):
    sidecar = start_sidecar(*backend.flags)
    run_node_script(
        "send.js", exporter, sidecar.get_url("grpc") if exporter == "grpc" else sidecar.get_url("http", "/v1/traces")
    )
    (received_span,) = backend.wait_for_spans(1)
    assert list_pattern_ids(received_span) == ["js_function_constructor"]
    assert received_span.attributes[3].value.int_value == 2**40


def test_grpc_exporter_without_retries_waits_for_queue_capacity(start_sidecar, backend):
    sidecar = start_sidecar(*backend.flags, "--queue-size=1KiB")
    backend.responder = lambda _: UNAVAILABLE
    sidecar.send(encode_request(build_span({"filler": "x" * 2000})))
    initial_scan_seconds = sidecar.get_metric("scan_seconds_total")
    backend.responder = lambda _: OK if sidecar.get_metric("scan_seconds_total") > initial_scan_seconds else UNAVAILABLE
    run_node_script("send.js", "grpc", sidecar.get_url("grpc"))
    assert len(backend.wait_for_spans(2)) == 2


def test_traceql_queries_match_grafana_grammar():
    queries = [search["traceql"] for search in yaml.safe_load((DEPLOY / "searches.yaml").read_text())]
    assert json.loads(run_node_script("traceql.js", *queries, "{ event. = }")) == ["{ event. = }"]
