"""Fingerprints that tell one call from all others, for an allow entry's `call`.

Allow entries store them, so a change to what is hashed makes stored entries stop matching. A fingerprint's length
gives its version: version 1 hashed only the text arguments.
"""

from collections.abc import Iterator
from hashlib import sha256

from sandbox_escape.analysis.argument_flattening import list_scalars
from sandbox_escape.analysis.arguments import Argument, ArgumentTable
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.caching import cached_property
from sandbox_escape.model.action import SourceText, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.finding import FINGERPRINT_LENGTH
from sandbox_escape.model.location import Keys
from sandbox_escape.redaction.redact import MASK, find_secrets, mask_secrets
from sandbox_escape.regex import Regex

VERSION_1_LENGTH = 24
# Only such a secret is left out. Anything wider could be a command, a path or an address.
_PLAIN_SECRET = Regex(r"""["']?(?:\w+ )?(?:[\w.+=@%:,!#~-]+|[A-Za-z0-9+][A-Za-z0-9+/=]{19,})["']?""")
# Redaction also masks what names a secret, as in `--secret=prod-db`, and that is a target.
_NAME_OF_A_SECRET = Regex(r"""(?i:secret|token|key)\w*[\s=:"']+[a-z]+(?:[-._][a-z0-9]{1,12})*["']?\z""")
_SWITCH = Regex(r"""["']?(?i:true|false|yes|no|on|off|none|null|(?:en|dis)abled|required|optional|\d)["',]*""")
_TRUNCATION_MARK = Regex(r"(?:…|\.\.\.) ?\[[\w ]{1,30}\]\z")  # As Claude Code marks a copy.
_IGNORED_SCALARS = Regex(
    r"(?i)timeout|wait|yield|background|blocking|max_output|\A(?:limit|offset|login|tty|session_id)\z"
)
_EXECUTED = (Argument.COMMAND, Argument.CODE)
# One of Gemini CLI's records wraps the arguments in a request, whose other values are new in each call.
_ENVELOPE_KEYS = frozenset([b"callId", b"prompt_id", b"args"])
_MAX_PREFIX_BYTES = 40
# A larger call cannot be guessed from what a finding shows, so it is hashed as it is.
_MAX_REDACTED_BYTES, _MAX_REDACTED_VALUES = 4096, 100


def hash_parts(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:FINGERPRINT_LENGTH]


