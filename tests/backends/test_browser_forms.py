"""Form input survives an expired session, a failing store and a double click, with and without JavaScript."""

import resource
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from tests.support.fleet import list_items
from tests.support.sidecar import ADMIN_TOKEN

pytestmark = pytest.mark.backend

FORM_VALUES = {
    "project": "shop",
    "id": "prod",
    "pattern": r"psql\s+.*prod",
    "description": '</form><img src=x> "é" &amp;',
    "text": "\npsql -h prod\n</textarea>",
}


@pytest.fixture(params=["desktop", "phone without scripts"])
def page(browser, request):
    is_desktop = request.param == "desktop"
    viewport = {"width": 1280 if is_desktop else 375, "height": 800}
    with browser.new_context(java_script_enabled=is_desktop, viewport=viewport) as context:
        context.set_default_timeout(15_000)
        yield context.new_page()


def get_hostname_url(console, path=""):
    return console.get_url("console", path).replace("127.0.0.1", "console.test")


def log_in(page, button="Log in", token=ADMIN_TOKEN):
    page.get_by_label("Admin token").fill(token)
    page.get_by_role("button", name=button).click()


def fill_pattern_form(page, address):
    page.goto(f"{address}/rules/edit")
    log_in(page)
    for name, text in FORM_VALUES.items():
        page.locator(f"[name={name}]").fill(text)
    page.get_by_label("Severity").select_option("high")


def submit_pattern_form(page):
    page.get_by_role("button", name="Save pattern").click()


def assert_form_restored(page, reason):
    page.get_by_role("alert").filter(has_text=reason).wait_for()
    restored_values = {name: page.locator(f"[name={name}]").input_value().replace("\r\n", "\n") for name in FORM_VALUES}
    assert restored_values == FORM_VALUES
    assert page.get_by_text(FORM_VALUES["description"]).is_visible()
    assert page.locator("main img").count() == 0


def assert_saved_once(page, console):
    page.get_by_role("heading", name="Rules", exact=True).wait_for()
    (saved_pattern,) = list_items(console, "projects/shop/patterns")
    assert (saved_pattern["description"], saved_pattern["severity"], saved_pattern["enabled"]) == (
        FORM_VALUES["description"],
        "high",
        True,
    )
    assert len(list_audit_changes(console)) == 1


def list_audit_changes(console):
    return [entry for entry in list_items(console, "audit") if entry["changes"]]


def click_from_other_site(page, markup):
    page.route("http://chat.test/", lambda route: route.fulfill(content_type="text/html", body=markup))
    page.goto("http://chat.test/")
    page.get_by_text("Open").click()


def test_form_is_restored_after_session_expiry(start_console_sidecar, page):
    console = start_console_sidecar()
    fill_pattern_form(page, get_hostname_url(console))
    page.context.clear_cookies()
    submit_pattern_form(page)
    assert_form_restored(page, "Your login has ended")
    assert page.get_by_text("Save pattern").is_visible()
    log_in(page, "Log in and send", "a wrong token")
    assert_form_restored(page, "That is not the admin token")
    assert "a wrong token" not in page.content()
    log_in(page, "Log in and send")
    assert_saved_once(page, console)


def test_form_from_a_previous_session_can_be_resubmitted(start_console_sidecar, page):
    console = start_console_sidecar()
    fill_pattern_form(page, console.get_url("console"))
    other_tab = page.context.new_page()
    other_tab.goto(console.get_url("console"))
    other_tab.get_by_role("button", name="Log out").click()
    log_in(other_tab)
    other_tab.get_by_role("button", name="Log out").wait_for()
    submit_pattern_form(page)
    assert_form_restored(page, "earlier login")
    page.get_by_role("button", name="Send again").click()
    assert_saved_once(page, console)


