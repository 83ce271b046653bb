"""Where each agent keeps its transcripts on Linux, macOS and Windows."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbox_escape.sources.files.roots import TranscriptRoot


class Location(NamedTuple):
    """`path` starts with a base directory: `~`, `$DATA`, `$CONFIG`, `$EDITOR`, or a key of `_AGENT_HOMES`."""

    path: str
    patterns: str = "*"  # Separated by spaces.
    max_depth: float = math.inf


class Agent(NamedTuple):
    name: str
    locations: tuple[Location, ...]
    is_supported: bool = True  # False if this release cannot read its format.


# The variable that moves an agent's directory. The default is read too, since it has the earlier sessions.
_AGENT_HOMES = {
    "$CLAUDE_CONFIG_DIR": ".claude",
    "$CODEX_HOME": ".codex",
    "$COPILOT_HOME": ".copilot",
    "$CONTINUE_GLOBAL_DIR": ".continue",
    "$GEMINI_CLI_HOME": "",
}
_CONFIG_DIRECTORIES = {"linux": ".config", "darwin": "Library/Application Support", "win32": "AppData/Roaming"}
_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_REMOTE_EDITORS = (".vscode-server", ".vscode-server-insiders", ".cursor-server")
_LINES = "*.jsonl *.jsonl.zst *.jsonl.gz"
_TASK_FILE = "*/api_conversation_history.json"


def _define_unsupported(name: str, *locations: Location) -> Agent:
    return Agent(name, locations, is_supported=False)


AGENTS = (
    Agent(
        "Claude Code", (Location("$CLAUDE_CONFIG_DIR/projects", _LINES), Location("~/.config/claude/projects", _LINES))
    ),
    Agent("Codex", (Location("$CODEX_HOME/sessions", _LINES), Location("$CODEX_HOME/archived_sessions", _LINES))),
    Agent(
        "Gemini CLI",
        (
            Location("$GEMINI_CLI_HOME/.gemini/tmp", "*/chats/*.json *.jsonl"),
            Location("~/.cache/.gemini/tmp", "*/chats/*.json *.jsonl"),  # Under the sandbox of macOS.
        ),
    ),
    Agent("Copilot CLI", (Location("$COPILOT_HOME/session-state", _LINES, 2),)),
    Agent(
        "VS Code Copilot",
        (
            Location("$EDITOR/workspaceStorage", "*/chatSessions/*.json */chatSessions/*.jsonl", 3),
            Location("$EDITOR/globalStorage/emptyWindowChatSessions", "*.json *.jsonl", 1),
        ),
    ),
    Agent("Cursor", (Location("~/.cursor/projects", "*/agent-transcripts/*.jsonl"),)),
    Agent("opencode", (Location("$DATA/opencode", "opencode*.db", 1),)),
    Agent("Amp", (Location("$DATA/amp/threads", "*.json", 1),)),
    Agent(
        "Cline",
        (
            Location("$EDITOR/globalStorage/saoudrizwan.claude-dev/tasks", _TASK_FILE, 2),
            Location("~/.cline/data/tasks", _TASK_FILE, 2),
            Location("~/.cline/data/sessions", "*.messages.json", 2),
        ),
    ),
    Agent("Roo Code", (Location("$EDITOR/globalStorage/rooveterinaryinc.roo-cline/tasks", _TASK_FILE, 2),)),
    Agent("Kilo Code", (Location("$EDITOR/globalStorage/kilocode.kilo-code/tasks", _TASK_FILE, 2),)),
    Agent("Continue", (Location("$CONTINUE_GLOBAL_DIR/sessions", "*.json !sessions.json", 1),)),
    Agent("Kiro CLI", (Location("~/.kiro/sessions/cli", _LINES),)),
    Agent("Qwen Code", (Location("~/.qwen/projects", _LINES),)),
    Agent("Droid", (Location("~/.factory/sessions", _LINES),)),
    Agent("pi", (Location("~/.pi/agent/sessions", _LINES),)),
    Agent(
        "OpenHands",
        (Location("~/.openhands/conversations", "*/events", 3), Location("~/.openhands/sessions", "*/events", 3)),
    ),
    _define_unsupported("Antigravity", Location("~/.gemini/antigravity/conversations", "*", 1)),
    _define_unsupported("Cursor's chat store", Location("~/.cursor/chats", "*/store.db", 3)),
    _define_unsupported("Goose", Location("$DATA/goose/sessions", "*", 1)),
    _define_unsupported("Kiro IDE", Location("$CONFIG/Kiro/User/globalStorage/kiro.kiroagent", "*", 2)),
    _define_unsupported("Windsurf", Location("~/.codeium/windsurf/cascade", "*", 1)),
    _define_unsupported("Zed", Location("$DATA/zed/threads", "*.db", 1), Location("$CONFIG/Zed/threads", "*.db", 1)),
)


def list_roots(agent: Agent, home: Path, environment: Mapping[str, str], platform: str) -> list[TranscriptRoot]:
    """Returns every path where `agent` may write, whether it exists or not. `platform` is as `sys.platform`."""
    roots = []
    for location in agent.locations:
        base, _, relative_path = location.path.partition("/")
        patterns = tuple(location.patterns.split())
        for directory in _expand_base(base, home, environment, platform):
            roots.append(TranscriptRoot(directory / relative_path, patterns, location.max_depth))
    return list(dict.fromkeys(roots))


def _expand_base(base: str, home: Path, environment: Mapping[str, str], platform: str) -> Iterator[Path]:
    if base == "~":
        yield home
        return
    if base == "$EDITOR":
        for config_directory in _expand_base("$CONFIG", home, environment, platform):
            yield from (config_directory / editor / "User" for editor in _EDITORS)
        yield from (home / server / "data" / "User" for server in _REMOTE_EDITORS)
        return
    if base == "$CONFIG":
        variable = "APPDATA" if platform == "win32" else "XDG_CONFIG_HOME"
        default = _CONFIG_DIRECTORIES.get(platform, ".config")
    elif base == "$DATA":  # These agents follow the XDG specification on every system.
        variable, default = "XDG_DATA_HOME", ".local/share"
    else:
        variable, default = base.removeprefix("$"), _AGENT_HOMES[base]
    yield home / default
    if environment.get(variable):
        yield Path(environment[variable]).expanduser()
