"""Parses YAML or JSON text to plain data, and finds the line number of a value.

Scalars stay strings, so that `pattern: 0777` and `tools: [on]` are not converted to a number and a boolean.
"""

import json
from typing import NamedTuple

import yaml

from sandbox_escape.regex import Regex
from sandbox_escape.rules.errors import Path
from sandbox_escape.unicode import detect_encoding

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MAX_DEPTH = 13
_NULL_LITERALS = ("", "~", "null", "Null", "NULL")
_HINTS_BY_MARKER = {
    "unknown escape": "put patterns in single quotes",
    "\xa0": "there is a non-breaking space here",
    "\t": "indent with spaces, not tabs",
    "```": "remove the Markdown fence",
    "undefined alias": "put a glob in quotes",
    "scanning an alias": "put a glob that begins with * in quotes",
    "any token": "put the value in single quotes",
}
_SURROGATE_PAIR = Regex(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w")
# Quoted strings and YAML comments are matched too, in order to skip their content.
_JSON_COMMENT = Regex(r"""(?s)"(?:[^"\\]|\\.)*"|'[^']*'|#[^\n]*|(?:\w|: ?)/+\*?|//[^\n]*|/\*.*?\*/""")
_JSON_START = Regex(r'(?s)^(?:\s|//[^\n]*\n|/\*.*?\*/)*\{(?:\s|//[^\n]*\n|/\*.*?\*/)*["}]')


class DocumentError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Document(NamedTuple):
    data: object = None
    root: yaml.Node | None = None

    def get_line_number(self, path: Path) -> int:
        """Returns the line number of the value at `path`, or else of its nearest ancestor."""
        node, line = self.root, 1
        for key in path:
            children: dict[str | int, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {name.value.lower(): (name, value) for name, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {index: (item, item) for index, item in enumerate(node.value)}
            if key not in children:
                break
            start, node = children[key]
            line = _get_line(start)
        return line


def read_documents(content: bytes) -> list[Document]:
    text = _decode_content(content)
    _reject_json_comments(text.encode())
    try:
        _check_depth(text)
        return [Document(_convert_node(root, {}), root) for root in yaml.compose_all(text, _LOADER)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        error_context = " ".join((str(error.problem), str(error.context), *text.split("\n")[max(line - 2, 0) : line]))
        hint = next((f"; {hint}" for marker, hint in _HINTS_BY_MARKER.items() if marker in error_context), "")
        raise DocumentError(line, f"not valid YAML or JSON: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise DocumentError(1, f"not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def _decode_content(content: bytes) -> str:
    encoding = detect_encoding(content)
    try:
        text = content.decode(encoding, "strict" if encoding.startswith("utf-8") else "replace").rstrip("\x1a")
    except UnicodeDecodeError as error:
        raise DocumentError(content.count(b"\n", 0, error.start) + 1, "not UTF-8; save the file as UTF-8") from None
    is_json = text.lstrip().startswith("{")
    return _SURROGATE_PAIR.replace(text.encode(), _decode_surrogate_pair).decode() if is_json else text


def _reject_json_comments(content: bytes) -> None:
    """The YAML parser would read a JSON comment as part of a key or a value, and report a misleading error."""
    position = 0
    is_json = _JSON_START.is_found_in(content)
    while is_json and (match_range := _JSON_COMMENT.find(content, position)):
        start, position = match_range
        if content.startswith((b"//", b"/*"), start):
            message = "JSON has no comments; remove this one, or start it with # as in YAML"
            raise DocumentError(content.count(b"\n", 0, start) + 1, message)


def _decode_surrogate_pair(escape: bytes) -> bytes:
    """JSON escapes an emoji as a surrogate pair, which YAML does not allow."""
    return escape if escape == b"\\\\" else str(json.loads(b'"%b"' % escape)).encode()


def _check_depth(text: str) -> None:
    """libyaml composes recursively, so deep nesting would overflow the stack."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise DocumentError(_get_line(event), "nested too deeply to be a rules file")


def _convert_node(node: yaml.Node, converted: dict[yaml.Node, object]) -> object:
    """An alias is the same node as its anchor, and `converted` makes it the same object."""
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value in _NULL_LITERALS else node.value
    if node not in converted:
        converted[node] = None
        is_mapping = isinstance(node, yaml.MappingNode)
        converted[node] = (
            _convert_mapping(node, converted) if is_mapping else [_convert_node(item, converted) for item in node.value]
        )
    if converted[node] is None:
        raise DocumentError(_get_line(node), "an alias refers to a value that contains it")
    return converted[node]


def _convert_mapping(node: yaml.Node, converted: dict[yaml.Node, object]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise DocumentError(_get_line(key), "a key must be plain text; put the value in quotes")
        if key.value in mapping:
            raise DocumentError(_get_line(key), f"{key.value} appears twice, and one would be ignored")
        mapping[key.value] = _convert_node(value, converted)
    merged = mapping.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        if not isinstance(base, dict):
            raise DocumentError(_get_line(node), "<< takes a mapping")
        mapping = base | mapping
    return mapping


def _get_line(element: yaml.Node | yaml.Event) -> int:
    return element.start_mark.line + 1 if element.start_mark else 1
