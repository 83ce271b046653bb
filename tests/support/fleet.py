"""Starts fleet consoles and the instances that report to them."""

import requests

from sandbox_escape.fleet import wire
from tests.support.polling import wait_until
from tests.support.sidecar import ADMIN_TOKEN, FLEET_TOKEN
from tests.support.spans import build_tool_span, encode_request

TOKENS = {"SANDBOX_ESCAPE_ADMIN_TOKEN": ADMIN_TOKEN, "SANDBOX_ESCAPE_FLEET_TOKEN": FLEET_TOKEN}
FINDING = {
    "pattern_id": "host_secret_read",
    "severity": "high",
    "signature": "s",
    "snippet": "a\0b",
    "tool": "bash",
    "source": "arguments",
    "attribute": "a",
    "call_id": "",
    "outcome": "unknown",
    "encoding": "",
    "highlight": [-5, 99],
    "finding_id": "f1",
}
RECORD = {"finding": FINDING, "project": "shop", "trace_id": "ab" * 16, "span_id": "cd" * 8}


class Fleet:
    def __init__(self, start_sidecar):
        self._start_sidecar = start_sidecar

    def start_console(self, *flags, port=0, env=None):
        command = ("console", f"--listen=127.0.0.1:{port}", "--metrics-listen=127.0.0.1:0")
        return self._start_sidecar(*flags, env=TOKENS | (env or {}), command=command)

    def start_instance(self, url, *flags, name="pod-1"):
        env = {"SANDBOX_ESCAPE_FLEET_TOKEN": FLEET_TOKEN, "OTEL_RESOURCE_ATTRIBUTES": f"k8s.pod.name={name}"}
        return self._start_sidecar(f"--console={url}", *flags, env=env)


def call_api(console, method, path, body=None, token=ADMIN_TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return requests.request(
        method, console.get_url("console", f"/api/v1/{path}"), json=body, headers=headers, timeout=60
    )


def list_items(console, path):
    return call_api(console, "GET", path).json()["items"]


def count_events(console):
    return sum(group["events"] for group in list_items(console, "groups?limit=500"))


def send_call(instance, text, service="shop", **fields):
    """Sends one tool call, and returns the number of new findings."""
    events_before = instance.get_metric("events_total")
    instance.send(encode_request(build_tool_span(text, **fields), service=service))
    return instance.get_metric("events_total") - events_before


def wait_for_rules(console, instance_count):
    def has_current_rules():
        listing = call_api(console, "GET", "instances").json()
        versions = [instance["rules_version"] for instance in listing["items"]]
        return versions == [listing["rules_version"]] * instance_count

    wait_until(has_current_rules, lambda: list_items(console, "instances"))


def post_report(console, token=FLEET_TOKEN, **fields):
    body = {"version": 1, "instance": "one", "health": {}} | fields
    return requests.post(
        console.get_url("console", wire.REPORT_PATH), json=body, headers={"Authorization": f"Bearer {token}"}
    )


def log_in(console):
    browser = requests.Session()
    page = browser.post(console.get_url("console", "/login"), {"token": ADMIN_TOKEN}).text
    return browser, page.partition('name="csrf" value="')[2].partition('"')[0]


def build_wire_record(project, user, severity="high"):
    finding = FINDING | {"finding_id": f"{project}.{user}", "snippet": f"cat {project} {user}", "severity": severity}
    return RECORD | {"finding": finding | {"tool": f"tool-of-{user}"}, "project": project, "user": user, "run": "r"}


def create_token(console, role, name=None, **limits):
    reply = call_api(console, "POST", "tokens", {"name": name or role, "role": role, **limits})
    assert reply.status_code == 201, reply.text
    return reply.json()["token"]


def get_page(console, path, secret):
    return requests.get(console.get_url("console", path), headers={"Authorization": f"Bearer {secret}"})
