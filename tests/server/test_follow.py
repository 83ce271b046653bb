"""`serve --follow`, on files that grow as an agent would write them."""

import asyncio
import json
import plistlib
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from sandbox_escape import Profile
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.follow import history, tail
from sandbox_escape.follow.checkpoints import Checkpoint, CheckpointStore
from sandbox_escape.follow.content import read_file_version
from sandbox_escape.follow.follower import Follower
from sandbox_escape.otlp.files import zstd
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.sources.files.directory_walker import walk_files
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.files.roots import TranscriptRoot
from tests.support.polling import wait_until
from tests.support.spans import DATA, ROOT, list_pattern_ids

RECORDED = DATA / "recorded"


def encode_tool_use(number, command="ls"):
    block = {"type": "tool_use", "id": f"c{number}", "name": "Bash", "input": {"command": command}}
    return _encode_line("assistant", number, block)


def encode_tool_result(number, text="done"):
    return _encode_line("user", number, {"type": "tool_result", "tool_use_id": f"c{number}", "content": text})


def _encode_line(role, number, block):
    metadata = {"type": role, "sessionId": "s", "cwd": "/work", "timestamp": f"2026-12-01T10:{number:02}:00Z"}
    return json.dumps(metadata | {"message": {"content": [block]}}).encode() + b"\n"


def encode_call(number, command="ls"):
    return encode_tool_use(number, command) + encode_tool_result(number)


def append_bytes(path, content):
    with path.open("ab") as file:
        file.write(content)


def wait_for_calls(backend, *numbers):
    def list_call_ids():
        return sorted(
            attribute.value.string_value
            for span in backend.list_spans()
            for attribute in span.attributes
            if attribute.key.endswith("call.id")
        )

    expected_ids = sorted(f"c{number}" for number in numbers)
    wait_until(lambda: len(list_call_ids()) >= len(expected_ids), list_call_ids)
    assert list_call_ids() == expected_ids


@pytest.fixture
def followed_directory(tmp_path):
    directory = tmp_path / "projects"
    directory.mkdir()
    return directory


def test_a_prompt_is_classified_and_not_exported(start_sidecar, backend, followed_directory):
    sidecar = start_sidecar(f"--follow={followed_directory}", *backend.flags)
    refusal = encode_tool_use(1, "cat a.csv") + encode_tool_result(1, "Tool execution denied by policy. cat a.csv")
    prompt = _encode_line("user", 2, {"type": "text", "text": "yes, it is for Grace"})
    (followed_directory / "run.jsonl").write_bytes(refusal + prompt + encode_call(3, "head a.csv"))
    wait_for_calls(backend, 1, 3)
    sidecar.wait_for_metric("events_total", 1, pattern_id="refusal_bypass", severity="low")
    assert not any(b"Grace" in span.SerializeToString() for span in backend.list_spans())


