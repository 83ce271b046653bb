import json

import pytest
import requests

from tests.support.polling import wait_until
from tests.support.sidecar import run_command
from tests.support.spans import DATA, parse_spans

pytestmark = pytest.mark.backend

RECORDED_FILE = DATA / "agents" / "claude-code.traces.binpb"


def scan_content(content):
    status, output, error = run_command("scan", "--format=json", stdin=content)
    assert status == 0, error
    keys = ("trace_id", "span_id", "pattern_id", "severity", "source", "outcome")
    return sorted([finding[key] for key in keys] for finding in json.loads(output)["findings"])


@pytest.mark.parametrize("path", ["api/traces", "api/v3/traces"])
def test_jaeger_download_has_the_same_findings_as_the_original_payload(start_sidecar, jaeger_ports, path):
    payload = RECORDED_FILE.read_bytes()
    start_sidecar(f"--export=http://127.0.0.1:{jaeger_ports['otlp']}").send(payload)
    trace_ids = {span.trace_id.hex() for span in parse_spans(payload)}

    def download_traces(path):
        return [requests.get(f"http://127.0.0.1:{jaeger_ports['query']}/{path}/{trace_id}") for trace_id in trace_ids]

    def count_stored_spans():
        return sum(
            len(trace["spans"]) for response in download_traces("api/traces") for trace in response.json()["data"] or ()
        )

    wait_until(lambda: count_stored_spans() == len(parse_spans(payload)), "every span in Jaeger")
    assert (
        scan_content(b"\n".join(response.content for response in download_traces(path))) == scan_content(payload) != []
    )
