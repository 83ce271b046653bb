"""Reads a transcript according to its row in `formats/`: which keys to traverse, and the schemas of its calls."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from sandbox_escape.sources.files.documents import Document, get_first_value, get_objects, get_text, get_value
from sandbox_escape.sources.transcripts import embedded_calls
from sandbox_escape.sources.transcripts.calls import (
    CallReader,
    TranscriptCall,
    convert_file_url,
    parse_time_ns,
    to_text,
)
from sandbox_escape.sources.transcripts.unread_records import (
    ARGUMENT_KEYS,
    NAME_KEYS,
    has_unlisted_content,
    iterate_unread_texts,
)

Paths = tuple[str, ...]  # Dotted paths. The first one with a value is used.
# The value at each path must end with one of the suffixes. With no suffixes, any value matches.
FieldConditions = Mapping[str, tuple[str, ...]]

ANY: tuple[str, ...] = ()
TRUE, FALSE = ("True",), ("False",)

_MAX_DEPTH = 12
_PROSE_TYPES = ("thinking", "reasoning", "text")
_SERVER_PATHS = ("server", "server_label", "server_name", "data.mcpServerName")
# These never hold a record's arguments or result under a new name.
_METADATA_KEYS = (
    *("metadata", "extras", "time", "title", "description", "message", "thought", "usage", "caller", "cache_control"),
    *("toolTelemetry", "tool_call_metadata", "providerMetadata", "displayName"),
)
_MACHINE_MESSAGE_KEYS = ("isMeta", "isSidechain", "isCompactSummary", "parent_tool_use_id", "synthetic", "agentId")


@dataclass(frozen=True, slots=True)
class RecordSchema:
    """Describes a call (`arguments`), a result (`result`), or both. With neither, the record only adds a decision."""

    conditions: FieldConditions
    call_id: Paths = ()
    tool: Paths = ()
    arguments: Paths = ()
    result: Paths = ()
    failure: tuple[FieldConditions, ...] = ()
    exit_code: Paths = ()
    decisions: tuple[tuple[str, FieldConditions], ...] = ()  # Paths may also be relative to the line's root.
    start: Paths = ()
    end: Paths = ()
    alias: Paths = ()  # Another id by which other records repeat the call.
    nested_calls: Paths = ()  # The calls that this one made. A path may pass through lists.
    default_tool: str = ""  # Used if the record names no tool.


@dataclass(frozen=True, slots=True)
class TranscriptFormat:
    name: str
    service: str
    markers: tuple[FieldConditions, ...]  # A line that matches one of these starts this format.
    child_keys: Paths  # The keys that hold messages and their parts.
    schemas: tuple[RecordSchema, ...]
    run: Paths = ()
    header_types: tuple[str, ...] = ()  # Line types whose `id` is the run.
    directory: Paths = ("cwd",)
    duplicate_types: tuple[str, ...] = ()  # Line types that only repeat calls from other lines.
    original_types: tuple[str, ...] = ()  # If set, a line of another type may replay earlier messages.
    ignored_keys: tuple[str, ...] = ()  # Their values only repeat calls or results, or hold settings.
    directory_companion: tuple[str, str] | None = None  # A relative path and a key, if another file has the directory.
    time: Paths = ("timestamp", "ts")
    parse_text_calls: Callable[[str], Iterable[embedded_calls.TextCall]] | None = None  # For a model without tools.
    is_rewritten: bool = False  # A completed call may be written again.
    has_results: bool = True
    step_key: str = ""  # Marks a step. A call without a result at the end of its step never gets one.
    is_fallback: bool = False  # Its markers also match other formats' lines.
    read_permission_mode: Callable[[Document], str] | None = None  # Returns an empty string if a line states none.
    split_document: Callable[[Document], Iterable[Document]] = field(default=lambda document: (document,))


def matches_conditions(node: Document, conditions: FieldConditions) -> bool:
    for path, suffixes in conditions.items():
        value = get_value(node, path) if "." in path else node.get(path)
        if value is None or (suffixes and not (isinstance(value, (str, bool)) and str(value).endswith(suffixes))):
            return False
    return True


class SchemaReader(CallReader):
    def __init__(self, transcript_format: TranscriptFormat, run: str, directory: str) -> None:
        super().__init__(transcript_format.service, run, directory)
        self._format = transcript_format
        self._default_run = run
        self._document: Document = {}
        self._is_replay = False
        self._read_ids: set[int] = set()  # Of the document's objects that were read as calls or results.

    def _read_document(self, document: Document) -> None:
        transcript_format, line_type = self._format, get_text(document, "type")
        if line_type in transcript_format.duplicate_types:
            return
        self._is_replay = bool(transcript_format.original_types) and line_type not in transcript_format.original_types
        for part in transcript_format.split_document(document):
            run_id = (
                part.get("id")
                if line_type in transcript_format.header_types
                else get_first_value(part, transcript_format.run)
            )
            if isinstance(run_id, (str, int)) and run_id != "":
                self._switch_run(str(run_id))
            elif "messages" in part and (self._line > 1 or self._position_in_line):  # Each is a conversation.
                self._switch_run(f"{self._default_run}:{self._line}.{self._position_in_line}")
            if transcript_format.read_permission_mode:
                self._permission_mode = transcript_format.read_permission_mode(part) or self._permission_mode
            self._document, self._read_ids = part, set()
            self._visit_node(part, _MAX_DEPTH, is_from_person=not self._is_replay)
            self.unread_records.inspect(part, self._read_ids, transcript_format.ignored_keys)
            if transcript_format.parse_text_calls:
                texts = iterate_unread_texts(part, self._read_ids, transcript_format.ignored_keys)
                for _ in filter(embedded_calls.is_result, texts):
                    self.unread_records.add_unread()

    def _visit_node(self, node: Document, remaining_depth: int, *, is_from_person: bool) -> None:
        transcript_format, schema = self._format, None
        if node.get("type") in _PROSE_TYPES:
            return
        directory = get_first_value(node, transcript_format.directory)
        if isinstance(directory, str) and directory:
            self._directory = convert_file_url(directory)
        for candidate_schema in transcript_format.schemas:
            if matches_conditions(node, candidate_schema.conditions):
                schema = candidate_schema
                break
        if schema:
            self._read_record(schema, node)
            # A tool that is itself an agent has nested events.
            children = get_objects(node, "events") if "events" in transcript_format.child_keys else []
        else:
            self._time_ns = parse_time_ns(get_first_value(node, self._format.time)) or self._time_ns
            children = [
                child for key in transcript_format.child_keys if key in node for child in _list_objects(node[key])
            ]
        is_from_person = is_from_person and not any(map(node.get, _MACHINE_MESSAGE_KEYS))
        previous_record_count = len(self._read_ids)
        if remaining_depth:
            for child in children:
                self._visit_node(child, remaining_depth - 1, is_from_person=is_from_person)
        if transcript_format.step_key in node:
            self.finish_pending_calls()
        if schema or len(self._read_ids) > previous_record_count:
            return
        if node.get("role") == "assistant":
            self._read_text_calls(node)
        elif _is_user_message(node):
            self._read_user_message(node, is_from_person=is_from_person)

    def _read_record(self, schema: RecordSchema, node: Document) -> None:
        self._read_ids.add(id(node))
        if _has_renamed_content(schema, node):
            self.unread_records.add_unread()
        raw_call_id = get_first_value(node, schema.call_id)
        call_id = str(raw_call_id) if isinstance(raw_call_id, (str, int)) else ""
        if not schema.end:
            self._time_ns = parse_time_ns(get_first_value(node, self._format.time)) or self._time_ns
        call: TranscriptCall | None
        if schema.arguments:
            tool_names = (get_value(node, path) for path in schema.tool)
            tool = next((name for name in tool_names if isinstance(name, str)), schema.default_tool)
            start_time_ns = parse_time_ns(get_first_value(node, schema.start))
            call = self._create_call(call_id, tool, get_first_value(node, schema.arguments), start_time_ns)
            call.server = next((name for path in _SERVER_PATHS if isinstance(name := get_value(node, path), str)), "")
            if (self._format.is_rewritten or self._is_replay) and self._is_completed(call):
                return
            if schema.alias:
                self.unread_records.mark_read(to_text(get_first_value(node, schema.alias)), is_result=False)
            call = self._add_pending_call(call)
        else:
            call = self._find_call_for_result(call_id) if schema.result else self.pending_calls.get(call_id)
        if call is None:
            return
        if not call.decision:
            for decision, conditions in schema.decisions:
                if matches_conditions(node, conditions) or matches_conditions(self._document, conditions):
                    call.decision = decision
                    break
        result = get_first_value(node, schema.result)
        matches_failure = any(matches_conditions(node, conditions) for conditions in schema.failure)
        has_failed = matches_failure or _is_failure_code(get_first_value(node, schema.exit_code))
        if result is not None or has_failed or (schema.result and not schema.arguments):
            end_time_ns = parse_time_ns(get_first_value(node, schema.end))
            self._read_nested_calls(
                call, [record for path in schema.nested_calls for record in _list_at_path(node, path)]
            )
            self._complete_call(call, result, has_failed=has_failed, end_time_ns=end_time_ns)
        elif not self._format.has_results:
            self.finish_pending_calls()

    def _read_nested_calls(self, parent: TranscriptCall, records: list[Document]) -> None:
        """A subagent's or a script's calls, which are final once `parent` has its result."""
        for index, record in enumerate(records):
            call_id = get_text(record, "id") or f"{parent.call_id}/{index}"
            arguments = get_first_value(record, ARGUMENT_KEYS)
            call = self._create_call(call_id, get_text(record, *NAME_KEYS), arguments, parent.start_time_ns)
            if not self._is_completed(call):
                has_failed = bool(record.get("error")) or record.get("status") == "error"
                self._complete_call(call, get_first_value(record, ("result", "output", "error")), has_failed=has_failed)

    def _read_text_calls(self, message: Document) -> None:
        if isinstance(message.get("tool_calls"), str):
            self.unread_records.add_unread()
        if not self._format.parse_text_calls:
            return
        block_texts = (get_text(block, "text") for block in get_objects(message, "content"))
        for text in (get_text(message, "content"), *block_texts):
            text_calls = list(self._format.parse_text_calls(text))
            for tool, arguments in text_calls:
                self._add_pending_call(self._create_call("", tool, arguments)).source_text = text
            if not text_calls and embedded_calls.has_unsupported_call(text):
                self.unread_records.add_unread()

    def _read_user_message(self, node: Document, *, is_from_person: bool) -> None:
        """It is a prompt, or holds the results of calls that were written as text."""
        bodies = [node, *(body for key in ("message", "data", "llm_message") for body in _list_objects(node.get(key)))]
        blocks = [block for body in bodies for key in ("content", "parts") for block in get_objects(body, key)]
        body_texts = [get_text(body, "content", "message", "text") for body in bodies]
        block_texts = [
            get_text(block, "text", "data") for block in blocks if _is_text_block(block) and not block.get("synthetic")
        ]
        texts = [text for text in body_texts + block_texts if text]
        if not self._directory:
            for text in texts:
                self._directory = embedded_calls.find_directory(text) or self._directory
        if self._format.parse_text_calls and (results := embedded_calls.extract_results(texts)):
            calls = list(self.pending_calls.values())[-len(results) :]
            for call, result in zip(calls, results, strict=False):
                self._complete_call(call, result.text, has_failed=result.has_failed)
            if len(calls) == len(results):
                self._read_ids.add(id(node))
        elif is_from_person:
            has_image = any(block.get("type") in ("image", "input_image") for block in blocks)
            self._record_prompt(texts or (["[image]"] if has_image else []))


def _has_renamed_content(schema: RecordSchema, node: Document) -> bool:
    """True if a call lacks its arguments, or a result its content, and something else is in their place."""
    paths = schema.arguments or schema.result
    if not paths or get_first_value(node, paths) is not None:
        return False
    schema_paths = (*schema.conditions, *schema.call_id, *schema.tool, *schema.result, *schema.exit_code)
    listed_keys = {*_METADATA_KEYS, *(key for path in (*schema_paths, *paths) for key in path.split("."))}
    parent: object = node
    for key in paths[0].split("."):
        if get_value(parent, key) is None:
            break
        parent = get_value(parent, key)
    return has_unlisted_content(parent, listed_keys)


def _is_failure_code(exit_code: object) -> bool:
    """It may be text, such as `exit status: 1`. A command that is still running has -1."""
    return exit_code is not None and str(exit_code).rpartition(" ")[2] not in ("0", "-1", "")


def _list_at_path(node: Document, path: str) -> list[Document]:
    nodes = [node]
    for key in path.split("."):
        nodes = [child for parent in nodes for child in _list_objects(parent.get(key))]
    return nodes


def _list_objects(value: object) -> list[Document]:
    if type(value) is dict:
        return [value]
    members = value if type(value) is list else []
    if members and type(members[0]) is list:  # Pairs of an action and its result.
        members = [member for pair in members if type(pair) is list for member in pair]
    return [member for member in members if type(member) is dict]


def _is_text_block(block: Document) -> bool:
    return "text" in block or block.get("kind") == "text"


def _is_user_message(node: Document) -> bool:
    message_type = node.get("type")
    if message_type in ("user", "user.message") or node.get("kind") == "Prompt":
        return True
    role = node.get("role") or node.get("source") or get_value(node, "info.role")
    return role == "user" and node.get("message_type") != "observation"