class Fingerprint:
    """A secret that its name or a program's flag identifies is left out, so the fingerprint cannot confirm a guess."""

    def __init__(
        self, call: ToolCallEvent, reading: CallAnalysis, table: ArgumentTable, file_digests: list[bytes]
    ) -> None:
        self._file_digests = file_digests
        self._tool = call.tool
        self._reading = reading
        # Padding must not hide the rest.
        self._unread = b"" if reading.has_all_arguments else repr(call.arguments).encode(errors="replace")
        self._arguments = [
            (argument, table.get_kind(call.tool, (argument.attribute.encode(), *argument.keys)))
            for argument in reading.arguments
        ]
        commands = (argument.text.strip() for argument, kind in self._arguments if kind in _EXECUTED)
        self._command = max(commands, key=len, default=b"")

    @cached_property
    def text(self) -> str:
        """Of the tool, its normalized arguments, what they resolve to, and the files that its run wrote for it."""
        arguments = sorted(dict.fromkeys(self._list_arguments()), key=lambda argument: argument[0])
        normalized = [(keys, self._remove_secrets(text, keys[-1] if keys else b"")) for keys, text in arguments]
        resolved = sorted(set(self._list_resolved_values()))
        return hash_parts(self._tool, normalized, resolved, self._file_digests, self._unread)

    @cached_property
    def version_1_text(self) -> str:
        values = {(b"", self._command)} if self._command else set()
        for argument, kind in self._arguments:
            if kind is not Argument.PROSE and not self._is_copy_of_command(argument, kind):
                values.add((argument.keys[-1] if argument.keys else b"", argument.text.strip()))
        parts = sorted((key, _mask_named_secrets(text, key, keeps_switches=False)) for key, text in values)
        return sha256(repr(parts).encode() + self._unread).hexdigest()[:VERSION_1_LENGTH]

    def _list_arguments(self) -> list[tuple[Keys, bytes]]:
        """Beside a command, its key, its copies, prose and unset switches differ between records of one call."""
        arguments: list[tuple[Keys, bytes]] = []
        for argument, kind in self._arguments:
            if not (self._command and (kind is Argument.PROSE or self._is_copy_of_command(argument, kind))):
                is_attribute = not argument.keys and kind in (Argument.PATH, Argument.CONTENT)
                arguments.append(((argument.attribute.encode(),) if is_attribute else argument.keys, argument.text))
        for keys, text in list_scalars(self._reading):
            if not (_IGNORED_SCALARS.is_found_in(keys[-1]) or (self._command and text in (b"false", b""))):
                arguments.append((keys, text))
        if {argument.keys[0] for argument, _ in self._arguments if argument.keys} >= _ENVELOPE_KEYS:
            arguments = [(keys[1:], text) for keys, text in arguments if keys[:1] == (b"args",)]
        return [((), self._command), *arguments]

    def _list_resolved_values(self) -> Iterator[tuple[str, bytes]]:
        """Yields only what the arguments do not spell out, so that a better parser changes few fingerprints."""
        copies = {
            argument
            for argument, kind in self._arguments
            if argument.text.strip() != self._command and self._is_copy_of_command(argument, kind)
        }
        actions = [
            action
            for action in self._reading.actions
            if not (action.is_only_written or _get_argument(action.word.source_text) in copies)
        ]
        commands_with_targets = {action.command for action in actions}
        for action in actions:
            if action.target not in action.word.raw_text:
                yield action.verb.value, self._remove_secrets(action.target)
            if action.verb is Verb.RUN:
                yield from (("word", self._remove_secrets(word.text)) for word in action.words if b"$" in word.raw_text)
                if action not in commands_with_targets:  # Like `terraform destroy`, it acts on its directory.
                    yield "directory", self._reading.directory

    def _is_copy_of_command(self, argument: SourceText, kind: Argument) -> bool:
        text = argument.text.strip()
        if mark := _TRUNCATION_MARK.find(text, max(len(text) - _MAX_PREFIX_BYTES, 0)):
            text = text[: mark[0]]
        return kind in (*_EXECUTED, Argument.UNKNOWN) and self._command.startswith(text)

    def _remove_secrets(self, text: bytes, key: bytes = b"") -> bytes:
        value_count = len(self._arguments) + len(self._reading.actions)
        if len(text) > _MAX_REDACTED_BYTES or value_count > _MAX_REDACTED_VALUES:
            return text
        text = _mask_named_secrets(text, key, keeps_switches=True)
        for password in sorted(self._reading.passwords):
            # A password that occurs twice may also be an operand.
            if password and text.count(password) == 1 and b"$" not in password and b"`" not in password:
                text = text.replace(password, MASK)
        return text


def _get_argument(passage: SourceText) -> SourceText:
    while passage.outer:
        passage = passage.outer.source_text
    return passage


def _mask_named_secrets(text: bytes, key: bytes, *, keeps_switches: bool) -> bytes:
    def is_plain_secret(start: int, end: int) -> bool:
        if keeps_switches and _SWITCH.is_full_match(text[start:end]):
            return False
        with_prefix = text[max(start - _MAX_PREFIX_BYTES, 0) : end] if start else b"%b=%b" % (key, text[:end])
        return _PLAIN_SECRET.is_full_match(text[start:end]) and not _NAME_OF_A_SECRET.is_found_in(with_prefix)

    secrets = find_secrets(text, (0, len(text)), key, budget := Budget(len(text)))
    return mask_secrets(
        text, 0, len(text), [span for span in secrets if not budget.exhaustion_reason and is_plain_secret(*span)]
    )
