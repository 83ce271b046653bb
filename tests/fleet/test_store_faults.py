"""A store that rejects a row, runs out of disk space, hangs or fails over."""

import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg
import pytest
import requests

from tests.backends.programs import find_program, is_listening
from tests.support.fleet import (
    FINDING,
    RECORD,
    TOKENS,
    call_api,
    list_items,
    log_in,
    post_report,
    send_call,
    wait_for_rules,
)
from tests.support.polling import find_free_port, wait_until
from tests.support.postgres import Postgres
from tests.support.sidecar import EPHEMERAL_PORT_FLAGS, run_command


def build_records(*finding_ids):
    return [
        RECORD | {"finding": FINDING | {"finding_id": str(finding_id), "tool": f"t{finding_id}"}}
        for finding_id in finding_ids
    ]


def get_readiness_status(console):
    return requests.get(console.get_url("metrics", "/readyz"), timeout=30).status_code


@pytest.fixture
def start_postgres():
    started_servers = []

    def start_server(**options):
        started_servers.append(Postgres(**options).start())
        return started_servers[-1]

    yield start_server
    for server in started_servers:
        server.remove()


@pytest.mark.backend
def test_an_allow_entry_of_any_size_is_counted(fleet, postgres_url):
    console = fleet.start_console(f"--database={postgres_url}")
    entry = {"pattern_id": "python_os_import", "reason": "r", "users": [os.urandom(12).hex() for _ in range(300)]}
    assert call_api(console, "POST", "projects/shop/allowlist", entry).ok
    instance = fleet.start_instance(console.get_url("console"))
    wait_for_rules(console, 1)
    assert send_call(instance, "import os", extra={"user.id": entry["users"][7]}) == 0
    wait_until(lambda: list_items(console, "projects/shop/allowlist")[0]["matches"] == 1, "the match")
    unhashed_suppressions = [{"project": "shop", "key": os.urandom(9000).hex(), "count": 1}]
    assert post_report(console, suppressions=unhashed_suppressions, records=build_records(1)).ok
    assert len(list_items(console, "findings")) == 1


@pytest.mark.backend
def test_a_finding_that_the_database_rejects_does_not_block_the_others(fleet, postgres_url):
    console = fleet.start_console(f"--database={postgres_url}")
    with psycopg.connect(postgres_url) as connection:
        connection.execute("ALTER TABLE findings ADD CHECK (finding_id <> '3')")
    assert post_report(console, records=build_records(*range(9))).json()["unreadable"] == 1
    assert list_items(console, "groups")[0]["events"] == len(list_items(console, "findings")) == 8


@pytest.mark.parametrize(
    "command",
    [("console", "--listen=127.0.0.1:0"), ("serve", *EPHEMERAL_PORT_FLAGS, "--admin-listen=127.0.0.1:0")],
    ids=["console", "serve"],
)
def test_an_old_sqlite_fails_at_startup_with_its_version(command, tmp_path):
    patch = "import sqlite3; sqlite3.sqlite_version, sqlite3.sqlite_version_info = '3.34.1', (3, 34, 1)"
    (tmp_path / "sitecustomize.py").write_text(patch)
    status, _, error = run_command(*command, env=TOKENS | {"PYTHONPATH": tmp_path})
    assert (status, error.count("\n")) == (2, 1)
    assert "needs SQLite 3.35 or later, but this Python uses SQLite 3.34.1" in error


def test_sqlite_needs_no_temporary_directory(fleet, tmp_path):
    temporary_directory = tmp_path / "scratch"
    temporary_directory.mkdir()
    initial_mtime_ns = temporary_directory.stat().st_mtime_ns
    console = fleet.start_console(f"--data-dir={tmp_path / 'data'}", env={"SQLITE_TMPDIR": temporary_directory})
    for start in range(0, 2000, 500):
        assert post_report(console, records=build_records(*range(start, start + 500))).ok
    assert temporary_directory.stat().st_mtime_ns == initial_mtime_ns


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs to limit another process")
def test_a_full_disk_shows_on_pages_and_probes(fleet, tmp_path):
    console = fleet.start_console(f"--data-dir={tmp_path}")
    browser, _ = log_in(console)
    process = psutil.Process(console.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    wait_until(lambda: get_readiness_status(console) == 503, "an idle console to notice")
    assert post_report(console, records=build_records(1)).status_code == 503
    assert "cannot store anything" in browser.get(console.get_url("console")).text
    assert console.get_metric("store_errors_total", store="console")
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: get_readiness_status(console) == 200, "it to recover")
    assert "cannot store anything" not in browser.get(console.get_url("console")).text


