"""Requests that exceed a limit."""

from sandbox_escape.otlp.wire import encode_delimited_field
from tests.support.spans import encode_request


def build_excess_field_cases(field_count):
    """Returns, by case name, a request with `field_count` empty fields and a substring of its expected error."""

    def repeat_empty_field(field_number):
        return encode_delimited_field(field_number, b"") * field_count

    return {
        "attributes": (encode_request(repeat_empty_field(9)), "a span"),
        "events": (encode_request(repeat_empty_field(11)), "a span"),
        "links": (encode_request(repeat_empty_field(13)), "a span"),
        "an event's attributes": (encode_request(encode_delimited_field(11, repeat_empty_field(3))), "a span"),
        "a link's attributes": (encode_request(encode_delimited_field(13, repeat_empty_field(4))), "a span"),
        "behind a group": (
            encode_request(b"\xa3\x06" + encode_delimited_field(11, b"\xff") + b"\xa4\x06" + repeat_empty_field(9)),
            "a span",
        ),
        "a resource's attributes": (
            encode_delimited_field(1, encode_delimited_field(1, repeat_empty_field(1))),
            "a resource",
        ),
        "a resource in pieces": (
            encode_delimited_field(1, encode_delimited_field(1, b"\n\0" * 100) * (field_count // 100)),
            "a resource",
        ),
        "a scope's attributes": (
            encode_delimited_field(1, encode_delimited_field(2, encode_delimited_field(1, repeat_empty_field(3)))),
            "a scope",
        ),
        "spans": (encode_delimited_field(1, encode_delimited_field(2, repeat_empty_field(2))), "for its size"),
        "scopes": (encode_delimited_field(1, repeat_empty_field(2)), "for its size"),
        "resources": (repeat_empty_field(1), "for its size"),
    }
