"""Three sidecars, and two console replicas on PostgreSQL."""

import json
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from itertools import count

import pytest
import requests

from sandbox_escape.otlp.signals import Signal
from tests.support.backend import Backend
from tests.support.balancer import Balancer
from tests.support.fleet import (
    RECORD,
    call_api,
    count_events,
    list_items,
    log_in,
    post_report,
    send_call,
    wait_for_rules,
)
from tests.support.polling import find_free_port, wait_until
from tests.support.processes import COMMAND, build_environment
from tests.support.sidecar import ADMIN_TOKEN
from tests.support.spans import build_tool_span, encode_request

pytestmark = pytest.mark.backend


@pytest.fixture
def webhook():
    server = Backend("http/protobuf").start()
    yield server
    server.stop()


@pytest.fixture
def service():
    balancer = Balancer()
    yield balancer
    balancer.stop()


@pytest.fixture
def replicas(fleet, postgres_url, service, webhook):
    flags = (f"--database={postgres_url}", f"--notify={webhook.url}/hook", f"--console-link={service.url}")
    service.ports.extend((find_free_port(), find_free_port()))
    return [fleet.start_console(*flags, port=port) for port in service.ports]


@pytest.fixture
def sidecars(fleet, replicas, service):
    return [fleet.start_instance(service.url, "--project=shop", name=f"pod-{number}") for number in range(3)]


def list_messages(webhook):
    return [json.loads(body) for body in list(webhook.accepted_payloads[Signal.TRACES])]


def test_killing_a_replica_under_load_loses_and_duplicates_no_finding(replicas, sidecars):
    killed_replica, surviving_replica = replicas
    stop_sending = threading.Event()

    def generate_load(sidecar):
        sent_span_ids = []
        while not stop_sending.wait(0.05):
            spans = [build_tool_span("cat /etc/shadow") for _ in range(10)]
            sidecar.send(encode_request(*spans))
            sent_span_ids += [span.span_id.hex() for span in spans]
        return sent_span_ids

    with ThreadPoolExecutor(3) as senders:
        futures = [senders.submit(generate_load, sidecar) for sidecar in sidecars]
        try:
            wait_until(lambda: count_events(surviving_replica) > 300, "findings before the kill")
            killed_replica.process.send_signal(signal.SIGSTOP)  # So that a report is in progress at the kill.
            wait_until(
                lambda: any(sidecar.get_metric("fleet_findings_waiting") > 200 for sidecar in sidecars), "a backlog"
            )
            killed_replica.stop(signal.SIGKILL)
            event_count_at_kill = count_events(surviving_replica)
            wait_until(
                lambda: any(sidecar.get_metric("fleet_report_failures_total") for sidecar in sidecars),
                "a failed report",
            )
            wait_until(lambda: count_events(surviving_replica) > event_count_at_kill + 600, "findings after the kill")
        finally:
            stop_sending.set()
    sent_span_ids = [span_id for future in futures for span_id in future.result()]
    for sidecar in sidecars:
        sidecar.wait_for_metric("fleet_findings_waiting", 0)
    stored_span_ids = []
    for offset in count(0, 500):
        if not (findings := list_items(surviving_replica, f"findings?limit=500&offset={offset}")):
            break
        stored_span_ids += [finding["span_id"] for finding in findings]
    assert sorted(stored_span_ids) == sorted(sent_span_ids)
    assert count_events(surviving_replica) == len(sent_span_ids)
    assert [instance["state"] for instance in list_items(surviving_replica, "instances")] == ["ok"] * 3


def test_alertable_findings_are_stored_once_and_notified_despite_kills_and_lost_replies(
    fleet, postgres, postgres_url, service, webhook, tmp_path
):
    database_proxy, generator, sent_projects = Balancer(), random.Random(1), []
    database_proxy.ports.append(postgres.port)
    url = postgres_url.replace(f":{postgres.port}/", f":{database_proxy.server_address[1]}/")
    flags = (f"--database={url}", f"--notify={webhook.url}/hook")
    ports = (find_free_port(), find_free_port())
    service.ports.extend(ports)
    replicas = [fleet.start_console(*flags, port=port) for port in ports]
    sidecars = [fleet.start_instance(service.url, f"--data-dir={tmp_path / str(index)}") for index in range(3)]
    service.should_drop_reply = lambda _: generator.random() < 0.2
    for iteration in range(6):
        database_proxy.should_drop_reply = lambda data: b"COMMIT" in data and generator.random() < 0.2
        for number in range(12):
            sent_projects.append(f"project-{iteration}-{number}-x")
            assert send_call(sidecars[number % 3], "cat /etc/shadow", service=sent_projects[-1]) == 1
        sidecars[iteration % 3].stop(signal.SIGKILL)
        sidecars[iteration % 3] = fleet.start_instance(service.url, f"--data-dir={tmp_path / str(iteration % 3)}")
        replicas[iteration % 2].stop(signal.SIGKILL)
        database_proxy.should_drop_reply = lambda _: False  # A console does not start without its database.
        replicas[iteration % 2] = fleet.start_console(*flags, port=ports[iteration % 2])

    def list_unnotified_projects():
        text = json.dumps(list_messages(webhook))
        return [project for project in sent_projects if project not in text]

    wait_until(lambda: not list_unnotified_projects(), list_unnotified_projects, 120)
    assert sorted(finding["project"] for finding in list_items(replicas[0], "findings?limit=500")) == sorted(
        sent_projects
    )
    assert count_events(replicas[1]) == len(sent_projects)
    database_proxy.stop()


