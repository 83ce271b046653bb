import pytest

from tests.backends.programs import DEPLOY
from tests.support.backend import OK, UNAVAILABLE, Backend
from tests.support.polling import find_free_port, wait_until
from tests.support.records import list_log_records
from tests.support.spans import build_tool_span, encode_request, get_enrichment

pytestmark = pytest.mark.backend


@pytest.fixture
def siem():
    server = Backend("http/protobuf").start()
    yield server
    server.stop()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_records_reach_the_siem_through_its_outage(start_sidecar, launch_server, siem, tmp_path, protocol):
    ports, file = {"grpc": find_free_port(), "http/protobuf": find_free_port()}, tmp_path / "findings.jsonl"
    env = {
        "COLLECTOR_GRPC": f"127.0.0.1:{ports['grpc']}",
        "COLLECTOR_HTTP": f"127.0.0.1:{ports['http/protobuf']}",
        "SIEM_ENDPOINT": siem.url,
        "SIEM_AUTHORIZATION": "Bearer test",
        "FINDINGS_FILE": str(file),
    }
    config, no_metrics_flag = DEPLOY / "collector" / "siem.yaml", "--set=service.telemetry.metrics.level=none"
    launch_server("collector", f"--config={config}", no_metrics_flag, port=ports[protocol], env=env)
    siem.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(
        f"--findings-export=http://127.0.0.1:{ports[protocol]}", "--findings-export-protocol", protocol
    )
    sidecar.send(encode_request(build_tool_span("cat /etc/shadow", extra={"user.id": "ada"})))
    sidecar.wait_for_log("will be retried")
    siem.responder = lambda _: OK
    (record,) = wait_until(lambda: list_log_records(siem), "the record")
    assert (get_enrichment(record)["user"], siem.headers["authorization"]) == ("ada", "Bearer test")
    assert {attribute.key: attribute.value.string_value for attribute in record.attributes}[
        "event.name"
    ] == "sandbox_escape.finding"
    wait_until(lambda: get_enrichment(record)["finding_id"] in file.read_text(), "the record in the file")
