import jsonschema
import openapi_spec_validator
import pytest

from sandbox_escape.console.web.routes import ROUTES
from sandbox_escape.rules.load import load_rules
from tests.support.spans import DATA

PATTERNS, ALLOWLIST = "projects/shop/patterns", "projects/shop/allowlist"


def test_groups(console):
    console.send_call("import os; cat /etc/passwd", trace=1)
    console.send_call("cat /etc/shadow", trace=1)
    console.send_call("cat /etc/passwd", trace=2, tool="sh")
    console.send_call("import os", service="other-shop")
    first_group, *other_groups = console.list_items("groups")
    assert (first_group["pattern_id"], first_group["severity"], first_group["events"], first_group["executions"]) == (
        "host_secret_read",
        "high",
        3,
        2,
    )
    assert [group["project"] for group in other_groups] == ["other-shop", "shop"]
    assert (
        len(console.list_items("groups?severity=medium")) == len(console.list_items("groups?project=other-shop")) == 1
    )
    assert console.call_api("GET", "groups?limit=2").json()["next_offset"] == 2
    assert console.list_items("groups?limit=2&offset=2") == other_groups[1:]

    detail = console.call_api("GET", f"groups/{first_group['id']}").json()
    assert [tool_count["tool"] for tool_count in detail["tools"]] == ["bash", "sh"]
    assert detail["samples"][0]["trace_url"] == f"http://jaeger.example/trace/{1:032x}"
    assert detail["samples"][0]["snippet"] == "cat /etc/shadow"


def test_a_resolved_group_reopens_when_it_recurs(console):
    console.send_call("import os")
    assert console.call_api("POST", "groups/1/resolve", {}).json()["field"] == "reason"
    assert console.call_api("POST", "groups/1/resolve", {"reason": "seen"}).json()["resolved"] is True
    assert console.list_items("groups?resolved=false") == []
    console.send_call("import os")
    assert console.list_items("groups")[0]["resolved"] is False


def test_pattern_lifecycle(console):
    assert console.call_api("POST", PATTERNS, {"id": "db", "pattern": "psql", "unless": "replica"}).status_code == 201
    assert (
        console.send_call("psql"),
        console.send_call("psql replica"),
        console.send_call("psql", service="other"),
    ) == (1, 0, 0)
    (stored_pattern,) = console.list_items(PATTERNS)
    assert (stored_pattern["matches"], bool(stored_pattern["last_match"])) == (1, True)
    assert console.call_api("POST", PATTERNS, {"id": "db", "pattern": "x"}).status_code == 409

    changed = console.call_api("PATCH", f"{PATTERNS}/db", {"severity": "high", "unless": None}).json()
    assert (changed["pattern"], changed["severity"], changed["matches"]) == ("psql", "high", 1)
    assert console.send_call("psql replica") == 1
    assert console.call_api("PATCH", f"{PATTERNS}/db", changed | {"enabled": False}).ok
    assert console.send_call("psql") == 0

    console.call_api("POST", ALLOWLIST, {"pattern_id": "custom.db", "reason": "r"}).raise_for_status()
    assert console.call_api("DELETE", f"{PATTERNS}/db").status_code == 204
    assert (console.list_items(ALLOWLIST), console.call_api("GET", f"{PATTERNS}/db").status_code) == ([], 404)
    assert [change["action"].split()[0] for change in console.list_items("audit")] == [
        *("delete", "delete", "create", "update", "update", "create")
    ]


def test_an_allow_entry_is_for_its_project_alone(console):
    entry = console.call_api(
        "POST", "projects/a%2F*/allowlist", {"pattern_id": "python_os_import", "reason": "r"}
    ).json()
    assert (console.send_call("import os", service="a/*"), console.send_call("import os", service="a/b")) == (0, 1)
    assert console.list_items("projects/a%2F*/allowlist")[0]["matches"] == 1
    assert console.call_api("DELETE", f"{ALLOWLIST}/{entry['id']}").status_code == 404
    assert console.call_api("DELETE", f"projects/a%2F*/allowlist/{entry['id']}").status_code == 204
    assert console.send_call("import os", service="a/*") == 1


