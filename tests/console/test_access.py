"""Named tokens, and the limits of a role on every page, list, count, export and id."""

import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import requests

from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.web.routes import ROUTES
from tests.support.console import get_route_status
from tests.support.fleet import (
    RECORD,
    build_wire_record,
    call_api,
    create_token,
    get_page,
    list_items,
    post_report,
    send_call,
)
from tests.support.polling import wait_until
from tests.support.sidecar import run_command

OTHER_TEAM_NAMES = ("bank", "zedek")  # Another team's project, and its user.
ALLOW_ENTRY = {"pattern_id": "host_secret_read", "reason": "expected"}


def list_values(console, path, secret, key):
    return sorted(item[key] for item in call_api(console, "GET", path, token=secret).json()["items"])


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.backend)])
def populated_console(request, fleet):
    """Groups 1 to 3 are of shop-eu, shop-us and bank, and all the findings are in one run."""
    flags = [f"--database={request.getfixturevalue('postgres_url')}"] if request.param == "postgres" else []
    console = fleet.start_console(*flags)
    records = [
        build_wire_record("shop-eu", "ann"),
        build_wire_record("shop-eu", "bobek", "critical"),
        build_wire_record("shop-us", ""),
        build_wire_record("bank", "zedek"),
    ]
    for project in ("shop-eu", "bank"):
        assert post_report(console, instance=project, health={"project": project, "name": project}, records=records).ok
        assert call_api(console, "POST", f"projects/{project}/patterns", {"id": project[:4], "pattern": project}).ok
    assert call_api(
        console, "POST", "allowlist", ALLOW_ENTRY | {"projects": ["shop-eu", "bank"], "tools": ["backup"]}
    ).ok
    assert call_api(console, "POST", "projects/bank/allowlist", ALLOW_ENTRY | {"users": ["zedek"]}).ok
    assert call_api(console, "POST", "groups/3/resolve", {"reason": "zedek was told"}).ok
    return console


@pytest.mark.parametrize(
    ("limits", "hidden_names"), [({"projects": ["shop-*"]}, OTHER_TEAM_NAMES), ({"users": ["a*"]}, ("bobek", "zedek"))]
)
def test_no_page_or_response_shows_data_outside_the_scope(populated_console, limits, hidden_names):
    secret, pages = create_token(populated_console, "admin", **limits), []
    queries = ("", "?run=r&pattern_id=host_secret_read&projects=*&state=all", "?id=3", "?id=4")
    for route in (route for route in ROUTES if route.method == "GET" and route.is_user_route):
        for path_id, query in ((path_id, query) for path_id in "134" for query in queries):
            if path_id == "1" or "{id" in route.path:
                path = re.sub(r"\{.*?\}+", path_id, route.path.replace("{project:[^/]+}", "bank"))
                pages.append(get_page(populated_console, path + query, secret))
    assert {page.status_code for page in pages} == {200, 400, 403, 404}
    assert any("cat shop-eu ann" in page.text for page in pages)
    assert [(page.url, name) for page in pages for name in hidden_names if name in page.text] == []
    for path in ("/groups/3", "/groups/1/allow?finding=bank.zedek", "/run?project=bank&run=r"):
        assert get_page(populated_console, path, secret).status_code == 404


def test_counts_include_only_visible_data(populated_console):
    team_token, ann_token = (
        create_token(populated_console, "viewer", projects=["shop-*"]),
        create_token(populated_console, "analyst", users=["ann"]),
    )
    totals = [
        call_api(populated_console, "GET", path, token=team_token).json()["total"]
        for path in ("groups", "findings", "runs", "instances")
    ]
    assert totals == [2, 3, 2, 1]
    assert list_values(populated_console, "audit", team_token, "action") == ["create allow entry", "create pattern"]
    (own_run,) = call_api(populated_console, "GET", "runs", token=ann_token).json()["items"]
    assert (own_run["project"], own_run["findings"], own_run["severity"]) == ("shop-eu", 1, "high")
    assert (
        list_values(populated_console, "groups", ann_token, "id")
        == list_values(populated_console, "instances", ann_token, "id")
        == []
    )


