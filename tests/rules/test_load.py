import json

import pytest
import yaml

from sandbox_escape import RulesError, Scanner
from sandbox_escape.rules.load import load_rules
from tests.support.spans import DATA

FULL_RULES_YAML = (DATA / "format-1" / "rules.yaml").read_text()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + FULL_RULES_YAML.replace("\n", "\r\n").encode(),
        FULL_RULES_YAML.encode("utf-16"),
        FULL_RULES_YAML.replace("severity: high", "Severity: HIGH").replace("rules:", "Rules:").replace("true", "Yes"),
        FULL_RULES_YAML.replace("tools: [bash]", "tools: bash"),
        "---\n" + FULL_RULES_YAML.replace("allow:", "---\nallow:"),
        json.dumps(yaml.safe_load(FULL_RULES_YAML), default=str, indent="\t"),
    ],
    ids=["BOM and CRLF", "UTF-16", "letter case", "one for a list", "documents", "JSON with tabs"],
)
def test_encoding_and_syntax_variants_load_the_same_rules(write_rules_file, content):
    assert load_rules([write_rules_file(content)]) == load_rules([write_rules_file(FULL_RULES_YAML, "clean.yaml")])


def test_scalars_stay_strings(write_rules_file):
    (rule,) = load_rules([write_rules_file("rules: [{id: 010, pattern: 0777, tools: [on, no]}]")]).rules
    assert (rule.id, rule.pattern, rule.tools) == ("010", "0777", ("on", "no"))


def test_anchors_and_merges(write_rules_file):
    rules = load_rules([write_rules_file("rules:\n- &a {id: a, pattern: x, severity: low}\n- {<<: *a, id: b}")]).rules
    assert [(rule.id, rule.severity) for rule in rules] == [("a", "low"), ("b", "low")]


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("rules:\n- id: a\n  pattern: 'x(?!y)'", ":3: rule 'a': pattern: RE2 has no look-around"),
        ("rules:\n- id: a\n  pattern: '(?<=x)y'", ":3: rule 'a': pattern: RE2 has no look-around"),
        ("rules:\n- id: a\n  pattern: '(x)\\1'", ":3: rule 'a': pattern: RE2 has no back-references"),
        ("rules:\n- id: a\n  pattern: x\n  unless: (", ":4: rule 'a': unless: missing )"),
        ("rules:\n- id: a\n  pattern: 'x|'", ":3: rule 'a': pattern: matches every text"),
        ("rules:\n- id: a\n  patern: x", ":3: rule 'a': patern: unknown key; did you mean pattern?"),
        ("rules:\n- pattern: x", ":2: rule 1: id: is required"),
        ("rules:\n- id: a b\n  pattern: x", ":2: rule 'a b': id: must be up to 64"),
        ("rules:\n- id: a\n  pattern: [a-z]", ":3: rule 'a': pattern: must be text; put it in quotes"),
        ("rules:\n- id: a\n  pattern: x\n  severity: urgent", ":4: rule 'a': severity: must be one of low, medium"),
        ("rules:\n- id: a\n  pattern: x\n  examples:\n    match:\n    - x\n    - y", ":7: rule 'a': examples.match:"),
        ("rules:\n- {id: a, pattern: x, examples: {no_match: [x]}}", ":2: rule 'a': examples.no_match: the rule fires"),
        ("rules:\n- {id: a, pattern: x}\n- {id: a, pattern: y, projects: p}", ":3: rule 'a': id: is taken"),
        ("rules: []\nrules: []", ":2: rules appears twice"),
        ("rule: []", ":1: rule: unknown key; did you mean rules?"),
        ("version: 2", ":1: version: is 2, and this release reads version 1"),
        ('rules:\n- id: a\n  pattern: "\\d"', ":3: not valid YAML or JSON: found unknown escape character; put"),
        ("allow:\n- pattern_id: python_os_import", ":2: allow entry 'python_os_import': reason: is required"),
        ("allow:\n- {pattern_id: user_switch, reason: r, expires: 01/02/2027}", "expires: must be a date such as"),
        ("rules: [{id: a, pattern: x}]\nallow: [{pattern_id: a, reason: r}]", "did you mean custom.a?"),
        ("conventions:\n- tool: a", ":2: convention 1: arguments: name the attribute"),
        ("[" * 50 + "]" * 50, "nested too deeply"),
        ("#" * 5_000_000, "over the limit of 4 MiB"),
        (b"# a\n# caf\xe9", ":2: not UTF-8"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_problem_names_its_file_line_entry_and_cause(write_rules_file, content, expected_error):
    path = write_rules_file(content)
    with pytest.raises(RulesError) as raised:
        load_rules([path])
    assert str(raised.value).startswith(f"{path}:")
    assert expected_error in str(raised.value)


def test_every_invalid_entry_is_reported(write_rules_file):
    with pytest.raises(RulesError) as raised:
        load_rules([write_rules_file("rules: [{id: a, pattern: (}, {id: b}]")])
    assert len(raised.value.problems) == 2


def test_a_directory_loads_its_non_hidden_rules_files(write_rules_file, tmp_path):
    write_rules_file("rules: [{id: a, pattern: x, projects: [p]}]", "a.YML")
    write_rules_file('{"rules": [{"id": "a", "pattern": "\\ud83d\\ude00", "projects": ["q"]}]}', "b.json")
    write_rules_file("", "empty.yaml")
    write_rules_file("broken: [", ".a.yaml")
    write_rules_file("broken: [", "README.md")
    assert [rule.pattern for rule in load_rules([tmp_path, tmp_path / "b.json"]).rules] == ["x", "😀"]


def test_disabled_rules_and_expired_entries_do_not_apply(write_rules_file):
    rules = "rules: [{id: a, pattern: os, enabled: false}]\n"
    rules += "allow: [{pattern_id: python_os_import, reason: r, expires: 2020-01-01}]"
    assert [finding.pattern_id for finding in Scanner(rules=write_rules_file(rules)).scan("import os")] == [
        "python_os_import"
    ]


@pytest.mark.parametrize(
    ("content", "line"),
    [('// Ours.\n{"rules": []}', 1), ('{\n  /* Ours. */\n  "rules": []}', 2), ('{\n"version": 1 // Ours.\n}', 2)],
)
def test_a_comment_in_json_is_reported(write_rules_file, content, line):
    with pytest.raises(RulesError, match=f"rules.json:{line}: JSON has no comments"):
        load_rules([write_rules_file(content, "rules.json")])


def test_slashes_in_json_values_and_yaml_comments_are_not_json_comments(write_rules_file):
    content = '{"rules": [  # See //wiki\n{"id": "a", "pattern": "\\" //x/*y*/", description: http://wiki}]}'
    assert load_rules([write_rules_file(content, "rules.json")]).rules[0].pattern == '" //x/*y*/'
