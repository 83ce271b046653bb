import asyncio
import json
import resource
import signal
from dataclasses import replace
from functools import partial

import msgspec
import psutil
import pytest

from sandbox_escape.model.finding import Finding, Outcome, Severity, Source
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.notify.links import LinkBuilder
from sandbox_escape.notify.message import (
    MAX_MESSAGE_BYTES,
    MAX_NOTIFICATIONS,
    build_message,
    fits_slack_message,
    truncate_to_message_limits,
)
from sandbox_escape.notify.outbox import DEFERRED_RETRY_SECONDS, MAX_GROUPS, MAX_RUNS, Notification, Outbox
from sandbox_escape.notify.queue import NotificationQueue
from sandbox_escape.otlp.signals import Signal
from tests.support.backend import INVALID, OK, TRANSIENT_ERRORS, UNAVAILABLE, list_posted_messages
from tests.support.fleet import RECORD, list_items, post_report
from tests.support.polling import wait_until
from tests.support.spans import build_span, build_tool_span, encode_request

SECRET_PATH = "/services/T0/B0/the-secret"


def truncate_to_slack_limits(notifications, link):
    return truncate_to_message_limits(notifications, lambda candidates: fits_slack_message(candidates, link))


def build_secret_read_span():
    return build_tool_span("cat /etc/shadow", extra={"session.id": "run 1"})


def build_record(finding_id, severity=Severity.HIGH, project="shop", text="cat"):
    finding = Finding("p", severity, text, text, Source.ARGUMENTS, "", text, "", Outcome.UNKNOWN, "", (0, 0))
    resource_attributes = {"host.name": text, "k8s.pod.name": text}
    return FindingRecord(
        replace(finding, finding_id=str(finding_id)),
        project,
        "ab",
        "cd",
        text,
        text,
        resource_attributes=resource_attributes,
    )


def test_the_first_finding_is_posted_immediately_with_a_link_and_the_digest_on_stop(start_console_sidecar, webhook):
    sidecar = start_console_sidecar("--notify", webhook.url + SECRET_PATH)
    sidecar.send(encode_request(build_secret_read_span(), build_tool_span("import os")))
    (first,) = wait_until(lambda: list_posted_messages(webhook), "a message")
    assert first["text"] == "sandbox-escape: high host_secret_read in shop"
    (finding,) = list_items(sidecar, "findings?severity=high")
    link = f"{sidecar.get_url('console')}/run?project=shop&amp;run=run%201#finding-{finding['finding_id']}"
    assert first["blocks"][1]["text"]["text"] == f"<{link}|Open>"
    sidecar.send(encode_request(build_secret_read_span(), build_secret_read_span()))
    assert sidecar.stop() == 0
    (_, digest) = list_posted_messages(webhook)
    assert "2 more since" in digest["text"]


def test_an_outage_is_retried_and_loses_no_span(start_sidecar, webhook):
    webhook.responder = lambda _: replace(UNAVAILABLE, message=SECRET_PATH)
    sidecar = start_sidecar("--notify", webhook.url + SECRET_PATH, "--console-link=https://me:pw@console.example/x/")
    sidecar.send(encode_request(build_secret_read_span()))
    sidecar.wait_for_log("a notification failed")
    assert sidecar.get_metric("spans_received_total") == 1
    webhook.responder = lambda _: OK
    sidecar.wait_for_metric("notified_findings_total", 1, state="sent")
    assert "<https://console.example/x/run?" in json.dumps(list_posted_messages(webhook))
    assert "the-secret" not in "".join(sidecar.log_lines)


def test_a_rejected_message_is_retained_and_does_not_block_the_next(start_sidecar, webhook):
    webhook.responder = lambda body: INVALID if b"shop" in body else OK
    sidecar = start_sidecar("--notify", webhook.url)
    sidecar.send(encode_request(build_secret_read_span()))
    sidecar.wait_for_log("a notification failed")
    sidecar.send(encode_request(build_secret_read_span(), service="bank"))
    sidecar.wait_for_metric("notified_findings_total", 1, state="sent")
    assert sidecar.get_metric("notifications_waiting") == 1