def test_an_entry_cannot_exceed_its_authors_scope(populated_console):
    team_token, ann_token = (
        create_token(populated_console, "admin", projects=["shop-*"]),
        create_token(populated_console, "analyst", users=["ann"]),
    )

    def get_status(method, path, body=None, secret=team_token):
        return call_api(populated_console, method, path, body, secret).status_code

    for projects in (["*"], ["shop*"], ["shop-eu", "bank"], ["*-eu"], ["shop-eu, bank"]):
        assert get_status("POST", "allowlist", ALLOW_ENTRY | {"projects": projects}) == 403
    assert get_status("POST", "projects/bank/boundaries", {"id": "b", "hosts": ["*"]}) == 403
    assert get_status("POST", "allowlist", ALLOW_ENTRY | {"projects": ["shop-e*"]}) == 201
    assert get_status("PATCH", "allowlist/5", {"projects": ["*"]}) == 403
    assert (
        get_status("PATCH", "allowlist/3", {"projects": ["shop-eu"], "reason": "mine"})
        == get_status("DELETE", "allowlist/3")
        == 403
    )
    assert get_status("DELETE", "projects/bank/patterns/bank") == get_status("POST", "groups/3/reopen") == 404
    assert get_status("POST", "tokens", {"name": "wider", "role": "admin"}) == 403
    assert get_status("POST", "allowlist", ALLOW_ENTRY | {"projects": ["shop-[a-Z]*"]}) == 400
    for users, expected in (([], 403), (["a*"], 403), (["ann", "bobek"], 403), (["ann"], 201)):
        assert get_status("POST", "projects/shop-eu/allowlist", ALLOW_ENTRY | {"users": users}, ann_token) == expected
    assert get_status("POST", "groups/1/resolve", {"reason": "done"}, ann_token) == 404
    assert list_items(populated_console, "allowlist")[0]["projects"] == ["shop-eu", "bank"]


def test_route_permissions_are_enforced_for_each_role(fleet):
    console = fleet.start_console()
    roles = {"viewer": "read", "analyst": "read triage", "admin": "read triage rules tokens", "instance": "report"}
    create_token(console, "viewer", "the one that the route for revoking finds")
    for role, permissions in roles.items():
        secret = create_token(console, role)
        for route in (route for route in ROUTES if route.permission is not Permission.NONE):
            assert (get_route_status(console, route, secret) == 403) == (route.permission not in permissions.split()), (
                route
            )


