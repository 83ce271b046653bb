import json

import pytest

from sandbox_escape.otlp.envelope import count_items, parse_envelope
from sandbox_escape.otlp.json_reader import read_json
from sandbox_escape.otlp.legacy import upgrade_legacy_scopes
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusedError
from sandbox_escape.otlp.wire import encode_delimited_field
from tests.support.spans import DATA, build_span, build_tool_span, encode_request, list_pattern_ids, parse_spans


def encode_scope(field_number, scope_span):
    return encode_delimited_field(field_number, encode_delimited_field(2, scope_span.SerializeToString()))


def test_serve_scans_and_forwards_legacy_scopes(start_sidecar, backend):
    sidecar = start_sidecar(*backend.flags)
    sidecar.send(encode_delimited_field(1, encode_scope(1000, build_tool_span("cat /etc/shadow"))))
    assert sidecar.post(encode_delimited_field(1, encode_scope(1000, build_tool_span("cat /etc/shadow")))).ok
    assert sidecar.post((DATA / "inputs" / "old-scope-key.json").read_bytes(), {"Content-Type": "application/json"}).ok
    assert [list_pattern_ids(received_span) for received_span in backend.wait_for_spans(3)] == [
        ["host_secret_read"]
    ] * 3


@pytest.mark.parametrize(
    ("signal", "items_key"), [("Logs", "logs"), ("Logs", "logRecords"), ("Metrics", "metrics"), ("Spans", "spans")]
)
def test_every_signal_keeps_its_items_and_its_scope(signal, items_key):
    scopes = [{"instrumentationLibrary": {"name": "old"}, items_key: [{}, {}]}]
    body = json.dumps({f"resource{signal}": [{f"instrumentationLibrary{signal}": scopes}]}).encode()
    payload = read_json(body, Signal(signal.lower().replace("spans", "traces")))
    assert (count_items(parse_envelope(payload)), b"old" in payload) == (2, True)


def test_a_scope_in_both_fields_counts_once_and_another_is_kept():
    first_span, second_span = build_span(), build_span()
    payload = encode_delimited_field(
        1, encode_scope(2, first_span) + encode_scope(1000, first_span) + encode_scope(1000, second_span)
    )
    assert parse_spans(upgrade_legacy_scopes(payload)) == [first_span, second_span]


@pytest.mark.parametrize("end_offset", [None, -1])
def test_the_legacy_tag_inside_a_value_changes_nothing(end_offset):
    payload = encode_request(build_span({"blob": b"\xc2\x3e\0"}))[:end_offset]
    assert upgrade_legacy_scopes(payload) is payload


def test_too_many_legacy_scopes_are_refused():
    with pytest.raises(RefusedError, match="over the limit"):
        upgrade_legacy_scopes(encode_delimited_field(1, b"\xc2\x3e\0" * 100_000))