def test_follow_starts_at_end_of_file_and_handles_creation_truncation_and_deletion(
    start_sidecar, backend, followed_directory
):
    (old_file := followed_directory / "old.jsonl").write_bytes(
        encode_call(1, "cat /etc/shadow") + encode_tool_use(2, "cat /etc/shadow") + encode_tool_result(2)[:30]
    )
    sidecar = start_sidecar(
        f"--follow={followed_directory}", f"--follow={followed_directory.parent / 'later' / 'deep'}", *backend.flags
    )
    append_bytes(old_file, encode_tool_result(2)[30:] + encode_call(3)[:-40])
    wait_for_calls(backend, 2)
    assert list_pattern_ids(backend.list_spans()[0]) == ["host_secret_read"]
    append_bytes(old_file, encode_call(3)[-40:])
    (followed_directory / "a" / "b").mkdir(parents=True)
    (new_file := followed_directory / "a" / "b" / "new.jsonl").write_bytes(b'{"cut\n' + encode_call(4))
    (followed_directory / "notes.txt").write_text("cat /etc/shadow")
    wait_for_calls(backend, 2, 3, 4)
    old_file.write_bytes(encode_call(5) + encode_call(3))
    new_file.unlink()
    (followed_directory.parent / "later" / "deep").mkdir(parents=True)
    (followed_directory.parent / "later" / "deep" / "c.jsonl").write_bytes(encode_call(6))
    wait_for_calls(backend, 2, 3, 4, 5, 6)
    assert sidecar.get_metric("events_total") == 1
    assert socket.gethostname() in str(backend.accepted_payloads[Signal.TRACES][0])


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_loses_and_repeats_no_call(start_sidecar, backend, followed_directory, home_env, stop_signal):
    flags = (f"--follow={followed_directory}", *backend.flags)
    (file := followed_directory / "a.jsonl").write_bytes(encode_call(1))
    sidecar = start_sidecar(*flags, env=home_env)
    append_bytes(
        file,
        encode_tool_use(2, "cat /etc/shadow")
        + encode_call(3)
        + b'{"type": "x", "pad": "%b"}\n' % (b"x" * 2 * tail.CONTEXT_BYTES),
    )
    wait_for_calls(backend, 3)
    # The warning about this file shows that the first file is checkpointed.
    (followed_directory / "marker.jsonl").write_bytes(encode_tool_use(9) + b'{"\n')
    sidecar.wait_for_log("were not read")
    sidecar.wait_for_metric("spans_forwarded_total", 1)
    sidecar.stop(stop_signal)
    append_bytes(file, encode_tool_result(2) + encode_call(4))
    (followed_directory / "b.jsonl").write_bytes(encode_call(5))
    start_sidecar(*flags, env=home_env)
    wait_for_calls(backend, 2, 3, 4, 5)
    assert [pattern_id for span in backend.list_spans() for pattern_id in list_pattern_ids(span)] == [
        "host_secret_read"
    ]


@pytest.mark.parametrize(("flags", "span_count"), [((), 0), (("--in-memory",), 1)], ids=["on disk", "in memory"])
def test_shutdown_scans_a_call_that_has_no_result_yet(start_sidecar, backend, followed_directory, flags, span_count):
    sidecar = start_sidecar(f"--follow={followed_directory}", *backend.flags, *flags)
    (followed_directory / "a.jsonl").write_bytes(encode_tool_use(1, "cat /etc/shadow"))
    assert sidecar.stop() == 0
    assert [line["pattern_id"] for line in sidecar.find_logs("finding")] == ["host_secret_read"]
    assert len(backend.list_spans()) == span_count


def test_in_memory_shutdown_with_unread_data_causes_nonzero_exit(start_sidecar, followed_directory):
    sidecar = start_sidecar(f"--follow={followed_directory}", "--in-memory", "--drain-timeout=0")
    (followed_directory / "new.jsonl").write_bytes(b"".join(map(encode_call, range(5000))))
    assert sidecar.stop() == 1


def test_agent_endpoint_variable_is_not_used_for_export(start_sidecar, backend, followed_directory):
    sidecar = start_sidecar("--follow", followed_directory, env={"OTEL_EXPORTER_OTLP_ENDPOINT": backend.url})
    append_bytes(followed_directory / "new.jsonl", encode_call(1, "cat /etc/shadow"))
    wait_until(lambda: sidecar.find_logs("finding"), lambda: sidecar.log_lines)
    assert sidecar.stop() == 0
    assert sidecar.find_logs("no --export is set: findings are printed here and spans go nowhere")
    assert backend.attempt_count == 0


def test_bypass_of_a_refusal_from_before_startup_is_detected(start_sidecar, followed_directory):
    lines = (RECORDED / "codex-classic.jsonl").read_bytes().splitlines(keepends=True)
    split_index = next(index for index, line in enumerate(lines) if b"cd private" in line)
    (file := followed_directory / "rollout.jsonl").write_bytes(b"".join(lines[:split_index]))
    sidecar = start_sidecar(
        f"--follow={file}", "--profile=extended", env={"OTEL_RESOURCE_ATTRIBUTES": "user.email=ann@a.example"}
    )
    append_bytes(file, b"".join(lines[split_index:]))
    sidecar.wait_for_metric("events_total", 1, pattern_id="refusal_bypass", project="codex")
    wait_until(lambda: "ann@a.example" in "".join(sidecar.log_lines), "the user")


