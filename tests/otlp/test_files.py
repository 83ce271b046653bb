import gzip
import io
import json
import lzma

import pytest

from sandbox_escape import MalformedError
from sandbox_escape.otlp.compression import zstd
from sandbox_escape.otlp.json_writer import write_json
from sandbox_escape.sources.files.file_reader import FileReader
from tests.support.spans import build_span, encode_request, parse_spans

REQUESTS = [encode_request(build_span({"text": '}{"\\ é'})), encode_request(build_span(), build_span())]
LINES = [write_json(payload) for payload in REQUESTS]
DOCUMENTS = [json.loads(line) for line in LINES]


def read_spans(content):
    return parse_spans(
        b"".join(batch.payload for batch in FileReader().read_batches(io.BytesIO(content)) if batch.signal == "traces")
    )


CONTENT_BY_FORMAT = {
    "protobuf": b"".join(REQUESTS),
    "length-prefixed": b"".join(len(record).to_bytes(4) + record for record in REQUESTS),
    "length-prefixed zstd": b"".join(len(record).to_bytes(4) + record for record in map(zstd.compress, LINES)),
    "lines": b"\n".join(LINES),
    "BOM, CRLF and blank lines": b"\xef\xbb\xbf\r\n" + b"\r\n\r\n".join(LINES) + b"\r\n",
    "no separator": b"".join(LINES),
    "indented": "\n".join(json.dumps(document, indent=2) for document in DOCUMENTS).encode(),
    "array": json.dumps(DOCUMENTS, indent=1).encode(),
    "UTF-16": b"\n".join(LINES).decode().encode("utf-16"),
    "mixed with logs": b"\n".join([b'{"resourceLogs": [{}]}', *LINES, b"{}"]),
}


@pytest.mark.parametrize("file_format", CONTENT_BY_FORMAT)
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress, lzma.compress])
def test_every_format_gives_the_same_spans(file_format, compress):
    assert read_spans(compress(CONTENT_BY_FORMAT[file_format])) == parse_spans(b"".join(REQUESTS))


def test_protobuf_with_a_json_like_prefix():
    candidates = (encode_request(build_span(name="x" * length)) for length in range(99))
    payload = next(candidate for candidate in candidates if candidate.startswith(b"\n{"))
    assert read_spans(payload) == parse_spans(payload)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (LINES[0] + b"\n" + LINES[1][:-9], "line 2: not valid JSON"),
        (LINES[0] + b"\nhello", "line 2: not valid JSON"),
        (LINES[0] + b'\n{"a": 1}', "line 2: not OTLP, but JSON with the keys a"),
        (REQUESTS[0][:-3], "truncated"),
        (gzip.compress(LINES[0])[:-12], "corrupt or truncated"),
        (encode_request(build_span().SerializeToString() + b"\x4a\0" * 40_000), "over the limit of 32,768 attributes"),
    ],
    ids=range(6),
)
def test_error_describes_the_malformed_input(content, expected_error):
    with pytest.raises(MalformedError, match=expected_error):
        read_spans(content)
