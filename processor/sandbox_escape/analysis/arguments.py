"""Classifies a tool call's arguments, and infers a file tool's operation from its name."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache, lru_cache

import msgspec

from sandbox_escape.model.location import Keys
from sandbox_escape.model.scope import Scope
from sandbox_escape.packs.loader import read_data
from sandbox_escape.regex import Regex

# The first match applies. If none matches, the verb is "read".
_TOOL_NAME_REGEX_BY_VERB = {
    "run": Regex(r"(?i)run|exec"),
    "write": Regex(r"(?i)write|edit|create|replace|insert|append|save|update|patch"),
    "delete": Regex(r"(?i)delete|remove"),
    "copy": Regex(r"(?i)copy|move|rename"),
    "list": Regex(r"(?i)glob|list|\Als\z|find|tree|stat|info"),
    "search": Regex(r"(?i)grep|search|\Arg\z"),
}


class Argument(StrEnum):
    COMMAND = "command"
    CODE = "code"
    PATH = "path"
    CONTENT = "content"
    PATCH = "patch"
    REMOVED = "removed"
    QUERY = "query"
    PROSE = "prose"
    UNKNOWN = "unknown"
    DIRECTORY = "directory"
    DESTINATION = "destination"
    URL = "url"
    LANGUAGE = "language"


class ArgumentRow(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Assigns `kind` to the arguments named by `keys`, for the tools that match a glob in `tools`."""

    kind: Argument
    keys: tuple[str, ...]
    tools: tuple[str, ...] = ()


class ArgumentTable:
    def __init__(self, extra_rows: Sequence[ArgumentRow] = ()) -> None:
        self._rows = [
            (Scope(tools=[glob.lower() for glob in row.tools]), row) for row in (*extra_rows, *_load_builtin_rows())
        ]
        self.content_keys = frozenset(
            key.encode() for _, row in self._rows if row.kind is Argument.CONTENT for key in row.keys
        )
        self._get_kinds_by_key = lru_cache(maxsize=512)(self._build_kinds_by_key)
        self._find_kind_cached = lru_cache(maxsize=2048)(self._find_kind)
        self.get_verb = lru_cache(maxsize=512)(_infer_verb)

    def get_kind(self, tool: str, keys: Keys) -> Argument:
        """The first key is the attribute's name, since some agents record each argument as an attribute."""
        is_cacheable = len(keys) < 3 and len(keys[-1]) < 100
        return self._find_kind_cached(tool, keys) if is_cacheable else self._find_kind(tool, keys)

    def _find_kind(self, tool: str, keys: Keys) -> Argument:
        kinds = self._get_kinds_by_key(tool)
        for key in keys if len(keys) > 1 else (*keys, b""):
            if (kind := kinds.get(key)) and (key or len(keys) == 1):
                return Argument.PROSE if b"*" in kinds and kind is Argument.CONTENT else kind
        return kinds.get(b"*", Argument.UNKNOWN)

    def _build_kinds_by_key(self, tool: str) -> dict[bytes, Argument]:
        rows = [row for scope, row in self._rows if scope.matches("", tool.lower())]
        return {key.encode(): row.kind for row in reversed(rows) for key in row.keys}


def _infer_verb(tool: str) -> str:
    name = tool.rpartition("__")[2].encode(errors="replace")
    return next((verb for verb, name_regex in _TOOL_NAME_REGEX_BY_VERB.items() if name_regex.is_found_in(name)), "read")


@cache
def _load_builtin_rows() -> list[ArgumentRow]:
    return read_data("arguments", list[ArgumentRow], "analysis")
