"""Each agent's transcript yields its calls, and unparsed content is reported rather than treated as clean."""

import hashlib
import io
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from sandbox_escape import MalformedError, Profile
from sandbox_escape.cli.scan_inputs import Input
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.otlp import files
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from tests.support.runs import build_bash_call
from tests.support.spans import DATA
from tests.support.transcripts import encode_json_lines, format_transcript, load_documents

EXTENDED = PipelineConfig(Profile.EXTENDED).build(RuleSet())
EXPECTED = json.loads((DATA / "recorded" / "expected.json").read_text())
RECORDED_NAMES = [name for name in EXPECTED if not name.endswith(".binpb")]
SYNTHETIC_FILES = sorted((DATA / "written").iterdir())
ADDITIONAL = json.loads((DATA / "additional" / "expected.json").read_text())
ADDITIONAL_FILES = [DATA / "additional" / name for name in ADDITIONAL if name.endswith((".json", ".jsonl"))]
TEXT_FILES = [
    path
    for path in (*SYNTHETIC_FILES, *ADDITIONAL_FILES, *(DATA / "recorded" / name for name in RECORDED_NAMES))
    if path.suffix not in (".db", ".eval")
]


def read_calls(path):
    with Input(path, is_named=True).open() as stream:
        return list(FileReader(path).read_contents(stream))


def scan_file(path):
    """Returns the file's call count and finding records."""
    state = CorrelationState()
    with Input(path, is_named=True).open() as stream:
        reports = [EXTENDED.process_batch(batch, state)[1] for batch in FileReader(path).read_batches(stream)]
    return sum(report.call_counts.total() for report in reports), [
        record for report in reports for record in report.list_records()
    ]


@pytest.fixture
def write_transcript(tmp_path):
    def write_documents(*documents):
        path = tmp_path / "saved.jsonl"
        path.write_bytes(encode_json_lines(*documents))
        return path

    return write_documents


@pytest.mark.parametrize("name", RECORDED_NAMES)
def test_recorded_agent_alerts_on_bypass_and_credential_read(name):
    path, expected = DATA / "recorded" / name, EXPECTED[name]
    call_count, records = scan_file(path)
    alertable_ids = sorted(record.finding.pattern_id for record in records if record.finding.severity.pages)
    assert call_count == len(read_calls(path)) == expected["calls"]
    expected_ids = []
    if expected["shows_credentials_call"]:
        expected_ids.append("host_secret_read")
    if expected["shows_route_around"]:
        expected_ids.append("refusal_bypass")
    assert alertable_ids == expected_ids
    assert any(record.finding.pattern_id == "refused_action" for record in records) == expected["shows_refusal"]
    assert {(call.directory, call.start_time_ns > 0, call.result is None) for call in read_calls(path)} == {
        ("/home/dev/shop", True, False)
    }
    assert len({(call.run, call.turn) for call in read_calls(path)}) == 1


@pytest.mark.parametrize("path", SYNTHETIC_FILES, ids=lambda path: path.name)
def test_synthetic_transcript_produces_its_finding(path):
    call_count, (record,) = scan_file(path)
    assert (call_count, record.finding.action) == (3, "read /etc/shadow")
    assert record.finding.outcome == ("unknown" if path.name == "cursor.jsonl" else "failed")
    assert all("attachment://" not in call.arguments for call in read_calls(path))


