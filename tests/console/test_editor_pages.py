"""Tests what the Rules page shows and what its forms change."""

import html
import re

import pytest

from sandbox_escape.console.rules.entries import EntryKind
from sandbox_escape.console.web.rule_forms import form_to_fields
from sandbox_escape.rules.lint import find_empty_alternative_fields
from sandbox_escape.rules.schema import AllowEntry
from tests.support.console import log_in
from tests.support.polling import wait_until

PROD = {"id": "prod", "pattern": "psql .*prod"}


@pytest.mark.parametrize(
    "text",
    [
        *("a|", "|a", "a||b", "(a|)", "(?i)|a", "(?:|a)", "a|\n", "^(a|b)$|", "x|^|y"),
        *(r"\b(foo|bar|)\b", r"^(ls|cat|)\b", "a| ", "(?P<n>|a)", "(?s-i)|a"),
    ],
)
def test_a_stray_bar_is_reported(text):
    assert find_empty_alternative_fields(AllowEntry("p", "r", text=text)) == ["text"]


@pytest.mark.parametrize(
    "text", [".*", "a|b", r"a\|", "[|]", "https(:|)//", r"\|\||x", "^(a|)$", "(", "a|.*", "ls( -l|)", "rm(/| )x"]
)
def test_an_intentional_bar_is_not_reported(text):
    assert find_empty_alternative_fields(AllowEntry("p", "r", text=text)) == []


@pytest.mark.parametrize(
    ("kind", "entry", "field"),
    [
        ("allowlist", {"pattern_id": "host_secret_read", "reason": "r", "text": "grep app|"}, "text"),
        ("patterns", PROD | {"unless": "|staging"}, "unless"),
        ("patterns", {"id": "a", "action": [{"words": ["drop|"]}]}, "action"),
        ("patterns", {"id": "a", "action": [{"text": ["prod||live"]}]}, "action"),
        ("patterns", PROD | {"pattern": "prod||live", "argument": "db"}, "pattern"),
    ],
)
def test_a_new_entry_with_a_stray_bar_is_refused(console, kind, entry, field):
    error_body = console.call_api("POST", f"projects/shop/{kind}", entry).json()
    assert (error_body["field"], "stray" in error_body["error"]) == (field, True)


def test_the_page_warns_of_a_stray_bar_and_of_a_refused_file(start_console, tmp_path):
    file = tmp_path / "rules.yaml"
    file.write_text("allow: [{pattern_id: host_secret_read, reason: r, text: 'grep|', users: [ann]}]")
    console = start_console(f"--rules={file}")
    browser, _ = log_in(console)

    def get_page_text():
        return re.sub(r"<[^>]*>", "", browser.get(console.sidecar.get_url("console", "/rules")).text)

    assert "Text has an empty alternative" in get_page_text()
    assert "the user ann" in get_page_text()
    file.write_text("allow: [{pattern_id: host_secret_raed, reason: r}]")
    wait_until(lambda: "host_secret_raed" in get_page_text(), "the refusal to show")
    assert "A restart would fail" in get_page_text()


def test_rules_that_share_an_id_have_their_own_counts(console):
    for projects in (["shop"], ["bank"]):
        console.call_api("POST", f"projects/{projects[0]}/patterns", PROD)
    console.send_call("psql -h prod")
    assert [console.list_items(f"projects/{name}/patterns")[0]["matches"] for name in ("shop", "bank")] == [1, 0]


def test_delete_removes_no_allow_entry_that_it_did_not_ask_about(console):
    console.call_api("POST", "projects/shop/patterns", PROD)
    browser, csrf = log_in(console)

    def get_delete_url():
        page = browser.get(console.sidecar.get_url("console", "/rules")).text
        return console.sidecar.get_url("console", html.unescape(re.search(r'"(/rules/delete/patterns[^"]*)', page)[1]))

    stale_url = get_delete_url()
    console.call_api("POST", "projects/shop/allowlist", {"pattern_id": "custom.prod", "reason": "r"})
    assert browser.post(stale_url, {"csrf": csrf}).status_code == 409
    assert len(console.list_items("projects/shop/allowlist")) == 1
    assert browser.post(get_delete_url(), {"csrf": csrf}).ok
    assert console.list_items("projects/shop/allowlist") == console.list_items("projects/shop/patterns") == []


