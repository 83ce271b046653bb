"""Users sign in through a real OpenID provider, which checks the PKCE verifier."""

import json

import pytest
from yarl import URL

from tests.backends.programs import build_tls_proxy_config
from tests.support.fleet import build_wire_record, list_items, post_report
from tests.support.polling import find_free_port

pytestmark = pytest.mark.backend

GROUPS = {"ann": ["shop-team"], "zed": [], "root": [], "visitor": ["canteen"]}
ACCESS = """
grants:
  - {role: analyst, groups: [shop-team], projects: [shop-*]}
  - {role: viewer, people: [zed@example.com], projects: [bank]}
  - {role: admin, people: [root@example.com]}
"""


@pytest.fixture
def public_url():
    """A test overrides it with the address of a reverse proxy."""


@pytest.fixture
def console(fleet, launch_server, postgres_url, write_rules_file, public_url):
    port, provider_port = find_free_port(), find_free_port()
    users = {
        name: {
            "ID": name,
            "Username": name,
            "Password": "pw",
            "Email": f"{name}@example.com",
            "EmailVerified": True,
            "Groups": groups,
        }
        for name, groups in GROUPS.items()
    }
    callback = (public_url or f"http://127.0.0.1:{port}") + "/login/callback"
    launch_server(
        "provider", provider_port, write_rules_file(json.dumps(users), "users.json"), callback, port=provider_port
    )
    flags = (
        f"--oidc-issuer=http://127.0.0.1:{provider_port}",
        "--oidc-client-id=console",
        f"--access={write_rules_file(ACCESS)}",
    )
    secret_env = {"SANDBOX_ESCAPE_OIDC_CLIENT_SECRET": "the client's secret"}
    console_process = fleet.start_console(*flags, f"--database={postgres_url}", port=port, env=secret_env)
    assert post_report(
        console_process, records=[build_wire_record("shop-eu", "bob"), build_wire_record("bank", "cy")]
    ).ok
    return console_process


@pytest.fixture
def create_page(browser):
    yield lambda **options: browser.new_context(**options).new_page()
    for context in browser.contexts:
        context.close()


def submit_provider_login(page, name):
    page.locator("#username").fill(name)
    page.locator("#password").fill("pw")
    page.get_by_role("button", name="Login").click()
    page.wait_for_url(lambda url: "/login/username" not in url)
    return page


def sign_in(page, address, name):
    page.goto(address)
    page.get_by_role("link", name="Sign in with").click()
    return submit_provider_login(page, name)


def test_each_user_reads_and_changes_only_their_own_projects(console, create_page, write_rules_file):
    ann, zed = (sign_in(create_page(), console.get_url("console", "/findings"), name) for name in ("ann", "zed"))
    assert ann.url == zed.url == console.get_url("console", "/findings")
    assert (ann.locator(".sample pre").all_inner_texts(), zed.locator(".sample pre").all_inner_texts()) == (
        ["cat shop-eu bob"],
        ["cat bank cy"],
    )
    assert (
        ann.goto(console.get_url("console", "/groups/2")).status
        == zed.goto(console.get_url("console", "/groups/1")).status
        == 404
    )

    ann.goto(console.get_url("console", "/groups/1"))
    ann.get_by_label("What was done").fill("Rotated")
    ann.get_by_role("button", name="Resolve").click()
    ann.locator("aside .badge.resolved").wait_for()
    ann.goto(console.get_url("console", "/rules/allow"))
    for name, text in {"projects": "*", "pattern_id": "host_secret_read", "reason": "Mine"}.items():
        ann.locator(f"[name={name}]").fill(text)
    ann.get_by_label("It covers every call that fits").check()
    ann.get_by_role("button", name="Save").click()
    ann.get_by_role("alert").filter(has_text="reaches beyond").wait_for()

    zed.goto(console.get_url("console", "/groups/2"))
    assert zed.get_by_role("button", name="Resolve").count() == zed.get_by_role("link", name="Allow this").count() == 0
    form = {"csrf": zed.locator("[name=csrf]").input_value(), "resolution": "Mine"}
    assert zed.request.post(console.get_url("console", "/groups/2/resolve"), form=form).status == 403
    assert [(entry["actor"], entry["action"]) for entry in list_items(console, "audit")] == [
        ("ann@example.com", "resolve group"),
        ("zed@example.com", "sign in"),
        ("ann@example.com", "sign in"),
    ]
    write_rules_file("grants: []")
    assert ann.goto(console.get_url("console", "/groups/1")).status == 403


def test_user_without_a_role_gets_an_explanation_and_no_data(console, create_page):
    page = sign_in(create_page(), console.get_url("console"), "visitor")
    page.get_by_role("heading", name="You have no role here").wait_for()
    assert page.get_by_role("navigation").get_by_role("link").count() == 0
    assert page.request.get(console.get_url("console", "/api/v1/findings")).status == 403
    page.get_by_role("button", name="Log out").click()
    page.get_by_role("link", name="Sign in with").wait_for()


def test_a_code_for_another_verifier_is_refused(console, create_page):
    page = create_page()
    authorization_url = URL(
        page.request.get(console.get_url("console", "/login/sso"), max_redirects=0).headers["location"]
    )
    page.goto(str(authorization_url.update_query(code_challenge="A" * 43)))
    submit_provider_login(page, "root").get_by_role("alert").filter(has_text="HTTP 400").wait_for()


def test_token_form_is_resubmitted_after_a_new_sign_in(console, create_page):
    page = sign_in(create_page(), console.get_url("console", "/tokens"), "root")
    page.get_by_label("Name").fill("Bob's laptop")
    page.locator("[name=users]").fill("bob")
    page.context.clear_cookies()
    page.get_by_role("button", name="Create token").click()
    with page.expect_popup() as other_tab:
        page.get_by_role("link", name="Sign in in a new tab").click()
    submit_provider_login(other_tab.value, "root").get_by_role("button", name="Log out").wait_for()
    page.get_by_role("button", name="Send again").click()
    assert post_report(console, page.locator("#secret").inner_text()).ok


class TestBehindReverseProxy:
    @pytest.fixture
    def public_url(self):
        return f"https://console.test:{find_free_port()}"

    def test_a_link_to_a_finding_survives_a_sign_in_over_https(
        self, console, public_url, launch_nginx, pki, create_page
    ):
        port = URL(public_url).port
        launch_nginx(build_tls_proxy_config(port, console, pki), port)
        page, link = (
            create_page(ignore_https_errors=True),
            f"{public_url}/run?project=shop-eu&run=r#finding-shop-eu.bob",
        )
        page.goto(link)
        page.get_by_label("token").fill("a wrong token")
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("alert").wait_for()
        page.get_by_role("link", name="Sign in with").click()
        assert "cat shop-eu bob" in submit_provider_login(page, "ann").locator(".sample:target").inner_text()
        assert page.url == link
        assert {cookie["secure"] for cookie in page.context.cookies(public_url)} == {True}
        page.get_by_label("Owner").fill("ann")
        page.get_by_role("button", name="Save case").click()
        page.locator(".history").wait_for()
        assert page.url.startswith(public_url)
