import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.sidecar import ADMIN_TOKEN
from tests.support.spans import build_tool_span, encode_request

RUN, USER = "<b>run</b> &?#/1", "ann@example.com"


def get_page(console, path, **query):
    return requests.get(
        console.sidecar.get_url("console", path), query, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}
    )


@pytest.fixture
def console_with_run(console):
    """The later call arrives first."""
    for second, text in ((2, "cat /etc/shadow"), (1, "import os")):
        span = build_tool_span(text)
        span.start_time_unix_nano = span.end_time_unix_nano = (1_700_000_000 + second) * 10**9
        batch = ExportTraceServiceRequest.FromString(encode_request(span))
        for key, value in {"session.id": RUN, "user.email": USER, "k8s.pod.name": "agent-7"}.items():
            batch.resource_spans[0].resource.attributes.add(key=key).value.string_value = value
        console.sidecar.send(batch.SerializeToString())
    return console


def test_the_api_returns_the_user_and_resource_attributes(console_with_run):
    (finding,) = console_with_run.list_items(f"findings?user={USER}&severity=high&since=2020-01-01T00:00:00Z")
    assert (finding["run"], finding["place"]["k8s.pod.name"], finding["time"]) == (
        RUN,
        "agent-7",
        "2023-11-14T22:13:22.000Z",
    )
    assert finding["trace_url"] == f"http://jaeger.example/trace/{finding['trace_id']}"
    (run,) = console_with_run.list_items("runs")
    assert (run["run"], run["user"], run["findings"], run["severity"]) == (RUN, USER, 2, "high")
    assert console_with_run.list_items("findings?run=%00") == []


def test_the_pages_lead_to_a_run_in_the_order_of_its_calls(console_with_run):
    html = get_page(console_with_run, "/run", run=RUN).text
    timeline_html = html.partition("What happened")[2]
    assert timeline_html.index("import os") < timeline_html.index("/etc/shadow")
    assert all(text in html for text in (USER, "agent-7", "Open trace", "context action"))
    for path in ("/findings", "/runs", "/groups/1"):
        text = get_page(console_with_run, path).text
        html += text
        assert 'href="/run?project=' in text
    assert "<b>run" not in html
    assert "limit=1" in get_page(console_with_run, "/run", run=RUN, limit=1).text


def test_bad_searches_are_explained(console):
    for field in ("since", "until", "severity", "limit"):
        reply = console.call_api("GET", f"findings?{field}=soon")
        assert (reply.status_code, reply.json()["field"]) == (400, field)
    assert [get_page(console, "/run", run=run).status_code for run in ("", "unknown")] == [400, 404]


def test_a_list_names_the_parameters_that_it_ignored(console_with_run):
    for path in ("groups", "findings", "runs", "instances", "audit", "tokens", "allowlist"):
        assert console_with_run.call_api("GET", f"{path}?usr=ann&limit=1").json()["ignored"] == ["usr"]
    assert console_with_run.call_api("GET", "runs?user=ann&trace_id=1").json()["ignored"] == ["trace_id"]


def test_a_trace_is_found_as_backends_print_it(console):
    expected_id = f"{0xABC << 108:032x}"
    for trace in (int(expected_id, 16), 7):
        console.send_call("cat /etc/shadow", trace=trace)
    links = (
        f"http://jaeger.example/trace/{expected_id}?uiFind={'1' * 16}",
        f"http://g.example/?q=%22{expected_id.lstrip('0')}%22",
    )
    for search_text in (expected_id, f" {expected_id.lstrip('0').upper()}\n", *links):
        assert [
            finding["trace_id"]
            for finding in get_page(console, "/api/v1/findings", trace_id=search_text).json()["items"]
        ] == [expected_id]
    assert get_page(console, "/api/v1/findings", trace_id="http://jaeger.example/").json()["items"] == []


@pytest.mark.parametrize("path", ["findings", "runs"])
def test_valid_and_invalid_time_ranges(console_with_run, path):
    assert console_with_run.list_items(f"{path}?since=2020-01-01 12:00&until=2999-01-01")
    assert console_with_run.list_items(f"{path}?until=2020-01-01") == []
    assert all(f'name="{name}"' in get_page(console_with_run, f"/{path}").text for name in ("since", "until"))
    error_page = get_page(console_with_run, f"/{path}", user=USER, until="soon")
    assert error_page.status_code == 400
    assert all(text in error_page.text for text in (f'value="{USER}"', 'value="soon"', "Until: must be a date"))