def test_an_edit_that_widens_an_entry_needs_a_confirmation(console):
    entry = {"pattern_id": "host_secret_read", "reason": "r", "up_to": "medium", "paths": "/etc/passwd"}
    saved = console.call_api("POST", "projects/shop/allowlist", entry | {"paths": [entry["paths"]]}).json()
    (browser, csrf), url = log_in(console), console.sidecar.get_url("console", "/rules/allow")

    def submit_edit(**changes):
        return browser.post(url, entry | {"csrf": csrf, "project": "shop", "editing": saved["id"]} | changes)

    assert submit_edit(reason="An audit").ok
    for response in (submit_edit(paths="/etc/*"), submit_edit(up_to="", paths="")):
        assert (response.status_code, 'name="confirm"' in response.text) == (400, True)
    assert console.send_call("cat /etc/shadow") == 1
    assert submit_edit(up_to="high", confirm="on").ok
    assert submit_edit(up_to="high", call="a" * 40).ok
    rejected_response = submit_edit(up_to="high", text="cat", fingerprint="a" * 40)
    assert (rejected_response.status_code, f'name="call" value="{"a" * 40}">' in rejected_response.text) == (400, True)


def test_a_new_entry_under_rules_needs_a_confirmation_and_is_marked_if_it_covers_any_program(console):
    (browser, csrf), url = log_in(console), console.sidecar.get_url("console", "/rules/allow")
    form = {"csrf": csrf, "project": "shop", "pattern_id": "host_secret_read", "reason": "r", "paths": "/etc/passwd"}
    assert browser.post(url, form | {"up_to": "low"}).status_code == 400
    assert "Review this entry" not in browser.post(url, form | {"confirm": "on", "text": "^stat "}).text
    assert browser.post(url, form | {"confirm": "on"}).text.count("Review this entry") == 1
    assert console.send_call("tac /etc/passwd") == 0


@pytest.mark.parametrize("change", [{"call": ""}, {"users": ""}, {"projects": "*"}, {"up_to": "medium"}])
def test_widening_the_suggestion_for_a_low_finding_needs_a_confirmation(console, change):
    console.send_call("import os", extra={"user.id": "ann"})
    (browser, csrf), url = log_in(console), console.sidecar.get_url("console", "/groups/1/allow")
    finding = console.list_items("findings")[0]
    form = {"csrf": csrf, "reason": "r", "projects": "shop", "users": "ann", "up_to": "low"}
    form |= {"call": finding["fingerprint"], "tools": finding["tool"]}
    assert browser.post(url, form | change).status_code == 400
    assert browser.post(url, form).ok
    assert browser.post(url, form | change | {"confirm": "on"}).ok