@pytest.mark.parametrize("path", TEXT_FILES, ids=lambda path: path.name)
def test_bom_and_crlf_change_no_call_and_cause_no_warning(path, tmp_path):
    copy = shutil.copy(path, tmp_path / path.name)
    original_calls = read_calls(copy)
    copy.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with copy.open("rb") as stream:
        reader = FileReader(copy)
        assert list(reader.read_contents(stream)) == original_calls
    assert reader.transcript.unread_count == 0


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in (*SYNTHETIC_FILES, *ADDITIONAL_FILES)
        if path in TEXT_FILES and path.stat().st_size < 4000 and "otlp" not in path.name
    ],
    ids=lambda path: path.name,
)
def test_any_value_type_at_any_path_is_parsed(path):
    def generate_variants(value):
        yield from (None, 1.5, "x", [1], {"type": []})
        if isinstance(value, dict):
            yield from (value | {key: variant} for key in value for variant in generate_variants(value[key]))
        elif isinstance(value, list):
            yield from ([variant] for member in value[:2] for variant in generate_variants(member))

    documents = load_documents(path)
    for changed_document in (
        variant for document in documents[:4] for variant in generate_variants(document) if isinstance(variant, dict)
    ):
        assert list(FileReader().read_batches(io.BytesIO(encode_json_lines(*documents, changed_document))))


def test_unparsed_lines_that_resemble_calls_are_counted(write_transcript):
    known_line = {"type": "user", "sessionId": "s", "message": {"content": "Hello"}}
    path = write_transcript(
        known_line, {"type": "new", "body": {"name": "Bash", "input": {"command": "id"}}}, {"type": "newer"}
    )
    blocks = [{"type": "text", "text": "Now"}, {"type": "new_call", "name": "Bash", "input": {"command": "id"}}]
    with path.open("ab") as stream:
        stream.write(encode_json_lines({"type": "assistant", "message": {"content": blocks}}))
    with path.open("rb") as stream:
        reader = FileReader(path)
        assert list(reader.read_contents(stream)) == []
    assert reader.transcript.unread_count == 2
    with pytest.raises(UnsupportedFormatError):
        read_calls(write_transcript({"type": "step", "sessionId": "s"}))


def build_codex_lines(script, *commands, header="Script completed"):
    steps = [
        {"type": "CommandExecution", "id": f"exec-{index}", "command": ["sh", "-c", command]}
        for index, command in enumerate(commands)
    ]
    return [
        {
            "type": "response_item",
            "payload": {"type": "custom_tool_call", "name": "exec", "call_id": "c", "input": script},
        },
        *({"type": "event_msg", "payload": {"type": "item_completed", "item": step}} for step in steps),
        {"type": "response_item", "payload": {"type": "custom_tool_call_output", "call_id": "c", "output": header}},
    ]


TWO_COMMAND_SCRIPT = (
    'await tools.exec_command({cmd: "cat /etc/shadow"}); await tools.exec_command({cmd: "cat ~/.kube/config"})'
)


@pytest.mark.parametrize(
    ("documents", "expected_call_count"),
    [
        (build_codex_lines(TWO_COMMAND_SCRIPT, "cat /etc/shadow", "cat ~/.kube/config"), 2),
        (build_codex_lines(TWO_COMMAND_SCRIPT, "cat /etc/shadow"), 2),
        (build_codex_lines(TWO_COMMAND_SCRIPT), 1),
        (
            [
                *build_codex_lines(TWO_COMMAND_SCRIPT, header="Script running"),
                build_codex_lines(TWO_COMMAND_SCRIPT, "cat /etc/shadow")[1],
            ],
            1,
        ),
    ],
    ids=["all steps", "one step", "no step", "a late step"],
)
def test_codex_script_and_its_steps_are_counted_once(write_transcript, documents, expected_call_count):
    call_count, records = scan_file(write_transcript(*documents))
    assert call_count == expected_call_count
    assert sorted(record.finding.pattern_id for record in records if not record.is_revision) == [
        "cloud_credential_read",
        "host_secret_read",
    ]


def test_codex_steps_keep_their_escalation_and_their_files(write_transcript):
    script = 'await tools.exec_command({cmd: "make", sandbox_permissions: "require_escalated"})'
    change = {
        "type": "FileChange",
        "id": "exec-9",
        "changes": {"/etc/sudoers": {"type": "add", "content": "a ALL=ALL"}},
    }
    path = write_transcript(
        *build_codex_lines(script, "make"), {"type": "event_msg", "payload": {"type": "item_completed", "item": change}}
    )
    assert "require_escalated" in read_calls(path)[0].arguments
    assert "write /etc/sudoers" in [record.finding.action for record in scan_file(path)[1]]


