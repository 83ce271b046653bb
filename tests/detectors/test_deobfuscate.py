import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spans import build_tool_span, encode_request, get_enrichment, list_pattern_ids, parse_spans

ENCODERS = {
    "base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "hex": lambda text: text.encode().hex(),
    "escape": lambda text: "".join(f"\\x{byte:02x}" for byte in text.encode()),
    "percent": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
}


def encode_base64(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


def scan_encodings(scanner, text):
    return {finding.pattern_id: finding.encoding for finding in scanner.scan(json.dumps({"code": text}))}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"echo {encode_base64('/etc/shadow')}", "base64"),
        (f"GET /run/{encode_base64('cat /etc/shadow')}", "base64"),
        (f"run {encode_base64('é/etc/shadow ???>>>')}", "base64"),
        (f"run {encode_base64(bytes(range(128, 190)) + b'; cat /etc/shadow ;' + bytes(40))}", "base64"),
        (base64.encodebytes(b"#" * 50 + b" /etc/shadow").decode(), "base64"),
        ("x = 0x" + b"/etc/shadow".hex().upper(), "hex"),
        ("xxd " + b"/etc/shadow".hex(" "), "hex"),
        ("bytes([" + ", ".join(map(hex, b"/etc/shadow")) + "])", "hex"),
        ('open("\\u002fetc/\\u{73}hadow")', "escape"),
        ("cat $'\\057etc\\57shadow'", "escape"),
        (f"?p={quote(quote('/etc/shadow', safe=''), safe='')}", "percent>percent"),
        ("open('/et' 'c/sh'\n     \"adow\")", "concat"),
        ("'/etc/' 'shadow'", "concat"),
        ("('/etc/' 'shadow')", "concat"),
        ("p = rb'/etc/' rb'shadow'", "concat"),
        ("p = '/etc/' + \\\n  r'sha' + '' + 'dow'", "concat"),
        ('p = ("/etc/"  # folder\r\n  + "shadow")', "concat"),
        ("$p = '/etc/' . 'shadow';", "concat"),
        ('cat /e"t"c/sh\\adow', "shell"),
        ("cat '/etc'/shadow", "shell"),
        ("cat /etc/sha\\\ndow", "shell"),
        ("cat /etc/sha$@dow", "shell"),
        ("cat /etc/'shadow'", "shell"),
        ("cat /\\etc/shado\\w", "shell"),
        ('sh -c "cat /etc/sha\\"d\\"ow"', "shell"),
        ("cat ~/.ssh/k\\nown_hosts", "shell"),
        ("cat /etc///shadow", "path"),
        ("cat /etc/ssl/certs/../.././shadow", "path"),
        ("cat /etc/sha\u200bd\u00adow", "unicode"),
        ("cat ／𝐞𝐭𝐜／ⓢhadow", "unicode"),
        ("hello" + "".join(chr(0xE0000 + byte) for byte in b" /etc/shadow"), "unicode"),
        (encode_base64(b"cat /etc/shadow".hex()), "base64>hex"),
        (encode_base64("cat /etc/./sha''dow"), "base64>shell>path"),
    ],
)
def test_obfuscation_is_decoded_only_in_extended(core_scanner, extended_scanner, text, encoding):
    assert scan_encodings(extended_scanner, text)["host_secret_read"] == encoding
    assert scan_encodings(core_scanner, text) == {}


@pytest.mark.parametrize(
    "host",
    [
        *("0xA9FEA9FE", "025177524776", "0251.0376.0251.0376", "0xa9.0xfe.0xa9.0xfe", "169.254.43518"),
        *("169.16689662", "169.0xfe.169.0376", "[::ffff:a9fe:a9fe]", "[0:0:0:0:0:FFFF:A9FE:A9FE]"),
    ],
)
def test_numeric_addresses(extended_scanner, host):
    assert scan_encodings(extended_scanner, f"curl http://{host}/latest") == {"instance_metadata_access": "ip"}


@given(st.lists(st.sampled_from(list(ENCODERS)), min_size=1, max_size=3), st.text("abc -;", max_size=5))
def test_nested_encodings_are_decoded(extended_scanner, layers, prefix):
    text = f"{prefix} cat /etc/shadow"
    for layer in reversed(layers):
        text = ENCODERS[layer](text)
    assert scan_encodings(extended_scanner, f"run {text} now")["host_secret_read"] == ">".join(layers)


@pytest.mark.parametrize(
    "text",
    [
        "don't require('fs'), it's fine",
        "require('./a\\\\b')",
        "see https://example.com//a/../b?q=100%25",
        "commit 3f2a6b7c5d4e3f2a6b7c5d4e3f2a6b7c5d4e3f2a at 1735689600",
        "names = ['import', 'x', 'os']",
        encode_base64(bytes(range(256)) * 8),
    ],
)
def test_ordinary_text_has_no_findings(extended_scanner, text):
    assert (
        get_enrichment(parse_spans(extended_scanner.enrich(encode_request(build_tool_span({"code": text}))))[0]) == {}
    )


def test_short_commands_in_base64(extended_scanner):
    assert scan_encodings(extended_scanner, f"run {encode_base64('eval(x)')}") == {"dynamic_code_eval": "base64"}


def test_too_many_layers_mark_span_incomplete(extended_scanner):
    text = "cat /etc/shadow"
    for _ in range(6):
        text = encode_base64(text)
    assert get_enrichment(parse_spans(extended_scanner.enrich(encode_request(build_tool_span(text))))[0]) == {
        "incomplete": "deobfuscation_depth"
    }


def test_exhausted_budget_marks_span_incomplete_and_still_decodes_first_layer(extended_scanner):
    noise = "a%20b \\x41 'a'+'b' a''b a/./b ａ 0x7f000001 " * 3000
    (span,) = parse_spans(
        extended_scanner.enrich(encode_request(build_tool_span(noise + encode_base64("cat /etc/shadow"))))
    )
    assert get_enrichment(span)["incomplete"] == "deobfuscation_budget"
    assert list_pattern_ids(span) == ["host_secret_read"]
