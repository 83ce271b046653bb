"""Runs the commands of the README and the guides against servers that the test starts."""

import gzip
import json
import lzma
import os
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
import requests

from tests.backends.programs import find_program
from tests.support.fleet import FINDING, RECORD, TOKENS, call_api, list_items, post_report, send_call
from tests.support.sidecar import ADMIN_TOKEN, EPHEMERAL_PORT_FLAGS, run_command
from tests.support.spans import DATA, ROOT

GUIDES = ["scan", "inventory", "coding-agents", "sandbox", "rules", "packs", "console", "fleet", "outputs"]
PAGES = ["README.md", *(f"docs/{name}.md" for name in GUIDES)]
PLACEHOLDERS = {"CORPUS": "cases.jsonl", "PROFILE": "extended", "30d": "2020-01-01"}


def read_code_blocks(page, language):
    return [
        textwrap.dedent(block) for block in re.findall(rf"(?s)```{language}\n(.*?) *```", (ROOT / page).read_text())
    ]


def list_commands(page):
    lines = (line for block in read_code_blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [
        shlex.split(line, comments=True) for line in lines if line.startswith(("sandbox-escape", "curl -H", "curl -X"))
    ]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A directory with the files that the guides assume. It is also their home directory."""
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    for directory, name in ((".claude/projects", "claude-code"), (".codex/sessions", "codex")):
        (tmp_path / directory).mkdir(parents=True)
        shutil.copy(DATA / "transcripts" / f"{name}.jsonl", tmp_path / directory)
    (tmp_path / "last-week").mkdir()
    (tmp_path / "last-week/a.jsonl.gz").write_bytes(gzip.compress((DATA / "written" / "pi.jsonl").read_bytes()))
    (tmp_path / "rules.yaml").write_text(read_code_blocks("docs/rules.md", "yaml")[0])
    for directory in ("old", "new"):
        (tmp_path / directory).mkdir()
    shutil.copy(tmp_path / "rules.yaml", tmp_path / "new")
    (tmp_path / "transcripts").symlink_to(tmp_path / "last-week")
    cases = read_code_blocks("docs/scan.md", "json")[0]
    (tmp_path / "cases.jsonl").write_text(cases)
    (tmp_path / "calls.jsonl.xz").write_bytes(lzma.compress(cases.encode()))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def send_as_curl(words):
    (url,) = (word for word in words if word.startswith("http://"))
    method = words[words.index("-X") + 1] if "-X" in words else "POST"
    body, headers = json.loads(words[words.index("-d") + 1]), {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    return requests.request(method, url, json=body, headers=headers)


@pytest.mark.parametrize("page", PAGES)
def test_documented_commands_succeed(page, working_directory, start_sidecar, backend, webhook):
    env = {"HOME": working_directory, "SANDBOX_ESCAPE_NOTIFY": webhook.url}
    replacements = PLACEHOLDERS | {
        "~/": f"{working_directory}/",
        "http://jaeger:4317": backend.url,
        "http://collector:4317": backend.url,
    }
    assert list_commands(page)
    for name, *documented_words in list_commands(page):
        words = [word for word in documented_words if word != "&"]
        for old, new in replacements.items():
            words = [word.replace(old, new) for word in words]
        if name == "curl":
            assert send_as_curl(words).status_code == 201, words
        elif words[0] in ("serve", "console"):
            ports = EPHEMERAL_PORT_FLAGS if words[0] == "serve" else EPHEMERAL_PORT_FLAGS[2:]
            flags = ["127.0.0.1:0" if word == "127.0.0.1:8080" else word for word in words[1:]]
            server = start_sidecar(*flags, command=(words[0], *ports), env=TOKENS)
            replacements |= {
                f"http://127.0.0.1:{port}": server.get_url(listener)
                for listener, port in (("grpc", 4317), ("console", 8080))
                if listener in server.addresses
            }
        else:
            arguments, target = (words[:-2], words[-1]) if ">" in words else (words, "output")
            expanded = (
                argument
                for word in arguments
                for argument in (sorted(working_directory.glob(word)) if "/*." in word else [word])
            )
            status, output, errors = run_command(*expanded, env=env)
            output = output or (
                "--output" in words and (working_directory / words[words.index("--output") + 1]).read_text()
            )
            (working_directory / target).write_text(output or "")
            assert (status, bool(output)) == (int("--fail-on" in words), True), (words, errors)


def test_the_examples_for_tokens_and_cases(start_console_sidecar):
    console = start_console_sidecar()
    send_call(console, "cat /etc/shadow", extra={"session.id": "fix-checkout-42"})
    for words in (
        words for page in ("access", "cases") for words in list_commands(f"docs/{page}.md") if words[0] == "curl"
    ):
        assert send_as_curl([word.replace("http://127.0.0.1:8080", console.get_url("console")) for word in words]).ok
    assert (list_items(console, "tokens")[0]["name"], list_items(console, "runs")[0]["owner"]) == (
        "ada-laptop",
        "grace",
    )


@pytest.mark.parametrize("store_kind", ["directory", pytest.param("postgres", marks=pytest.mark.backend)])
def test_a_backup_is_restored(request, fleet, tmp_path, store_kind):
    url = request.getfixturevalue("postgres_url") if store_kind == "postgres" else None
    console = fleet.start_console(f"--database={url}" if url else f"--data-dir={tmp_path / 'console-data'}")
    assert post_report(console, records=[RECORD]).ok
    assert call_api(console, "POST", "projects/shop/patterns", {"id": "prod", "pattern": "prod"}).ok
    original_items = [list_items(console, path) for path in ("findings", "projects/shop/patterns", "audit")]
    (copy_command,), (dump_command,), (restore_command,) = (
        block.splitlines() for block in read_code_blocks("docs/upgrading.md", "sh")
    )
    env = {"PATH": os.defpath}
    if url:
        env["PATH"] = f"{Path(find_program('initdb')).resolve().parent}:{os.defpath}"
        empty_database_url = request.getfixturevalue("postgres").create_database()
        for line, database in ((dump_command, url), (restore_command, empty_database_url)):
            subprocess.run(
                ["sh", "-c", line], env=env | {"SANDBOX_ESCAPE_DATABASE": database}, cwd=tmp_path, check=True
            )
    else:
        assert console.stop() == 0
        subprocess.run(["sh", "-c", copy_command], env=env, cwd=tmp_path, check=True)
        shutil.rmtree(tmp_path / "console-data")
        shutil.copytree(next(tmp_path.glob("console-backup-*")), tmp_path / "console-data")
    restored_console = fleet.start_console(
        f"--database={empty_database_url}" if url else f"--data-dir={tmp_path / 'console-data'}"
    )
    assert [len(process.find_logs("created a new, empty store")) for process in (console, restored_console)] == [1, 0]
    assert [
        list_items(restored_console, path) for path in ("findings", "projects/shop/patterns", "audit")
    ] == original_items
    assert post_report(restored_console, records=[RECORD | {"finding": FINDING | {"finding_id": "new"}}]).ok
    assert len(list_items(restored_console, "findings")) == 2
