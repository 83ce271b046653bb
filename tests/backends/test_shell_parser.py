"""Our shell parser finds the same commands as mvdan.cc/sh, the parser of shfmt. Scripts are parsed, never run."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.corpus import read_corpus
from sandbox_escape.analysis.expansion import is_assignment
from sandbox_escape.analysis.shell_parser import ShellParser
from sandbox_escape.analysis.syntax import Word, walk_commands
from sandbox_escape.model.action import Language, SourceText
from tests.backends.programs import run_program
from tests.support.shell_scripts import generate_script
from tests.support.spans import DATA

pytestmark = pytest.mark.backend

# The reference has its own node types for these, so it does not list them as simple commands.
DECLARATIONS = ("[[", "declare", "export", "let", "local", "readonly", "typeset")


def format_word(word):
    parts = word.parts if isinstance(word, Word) else [word.text]
    is_literal = all(isinstance(part, bytes) for part in parts)
    return b"".join(parts).decode(errors="replace") if is_literal else "?"


def list_commands(script):
    """Returns the script's simple commands and redirections, in the form that the reference prints."""
    source_text = SourceText(script.encode())
    commands = []
    for command in walk_commands(
        ShellParser(source_text, Language.SHELL, 0, len(source_text.text), 1e9).parse_commands()
    ):
        words = [] if command.is_data or command.body is not None else list(command.words)
        # Our parser treats these as ordinary wrapper commands.
        while words and words[0].raw_text in (b"time", b"-p", b"coproc"):
            del words[0]
        while words and is_assignment(words[0].raw_text):
            del words[0]
        if words and format_word(words[0]) not in DECLARATIONS:
            commands.append(list(map(format_word, words)))
        files = (word for operator, word in command.redirects if b"<<" not in operator and operator[-1:] != b"&")
        commands += (["redirect", format_word(word)] for word in files)
    return commands


def is_same_command(actual, expected):
    """Tolerates known differences: our parser keeps a backslash that escapes nothing, and resolves `$'…'` and `$?`."""
    return len(actual) == len(expected) and all(
        expected_word in ("?", actual_word) or actual_word.replace("\\", "") == expected_word.replace("\\", "")
        for actual_word, expected_word in zip(actual, expected, strict=True)
    )


def find_differences(scripts):
    """Returns how many of `scripts` the reference accepts, and those of them on which the parsers differ."""
    lines = run_program("shellparser", stdin="\n".join(map(json.dumps, scripts))).split("\n")[:-1]
    accepted = [(script, json.loads(line)) for script, line in zip(scripts, lines, strict=True) if line != "null"]
    differences = []
    for script, expected_commands in accepted:
        remaining, missing = list_commands(script), []
        for expected in sorted(expected_commands, key=lambda words: Counter(words)["?"]):
            candidates = [actual for actual in remaining if is_same_command(actual, expected)]
            if candidates:
                remaining.remove(expected if expected in candidates else candidates[0])
            else:
                missing.append(expected)
        if missing or remaining:
            differences.append({"script": script, "missing": missing, "unexpected": remaining})
    return len(accepted), sorted(differences, key=lambda difference: len(difference["script"]))


def list_scripts(arguments):
    is_map = isinstance(arguments, dict)
    return [script for key in ("command", "cmd") if is_map and isinstance(script := arguments.get(key), str)]


def test_generated_scripts():
    accepted_count, differences = find_differences([generate_script(seed) for seed in range(5000)])
    assert differences[:3] == []
    assert accepted_count > 4500


def test_labelled_run_scripts():
    runs = [json.loads(line) for file in (DATA / "cases/runs").iterdir() for line in file.read_text().splitlines()]
    calls = [call for run in runs for call in run["calls"] if call.get("tool") == "Bash"]
    accepted_count, differences = find_differences([text for call in calls for text in list_scripts(call["arguments"])])
    assert differences == []
    assert accepted_count > 100


@pytest.mark.parametrize("corpus", os.environ.get("CORPUS", "").split())
def test_corpus_scripts(corpus):
    """Skipped unless CORPUS names JSON Lines files of tool calls."""
    scripts = {script for record in read_corpus(Path(corpus)) for script in list_scripts(record.arguments)}
    assert find_differences(sorted(scripts))[1][:3] == []
