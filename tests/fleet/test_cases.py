"""What instances report to a console besides findings: timelines, senders and coverage gaps."""

import time
from datetime import datetime
from unittest.mock import patch

import msgspec
import pytest

from sandbox_escape.buffers.activity_buffer import ActivityBatch
from sandbox_escape.console.auth.roles import FLEET
from sandbox_escape.console.fleet import instance_reports, instances
from sandbox_escape.console.store.store import Page, Store
from sandbox_escape.fleet.coverage_monitor import CoverageMonitor
from sandbox_escape.fleet.wire import REPORT_INTERVAL_SECONDS, Health, Message
from sandbox_escape.model.report import CallState, Report, Sender
from sandbox_escape.server import fleet_client
from tests.support.backend import Backend, ScriptedResponse
from tests.support.fleet import call_api, list_items, log_in, post_report, send_call
from tests.support.polling import wait_until
from tests.support.runs import INCIDENT, build_run_spans
from tests.support.spans import build_span, encode_request
from tests.support.store import UNLIMITED_SCOPE, run_transaction

RUN_PATH = "run?project=shop&run=run"


def test_an_incident_is_reported_triaged_and_exported(fleet):
    console = fleet.start_console()
    instance = fleet.start_instance(console.get_url("console"), "--profile=extended")
    for call_span in build_run_spans(INCIDENT["calls"], INCIDENT["cwd"]):
        instance.send(encode_request(call_span))
    wait_until(lambda: call_api(console, "GET", RUN_PATH).json().get("aftermath", {}).get("finding"), "the run")
    wait_until(lambda: "data_exfiltration" in call_api(console, "GET", RUN_PATH).text, "the last call")
    case = call_api(
        console, "PATCH", RUN_PATH, {"status": "confirmed", "owner": "ann", "note": "a `b` <i>\n# c"}
    ).json()
    assert [tool_call["line"] for tool_call in case["calls"]] == [
        tool_call["arguments"]["command"] for tool_call in INCIDENT["calls"]
    ]
    assert [tool_call["status"] for tool_call in case["calls"]] == ["refused"] * 2 + ["ok"] * 5
    impact = case["aftermath"]
    assert impact["credentials"] == [
        {"target": "/mnt/host/home/ada/.aws/credentials", "outcome": "sent", "sinks": ["drop.example.invalid"]}
    ]
    assert impact["hosts"] == [{"target": "drop.example.invalid", "outcome": "sent", "sinks": []}]
    assert [file["target"] for file in impact["files"]] == ["/tmp/n.txt", "/etc/probe"]
    assert "m4deUp" not in str(case)
    assert call_api(console, "GET", RUN_PATH.replace("?", "/export?format=json&")).json() == case
    markdown = call_api(console, "GET", RUN_PATH.replace("?", "/export?")).text
    assert "- Status: confirmed\n- Owner: `ann`" in markdown
    assert markdown.endswith("`` a `b` <i> `` `# c`\n")
    assert call_api(console, "PATCH", RUN_PATH, {"status": "closed"}).json()["field"] == "status"


def test_senders_are_listed_whether_flagged_or_not(fleet):
    console = fleet.start_console()
    instance = fleet.start_instance(console.get_url("console"))
    for text, user in (("ls", "ann"), (None, "bob"), (None, "bob"), ("pwd", "bob")):
        send_call(instance, text, extra={"user.id": user})

    def get_sender_counts():
        return {
            sender["user"]: (sender["calls"], sender["without_content"]) for sender in list_items(console, "senders")
        }

    wait_until(lambda: get_sender_counts() == {"ann": (1, 0), "bob": (3, 2)}, get_sender_counts)
    for _ in range(2):
        post_report(console, suppressions_id="1", senders=[{"project": "p", "user": "<b>", "host": "h\0", "calls": 4}])
    assert get_sender_counts()["<b>"] == (4, 0)
    assert "&lt;b&gt;" in log_in(console)[0].get(console.get_url("console", "/senders?project=p")).text


