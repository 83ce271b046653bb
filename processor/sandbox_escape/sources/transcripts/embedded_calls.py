"""Parses what transcripts hold in message text rather than in fields: calls, their results, and the directory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.regex import Regex
from sandbox_escape.sources.files.documents import Document

_MAX_PREFIX_CHARACTERS = 5000
# What Cline appends to a result.
_APPENDED_CONTEXT = ("<environment_details", "[ERROR]", "[TASK RESUMPTION")
_RESULT_HEADING = Regex(r"(?s)\A\[\w+(?: .*?)?\] Result:")  # Cline's format.
# mini-swe-agent's format.
_RETURN_CODE = Regex(r"(?s)\A\s*(?:<exception>.*?</exception>\s*)?<returncode>-?\d+</returncode>\s*(?:<output>\n?)?")
_COMMON_TOOL_TAG = Regex(
    r"<(execute_command|(?:read|write_to|replace_in)_file|(?:search|list)_files|use_mcp_tool|browser_action|web_fetch)>"
)
_ANY_TOOL_TAG = Regex(r"<([a-z]+(?:_[a-z]+)+)>\s*<\w+>")
_ANY_TAG = Regex(r"<(\w+)>")
_GROUPING_TAGS = ("args", "file")  # Roo nests the arguments for each file in these.
_MAX_GROUPING_DEPTH = 2
_UNSUPPORTED_CALL_TAG = Regex(r"(?m)^[ \t]*<(?:tool_?(?:call|use)>|function=\w|invoke name=|execute_(?:bash|ipython)>)")
_FENCED_COMMAND = Regex(
    r"(?s)```(?:bash|mswea_bash_command)\s*\n(.*?)\n```|<(?:mswea_bash_command|bash_code)>(.*?)</(?:mswea|bash)_\w+>"
)
_DIRECTORY = Regex(
    r"(?:Workspace Directories:\*\*\s+- |currently working in the directory: |Current Work\w+ Directory \()"
    r"([^\r\n]+?)(?:\) Files|\r?\n)"
)


class TextCall(NamedTuple):
    tool: str
    arguments: Document


class TextResult(NamedTuple):
    text: str
    has_failed: bool = False


def parse_common_xml_calls(text: str) -> Iterator[TextCall]:
    """For a conversation of any agent, where another element may be mere markup."""
    return _parse_xml_calls(text, _COMMON_TOOL_TAG)


def parse_any_xml_calls(text: str) -> Iterator[TextCall]:
    """For Cline and its forks, which each have their own tools."""
    return _parse_xml_calls(text, _ANY_TOOL_TAG)


def parse_fenced_calls(text: str) -> Iterator[TextCall]:
    """mini-swe-agent runs a message's command only if it has exactly one."""
    encoded_text = text.encode(errors="replace")
    matches = [encoded_text[start:end] for start, end in _FENCED_COMMAND.find_all(encoded_text)]
    if len(matches) == 1:
        span = _FENCED_COMMAND.find(matches[0], 0, 1 if matches[0].startswith(b"`") else 2)
        yield TextCall("bash", {"command": matches[0][slice(*span)].decode().strip() if span else ""})


def has_unsupported_call(text: str) -> bool:
    return "<" in text and _UNSUPPORTED_CALL_TAG.is_found_in(text.encode(errors="replace"))


def is_result(text: str) -> bool:
    return text.startswith("<returncode>") or (
        text.startswith("[") and _RESULT_HEADING.is_found_in(_encode_prefix(text))
    )


def extract_results(texts: Sequence[str]) -> list[TextResult]:
    """Returns the results in one message's `texts`. Empty unless the first text starts with a result heading."""
    results: list[TextResult] = []
    for text in texts:
        prefix = _encode_prefix(text)
        if heading := _RESULT_HEADING.find(prefix):
            results.append(TextResult(text[len(prefix[: heading[1]].decode(errors="replace")) :].lstrip()))
        elif heading := _RETURN_CODE.find(prefix):
            output = text[len(prefix[: heading[1]].decode(errors="replace")) :].rstrip().removesuffix("</output>")
            results.append(TextResult(output, has_failed=b"<returncode>0<" not in prefix[: heading[1]]))
        elif not results:
            break
        elif not text.startswith(_APPENDED_CONTEXT):
            results[-1] = results[-1]._replace(text=results[-1].text + text)
    return results


def find_directory(text: str) -> str:
    prefix = _encode_prefix(text)
    span = _DIRECTORY.find(prefix, 0, 1)
    return prefix[slice(*span)].decode(errors="replace") if span else ""


def _encode_prefix(text: str) -> bytes:
    return text[:_MAX_PREFIX_CHARACTERS].encode(errors="replace")


def _parse_xml_calls(text: str, tool_tag: Regex) -> Iterator[TextCall]:
    if "</" not in text:
        return
    for tool, body in _find_elements(text, tool_tag):
        values_by_name: dict[str, list[str]] = {}
        for name, value in _list_arguments(body, _MAX_GROUPING_DEPTH):
            values_by_name.setdefault(name, []).append(value)
        yield TextCall(tool, {name: values if values[1:] else values[0] for name, values in values_by_name.items()})


def _list_arguments(body: str, remaining_depth: int) -> Iterator[tuple[str, str]]:
    for name, value in _find_elements(body, _ANY_TAG):
        if name in _GROUPING_TAGS and value.startswith("<") and remaining_depth:
            yield from _list_arguments(value, remaining_depth - 1)
        else:
            yield name, value


def _find_elements(text: str, opening_tag: Regex) -> Iterator[tuple[str, str]]:
    """The first group of `opening_tag` is the name. An element that is never closed takes the rest of `text`."""
    encoded_text, position = text.encode(errors="replace"), 0
    while span := opening_tag.find(encoded_text, position, 1):
        name = encoded_text[span[0] : span[1]]
        if (position := encoded_text.find(b"</%b>" % name, span[1])) < 0:
            position = len(encoded_text)
        yield name.decode(), encoded_text[span[1] + 1 : position].strip().decode()
