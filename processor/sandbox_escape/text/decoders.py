"""The obfuscations that the `extended` profile decodes. Each decoder rewrites its matches in place."""

import binascii
import socket
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from sandbox_escape.regex import Regex
from sandbox_escape.text.escapes import NUMERIC_ESCAPE, decode_numeric_escapes

_BulkDecoder = Callable[[bytes], Iterable[bytes]]


@dataclass(frozen=True, slots=True)
class Decoder:
    name: str
    regex: Regex
    decode: Callable[[bytes], bytes]
    steps_per_byte: float  # The maximum cost of `decode`.
    # For a text with more tokens than the budget allows: less precise, but with a fixed cost per byte.
    decode_in_bulk: _BulkDecoder
    marker_pattern: str = ""  # A simpler pattern that occurs in every token. One RegexSet searches for these.
    costly_characters: bytes = b""  # Each occurrence costs `decode` one loop iteration.
    strips_quotes: bool = False  # `decode_in_bulk` unquotes all literals, which causes false matches in code.

    def estimate_steps(self, token: bytes) -> float:
        return len(token) * self.steps_per_byte + 3 * sum(map(token.count, self.costly_characters))


_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))


def _build_translation_table(allowed_characters: str, filler: bytes) -> bytes:
    return bytes(byte if chr(byte) in allowed_characters else filler[0] for byte in range(256))


_PRINTABLE_TABLE = _build_translation_table(string.printable, b"\n")


