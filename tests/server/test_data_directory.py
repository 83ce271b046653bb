"""The default data directory: no test here passes --data-dir unless it tests that flag."""

import pwd
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from sandbox_escape.database import DatabaseError
from sandbox_escape.server.data_directory import ProcessIdentity, lock_data_directory
from tests.backends.manifests import read_image_variables
from tests.support.backend import OK, UNAVAILABLE, Backend
from tests.support.fleet import RECORD, TOKENS, call_api, list_items, post_report
from tests.support.polling import find_free_port
from tests.support.sidecar import EPHEMERAL_PORT_FLAGS, run_command
from tests.support.spans import build_span, encode_request

CONSOLE = ("console", "--listen=127.0.0.1:0")
parametrize_commands = pytest.mark.parametrize(
    "command", [("serve", *EPHEMERAL_PORT_FLAGS), CONSOLE], ids=["serve", "console"]
)


def get_data_directory(process):
    return Path(process.addresses["data_dir"])


def create_backlog(start_sidecar, backend, home_env, *flags):
    """Kills a sidecar that has one acknowledged span in its queue, and returns its data directory."""
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, *flags, env=home_env)
    sidecar.send(encode_request(build_span(name="backlog")))
    sidecar.stop(signal.SIGKILL)
    backend.responder = lambda _: OK
    return get_data_directory(sidecar)


def test_acknowledged_spans_survive_a_kill_and_a_rotated_token(start_sidecar, backend, home_env):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, "--export-header=authorization=expired", env=home_env)
    start_sidecar(
        *backend.flags, "--export-header=authorization=expired", env=home_env
    ).stop()  # It leaves a numbered directory.
    for first_number in range(1, 1001, 100):
        sidecar.send(encode_request(*(build_span(number=number) for number in range(first_number, first_number + 100))))
    sidecar.stop(signal.SIGKILL)
    backend.responder = lambda _: OK
    start_sidecar(*backend.flags, "--export-header=authorization=rotated", env=home_env)
    assert {int.from_bytes(span.span_id) for span in backend.wait_for_spans(1000)} == set(range(1, 1001))


def test_only_the_owner_can_read_the_directory(start_sidecar, home_env):
    directory = get_data_directory(start_sidecar(env=home_env))
    assert directory.is_relative_to(home_env["HOME"])
    assert {path.stat().st_mode & 0o077 for path in (directory.parent, directory, *directory.iterdir())} == {0}


def test_instances_with_the_same_settings_start_concurrently(start_sidecar, home_env):
    with ThreadPoolExecutor(3) as pool:
        sidecars = list(pool.map(lambda _: start_sidecar(env=home_env, cold_start=True), range(3)))
    assert len(set(map(get_data_directory, sidecars))) == 3


def test_a_restart_prefers_the_numbered_directory_that_has_a_backlog(start_sidecar, backend, home_env):
    first_sidecar = start_sidecar(*backend.flags, env=home_env)
    backlog_directory = create_backlog(start_sidecar, backend, home_env)
    assert first_sidecar.stop() == 0
    assert get_data_directory(start_sidecar(*backend.flags, env=home_env)) == backlog_directory
    assert backend.wait_for_spans(1)[0].name == "backlog"


def test_instances_that_differ_only_in_credentials_never_deliver_each_others_queue(start_sidecar, backend, home_env):
    def start_team_sidecar(team):
        return start_sidecar(*backend.flags, f"--export-header=authorization={team}", env=home_env)

    backend.responder = lambda _: UNAVAILABLE
    sidecars = {team: start_team_sidecar(team) for team in ("first", "second")}
    for team, sidecar in sidecars.items():
        sidecar.send(encode_request(build_span(name=team)))
        sidecar.stop(signal.SIGKILL)
    backend.responder = lambda _: OK
    assert start_team_sidecar("third").stop() == start_team_sidecar("second").stop() == 0
    assert [span.name for span in backend.list_spans()] == ["second"]


def test_startup_with_new_settings_logs_previous_checkpoint_directory(start_sidecar, backend, home_env, tmp_path):
    previous_process = start_sidecar(f"--follow={tmp_path / 'transcripts'}", env=home_env)
    previous_process.stop()
    reconfigured_sidecar = start_sidecar(f"--follow={tmp_path / 'transcripts'}", *backend.flags, env=home_env)
    assert [line["path"] for line in reconfigured_sidecar.find_logs("checkpoints")] == [
        previous_process.addresses["data_dir"]
    ]


