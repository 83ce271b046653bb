"""The labels of an entry's fields, and the display format of their values."""

from sandbox_escape.model.globs import tokenize_glob
from sandbox_escape.model.rule import Condition
from sandbox_escape.rules.schema import format_inline_yaml

_LABELS = {
    "projects": "Many projects",
    "sources": "Look in",
    "up_to": "Up to",
    "contexts": "Full severity in",
    "examples.match": "Must match",
    "examples.no_match": "Must not match",
}


def get_label(field: str) -> str:
    return _LABELS.get(field) or field.replace("_", " ").capitalize()


def format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(format_value, value))
    return format_inline_yaml(value) if isinstance(value, dict | Condition) else str(value or "")


def format_glob(glob: str) -> str:
    """Removes escaping brackets for readability. A literal wildcard keeps them, or the glob would look broader."""
    return "".join(token[1] if len(token) == 3 and token[1] in "~$%,[ " else token for token in tokenize_glob(glob))
