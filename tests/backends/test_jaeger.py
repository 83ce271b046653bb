import json

import pytest
import requests
import yaml

from sandbox_escape.otlp.signals import Signal
from tests.backends.programs import DEPLOY
from tests.support.polling import wait_until
from tests.support.spans import DATA, build_tool_span, encode_request

pytestmark = pytest.mark.backend


def test_codex_call_is_found_by_the_documented_search(start_sidecar, jaeger_ports):
    sidecar = start_sidecar(f"--export=http://127.0.0.1:{jaeger_ports['otlp']}")
    sidecar.send((DATA / "agents" / "codex.logs.binpb").read_bytes(), Signal.LOGS)
    documented_search = yaml.safe_load((DEPLOY / "searches.yaml").read_text())[0]["jaeger"]
    query = {
        "service": "codex_exec",
        "start": 1,
        "end": 2**62 // 1000,
        "tags": json.dumps(dict([documented_search.split("=")])),
    }
    url = f"http://127.0.0.1:{jaeger_ports['query']}/api/traces"
    (trace,) = wait_until(lambda: requests.get(url, query).json()["data"], "the Codex trace")
    assert [span["operationName"] for span in trace["spans"]].count("execute_tool exec_command") == 5
    assert "host_secret_read:/etc/shadow" in json.dumps(trace)


def test_each_documented_search_finds_the_flagged_trace_and_not_the_clean_one(start_sidecar, jaeger_ports):
    sidecar = start_sidecar(f"--export=http://127.0.0.1:{jaeger_ports['otlp']}", "--profile=extended")
    code = "open(b64decode('L2V0Yy9zaGFkb3c=')); open('/proc/1/environ')"
    flagged_span = build_tool_span(code, "PATH=/bin\0LANG=C\0", "run_python", trace=1)
    clean_span = build_tool_span("print(1)", "1", "run_python", trace=2, extra={"sandbox_escape.detected": True})
    sidecar.send(encode_request(flagged_span, clean_span))

    def search_traces(tags):
        query = {"service": "shop", "start": 1, "tags": json.dumps(dict(tag.split("=") for tag in tags.split()))}
        traces = requests.get(f"http://127.0.0.1:{jaeger_ports['query']}/api/traces", query).json()["data"]
        return sorted(int(trace["traceID"], 16) for trace in traces or ())

    wait_until(lambda: search_traces("") == [1, 2], "both traces")
    documented_searches = [
        entry["jaeger"] for entry in yaml.safe_load((DEPLOY / "searches.yaml").read_text()) if "jaeger" in entry
    ]
    assert {tags: search_traces(tags) for tags in documented_searches} == {tags: [1] for tags in documented_searches}
