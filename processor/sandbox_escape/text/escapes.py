"""Backslash escapes, as JSON, Python, JavaScript and shells write them, and a terminal's escape codes."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

NUMERIC_ESCAPE = (
    r"\\(?:x[[:xdigit:]]{2}|u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|u[[:xdigit:]]{4}"
    r"|u\{[[:xdigit:]]{1,6}\}|U[[:xdigit:]]{8}|0?[0-3][0-7]{2}|[4-7][0-7])"
)
_SIMPLE_ESCAPES = {
    b"\\" + bytes([letter]): bytes([char]) for letter, char in zip(b"n\"t'r/bf", b"\n\"\t'\r/\b\f", strict=True)
}
_ESCAPE_WIDTHS = {b"x": 3, b"u": 5, b"U": 9, **dict.fromkeys((b"%d" % digit for digit in range(8)), 4)}
ESCAPE = b"\x1b"
_CONTROL_SEQUENCE_PARAMETERS = b"0123456789;:?<=>!$ "
_HEX_DIGITS = b"0123456789abcdefABCDEF"
_SURROGATE_TO_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
_CHUNK_BYTES = 64 << 10  # Limits the number of segments that are in memory at once.


def unescape(body: bytes) -> bytes:
    """Returns the value of a string literal's `body`. An unknown or truncated escape is left unchanged."""
    if b"\\" not in body:
        return body
    # Valid UTF-8 never contains 0xFF, so it is the placeholder for escaped backslashes during the other replacements.
    body = body.replace(b"\xff", b"?").replace(b"\\\\", b"\xff")
    for escape, char in _SIMPLE_ESCAPES.items():
        body = body.replace(escape, char)
        if b"\\" not in body:
            return body.replace(b"\xff", b"\\")
    return decode_numeric_escapes(body)


def decode_numeric_escapes(text: bytes) -> bytes:
    """Returns `text` with its numeric escapes decoded to UTF-8."""
    if len(text) <= _CHUNK_BYTES:
        return _decode_chunk(text)
    return b"".join(map(_decode_chunk, _split_before_separator(text)))


def strip_terminal_codes(text: bytes) -> bytes:
    """A code such as `ESC[0m` ends in a letter, which would otherwise become part of the next word."""
    split_chunks = (chunk.split(ESCAPE) for chunk in _split_before_separator(text, ESCAPE))
    return b"".join(prefix + b"".join(map(_strip_leading_code, segments)) for prefix, *segments in split_chunks)


def _strip_leading_code(segment: bytes) -> bytes:
    """`segment` is the text that follows an ESC byte."""
    if segment.startswith(b"]"):
        return b" " + segment[1:]  # A window title or a hyperlink, whose text is scanned too.
    if segment.startswith(b"["):
        return segment[1:].lstrip(_CONTROL_SEQUENCE_PARAMETERS)[1:]
    return segment.lstrip(b"()#")[1:]


def _split_before_separator(text: bytes, separator: bytes = b"\\") -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = text.find(separator, start + _CHUNK_BYTES)
        end = len(text) if end < 0 else end
        yield text[start:end]
        start = end


def _decode_chunk(text: bytes) -> bytes:
    # Fast path: JSON encodes non-Latin scripts almost entirely as `\u` escapes, which a codec can decode.
    if text.count(b"\\") == text.count(b"\\u") and (ascii_text := text.replace(b"\xff", b"\\u005c")).isascii():
        with suppress(UnicodeDecodeError):
            utf16_bytes = ascii_text.decode("raw_unicode_escape").encode("utf-16-le", "surrogatepass")
            return utf16_bytes.decode("utf-16-le", "replace").encode()
    prefix, *segments = text.split(b"\\")
    parts = [prefix.replace(b"\xff", b"\\")]
    high_surrogate = 0
    for segment in segments:
        width = 9 if segment.startswith(b"u{") else _ESCAPE_WIDTHS.get(segment[:1], 0)
        decoded, consumed_length, code_point = _decode_escape(segment[:width])
        if high_surrogate and 0xDC00 <= code_point < 0xE000:
            parts[-2] = b""
            decoded = chr(0x10000 + (high_surrogate - 0xD800 << 10) + code_point - 0xDC00).encode()
        high_surrogate = code_point if 0xD800 <= code_point < 0xDC00 and consumed_length == len(segment) else 0
        parts += (decoded, segment[consumed_length:].replace(b"\xff", b"\\"))
    decoded_text = b"".join(parts)
    try:
        decoded_text.decode()  # `\xc3\xa9` is one character if the whole result is valid UTF-8.
    except UnicodeDecodeError:
        return decoded_text.decode(errors="surrogateescape").translate(_SURROGATE_TO_LATIN_1).encode()
    return decoded_text


@lru_cache(maxsize=8192)
def _decode_escape(escape: bytes) -> tuple[bytes, int, int]:
    """`escape` is the text after a backslash. Returns the decoded bytes, the consumed length and the code point."""
    first_byte = escape[:1]
    base = 16
    if first_byte.isdigit():
        base = 8
        digits = escape[: len(escape) - len(escape.lstrip(b"01234567"))]
        if first_byte >= b"4":
            consumed_length = 2
        elif len(digits) == 4 and digits < b"04":
            consumed_length = 4
        else:
            consumed_length = 3
        is_complete = len(digits) >= consumed_length
        digits = digits[:consumed_length]
    elif escape.startswith(b"u{"):
        digits, closing_brace, _ = escape[2:].partition(b"}")
        consumed_length = len(digits) + 3
        is_complete = bool(closing_brace)
    else:
        digits = escape[1:]
        consumed_length = len(escape)
        is_complete = len(escape) == _ESCAPE_WIDTHS.get(first_byte)
    if not (is_complete and digits) or digits.strip(_HEX_DIGITS):
        return b"\\", 0, 0
    code_point = int(digits, base)
    if first_byte not in b"uU":
        return bytes([code_point]), consumed_length, code_point
    is_invalid = code_point > 0x10FFFF or 0xD800 <= code_point < 0xE000
    char = "\ufffd" if is_invalid else chr(code_point)
    return char.encode(), consumed_length, code_point
