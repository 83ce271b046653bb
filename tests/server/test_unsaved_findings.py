"""Without --export, a finding's output holds the only copy of it."""

import resource
import signal

import psutil
import pytest

from tests.support.backend import OK, UNAVAILABLE
from tests.support.fleet import RECORD, TOKENS, list_items, post_report
from tests.support.polling import find_free_port, wait_until
from tests.support.spans import build_tool_span, encode_request

needs_rlimit = pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs to limit another process")


def format_flag(output):
    """Returns the flag that enables `output`, with an unreachable destination if it takes one."""
    return f"--{output}=127.0.0.1:0" if output == "admin-listen" else f"--{output}=http://127.0.0.1:{find_free_port()}"


def limit_file_size(sidecar, byte_count):
    psutil.Process(sidecar.process.pid).rlimit(resource.RLIMIT_FSIZE, (byte_count, resource.RLIM_INFINITY))


@needs_rlimit
@pytest.mark.parametrize("output", ["console", "admin-listen", "findings-export"])
def test_a_request_and_its_retry_are_refused_until_the_findings_are_saved(start_sidecar, output):
    sidecar, payload = (
        start_sidecar(format_flag(output), env=TOKENS),
        encode_request(build_tool_span("cat /etc/shadow")),
    )
    limit_file_size(sidecar, 1)
    assert [sidecar.post(payload).status_code for _ in range(2)] == [503, 503]
    assert sidecar.get_metric("spans_refused_total", reason="store_failed") == 2
    limit_file_size(sidecar, resource.RLIM_INFINITY)
    assert sidecar.post(payload).ok


def test_corrupt_outbox_refuses_requests_with_findings(start_sidecar, tmp_path):
    (tmp_path / "outbox.sqlite").write_bytes(b"not a database" * 99)
    sidecar = start_sidecar(format_flag("console"), "--data-dir", tmp_path, env=TOKENS)
    assert [sidecar.post(encode_request(build_tool_span(text))).status_code for text in ("ls", "cat /etc/shadow")] == [
        200,
        503,
    ]


@needs_rlimit
@pytest.mark.parametrize("output", ["console", "admin-listen", "findings-export", "notify"])
def test_findings_that_cannot_be_saved_cause_nonzero_exit(start_sidecar, output):
    sidecar = start_sidecar(format_flag(output), env=TOKENS)
    limit_file_size(sidecar, 1)
    sidecar.post(encode_request(build_tool_span("cat /etc/shadow")))
    assert sidecar.stop() == 1
    assert [(line["output"], line["findings"]) for line in sidecar.find_logs("are lost")] == [(f"--{output}", 1)]


@pytest.mark.parametrize("output", ["console", "notify"])
def test_unsent_findings_in_memory_cause_nonzero_exit(start_sidecar, output):
    sidecar = start_sidecar(format_flag(output), "--in-memory", env=TOKENS)
    sidecar.send(encode_request(build_tool_span("cat /etc/shadow")))
    assert sidecar.stop() == 1


def test_in_memory_console_with_unsent_notifications_exits_nonzero(fleet):
    console = fleet.start_console(format_flag("notify"), "--in-memory")
    assert post_report(console, records=[RECORD]).ok
    assert console.stop() == 1


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_findings_of_every_severity_reach_the_console_after_a_restart(start_sidecar, fleet, home_env, stop_signal):
    port = find_free_port()
    flag = f"--console=http://127.0.0.1:{port}"
    sidecar = start_sidecar(flag, env=TOKENS | home_env)
    sidecar.send(encode_request(build_tool_span("import os"), build_tool_span("cat /etc/passwd")))
    assert sidecar.stop(stop_signal) == (0 if stop_signal is signal.SIGTERM else -signal.SIGKILL)
    console = fleet.start_console(port=port)
    start_sidecar(flag, env=TOKENS | home_env)
    wait_until(lambda: len(list_items(console, "findings")) == 2, "both findings")


def test_an_acknowledged_record_for_a_siem_survives_a_kill(start_sidecar, backend, home_env):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar("--findings-export", backend.url, env=home_env)
    sidecar.send(encode_request(*(build_tool_span("import os") for _ in range(500))))
    sidecar.stop(signal.SIGKILL)
    backend.responder = lambda _: OK
    start_sidecar("--findings-export", backend.url, env=home_env).wait_for_metric(
        "finding_records_total", 500, state="forwarded"
    )
