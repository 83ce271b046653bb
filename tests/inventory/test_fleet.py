"""Items on their way from instances and saved history to a console."""

import json
from html import unescape

import pytest

from sandbox_escape.inventory.usage import MAX_NEW_NAMES
from tests.support.backend import list_posted_messages
from tests.support.fleet import TOKENS, call_api, list_items, log_in, send_call
from tests.support.inventory import encode_command
from tests.support.polling import find_free_port, wait_until
from tests.support.runs import build_bash_call
from tests.support.sidecar import run_command
from tests.support.transcripts import format_transcript


def wait_for_items(console, query=""):
    wait_until(lambda: list_items(console, f"inventory?{query}"), f"items for {query!r}")
    return list_items(console, f"inventory?{query}")


def read_page(console, path):
    return " ".join(unescape(log_in(console)[0].get(console.get_url("console", path)).text).split())


@pytest.fixture
def transcript(tmp_path):
    mode = json.dumps({"type": "permission-mode", "permissionMode": "bypassPermissions", "sessionId": "run"})
    calls = map(build_bash_call, ("npm i left-pad@1.3.0", "cat /etc/shadow", "ls"))
    (path := tmp_path / "run.jsonl").write_text(f"{mode}\n{format_transcript(calls)}")
    return str(path)


def test_only_an_instance_with_the_flag_reports_and_the_page_names_the_others(fleet):
    console = fleet.start_console()
    silent = fleet.start_instance(console.get_url("console"), name="silent-pod")
    silent.send(encode_command("npm i unreported"))
    assert silent.stop() == 0
    fleet.start_instance(console.get_url("console"), "--report-inventory").send(encode_command("npm i left-pad@1.3.0"))
    assert [(item["name"], item["user"]) for item in wait_for_items(console)] == [
        ("pkg:npm/left-pad@1.3.0", "ann@example.com")
    ]
    page = read_page(console, "/inventory?search=unreported")
    assert "1 instance does not report an inventory" in page
    assert "silent-pod" in page
    assert "pod-1" not in page


def test_items_survive_a_restart_while_the_console_is_unreachable(fleet, tmp_path):
    port = find_free_port()
    flags = (f"http://127.0.0.1:{port}", "--report-inventory", f"--data-dir={tmp_path}")
    instance = fleet.start_instance(*flags)
    instance.send(encode_command("curl https://a.example"))
    instance.stop()
    console = fleet.start_console(port=port)
    fleet.start_instance(*flags)
    assert [(item["name"], item["call_count"]) for item in wait_for_items(console)] == [("a.example", 1)]


def test_a_flood_of_names_hides_nobody_elses_and_the_page_says_so(fleet):
    console = fleet.start_console()
    instance = fleet.start_instance(console.get_url("console"), "--report-inventory")
    commands = (
        "npm i " + " ".join(f"p{start + index}" for index in range(100)) for start in range(0, MAX_NEW_NAMES + 100, 100)
    )
    instance.send(b"".join(encode_command(command, "mallory") for command in commands))
    instance.send(encode_command("npm i left-pad"))
    assert instance.stop() == 0
    assert call_api(console, "GET", "inventory").json()["total"] == MAX_NEW_NAMES + 1
    assert "mallory in shop reached its daily quota" in read_page(console, "/inventory")


@pytest.mark.parametrize("flags", [(), ("--report-inventory",)])
def test_an_embedded_console_collects_only_with_the_flag(start_console_sidecar, flags):
    sidecar = start_console_sidecar(*flags)
    sidecar.send(encode_command("curl https://a.example"))
    assert len(list_items(sidecar, "inventory")) == len(flags)
    assert ("This instance does not report" in read_page(sidecar, "/inventory")) == (not flags)


def test_a_list_that_is_too_long_for_a_url_is_searched(start_console_sidecar):
    sidecar = start_console_sidecar("--report-inventory")
    sidecar.send(encode_command("npm i package-2999"))
    browser, csrf_token = log_in(sidecar)
    names = "\r\n".join(f"package-{index}@1.0.0" for index in range(3000))
    response = browser.post(sidecar.get_url("console", "/inventory"), {"csrf": csrf_token, "search": names})
    assert "pkg:npm/package-2999" in response.text
    assert call_api(sidecar, "POST", "inventory/search", {"search": names}).json()["total"] == 1
    assert call_api(sidecar, "GET", "inventory?kind=packages").json()["field"] == "kind"


def test_history_pages_nobody_and_twice_is_the_same_as_once(fleet, webhook, transcript):
    console = fleet.start_console(f"--notify={webhook.url}/hook")
    environment = TOKENS | {"OTEL_RESOURCE_ATTRIBUTES": "user.email=ann@example.com"}
    snapshots = []
    for _ in range(2):
        flags = (f"--console={console.get_url('console')}", "--report-inventory")
        status, _, errors = run_command("scan", transcript, *flags, env=environment)
        assert (status, errors) == (0, "Sent 1 finding and 3 inventory items to the console.\n")
        snapshots.append(
            [list_items(console, path) for path in ("inventory", "findings", "groups", "runs", "instances")]
        )
    assert snapshots[0] == snapshots[1]
    assert list(map(len, snapshots[0])) == [3, 1, 1, 1, 0]
    assert {item["user"] for item in snapshots[0][0]} == {"ann@example.com"}
    run_page = read_page(console, "/run?run=run")
    assert "Permission mode: <code>bypassPermissions</code>" in run_page
    assert "npm i left-pad" in run_page

    send_call(fleet.start_instance(console.get_url("console")), "cat /etc/shadow", service="live")
    wait_until(lambda: list_posted_messages(webhook), "the live finding's notification")
    assert "claude-code" not in str(list_posted_messages(webhook))


def test_history_follows_the_consoles_rules_and_needs_its_flags(fleet, transcript):
    console = fleet.start_console()
    url = console.get_url("console")
    assert run_command("scan", transcript, env=TOKENS | {"SANDBOX_ESCAPE_CONSOLE": url})[0] == 0
    entry = {"pattern_id": "host_secret_read", "text": "/etc/shadow", "reason": "audited"}
    assert call_api(console, "POST", "projects/claude-code/allowlist", entry).status_code == 201
    status, output, _ = run_command("scan", transcript, f"--console={url}", env=TOKENS)
    assert (status, "1 suppressed" in output) == (0, True)
    assert list_items(console, "findings") == list_items(console, "inventory") == []


def test_history_that_the_console_leaves_out_fails_the_scan(fleet, transcript):
    console = fleet.start_console()
    token = call_api(console, "POST", "tokens", {"name": "t", "role": "instance", "projects": ["other"]}).json()[
        "token"
    ]
    arguments = ("scan", transcript, f"--console={console.get_url('console')}", "--report-inventory")
    for fleet_token, expected_text in ((token, "outside the token's limits"), ("x" * 20, "HTTP 401")):
        status, _, errors = run_command(*arguments, env={"SANDBOX_ESCAPE_FLEET_TOKEN": fleet_token})
        assert (status, expected_text in errors) == (2, True)


@pytest.mark.parametrize("command", ["serve", "scan"])
def test_the_flag_needs_a_console(command):
    status, _, errors = run_command(command, "--report-inventory")
    assert (status, "--report-inventory needs --console" in errors) == (2, True)