def test_digests_and_escalation():
    outbox = Outbox(300)

    def send_due_notifications(now):
        notifications = outbox.list_due_notifications(now, 20)
        outbox.mark_sent(notifications, now)
        return [(notification.count, notification.is_digest) for notification in notifications]

    outbox.add_record(build_record(1), 0)
    assert send_due_notifications(0) == [(1, False)]
    outbox.add_record(build_record(2), 1)
    assert (send_due_notifications(299), send_due_notifications(300)) == ([], [(1, True)])
    outbox.add_record(build_record(3, Severity.CRITICAL), 301)
    assert (send_due_notifications(301), send_due_notifications(601), outbox.groups) == ([(1, False)], [], {})


def test_a_repeated_finding_is_queued_once_also_across_a_restart(tmp_path):
    for _ in range(2):
        queue = NotificationQueue(tmp_path, 300, pytest.fail)
        queue.add_record(build_record(1))
        queue.add_record(replace(build_record(1), is_revision=True))
        assert queue.pending_count == 1
        asyncio.run(queue.close())


def test_a_finding_added_during_a_post_is_not_marked_as_sent():
    outbox = Outbox(300)
    outbox.add_record(build_record(1), 0)
    in_flight = outbox.list_due_notifications(0, 20)
    outbox.add_record(build_record(2, Severity.CRITICAL), 1)
    outbox.mark_sent(in_flight, 2)
    assert [
        (notification.example.finding.finding_id, notification.count)
        for notification in outbox.list_due_notifications(2, 20)
    ] == [("2", 1)]


def test_a_rejected_example_is_replaced_by_the_next():
    outbox = Outbox(300)
    outbox.add_record(build_record(1), 0)
    for _ in range(3):
        outbox.mark_rejected(outbox.list_due_notifications(0, 20), 0)
    assert outbox.list_due_notifications(0, 20) == []
    outbox.add_record(build_record(2), 1)
    assert [
        (notification.example.finding.finding_id, notification.count)
        for notification in outbox.list_due_notifications(1, 20)
    ] == [("2", 2)]


def test_rejected_groups_are_retried_after_new_ones_in_order_of_severity():
    outbox = Outbox(300)

    def list_due_projects(now):
        return [notification.example.project for notification in outbox.list_due_notifications(now, 20)]

    for now, (project, severity) in enumerate([("a", Severity.HIGH), ("b", Severity.HIGH), ("c", Severity.CRITICAL)]):
        outbox.add_record(build_record(project, severity, project), now)
        while notifications := outbox.list_due_notifications(now, 20):
            outbox.mark_rejected(notifications, now)
    now = DEFERRED_RETRY_SECONDS
    outbox.add_record(build_record("new", project="new"), now)
    for expected in (["new"], ["c"], ["a", "b"]):
        assert list_due_projects(now) == expected
        outbox.mark_sent(outbox.list_due_notifications(now, 20), now)
    assert outbox.pending_count == 0


def test_a_notification_is_retained_while_the_webhook_returns_404(start_sidecar, webhook):
    webhook.responder = lambda _: TRANSIENT_ERRORS["proxy"]
    sidecar = start_sidecar("--notify", webhook.url)
    sidecar.send(encode_request(build_secret_read_span()))
    wait_until(lambda: webhook.attempt_count >= 3, "three refusals")
    webhook.responder = lambda _: OK
    assert sidecar.stop() == 0
    assert [body["text"] for body in list_posted_messages(webhook)] == ["sandbox-escape: high host_secret_read in shop"]


@pytest.mark.parametrize("has_console", [False, True], ids=["alone", "with a console"])
@pytest.mark.parametrize("failure", [UNAVAILABLE, INVALID], ids=["down", "refusing"])
def test_a_restart_posts_what_the_webhook_had_not_accepted(
    start_sidecar, start_console_sidecar, webhook, home_env, failure, has_console
):
    start_notifying_sidecar = partial(
        start_console_sidecar if has_console else start_sidecar, "--notify", webhook.url, env=home_env
    )
    webhook.responder = lambda _: failure
    sidecar = start_notifying_sidecar()
    sidecar.send(encode_request(build_secret_read_span()))
    wait_until(lambda: webhook.attempt_count, "a failed post")
    sidecar.send(encode_request(build_secret_read_span(), service="bank"))
    sidecar.stop(signal.SIGKILL)
    webhook.responder = lambda _: OK
    restarted = start_notifying_sidecar()
    restarted.wait_for_metric("notified_findings_total", 2, state="sent")
    assert restarted.stop() == start_notifying_sidecar().stop() == 0
    assert [json.dumps(list_posted_messages(webhook)).count(f"in {project}\\n") for project in ("shop", "bank")] == [
        1,
        1,
    ]


