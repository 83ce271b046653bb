"""Corrects input mistakes that would otherwise save an entry that never applies."""

from datetime import datetime

from sandbox_escape.console.store.store import Json
from sandbox_escape.regex import Regex
from sandbox_escape.rules.document import DocumentError, read_documents
from sandbox_escape.rules.errors import FieldError

_STRIPPED_FIELDS = ("id", "pattern_id", "argument", "expires")
_GLOB_FIELDS = ("projects", "tools", "users", "workspaces", "after", "paths", "hosts", "read", "write", "programs")
_CLASS_OR_SEPARATOR = Regex(r"\[!?\]?[^\]]*\]|[,\n]")
_SEPARATOR_MARKER = b"\xff"  # Never occurs in UTF-8.


def normalize_fields(fields: Json) -> Json:
    """A value of the wrong type is left unchanged, for validation to report."""
    normalized = {key.lower(): value for key, value in fields.items()}
    for name, value in normalized.items():
        if name in _STRIPPED_FIELDS and isinstance(value, str):
            normalized[name] = value.strip()
        elif name == "action" and isinstance(value, str):
            normalized[name] = _parse_conditions(value)
        elif name in _GLOB_FIELDS and isinstance(value, (str, list)):
            items = [value] if isinstance(value, str) else value
            # A blank item is kept so that validation rejects it. Dropping it could leave an empty list, which means
            # all.
            normalized[name] = [
                glob for item in items for glob in (isinstance(item, str) and split_globs(item)) or [item]
            ]
    if isinstance(argument := normalized.get("argument"), str) and ", " in argument:
        raise FieldError(("argument",), "is one key; save a pattern for each")
    return normalized


def _parse_conditions(text: str) -> list[object]:
    """Parses `text` as YAML, in the syntax of a rules file."""
    try:
        documents = [document.data for document in read_documents(text.encode(errors="replace"))]
    except DocumentError as error:
        raise FieldError(("action",), f"line {error.line}: {error}") from None
    return [condition for data in documents for condition in (data if isinstance(data, list) else [data])]


def split_globs(text: str) -> list[str]:
    """Splits `text` at commas and newlines, except inside brackets."""
    marked = _CLASS_OR_SEPARATOR.replace(
        text.encode(errors="replace"), lambda match: match if len(match) > 1 else _SEPARATOR_MARKER
    )
    return [glob for segment in marked.split(_SEPARATOR_MARKER) if (glob := segment.decode().strip())]


def parse_datetime(field: str, text: str, example: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())  # The pages show that suffix.
    except ValueError:
        raise FieldError((field,), f"must be a date or a time, such as {example}") from None