@pytest.mark.backend
def test_a_paused_database_blocks_neither_requests_nor_shutdown(fleet, start_postgres):
    server = start_postgres()
    console = fleet.start_console(f"--database={server.get_url()}", f"--notify=http://127.0.0.1:{find_free_port()}/")
    assert post_report(console, records=build_records(1)).ok
    server.send_signal(signal.SIGSTOP)
    try:
        assert (
            call_api(console, "GET", "groups").status_code
            == post_report(console).status_code
            == get_readiness_status(console)
            == 503
        )
        assert console.stop() == 0
    finally:
        server.send_signal(signal.SIGCONT)


@pytest.mark.backend
def test_a_standby_that_is_promoted_takes_over(fleet, start_postgres):
    primary = start_postgres()
    standby = start_postgres(primary=primary)
    console = fleet.start_console(
        f"--database=postgresql://postgres@127.0.0.1:{primary.port},127.0.0.1:{standby.port}/postgres"
    )
    assert post_report(console, records=build_records(1)).ok
    with (
        psycopg.connect(standby.get_url(), autocommit=True) as standby_connection,
        psycopg.connect(primary.get_url(), autocommit=True) as primary_connection,
    ):
        wal_position = primary_connection.execute("SELECT pg_current_wal_lsn()").fetchone()
        wait_until(
            lambda: standby_connection.execute("SELECT pg_last_wal_replay_lsn() >= %s", wal_position).fetchone()[0],
            "the standby",
        )
        # The primary is fenced, with its connections left open.
        primary_connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        primary_connection.execute("SELECT pg_reload_conf()")
        standby_connection.execute("SELECT pg_promote()")
        assert post_report(console, records=build_records(2)).ok
        assert standby_connection.execute("SELECT count(*) FROM findings").fetchone() == (2,)
    assert len(list_items(console, "findings")) == 2


@pytest.fixture
def pooled_url(postgres, postgres_url):
    """Through PgBouncer, where every client's transactions share one server connection."""
    port = find_free_port()
    binary = Path(find_program("pgbouncer")).resolve()
    config_directory = Path(tempfile.mkdtemp())
    config_directory.chmod(0o755)
    (config_directory / "ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    library_environment = {"LD_LIBRARY_PATH": ":".join(map(str, binary.parents[1].glob("lib/*-linux-gnu")))}
    user_flags = ["-u", "nobody"] if os.getuid() == 0 else []
    with subprocess.Popen(
        [binary, "-q", *user_flags, config_directory / "ini"], env=library_environment
    ) as pooler_process:
        wait_until(lambda: is_listening(port), "PgBouncer")
        yield postgres_url.replace(f":{postgres.port}/", f":{port}/")
        pooler_process.kill()
    shutil.rmtree(config_directory)


@pytest.mark.backend
def test_behind_pgbouncer_timeouts_apply_only_to_the_consoles_transactions(fleet, pooled_url):
    console = fleet.start_console(f"--database={pooled_url}")
    with psycopg.connect(pooled_url, autocommit=True) as other_connection:
        assert other_connection.execute("SHOW statement_timeout").fetchone() == ("0",)
        other_connection.execute(
            "ALTER TABLE findings ADD timeout TEXT DEFAULT current_setting('statement_timeout'); RESET ALL"
        )
        assert post_report(console, records=build_records(1)).ok
        assert other_connection.execute(
            "SELECT timeout, current_setting('statement_timeout') FROM findings"
        ).fetchall() == [("30s", "0")]
