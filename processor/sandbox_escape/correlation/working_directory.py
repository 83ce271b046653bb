"""A run's workspace, and the directory that its persistent shell is in."""

import msgspec
from msgspec.structs import replace

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.call_result import CallResult
from sandbox_escape.analysis.tool_call_parser import ToolCallParser
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.definitions import Definitions
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.redaction.keyed_hash import hash_value
from sandbox_escape.regex import Regex

_MAX_PATH_BYTES = 1024
# The other tools start a new shell for each call.
_PERSISTENT_SHELL_TOOLS = frozenset(
    ["Bash", "PowerShell", "bash", "terminal", "execute_bash", "run_in_terminal", "run_terminal_cmd"]
)
_RESET_MESSAGE = Regex("Shell cwd was reset")


class WorkingDirectoryState(msgspec.Struct, frozen=True, array_like=True):
    workspace: bytes | None = None  # None until a call states a directory, and empty if that is not a workspace.
    shell_tool: str = ""
    shell_directory: bytes = b""  # After the last `cd` in that tool's shell.
    previous_directory: bytes = b""
    changed_by: int | None = None  # A hash of the call with that `cd`.
    stale_directory: bytes = b""  # What records still state as the directory, although a lone `cd` has left it.

    def analyze_call(
        self, parser: ToolCallParser, event: ToolCallEvent, budget: Budget, definitions: Definitions
    ) -> CallAnalysis:
        """Parses `event` into actions, with its paths resolved in the directory that it ran in."""
        stated = _get_stated_directory(event)
        workspace = paths.to_workspace(stated) if self.workspace is None and stated else self.workspace
        if self.changed_by is None or event.tool != self.shell_tool or stated not in (b"", self.stale_directory):
            return parser.parse_call(event, budget, stated, workspace, definitions)
        analysis = parser.parse_call(event, budget, self.shell_directory, workspace, definitions)
        if self.changed_by == _hash_call(event, analysis):  # It is another record of the call with the `cd`.
            return parser.parse_call(event, budget, self.previous_directory or stated, workspace, definitions)
        return analysis

    def advance_past(self, event: ToolCallEvent, analysis: CallAnalysis) -> "WorkingDirectoryState":
        """Returns the state after the call."""
        stated, state = _get_stated_directory(event), self
        if self.workspace is None and (stated or analysis.declared_directory):
            state = replace(state, workspace=analysis.workspace[:_MAX_PATH_BYTES])
        final_directory = analysis.final_directory
        if final_directory is None or analysis.declared_directory or event.tool not in _PERSISTENT_SHELL_TOOLS:
            is_updated = (
                self.stale_directory and stated != self.stale_directory and (stated or analysis.declared_directory)
            )
            return replace(state, stale_directory=b"") if is_updated else state
        call_hash = _hash_call(event, analysis)
        if call_hash == self.changed_by and stated in (b"", self.stale_directory):
            return state
        is_lone_cd = stated == self.stale_directory or all(action.program == b"cd" for action in analysis.actions)
        is_reverted = event.has_failed or CallResult(event, Budget(0)).contains(_RESET_MESSAGE)
        return WorkingDirectoryState(
            workspace=state.workspace,
            shell_tool=event.tool,
            shell_directory=final_directory[-_MAX_PATH_BYTES:],
            previous_directory=self.shell_directory,
            changed_by=call_hash,
            stale_directory=stated if is_lone_cd and not is_reverted else b"",
        )


def _get_stated_directory(event: ToolCallEvent) -> bytes:
    return paths.resolve_path(event.directory.encode(errors="replace"), b"") if event.directory else b""


def _hash_call(event: ToolCallEvent, analysis: CallAnalysis) -> int:
    return hash_value(b"%b\0%b" % (event.call_id.encode(errors="replace"), analysis.command))