@pytest.mark.parametrize("difference", ["endpoint", "tenant"])
def test_queue_for_another_backend_is_logged_and_not_delivered(start_sidecar, backend, home_env, difference):
    directory = create_backlog(start_sidecar, backend, home_env, "--export-header=X-Scope-OrgID=first")
    other_backend = Backend().start()
    try:
        destination, tenant = (other_backend, "first") if difference == "endpoint" else (backend, "second")
        other_sidecar = start_sidecar(*destination.flags, f"--export-header=X-Scope-OrgID={tenant}", env=home_env)
        assert other_sidecar.stop() == 0
    finally:
        other_backend.stop()
    assert backend.list_spans() == other_backend.list_spans() == []
    assert [line["path"] for line in other_sidecar.find_logs("undelivered data")] == [str(directory)]

    assert start_sidecar(*backend.flags, "--data-dir", directory).stop() == 0
    assert backend.list_spans()[0].name == "backlog"
    assert not start_sidecar(env=home_env).find_logs("undelivered data")


def test_a_console_keeps_its_findings_and_rules_when_a_webhook_is_added(fleet, home_env):
    port = find_free_port()
    console = fleet.start_console(port=port, env=home_env)
    assert post_report(console, records=[RECORD]).ok
    assert call_api(console, "POST", "projects/shop/allowlist", {"pattern_id": "python_os_import", "reason": "r"}).ok
    console.stop(signal.SIGKILL)
    restarted_console = fleet.start_console(f"--notify=http://127.0.0.1:{find_free_port()}/", port=port, env=home_env)
    assert (
        len(list_items(restarted_console, "findings"))
        == len(list_items(restarted_console, "projects/shop/allowlist"))
        == 1
    )


def test_second_console_on_the_same_address_fails_to_start(fleet, home_env):
    console = fleet.start_console(port=find_free_port(), env=home_env)
    status, _, error = run_command("console", f"--listen={console.addresses['console']}", env=TOKENS | home_env)
    assert (status, "in use by another process" in error) == (2, True)


def test_console_on_a_new_address_logs_previous_store_path(fleet, home_env):
    previous_process = fleet.start_console(port=find_free_port(), env=home_env)
    previous_process.stop()
    moved_console = fleet.start_console(port=find_free_port(), env=home_env)
    assert [line["path"] for line in moved_console.find_logs("a console's store")] == [
        previous_process.addresses["data_dir"]
    ]


@parametrize_commands
def test_unwritable_directory_fails_startup_and_error_names_both_flags(command, tmp_path):
    (tmp_path / "file").touch()
    status, _, error = run_command(*command, env=TOKENS | {"HOME": tmp_path / "file"})
    assert (status, error.count("\n")) == (2, 1)
    assert "--data-dir" in error
    assert "--in-memory" in error


def test_missing_home_directory_error_names_both_flags(monkeypatch):
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", Mock(side_effect=KeyError))
    with pytest.raises(DatabaseError, match=r"no home directory.*--data-dir.*--in-memory"):
        lock_data_directory(None, ProcessIdentity("serve", [])).__enter__()


@parametrize_commands
def test_in_memory_writes_nothing_and_overrides_the_variable_of_the_image(start_sidecar, command, home_env):
    assert read_image_variables()["SANDBOX_ESCAPE_DATA_DIR"] == "/data"
    variables = TOKENS | home_env | {"SANDBOX_ESCAPE_DATA_DIR": home_env["HOME"] / "data"}
    assert start_sidecar("--in-memory", command=command, env=variables).stop() == 0
    assert start_sidecar(command=command, env=variables | {"SANDBOX_ESCAPE_IN_MEMORY": "true"}).stop() == 0
    assert list(home_env["HOME"].iterdir()) == []


@parametrize_commands
def test_both_flags_together_are_an_error(command, tmp_path):
    status, _, error = run_command(*command, "--in-memory", f"--data-dir={tmp_path}", env=TOKENS)
    assert (status, "give --data-dir or --in-memory, not both" in error) == (2, True)


@pytest.mark.backend
def test_a_console_on_postgres_needs_no_directory(fleet, postgres_url, tmp_path):
    unwritable_path = tmp_path / "file"
    unwritable_path.touch()
    variables = {"HOME": unwritable_path, "SANDBOX_ESCAPE_DATA_DIR": unwritable_path / "data"}
    assert post_report(
        fleet.start_console(env=variables | {"SANDBOX_ESCAPE_DATABASE": postgres_url}), records=[RECORD]
    ).ok


def test_demo_writes_no_files_to_home_directory(home_env):
    assert run_command("demo", env=home_env)[0] == 0
    assert list(home_env["HOME"].iterdir()) == []
