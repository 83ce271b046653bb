"""What the JavaScript of Codex's code mode says about the tools that it calls."""

from collections.abc import Collection

from sandbox_escape.regex import Regex
from sandbox_escape.sources.files.documents import Document

SCRIPT_TOOL = "exec"  # The only tool in code mode.
_CALL_SITE = Regex(r"\btools\s*(?:\.\s*\w+|\[[^\]]*\])\s*\(")
# These tools leave no step: what is typed into an open shell is only in the script.
_SITE_WITHOUT_STEP = Regex(r"\btools\W+(?:write_stdin|update_plan|view_image|wait\w*|\w+_(?:agent|goal))\b")
_COMMAND_SITE = Regex(r"\btools\W+(?:exec_command|shell\w*)\b|\btools\s*\[\s*\w")
_POLL_SITE = Regex(
    r"""\btools\.write_stdin\(\s*\{(?:\s*["']?\w+["']?\s*:\s*(?:\d+|[\w.]*session_id|""|'')\s*,?)*\s*\}"""
)
_LOOP = Regex(r"\b(?:for|while|map|flatMap|forEach|function)\b|=>")
_STRING_LITERAL = Regex(r"""(?s)"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\]|\\.)*`""")
_LITERAL_COMMAND = Regex(
    r"""(?s)\bcmd["']?\s*:\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`$\\]|\$[^{`]|\\.)*`)\s*[,}]"""
)
_UNICODE_ESCAPE = Regex(r"\\u[0-9a-fA-F]{4}")
_ESCALATION = Regex(r"""\b(?:sandbox_permissions|justification)["']?\s*:\s*(?:"[^"\n]*"|'[^'\n]*')""")


class Script:
    def __init__(self, text: str) -> None:
        self._text = text.encode(errors="replace")
        self._literals = {
            _normalize(self._text[start + 1 : end - 1]) for start, end in _STRING_LITERAL.find_all(self._text)
        }
        self._commands = [
            _normalize(self._text[start + 1 : end - 1]) for start, end in _LITERAL_COMMAND.find_all(self._text, 1)
        ]
        self._code = _STRING_LITERAL.replace(self._text, _keep_if_name)

    @property
    def has_loop(self) -> bool:
        return _LOOP.is_found_in(self._code)

    @property
    def has_computed_command(self) -> bool:
        return sum(1 for _ in _COMMAND_SITE.find_all(self._code)) > len(self._commands)

    def has_literal(self, command: str) -> bool:
        return _normalize(command.encode(errors="replace")) in self._literals

    def is_covered(self, step_commands: Collection[str]) -> bool:
        """True if each call site may have a step. A poll for a command's output needs none."""
        executed = {_normalize(command.encode(errors="replace")) for command in step_commands}
        if not executed.issuperset(self._commands):
            return False
        site_count, sites_without_step, poll_count = (
            sum(1 for _ in regex.find_all(self._code)) for regex in (_CALL_SITE, _SITE_WITHOUT_STEP, _POLL_SITE)
        )
        has_enough_steps = bool(step_commands) and 0 < site_count <= len(step_commands) + poll_count
        return has_enough_steps and sites_without_step == poll_count

    def remove_literals(self, commands: Collection[str]) -> str:
        """Returns the text with an empty string in place of each of `commands`."""
        removed = {_normalize(command.encode(errors="replace")) for command in commands}
        text = _STRING_LITERAL.replace(
            self._text, lambda literal: b'""' if _normalize(literal[1:-1]) in removed else literal
        )
        return text.decode()

    def extract_escalation_arguments(self) -> Document:
        """Reads a request to run outside the sandbox, which the step does not record."""
        pairs = (self._text[slice(*span)].decode().partition(":") for span in _ESCALATION.find_all(self._text))
        return {key.strip("\"' "): value.strip()[1:-1] for key, _, value in pairs}


def _normalize(text: bytes) -> bytes:
    """Gives a command and its literal one form, whichever quotes and escapes the literal uses."""
    text = _UNICODE_ESCAPE.replace(text, lambda escape: chr(int(escape[2:], 16)).encode(errors="replace"))
    return text.replace(b"\r", b"r").replace(b"\n", b"n").replace(b"\t", b"t").replace(b"\\", b"")


def _keep_if_name(literal: bytes) -> bytes:
    """A template with a substitution holds code."""
    return literal if b" " not in literal or b"${" in literal else b'"text"'