def test_notifications_in_a_consoles_store_move_to_the_queue(fleet, start_console_sidecar, webhook, tmp_path):
    flags = ("--notify", webhook.url, "--data-dir", tmp_path)
    webhook.responder = lambda _: UNAVAILABLE
    console = fleet.start_console(*flags)
    assert post_report(console, records=[RECORD]).ok
    console.stop(signal.SIGKILL)
    webhook.responder = lambda _: OK
    assert start_console_sidecar(*flags).stop() == start_console_sidecar(*flags).stop() == 0
    assert len(list_posted_messages(webhook)) == 1


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs to limit another process")
def test_a_full_disk_refuses_no_span_and_delays_no_notification(start_sidecar, webhook):
    sidecar = start_sidecar("--notify", webhook.url)
    psutil.Process(sidecar.process.pid).rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    sidecar.send(encode_request(build_secret_read_span()))
    assert "host_secret_read" in wait_until(lambda: list_posted_messages(webhook), "a message")[0]["text"]
    assert sidecar.get_metric("store_errors_total", store="notifications")


@pytest.mark.parametrize("text", ["x" * 9000, '"\\' * 9000, "😀" * 9000, "a.b" * 9000], ids=range(4))
def test_messages_stay_under_slacks_limit_and_omit_no_finding(start_sidecar, webhook, text):
    notifications = [Notification(build_record(1, project=text[:100], text=text), 1, False, False)] * MAX_NOTIFICATIONS
    link = LinkBuilder(trace_url="http://jaeger/{trace_id}" + "x" * 1400).build_link
    assert 0 < len(msgspec.json.encode(build_message(truncate_to_slack_limits(notifications, link), link))) <= 8000
    sidecar = start_sidecar("--notify", webhook.url)
    for index in range(12):
        sidecar.send(encode_request(build_tool_span(f"cat /etc/shadow # {text}", tool=text), service=f"{index}{text}"))
    sidecar.wait_for_metric("notified_findings_total", 12, state="sent")
    assert max(map(len, webhook.accepted_payloads[Signal.TRACES])) <= 8000


def test_invented_projects_are_bounded_and_all_counted():
    outbox = Outbox(300)
    for index in range(3 * MAX_GROUPS):
        outbox.add_record(build_record(index, project=f"p{index}"), 0)
    outbox.add_record(build_record("last", Severity.CRITICAL, "victim"), 0)
    notifications = outbox.list_due_notifications(0, 9999)
    assert (len(notifications), sum(notification.count for notification in notifications)) == (
        MAX_GROUPS + 1,
        3 * MAX_GROUPS + 1,
    )
    assert notifications[0].example.project == "victim"


@pytest.mark.parametrize("repeat_count", [1, 100])
def test_span_text_cannot_mention_or_link_and_fits_slacks_limits(repeat_count):
    text = "<!channel> @here <@U1> #general https://a.example|x www.b.example mailto:c &lt; [d](e)\n" * repeat_count
    notifications = [Notification(build_record(1, project=text[:200], text=text), 1, False, False)] * MAX_NOTIFICATIONS
    body = build_message(notifications, LinkBuilder(trace_url="http://jaeger/{trace_id}").build_link)
    texts = [body["text"], *(block["text"]["text"] for block in body["blocks"])]
    assert len(body["blocks"]) <= 50
    assert max(map(len, texts)) <= 3000
    text_without_links = "".join(texts).replace("<http://jaeger/ab|Open>", "")
    assert [
        marker for marker in ("<", "@", "#", "&", "://", ".example", "mailto:", "](") if marker in text_without_links
    ] == []


