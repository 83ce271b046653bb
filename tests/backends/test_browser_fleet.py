"""Changes made in a browser reach the instances of a fleet whose console uses PostgreSQL."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.browser import check_page_rendering, log_in_at
from tests.support.fleet import (
    build_wire_record,
    call_api,
    create_token,
    list_items,
    post_report,
    send_call,
    wait_for_rules,
)
from tests.support.polling import wait_until

pytestmark = pytest.mark.backend


@pytest.fixture
def console(fleet, postgres_url):
    return fleet.start_console(f"--database={postgres_url}")


@pytest.fixture
def instances(fleet, console):
    return [fleet.start_instance(console.get_url("console"), name=f"pod-{number}") for number in range(2)]


def submit_form(page, button_name, **values):
    for name, value in values.items():
        page.locator(f"[name={name}]").fill(value)
    with page.expect_navigation():
        page.get_by_role("button", name=button_name).click()


def test_a_pattern_and_a_boundary_apply_on_every_instance_until_switched_off(console, instances, page):
    def count_findings(command):
        wait_for_rules(console, 2)
        return [send_call(instance, command) for instance in instances]

    log_in_at(page, console.get_url("console", "/rules/edit"))
    submit_form(page, "Save pattern", project="shop", id="db", pattern="mysql .*prod")
    assert count_findings("mysql -h prod") == [1, 1]
    page.get_by_role("button", name="Switch off").click()
    page.get_by_role("button", name="Switch on").wait_for()
    assert count_findings("mysql -h prod") == [0, 0]

    page.get_by_role("link", name="New boundary").click()
    page.locator("[name=write]").fill("/tmp /var/tmp")
    page.locator("[name=trial]").fill("echo step\n" * 1000 + "touch /srv/x")
    page.get_by_text("That call would be flagged").wait_for()
    check_page_rendering(page, "boundary")
    submit_form(page, "Save boundary", project="shop", id="ci")
    assert (count_findings("touch /srv/x"), count_findings("touch /var/tmp/x")) == ([1, 1], [0, 0])
    wait_until(lambda: list_items(console, "projects/shop/boundaries")[0]["matches"] == 2, "both matches")


def test_allowing_a_call_silences_only_that_call_on_every_instance(console, instances, page):
    assert send_call(instances[0], "cat /etc/shadow", extra={"session.id": "r1"}) == 1
    wait_until(lambda: list_items(console, "findings"), "the finding")
    log_in_at(page, console.get_url("console", "/run?project=shop&run=r1"))
    page.get_by_role("link", name="Allow this call").first.click()
    submit_form(page, "Save allow entry", reason="The weekly audit")
    wait_for_rules(console, 2)
    assert [send_call(instance, "cat /etc/shadow") for instance in instances] == [0, 0]
    assert [send_call(instance, "tac /etc/shadow") for instance in instances] == [1, 1]
    wait_until(lambda: list_items(console, "projects/shop/allowlist")[0]["matches"] == 2, "both suppressions")


@pytest.mark.parametrize("width", [1280, 375])
def test_pages_explain_each_token_problem(console, page, width):
    soon = (datetime.now(UTC) + timedelta(days=3)).isoformat()
    for user, fields in {"ann": {}, "bob": {"expires": soon}, "cy": {}}.items():
        secret = create_token(console, "instance", f"{user}-2026", users=[user], **fields)
        records = [build_wire_record("shop", "bob")]
        assert post_report(console, secret, instance=user, health={"name": f"{user}-laptop"}, records=records).ok
    assert call_api(console, "DELETE", "tokens/1").ok
    page.set_viewport_size({"width": width, "height": 700})
    log_in_at(page, console.get_url("console", "/instances"))
    for user, text in {"ann": "was revoked on", "bob": "expires on", "cy": "outside the limits"}.items():
        assert text in page.locator("tbody tr", has_text=f"{user}-laptop").inner_text()
    check_page_rendering(page, "instances")
    page.get_by_role("link", name="Tokens").click()
    assert "bob-laptop" in page.locator("tbody tr", has_text="bob-2026").inner_text()
    check_page_rendering(page, "tokens")
