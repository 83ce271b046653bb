from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape.otlp.envelope import parse_envelope, slice_request
from sandbox_escape.otlp.values import read_value
from tests.support.spans import build_any_value, build_span, encode_request, parse_spans

SCALARS = st.one_of(
    st.text(), st.binary(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)
) | st.integers(120, 20_000).map(lambda size: "x" * size)
VALUES = st.recursive(
    SCALARS, lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(), children, max_size=3)
)


def build_expected_value(value):
    if isinstance(value, dict):
        return tuple([key.encode(), build_expected_value(item)] for key, item in value.items())
    if isinstance(value, list):
        return [build_expected_value(item) for item in value]
    return value.encode() if isinstance(value, str) else value


@given(VALUES)
def test_any_value_round_trips(value):
    assert read_value(build_any_value(value).SerializeToString()) == build_expected_value(value)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.integers(0, 16), st.integers(0, 16))
def test_a_slice_keeps_each_span_under_its_resource(span_counts, start, stop):
    payloads = [
        encode_request(*[build_span(name=f"s{index}") for _ in range(span_count)], service=f"s{index}")
        for index, span_count in enumerate(span_counts)
    ]
    sliced_payload = slice_request(b"".join(payloads), start, stop)
    assert parse_spans(sliced_payload) == parse_spans(b"".join(payloads))[start:stop]
    for group in parse_envelope(sliced_payload).groups:
        assert group.resource[0][-2:] in group.scopes[0].items[0]
