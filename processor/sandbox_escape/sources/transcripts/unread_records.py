"""Finds the records that look like tool calls or results and that no reader has read, whatever the format."""

from collections.abc import Collection, Hashable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from sandbox_escape.regex import Regex
from sandbox_escape.sources.files.documents import Document, get_object, get_text, get_value

NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function", "function_name")
ARGUMENT_KEYS = ("input", "arguments", "args", "parameters", "tool_input", "raw_input", "rawInput", "command")
_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolUseID", "toolCallId", "callID", "id")
_TYPE_KEYS = ("type", "kind", "role")
_CALL_TYPE = Regex(
    r"(?i)(?:tool|function|shell).?(?:use|call|invocation)|\Atool[\W_v\d]*\z|action.?event|\Acommand.?execution"
)
_RESULT_TYPE = Regex(r"(?i)(?:tool|function).?(?:result|response)|call.?output|observation.?event")
_CALL_KEY = Regex(r"(?i)(?:tool|function).?(?:use|call|invocation)|\Afunction[\W_v\d]*\z")
_CALL_WORD = Regex(r"(?i)call|tool|function")
_MAX_REMEMBERED = 8192


class Suspect(NamedTuple):
    call_id: str  # Empty if it has none.
    is_result: bool


class UnreadRecords:
    """Agents repeat a call in other records, before or after it, so a suspect with the id of a call does not count."""

    def __init__(self) -> None:
        self._certain_count = 0
        self._suspects: set[Suspect] = set()
        self._read_records: dict[Hashable, None] = {}

    @property
    def count(self) -> int:
        return self._certain_count + len({suspect.call_id for suspect in self._suspects})

    def add_unread(self) -> None:
        self._certain_count += 1

    def mark_read(self, call_id: str, *, is_result: bool) -> None:
        self._read_records[call_id, is_result] = None
        self._suspects.discard(Suspect(call_id, is_result))

    def inspect(self, document: Document, read_ids: Collection[int] = (), ignored_keys: Collection[str] = ()) -> None:
        """Call it after `document` is read. The arguments are those of `find_call_like_records`."""
        for call_id, is_result, _ in find_call_like_records(document, read_ids, ignored_keys):
            suspect = Suspect(call_id, is_result)
            if suspect in self._read_records:
                continue
            if suspect.call_id and len(self._suspects) < _MAX_REMEMBERED:
                self._suspects.add(suspect)
            else:
                self.add_unread()
        if len(self._read_records) > 2 * _MAX_REMEMBERED:
            self._read_records = dict.fromkeys(islice(self._read_records, _MAX_REMEMBERED, None))


def has_call_like_records(document: Document) -> bool:
    return any(find_call_like_records(document))


def find_call_like_records(
    document: Document, read_ids: Collection[int] = (), ignored_keys: Collection[str] = ()
) -> Iterator[tuple[str, bool, Document]]:
    """Yields each record after its call id and whether it is a result, the last one first.

    Skips the objects whose `id()` is in `read_ids`, and the values of `ignored_keys`.
    """
    pending: list[tuple[str, str, object]] = [("", "", document)]  # Each with its key and its parent's call id.
    while pending:
        key, parent_id, node = pending.pop()
        if type(node) is list:
            pending += [(key, "", member) for member in node if type(member) in (dict, list)]
        elif type(node) is dict and id(node) not in read_ids:
            children = [
                (child_key, child)
                for child_key, child in node.items()
                if type(child) in (dict, list) and child and child_key not in ignored_keys
            ]
            is_container = any(id(child) in read_ids for _, child in children) or (bool(read_ids) and not key)
            is_result = _has_type(node, _RESULT_TYPE)
            if not is_container and (is_result or _is_call_like(node, key, needs_evidence=bool(read_ids))):
                yield _get_call_id(node) or parent_id, is_result, node
            elif children:
                call_id = get_text(node, *_ID_KEYS)
                pending += [(child_key, call_id, child) for child_key, child in children]


def iterate_unread_texts(document: Document, read_ids: Collection[int], ignored_keys: Collection[str]) -> Iterator[str]:
    pending: list[object] = [document]
    while pending:
        if type(node := pending.pop()) is str:
            yield node
        elif type(node) is list:
            pending += node
        elif type(node) is dict and id(node) not in read_ids:
            pending += (value for key, value in node.items() if key not in ignored_keys)


def has_unlisted_content(node: object, listed_keys: Collection[str]) -> bool:
    """True if `node` holds a structure or prose, rather than an id or a status, under a key that is not listed."""
    values = (value for key, value in node.items() if key not in listed_keys) if type(node) is dict else ()
    return any(" " in value if type(value) is str else type(value) in (dict, list) and value for value in values)


def _is_call_like(node: Document, key: str, *, needs_evidence: bool) -> bool:
    """Beside calls that were read, a name with arguments is more often a setting, so it `needs_evidence`."""
    if _has_type(node, _CALL_TYPE):
        return _has_arguments(node) or _has_payload(node)
    has_name = bool(get_text(node, *NAME_KEYS))
    if _is_match(_CALL_KEY, key[:100]):
        return _has_arguments(node) or (has_name and bool(_get_call_id(node)) and _has_payload(node))
    if not has_name:
        return False
    if _get_call_id(node):
        return _has_arguments(node) or any(get_object(node, child).get("input") for child in node)
    return _has_arguments(node) and (not needs_evidence or _has_type(node, _CALL_WORD))


def _has_arguments(node: Document) -> bool:
    return any(node.get(key) and not _is_json_schema(node[key]) for key in ARGUMENT_KEYS)


def _has_payload(node: Document) -> bool:
    return any(
        value.startswith('{"')
        if type(value) is str
        else type(value) in (dict, list) and value and not _is_json_schema(value)
        for value in node.values()
    )


def _is_json_schema(value: object) -> bool:
    """A tool's definition has one instead of arguments."""
    return get_value(value, "properties") is not None or get_value(value, "type") == "object"


def _get_call_id(node: Document) -> str:
    return get_text(get_object(node, "data"), *_ID_KEYS) or get_text(node, *_ID_KEYS)


def _has_type(node: Document, regex: Regex) -> bool:
    return bool(type_name := get_text(node, *_TYPE_KEYS)) and _is_match(regex, type_name[:100])


@lru_cache(maxsize=1024)
def _is_match(regex: Regex, name: str) -> bool:
    return regex.is_found_in(name.encode(errors="replace"))
