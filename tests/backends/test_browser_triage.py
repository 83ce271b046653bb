"""Triage and allowlisting as a responder does them, on a desktop and a phone."""

import pytest

from tests.support.browser import check_page_rendering
from tests.support.console import Console
from tests.support.sidecar import ADMIN_TOKEN

pytestmark = pytest.mark.backend

SHADOW_LINE = "root:$6$salt$abcdefghijklmnopqrstuvwxyz:19000:0:99999:7:::"


class BrowserConsole(Console):
    def __init__(self, sidecar, browser_page):
        super().__init__(sidecar)
        self.page = browser_page

    def open_path(self, path):
        self.page.goto(self.sidecar.get_url("console", path))

    def click_button(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name, exact=True).click()

    def open_allow_form(self, snippet):
        self.page.locator(".sample", has_text=snippet).get_by_role("link", name="Allow this call").click()
        self.page.get_by_label("Reason").fill("Expected")

    def get_text(self, selector):
        return self.page.locator(selector).inner_text()


@pytest.fixture(params=[1280, 375])
def console(request, start_console_sidecar, page):
    browser_console = BrowserConsole(start_console_sidecar(), page)
    page.set_viewport_size({"width": request.param, "height": 700})
    page.set_default_timeout(10_000)
    browser_console.open_path("/")
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    browser_console.click_button("Log in")
    return browser_console


def test_allow_entry_suppresses_its_sample_and_does_not_resolve_the_group(console):
    origin_fields = {"tool": "list_users", "extra": {"user.id": "ann", "session.id": "r1"}}
    console.send_call("grep app /etc/passwd", **origin_fields)
    console.send_call("cat /etc/shadow", result=SHADOW_LINE)
    console.open_path("/run?run=r1")
    console.open_allow_form("grep app")
    assert "1 of the 2 recent" in console.get_text("#preview")
    assert console.page.locator("#preview .problem").count() == 0

    assert (
        "list_users is the same call as the one with grep app /etc/passwd. It applies to the user ann"
        in console.get_text(".sentence")
    )

    console.page.get_by_text("Change what it covers").click()
    console.page.get_by_label("Try it on").fill("tac /etc/shadow")
    console.page.get_by_text("That call would be flagged").wait_for()
    changes = {"paths": "/etc/*", "tools": "", "users": ""}
    suggested_values = {name: console.page.locator(f"[name={name}]").input_value() for name in changes}
    for name, value in changes.items():
        console.page.locator(f"[name={name}]").fill(value)
    console.page.get_by_label("Only the call that was seen").uncheck()
    console.page.get_by_label("Up to").select_option("critical")
    console.page.get_by_text("1 finding that pages").wait_for()
    assert "would be allowed" in console.get_text("#tried")
    assert not console.page.get_by_label("It covers more than this one call").is_checked()
    check_page_rendering(console.page, "allow")
    for name, value in suggested_values.items():
        console.page.locator(f"[name={name}]").fill(value)
    console.page.get_by_label("Only the call that was seen").check()
    console.page.get_by_label("Up to").select_option("medium")
    console.page.get_by_label("It covers more than this one call").wait_for(state="detached")
    console.click_button("Save allow entry")

    assert console.get_text("aside .badge") == "open"
    assert console.send_call("grep app /etc/passwd", **origin_fields) == 0
    assert (
        console.send_call("cat /etc/shadow", **origin_fields)
        == console.send_call("grep app /etc/passwd", tool="list_users")
        == 1
    )


def test_the_form_under_rules_has_the_preview(console):
    console.send_call("cat /etc/shadow")
    console.open_path("/rules/allow?project=shop&pattern_id=host_secret_read")
    console.page.get_by_text("1 finding that pages").wait_for()
    console.page.locator("[name=tools]").fill("other")
    console.page.get_by_text("suppressed none").wait_for()


def test_stale_page_does_not_resolve_newer_findings(console):
    console.send_call("cat /etc/passwd")
    console.open_path("/groups/1")
    console.send_call("cat /etc/shadow", result=SHADOW_LINE)
    console.page.get_by_label("What was done").fill("Harmless")
    console.click_button("Resolve")
    assert "critical" in console.get_text("[role=alert]")
    assert "/etc/shadow" in console.get_text("#unseen")
    assert console.page.get_by_label("What was done").input_value() == "Harmless"
    check_page_rendering(console.page, "stale")

    console.open_allow_form("cat /etc/passwd")
    console.page.get_by_label("Also resolve").check()
    console.send_call("tac /etc/shadow")
    console.click_button("Save allow entry")
    assert console.get_text("aside .badge") == "resolved"


def test_group_shows_the_confirmed_call_and_the_call_that_reopened_it(console):
    first_call_fields = {
        "result": SHADOW_LINE,
        "number": 10**9,
        "start_time_unix_nano": 10**18,
        "end_time_unix_nano": 10**18,
    }
    console.send_call("cat /etc/shadow", **first_call_fields)
    for _ in range(11):
        console.send_call("tac /etc/shadow", result="Permission denied")
    console.open_path("/groups/1")
    assert "2001-09-09" in console.get_text(".sample:has(.confirmed)")
    assert "Confirmed 1 Failed 11" in " ".join(console.get_text("aside dl").split())
    console.page.get_by_label("What was done").fill("Rotated")
    console.click_button("Resolve")
    console.send_call("cat /etc/shadow", **first_call_fields)
    assert console.list_items("groups")[0]["resolved"]

    for index in range(12):
        console.send_call(f"grep user{index} /etc/passwd")
    console.open_path("/groups/1")
    assert console.get_text("h1 .badge") == "medium"
    assert "grep user0 " in console.get_text("#since .sample:has(.reopened)")
    assert "cat /etc/shadow" not in console.get_text("#since")
    check_page_rendering(console.page, "reopened")


def test_tiles_filters_and_pages_agree_with_the_rows(console):
    for project in ("shop", "lab"):
        for command in ("cat /etc/shadow", "import os", "import socket"):
            console.send_call(command, service=project)
    for tile_index in range(4):
        console.open_path("/?project=shop")
        expected_row_count = int(console.get_text(f".tile >> nth={tile_index} >> strong"))
        with console.page.expect_navigation():
            console.page.locator(".tile").nth(tile_index).click()
        assert console.page.locator("tbody tr").count() == expected_row_count
    check_page_rendering(console.page, "groups")

    console.open_path("/?project=typo")
    assert console.page.locator("[name=project]").input_value() == "typo"
    console.open_path("/?state=typo")
    assert "must be one of" in console.get_text("main")
    console.open_path("/?limit=1")
    console.click_button("Filter")
    with console.page.expect_navigation():
        console.page.get_by_role("link", name="Next").click()
    assert console.page.locator("tbody tr").count() == 1
