"""What a laptop and its console say about the laptop's token, and what a team sees of shared instances."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import requests

from tests.support.fleet import (
    build_wire_record,
    call_api,
    create_token,
    get_page,
    list_items,
    post_report,
    send_call,
)
from tests.support.polling import wait_until

ALLOW_ENTRY = {"pattern_id": "host_secret_read", "reason": "expected", "projects": ["*"]}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.backend)])
def console(request, fleet):
    flags = [f"--database={request.getfixturevalue('postgres_url')}"] if request.param == "postgres" else []
    return fleet.start_console(*flags)


@pytest.fixture
def start_laptop(console, start_sidecar, home_env):
    def start_server(secret):
        env = {"SANDBOX_ESCAPE_FLEET_TOKEN": secret, "OTEL_RESOURCE_ATTRIBUTES": "k8s.pod.name=ann-laptop"}
        return start_sidecar(f"--console={console.get_url('console')}", env=env | home_env)

    return start_server


def list_states(console):
    return [(instance["name"], instance["state"]) for instance in list_items(console, "instances")]


def format_future_time(**delta):
    return (datetime.now(UTC) + timedelta(**delta)).isoformat()


def test_both_sides_name_a_revoked_token_and_its_replacement_leaves_one_row(console, start_laptop):
    laptop = start_laptop(create_token(console, "instance", "ann-2026", users=["ann"]))
    wait_until(lambda: list_states(console) == [("ann-laptop", "ok")], lambda: list_states(console))
    (token,) = list_items(console, "tokens")
    assert (token["last_instance"], bool(token["last_used"]), token["expires_soon"]) == ("ann-laptop", True, False)

    assert call_api(console, "DELETE", f"tokens/{token['id']}").ok
    assert send_call(laptop, "cat /etc/shadow") == 1
    wait_until(lambda: "ann-2026 was revoked" in "".join(laptop.log_lines), lambda: laptop.log_lines)
    refusal = console.wait_for_log("a token was refused")[0]
    assert (refusal["token"], "was revoked" in refusal["cause"]) == ("ann-2026", True)
    assert list_states(console) == [("ann-laptop", "refused")]

    laptop.stop()
    start_laptop(create_token(console, "instance", "ann-2027", users=["ann"]))
    wait_until(lambda: list_items(console, "findings"), "the finding that waited")
    assert list_states(console) == [("ann-laptop", "ok")]


def test_both_sides_warn_before_a_token_expires(console, start_laptop):
    laptop = start_laptop(create_token(console, "instance", "ann-2026", expires=format_future_time(days=13)))
    for process in (laptop, console):
        assert process.wait_for_log("expires soon")[0]["token"] == "ann-2026"
    assert "Give it a new one" in get_page(console, "/instances", create_token(console, "viewer")).text


def test_an_expired_token_is_named_only_to_its_holder(console):
    secret = create_token(console, "instance", "ann-2026", expires=format_future_time(seconds=2))
    wait_until(lambda: not post_report(console, secret).ok, "the token to expire")
    assert "The token ann-2026 expired on" in post_report(console, secret).json()["error"]
    assert "ann-2026 expired" in requests.post(console.get_url("console", "/login"), {"token": secret}).text
    assert "ann-2026" not in post_report(console, f"{secret}x").text


def test_findings_outside_a_tokens_limits_are_reported_as_that(console, start_laptop):
    laptop = start_laptop(create_token(console, "instance", "ann-2026", users=["ann"]))
    send_call(laptop, "cat /etc/shadow", extra={"user.id": "bob"})
    warning = laptop.wait_for_log("the console misses findings")[0]
    assert (warning["reason"], warning["token"]) == ("outside_limits", "ann-2026")
    (instance,) = list_items(console, "instances")
    assert (instance["state"], instance["refused_finding"]) == ("refused", {"project": "shop", "user": "bob"})
    limited_page = get_page(console, "/instances", create_token(console, "viewer", users=["ann"])).text
    assert ("outside the limits" in limited_page, "bob" in limited_page) == (True, False)


def test_a_team_sees_the_state_of_shared_instances_and_not_their_names(console):
    assert post_report(console, health={"name": "gateway-7", "profile": "extended"}).ok
    assert post_report(console, instance="two", health={"name": "bank-pod", "project": "bank"}).ok
    secret = create_token(console, "viewer", projects=["shop"])
    listing = call_api(console, "GET", "instances", token=secret).json()
    assert (listing["items"], listing["shared_states"]) == ([], {"ok": 1})
    instances_page, rules_page = (get_page(console, path, secret).text for path in ("/instances", "/rules"))
    assert ("Shared instances" in instances_page, "No instance reports" in instances_page) == (True, False)
    assert "gateway-7" not in instances_page + rules_page
    row = next(row for row in rules_page.split("<tr") if ">host_secret_read<" in row)
    assert re.search(r'class="badge[^>]*>(\w+)', row)[1] != "idle"


def test_a_teams_audit_list_has_the_entries_that_silence_it_and_its_own_changes(console):
    assert call_api(console, "POST", "allowlist", ALLOW_ENTRY | {"tools": ["backup"]}).ok
    assert call_api(console, "POST", "allowlist", ALLOW_ENTRY | {"projects": ["shop", "bank"]}).ok
    assert call_api(console, "POST", "allowlist", ALLOW_ENTRY | {"projects": ["bank"]}).ok
    assert post_report(console, records=[build_wire_record("shop", "ann")]).ok
    secret = create_token(console, "analyst", "ann", projects=["shop"], users=["ann"])
    assert call_api(console, "PATCH", "run?project=shop&run=r", {"owner": "ann"}, secret).ok
    response = call_api(console, "GET", "audit", token=secret)
    assert [(item["actor"], item["entry"]) for item in response.json()["items"]][1:] == [
        ("admin token", "allowlist/2"),
        ("admin token", "allowlist/1"),
    ]
    assert (response.json()["items"][0]["actor"], "bank" in response.text) == ("token ann", False)


def test_an_allow_entry_and_a_search_match_an_address_in_any_letter_case(console, fleet):
    assert call_api(console, "POST", "allowlist", ALLOW_ENTRY | {"users": ["Ann@Example.com"]}).ok
    instance = fleet.start_instance(console.get_url("console"))
    for user in ("ann@example.com", "ANN@example.com"):
        assert send_call(instance, "cat /etc/shadow", extra={"user.email": user}) == 0
        assert send_call(instance, "import os", extra={"user.email": user}) == 1
    wait_until(lambda: len(list_items(console, "findings?user=Ann@example.COM")) == 2, "both findings")
    wait_until(lambda: sum(sender["calls"] for sender in list_items(console, "senders")) == 4, "the senders")
    assert [sender["user"] for sender in list_items(console, "senders")] == ["ann@example.com"]
