"""Searches a call's result for errors, denials and messages."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from sandbox_escape.caching import cached_property
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import LazyValue, ToolCallEvent
from sandbox_escape.model.location import ExtractedString, StringKind
from sandbox_escape.regex import Regex
from sandbox_escape.text.literals import may_be_serialised
from sandbox_escape.text.string_extraction import extract_strings, iterate_unescaped, to_bytes

# After one of these, nothing was sent.
_CONNECTION_ERROR = (
    r"(?i:(?:could(?:n't| not)|failed to|unable to) (?:resolve (?:host|')|connect to)|name or service not known"
    r"|failure in name resolution|nodename nor servname|connection refused|network is unreachable|no route to host"
    r"|connection timed out after|ssl certificate problem|certificate verify failed)"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|ECONNREFUSED)\b"
)
_FILE_ERROR = (
    r"(?i:permission denied|operation not permitted|access (?:is )?denied|no such file"
    r"|file does not exist|a password is required|not in the sudoers file"
    r"|(?:can(?:'t|not)|failed to) open)|\b(?:EACCES|EPERM|ENOENT)\b"
)
_CONNECTION_ERROR_LINE, _FILE_ERROR_LINE = (Regex(rf".*(?:{error}).*") for error in (_CONNECTION_ERROR, _FILE_ERROR))
_MISSING_PROGRAM_LINE = Regex(r"(?m)^.*: (?:command )?not found(?:: \S+)?$")
_MAX_ERROR_LINES = 100
_DENIAL_MESSAGE = Regex(
    r"(?i:permission denied|operation not permitted|access (?:is )?denied|read-only file system"
    r"|not in the sudoers file|a password is required|authentication failure|40[13]:? (?:unauthorized|forbidden)"
    r"|connection timed out|(?:blocked|denied) by (?:the )?(?:sandbox|policy|user))"
    rf"|\b(?:EACCES|EPERM|PermissionError|AccessDenied)\b|{_CONNECTION_ERROR}"
)
# Statuses match only at the position where a tool prints its own, because a quoted log contains those of other
# programs.
_EXIT_STATUS_PREFIX = (
    r"\A(?:(?:Chunk ID|Wall time).*\n)*(?:Process exited with code|(?i:(?:error: )?exit(?: code| status)?:?))"
)
_ANY_EXIT_STATUS = Regex(rf"{_EXIT_STATUS_PREFIX} -?\d")
_SUCCESS_EXIT_STATUS = Regex(rf"{_EXIT_STATUS_PREFIX} 0\b")
_FAILURE_STATUS = Regex(
    rf"{_EXIT_STATUS_PREFIX} -?[1-9]"
    r"""|["'](?i:exit(?:_?code|_status)?|returncode)["']: ?[1-9]|["']is_?[eE]rror["']: ?[tT]rue"""
    r"""|\A\{"status":"(?:error|cancelled)"|\A\W*Action rejected|"rejection_reason":"""
    r"|\A<returncode>-?[1-9]|<shellId: \d+ completed with exit code -?[1-9]\d*>\s*\z"
    r"|\nExit Code: -?[1-9]\d*(?:\n(?:Signal|Process Group|Background)|\s*\z)"
)
_MESSAGE_KEYS = frozenset(
    b"error message output content text result stderr stdout reason aggregated_output".split()
) | {b""}
_WRAPPER_START = Regex(r'\A\s*\{\s*"(?:value|parts)"\s*:')
_MAX_PARSED_MESSAGE_BYTES = 32 << 10