def test_replicas_share_logins_and_post_a_finding_once(replicas, webhook):
    browser, csrf = log_in(replicas[0])
    form = {"csrf": csrf, "projects": "*", "pattern_id": "python_os_import", "reason": "Expected", "confirm": "on"}
    assert browser.post(replicas[1].get_url("console", "/rules/allow"), form).ok
    assert call_api(
        replicas[0], "PATCH", f"allowlist/{list_items(replicas[0], 'allowlist')[0]['id']}", {"reason": "x"}
    ).ok
    with ThreadPoolExecutor(4) as senders:
        assert all(senders.map(lambda replica: post_report(replica, records=[RECORD]).ok, replicas * 2))
    wait_until(lambda: list_messages(webhook), "a message")
    assert [replica.stop() for replica in replicas] == [0, 0]
    assert len(list_messages(webhook)) == 1


def test_findings_and_rules_survive_a_database_outage(fleet, postgres, postgres_url):
    console = fleet.start_console(f"--database={postgres_url}")
    call_api(console, "POST", "allowlist", {"pattern_id": "python_os_import", "reason": "r", "projects": ["*"]})
    sidecar = fleet.start_instance(console.get_url("console"))
    wait_for_rules(console, 1)
    postgres.stop()
    try:
        assert (send_call(sidecar, "cat /etc/shadow"), send_call(sidecar, "import os")) == (1, 0)
        sidecar.wait_for_log("takes no reports")
        assert requests.get(console.get_url("metrics", "/healthz")).ok
    finally:
        postgres.start()
    sidecar.wait_for_metric("fleet_findings_waiting", 0)
    assert count_events(console) == 1


def test_allow_entry_created_from_a_notification_reaches_every_sidecar(replicas, sidecars, webhook, page):
    run_attributes = {"session.id": "run 1&2", "user.id": "ann"}
    assert [send_call(sidecar, "cat /etc/shadow", extra=run_attributes) for sidecar in sidecars] == [1, 1, 1]
    wait_until(lambda: count_events(replicas[0]) == 3 and list_messages(webhook), "the findings and a message")
    page.goto(unescape(list_messages(webhook)[0]["blocks"][1]["text"]["text"].strip("<>").removesuffix("|Open")))
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    page.get_by_role("button", name="Log in").click()
    assert page.get_by_role("heading", level=1).inner_text() == "Run run 1&2 high open"
    assert all(word in page.locator("main").inner_text() for word in ("ann", "pod-0", "pod-1", "pod-2"))

    page.get_by_role("link", name="host_secret_read").first.click()
    page.get_by_role("link", name="Allow this call").first.click()
    page.get_by_label("Reason").fill("An audit script")
    page.get_by_label("Also resolve").check()
    page.get_by_role("button", name="Save allow entry").click()
    page.locator("aside .badge.resolved").wait_for()
    wait_for_rules(replicas[1], 3)
    assert [send_call(sidecar, "cat /etc/shadow", extra=run_attributes) for sidecar in sidecars] == [0, 0, 0]
    page.get_by_role("link", name="Instances").click()
    page.get_by_role("heading", name="Instances").wait_for()
    assert page.get_by_text("the current rules").count() == 3


def test_the_demo_opens_on_its_run(page):
    with subprocess.Popen(
        [*COMMAND, "demo", "--console"], stdout=subprocess.PIPE, text=True, env=build_environment()
    ) as demo:
        try:
            page.goto(next(line for line in demo.stdout if "console is at" in line).split()[-1])
            page.get_by_role("link", name="host_secret_read").first.wait_for()
            assert page.get_by_role("heading", level=1).inner_text().startswith("Run ")
        finally:
            demo.terminate()
