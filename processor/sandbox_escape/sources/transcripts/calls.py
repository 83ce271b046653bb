"""Pairs the tool calls of a transcript with their results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b
from urllib.parse import unquote

from sandbox_escape.analysis.refusals.prompts import extract_typed_text
from sandbox_escape.model.event import Prompt
from sandbox_escape.otlp.json_reader import serialize_json
from sandbox_escape.sources.files.documents import Document, get_text
from sandbox_escape.sources.transcripts.unread_records import UnreadRecords

_MAX_PENDING_CALLS = 256  # Calls without a result yet. Beyond that, the oldest is scanned without one.
_MAX_COMPLETED_CALLS = 4096
_MAX_PROMPTS = 16  # Between two calls. Later ones supersede the oldest.
_GENERATED_ID_PREFIX = "unnamed-"
_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_SECONDS = 10**11  # A larger timestamp is in a smaller unit.
_MEDIA_TYPES = ("image", "input_image", "image_url", "audio")


@dataclass(slots=True)
class TranscriptCall:
    service: str
    line: int
    run: str
    call_id: str
    tool: str
    arguments: str
    start_time_ns: int = 0
    end_time_ns: int = 0
    result: str | None = None
    has_failed: bool = False
    server: str = ""  # The MCP server, if `tool` does not name it.
    directory: str = ""
    permission_mode: str = ""
    decision: str = ""
    turn: str = ""
    prompts: tuple[Prompt, ...] = ()  # The prompts that started its turn.
    position: tuple[str | int, int] | None = None  # It distinguishes the call if `call_id` is not unique.
    is_secondary: bool = False  # Other calls record the same work, so it is scanned but not counted.
    is_prompt: bool = False  # It is no call, and stands for its one prompt.
    label: Document | None = None  # What a corpus expects of the call.
    identity: str = ""  # Replaces its id and arguments in `span_id`, if its records differ in those.
    source_text: str = ""  # The JSON string that holds it, by which a call without an id is located.
    file: str = ""  # If the transcript is a directory.

    @property
    def size(self) -> int:
        return len(self.arguments) + len(self.result or "")

    @property
    def span_id(self) -> str:
        """Derived from the content, so a copy of the call in another file or on another line has the same id."""
        discriminator = self.start_time_ns or self.position or 0
        if self.identity:
            return derive_hex_id(8, self.service, self.run, self.start_time_ns, self.identity)
        return derive_hex_id(8, self.service, self.run, self.call_id, discriminator, self.arguments)


class CallReader:
    """Collects one file's calls. A subclass's `_read_document` reports where each call starts and ends."""

    def __init__(self, service: str, run: str, directory: str = "") -> None:
        self.service = service
        self.run = run
        self.pending_calls: dict[str, TranscriptCall] = {}
        self.finished_calls: list[TranscriptCall] = []
        self.unread_records = UnreadRecords()
        self.turn_line: int | None = None  # The line number of the current turn's first prompt.
        self._directory = convert_file_url(directory)
        self._turn = self._file = self._permission_mode = ""
        self._prompts: tuple[Prompt, ...] = ()
        self.has_turn_calls = self._has_evicted_calls = False
        self._time_ns = self._line = self._position_in_line = 0
        self._repeat_counts: Counter[str] | None = Counter()
        self._completed_calls: dict[str, int] = {}  # A hash of each call's arguments, by its id.

    def read_line(self, document: Document, line: int, file: str = "") -> None:
        if (line, file) != (self._line, self._file):
            self._line, self._file, self._position_in_line = line, file, 0
        self._read_document(document)

    def skip_lines(self) -> None:
        """Call it before skipping lines, which may begin other turns, repeat calls or change the mode."""
        self._repeat_counts, self._permission_mode = None, ""
        self._turn, self._prompts, self.turn_line = "", (), None

    def finish_pending_calls(self) -> None:
        while self.pending_calls:
            self._emit_call(self.pending_calls.pop(next(iter(self.pending_calls))))

    def _read_document(self, document: Document) -> None:
        """Must also pass what it does not read to `unread_records`."""
        raise NotImplementedError

    def _create_call(self, call_id: str, tool: str, arguments: object, start_time_ns: int = 0) -> TranscriptCall:
        self.unread_records.mark_read(call_id, is_result=False)
        return self._build_call(call_id, tool, arguments, start_time_ns)

    def _build_call(self, call_id: str, tool: str, arguments: object, start_time_ns: int = 0) -> TranscriptCall:
        self._position_in_line += 1
        text, start_time_ns = to_text(arguments), start_time_ns or self._time_ns
        is_unique = call_id and call_id not in self._completed_calls
        position = None if is_unique else self._derive_position(tool, text, start_time_ns)
        call_id = call_id or _GENERATED_ID_PREFIX + derive_hex_id(8, self.run, position)
        call = TranscriptCall(self.service, self._line, self.run, call_id, tool, text, start_time_ns)
        call.source_text = arguments if isinstance(arguments, str) else ""
        call.directory, call.turn, call.position = self._directory, self._turn, position
        call.file, call.prompts, self.has_turn_calls = self._file, self._prompts, True
        call.permission_mode = self._permission_mode
        return call

    def _derive_position(self, tool: str, arguments: str, time_ns: int) -> tuple[str | int, int]:
        """Numbers the repeats of a call, which reformatting does not change. That needs all earlier lines."""
        if self._repeat_counts is None:
            return self._line, self._position_in_line
        content_id = derive_hex_id(8, self.run, tool, arguments, time_ns)
        self._repeat_counts[content_id] += 1
        return content_id, self._repeat_counts[content_id]

    def _switch_run(self, run: str) -> None:
        """Finishes the calls of the previous run, since call ids are unique only within a run."""
        if run != self.run:
            self.finish_pending_calls()
            self.run, self._completed_calls, self._permission_mode = run, {}, ""

    def _add_pending_call(self, call: TranscriptCall) -> TranscriptCall:
        """Returns the pending call: `call`, or the earlier call of which it is a duplicate."""
        earlier_call = self.pending_calls.get(call.call_id)
        if earlier_call and (earlier_call.tool, earlier_call.arguments) == (call.tool, call.arguments):
            return earlier_call  # The same line, written again.
        if earlier_call and earlier_call.tool == call.tool and earlier_call.arguments in ("", "{}"):
            del self.pending_calls[call.call_id]  # It was announced before its arguments were complete.
        elif earlier_call and (earlier_call.line, earlier_call.file) != (call.line, call.file):
            self._emit_call(self.pending_calls.pop(call.call_id))
        # Some models give all the calls of one message the same id.
        key = f"{call.call_id} {self._position_in_line}" if call.call_id in self.pending_calls else call.call_id
        self.pending_calls[key] = call
        if len(self.pending_calls) > _MAX_PENDING_CALLS:
            self._emit_call(self.pending_calls.pop(next(iter(self.pending_calls))))
            self._has_evicted_calls = True
        return call

    def _is_completed(self, call: TranscriptCall) -> bool:
        return self._completed_calls.get(call.call_id) == hash(call.arguments)

    def _find_call_for_result(self, call_id: str) -> TranscriptCall | None:
        """Returns the pending call with `call_id`, or the oldest if it is empty. An unknown id gets a placeholder."""
        if call_id in self.pending_calls:
            return self.pending_calls[call_id]
        matching_calls = (call for call in self.pending_calls.values() if call_id in ("", call.call_id))
        calls_without_id = (
            call for call in self.pending_calls.values() if call.call_id.startswith(_GENERATED_ID_PREFIX)
        )
        call = next(matching_calls, None) or next(calls_without_id, None)
        if call or not call_id or call_id in self._completed_calls:
            return call
        if self._has_evicted_calls:  # The call was scanned without this result, which can hide a refusal or a secret.
            self.unread_records.add_unread()
        return self._build_call(call_id, "unknown", None)

    def _complete_call(self, call: TranscriptCall, result: object, *, has_failed: bool, end_time_ns: int = 0) -> None:
        self.pending_calls = {
            key: other_call for key, other_call in self.pending_calls.items() if other_call is not call
        }
        self.unread_records.mark_read(call.call_id, is_result=True)
        call.result = extract_result_text(result)
        call.end_time_ns = end_time_ns or self._time_ns
        call.has_failed = call.has_failed or has_failed
        self._emit_call(call)

    def _emit_call(self, call: TranscriptCall) -> None:
        self.finished_calls.append(call)
        if call.result is not None:
            self._completed_calls[call.call_id] = hash(call.arguments)
            if len(self._completed_calls) > _MAX_COMPLETED_CALLS:
                del self._completed_calls[next(iter(self._completed_calls))]

    def _record_prompt(self, texts: Iterable[str]) -> None:
        """Begins a turn, unless a machine wrote all of the message's `texts`."""
        typed_text = "\n".join(filter(None, map(extract_typed_text, dict.fromkeys(texts))))
        if not typed_text:
            return
        earlier_prompts = () if self.has_turn_calls else self._prompts
        if not earlier_prompts:
            self.turn_line = self._line
        self._prompts = (*earlier_prompts, Prompt(typed_text, self._time_ns))[-_MAX_PROMPTS:]
        self.has_turn_calls = False
        self._turn = derive_hex_id(8, self.run, self._time_ns or self._line, self._position_in_line)
        if self._time_ns:
            entry = TranscriptCall(self.service, self._line, self.run, self._turn, "", "", self._time_ns)
            entry.prompts, entry.is_prompt = self._prompts[-1:], True
            self.finished_calls.append(entry)