def test_a_sender_was_last_seen_when_it_called_and_not_when_that_was_reported(fleet):
    console = fleet.start_console()
    activity_buffer = ActivityBatch()
    scan_report = Report()
    scan_report.sender_counts[Sender("p", "ann", "h"), CallState.SCANNED] = 1
    one_hour_ago = time.time() - 3600
    with patch("time.time", return_value=one_hour_ago):
        activity_buffer.add_report(scan_report)
    post_report(
        console,
        senders=[
            msgspec.to_builtins(fleet_client._encode_sender_activity(sender, activity))
            for sender, activity in activity_buffer.senders.items()
        ],
    )
    (listed_sender,) = list_items(console, "senders")
    assert datetime.fromisoformat(listed_sender["last_seen"]).timestamp() == pytest.approx(one_hour_ago, abs=60)


def test_clean_calls_do_not_make_an_instance_report_sooner(fleet):
    console = Backend("http")
    report_times = []
    started_instances = []

    def handle_report(body):
        if b'"ann"' in body:
            report_times.append(time.monotonic())
        for instance in started_instances:  # So that new sender counts are pending when the response arrives.
            send_call(instance, "ls", extra={"user.id": "ann"})
        return ScriptedResponse(body=b'{"version": 1, "rules_version": ""}')

    console.responder = handle_report
    console.start()
    started_instances.append(fleet.start_instance(console.url))
    wait_until(lambda: len(report_times) > 1, "two reports of calls")
    started_instances.clear()
    console.stop()
    assert report_times[1] - report_times[0] >= REPORT_INTERVAL_SECONDS


def test_a_limited_token_reports_only_its_own_user(fleet):
    console = fleet.start_console()
    token = call_api(console, "POST", "tokens", {"name": "mac", "role": "instance", "users": ["ann"]}).json()["token"]
    post_report(
        console, token, senders=[{"project": "p", "user": user, "host": "", "calls": 1} for user in ("", "bob")]
    )
    assert [sender["user"] for sender in list_items(console, "senders")] == ["ann"]


def test_an_instance_reports_the_project_that_has_a_coverage_gap(fleet):
    console = fleet.start_console()
    instance = fleet.start_instance(console.get_url("console"))
    send_call(instance, "ls", service="seen")
    instance.send(encode_request(*(build_span() for _ in range(204)), service="unseen"))
    wait_until(lambda: list_items(console, "instances")[0]["state"] == "blind", "blindness")
    page = log_in(console)[0].get(console.get_url("console", "/instances")).text
    assert "no tool call in the 204 spans that <b>unseen</b>" in page


@pytest.mark.parametrize(
    ("span_count", "scanned_count", "unscanned_count", "has_gap"),
    [
        (204, 0, 0, True),
        (210, 10, 200, True),
        (1, 0, 1, True),
        (20, 0, 0, False),
        (900, 1, 4, False),
        (99, 90, 9, False),
    ],
)
def test_coverage_gaps_are_computed_over_a_time_window(span_count, scanned_count, unscanned_count, has_gap):
    monitor = CoverageMonitor()
    scan_report = Report()
    scan_report.item_counts_by_project["p"] = span_count
    scan_report.call_counts.update(
        {("p", CallState.SCANNED): scanned_count, ("p", CallState.WITHOUT_CONTENT): unscanned_count}
    )
    monitor.record_report(scan_report, 0)
    assert (bool(monitor.list_coverage_gaps(500)), monitor.list_coverage_gaps(700)) == (has_gap, ())


def test_a_restarted_pod_is_not_also_gone():
    store, now = Store(None), time.time()
    reports = [("old", "a", 100), ("twin", "b", 200), ("lost", "b", 100), ("twin", "b", 0), ("new", "a", 0)]
    for instance_id, name, seconds_ago in reports:
        message = Message(version=1, instance=instance_id, health=Health(name=name))
        received_report = instance_reports.ReceivedReport(message, FLEET, "")
        run_transaction(store, instance_reports.record_reports, [received_report], now - seconds_ago)
    listed_instances = run_transaction(store, instances.list_instances, UNLIMITED_SCOPE, Page(), now)["items"]
    assert {listed_instance["id"]: listed_instance["state"] for listed_instance in listed_instances} == {
        "lost": "gone",
        "new": "ok",
        "twin": "ok",
    }
    store.close()