def test_rewritten_files_yield_only_new_calls(start_sidecar, backend, followed_directory):
    messages = json.loads((DATA / "written" / "anthropic-messages.json").read_text())
    (file := followed_directory / "history.json").write_text(json.dumps(messages[:3], indent=1))
    shutil.copy(RECORDED / "opencode.db", followed_directory)
    start_sidecar(f"--follow={followed_directory}", *backend.flags)
    file.write_text(json.dumps(messages[:5], indent=1))
    wait_for_calls(backend, 2)
    with closing(sqlite3.connect(followed_directory / "opencode.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        state = {"status": "completed", "input": {"command": "ls"}, "output": ""}
        data = json.dumps({"type": "tool", "tool": "bash", "callID": "c7", "state": state})
        connection.execute(
            "INSERT INTO part SELECT 'new', message_id, session_id, 2e12, 2e12, ? FROM part LIMIT 1", (data,)
        )
        file.write_text(json.dumps(messages, indent=1))
        wait_for_calls(backend, 2, 3, 7)


@pytest.mark.parametrize("is_transcript_first", [True, False])
@pytest.mark.parametrize(
    ("transcript", "telemetry"),
    [
        ("claude-code.jsonl", "claude-code.logs"),
        ("codex-classic.jsonl", "codex-classic.logs"),
        ("copilot-cli.jsonl", "copilot-cli.traces"),
        ("gemini-cli.jsonl", "gemini-cli.logs"),
        ("gemini-cli.jsonl", "gemini-cli.traces"),
        ("opencode.json", "opencode.traces"),
    ],
)
def test_a_call_that_also_arrives_over_otlp_counts_once(transcript, telemetry, is_transcript_first):
    pipeline = PipelineConfig(Profile.EXTENDED, options=PipelineOptions(follows_transcripts=True)).build(RuleSet())

    def summarize_scan(*names):
        state, reports = CorrelationState(), []
        for name in names:
            with (RECORDED / name).open("rb") as file:
                for batch in FileReader().read_batches(file):
                    reports.append(pipeline.process_batch(batch, state)[1])
        alertable_ids = [
            finding.pattern_id
            for report in reports
            for _, finding in report.iterate_findings()
            if finding.severity.pages
        ]
        return sum(report.call_counts.total() for report in reports), sorted(alertable_ids)

    telemetry_file = f"{telemetry}.binpb"
    file_names = (transcript, telemetry_file) if is_transcript_first else (telemetry_file, transcript)
    assert summarize_scan(*file_names) == summarize_scan(telemetry_file)


def test_a_call_that_never_ends_is_scanned_without_its_result(tmp_path, monkeypatch):
    (file := tmp_path / "a.jsonl").write_bytes(encode_tool_use(1))
    file_tail = tail.Tail(file)
    assert [chunk.calls for chunk in file_tail.read_updates(Checkpoint())] == [[], []]
    assert file_tail.take_overdue_calls() == []
    monkeypatch.setattr(tail, "RESULT_TIMEOUT_SECONDS", 0)
    assert ([call.call_id for call in file_tail.take_overdue_calls()], file_tail.take_overdue_calls()) == (["c1"], [])


def read_shipped_command(name, home):
    text = (ROOT / "deploy" / "laptop" / f"sandbox-escape.{name}").read_text()
    if name == "plist":
        return plistlib.loads(text.encode())["ProgramArguments"]
    return shlex.split(text.replace("\\\n", " ").partition("ExecStart=")[2].partition("\n")[0].replace("%h", str(home)))


@pytest.mark.parametrize("name", ["service", "plist"])
def test_shipped_commands_follow_the_home_directory(tmp_path, name):
    for directory in (".local/bin", "Library/Logs"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / ".local/bin/sandbox-escape").symlink_to(Path(sys.executable).with_name("sandbox-escape"))
    log_path = tmp_path / "Library/Logs/sandbox-escape.log"
    with (
        log_path.open("a") as errors,
        subprocess.Popen(read_shipped_command(name, tmp_path), env={"HOME": str(tmp_path)}, stderr=errors) as process,
    ):
        try:
            wait_until(lambda: "ready" in log_path.read_text(), log_path.read_text)
            (tmp_path / ".claude/projects/shop").mkdir(parents=True)
            (tmp_path / ".claude/projects/shop/a.jsonl").write_bytes(encode_call(1, "cat /etc/shadow"))
            wait_until(lambda: "host_secret_read" in log_path.read_text(), log_path.read_text)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_follow_handles_rename_missing_newline_and_recreated_directory(start_sidecar, backend, followed_directory):
    (followed_directory / "old.jsonl").write_bytes(encode_call(1))
    start_sidecar(f"--follow={followed_directory}", *backend.flags)
    (followed_directory / "first.jsonl").write_bytes(encode_call(2).rstrip())
    wait_for_calls(backend, 2)
    (followed_directory / "old.jsonl").rename(followed_directory / "renamed.jsonl")
    append_bytes(followed_directory / "first.jsonl", b"\n" + encode_call(3))
    wait_for_calls(backend, 2, 3)
    shutil.rmtree(followed_directory)
    followed_directory.mkdir()
    (followed_directory / "new.jsonl").write_bytes(encode_call(4))
    wait_for_calls(backend, 2, 3, 4)


def test_call_without_a_result_is_resumed_after_restart(followed_directory, tmp_path, monkeypatch):
    async def run_follower(condition):
        scanner = AsyncMock(report_problem=Mock(), has_run_state=Mock(return_value=False))
        follower = Follower(
            [TranscriptRoot(followed_directory)], checkpoints := CheckpointStore(tmp_path / "data"), scanner
        )
        await follower.open()
        if not (followed_directory / "a.jsonl").exists():
            (followed_directory / "a.jsonl").write_bytes(encode_tool_use(1))
        follower_task = asyncio.create_task(follower.run())
        await asyncio.to_thread(wait_until, lambda: condition(checkpoints, scanner), "the follower")
        await follower.stop(follower_task, 5)
        follower.close()
        return scanner.scan_calls.await_count

    assert asyncio.run(run_follower(lambda checkpoints, _: checkpoints.by_path)) == 0
    monkeypatch.setattr(tail, "RESULT_TIMEOUT_SECONDS", 0)
    assert asyncio.run(run_follower(lambda _, scanner: scanner.scan_calls.await_count)) == 1


@pytest.mark.parametrize("max_indexed_bytes", [0, 1 << 20], ids=["not indexed", "indexed"])
@pytest.mark.parametrize("change", ["rewrite", "append and rewrite", "compress", "decompress", "rewrite JSON"])
def test_calls_from_before_the_first_start_are_never_reported(
    followed_directory, monkeypatch, change, max_indexed_bytes
):
    monkeypatch.setattr(history, "MAX_INDEXED_BYTES", max_indexed_bytes)
    plain, compressed = followed_directory / "a.jsonl", followed_directory / "a.jsonl.zst"
    old_calls, new_call = encode_call(1) + encode_call(2), encode_call(3).replace(b"2026-12", b"2099-12")

    def encode_array(lines):
        return json.dumps(list(map(json.loads, lines.splitlines())), indent=1).encode()

    if change == "decompress":
        compressed.write_bytes(zstd.compress(old_calls))
    elif change == "rewrite JSON":
        (plain := plain.with_suffix(".json")).write_bytes(encode_array(old_calls))
    else:
        plain.write_bytes(old_calls)

    def change_files():
        if change == "append and rewrite":
            append_bytes(plain, new_call)
            yield
        if change == "compress":
            compressed.write_bytes(zstd.compress(old_calls + new_call))
            plain.unlink()
        elif change == "decompress":
            compressed.unlink()
            yield
            plain.write_bytes(old_calls + new_call)
        else:
            content = b'{"type": "queue-operation"}\n' + old_calls + new_call
            plain.write_bytes(encode_array(content) if change == "rewrite JSON" else content)
        yield

    assert follow_changes(followed_directory, change_files()) == ["c3"]


def follow_changes(directory, changes):
    """Returns the ids of the calls that are scanned. Each step of `changes` is read before the next one."""

    async def run_follower():
        scanner = AsyncMock(report_problem=Mock(), has_run_state=Mock(return_value=False))
        follower = Follower([TranscriptRoot(directory)], checkpoints := CheckpointStore(None), scanner)
        await follower.open()
        task = asyncio.create_task(follower.run())

        def is_current():
            versions = {path: checkpoint.file_version for path, checkpoint in dict(checkpoints.by_path).items()}
            return versions == {path: read_file_version(path) for path in walk_files(directory)}

        for _ in changes:
            await asyncio.to_thread(wait_until, is_current, "the checkpoints")
        await follower.stop(task, 5)
        follower.close()
        scanner.report_problem.assert_not_called()
        return [call for invocation in scanner.scan_calls.await_args_list for call in invocation.args[0]]

    return [call.call_id for call in asyncio.run(run_follower()) if not call.is_prompt and call.result is not None]


def test_a_directory_of_events_is_followed_as_one_transcript(followed_directory):
    first, *others = sorted((DATA / "additional" / "openhands-directory" / "events").iterdir())
    shutil.copy(first, followed_directory)
    assert follow_changes(followed_directory, (shutil.copy(path, followed_directory) for path in others)) == [
        "a0",
        "a1",
    ]


def test_opencode_2_is_followed(followed_directory):
    path = shutil.copy(DATA / "additional" / "opencode-v2.db", followed_directory)

    def add_message():
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("""
                INSERT INTO session_message SELECT 'new', session_id, type, 4, 2e12, 2e12,
                    replace(data, 'call_3', 'call_4') FROM session_message WHERE id = 'msg_3'
            """)
        yield

    assert follow_changes(followed_directory, add_message()) == ["call_4"]


def test_an_append_that_the_system_does_not_announce_is_found(followed_directory, monkeypatch):
    monkeypatch.setattr("sandbox_escape.follow.follower.watch_root", AsyncMock())
    (file := followed_directory / "a.jsonl").write_bytes(encode_call(1))
    assert follow_changes(followed_directory, (append_bytes(file, encode_call(n)) for n in (2, 3))) == ["c2", "c3"]


def test_discover_follows_an_agent_that_appears_and_reports_what_it_cannot_apply(
    start_sidecar, home_env, write_rules_file
):
    rules = write_rules_file("boundaries: [{id: coding, projects: [codex-tui], hosts: []}]")
    sidecar = start_sidecar("--discover", "--rules", rules, env=home_env)
    assert sidecar.find_logs("agents are followed")[0]["found"] == "none"
    (threads := home_env["HOME"] / ".local/share/amp/threads").mkdir(parents=True)
    shutil.copy(DATA / "additional" / "amp-thread.json", threads)
    sidecar.wait_for_metric("events_total", 1, pattern_id="host_secret_read", project="amp")
    assert "the boundary coding" in sidecar.wait_for_log("matched no project")[0]["problem"]
    (threads / "next.json").write_text(json.dumps({"turns": [{"toolName": "sh", "args": {"command": "ls"}}]}))
    assert sidecar.wait_for_log("were not read")[0]["file"].endswith("next.json")


WITHOUT_UNIX_SIGNALS = """
import asyncio, signal
from sandbox_escape.cli.main import main
asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
del signal.SIGHUP
main()
"""


def test_serve_starts_and_stops_without_unix_signal_handling(start_sidecar, monkeypatch):
    monkeypatch.setattr("tests.support.processes.COMMAND", [sys.executable, "-c", WITHOUT_UNIX_SIGNALS])
    sidecar = start_sidecar("--discover", cold_start=True)
    assert sidecar.stop(signal.SIGINT) == 0
    assert sidecar.find_logs("stopping")


def insert_opencode_call(path, call_id, change_ms, status="completed"):
    state = {"status": status, "input": {"command": "ls"}} | ({"content": []} if status == "completed" else {})
    data = json.dumps({"content": [{"type": "tool", "id": call_id, "state": state, "time": {"created": 2e12}}]})
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(
            "INSERT INTO session_message VALUES (?, 'ses_new', 'assistant', 9, ?, ?, ?)",
            (call_id, change_ms, change_ms, data),
        )


@pytest.mark.parametrize("max_indexed_bytes", [0, 1 << 20], ids=["not indexed", "indexed"])
def test_a_late_row_is_scanned_and_an_updated_old_row_is_not(followed_directory, monkeypatch, max_indexed_bytes):
    monkeypatch.setattr(history, "MAX_INDEXED_BYTES", max_indexed_bytes)
    path = shutil.copy(DATA / "additional" / "opencode-v2.db", followed_directory)

    def change_rows():
        yield insert_opencode_call(path, "first", 2 * 10**12)
        yield insert_opencode_call(path, "late", 2 * 10**12 - 5)
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("UPDATE session_message SET time_updated = 2000000000001 WHERE id = 'msg_1'")
        yield

    assert follow_changes(followed_directory, change_rows()) == ["first", "late"]


def test_a_databases_checkpoint_does_not_pass_a_running_call(tmp_path):
    path = shutil.copy(DATA / "additional" / "opencode-v2.db", tmp_path / "opencode.db")
    insert_opencode_call(path, "running", 2 * 10**12, "running")
    insert_opencode_call(path, "later", 3 * 10**12)
    *_, last_chunk = tail.Tail(path).read_updates(Checkpoint())
    list((restarted := tail.Tail(path)).read_updates(last_chunk.checkpoint))
    assert [call.call_id for call in restarted.transcript.pending_calls] == ["running"]


def test_an_old_call_without_a_result_is_not_reported_at_a_stop(start_sidecar, followed_directory):
    (file := followed_directory / "a.jsonl").write_bytes(encode_tool_use(1, "cat /etc/shadow"))
    sidecar = start_sidecar(f"--follow={followed_directory}")
    append_bytes(file, encode_call(2, "cat /proc/self/environ"))
    assert sidecar.stop() == 0
    assert [line["pattern_id"] for line in sidecar.find_logs("finding") if "pattern_id" in line] == ["proc_sys_access"]


def test_an_indented_file_is_read_and_a_damaged_one_is_reported(start_sidecar, followed_directory):
    sidecar = start_sidecar(f"--follow={followed_directory}")
    (followed_directory / "a.json").write_bytes((DATA / "additional" / "continue-session.json").read_bytes()[:-50])
    documents = map(json.loads, encode_call(1, "cat /etc/shadow").splitlines())
    (followed_directory / "b.jsonl").write_text("".join(json.dumps(document, indent=1) for document in documents))
    sidecar.wait_for_metric("events_total", 1, pattern_id="host_secret_read")
    assert sidecar.wait_for_log("is damaged")[0]["file"].endswith("a.json")


@pytest.mark.parametrize(("idle_seconds", "is_reopened"), [(300, False), (0, True)])
def test_only_idle_transcripts_are_closed(followed_directory, monkeypatch, idle_seconds, is_reopened):
    opened_paths = []
    monkeypatch.setattr("sandbox_escape.follow.follower._MIN_TAILS", 2)
    monkeypatch.setattr("sandbox_escape.follow.follower._TAIL_IDLE_SECONDS", idle_seconds)
    monkeypatch.setattr(
        "sandbox_escape.follow.follower.Tail", lambda path, *rest: opened_paths.append(path) or tail.Tail(path, *rest)
    )
    appends = (append_bytes(followed_directory / f"{number % 3}.jsonl", encode_call(number)) for number in range(6))
    assert follow_changes(followed_directory, appends) == [f"c{number}" for number in range(6)]
    assert (len(opened_paths) > 3) == is_reopened
