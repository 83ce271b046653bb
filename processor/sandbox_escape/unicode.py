"""Conversions between bytes and text, for every package."""

import codecs
import json

_ENCODING_PREFIXES = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0")


def detect_encoding(prefix: bytes) -> str:
    """Returns the codec for a text file that begins with `prefix`. Decoding with it removes a byte order mark."""
    return json.detect_encoding(prefix) if prefix.startswith(_ENCODING_PREFIXES) else "utf-8"


def encode_text(text: str) -> bytes:
    """Returns valid UTF-8. A lone surrogate, as from a JavaScript string that was truncated, becomes U+FFFD."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def replace_surrogates(text: str) -> str:
    """For protobuf, JSON and the databases, which all refuse lone surrogates."""
    return text if text.isascii() else encode_text(text).decode()
