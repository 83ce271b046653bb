import pytest

from tests.support.browser import check_page_rendering
from tests.support.fleet import list_items, post_report
from tests.support.inventory import build_entry, encode_command
from tests.support.polling import wait_until
from tests.support.sidecar import ADMIN_TOKEN

pytestmark = pytest.mark.backend


@pytest.mark.parametrize("width", [1280, 375])
def test_a_search_finds_the_one_user_who_installed_a_package_without_a_finding(fleet, postgres_url, page, width):
    console = fleet.start_console(f"--database={postgres_url}")
    entries = [
        build_entry("api.github.com", "bob@example.com", age_days=age, calls_by_run={1: age % 7 + 1})
        for age in range(25)
    ]
    post_report(console, health={"name": "carols-laptop"}, inventory=[{"id": "1", "entries": entries}])
    instance = fleet.start_instance(console.get_url("console"), "--report-inventory")
    instance.send(encode_command("npm install left-pad@1.1.0 lodash", "bob@example.com"))
    instance.send(encode_command("npm install left-pad@1.3.0", "ann@example.com"))
    wait_until(lambda: len(list_items(console, "inventory")) == 4, "all items")
    assert not list_items(console, "findings")

    page.set_viewport_size({"width": width, "height": 700})
    page.goto(console.get_url("console"))
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="Inventory", exact=True).click()
    page.locator("#chart").wait_for()
    check_page_rendering(page, "inventory")
    page.get_by_role("link", name="New this week").click()
    page.wait_for_url("**first_seen_since=*")
    assert page.locator(".rows tbody tr").count() == 3
    page.get_by_label("Search for names").fill("evil[.]example\nleft-pad@1.3.0")
    page.get_by_role("button", name="Search").click()
    page.wait_for_url("**search=evil*")
    assert page.locator(".rows .sender a").all_inner_texts() == ["ann@example.com"]
    assert "carols-laptop" in page.locator("#gaps").inner_text()
    check_page_rendering(page, "inventory-search")