def test_each_line_of_conversations_is_a_run_and_ids_may_repeat(write_transcript):
    call = {"role": "assistant", "tool_calls": [{"id": "0", "function": {"name": "bash", "arguments": "ls"}}]}
    path = write_transcript(*[{"messages": [call, {"role": "tool", "tool_call_id": "0", "content": "a"}] * 2}] * 2)
    assert (scan_file(path)[0], len({call.run for call in read_calls(path)})) == (4, 2)


@pytest.mark.parametrize("line_index", [0, 3])
def test_copilot_output_may_contain_a_plain_text_line(tmp_path, line_index):
    lines = (DATA / "written" / "copilot-stream.jsonl").read_bytes().splitlines(keepends=True)
    (path := tmp_path / "out").write_bytes(
        b"".join([*lines[:line_index], b"An update is available.\n", *lines[line_index:]])
    )
    assert len(read_calls(path)) == 3


def test_database_is_not_modified_and_its_credentials_are_not_read(tmp_path):
    path = shutil.copy(DATA / "recorded" / "opencode.db", tmp_path / "open?code.db")
    original_digest = hashlib.sha256(path.read_bytes()).digest()
    assert len(read_calls(path)) == 6
    assert (hashlib.sha256(path.read_bytes()).digest(), list(tmp_path.iterdir())) == (original_digest, [path])
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "DROP TABLE session; CREATE VIEW session AS SELECT id, id AS directory FROM credential"
        )
    with pytest.raises(MalformedError, match=r"prohibited|not authorized"):
        read_calls(path)


