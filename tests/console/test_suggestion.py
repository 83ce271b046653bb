"""Checks the suggested text and the preview against the real detector."""

import json
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from sandbox_escape.console.rules.preview import evaluate_allow_rule
from sandbox_escape.console.rules.suggestion import suggest_entry, suggest_text
from sandbox_escape.detector import Detector
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.rule import OPTIONAL_PACKS, AllowRule, Profile
from sandbox_escape.packs.loader import load_all_patterns, load_builtin_rules
from sandbox_escape.regex import Regex, escape
from sandbox_escape.rules.compiling import compile_allow_entry, compile_rule
from sandbox_escape.rules.schema import AllowEntry, RuleEntry

CUSTOM_RULES = [RuleEntry("block", r"(?s)BEGIN.*END")]
RULES = {
    rule.id: rule for rule in (*load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS), *map(compile_rule, CUSTOM_RULES))
}
SECRET_PATTERN_ID = "host_secret_read"


def scan_call(pattern_id, arguments, text=None):
    allow_rules = [AllowRule(pattern_id, "r", text=Regex(text))] if text else []
    value = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = ToolCallEvent("bash", arguments=[("input", value.encode())])
    findings = Detector([RULES[pattern_id]], allow_rules=allow_rules, deobfuscate=True).scan(call).findings
    return [SimpleNamespace(**asdict(finding), project="shop", user="", place={}) for finding in findings]


def preview_text_entry(sample, text):
    return evaluate_allow_rule(AllowRule(sample.pattern_id, "r", text=Regex(text)), [sample], CUSTOM_RULES)


@pytest.mark.parametrize(
    ("pattern_id", "arguments"),
    [
        (SECRET_PATTERN_ID, "  grep app\t/etc/passwd \r\nls"),
        (SECRET_PATTERN_ID, "cat /etc/passwd /etc/shadow"),
        (SECRET_PATTERN_ID, {"command": ["grep", "app", "/etc/passwd"]}),
        ("piped_to_shell", "echo Y2F0IC9ldGMvc2hhZG93 | base64 -d | sh"),
        ("custom.block", "a\nx BEGIN\n  one\r\n\ntwo END y\nb"),
    ],
)
def test_the_suggested_text_suppresses_its_sample(pattern_id, arguments):
    (sample,) = scan_call(pattern_id, arguments)
    text = suggest_text(sample)
    assert not scan_call(pattern_id, arguments, text), (sample.snippet, text)
    assert preview_text_entry(sample, text).suppressed


@pytest.mark.parametrize("pattern", load_all_patterns().values(), ids=load_all_patterns())
def test_the_suggested_text_suppresses_the_examples_of_the_packs(pattern):
    for example in (example_text for group in pattern.matches for example_text in group.examples):
        for sample in filter(suggest_text, scan_call(pattern.id, example)):
            text = suggest_text(sample)
            # Another line of the example may be a finding of its own.
            assert sample.snippet not in [finding.snippet for finding in scan_call(pattern.id, example, text)], text
            assert preview_text_entry(sample, text).suppressed


@pytest.mark.parametrize("other", ["cat /etc/passwd", "{} /etc/shadow", "cat /etc/shadow; {}", "{}\ncat /etc/shadow"])
def test_the_suggested_text_allows_nothing_beside_it(other):
    sample = "grep app /etc/passwd"
    assert scan_call(SECRET_PATTERN_ID, other.format(sample), suggest_text(scan_call(SECRET_PATTERN_ID, sample)[0]))


@pytest.mark.parametrize("line", ["PASSWORD=p@ss/w0rd cat /etc/passwd", f"cat /etc/passwd {'é' * 300}"])
def test_the_preview_gives_no_answer_for_a_line_that_is_masked_or_truncated(line):
    (sample,) = scan_call(SECRET_PATTERN_ID, line)
    preview = preview_text_entry(sample, f"^{escape(sample.snippet)}$")
    assert (suggest_text(sample), preview.suppressed, preview.undecided) == ("", [], [sample])
    assert evaluate_allow_rule(compile_allow_entry(suggest_entry(sample, "r")), [sample], CUSTOM_RULES).suppressed == [
        sample
    ]


def test_the_preview_gives_no_answer_for_a_fingerprint_of_another_version():
    (sample,) = scan_call(SECRET_PATTERN_ID, "cat /etc/passwd")
    assert evaluate_allow_rule(
        compile_allow_entry(AllowEntry(SECRET_PATTERN_ID, "r", call="a" * 24)), [sample], CUSTOM_RULES
    ).undecided == [sample]
    assert (
        evaluate_allow_rule(
            compile_allow_entry(AllowEntry(SECRET_PATTERN_ID, "r", call="a" * 40)), [sample], CUSTOM_RULES
        ).undecided
        == []
    )


def test_the_preview_knows_that_text_suppresses_only_what_it_overlaps():
    (sample,) = scan_call(SECRET_PATTERN_ID, "cat /etc/passwd /etc/shadow")
    assert not preview_text_entry(sample, "/etc/passwd").suppressed
    assert preview_text_entry(sample, "/etc/shadow").partial_count == 1
