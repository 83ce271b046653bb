"""Guesses the format of an unsupported file, and advises the user what to do."""

from typing import NamedTuple

from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.regex import Regex, to_valid_utf8
from sandbox_escape.sources.files.documents import Document, get_value
from sandbox_escape.sources.transcripts.unread_records import has_call_like_records


class UnsupportedFormat(NamedTuple):
    kind: str
    advice: str
    may_hold_calls: bool = False


class UnsupportedFormatError(MalformedError):
    """The file is in an unsupported format, as opposed to a corrupt file in a supported one."""

    def __init__(self, unsupported_format: UnsupportedFormat) -> None:
        super().__init__(f"seems to be {unsupported_format.kind}; {unsupported_format.advice}")
        self.unsupported_format = unsupported_format


SUPPORTED_FORMATS_ADVICE = (
    "scan reads OTLP traces and logs, downloads from Jaeger and Tempo, agents' transcripts, "
    "and JSON Lines with the keys run, tool, arguments and result"
)
UNSUPPORTED_METRICS = UnsupportedFormat("OTLP metrics", "tool calls are in traces and logs, so save those")

_UNPACK_ADVICE = "unpack it, and scan the directory"
_SAVE_AS_OTLP_ADVICE = "save the telemetry with the Collector's file exporter, or send it to `sandbox-escape serve`"
_WRITE_CORPUS_ADVICE = "write each call as a line of JSON with the keys run, tool, arguments and result"
_RULES_FILE = UnsupportedFormat("a rules file", "give it to --rules")
_MLFLOW_LIST = UnsupportedFormat("a list of MLflow's traces without their spans", "export them with their spans")
_LANGFUSE_LIST = UnsupportedFormat(
    "Langfuse's traces without their observations", "export them with their observations"
)
UNSUPPORTED_ZIP = UnsupportedFormat("a zip archive other than an Inspect log", _UNPACK_ADVICE)
UNSUPPORTED_DATABASE = UnsupportedFormat("a SQLite database other than opencode's", _WRITE_CORPUS_ADVICE)

_FORMATS_BY_MAGIC = {
    (0, b"PK\x03\x04"): UnsupportedFormat("a zip archive", _UNPACK_ADVICE),
    (257, b"ustar"): UnsupportedFormat("a tar archive", _UNPACK_ADVICE),
    (0, b"7z\xbc\xaf"): UnsupportedFormat("a 7z archive", _UNPACK_ADVICE),
    (0, b"BZh"): UnsupportedFormat("compressed with bzip2", "decompress it, or use gzip, zstd or xz"),
    (0, b"SQLite format 3"): UnsupportedFormat(
        "a SQLite database", "name the plain file, since it cannot be compressed or piped"
    ),
    (0, b"PAR1"): UnsupportedFormat("a Parquet file", "download traces from the backend's API as JSON"),
    (0, b"%PDF"): UnsupportedFormat("a PDF", SUPPORTED_FORMATS_ADVICE),
    **dict.fromkeys(
        [(0, b"\x89PNG"), (0, b"\xff\xd8\xff"), (0, b"GIF8")], UnsupportedFormat("an image", SUPPORTED_FORMATS_ADVICE)
    ),
}
_FORMATS_BY_REGEX = {
    Regex(r"[\x00-\x08\x0e-\x19]"): UnsupportedFormat("binary data other than OTLP", SUPPORTED_FORMATS_ADVICE),
    Regex(r"(?i)^\W*<(?:!doctype html|html)"): UnsupportedFormat(
        "a web page", "if it is a login page, sign in and save again"
    ),
    Regex(r"Resource(?:Spans|Log) #\d"): UnsupportedFormat(
        "the output of the Collector's debug exporter", _SAVE_AS_OTLP_ADVICE
    ),
    Regex(r"(?m)^resource_(?:spans|logs) \{"): UnsupportedFormat("protobuf's text format", _SAVE_AS_OTLP_ADVICE),
    Regex(r"(?m)^(?:rules|allow|overrides|conventions):"): _RULES_FILE,
    Regex(r"^\s*\[?\s*\{\s*'"): UnsupportedFormat("printed Python values", "write them with json.dumps"),
    Regex(r"^\s*```\w*\s*[\[{]"): UnsupportedFormat("JSON in a Markdown fence", "remove the fence"),
    Regex(r"^\s*(?://|/\*|#).*\n\s*[\[{]"): UnsupportedFormat("JSON below a comment", "remove the comment"),
    Regex(r'(?m)^\s*\{\s*"(?:resource|batches|data)'): UnsupportedFormat("JSON below other text", "remove that text"),
    Regex(r'^(?:[\w ."]+[,;\t])+[\w ."]+\r?\n[^\n]*[,;\t]'): UnsupportedFormat(
        "a table, such as CSV", _WRITE_CORPUS_ADVICE
    ),
}
# An object matches if it has all of the keys or paths.
_FORMATS_BY_KEYS = {
    ("traceId", "id"): UnsupportedFormat(
        "Zipkin's JSON", "pass it through the Collector's zipkin receiver and file exporter"
    ),
    ("context", "start_time"): UnsupportedFormat("the output of an SDK's console exporter", _SAVE_AS_OTLP_ADVICE),
    ("traces.0.traceID",): UnsupportedFormat(
        "the result of a search in Tempo", "download each trace from /api/traces/ID"
    ),
    ("traces", "metrics"): UnsupportedFormat(
        "the result of a search in Tempo", "download each trace from /api/traces/ID"
    ),
    ("traces.0.trace_location",): _MLFLOW_LIST,
    ("traces.0.request_id",): _MLFLOW_LIST,
    ("data.0.observations",): _LANGFUSE_LIST,
    ("observations", "timestamp"): _LANGFUSE_LIST,
    ("ts", "type", "say"): UnsupportedFormat(
        "the messages that Cline or Roo displayed", "scan api_conversation_history.json, which is beside it"
    ),
    ("session_id", "session_state"): UnsupportedFormat(
        "Kiro's description of a session", "scan the .jsonl file beside it"
    ),
    ("data", "errors"): UnsupportedFormat(
        "a response from Jaeger without traces", "check its `errors`, and download again"
    ),
    ("display", "timestamp"): UnsupportedFormat("Claude Code's list of prompts", "scan ~/.claude/projects"),
    ("session_id", "ts", "text"): UnsupportedFormat("Codex's list of prompts", "scan ~/.codex/sessions"),
    ("messages",): UnsupportedFormat("a chat history", _WRITE_CORPUS_ADVICE),
    ("rules",): _RULES_FILE,
}


def guess_format_from_bytes(header: bytes) -> UnsupportedFormat:
    for (offset, magic), unsupported_format in _FORMATS_BY_MAGIC.items():
        if header.startswith(magic, offset):
            return unsupported_format
    text = to_valid_utf8(header)
    for regex, unsupported_format in _FORMATS_BY_REGEX.items():
        if regex.is_found_in(text):
            return unsupported_format
    return UnsupportedFormat("text", SUPPORTED_FORMATS_ADVICE)


def guess_format_from_json(document: Document) -> UnsupportedFormat:
    first_keys = ", ".join(key[:30] for key in list(document)[:4])
    description = f"JSON with the keys {first_keys}"
    for keys, unsupported_format in _FORMATS_BY_KEYS.items():
        if all(key in document or get_value(document, key) is not None for key in keys):
            return unsupported_format._replace(may_hold_calls=has_call_like_records(document))
    return UnsupportedFormat(description, SUPPORTED_FORMATS_ADVICE, has_call_like_records(document))