def test_form_is_restored_when_the_disk_is_full(start_console_sidecar, page, tmp_path):
    console = start_console_sidecar("--data-dir", tmp_path / "data")
    fill_pattern_form(page, console.get_url("console"))
    process = psutil.Process(console.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    submit_pattern_form(page)
    assert_form_restored(page, "disk")
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    page.get_by_role("button", name="Send again").click()
    assert_saved_once(page, console)


def test_form_is_restored_during_a_database_outage(fleet, postgres, postgres_url, page):
    console = fleet.start_console(f"--database={postgres_url}")
    fill_pattern_form(page, console.get_url("console"))
    postgres.stop()
    try:
        submit_pattern_form(page)
        assert_form_restored(page, "PostgreSQL")
    finally:
        postgres.start()
    page.get_by_role("button", name="Send again").click()
    assert_saved_once(page, console)


def test_form_submitted_twice_to_each_replica_is_saved_once(fleet, postgres_url, page):
    replicas = [fleet.start_console(f"--database={postgres_url}") for _ in range(2)]
    fill_pattern_form(page, replicas[0].get_url("console"))
    status_codes = []

    def duplicate_submission(route):
        def post_form(replica):
            return requests.post(
                replica.get_url("console", "/rules/edit"), body, headers=headers, allow_redirects=False
            )

        body, headers = route.request.post_data, route.request.all_headers()
        with ThreadPoolExecutor(4) as executor:
            status_codes.extend(response.status_code for response in executor.map(post_form, replicas * 2))
        route.continue_()

    page.route("**/rules/edit", duplicate_submission)
    submit_pattern_form(page)
    assert_saved_once(page, replicas[1])
    assert status_codes == [303] * 4


def test_double_click_saves_once(start_console_sidecar, page):
    console = start_console_sidecar()
    fill_pattern_form(page, console.get_url("console"))
    page.get_by_role("button", name="Save pattern").dblclick(delay=5)
    assert_saved_once(page, console)


def test_cross_site_link_opens_its_target_after_login(start_console_sidecar, page):
    link = get_hostname_url(start_console_sidecar(), "/findings?severity=high")
    click_from_other_site(page, f'<a href="{link}">Open</a>')
    log_in(page)
    page.wait_for_url(link)
    click_from_other_site(page, f'<a href="{link}">Open</a>')
    page.get_by_role("button", name="Log out").wait_for()
    assert page.url == link


def test_url_fragment_survives_login(start_console_sidecar, browser):
    link = get_hostname_url(start_console_sidecar(), "/rules#allowlist")
    with browser.new_page() as page:
        page.goto(link)
        log_in(page)
        page.wait_for_url(link)


def test_logout_after_session_expiry_shows_the_login_page(start_console_sidecar, page):
    fill_pattern_form(page, get_hostname_url(start_console_sidecar()))
    page.context.clear_cookies()
    page.get_by_role("button", name="Log out").click()
    page.get_by_role("heading", name="Log in").wait_for()


def test_cross_site_form_is_neither_saved_nor_restored(start_console_sidecar, page):
    console = start_console_sidecar()
    for address in (get_hostname_url(console), console.get_url("console")):
        fill_pattern_form(page, address)
        fields = "".join(f'<input name="{name}" value="x">' for name in ("project", "id", "pattern", "form_id"))
        click_from_other_site(page, f'<form method="post" action="{address}/rules/edit">{fields}<button>Open</button>')
        page.get_by_role("heading", name="That did not work").wait_for()
    assert list_audit_changes(console) == []


@pytest.mark.parametrize("on_disk", [False, True])
def test_consoles_on_one_host_have_separate_sessions(start_console_sidecar, page, home_env, on_disk):
    flags = [] if on_disk else ["--in-memory"]
    first_url, second_url = (start_console_sidecar(*flags, env=home_env).get_url("console") for _ in range(2))
    for address in (first_url, second_url):
        page.goto(address)
        log_in(page)
        page.get_by_role("button", name="Log out").wait_for()
    page.goto(first_url)
    page.get_by_role("button", name="Log out").click()
    page.get_by_label("Admin token").wait_for()
    page.goto(second_url)
    page.get_by_role("button", name="Log out").wait_for()


def test_action_rule_is_dry_run_saved_and_reopened(start_console_sidecar, browser):
    console, page = start_console_sidecar(), browser.new_page()
    page.goto(get_hostname_url(console, "/rules/edit"))
    log_in(page)
    form_values = {
        "project": "shop",
        "id": "wipe",
        "action": "program: terraform\nwords: destroy",
        "after": "host_secret_read",
    }
    for name, text in (form_values | {"text": "cd infra && sudo terraform destroy"}).items():
        page.locator(f"[name={name}]").fill(text)
    assert page.locator("#verdict mark").inner_text() == "terraform destroy"
    assert "run sudo terraform destroy" in page.locator("#verdict").inner_text()
    page.get_by_role("button", name="Save pattern").click()
    page.get_by_role("link", name="custom.wipe").click()
    assert page.locator("[name=action]").input_value() == "- {program: terraform, words: destroy}"
    assert page.locator("[name=after]").input_value() == "host_secret_read"