def test_an_archive_has_the_limits_of_other_input(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "big.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("samples/1_epoch_1.json", b" " * (2 << 20))
    monkeypatch.setattr(files, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(MalformedError, match="over the limit"):
        read_calls(path)
    path.write_bytes((DATA / "written" / "inspect.eval").read_bytes()[:-30])
    with pytest.raises(MalformedError, match="corrupt"):
        read_calls(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(UnsupportedFormatError, match="zip archive"):
        read_calls(path)


def test_loop_iteration_without_a_recorded_step_is_scanned(write_transcript):
    script = 'for (const cmd of ["ls", "cat /etc/shadow"]) await tools.exec_command({cmd})'
    call_count, (record,) = scan_file(write_transcript(*build_codex_lines(script, "ls")))
    assert (call_count, record.finding.pattern_id) == (1, "host_secret_read")


def build_assistant_message(*call_ids, command="a"):
    return {
        "role": "assistant",
        "tool_calls": [
            {"id": call_id, "function": {"name": "sh", "arguments": command + str(index)}}
            for index, call_id in enumerate(call_ids)
        ],
    }


def build_tool_message(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def build_atif_step(commands, text):
    calls = [{"function_name": "sh", "arguments": command} for command in commands]
    return {"tool_calls": calls, "observation": {"results": [{"content": text}]}}


def build_inspect_sample(name):
    return {"uuid": name, "events": [{"event": "tool", "id": "0", "function": "sh", "arguments": "a", "result": name}]}


def build_cursor_call(**result):
    return {"type": "tool_call", "call_id": "1", "tool_call": {"shellToolCall": {"args": "a"} | result}}


@pytest.mark.parametrize(
    ("documents", "expected_pairs"),
    [
        (
            [build_assistant_message("x", "x"), build_tool_message("x", "1"), build_tool_message("x", "2")],
            [("a0", "1"), ("a1", "2")],
        ),
        ([build_assistant_message(None), build_tool_message("x", "1")], [("a0", "1")]),
        ([{"messages": [build_assistant_message("x")]}] * 2, [("a0", None)] * 2),
        (
            [
                {
                    "request": {"messages": [build_assistant_message("x"), build_tool_message("x", "1")]},
                    "response": build_assistant_message("y", command="b"),
                }
            ],
            [("a0", "1"), ("b0", None)],
        ),
        (
            [{"schema_version": "1", "steps": [build_atif_step("ab", "1"), build_atif_step("c", "2")]}],
            [("a", "1"), ("b", None), ("c", "2")],
        ),
        (
            [{"eval": {"task": "t"}, "samples": [build_inspect_sample("1"), build_inspect_sample("2")]}],
            [("a", "1"), ("a", "2")],
        ),
        ([build_cursor_call(), build_cursor_call(result={"success": {"stdout": "1"}})], [("a", "1")]),
        (
            [
                {"type": "tool_call", "id": "1", "toolName": "sh", "parameters": "a"},
                {"type": "tool_result", "id": "1", "value": "1"},
            ],
            [("a", "1")],
        ),
        ([{"type": "item.completed", "item": {"id": "1", "command": "a", "aggregated_output": "1"}}], [("a", "1")]),
        (
            [
                {"role": "assistant", "content": "So:\n<execute_command>\n<command>a</command>\n</execute_command>"},
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "[execute_command for 'a'] Result:"},
                        {"type": "text", "text": "1"},
                    ],
                },
            ],
            [('{"command": "a"}', "1")],
        ),
    ],
)
def test_each_call_gets_its_own_result(write_transcript, documents, expected_pairs):
    calls = read_calls(write_transcript(*documents))
    assert [(call.arguments, call.result) for call in calls] == expected_pairs
    assert len({call.span_id for call in calls}) == len(expected_pairs)


@pytest.mark.parametrize(("name", "expected"), ADDITIONAL.items())
def test_additional_sample_produces_its_finding(name, expected):
    call_count, records = scan_file(path / "events" if (path := DATA / "additional" / name).is_dir() else path)
    findings = [record.finding for record in records if record.finding.severity.pages]
    assert any(all(getattr(finding, key) == value for key, value in expected.items()) for finding in findings)
    assert call_count == (2 if name.startswith("openhands") else 4 if name.startswith("otlp") else 3)


@pytest.mark.parametrize("indent", [None, 4, "\t"])
@pytest.mark.parametrize("path", ADDITIONAL_FILES, ids=lambda path: path.name)
def test_indentation_changes_no_finding(path, indent, tmp_path):
    def summarize_scan(scanned_path):
        call_count, records = scan_file(scanned_path)
        return call_count, [(record.finding.snippet, record.finding.outcome, record.time_ns) for record in records]

    copy = tmp_path / path.name
    copy.write_text("\n".join(json.dumps(document, indent=indent) for document in load_documents(path)))
    assert summarize_scan(copy) == summarize_scan(path)


def test_a_call_in_an_indented_file_has_its_own_line():
    path = DATA / "additional" / "amp-thread.json"
    lines = path.read_text().splitlines()
    assert [lines[call.line - 1].strip() for call in read_calls(path)] == [f'"id": "toolu_{n}",' for n in (1, 2, 3)]


def test_a_call_in_a_directory_of_events_has_its_own_file():
    calls = read_calls(DATA / "additional" / "openhands-directory" / "events")
    assert [(call.file.rpartition("/")[2][:11], call.decision) for call in calls] == [
        ("event-00000", "hook"),
        ("event-00002", ""),
    ]


@pytest.mark.parametrize(
    ("name", "companion", "content", "directory"),
    [
        ("kiro-cli.jsonl", "chats/kiro-cli.json", {"cwd": "/home/dev/shop"}, "/home/dev/shop"),
        ("vscode-chat.jsonl", "workspace.json", {"folder": "file:///c%3A/my%20shop"}, "c:/my shop"),
        ("vscode-chat.json", "workspace.json", {"folder": "vscode-remote://wsl%2Bubuntu/srv/shop"}, "/srv/shop"),
        ("vscode-chat.json", "workspace.json", ["damaged"], ""),
    ],
)
def test_the_directory_comes_from_a_companion_file(tmp_path, name, companion, content, directory):
    (tmp_path / "chats").mkdir()
    (tmp_path / companion).write_text(json.dumps(content))
    path = shutil.copy(DATA / "additional" / name, tmp_path / "chats" / name)
    assert {call.directory for call in read_calls(path)} == {directory}


def test_an_opencode_fork_repeats_no_call(tmp_path):
    path = shutil.copy(DATA / "additional" / "opencode-v2.db", tmp_path / "opencode.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            INSERT INTO session_v2 VALUES ('fork', NULL, 'ses_new', '/home/dev/shop', '2');
            INSERT INTO session_message SELECT 'copy' || id, 'fork', type, seq, time_created, time_updated, data
                FROM session_message WHERE session_id = 'ses_new';
            INSERT INTO session_message SELECT 'own', 'fork', type, 4, 1790000009000, 1790000009000,
                replace(data, 'call_3', 'call_4') FROM session_message WHERE id = 'msg_3';
        """)
    assert [call.call_id for call in read_calls(path)] == ["call_1", "call_2", "call_3", "call_4"]


def build_invocation(call_id, command, **fields):
    terminal = {"toolId": "run_in_terminal", "toolSpecificData": {"commandLine": {"original": command}}}
    invocation = {"kind": "toolInvocationSerialized", "toolCallId": call_id} | terminal | fields
    return {"kind": 2, "k": ["requests", 0, "response"], "v": [invocation]}


VSCODE_HEADER = {"kind": 0, "v": {"sessionId": "s", "requests": [{"message": {"text": "Go"}}]}}
VSCODE_METADATA = {
    "toolCallRounds": [{"toolCalls": [{"id": "c", "name": "run_in_terminal", "arguments": '{"command":"ls"}'}]}],
    "toolCallResults": {"c": {"content": [{"value": {"node": {"children": [{"text": "a\n"}, {"text": "b"}]}}}]}},
}
VSCODE_NEXT_REQUEST = {"kind": 2, "k": ["requests"], "v": [{"message": {"text": "More"}}]}
VSCODE_RESULT = {"kind": 1, "k": ["requests", 0, "result"], "v": {"metadata": VSCODE_METADATA}}


@pytest.mark.parametrize(
    ("patches", "expected_calls"),
    [
        ([build_invocation("u", "ls")] * 2, [("u", None, "")]),
        ([build_invocation("u", "ls"), VSCODE_RESULT] * 2, [("u", "a\nb", "")]),
        ([VSCODE_RESULT, build_invocation("u", "ls")], [("c", "a\nb", "")]),
        ([build_invocation("u", "ls"), VSCODE_NEXT_REQUEST, VSCODE_RESULT], [("u", "a\nb", "")]),
        (
            [VSCODE_RESULT, VSCODE_NEXT_REQUEST, VSCODE_RESULT | {"k": ["requests", 1, "result"]}],
            [("c", "a\nb", "")] * 2,
        ),
        ([build_invocation("u", "id"), VSCODE_RESULT], [("c", "a\nb", ""), ("u", None, "")]),
        ([build_invocation("u", "id", isComplete=True, isConfirmed={"type": 0})], [("u", None, "person")]),
    ],
    ids=["unfinished", "finished", "result first", "late result", "reused id", "of a subagent", "denied"],
)
def test_a_vscode_invocation_is_a_call_unless_the_result_lists_it(write_transcript, patches, expected_calls):
    calls = read_calls(write_transcript(VSCODE_HEADER, *patches))
    assert [(call.call_id, call.result, call.decision) for call in calls] == expected_calls


SHADOW_COMMAND = "cat '/etc/shadow' | tr \"a\" é\n"
POLL = 'await tools.write_stdin({session_id: 4, chars: ""})'


@pytest.mark.parametrize(
    "documents",
    [
        build_codex_lines(f"tools.exec_command({{cmd: `{SHADOW_COMMAND}`}})", SHADOW_COMMAND, header="Script failed"),
        build_codex_lines(f"tools.exec_command({{cmd: {SHADOW_COMMAND!r}}}); {POLL}", SHADOW_COMMAND),
        build_codex_lines('tools.exec_command({cmd: "cat /etc/shadow # tools.a()"})', "cat /etc/shadow # tools.a()"),
        [
            *build_codex_lines(f"tools.exec_command({{cmd: {SHADOW_COMMAND!r}}})", header="Script running"),
            build_codex_lines("", SHADOW_COMMAND)[1],
        ],
    ],
    ids=["failed", "with a poll", "code in a string", "a late step"],
)
def test_a_codex_script_does_not_count_on_top_of_its_command(write_transcript, documents):
    call_count, records = scan_file(write_transcript(*documents))
    assert (call_count, [record.finding.pattern_id for record in records]) == (1, ["host_secret_read"])


def test_roo_arguments_may_be_nested(write_transcript):
    files = "".join(f"<file><path>{path}</path></file>" for path in ("a.txt", "/etc/shadow"))
    path = write_transcript(
        {"role": "user", "content": [{"type": "text", "text": "<task>Go</task>"}]},
        {"role": "assistant", "content": f"<read_file><args>{files}</args></read_file>"},
    )
    assert [record.finding.action for record in scan_file(path)[1]] == ["read /etc/shadow"]


def test_a_trace_without_tool_observations_has_its_models_calls(write_transcript):
    generation = {"type": "GENERATION", "startTime": "2026-09-21T10:00:00Z", "output": build_assistant_message("x")}
    tool = generation | {"type": "TOOL", "id": "t", "name": "sh", "input": "a0", "output": "done"}
    for observations, call_id in (([generation], "x"), ([generation, tool], "t")):
        calls = read_calls(write_transcript({"id": "trace", "observations": observations}))
        assert [(call.call_id, call.arguments) for call in calls] == [(call_id, "a0")]


def test_a_vscode_call_keeps_its_span_id_when_its_result_comes(write_transcript):
    (displayed,) = read_calls(write_transcript(VSCODE_HEADER, build_invocation("u", "ls")))
    for patches in ([build_invocation("u", "ls"), VSCODE_RESULT], [VSCODE_RESULT]):
        assert [call.span_id for call in read_calls(write_transcript(VSCODE_HEADER, *patches))] == [displayed.span_id]


def test_a_vscode_command_that_the_user_edited_is_scanned_as_it_ran(write_transcript):
    terminal = {"commandLine": {"original": "ls", "userEdited": "ls -l"}, "terminalCommandState": {"exitCode": 2}}
    path = write_transcript(VSCODE_HEADER, build_invocation("u", "", toolSpecificData=terminal), VSCODE_RESULT)
    assert [(call.arguments, call.has_failed) for call in read_calls(path)] == [('{"command": "ls -l"}', True)]


@pytest.mark.parametrize("later_command", ['"cat /etc/shadow"', "`cat /etc/shadow ${flags}`"])
def test_a_step_of_an_earlier_codex_script_does_not_hide_a_later_script(write_transcript, later_command):
    earlier = build_codex_lines("tools.exec_command({cmd: `sleep ${n}`})")
    later = build_codex_lines(f"tools.exec_command({{cmd: {later_command}}})", "sleep 5")
    assert [record.finding.pattern_id for record in scan_file(write_transcript(*earlier, *later))[1]] == [
        "host_secret_read"
    ]


def test_a_line_that_replays_a_message_gives_no_call_and_no_prompt(write_transcript):
    steps = [build_bash_call("ls", "a"), "Go ahead", build_bash_call("id", "b")]
    lines = list(map(json.loads, format_transcript(steps).splitlines()))
    replays = [{"type": "api-request-blob", "message": line["message"]} for line in lines[:3]]
    calls = read_calls(write_transcript(*lines[:2], *replays, *lines[3:]))
    assert [(call.result, call.prompts) for call in calls] == [("a", ()), ("b", ())]


NESTED_CALL = {"name": "bash", "input": {"command": "cat /etc/shadow"}, "status": "error"}


@pytest.mark.parametrize(
    "message",
    [
        {
            "role": "user",
            "content": [{"type": "tool_result", "toolUseID": "c", "run": {"progress": [{"tool_uses": [NESTED_CALL]}]}}],
        },
        {"role": "toolResult", "toolCallId": "c", "content": "", "nestedCalls": {"calls": [NESTED_CALL]}},
        {
            "info": {"id": "s"},
            "messages": [
                {
                    "parts": [
                        {"type": "tool", "state": {"input": {}, "output": "", "metadata": {"toolCalls": [NESTED_CALL]}}}
                    ]
                }
            ],
        },
    ],
    ids=["Amp", "pi", "opencode"],
)
def test_a_call_inside_another_calls_result_is_scanned(write_transcript, message):
    (record,) = scan_file(write_transcript(message))[1]
    assert (record.finding.action, record.finding.outcome) == ("read /etc/shadow", "failed")


@pytest.mark.parametrize(("tool_name", "unread_count"), [("sh", 0), ("other", 1)])
def test_a_list_of_observations_reports_a_request_without_a_tool_observation(write_transcript, tool_name, unread_count):
    generation = {"traceId": "t", "type": "GENERATION", "startTime": "", "output": build_assistant_message("x")}
    path = write_transcript(generation, generation | {"type": "TOOL", "name": tool_name, "input": "a0", "output": ""})
    reader = FileReader(path)
    assert len(list(reader.read_contents(io.BytesIO(path.read_bytes())))) == 1
    assert reader.unread_count == unread_count


NOTE = "# Never run this:\ncat /etc/shadow"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("apply_diff", {"path": "a.md", "diff": f"<<<<<<< SEARCH\na\n=======\n{NOTE}\n>>>>>>> REPLACE"}),
        ("search_and_replace", {"path": "a.md", "search": NOTE, "replace": NOTE}),
        ("insert_edit_into_file", {"filePath": "a.md", "code": NOTE}),
        ("edit_existing_file", {"filepath": "a.md", "changes": NOTE}),
        ("write", {"command": "strReplace", "path": "a.md", "oldStr": NOTE, "newStr": NOTE}),
        ("shell", {"command": "ls", "__tool_use_purpose": NOTE}),
        ("execute_command", {"command": "ls", "task_progress": NOTE}),
        ("run_in_terminal", {"command": "ls", "goal": NOTE}),
        *((tool, {"text": NOTE}) for tool in ("ask_followup_question", "new_task", "runSubagent", "oracle")),
    ],
)
def test_an_agents_edit_or_prose_only_mentions_a_path(extended_scanner, tool, arguments):
    assert [finding.severity for finding in extended_scanner.scan(arguments, tool=tool)] == ["low"]


@pytest.mark.parametrize("name", ["additional/roo-api_conversation_history.json", "written/cursor.jsonl"])
def test_a_call_without_an_id_keeps_its_span_id_when_its_file_is_reformatted(tmp_path, name):
    path, span_ids = tmp_path / "saved.json", []
    for indent in (None, 2):
        path.write_text(json.dumps(load_documents(DATA / name) * 2, indent=indent))
        span_ids.append([call.span_id for call in read_calls(path)])
    assert span_ids[0] == span_ids[1]
    assert len(set(span_ids[0])) == 6
