import base64
import json
import math
from importlib import import_module

import pytest
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape import MalformedError
from sandbox_escape.otlp.json_reader import read_json
from sandbox_escape.otlp.json_scalars import get_request_descriptor, is_repeated
from sandbox_escape.otlp.json_writer import write_json
from sandbox_escape.otlp.signals import Signal
from tests.support.spans import ARGUMENTS, CAPTURES, parse_spans, read_capture

ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
SCALAR_STRATEGIES = {
    Field.TYPE_STRING: st.text(max_size=5),
    Field.TYPE_BYTES: st.just("/+8="),
    Field.TYPE_BOOL: st.booleans(),
    Field.TYPE_DOUBLE: st.floats(allow_nan=False, allow_infinity=False),
    Field.TYPE_ENUM: st.integers(0, 2),
    **dict.fromkeys((Field.TYPE_INT32, Field.TYPE_SINT32), st.integers(-(2**31), 2**31 - 1)),
    **dict.fromkeys((Field.TYPE_UINT32, Field.TYPE_FIXED32), st.integers(0, 2**32 - 1)),
    **dict.fromkeys((Field.TYPE_INT64, Field.TYPE_SFIXED64), st.integers(-(2**63), 2**63 - 1)),
    **dict.fromkeys((Field.TYPE_UINT64, Field.TYPE_FIXED64), st.integers(0, 2**64 - 1)),
}
ARBITRARY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(["values", "key", "x"]), children)
    ),
    max_leaves=3,
)


def draw_message(draw, descriptor, depth=0):
    """Returns one random message in two forms: as OTLP/JSON, and as protobuf's own JSON with base64 ids."""
    otlp_json, protobuf_json, used_oneofs = {}, {}, set()
    for field in descriptor.fields:
        if field.containing_oneof in used_oneofs or depth > 8 or (depth > 2 and draw(st.integers(0, 2))):
            continue
        if field.containing_oneof is not None:
            used_oneofs.add(field.containing_oneof)
        if field.message_type:
            otlp_value, protobuf_value = draw_message(draw, field.message_type, depth + 1)
        elif field.name in ID_SIZES:
            raw_id = draw(st.binary(min_size=ID_SIZES[field.name], max_size=ID_SIZES[field.name]))
            otlp_value, protobuf_value = raw_id.hex(), base64.b64encode(raw_id).decode()
        else:
            otlp_value = protobuf_value = draw(SCALAR_STRATEGIES[field.type])
        otlp_json[field.json_name] = [otlp_value] if is_repeated(field) else otlp_value
        protobuf_json[field.json_name] = [protobuf_value] if is_repeated(field) else protobuf_value
    return otlp_json, protobuf_json


def get_request_class(signal):
    return getattr(import_module(signal.service_module), get_request_descriptor(signal).name)


def build_document(**span):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()


def read_span(**span):
    return parse_spans(read_json(build_document(**span), Signal.TRACES))[0]


def read_value(**value):
    return read_span(attributes=[{"key": "k", "value": value}]).attributes[0].value


@pytest.mark.parametrize("signal", Signal)
@given(data=st.data())
def test_any_request_matches_the_protobuf_json_parser(signal, data):
    otlp_json, protobuf_json = draw_message(data.draw, get_request_descriptor(signal))
    request_class = get_request_class(signal)
    expected = json_format.ParseDict(protobuf_json, request_class())
    assert request_class.FromString(read_json(json.dumps(otlp_json).encode(), signal)) == expected


@given(st.sampled_from(["traceId", "kind", "name", "attributes", "status", "flags", "endTimeUnixNano"]), ARBITRARY_JSON)
def test_any_value_gives_a_valid_request_or_an_error_with_its_path(key, value):
    try:
        payload = read_json(build_document(**{key: value}), Signal.TRACES)
    except MalformedError as error:
        assert f"resourceSpans[0].scopeSpans[0].spans[0].{key}" in str(error)
    else:
        assert len(parse_spans(payload)) == 1


@pytest.mark.parametrize("name", [name for name in CAPTURES if name.endswith(".binpb")])
def test_json_round_trip_preserves_spans(name):
    assert parse_spans(read_json(write_json(read_capture(name)), Signal.TRACES)) == parse_spans(read_capture(name))


def test_nonstandard_json_that_the_collector_accepts_is_accepted():
    span = read_span(trace_id="AB" * 16, parentSpanId="", kind="SPAN_KIND_CLIENT", unknown={"a": 1}, links=None)
    assert (span.trace_id, span.parent_span_id, span.kind) == (b"\xab" * 16, b"", 3)


def test_numbers_are_exact():
    assert read_span(startTimeUnixNano=2**63 + 1).start_time_unix_nano == 2**63 + 1
    assert read_value(intValue=str(-(2**63))).int_value == -(2**63)
    assert read_value(intValue=1e3).int_value == 1000
    assert read_value(intValue=1e21).double_value == 1e21
    assert read_value(intValue=0).WhichOneof("value") == "int_value"
    assert math.isnan(read_value(doubleValue="NaN").double_value)


def test_a_lone_surrogate_becomes_one_replacement_character():
    assert read_value(stringValue="😀 \ud83e!").string_value == "😀 \ufffd!"


def test_a_very_deep_value_keeps_its_finding(core_scanner):
    deep_value = '{"arrayValue":{"values":[' * 4000 + '{"stringValue":"x\\nimport os"}' + "]}}" * 4000
    body = build_document(attributes=[{"key": ARGUMENTS, "value": "DEEP"}]).replace(b'"DEEP"', deep_value.encode())
    assert b"sandbox_escape.python_os_import" in core_scanner.enrich(read_json(body, Signal.TRACES))


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "the document must be an object"),
        (b"[" * 100_000, "nested too deeply"),
        (build_document(traceId="abc"), r"spans\[0\].traceId must be 32 hex digits"),
        (build_document(flags="1e999999999999999999999"), "flags must be a whole number"),
        (build_document(flags="sNaN"), "flags must be a whole number"),
        (b'{"a": 1e999999999999999999999}', "out of range"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_name_the_cause(body, expected_error):
    with pytest.raises(MalformedError, match=expected_error):
        read_json(body, Signal.TRACES)


@pytest.mark.parametrize("text", ["", "\ud83d", *("x" * length for length in range(115, 130)), "é" * 60])
def test_a_string_attribute_is_encoded_as_on_the_general_path(text):
    def read_attribute(attribute):
        return read_json(
            json.dumps({"resourceSpans": [{"resource": {"attributes": [attribute]}}]}).encode(), Signal.TRACES
        )

    attribute = {"key": "k", "value": {"stringValue": text}}
    assert read_attribute(attribute) == read_attribute(attribute | {"unknown": None})
