"""A client for a console's API and pages."""

import re

import requests

from tests.support.sidecar import ADMIN_TOKEN
from tests.support.spans import build_tool_span, encode_request


class Console:
    def __init__(self, sidecar):
        self.sidecar = sidecar

    def call_api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        return requests.request(method, self.sidecar.get_url("console", f"/api/v1/{path}"), json=body, headers=headers)

    def list_items(self, path):
        return self.call_api("GET", path).json()["items"]

    def send_call(self, text, service="shop", **fields):
        """Sends one tool call, and returns the number of new findings."""
        events_before = self.sidecar.get_metric("events_total")
        self.sidecar.send(encode_request(build_tool_span(text, **fields), service=service))
        return self.sidecar.get_metric("events_total") - events_before


def get_route_status(console, route, token=None):
    url = console.get_url("console", re.sub(r"\{.*?\}+", "1", route.path))
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return requests.request(route.method, url, json={}, headers=headers, allow_redirects=False).status_code


def log_in(console):
    browser = requests.Session()
    page = browser.post(console.sidecar.get_url("console", "/login"), {"token": ADMIN_TOKEN})
    return browser, re.search(r'name="csrf" value="([^"]+)"', page.text)[1]