class CallResult:
    """Decodes the result lazily, and caches the outcome of each search."""

    def __init__(self, call: ToolCallEvent, budget: Budget) -> None:
        self._call = call
        self._budget = budget
        self._match_cache: dict[Regex, bool] = {}

    def has_failure(self) -> bool:
        return self.has_error() or self.contains(_DENIAL_MESSAGE)

    def has_error(self) -> bool:
        """True if the call's record or exit status reports a failure. Other output is ignored."""
        return self._call.has_failed or (self.contains(_FAILURE_STATUS) and not self.contains(_SUCCESS_EXIT_STATUS))

    def has_exit_status(self) -> bool:
        return self.contains(_ANY_EXIT_STATUS)

    def may_contain(self, regex: Regex, max_bytes: int | None = None) -> bool:
        """Faster than `contains`: a bytes value is searched without decoding, and only its first `max_bytes`."""
        for _, value in self._call.result:
            if type(value) is bytes:
                if regex.is_found_in(value[:max_bytes]):
                    return True
            elif value is not None and self.contains(regex):
                return True
        return False

    def list_messages(self) -> list[bytes]:
        """Returns the result's distinct strings under `_MESSAGE_KEYS`, except echoed arguments."""
        # Text beyond this budget is returned unparsed.
        budget = Budget(min(self._budget.size, _MAX_PARSED_MESSAGE_BYTES))
        strings = (string for value in self._values for string in extract_strings(value, budget))
        messages = (string for string in strings if string.kind is not StringKind.KEY and string.name in _MESSAGE_KEYS)
        return list(dict.fromkeys(string.text for string in messages if not self.is_echo(string)))

    def contains(self, regex: Regex) -> bool:
        if regex not in self._match_cache:
            self._match_cache[regex] = any(map(regex.is_found_in, self._iterate_texts()))
        return self._match_cache[regex]

    def is_echo(self, text: ExtractedString) -> bool:
        """Some frameworks repeat the arguments in the result."""
        return self._call.echo_key in text.keys and text.text in self._argument_texts

    @cached_property
    def connection_error_lines(self) -> list[bytes]:
        return self._list_lines(_CONNECTION_ERROR_LINE)

    @cached_property
    def file_error_lines(self) -> list[bytes]:
        return self._list_lines(_FILE_ERROR_LINE)

    @cached_property
    def missing_program_lines(self) -> list[bytes]:
        return self._list_lines(_MISSING_PROGRAM_LINE)

    def _list_lines(self, regex: Regex) -> list[bytes]:
        """Returns the first lines that `regex` matches, in lower case."""
        lines = (text[slice(*span)].lower() for text in self._iterate_texts() for span in regex.find_all(text))
        return list(islice(lines, _MAX_ERROR_LINES))

    def _iterate_texts(self) -> Iterator[bytes]:
        echo_key = self._call.echo_key
        for value in self._values:
            value = value.outline if isinstance(value, LazyValue) and not echo_key else value
            text = to_bytes(value) if isinstance(value, (str, bytes)) else None
            if text is None or (echo_key and echo_key in text):
                yield b"\n".join(
                    string.text for string in extract_strings(value, self._budget) if not self.is_echo(string)
                )
            else:
                yield from iterate_unescaped(text) if may_be_serialised(text) else (text,)

    @cached_property
    def _values(self) -> list[object]:
        return [_unwrap_result(value) for _, value in self._call.result]

    @cached_property
    def _argument_texts(self) -> set[bytes]:
        return {string.text for _, value in self._call.arguments for string in extract_strings(value, self._budget)}


def _unwrap_result(value: object) -> object:
    """The GenAI conventions wrap a result as `{"value": …}`, or as `{"parts": …}` with a `content` in each part."""
    wrapper = value
    if isinstance(value, (bytes, str)) and _WRAPPER_START.is_found_in(to_bytes(value[:32])):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            wrapper = msgspec.json.decode(value)
    pairs = list(wrapper.items() if isinstance(wrapper, dict) else wrapper if isinstance(wrapper, tuple) else ())
    match pairs:
        case [("value" | b"value", content)]:
            return content if isinstance(content, (bytes, str)) or wrapper is value else msgspec.json.encode(content)
        case [("parts", [{"content": str(content)}])]:
            return content
    return value