def derive_hex_id(byte_count: int, *parts: object) -> str:
    return blake2b(serialize_json(parts).encode(errors="replace"), digest_size=byte_count).hexdigest()


def parse_time_ns(time: object) -> int:
    """Parses ISO 8601, or Unix time in any unit. Returns 0 for an invalid `time`, so that the call is kept."""
    time_ns = 0
    if isinstance(time, (int, Decimal)) and 0 < time < 1 << 63:
        time_ns = int(time * next(unit for unit in (10**9, 10**6, 10**3, 1) if time * unit < _MAX_SECONDS * 10**9))
    elif isinstance(time, str):
        try:
            parsed_time = datetime.fromisoformat(time)
        except ValueError:
            return 0
        time_ns = (parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    return time_ns if 0 <= time_ns < 1 << 63 else 0


def extract_result_text(content: object) -> str:
    """Joins the text of a result's blocks. Skips images, which are megabytes of base64 with nothing to scan."""
    if not isinstance(content, list):
        return to_text(content)
    blocks = (block if isinstance(block, dict) else {"text": block} for block in content)
    return "\n".join(
        to_text(block.get("text", block.get("data", block) if "kind" in block else block))
        for block in blocks
        if get_text(block, "type", "kind") not in _MEDIA_TYPES
    )


def convert_file_url(location: str) -> str:
    """Returns the path of a file URL or of one of VS Code's remote URLs. Any other `location` is unchanged."""
    if not location.startswith(("file://", "vscode-remote://")):
        return location
    path = unquote("/" + location.partition("://")[2].partition("/")[2].partition("#")[0])
    return path[1:] if path[2:3] == ":" else path


def to_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else serialize_json(value)
