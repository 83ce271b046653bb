from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape.otlp.repair import repair_utf8
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import encode_delimited_field
from tests.support.spans import build_span, encode_attribute, encode_request, parse_spans


@given(st.binary(max_size=200))
def test_strings_are_repaired_and_bytes_are_unchanged(text):
    attributes = encode_attribute("text", encode_delimited_field(1, text)) + encode_attribute(
        "blob", encode_delimited_field(7, text)
    )
    (repaired_span,) = parse_spans(
        repair_utf8(encode_request(build_span(number=0xFF).SerializeToString() + attributes), Signal.TRACES)
    )
    assert repaired_span == build_span({"text": text.decode(errors="replace"), "blob": text}, number=0xFF)


@given(st.binary(max_size=50))
def test_repair_tolerates_malformed_input_and_is_idempotent(arbitrary_bytes):
    repaired_payload = repair_utf8(encode_request(arbitrary_bytes), Signal.TRACES)
    assert repair_utf8(repaired_payload, Signal.TRACES) == repaired_payload