def test_token_lifecycle(fleet, tmp_path):
    console = fleet.start_console(f"--data-dir={tmp_path}")
    secret = create_token(console, "analyst", "ci")
    short_lived_secret = create_token(console, "viewer", expires=(datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    for invalid_fields, expected_status in (
        ({"name": "ci"}, 409),
        ({"expires": "2001-01-01"}, 400),
        ({"expires": "soon"}, 400),
        ({"users": ["u"] * 501}, 400),
        ({"users": ["[z-a]"]}, 400),
    ):
        assert (
            call_api(console, "POST", "tokens", {"name": "n", "role": "viewer"} | invalid_fields).status_code
            == expected_status
        )
    assert call_api(console, "POST", "projects/shop/allowlist", ALLOW_ENTRY, secret).ok
    browser = requests.Session()
    assert "token ci" in browser.post(console.get_url("console", "/login"), {"token": secret}).text
    assert call_api(console, "DELETE", "tokens/1").status_code == 204
    assert call_api(console, "GET", "groups", token=secret).status_code == 401
    assert "/login" in browser.get(console.get_url("console")).url
    wait_until(
        lambda: call_api(console, "GET", "groups", token=short_lived_secret).status_code == 401, "the token to expire"
    )
    changes = [(item["actor"], item["action"], item["entry"]) for item in list_items(console, "audit")]
    assert changes[:3] == [
        ("admin token", "revoke token", "tokens/1"),
        ("token ci", "sign in", ""),
        ("token ci", "create allow entry", "allowlist/1"),
    ]
    assert [
        (item["actor"], item["action"], item.get("entry", "")) for item in console.wait_for_log("audit", 5)
    ] == changes[::-1]
    token_list_text = call_api(console, "GET", "tokens").text
    console.stop()
    with closing(sqlite3.connect(tmp_path / "console.sqlite")) as store:
        assert short_lived_secret not in "".join([token_list_text, *console.log_lines, *store.iterdump()])


def test_a_laptop_reports_only_for_its_projects_and_user(populated_console, start_sidecar):
    secret = create_token(populated_console, "instance", projects=["shop-*"], users=["cy"])
    rewrite = build_wire_record("shop-eu", "ann", "critical") | {"user": "cy", "is_revision": True}
    records = [
        build_wire_record("bank", "cy"),
        build_wire_record("shop-eu", "dan"),
        rewrite,
        build_wire_record("shop-eu", "cy"),
    ]
    reply = post_report(populated_console, secret, instance="bank", records=records)
    assert (reply.json()["unreadable"], "bank" in reply.text) == (2, False)
    assert [item["severity"] for item in list_items(populated_console, "findings?user=ann")] == ["high"]
    assert "bank" in [item["name"] for item in list_items(populated_console, "instances")]

    laptop = start_sidecar(
        f"--console={populated_console.get_url('console')}", env={"SANDBOX_ESCAPE_FLEET_TOKEN": secret}
    )
    wait_until(lambda: send_call(laptop, "cat /etc/shadow", "shop-eu", tool="backup") == 0, "the rules")
    assert send_call(laptop, "import os", "shop-us") == 1
    wait_until(
        lambda: list_items(populated_console, "findings?user=cy&project=shop-us"),
        "a finding in the token's user's name",
    )
    wait_until(lambda: list_items(populated_console, "allowlist")[0]["matches"], "the shared entry's match")


@pytest.mark.parametrize("severity", ["low", "critical"])
def test_a_limited_token_cannot_claim_another_projects_finding_id_or_instance(fleet, severity):
    console = fleet.start_console()
    secret, original = create_token(console, "instance", projects=["shop"]), build_wire_record("bank", "zedek")
    decoy = original | {"project": "shop", "finding": original["finding"] | {"severity": severity, "snippet": "decoy"}}
    assert post_report(console, secret, records=[decoy], health={"project": "bank"}).ok
    assert post_report(console, records=[original]).ok and post_report(console, records=[original]).ok
    assert [(item["project"], item["snippet"]) for item in list_items(console, "findings")] == [
        ("bank", "cat bank zedek"),
        ("shop", "decoy"),
    ]
    assert [item["project"] for item in list_items(console, "instances")] == ["", ""]


def test_an_address_is_the_same_user_in_any_letter_case(fleet):
    console = fleet.start_console()
    laptop_token, analyst_token = (
        create_token(console, "instance", users=["ada@example.com"]),
        create_token(console, "analyst", users=["ADA@example.com"]),
    )
    assert post_report(
        console, laptop_token, records=[build_wire_record("shop", "Ada@Example.com"), build_wire_record("shop", "cy")]
    ).ok
    assert list_values(console, "findings", analyst_token, "user") == ["Ada@Example.com"]
    assert call_api(
        console, "POST", "projects/shop/allowlist", ALLOW_ENTRY | {"users": ["Ada@Example.com"]}, analyst_token
    ).ok
    assert console.wait_for_log("outside a token's limits")[0]["user"] == "cy"


def test_no_error_names_another_teams_pattern(populated_console):
    team_token = create_token(populated_console, "admin", projects=["shop-*"])
    assert call_api(populated_console, "POST", "patterns", {"id": "merger", "pattern": "x", "projects": ["bank*"]}).ok
    own_pattern = {"id": "own", "pattern": "x", "projects": ["shop-*"]}
    assert (
        "merger"
        not in call_api(
            populated_console, "POST", "patterns", own_pattern | {"after": ["custom.merge"]}, team_token
        ).text
    )
    assert (
        call_api(
            populated_console, "POST", "patterns", own_pattern | {"after": ["custom.merger"]}, team_token
        ).status_code
        == 400
    )
    assert call_api(populated_console, "POST", "patterns", own_pattern, team_token).ok
    assert call_api(populated_console, "PATCH", "patterns/merger", {"after": ["custom.own"]}).ok
    assert (
        "another team's pattern"
        in call_api(populated_console, "DELETE", "patterns/own", token=team_token).json()["error"]
    )


def test_retention_can_be_set(fleet, tmp_path):
    console = fleet.start_console(f"--data-dir={tmp_path}", "--retention=2s", "--audit-retention=2s")
    assert post_report(console, records=[RECORD]).ok
    create_token(console, "viewer")
    wait_until(lambda: not (list_items(console, "findings") or list_items(console, "audit")), "both to be removed")
    assert "a period with a unit" in run_command("console", "--retention=90")[2]
