"""A finding is reported once, as soon as it is detected."""

import requests

from tests.support.backend import OK, UNAVAILABLE
from tests.support.polling import wait_until
from tests.support.sidecar import ADMIN_TOKEN
from tests.support.spans import build_span, build_tool_span, encode_request, get_enrichment


def count_console_events(sidecar):
    response = requests.get(
        sidecar.get_url("console", "/api/v1/groups"), headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}
    )
    return sum(group["events"] for group in response.json()["items"])


def test_refused_batch_reports_findings_immediately_and_retries_do_not(start_console_sidecar, backend):
    backend.responder = lambda _: UNAVAILABLE
    sidecar, payload = (
        start_console_sidecar(*backend.flags, "--queue-size=2KiB"),
        encode_request(build_tool_span("cat /etc/shadow")),
    )
    sidecar.send(encode_request(build_span({"filler": "x" * 3000})))
    assert sidecar.post(payload).status_code == 503
    assert sidecar.get_metric("events_total") == 1
    wait_until(lambda: count_console_events(sidecar), "the console")

    backend.responder = lambda _: OK
    for _ in range(2):
        wait_until(lambda: sidecar.post(payload).ok, "queue capacity")
    _, first_copy, second_copy = sorted(backend.wait_for_spans(3), key=lambda span: len(span.events))
    (log_record,) = (record for record in sidecar.find_logs("finding") if "pattern_id" in record)
    assert (
        get_enrichment(first_copy.events[0])["finding_id"]
        == get_enrichment(second_copy.events[0])["finding_id"]
        == log_record["finding_id"]
    )
    assert (
        sidecar.get_metric("events_total"),
        sidecar.get_metric("tool_calls_total"),
        count_console_events(sidecar),
    ) == (1, 1, 1)
