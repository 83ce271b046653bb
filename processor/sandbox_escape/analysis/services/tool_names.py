"""Finds an MCP call's server and tool, however the agent spells or wraps them."""

from functools import lru_cache
from typing import NamedTuple

from sandbox_escape.analysis.argument_flattening import FlattenedArgument
from sandbox_escape.analysis.services.names import MAX_NAME_BYTES, normalize_key, split_name
from sandbox_escape.analysis.services.table import Service, get_service_table, get_vocabulary
from sandbox_escape.model.budget import Budget
from sandbox_escape.regex import Regex

_MAX_WRAPPERS = 4
# The groups are the server and the tool. The first pattern that matches applies.
_SPELLINGS = [
    Regex(pattern)
    for pattern in (
        r"\A(?:mcp__)?codex_apps__([a-z\d]+)_+(.+)",  # Codex's connectors
        r"\A(?:mcp__)?(.+)__(.+)",  # Claude Code, Codex, Cline
        r"\A(.+)0mcp0(.+)",  # Cline 3
        r"\A(?i:mcp):()(.+)",  # Cursor
        r"\A(?:mcp[._/])?(.+)[./:]([^./:]+)\z",  # Frameworks
        r"\Amcp[_-]([^_]+)_(.+)",  # Gemini CLI, VS Code
        r"\A([a-z\d-]+)-([a-zA-Z\d]+_.+)",  # Copilot CLI, Cursor's CLI
    )
]
_CONNECTOR_PREFIX = Regex(r"\A(?:mcp__)?(?:plugin_[^_]+_|claude_ai_|codex_apps__|user-|plugin-)?")


class ToolName(NamedTuple):
    server: bytes  # Empty if the call does not name one.
    name: bytes
    service: Service | None  # None for one of the agent's own tools.


@lru_cache(maxsize=1024)
def identify_tool(tool: str, stated_server: str = "") -> ToolName:
    """`stated_server` is from an attribute of its own, if the record has one."""
    name = tool.encode(errors="replace")[:MAX_NAME_BYTES]
    server = stated_server.encode(errors="replace")[:MAX_NAME_BYTES]
    name = name.removeprefix(server + b"-").removeprefix(b"mcp_%b_" % server) if server else name
    for spelling in _SPELLINGS:
        if (server_span := spelling.find(name, 0, 1)) and (name_span := spelling.find(name, 0, 2)):
            server, name = server or name[slice(*server_span)], name[slice(*name_span)]
            break
    server = server[_CONNECTOR_PREFIX.get_match_end(server, 0) or 0 :]
    table, words = get_service_table(), split_name(name)
    named_services = (table.by_server.get(word) for word in split_name(server) or words[:1])
    services = sorted(filter(None, named_services), key=lambda service: service.is_suite)
    if services and not services[0].is_suite and (server or len(words) > 1):
        return ToolName(server, name, services[0])
    if not server and get_vocabulary().builtin_tools.is_found_in(name):
        return ToolName(b"", name, None)
    service = table.by_tool.find_service(b" ".join(words)) or next(iter(services), table.unlisted)
    return ToolName(server, name, service)


def unwrap_call(tool: str, arguments: list[FlattenedArgument], budget: Budget) -> tuple[str, list[FlattenedArgument]]:
    """If `tool` only calls the tool that `arguments` name, returns that as `mcp__SERVER__TOOL`, with its arguments."""
    for _ in range(_MAX_WRAPPERS):
        if not (_is_wrapper(tool) and (inner_call := _unwrap_once(tool, arguments))):
            return tool, arguments
        tool, arguments = inner_call
    budget.mark_exhausted()
    return tool, arguments


def _unwrap_once(tool: str, arguments: list[FlattenedArgument]) -> tuple[str, list[FlattenedArgument]] | None:
    wrapper_keys = get_vocabulary().wrapper_keys
    names: dict[str, str] = {}
    inner_arguments: list[FlattenedArgument] = []
    for keys, values in arguments:
        part = wrapper_keys.get(normalize_key(keys[1])) if len(keys) > 1 else None
        if part in ("server", "tool") and len(keys) == 2 and part not in names:
            names[part] = values[0].text[:MAX_NAME_BYTES].decode(errors="replace")
        else:
            inner_arguments.append(((keys[0], *keys[2:]) if part == "arguments" and len(keys) > 2 else keys, values))
    if "tool" not in names:
        return None
    server = names.get("server") or identify_tool(tool).server.decode(errors="replace") or "mcp"
    return f"mcp__{server}__{names['tool']}", inner_arguments


@lru_cache(maxsize=1024)
def _is_wrapper(tool: str) -> bool:
    return get_vocabulary().wrapper_tools.is_found_in(tool.encode(errors="replace"))