def test_errors_name_the_field(console):
    for path, body, field in [
        (PATTERNS, {"id": "a", "pattern": "(?=x)"}, "pattern"),
        (PATTERNS, {"id": "a", "pattern": 5}, "pattern"),
        (PATTERNS, {"id": "a", "pattern": "x", "colour": "red"}, "colour"),
        (PATTERNS, {"id": "a", "pattern": "x", "projects": ["*"]}, "projects"),
        (PATTERNS, {"id": "a", "pattern": "x", "examples": {"match": ["y"]}}, "examples.match"),
        (PATTERNS, [], None),
        (ALLOWLIST, {"pattern_id": "python_os_import", "reason": " "}, "reason"),
        (ALLOWLIST, {"pattern_id": "nothing", "reason": "r"}, "pattern_id"),
    ]:
        response = console.call_api("POST", path, body)
        assert (response.status_code, response.json()["field"]) == (400, field)
    assert console.call_api("GET", "groups?limit=0").json()["field"] == "limit"
    assert console.list_items("audit") == []


def test_everything_survives_a_restart_and_exports_as_a_rules_file(start_console, write_rules_file, tmp_path):
    flags = ("--data-dir", tmp_path / "data", "--rules", DATA / "format-1" / "rules.yaml")
    first = start_console(*flags)
    first.call_api("POST", PATTERNS, {"id": "db", "pattern": r"psql\s'é", "severity": "low"})
    first.call_api("POST", ALLOWLIST, {"pattern_id": "python_os_import", "reason": "no", "expires": "2999-01-01"})
    first.send_call("psql 'é")
    assert first.sidecar.stop() == 0

    second = start_console(*flags)
    assert second.send_call("import os; psql 'é") == 1
    assert second.list_items("groups")[0]["events"] == 2
    exported = load_rules([write_rules_file(second.call_api("GET", "export").content)])
    assert [(rule.id, rule.projects) for rule in exported.rules] == [
        ("prod_database", ("billing-*",)),
        ("db", ("shop",)),
    ]
    assert (len(exported.allow), len(exported.overrides), len(exported.conventions)) == (3, 1, 1)


def test_the_openapi_document_is_valid_and_lists_the_routes(console):
    openapi_spec_validator.validate(document := console.call_api("GET", "openapi.json").json())
    assert set(document["paths"]["/projects/{project}/boundaries/{id}"]) == {"get", "patch", "delete"}
    parameters = {parameter["name"]: parameter for parameter in document["paths"]["/run"]["patch"]["parameters"]}
    assert ("If-Match" in parameters, parameters["run"]["required"]) == (True, True)
    max_offset = parameters["offset"]["schema"]["maximum"]
    assert [console.call_api("GET", f"runs?offset={max_offset + excess}").ok for excess in (0, 1)] == [True, False]
    assert console.call_api("POST", "inventory/search", {"kind": None}).ok
    assert sum(map(len, document["paths"].values())) == sum(route.path.startswith("/api/") for route in ROUTES)


@pytest.mark.parametrize("flags", [[], ["--no-snippets"]])
def test_responses_match_the_openapi_document(start_console, flags):
    console = start_console(*flags)
    document = console.call_api("GET", "openapi.json").json()
    console.send_call("cat /etc/shadow")
    for name, reply in [
        ("StoredRuleEntry", console.call_api("POST", PATTERNS, {"id": "a", "pattern": "x"}).json()),
        ("StoredAllowEntry", console.call_api("POST", ALLOWLIST, {"pattern_id": "custom.a", "reason": "r"}).json()),
        ("Group", console.list_items("groups")[0]),
        ("GroupDetail", console.call_api("GET", "groups/1").json()),
        ("Change", console.list_items("audit")[0]),
        ("TrialResult", console.call_api("POST", "test", {"pattern": "b", "text": "abc"}).json()),
        ("Error", console.call_api("GET", "groups/9").json()),
    ]:
        jsonschema.validate(reply, {"$ref": f"#/components/schemas/{name}", "components": document["components"]})
    assert ("/etc/shadow" in console.call_api("GET", "groups/1").text) == (not flags)
