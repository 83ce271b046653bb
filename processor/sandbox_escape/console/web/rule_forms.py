"""Converts between an entry's fields and a form's values."""

from collections.abc import Mapping, Sequence

from sandbox_escape.console.rules.entries import EntryKind
from sandbox_escape.console.rules.normalization import split_globs
from sandbox_escape.console.store.store import Json
from sandbox_escape.model.action import Verb
from sandbox_escape.model.finding import Context
from sandbox_escape.model.globs import tokenize_glob
from sandbox_escape.regex import Regex
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import format_inline_yaml

Form = dict[str, str]

CONFIRMATION_REQUIRED_MESSAGE = (
    "this entry can hide more than one call that you have seen; narrow it, or confirm that it may"
)

_TEXT_FIELDS = {
    EntryKind.PATTERNS: ("id", "pattern", "action", "severity", "description", "unless", "argument"),
    EntryKind.ALLOWLIST: ("pattern_id", "reason", "text", "expires", "up_to", "call"),
    EntryKind.BOUNDARIES: ("id", "severity", "description"),
}
_GLOB_FIELDS = {
    EntryKind.PATTERNS: ("projects", "tools", "after"),
    EntryKind.ALLOWLIST: ("projects", "tools", "users", "paths", "hosts"),
    EntryKind.BOUNDARIES: ("projects", "users", "workspaces"),
}
_CHECKBOX_FIELDS: dict[EntryKind, Mapping[str, list[str]]] = {
    EntryKind.PATTERNS: {"contexts": list(Context)},
    EntryKind.ALLOWLIST: {"contexts": list(Context), "does": list(Verb)},
    EntryKind.BOUNDARIES: {},
}
# Each has a checkbox that makes it permit nothing. Otherwise an empty one is not enforced.
_BOUNDARY_LISTS = ("read", "write", "hosts", "tools", "programs")
_PATH_FIELDS = ("read", "write", "paths", "workspaces")
_NAME_FIELDS = ("hosts", "after", "tools", "programs")
_SEPARATOR_BEFORE_PATH = Regex(r"[ \t;|]+(?:/|~(?:/|\z| )|\.\w|\{workspace\}|\*\*/|[A-Za-z]:[/\\])|\w\w:[/~]")
# Unlike a character class, a list has a word of three characters, a quote or a comma and a space.
_BRACKETED_LIST = Regex(r"""\A(?:\[[^\]]*(?:\w{3}|["']|, )[^\]]*\]|\{[^{}]*,[^{}]*\})\z""")
_EXAMPLE_KINDS = ("match", "no_match")


def fields_to_form(kind: EntryKind, fields: Json) -> Form:
    form = {name: fields[name] or "" for name in _TEXT_FIELDS[kind]}
    form |= {name: _format_globs(name, fields[name]) for name in _GLOB_FIELDS[kind]}
    form |= {f"{name}.{option}": option for name in _CHECKBOX_FIELDS[kind] for option in fields[name]}
    if fields["enabled"]:
        form["enabled"] = "on"
    else:
        form["enabled"] = "off" if kind is EntryKind.ALLOWLIST else ""
    if kind is EntryKind.BOUNDARIES:
        enforced_lists = [name for name in _BOUNDARY_LISTS if fields[name] is not None]
        return (
            form
            | {name: _format_globs(name, fields[name]) for name in enforced_lists}
            | {f"judges.{name}": name for name in enforced_lists if not fields[name]}
        )
    form["sources"] = " ".join(sorted(fields["sources"]))
    if kind is EntryKind.ALLOWLIST:
        return form
    examples = {
        f"{example_kind}.{index}": text
        for example_kind, texts in fields["examples"].items()
        for index, text in enumerate(texts)
    }
    form["action"] = "\n".join(f"- {format_inline_yaml(condition)}" for condition in fields["action"])
    return form | examples | {"text": examples.get("match.0", "")}


