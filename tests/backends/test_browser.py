import pytest

from tests.support.sidecar import ADMIN_TOKEN
from tests.support.spans import build_tool_span, encode_request, list_pattern_ids

pytestmark = pytest.mark.backend

HOSTILE_TOOL_NAME = "<img src=x onerror=alert(1)>*"


def test_allow_entry_and_pattern_created_in_the_browser_take_effect(start_console_sidecar, backend, page):
    sidecar = start_console_sidecar(*backend.flags, "--in-memory")

    def scan_call(text, tool=HOSTILE_TOOL_NAME):
        span_count = len(backend.list_spans())
        sidecar.send(encode_request(build_tool_span(text, tool=tool)))
        return list_pattern_ids(backend.wait_for_spans(span_count + 1)[-1])

    assert scan_call("cat /etc/shadow") == ["host_secret_read"]
    page.goto(sidecar.get_url("console"))
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="host_secret_read").click()
    assert page.locator(".sample .tool").inner_text() == HOSTILE_TOOL_NAME
    assert page.locator(".sample mark").inner_text() == "/etc/shadow"
    assert page.locator("main img").count() == 0
    assert "in memory" in page.locator(".banner").inner_text()

    page.get_by_role("link", name="Allow this call").first.click()
    page.get_by_label("Reason").fill("An audit script")
    page.get_by_label("Also resolve").check()
    page.get_by_role("button", name="Save allow entry").click()
    page.locator("aside .badge.resolved").wait_for()
    assert scan_call("cat /etc/shadow") == []
    assert (
        scan_call("cat /etc/shadow", tool=HOSTILE_TOOL_NAME + "x")
        == scan_call("cat /etc/passwd")
        == ["host_secret_read"]
    )

    page.get_by_role("link", name="Rules").click()
    page.get_by_role("link", name="New pattern").click()
    page.locator("[name=project]").fill("shop")
    page.locator("[name=id]").fill("prod")
    page.locator("[name=pattern]").fill("psql(?=x)")
    page.locator("#verdict").get_by_text("look-around").wait_for()
    page.locator("[name=pattern]").fill("psql .*prod")
    page.get_by_label("Try it on").fill(f"é {HOSTILE_TOOL_NAME} psql -h prod -c x")
    page.locator("#verdict pre", has_text=HOSTILE_TOOL_NAME).wait_for()
    assert page.locator("#verdict mark").inner_text() == "psql -h prod"
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("link", name="custom.prod").wait_for()
    assert scan_call("psql -h prod") == ["custom.prod"]
