import pytest

from tests.support.browser import check_page_rendering
from tests.support.console import Console
from tests.support.sidecar import ADMIN_TOKEN

pytestmark = pytest.mark.backend

PATTERNS_PATH = "projects/shop/patterns"
RULES = """
rules: [{id: prod, pattern: psql, unless: replica, projects: billing-*, description: The production database}]
allow: [{pattern_id: python_os_import, reason: A migration, expires: "2020-01-01"}]
overrides:
  - {pattern_id: custom.prod, severity: critical}
  - {pattern_id: python_os_import, severity: high, tools: bash}
"""


@pytest.fixture
def console(start_console_sidecar, write_rules_file, page):
    console = Console(start_console_sidecar("--rules", write_rules_file(RULES)))
    page.set_default_timeout(15_000)
    page.goto(console.sidecar.get_url("console"))
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="Rules").click()
    return console


def get_row_text(page, table, text):
    return " ".join(page.locator(f"#{table} tbody tr", has_text=text).inner_text().split())


def test_rules_page_lists_effective_rules(console, page):
    console.send_call("psql; import os", service="billing-eu")
    page.reload()
    for expected_text in ("billing-*", "Unless replica", "(defined as medium) critical 1 just now"):
        assert expected_text in get_row_text(page, "patterns", "custom.prod")
    assert get_row_text(page, "allowlist", "A migration").startswith("expired")
    for expected_text in ("Overridden to high, for the tools bash", "1 just now"):
        assert expected_text in get_row_text(page, "built-in", "python_os_import")
    assert "Needs --pack data_leakage" in page.locator("#built-in").inner_text()
    page.goto(console.sidecar.get_url("console", "/rules?project=shop"))
    page.get_by_role("link", name="1 more for other projects").wait_for()


def test_edit_preserves_newlines_examples_and_concurrent_change(console, page):
    examples = {"match": ["drop\ntable"], "no_match": ["drop"]}
    console.call_api(
        "POST", PATTERNS_PATH, {"id": "db", "pattern": "drop\ntable", "examples": examples}
    ).raise_for_status()
    page.reload()
    page.get_by_role("link", name="custom.db").click()
    page.locator("#verdict mark").wait_for()
    page.locator("[name=pattern]").fill("drop\nindex")
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("alert").get_by_text("Must match: the rule does not fire").wait_for()
    page.locator("[name='match.0']").fill("drop\nindex")
    console.call_api("PATCH", f"{PATTERNS_PATH}/db", {"severity": "high"})
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("alert").get_by_text("medium → high").wait_for()
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("link", name="custom.db").wait_for()
    (saved_pattern,) = console.list_items(PATTERNS_PATH)
    assert (saved_pattern["pattern"], saved_pattern["severity"]) == ("drop\nindex", "high")
    assert saved_pattern["examples"] == examples | {"match": ["drop\nindex"]}
    page.get_by_role("link", name="Audit").click()
    page.get_by_text("medium → high").wait_for()


def test_new_pattern_is_dry_run_normalized_and_saved(console, page):
    page.get_by_role("link", name="New pattern").click()
    form_values = {"project": "shop ", "id": "db", "pattern": "mysql", "argument": "command ", "tools": "bash, python"}
    for name, value in (form_values | {"text": '{"note": "mysql"}'}).items():
        page.locator(f"[name={name}]").fill(value)
    page.locator("#verdict").get_by_text("No match").wait_for()
    page.locator("[name=text]").fill('{"command": "mysql"}')
    page.locator("#verdict mark").wait_for()
    page.locator("[name=unless]").fill("(")
    page.locator("#verdict").get_by_text("Unless:").wait_for()
    page.locator("[name=unless]").fill("")
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("link", name="custom.db").wait_for()
    assert console.send_call('{"command": "mysql"}', tool="python") == 1


def test_allow_entry_is_added_edited_and_disabled(console, page):
    page.get_by_role("link", name="New allow entry").click()
    form_values = {"project": "shop", "pattern_id": "host_secret_read", "reason": "An audit", "expires": "2020-01-01"}
    for name, value in form_values.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_label("It covers every call that fits").check()
    page.get_by_role("button", name="Save allow entry").click()
    page.get_by_role("alert").get_by_text("Expires: must be in the future").wait_for()
    page.locator("[name=expires]").fill("2999-01-01")
    page.get_by_role("button", name="Save allow entry").click()
    page.get_by_role("link", name="host_secret_read").click()
    page.locator("[name=tools]").fill("audit")
    page.get_by_role("button", name="Save allow entry").click()
    page.locator("#allowlist code", has_text="audit").wait_for()
    assert (console.send_call("cat /etc/shadow", tool="audit"), console.send_call("cat /etc/shadow")) == (0, 1)
    page.get_by_role("button", name="Switch off").click()
    page.get_by_role("button", name="Switch on").wait_for()
    assert console.send_call("cat /etc/shadow", tool="audit") == 1


def test_stale_page_reports_concurrent_change_and_deletion(console, page):
    console.call_api("POST", PATTERNS_PATH, {"id": "db", "pattern": "mysql"})
    console.call_api("POST", "projects/shop/allowlist", {"pattern_id": "custom.db", "reason": "Tests"})
    page.reload()
    console.call_api("PATCH", f"{PATTERNS_PATH}/db", {"severity": "high"})
    page.locator("#patterns").get_by_role("button", name="Switch off").click()
    page.get_by_role("alert").get_by_text("Severity from 'medium' to 'high'").wait_for()
    page.locator("#patterns").get_by_role("button", name="Switch off").click()
    page.locator("#allowlist .badge.idle").wait_for()
    assert "Delete with its allow entry" in get_row_text(page, "patterns", "custom.db")

    page.locator("#patterns").get_by_role("link", name="custom.db").click()
    page.locator("[name=description]").fill("Typed work")
    console.call_api("DELETE", f"{PATTERNS_PATH}/db")
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("alert").get_by_text("Someone else has deleted").wait_for()
    page.get_by_role("button", name="Save pattern").click()
    page.locator("#patterns").get_by_text("Typed work").wait_for()


def test_enter_in_the_test_panel_saves_nothing(console, page):
    page.get_by_role("link", name="New boundary").click()
    for name, value in {"project": "shop", "id": "ci", "programs": "git", "trial": "make", "tool": "bash"}.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_label("Called tool").press("Enter")
    page.get_by_text("That call would be flagged").wait_for()
    check_page_rendering(page, "boundary")
    assert console.list_items("projects/shop/boundaries") == []
    page.get_by_role("button", name="Save boundary").click()
    page.locator("#boundaries").get_by_role("link", name="ci").click()
    assert page.get_by_label("May run").input_value() == "git"
