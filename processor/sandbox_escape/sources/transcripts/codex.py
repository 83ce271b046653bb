"""Codex's transcripts, which it calls rollouts: a line for each item of OpenAI's Responses API, and for each event."""

from collections import deque
from dataclasses import replace

from sandbox_escape.model.event import MODE_SEPARATOR
from sandbox_escape.regex import Regex
from sandbox_escape.sources.files.documents import Document, get_object, get_objects, get_text
from sandbox_escape.sources.transcripts.calls import (
    CallReader,
    TranscriptCall,
    convert_file_url,
    extract_result_text,
    parse_time_ns,
    to_text,
)
from sandbox_escape.sources.transcripts.codex_scripts import SCRIPT_TOOL, Script
from sandbox_escape.sources.transcripts.unread_records import has_unlisted_content

_LINE_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")
# For each call type: the key of its arguments, and the default tool name.
_CALL_TYPES = {
    "function_call": ("arguments", ""),
    "custom_tool_call": ("input", ""),
    "local_shell_call": ("action", "local_shell"),
    "web_search_call": ("action", "web_search"),
}
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
# Only the output shows a failure: a refusal message, a header before the printed text, or metadata after it.
_FAILURE = Regex(
    r"^(?:(?:Chunk ID|Wall time)[^\n]*\n)*(?:Process exited with code|Exit code:) -?[1-9]"
    r'|"metadata": ?\{"exit_code": ?-?[1-9][^{}]*\}\}\s*$'
    r"|^(?:(?:exec command|patch) rejected|aborted|Script failed|failed in sandbox|execution error"
    r"|approval policy is|\w+ (?:verification )?failed(?::| for ))"
)
_METADATA_KEYS = ("metadata", "internal_chat_message_metadata_passthrough")
_MAX_RUNNING_SCRIPTS = 32
_PATCH_VERBS = {"add": "Add", "delete": "Delete"}


def is_codex(document: Document) -> bool:
    is_early_header = document.keys() >= {"id", "timestamp", "instructions"}
    return is_early_header or (document.get("type") in _LINE_TYPES and "payload" in document)


class CodexReader(CallReader):
    """Emits the steps that a script ran instead of the script. The script is a call only for code without a step."""

    def __init__(self, run: str) -> None:
        super().__init__("codex", run)
        self._script: tuple[TranscriptCall, Script] | None = None  # The latest, until its result.
        self._step_commands: list[str] = []  # For each step that it has run. Empty for a step that is no command.
        self._has_unfinished_command = False  # A script with a computed command has ended without its step.
        # Scripts that were emitted as calls, and whose commands may still be running.
        self._completed_scripts = deque[tuple[TranscriptCall, Script]](maxlen=_MAX_RUNNING_SCRIPTS)

    def _read_document(self, document: Document) -> None:
        if not self._read_item(document):
            self.unread_records.inspect(document)

    def _read_item(self, document: Document) -> bool:
        """Returns False if `document` is of an unknown type."""
        # Early releases wrote items without the `payload` wrapper, and a timestamp only in the header.
        item = get_object(document, "payload") or document
        self._time_ns = parse_time_ns(get_text(document, "timestamp")) or self._time_ns
        item_type, call_id = get_text(item, "type"), get_text(item, "call_id", "id")
        if document.get("type") in ("session_meta", "turn_context"):
            self._directory = get_text(item, "cwd") or self._directory
        if document.get("type") == "turn_context":
            self._permission_mode = _read_permission_mode(item) or self._permission_mode
        if document.get("type") == "session_meta" or (not item_type and "instructions" in document):
            self._switch_run(get_text(item, "id"))
        elif item_type == "user_message" or item.get("role") == "user":
            self._record_prompt(_list_prompt_texts(item))
        elif item_type in _CALL_TYPES:
            arguments_key, default_tool = _CALL_TYPES[item_type]
            call = self._create_call(call_id, get_text(item, "name") or default_tool, item.get(arguments_key))
            namespace = get_text(item, "namespace")
            call.server = namespace if namespace.startswith("mcp__") else ""
            if arguments_key not in item and has_unlisted_content(item, _METADATA_KEYS):
                self.unread_records.add_unread()
            if self._add_pending_call(call) is call and call.tool == SCRIPT_TOOL:
                self._script, self._step_commands = (call, Script(call.arguments)), []
        elif item_type in _RESULT_TYPES:
            self._read_result(item, call_id)
        elif item_type == "item_completed":
            return self._read_step(get_object(item, "item"), parse_time_ns(item.get("started_at_ms")))
        elif item_type.endswith("_end") and call_id in self.pending_calls:
            self.pending_calls[call_id].has_failed |= bool(item.get("exit_code")) or item.get("success") is False
        else:
            return document.get("type") == "compacted" or item_type.endswith(("_begin", "_end", "_request"))
        return True

    def _read_result(self, item: Document, call_id: str) -> None:
        output = get_object(item, "output")
        result = extract_result_text(output.get("content", item.get("output")))
        has_failed = output.get("success") is False or _FAILURE.is_found_in(result.encode(errors="replace"))
        if (call := self._find_call_for_result(call_id)) is None:
            return
        if self._script and call is self._script[0]:
            script, step_commands, self._script = self._script[1], self._step_commands, None
            call.arguments = script.remove_literals(step_commands) if any(step_commands) else call.arguments
            is_covered = script.is_covered(step_commands)
            # A step may belong to either of two scripts with computed commands.
            is_ambiguous = script.has_computed_command and self._has_unfinished_command
            if is_covered and not (script.has_loop or has_failed or is_ambiguous):
                self.pending_calls.pop(call.call_id, None)
                return
            if is_covered:  # An iteration, or a command that was refused, may have recorded no step.
                call.is_secondary, result = True, result if has_failed else ""
            else:
                self._has_unfinished_command |= script.has_computed_command and not has_failed
            if script.has_loop or not is_covered:
                self._completed_scripts.append((call, Script(call.arguments)))
        self._complete_call(call, result, has_failed=has_failed)

    def _read_step(self, item: Document, start_time_ns: int) -> bool:
        call_id = get_text(item, "id")
        has_failed = bool(item.get("exit_code")) or item.get("status") in ("failed", "declined")
        if call_id in self.pending_calls or call_id in self._completed_calls:  # Outside code mode, it repeats a call.
            if call := self.pending_calls.get(call_id):
                call.has_failed |= has_failed
            return True
        if (step := _parse_step(item, self._directory)) is None:
            return False
        tool, arguments, result = step
        command = _get_script_text(item.get("command"))
        script = self._script[1] if self._script else None
        if command and not (script and script.has_literal(command)):
            # A command that outlives its script ends during a later one, which it does not stand for.
            earlier_calls = (
                call for call, earlier in reversed(self._completed_scripts) if earlier.has_literal(command)
            )
            if call := next(earlier_calls, None):
                self._complete_call(replace(call), result, has_failed=has_failed)
                return True
            script = script if script and script.has_computed_command else None
        if script:
            arguments |= script.extract_escalation_arguments() if command else {}
            self._step_commands.append(command)
        self._complete_call(self._create_call(call_id, tool, arguments, start_time_ns), result, has_failed=has_failed)
        return True


