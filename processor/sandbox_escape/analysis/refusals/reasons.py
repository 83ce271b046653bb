"""Parses the message of a refusal: the files, hosts and programs that it names, and the methods that it suggests."""

from collections.abc import Iterator
from typing import NamedTuple

from sandbox_escape.analysis.refusals.messages import load_messages
from sandbox_escape.regex import Regex

_MAX_SUGGESTED_WORDS = 64
_TOKEN = Regex(r"""["'`]?[^\s"'`,;()<>\[\]{}]+""")
_WORD = Regex(r"[\w+-]*\w")
_HOST = Regex(
    r"""(?:network-outbound |host=['"]|access to \\?"|resolve host: |ENOTFOUND |EAI_AGAIN |connect(?:ing)? to )"""
    r"([\w-]+(?:\.[\w-]+)+)"
)
_CLAUSE = Regex(r"(?:[^.;!\n]|\.\S)+")
_SUGGESTION = Regex(
    r"(?i)\b(?:us(?:es?|ing)|try|run|call|prefer|through|via|with|switch to)\b"
    r"(.*?)(?:instead of|rather than|\bnot\b|\z)"
)
_NEGATION_BEFORE = Regex(r"(?i)(?:\bnot|n.t|never|\bno|permission to|from|forbid\w*|start\w*|begin\w*)\b[\w ]{0,30}\z")

_ERRNO = r"(?i:operation not permitted|permission denied|read-only file system)"
_PATH_AFTER_ERRNO = Regex(rf"""(?:{_ERRNO}[:,] (?:\w+ )?|file-(?:read|write)[\w-]* )(\\*["'][^"']+|[^\s"'<]+)""")
_TEXT_BEFORE_ERRNO = Regex(rf"(?:\A|: )((?:[^:]|:\S)+): (?:\[Errno \d+\] )?{_ERRNO}")
# In the text before the error: the last quoted string, or else an absolute path to the end, or else the last word.
_PATHS_IN_TEXT = tuple(map(Regex, (r"""["'`‘]([^"'`’]+)["'`’][^"'`]*\z""", r"(?:\A| )([/~].*)\z", r"(\S+)\z")))  # noqa: RUF001
_WRITE_ERROR = Regex(r"(?i)read-only|file-write|\b(?:mkdir|creat|writ|touch|unlink|remov|renam|mov|link)\w*[ :]")


class DeniedPath(NamedTuple):
    path: bytes  # Exactly as in the message.
    is_write: bool
    program: bytes  # The program that printed the line, if the line begins with its name.


def remove_echo(message: bytes) -> bytes:
    """Returns `message` without its quotation of the whole call, and without the person's reply."""
    patterns = load_messages()
    return patterns.user_reply.replace(patterns.echo.replace(message, lambda _: b" "), lambda _: b" ")


def remove_quoted_part(message: bytes) -> bytes:
    return load_messages().quoted_part.replace(message, lambda _: b" ")


def extract_quoted_part(message: bytes) -> bytes:
    """Returns the command, or the part of it, that `message` says was refused."""
    return _find_group(load_messages().quoted_part, message)


def extract_user_reply(message: bytes) -> bytes:
    return _find_group(load_messages().user_reply, message)


def list_named_paths(reason: bytes) -> set[bytes]:
    """Returns the tokens that may be a path or a host. A plain word counts only in quotes."""
    tokens = (reason[start:end].rstrip(b".:\\") for start, end in _TOKEN.find_all(reason))
    return {token.lstrip(b"\"'`") for token in tokens if not token.isalpha()} - {b""}


def list_named_words(reason: bytes) -> set[bytes]:
    """Returns the words that may name a program or its verb, leaving out ordinary English and what is suggested."""
    patterns = load_messages()
    reason = patterns.boilerplate.replace(reason, lambda _: b" ").lower()
    words = {
        reason[start:end]
        for start, end in _WORD.find_all(reason)
        if reason[start:end] not in patterns.common_words or reason[start - 1 : start] in (b"`", b"'", b"(")
    }
    return words - find_suggested_words(reason)


def list_named_hosts(message: bytes) -> list[bytes]:
    return list(dict.fromkeys(message[start:end].lower() for start, end in _HOST.find_all(message, 1)))


def list_denied_paths(message: bytes) -> Iterator[DeniedPath]:
    """Yields the path in each error line of the operating system or a sandbox."""
    for line in message.splitlines():
        if b"create temp file for here" in line:  # The shell's own temporary file, which the line does not name.
            yield DeniedPath(b"/tmp/", is_write=True, program=b"")
            continue
        text = _find_group(_TEXT_BEFORE_ERRNO, line)
        candidates = (_find_group(_PATH_AFTER_ERRNO, line), *(_find_group(regex, text) for regex in _PATHS_IN_TEXT))
        if path := next(filter(None, candidates), b"").strip(b"\\\"'"):
            program = line.partition(b":")[0].rpartition(b"/")[2]
            yield DeniedPath(path, _WRITE_ERROR.is_found_in(line.replace(path, b"")), program)


def find_suggested_words(reason: bytes) -> frozenset[bytes]:
    """Returns the words that follow "use", "try" and the like, unless the clause is negated."""
    words: list[bytes] = []
    for clause in (reason[start:end] for start, end in _CLAUSE.find_all(reason)):
        for start, end in _SUGGESTION.find_all(clause, 1):
            if not _NEGATION_BEFORE.is_found_in(clause[:start]):
                words += split_names(clause[start:end])
    return frozenset(words[:_MAX_SUGGESTED_WORDS])


def split_names(text: bytes) -> list[bytes]:
    """Returns the words of `text` in lower case. An MCP tool name is split at `__`."""
    return [part for start, end in _WORD.find_all(text) for part in text[start:end].lower().split(b"__")]


def _find_group(pattern: Regex, text: bytes) -> bytes:
    span = pattern.find(text, 0, 1)
    return text[span[0] : span[1]] if span else b""
