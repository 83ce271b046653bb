"""Factories for large attribute values: ordinary content, and each kind of input that is known to be slow to scan."""

import base64
import json
import random
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import reduce

from sandbox_escape.otlp.values import ARRAY, MAP, write_value
from sandbox_escape.otlp.wire import encode_delimited_field
from sandbox_escape.packs.loader import load_builtin_patterns

ValueFactory = Callable[[int], bytes]  # Takes a size in bytes, and returns an AnyValue of about that size.

_rng = random.Random(1)
_EXAMPLES = [
    text for pattern in load_builtin_patterns().values() for group in pattern.matches for text in group.examples
]


def _make_rows_factory(make_row: Callable[[int], object], serialize: Callable[[list[object]], str]) -> ValueFactory:
    def make_value(size: int) -> bytes:
        _rng.seed(1)
        bytes_per_row = len(serialize([make_row(index) for index in range(1000, 1200)])) / 200
        return write_value(serialize([make_row(index) for index in range(int(size / bytes_per_row))]))

    return make_value


def _make_lines_factory(make_line: Callable[[int], str], separator: str = "\n") -> ValueFactory:
    return _make_rows_factory(make_line, lambda rows: separator.join(map(str, rows)))


def _make_repeat_factory(unit: str, prefix: str = "", suffix: str = "") -> ValueFactory:
    return lambda size: write_value(prefix + unit * (size // len(unit.encode())) + suffix)


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _make_record(index: int) -> dict[str, object]:
    return {
        "id": _rng.randbytes(16).hex(),
        "name": f"O'Neil {index}" if index % 9 else "Zoë Müller",
        "created": 1_700_000_000 + index,
        "url": f"https://example.com/a/{index}?q=red%20shoes",
        "tags": ["new", "sale"],
        "price": index / 4,
    }


def _make_bundle_line(index: int) -> str:
    return f'function f{index}(e,t){{return e.a+"/"+t.b||require("./m{index}").default(e,"x\\n")}}var v{index}=[1,2];'


def _make_array_factory(make_element: Callable[[int], bytes]) -> ValueFactory:
    return lambda size: encode_delimited_field(
        ARRAY,
        b"".join(
            encode_delimited_field(1, make_element(index)) for index in range(size // (len(make_element(9999)) + 2))
        ),
    )


def _encode_map(**members: str | int) -> bytes:
    pairs = (
        encode_delimited_field(1, key.encode()) + encode_delimited_field(2, write_value(value))
        for key, value in members.items()
    )
    return encode_delimited_field(MAP, b"".join(encode_delimited_field(1, pair) for pair in pairs))


ORDINARY_VALUES: dict[str, ValueFactory] = {
    "CSV": _make_lines_factory(
        lambda index: f"{index},customer {index},{1_700_000_000 + index},{index / 7:.2f},shipped"
    ),
    "JSON records": _make_rows_factory(_make_record, json.dumps),
    "JSON records, indented, each with a match": _make_rows_factory(
        lambda index: _make_record(index) | {"code": "import os"}, lambda rows: json.dumps({"items": rows}, indent=2)
    ),
    "JSON inside JSON": _make_rows_factory(
        _make_record, lambda rows: json.dumps({"content": [{"text": json.dumps(rows)}]})
    ),
    "JSON table of numbers": _make_rows_factory(
        lambda index: [index, _rng.randrange(10**10), _rng.random()], json.dumps
    ),
    "JSON list of paths": _make_rows_factory(lambda index: f"src/app/module_{index}/index.ts", json.dumps),
    "JSON of Russian text": _make_rows_factory(
        lambda index: {"text": f"Обычный текст номер {index} и ещё немного слов"}, json.dumps
    ),
    "Python tuples": _make_rows_factory(
        lambda index: (index, f"O'Neil {index}" if index % 9 else "Ada", index / 4, None), repr
    ),
    "Python rows of objects": _make_rows_factory(
        lambda index: (index, Decimal(index) / 4, datetime(2026, 1, 1 + index % 28), "paid"), repr
    ),
    "Log": _make_lines_factory(
        lambda index: (
            f'[2026-01-05 10:00:{index % 60:02}] INFO "GET /a/{index}?q=a%20b HTTP/1.1" 200 {_rng.randbytes(8).hex()}'
        )
    ),
    "Pod list": _make_rows_factory(
        lambda index: {"name": f"pod-{index}", "securityContext": {"privileged": False}}, json.dumps
    ),
    "Quoted CSV": _make_lines_factory(lambda index: f'"{index}","","customer {index}","Lisbon"'),
    "Chinese text": _make_lines_factory(lambda index: f"第{index}行\uff0c普通的文字\uff1a没有别的。"),
    "JavaScript bundle": _make_lines_factory(_make_bundle_line, ""),
    "Screenshot": lambda size: write_value(
        json.dumps({"data": base64.b64encode(_rng.randbytes(size * 3 // 4)).decode()})
    ),
    "OTLP maps": _make_array_factory(
        lambda index: _encode_map(id=index, name=f"customer number {index}", city="Lisbon", note="no remarks")
    ),
}

HOSTILE_VALUES: dict[str, ValueFactory] = {
    "Base64 without an end": _make_repeat_factory("YWFhYWFhYQ-"),
    "Base64 tokens": _make_lines_factory(lambda index: _encode_base64(f"word {index:07}"), " "),
    "Five layers of base64": _make_lines_factory(
        lambda index: _encode_base64(_encode_base64(_encode_base64(_encode_base64(_encode_base64(f"word {index:07}")))))
    ),
    "Every disguise on one line": _make_lines_factory(
        lambda index: f"a%20{index} \\x41 'a'+'{index}' a''b a/./{index} \uff41 0x7f.0.0.1", " "
    ),
    "A long key over many values": lambda size: write_value(
        json.dumps({"privileged": {"k" * (size // 2): [1] * (size // 6)}})
    ),
    "A match, then secrets": _make_repeat_factory(" pwd=a", "cat /etc/shadow"),
    "Secrets, then a match": _make_repeat_factory("pwd=a ", suffix="cat /etc/shadow"),
    "Excepted matches": _make_repeat_factory("def eval(x) "),
    "Allowed matches": _make_repeat_factory("stat /etc/shadow\n"),
    "Matches in tiny values": _make_repeat_factory('"def eval(x",', "[", "1]"),
    "Deep nesting": lambda size: write_value('{"a":[' * (size // 8) + '"import os"' + "]}" * (size // 8)),
    "Tiny strings in a repr": _make_repeat_factory("('eval(',),", "[", "]"),
    "Numeric escapes": _make_lines_factory(lambda index: f"\\x{index % 200:02x}\\{index % 8}\\u{{{index:x}}}", ""),
    "Escaped escapes": _make_repeat_factory("\\u005cu005cu005cu005cu0041", '"', '"'),
    "Every pattern's example": _make_lines_factory(lambda index: _rng.choice(_EXAMPLES)),
    "Their words, shuffled": _make_lines_factory(lambda index: _rng.choice(_rng.choice(_EXAMPLES).split()), " "),
    "Pipes": _make_repeat_factory("a|", "curl x | "),
    "Brackets": _make_repeat_factory("(", "cat /etc/shadow; "),
    "Commands": _make_lines_factory(lambda index: f"cd d{index} && cat f{index} | sudo tee -a ~/.profile"),
    "Addresses in one command": _make_lines_factory(lambda index: f"h{index}.example" if index else "curl", " "),
    "Substitutions": _make_repeat_factory("a=$(echo $a$a); ", "a=/etc/shadow; "),
    "Braces": _make_repeat_factory("{a,b}", "cat "),
    "Calls in code": _make_lines_factory(lambda index: f"open(p + '/{index}', 'w').write(run(['cat', p]))"),
    "Quotes": _make_lines_factory(lambda index: _rng.choice(["'", '"', "a", "+", "\\", "`"]), ""),
    "Settings": _make_repeat_factory('{"LD_PRELOAD":""},', "[", "1]"),
    "Layers of JSON": lambda size: write_value(
        reduce(lambda text, _: json.dumps(text), range(10), "import os " * (size // 10))
    ),
    "Literals to join": _make_repeat_factory('"\\"'),
    "Empty OTLP values": _make_array_factory(lambda index: b""),
}
