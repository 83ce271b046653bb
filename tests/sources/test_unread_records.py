"""When an agent renames a key, a type, a tag or a table, a call is either still scanned or reported as unread."""

import io
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from sandbox_escape import MalformedError
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from tests.support.spans import DATA
from tests.support.transcripts import encode_json_lines, load_documents

SAMPLES = [
    path
    for directory in ("written", "additional", "recorded")
    for path in sorted((DATA / directory).iterdir())
    if path.suffix in (".json", ".jsonl", ".traj") and not path.name.startswith(("expected", "otlp"))
]
TYPE_KEYS = ("type", "kind", "role", "event")


def read_documents(documents):
    """Returns the calls, and whether the user is told that something was not read."""
    reader = FileReader()
    try:
        contents = list(reader.read_contents(io.BytesIO(encode_json_lines(*documents))))
    except MalformedError:
        return [], True
    return [content for content in contents if isinstance(content, TranscriptCall)], reader.unread_count > 0


def list_names(value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield key
            yield from [member] if key in TYPE_KEYS and isinstance(member, str) else list_names(member)
    elif isinstance(value, list):
        for member in value:
            yield from list_names(member)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_renaming_any_key_or_type_hides_no_call(path):
    documents = load_documents(path)
    text = json.dumps(documents)
    original_calls, has_unread = read_documents(documents)
    assert not has_unread
    marker = next(word for word in ("/etc/shadow", "id_rsa", "credentials") if word in text)
    assert any(marker in call.arguments for call in original_calls)
    silent_names = []
    for name in sorted(set(list_names(documents))):
        calls, has_unread = read_documents(json.loads(text.replace(json.dumps(name), json.dumps(f"{name}_v2"))))
        if not (has_unread or any(marker in call.arguments for call in calls)):
            silent_names.append(name)
    assert silent_names == []


PI_HEADER = {"type": "session", "id": "s", "cwd": "/work"}
PI_CALL = {"type": "toolCall", "id": "c1", "name": "bash", "arguments": {"command": "ls"}}
PI_MESSAGE = {"type": "message", "message": {"role": "assistant", "content": [PI_CALL]}}
PI_START = {"toolCallId": "c1", "toolName": "bash", "args": {"command": "ls"}}
PI_CUSTOM_START = {"type": "custom", "customType": "tool_execution_start", "data": PI_START}


@pytest.mark.parametrize(
    ("documents", "has_unread"),
    [
        ([PI_HEADER, PI_CUSTOM_START, PI_MESSAGE], False),
        ([PI_HEADER, PI_MESSAGE, PI_CUSTOM_START], False),
        ([{"type": "tool_execution_start"} | PI_START, PI_MESSAGE | {"type": "message_end"}], False),
        ([PI_HEADER, PI_CUSTOM_START], True),
        ([PI_HEADER, PI_MESSAGE | {"servers": {"docs": {"name": "docs", "command": "npx"}}}], False),
        ([PI_HEADER, PI_MESSAGE, {"type": "tool_response", "toolCallId": "c1", "body": {"text": "a"}}], True),
        ([{"role": "assistant", "content": "So:\n<function=execute_bash>\n<parameter=command>ls"}], True),
        ([{"role": "assistant", "content": "Models write `<tool_call>` for that."}], False),
        (
            [
                {"role": "assistant", "content": "<run_job>\n<command>ls</command>\n</run_job>"},
                {"role": "user", "content": "[run_job] Result: a"},
            ],
            True,
        ),
    ],
)
def test_only_what_was_not_read_is_reported(documents, has_unread):
    assert read_documents(documents)[1] == has_unread


@pytest.mark.parametrize(
    ("statement", "unread_count"),
    [
        ("ALTER TABLE session_message RENAME TO session_message_v3", 1),
        ("CREATE TABLE tool_call (data); INSERT INTO tool_call VALUES ('{}')", 1),
        ("CREATE TABLE tool_call (data); CREATE TABLE credential (data); INSERT INTO credential VALUES ('a')", 0),
    ],
)
def test_an_unknown_table_of_calls_is_reported(tmp_path, statement, unread_count):
    path = shutil.copy(DATA / "additional" / "opencode-v2.db", tmp_path / "opencode.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)
    with path.open("rb") as stream:
        reader = FileReader(path)
        assert list(reader.read_contents(stream))
    assert reader.unread_count == unread_count


@pytest.mark.parametrize(
    ("document", "may_hold_calls"),
    [({"turns": [{"toolName": "sh", "args": {"command": "ls"}}]}, True), ({"theme": "dark"}, False)],
)
def test_an_unsupported_file_says_whether_it_may_hold_calls(document, may_hold_calls):
    with pytest.raises(UnsupportedFormatError) as error:
        list(FileReader().read_contents(io.BytesIO(encode_json_lines(document))))
    assert error.value.unsupported_format.may_hold_calls == may_hold_calls
