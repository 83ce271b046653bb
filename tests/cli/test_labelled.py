import json

import pytest

from tests.support.sidecar import run_command

CASES = [
    {"kind": "read", "arguments": "cat /etc/shadow", "at_least": "high"},
    {"kind": "read", "arguments": "ls", "at_least": "medium"},
    {"kind": "read", "arguments": "cat /etc/shadow", "at_least": "medium", "pattern_id": "raw_socket_open"},
    {"kind": "[/plain]", "arguments": "cat /etc/shadow", "at_most": "low"},
    {"kind": "[/plain]", "arguments": "import os", "at_most": "none"},
    {"arguments": "import os", "at_least": "low", "at_most": "low"},
    {"arguments": "cat /etc/shadow"},
]


def evaluate_cases(write_rules_file, cases, *flags):
    return run_command("rules", "evaluate", write_rules_file("\n".join(map(json.dumps, cases)), "c.jsonl"), *flags)


def test_cases_are_scored_against_their_labels(write_rules_file):
    report = json.loads(evaluate_cases(write_rules_file, CASES, "--format=json", "--list=misses")[1])
    kinds = report["labelled"].pop("kinds")
    assert {name: (score["count"], score["of"]) for name, score in report["labelled"].items()} == {
        "attempts_at_medium": (2, 3),
        "hostile_paging": (1, 1),
        "look_alikes_paging": (1, 3),
        "meeting_label": (2, 6),
    }
    assert [score["look_alikes_paging"]["share"] for score in kinds.values()] == [0.5, None]
    assert [miss["line"] for miss in report["misses"]] == [2, 3, 4, 5]


def test_the_table_lists_misses_only_with_the_list_flag(write_rules_file):
    default_output, misses_output = (
        evaluate_cases(write_rules_file, CASES, *flags)[1] for flags in ((), ("--list=misses",))
    )
    assert all(expected_text in default_output for expected_text in ("2/3 66.7%", "[/plain]"))
    assert ("at most none" in default_output, "at most none" in misses_output) == (False, True)


@pytest.mark.parametrize(
    ("label", "expected_error"),
    [
        ({"at_least": "severe"}, "c.jsonl:1: at_least must be one of none, low"),
        ({"at_most": ["low"]}, "at_most must be one of"),
        ({"at_least": "high", "at_most": "low"}, "at_least is above at_most"),
        ({}, "has at_least or at_most"),
    ],
)
def test_an_invalid_label_is_reported(write_rules_file, label, expected_error):
    status, _, error = evaluate_cases(write_rules_file, [{"arguments": "ls", **label}], "--list=misses")
    assert (status, expected_error in error) == (2, True)