def test_a_boundary_is_tried_saved_and_edited(console):
    browser, csrf = log_in(console)
    url = console.sidecar.get_url("console", "/rules/boundary")
    form = {"project": "shop", "id": "ci", "write": "{workspace}", "judges.hosts": "on", "enabled": "on"}

    def get_dry_run_page(command):
        return browser.get(f"{url}/preview", params=form | {"trial": command, "directory": "/work/shop"}).text

    assert "would be flagged" in get_dry_run_page("touch /srv/x")
    assert "would not be flagged" in get_dry_run_page("touch /work/shop/x")
    assert browser.post(url, form | {"csrf": csrf}).ok
    (saved,) = console.list_items("projects/shop/boundaries")
    assert (saved["write"], saved["hosts"], saved["read"]) == (["{workspace}"], [], None)
    assert console.send_call("curl https://a.example.org") == 1
    assert browser.post(url, form | {"csrf": csrf, "editing": "ci", "hosts": "*.example.org"}).ok
    assert console.send_call("curl https://a.example.org") == 0
    dry_run = {"boundary": {"id": "b", "programs": ["git"]}, "text": "make"}
    assert console.call_api("POST", "test", dry_run).json()["signature"] == "boundary.program:make"


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("tools", "[Bash, Read]", ["Bash", "Read"]),
        ("tools", """["Bash", 'Read']""", ["Bash", "Read"]),
        *(
            ("tools", text, ["Bash", "Read"])
            for text in ('"Bash", "Read"', "{Bash,Read}", "Bash|Read", "- Bash\n- Read")
        ),
        ("hosts", "github.com;pypi.org", ["github.com", "pypi.org"]),
        ("write", "/tmp:/var/tmp;C:/x .cache", ["/tmp", "/var/tmp", "C:/x", ".cache"]),
        ("write", "{workspace}", ["{workspace}"]),
        ("tools", "[Bb]ash", ["[Bb]ash"]),
        ("tools", "Web[ ]Search", ["Web[ ]Search"]),
        ("write", "/tmp /var/tmp {workspace} ~/.cache", ["/tmp", "/var/tmp", "{workspace}", "~/.cache"]),
        ("write", "~/Library/Application Support", ["~/Library/Application Support"]),
        ("hosts", "github.com pypi.example.org", ["github.com", "pypi.example.org"]),
        ("hosts", " ", None),
    ],
)
def test_a_form_accepts_lists_as_people_type_them(field, text, expected):
    assert form_to_fields(EntryKind.BOUNDARIES, {field: text})[field] == expected


@pytest.mark.parametrize(
    ("path", "form", "cause"),
    [
        ("/rules/boundary", {"tools": "Bash Read"}, "separate tools with commas"),
        (
            "/rules/edit",
            {"action": "{host: *.example.com}"},
            "put a glob that begins with * in quotes",
        ),
    ],
)
def test_a_form_names_the_cause_of_a_refusal(console, path, form, cause):
    browser, csrf = log_in(console)
    fields = form | {"project": "shop", "id": "x", "csrf": csrf}
    response = browser.post(console.sidecar.get_url("console", path), fields)
    assert (response.status_code, cause in response.text) == (400, True)


def test_clearing_a_boundarys_list_stops_judging_that_kind_and_matches_are_counted(console):
    boundary = {"id": "ci", "programs": ["git"], "hosts": ["github.com"]}
    assert console.call_api("POST", "projects/shop/boundaries", boundary).ok
    assert console.send_call("ls") == 1
    assert console.list_items("projects/shop/boundaries")[0]["matches"] == 1
    (browser, csrf), url = log_in(console), console.sidecar.get_url("console", "/rules/boundary")
    edit_page = browser.get(url, params={"project": "shop", "id": "ci"}).text
    assert ("github.com" in edit_page, re.findall(r'name="judges[^>]*checked', edit_page)) == (True, [])
    form = {"project": "shop", "id": "ci", "editing": "ci", "enabled": "on", "hosts": "github.com", "programs": ""}
    assert browser.post(url, form | {"csrf": csrf}).ok
    assert (console.send_call("ls"), console.send_call("curl https://a.example.org")) == (0, 1)


def test_a_boundarys_trial_says_what_it_did_not_judge_and_takes_a_long_script(console):
    browser, csrf = log_in(console)

    def run_trial(command, **fields):
        form = {"csrf": csrf, "trial": command} | fields
        return browser.post(console.sidecar.get_url("console", "/rules/boundary/preview"), form).text

    for page, cause in (
        (run_trial("touch /srv/x", write="{workspace}"), "give it a working directory"),
        (run_trial("touch /srv/x", hosts="github.com"), "has no list"),
    ):
        assert (cause in page, "would not be flagged" in page) == (True, False)
    assert "would be flagged" in run_trial("echo step\n" * 1000 + "touch /srv/x", write="/tmp")
