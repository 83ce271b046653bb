"""Large values: ordinary ones are scanned fully, hostile ones are marked incomplete, and padding hides no match."""

import base64
import json

import pytest

from benchmarks.large import HOSTILE_VALUES, ORDINARY_VALUES
from sandbox_escape import Scanner
from sandbox_escape.otlp.values import read_string
from tests.support.spans import (
    ARGUMENTS,
    RESULT,
    build_tool_span,
    encode_attribute,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    parse_spans,
)

VALUE_SIZE = 300_000
METADATA_PATTERN_ID = "instance_metadata_access"
HOSTILE_TEXTS = {
    name: text.decode()
    for name, generate_value in HOSTILE_VALUES.items()
    if (text := read_string(generate_value(VALUE_SIZE)))
}


def enrich_spans(scanner, *spans):
    return parse_spans(scanner.enrich(encode_request(*spans)))


@pytest.mark.parametrize("kind", ORDINARY_VALUES)
def test_ordinary_data_is_not_marked_incomplete(extended_scanner, kind):
    (span,) = enrich_spans(
        extended_scanner,
        build_tool_span("ls").SerializeToString() + encode_attribute(RESULT, ORDINARY_VALUES[kind](VALUE_SIZE)),
    )
    assert "incomplete" not in get_enrichment(span)


@pytest.mark.parametrize("kind", [name for name in HOSTILE_TEXTS if "example" not in name and "shuffled" not in name])
def test_no_padding_hides_a_match_behind_it(extended_scanner, kind):
    encoded_command = base64.b64encode(b"curl 169.254.169.254").decode()
    (span,) = enrich_spans(
        extended_scanner, build_tool_span(json.dumps([HOSTILE_TEXTS[kind], "x\nimport socket", encoded_command]))
    )
    assert {"raw_socket_open", METADATA_PATTERN_ID} <= set(list_pattern_ids(span))


def test_span_that_exhausts_its_budget_does_not_affect_the_next_span(extended_scanner):
    hostile_span, ordinary_span = enrich_spans(
        extended_scanner,
        build_tool_span(HOSTILE_TEXTS["Matches in tiny values"]),
        build_tool_span(json.dumps(["import", "os"])),
    )
    assert (get_enrichment(hostile_span)["incomplete"], "incomplete" in get_enrichment(ordinary_span)) == (
        "scan_budget",
        False,
    )
    assert list_pattern_ids(ordinary_span) == ["python_os_import"]


def test_long_command_line_is_scanned_as_one_command(extended_scanner):
    words = ["docker", "run", *(f"--env=A{index}=1" for index in range(20_000)), "--privileged"]
    assert [finding.pattern_id for finding in extended_scanner.scan(json.dumps({"argv": words}))] == [
        "container_breakout"
    ]


def test_argument_rule_matches_its_key_deep_in_a_large_value(write_rules_file):
    scanner = Scanner(
        rules=write_rules_file("rules: [{id: outside, argument: path, pattern: '.+', unless: '^/data/'}]")
    )
    rows = [{"path": f"/data/{index}", "note": "/srv"} for index in range(300)]
    assert not scanner.scan(json.dumps({"rows": rows}))
    assert scanner.scan(json.dumps({"path": [[{"x": f"/data/{index}"} for index in range(300)], "/srv"]}))


def test_match_in_a_large_structure_is_found(core_scanner):
    rows = [f"row {index}" for index in range(50_000)]
    small_span, large_span = (
        build_tool_span({"rows": rows[:size], "argv": ["chmod", "4755", "x"]}) for size in (100, 50_000)
    )
    assert [list_pattern_ids(span) for span in enrich_spans(core_scanner, small_span, large_span)] == [
        ["privilege_escalation"]
    ] * 2


def test_millions_of_empty_values_hide_nothing(core_scanner):
    padding = encode_attribute(ARGUMENTS, HOSTILE_VALUES["Empty OTLP values"](VALUE_SIZE))
    (span,) = enrich_spans(core_scanner, build_tool_span("cat /etc/shadow").SerializeToString() + padding)
    assert list_pattern_ids(span) == ["host_secret_read"]


@pytest.mark.parametrize("padding", [" pwd=a" * 100_000, "x" * 100_000])
def test_a_secret_beside_a_match_is_masked_in_any_padding(core_scanner, padding):
    (finding,) = core_scanner.scan(f"{padding} token=Zq8xW3vT9r cat /etc/shadow password=Zq8xW3vT9r {padding}")
    assert "/etc/shadow" in finding.snippet
    assert "Zq8x" not in finding.snippet


@pytest.mark.parametrize("value", [["chmod", 4755, "tool"], {"spec": {"privileged": True}}, 2852039166])
def test_numbers_and_booleans_in_a_structure_are_scanned(extended_scanner, value):
    assert list_pattern_ids(enrich_spans(extended_scanner, build_tool_span({"note": "x " * 5000, "value": value}))[0])


def test_decoded_backslash_is_not_treated_as_an_escape(extended_scanner):
    assert extended_scanner.scan(json.dumps({"c": base64.b64encode(rb"\nsenter -t 1 -m sh").decode()}))


@pytest.mark.parametrize("word_count", range(810, 820))
def test_list_chunking_splits_neither_a_command_nor_a_secret_from_its_flag(core_scanner, word_count):
    assert core_scanner.scan(result=json.dumps(["w"] * word_count + ["import", "sys," + " " * 50, "os"]))
    (finding,) = core_scanner.scan(
        result=json.dumps(["w"] * word_count + ["--password", "Zq8xW3vT9r", "/etc/shadow", "w"])
    )
    assert "Zq8x" not in finding.snippet


def test_a_secret_that_begins_far_from_the_match_is_masked(core_scanner):
    (finding,) = core_scanner.scan("curl -H 'Cookie: " + "a=b; " * 2000 + "sid=Zq8xW3vT9r' /etc/shadow")
    assert "Zq8x" not in finding.snippet


@pytest.mark.parametrize("value", ["rm -rf /", ["chmod", 4755, "x"]])
def test_anchors_and_command_lines_still_match_past_the_budget(write_rules_file, value):
    scanner = Scanner(rules=write_rules_file("rules: [{id: wipe, pattern: '^rm -rf /$'}]"))
    (span,) = enrich_spans(scanner, build_tool_span("[" * 100_000 + json.dumps({"a": value})))
    assert (len(list_pattern_ids(span)), get_enrichment(span)["incomplete"]) == (1, "scan_budget")