def form_to_fields(kind: EntryKind, raw_form: Mapping[str, str]) -> Json:
    # A browser sends every line end as CRLF.
    form = {name: value.replace("\r\n", "\n").replace("\r", "\n") for name, value in raw_form.items()}
    fields: Json = {name: form[name] if form.get(name, "").strip() else None for name in _TEXT_FIELDS[kind]}
    fields |= {name: _parse_globs(name, form.get(name, "")) for name in _GLOB_FIELDS[kind]}
    fields |= {
        name: [str(option) for option in options if form.get(f"{name}.{option}")]
        for name, options in _CHECKBOX_FIELDS[kind].items()
    }
    fields["enabled"] = form.get("enabled") != "off" if kind is EntryKind.ALLOWLIST else bool(form.get("enabled"))
    if kind is EntryKind.BOUNDARIES:
        lists = {name: _parse_globs(name, form.get(name, "")) for name in _BOUNDARY_LISTS}
        return fields | {name: items if items or form.get(f"judges.{name}") else None for name, items in lists.items()}
    fields["sources"] = form.get("sources", "").split()
    if kind is EntryKind.ALLOWLIST:
        return fields
    return fields | {"examples": {name: get_examples(form, name) for name in _EXAMPLE_KINDS}}


def get_edited_fields(kind: EntryKind, form: Mapping[str, str], loaded_fields: Json) -> Json:
    """Returns only the edited fields, so that a value that a form cannot represent exactly is preserved."""
    unedited_fields = form_to_fields(kind, fields_to_form(kind, loaded_fields))
    return {name: value for name, value in form_to_fields(kind, form).items() if value != unedited_fields[name]}


def _format_globs(name: str, globs: Sequence[str]) -> str:
    """A character that `_parse_globs` would split at, remove or refuse is written as a class."""
    return "\n".join(
        glob if _split_list(name, glob) == [glob] and not (name == "tools" and " " in glob) else _escape_syntax(glob)
        for glob in globs
    )


def _escape_syntax(glob: str) -> str:
    return "".join(f"[{token}]" if token in tuple(" ;|:\"'") else token for token in tokenize_glob(glob))


def _parse_globs(name: str, text: str) -> list[str]:
    globs = _split_list(name, text)
    if name == "tools" and (spaced := next((glob for glob in globs if " " in tokenize_glob(glob)), None)):
        advice = f"separate tools with commas, or write {_escape_syntax(spaced)} if it is one tool's name"
        raise FieldError((name,), f"{spaced!r} has a space; {advice}")
    return globs


def _split_list(name: str, text: str) -> list[str]:
    """Also accepts YAML's lists and quotes, and other separators where no item can hold them."""
    text = text.strip()
    items = split_globs(text[1:-1] if _BRACKETED_LIST.is_found_in(text.encode(errors="replace")) else text)
    parts = (part.strip() for item in items for part in _split_item(name, item.removeprefix("- ")))
    return [part[1:-1] if len(part) > 2 and part[0] == part[-1] in "\"'" else part for part in parts if part]


def _split_item(name: str, item: str) -> list[str]:
    if name in _PATH_FIELDS:
        return _SEPARATOR_BEFORE_PATH.replace(item.encode(errors="replace"), _mark_path_start).decode().split("\n")
    is_address_list = name == "users" and all("@" in word for word in item.split())
    if name not in _NAME_FIELDS and not is_address_list:
        return [item]
    separators = ";|\t" if name in ("tools", "programs") else ";|\t "
    return "".join("\n" if token in tuple(separators) else token for token in tokenize_glob(item)).split("\n")


def _mark_path_start(match: bytes) -> bytes:
    return b"\n" + path_start if (path_start := match.lstrip(b" \t;|")) != match else match.replace(b":", b"\n")


def get_examples(form: Mapping[str, str], name: str) -> list[str]:
    return [text for key, text in form.items() if key.startswith(f"{name}.") and text]