def _is_readable(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return len(data.translate(None, _CONTROL_BYTES)) >= 0.9 * len(data)


# Four base64 digits that encode three bytes of ASCII text. Paths and identifiers use the same alphabet,
# but rarely contain three such groups in a row, so RE2 alone rules out nearly all of them.
_BASE64_DIGIT = r"[\w+/-]"
_FIRST_DIGIT, _SECOND_DIGIT, _THIRD_DIGIT = "[CDI-Za-f]", "[AC-HQS-Xgi-nwyz0-3]", "[ABEFIJMNQRUVYZcdghklopstwx014589]"
_TEXT_GROUP = f"(?:{_FIRST_DIGIT}{_SECOND_DIGIT}{_THIRD_DIGIT}{_BASE64_DIGIT})"
_PARTIAL_GROUP = f"(?:{_FIRST_DIGIT}[AQgw]|{_FIRST_DIGIT}{_SECOND_DIGIT}[AEIMQUYcgkosw048])"
_LINE_WRAPPED_BASE64 = r"(?:[A-Za-z0-9+/]{60,76}\r?\n)+[A-Za-z0-9+/]+"
_BASE64_MARKER = rf"{_TEXT_GROUP}{{3}}|\b{_TEXT_GROUP}{{2}}{_PARTIAL_GROUP}\b"
_BASE64 = rf"(?:{_LINE_WRAPPED_BASE64}|{_BASE64_DIGIT}*(?:{_BASE64_MARKER}){_BASE64_DIGIT}*)={{0,2}}"
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_BASE64_TABLE = _build_translation_table(string.ascii_letters + string.digits + "+/-_", b"A").translate(
    _URL_SAFE_TO_STANDARD
)
_PRINTABLE_MASK_TABLE = bytes(chr(byte) in string.printable for byte in range(256))
_MIN_PRINTABLE_RUN = b"\1" * 11  # Random bytes contain such a run once in 50 KB.


def _decode_base64_digits(digits: bytes) -> bytes:
    if len(digits) % 4 == 1:
        digits = digits[:-1]  # A single trailing digit encodes no complete byte.
    return binascii.a2b_base64(digits + b"==")


def _decode_base64(token: bytes) -> bytes:
    digits = token.translate(_URL_SAFE_TO_STANDARD, b"=\r\n")
    if _is_readable(decoded := _decode_base64_digits(digits)):
        return decoded
    # Encoded text may be adjacent to a path, or lie inside binary data: decode only the printable runs.
    alignments = (_decode_base64_digits(digits[offset:]) for offset in range(4))
    return b" ".join(run for data in alignments for run in _find_printable_runs(data)) or token


def _find_printable_runs(data: bytes) -> Iterator[bytes]:
    mask = data.translate(_PRINTABLE_MASK_TABLE)
    end = 0
    while (start := mask.find(_MIN_PRINTABLE_RUN, end)) >= 0:
        end = mask.find(b"\0", start)
        if end < 0:
            end = len(mask)
        yield data[start:end]


def _decode_base64_in_bulk(text: bytes) -> Iterator[bytes]:
    """Characters outside the alphabet become zero digits, so each token decodes in one of the four alignments."""
    digits = text.translate(_BASE64_TABLE, b"\r")
    return (_decode_base64_digits(digits[offset:]).translate(_PRINTABLE_TABLE) for offset in range(4))


_HEX_TEXT_BYTE = "(?:[2-7][[:xdigit:]]|0[9aAdD])"
_SEPARATED_HEX_BYTES = rf"\b(?:(?:0x)?{_HEX_TEXT_BYTE}(?:[ :]|, ?)){{6,}}(?:0x)?{_HEX_TEXT_BYTE}\b"
_HEX = rf"[[:xdigit:]]*{_HEX_TEXT_BYTE}{{7}}[[:xdigit:]]*|{_SEPARATED_HEX_BYTES}"
_HEX_MARKER = rf"{_HEX_TEXT_BYTE}{{7}}|{_SEPARATED_HEX_BYTES}"


def _decode_hex(token: bytes) -> bytes:
    digits = token.replace(b"0x", b"").translate(None, b" :,")
    for offset in (0, 1):
        decoded = binascii.a2b_hex(digits[offset : len(digits) - (len(digits) - offset) % 2])
        if len(decoded.decode(errors="ignore")) >= 0.8 * len(decoded):
            return decoded
    return token


_HEX_TABLE = _build_translation_table(string.hexdigits, b"0")


def _decode_hex_in_bulk(text: bytes) -> Iterator[bytes]:
    digits = text.replace(b"0x", b"").translate(_HEX_TABLE, b" :,")
    for offset in (0, 1):
        yield binascii.a2b_hex(digits[offset : len(digits) - (len(digits) - offset) % 2]).translate(_PRINTABLE_TABLE)


def _decode_percent(token: bytes) -> bytes:
    return unquote_to_bytes(token.replace(b"+", b" "))


# The boundary between two literals: a closing quote, an operator or only whitespace, and an opening quote.
_WHITESPACE = r"[ \t]*(?:(?:#[^\n]*|//[^\n]*|\\)?\r?\n[ \t]*)?"
_LITERAL_BOUNDARY = Regex(
    rf"""["'`](?:{_WHITESPACE}(?:\+|\.|\.\.|<<|\|\|){_WHITESPACE}|{_WHITESPACE})[bfru]{{0,2}}["'`]"""
)
_LITERAL = r"""(?:"[^"\n]+"|'[^'\n]+'|`[^`\n]+`)"""
_CONCATENATION = rf"(?:{_WHITESPACE}(?:\+|\.|\.\.|<<){_WHITESPACE}|{_WHITESPACE})[bfru]{{0,2}}"
_CONCATENATED_LITERALS = rf"""{_LITERAL}(?:(?:{_CONCATENATION}(?:""|''))*{_CONCATENATION}{_LITERAL})+"""


def _join_literals(expression: bytes) -> bytes:
    contents: list[bytes] = []
    opening_index: int | None = 0
    while opening_index is not None:
        closing_index = expression.find(expression[opening_index : opening_index + 1], opening_index + 1)
        if closing_index < 0:
            return expression
        contents.append(expression[opening_index + 1 : closing_index])
        boundary_end = _LITERAL_BOUNDARY.get_match_end(expression, closing_index)
        opening_index = None if boundary_end is None else boundary_end - 1
    return expression[:1] + b"".join(contents) + expression[:1]


_EMPTY_EXPANSION = r"\$[@*]|\$\{[@*]\}|\$\(\)"
_QUOTE = r"""(?:\\*\$?["'])"""
_WORD_CHARACTERS = rf"(?:[\w/.~:\\-]|{_QUOTE})*"
# Source code is full of near misses, each of which would cost a rescan: an apostrophe (so a second
# quote is needed), a string's `f` or `r` prefix, and a `\n` that no lower-case letter follows.
_INNER_QUOTE = rf"(?:[\w/.]{{2}}|[^\Wfr]|[/.]){_QUOTE}+(?:[\w/]|\.\w)"
_INNER_BACKSLASH = r"[\w/.]\\(?:[^\Wn]|[/.]|n[a-z])"
_QUOTED_WORD = (
    rf"""{_WORD_CHARACTERS}(?:{_QUOTE}{_WORD_CHARACTERS}{_INNER_QUOTE}|{_INNER_QUOTE}{_WORD_CHARACTERS}{_QUOTE}"""
    rf"""|[\w/.](?:''|"")|{_INNER_BACKSLASH}){_WORD_CHARACTERS}"""
)
_SHELL = rf"\\\r?\n|\$IFS(?:\$\d)?|\$\{{IFS\}}|(?:{_EMPTY_EXPANSION})+[\w/.]|{_QUOTED_WORD}"


def _remove_shell_quoting(token: bytes) -> bytes:
    if token.endswith(b"\n"):
        return b""
    if token.startswith((b"$IFS", b"${IFS")):
        return b" "
    if token.startswith((b"$@", b"$*", b"${", b"$(")):
        return token[-1:]
    unquoted = token.replace(b"$'", b"'").replace(b'$"', b'"').translate(None, b"\"'\\")
    # A word wholly in quotes is a string literal in other languages, and has to remain one.
    first_byte, last_byte = token.lstrip(b"bfru\\")[:1], token[-1:]
    return first_byte + unquoted + last_byte if first_byte == last_byte and first_byte in b"\"'" else unquoted


# `://` precedes a URL's host and a leading `../` is ordinary, so neither matches.
_PATH = r"[\w.~-]+(?:/[\w.~-]+)*(?://|/\./|/[\w-][\w.-]*/\.\./)[\w./~-]*|/[\w-][\w.-]*/\.\./[\w./~-]*"


def _normalize_path(token: bytes) -> bytes:
    first_segment, *other_segments = token.split(b"/")
    resolved_segments = [first_segment]
    for segment in other_segments:
        if segment == b".." and resolved_segments and resolved_segments[-1] not in (b"", b".."):
            resolved_segments.pop()
        elif segment not in (b"", b"."):
            resolved_segments.append(segment)
    trailing_slash = b"/" if token.endswith(b"/") else b""
    return b"/".join(resolved_segments) + trailing_slash


_INVISIBLE = r"\p{Cf}\x{34f}\x{115f}\x{1160}\x{180b}-\x{180f}\x{3164}\x{fe00}-\x{fe0f}\x{ffa0}\x{e0100}-\x{e01ef}"
# The blocks that contain compatibility forms of ASCII, and the ideographic full stop, a dot in host names.
_COMPATIBILITY_FORMS = (
    r"\x{a0}\x{aa}\x{b2}\x{b3}\x{b9}\x{ba}\x{132}\x{133}\x{17f}\x{1c7}-\x{1cc}\x{1f1}-\x{1f3}\x{2b0}-\x{2e4}\x{37e}"
    r"\x{1d2c}-\x{1dbf}\x{1fef}\x{2000}-\x{200a}\x{2024}\x{2025}\x{202f}\x{205f}\x{2070}-\x{20a8}\x{2100}-\x{217f}"
    r"\x{2460}-\x{24ea}\x{2c7c}\x{2c7d}\x{3000}\x{3002}\x{3371}-\x{33df}\x{fb00}-\x{fb06}\x{fe10}-\x{fe6b}"
    r"\x{ff01}-\x{ff61}\x{1d400}-\x{1d7ff}\x{1f100}-\x{1f14f}\x{1fbf0}-\x{1fbf9}"
)
_INVISIBLE_CHARACTER = Regex(f"[{_INVISIBLE}]")
_TAG_TO_ASCII = {0xE0000 + code: code for code in range(0x20, 0x7F)}  # Invisible copies of ASCII.


def _normalize_unicode(token: bytes) -> bytes:
    text = token.decode(errors="replace")
    if len(text) > 3:  # A short run is padding inside a word, and a longer one may be a message.
        text = text.translate(_TAG_TO_ASCII)
    return "".join(map(_normalize_character, text)).encode()


@lru_cache(maxsize=4096)
def _normalize_character(char: str) -> str:
    if _INVISIBLE_CHARACTER.is_found_in(char.encode()):
        return ""
    return unicodedata.normalize("NFKC", char).replace("\u3002", ".")


def _normalize_unicode_in_bulk(text: bytes) -> Iterator[bytes]:
    yield unicodedata.normalize("NFKD", text.decode(errors="ignore").translate(_TAG_TO_ASCII)).encode("ascii", "ignore")


_ADDRESS_PART = r"(?:0[xX][[:xdigit:]]+|\d+)"
_NON_DECIMAL_PART = r"(?:0[xX][[:xdigit:]]+|0[0-7]{3,})"
# Tables and logs are full of such numbers, so one matches only in the position of a host, or within 169.254.0.0/16.
_INTEGER_ADDRESS = r"(?:[1-9]\d{1,2}\.\d{7,8}|[1-4]\d{9}|[1-9]\d{8}|0+[0-7]{10,11}|0[xX]0*[[:xdigit:]]{8})"
_LINK_LOCAL = r"169\.16[67]\d{5}|285[12]\d{6}|0+25177[4-7][0-7]{5}|0[xX]0*(?i:a9fe)[[:xdigit:]]{4}"
# An octal part looks like a decimal fraction, so it matches only in 169.254.0.0/16.
_LOW_BYTES = r"(?:0[xX][[:xdigit:]]+|0+7752[0-7]{4})"
_ADDRESS = (
    rf"(?i:(?:::|\b(?:0+:){{5}})ffff:[[:xdigit:]]{{1,4}}:[[:xdigit:]]{{1,4}}\b)"
    rf"|\b(?:(?:{_ADDRESS_PART}\.){{0,3}}{_NON_DECIMAL_PART}(?:\.{_ADDRESS_PART}){{1,3}}"
    rf"|(?:{_ADDRESS_PART}\.){{2,3}}{_NON_DECIMAL_PART}|{_ADDRESS_PART}\.{_LOW_BYTES}"
    rf"|[1-9]\d{{1,2}}\.\d{{1,3}}\.\d{{4,5}}|{_LINK_LOCAL})\b"
    rf"|(?://|@){_INTEGER_ADDRESS}\b|\b{_INTEGER_ADDRESS}(?:/|:\d)"
)
_ADDRESS_MARKER = (
    r"(?i:ffff:|0x[[:xdigit:]]+[./:]|\.0x|(?://|@)0x|a9fe)|\b0[0-7]{3,}\.\d|\.\d+\.0[0-7]{3}|07752|\d\d\.\d+\.\d{4}"
    r"|169\.16|\b285[12]\d{6}\b|025177|(?://|@)\d+\.?\d{7}|\d{7}(?:/|:\d)"
)


def _normalize_address(token: bytes) -> bytes:
    if b"ffff:" in token.lower():
        raw_address = token
        address_text = b"0x" + b"".join(group.zfill(4) for group in token.split(b":")[-2:])
    else:
        raw_address = address_text = token.strip(b"/@").partition(b":")[0]
    try:
        # `inet_aton` parses the address as clients do, without network access.
        return token.replace(raw_address, socket.inet_ntoa(socket.inet_aton(address_text.decode())).encode(), 1)
    except OSError:
        return token


def _create_bulk_replacer(*replacements: tuple[bytes, bytes], delete: bytes = b"") -> _BulkDecoder:
    def replace_all(text: bytes) -> list[bytes]:
        for old, new in replacements:
            text = text.replace(old, new)
        return [text.translate(None, delete)]

    return replace_all


_QUOTES = b"\"'`"
_join_literals_in_bulk = _create_bulk_replacer((b" + ", b""), (b"' '", b""), (b'" "', b""), delete=_QUOTES + b"+")
_remove_shell_quoting_in_bulk = _create_bulk_replacer(
    (b"${IFS}", b" "), (b"$IFS", b" "), (b"$@", b""), (b"\\\n", b""), delete=b"\"'\\"
)

DECODERS = (
    Decoder("base64", Regex(_BASE64), _decode_base64, 0.04, _decode_base64_in_bulk, _BASE64_MARKER),
    Decoder("hex", Regex(_HEX), _decode_hex, 0.01, _decode_hex_in_bulk, _HEX_MARKER),
    Decoder(
        "escape",
        Regex(f"(?:{NUMERIC_ESCAPE})+"),
        decode_numeric_escapes,
        0,
        lambda text: [decode_numeric_escapes(text)],
        costly_characters=b"\\",
    ),
    Decoder(
        "percent",
        Regex(r"[\w+./~-]*(?:%[[:xdigit:]]{2}[\w+./~-]*)+"),
        _decode_percent,
        0.04,
        lambda text: [_decode_percent(text)],
    ),
    Decoder(
        "concat",
        Regex(_CONCATENATED_LITERALS),
        _join_literals,
        0.01,
        _join_literals_in_bulk,
        costly_characters=_QUOTES,
        strips_quotes=True,
    ),
    Decoder("shell", Regex(_SHELL), _remove_shell_quoting, 0.01, _remove_shell_quoting_in_bulk, strips_quotes=True),
    Decoder(
        "path", Regex(_PATH), _normalize_path, 0.04, _create_bulk_replacer((b"/./", b"/"), (b"//", b"/"), (b"//", b"/"))
    ),
    Decoder(
        "unicode", Regex(f"[{_INVISIBLE}{_COMPATIBILITY_FORMS}]+"), _normalize_unicode, 0.05, _normalize_unicode_in_bulk
    ),
    Decoder("ip", Regex(_ADDRESS), _normalize_address, 0.1, lambda _: (), _ADDRESS_MARKER),
)