def test_every_run_is_listed_with_its_user_and_link_and_no_digest_is_early():
    outbox = Outbox(300)
    link = LinkBuilder("https://console.example").build_link
    messages = []
    for index in range(45):
        outbox.add_record(replace(build_record(index), run=f"run{index}", user=f"user{index}"), 0)
    for second in range(1000):
        outbox.add_record(replace(build_record(f"loop{second}"), run="run0"), second)
        if notifications := truncate_to_slack_limits(outbox.list_due_notifications(second, MAX_NOTIFICATIONS), link):
            messages.append((second, msgspec.json.encode(build_message(notifications, link)).decode()))
            outbox.mark_sent(notifications, second)
    assert [second for second, _ in messages] == [0, 300, 600, 900]
    assert max(len(text) for _, text in messages) <= MAX_MESSAGE_BYTES
    sent_text = "".join(text for _, text in messages[:3])
    assert [
        index
        for index in range(45)
        if f"user: user{index}," not in sent_text or f"run=run{index}#finding-{index}|" not in sent_text
    ] == []


@pytest.mark.parametrize("has_fleet_console", [False, True])
def test_users_from_later_parent_spans_are_in_the_digest(start_sidecar, fleet, webhook, has_fleet_console):
    console = fleet.start_console("--notify", webhook.url) if has_fleet_console else None
    sidecar = fleet.start_instance(console.get_url("console")) if console else start_sidecar("--notify", webhook.url)
    for trace, user in enumerate(("ann", "bob"), 1):
        sidecar.send(
            encode_request(build_tool_span("cat /etc/shadow", trace=trace, number=2, parent_span_id=(1).to_bytes(8)))
        )
        wait_until(lambda: list_posted_messages(webhook), "the first message")
        sidecar.send(encode_request(build_span({"user.id": user, "session.id": f"of-{user}"}, trace=trace, number=1)))
    assert sidecar.stop() == 0
    assert not console or console.stop() == 0
    first, digest = map(json.dumps, list_posted_messages(webhook))
    assert "user:" not in first
    assert "1 more since" in digest
    assert "user: bob, run: of-bob" in digest
    assert "Now known for an earlier finding, user: ann, run: of-ann" in digest


def test_a_user_added_during_a_post_is_sent_once_and_not_counted():
    outbox = Outbox(300)
    record_without_user = replace(build_record(1), run="ab", user="")
    outbox.add_record(record_without_user, 0)
    first = outbox.list_due_notifications(0, 1)
    outbox.add_user(replace(record_without_user, run="r", user="ann"), 1)
    outbox.mark_sent(first, 2)
    assert outbox.list_due_notifications(3, 1) == []
    (user_update,) = outbox.list_due_notifications(302, 1)
    assert (user_update.count, user_update.example.user) == (0, "ann")
    assert (
        build_message([user_update], lambda _: None)["text"]
        == "sandbox-escape: The user is now known for high p in shop"
    )
    outbox.mark_sent([user_update], 302)
    assert outbox.list_due_notifications(1000, 1) == []


def test_runs_that_share_a_trace_are_listed_separately():
    outbox = Outbox(300)
    records_without_user = [replace(build_record(index), run="ab", user="") for index in range(4)]
    for record_without_user in records_without_user:
        outbox.add_record(record_without_user, 0)
    for record_without_user, user in zip(records_without_user, ("ann", "bob", "cy", "cy"), strict=True):
        outbox.add_user(replace(record_without_user, run=f"of-{user}", user=user), 0)
    (notification,) = outbox.list_due_notifications(0, 1)
    assert (notification.count, [run_summary.example.user for run_summary in notification.runs]) == (
        4,
        ["ann", "bob", "cy"],
    )


def test_runs_beyond_the_limit_are_counted():
    outbox = Outbox(300)
    for index in range(MAX_RUNS):
        outbox.add_record(replace(build_record(index), run=str(index)), 0)
    (notification,) = outbox.list_due_notifications(0, MAX_NOTIFICATIONS)
    assert (notification.count, len(notification.runs)) == (MAX_RUNS, MAX_RUNS // 4 + 1)