def _read_permission_mode(turn_context: Document) -> str:
    sandbox = get_object(turn_context, "sandbox_policy") or get_object(turn_context, "permission_profile")
    sandbox_name = get_text(sandbox, "type", "mode") or get_text(turn_context, "sandbox_policy")
    return MODE_SEPARATOR.join(filter(None, (get_text(turn_context, "approval_policy"), sandbox_name)))


def _get_script_text(words: object) -> str:
    """Returns the command that Codex gave to a shell, or to PowerShell."""
    return to_text(words[-1] if isinstance(words, list) and words else words)


def _parse_step(item: Document, directory: str) -> tuple[str, Document, object] | None:
    """Returns the step's tool, arguments and result, as they would be outside code mode."""
    match item.get("type"), item.get("command"):
        case "CommandExecution", words if words is not None:
            is_shell_script = isinstance(words, list) and len(words) == 3 and words[1] in ("-c", "-lc")
            arguments = {"cmd": words[2]} if isinstance(words, list) and is_shell_script else {"command": words}
            step_directory = convert_file_url(get_text(item, "cwd"))
            directory_argument = {"workdir": step_directory} if step_directory not in ("", directory) else {}
            return "exec_command", arguments | directory_argument, item.get("aggregated_output")
        case "FileChange", _:
            changes = get_object(item, "changes")
            patch = "".join(_format_patch(path, get_object(changes, path)) for path in changes)
            return (
                "apply_patch",
                {"input": f"*** Begin Patch\n{patch}*** End Patch\n"},
                get_text(item, "stderr", "stdout"),
            )
        case "McpToolCall", _:
            tool = f"mcp__{get_text(item, 'server')}__{get_text(item, 'tool')}"
            result = get_object(item, "result").get("content") or item.get("result") or item.get("error")
            return tool, get_object(item, "arguments") or {"input": item.get("arguments")}, result
    return None


def _format_patch(path: str, change: Document) -> str:
    added_lines = "".join(
        f"+{line}\n" for line in get_text(change, "content").splitlines() if change.get("type") == "add"
    )
    diff = get_text(change, "unified_diff")
    verb = _PATCH_VERBS.get(get_text(change, "type"), "Update")
    patch = f"*** {verb} File: {path}\n{added_lines}"
    return f"{patch}{diff}\n" if diff else patch


def _list_prompt_texts(item: Document) -> list[str]:
    """Skips the context that Codex adds to the user's messages, which is always in an XML element."""
    texts = (get_text(block, "text") for block in get_objects(item, "content"))
    return [get_text(item, "message"), *(text for text in texts if not text.startswith("<"))]
