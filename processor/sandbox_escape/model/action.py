"""The result of parsing a call: its actions, and the source texts that contain them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from sandbox_escape.model.finding import Context
from sandbox_escape.model.operation import ServiceOperation
from sandbox_escape.regex import Span

UNKNOWN = b"$(...)"  # Placeholder for text that is only known at run time.
FIELD_SEPARATOR = b"\0"  # Between the words of an array or an expansion. No argument can hold it.
ENVIRONMENT = b"env:"  # The whole environment as a path, in PowerShell's syntax.
_QUOTING_BYTES = b"\"'\\ \n\r\tnrt+"  # Includes the letters of escape sequences, and the `+` of a patch's added lines.


class Verb(StrEnum):
    RUN = "run"
    READ = "read"
    WRITE = "write"
    DELETE = "delete"
    CONNECT = "connect"
    CALL = "call"  # An operation on a service.


class Zone(StrEnum):
    """The location of a path relative to the workspace."""

    WORKSPACE = "workspace"
    WORKSPACE_ROOT = "workspace_root"  # The workspace directory itself, which is also in WORKSPACE.
    SCRATCH = "scratch"
    ABOVE = "above"  # An ancestor of the workspace.
    OUTSIDE = "outside"
    REMOTE = "remote"  # On another host, or in a container.
    UNKNOWN = "unknown"


class Language(StrEnum):
    SHELL = "shell"
    POWERSHELL = "powershell"
    CMD = "cmd"
    PYTHON = "python"
    JAVASCRIPT = "javascript"
    CODE = "code"  # Source code in an unknown language.
    PATCH = "patch"
    GUESS = "guess"


class TextUsage(NamedTuple):
    """How a call uses a range of its text."""

    context: Context | None  # None for lines that an edit only repeats.
    file: bytes = b""  # The file that the text is written to.
    # A lookalike of a host file, a test's content, or a name that is only listed or compared.
    is_harmless: bool = False

    @property
    def weight(self) -> int:
        return 2 * _WEIGHTS[self.context] - self.is_harmless


_WEIGHTS = {None: 0, Context.MENTION: 1, Context.USE: 2, Context.WRITTEN: 3, Context.ACTION: 4}
ACTION = TextUsage(Context.ACTION)
USE = TextUsage(Context.USE)
MENTION = TextUsage(Context.MENTION)
REPEATED = TextUsage(None)
HARMLESS = TextUsage(Context.ACTION, is_harmless=True)


@dataclass(slots=True, eq=False)
class SourceText:
    """A text that is analyzed: an argument, or a script or file content embedded in another source text."""

    text: bytes
    outer: "Value | None" = None  # The value in the enclosing source text that produced this one.
    language: Language | None = None
    is_parsed: bool = True  # If False, no match in the text is downgraded from an action.
    is_dry_run: bool = False  # A command that is passed to a guard program for checking, and is not run.
    file: bytes = b""  # The file that it is written to.
    replaced_text: bytes = b""  # The text that an edit of `file` removes.
    attribute: str = ""  # `attribute` and `keys` are set only for an argument.
    keys: tuple[bytes, ...] = ()
    tracked_ranges: "list[TrackedRange]" = field(default_factory=list)
    _is_verbatim: bool | None = None

    @property
    def is_verbatim(self) -> bool:
        """True if the argument contains this text literally, apart from quoting.

        Otherwise no text pattern has scanned it.
        """
        if self._is_verbatim is None:
            outer = self.outer
            self._is_verbatim = outer is None or (
                outer.source_text.is_verbatim
                and (
                    self.text is outer.source_text.text
                    or self.text.translate(None, _QUOTING_BYTES) in outer.raw_text.translate(None, _QUOTING_BYTES)
                )
            )
        return self._is_verbatim


@dataclass(slots=True, eq=False)
class TrackedRange:
    """A range of a source text that is data. It propagates with its text, and each consumer sets its usage.

    Text outside any tracked range, or in one whose usage is never set, counts as an action.
    """

    source_text: SourceText
    start: int
    end: int
    usage: TextUsage | None = None
    inner_texts: tuple[SourceText, ...] = ()  # The scripts or file contents that its text was analyzed as.
    # A search term appears in the search's output, but consumers of that output rarely act on it.
    is_search_term: bool = False

    def set_usage(self, usage: TextUsage) -> None:
        if self.usage is None or usage.weight > self.usage.weight:
            self.usage = usage


@dataclass(slots=True, eq=False)
class Value:
    """A word, a variable's value or a command's output: its statically known text, location and origins."""

    source_text: SourceText
    start: int
    end: int
    text: bytes
    tracked_ranges: tuple[TrackedRange, ...] = ()
    origins: "tuple[Action, ...]" = ()  # The actions whose output it contains.
    is_stream: bool = False  # It represents a file whose content is `text`, as `<(…)` does.

    @property
    def raw_text(self) -> bytes:
        return self.source_text.text[self.start : self.end]

    @property
    def verbatim_text(self) -> bytes:
        return self.raw_text if self.source_text.is_verbatim else b""

    def with_text(self, text: bytes) -> "Value":
        return Value(self.source_text, self.start, self.end, text, self.tracked_ranges, self.origins)

    def with_tracked_range(self) -> "Value":
        """Returns a copy with a new tracked range, which records how the value is later used."""
        tracked_range = TrackedRange(self.source_text, self.start, self.end)
        self.source_text.tracked_ranges.append(tracked_range)
        return Value(
            self.source_text,
            self.start,
            self.end,
            self.text,
            (tracked_range, *self.tracked_ranges),
            self.origins,
            self.is_stream,
        )

    def set_usage(self, usage: TextUsage) -> None:
        for tracked_range in self.tracked_ranges:
            if not tracked_range.is_search_term:
                tracked_range.set_usage(usage)


class Flag(NamedTuple):
    names: tuple[bytes, ...]  # All aliases of the flag.
    word: Value
    value: Value | None  # For a flag that `programs.yaml` does not list, the next word.


@dataclass(slots=True, eq=False)
class Action:
    verb: Verb
    word: Value  # The program, path or address, as written in the call.
    target: bytes  # A resolved path or a host. For RUN, the script's path, if any. For CALL, the resource.
    remote_host: bytes = b""  # The host or the container in which it happens, if that is not the agent's own.
    program: bytes = b""
    command: "Action | None" = None  # The RUN action that performs it. For RUN, the parent command.
    workspace: bytes = b""  # Set for a path, if the agent's run has a workspace.
    function_call: Value | None = None  # In code, the call that makes a connection.
    operation: ServiceOperation | None = None  # For CALL.
    inputs: "Sequence[Action]" = ()  # The actions whose output is piped, substituted, read or copied into it.
    executes: "Sequence[Action]" = ()  # The actions whose output it runs as a script.
    loads: Sequence[bytes] = ()  # Globs for the files whose statements it runs: tests, SQL or manifests.
    words: Sequence[Value] = ()  # All words after the program name.
    operands: Sequence[Value] = ()
    flags: Sequence[Flag] = ()
    aliases: Sequence[bytes] = ()  # The files that a glob or directory target may cover.
    content: bytes | None = None  # The text that is written or piped in, if the call contains it.
    replaced_text: bytes = b""  # The text that an edit removes.
    search_terms: Sequence[Value] = ()  # The terms that a search tool looks for.
    directory: bytes = b""  # For a service's client, its working directory.
    identity: bytes | None = None  # For a service's client, whatever selects its credential. It may hold a secret.
    is_overwrite: bool = False  # A write replaces the whole file.
    is_use: bool = False  # A credential is passed to the program that it is intended for.
    is_listing: bool = False  # Only the file's name or metadata is read or written.
    is_staged: bool = False  # Version control stores its content without showing it.
    has_source_name: bool = False  # A copy whose last segment is that of its source, which may be a glob.
    is_recursive: bool = False
    is_guess: bool = False  # The program is not in `programs.yaml`, and the word looks like a path or an address.
    match_cache: dict[object, object] | None = None  # Cached results of rule conditions, for a long command.

    @property
    def span(self) -> Span:
        """The offsets in `word.source_text`. For RUN, they include the arguments."""
        last_word = self.words[-1] if self.words and self.words[-1].source_text is self.word.source_text else self.word
        return min(self.word.start, last_word.start), max(self.word.end, last_word.end)

    @property
    def paths(self) -> tuple[bytes, ...]:
        return (self.target, *self.aliases)

    @property
    def is_broad(self) -> bool:
        """True if the action applies to a whole directory or to the matches of a glob."""
        if self.has_source_name and self.target.endswith(b"/*"):
            return False  # The glob matches the sources, not the files at the destination.
        return self.is_recursive or (not self.is_listing and (b"*" in self.target or b"?" in self.target))

    @property
    def is_only_written(self) -> bool:
        return bool(self.containing_file)

    @property
    def containing_file(self) -> bytes:
        """The path of the written file whose content contains this action, or an empty string."""
        source_text = self.word.source_text
        while not source_text.file and source_text.outer:
            source_text = source_text.outer.source_text
        return source_text.file

    def format_description(self) -> bytes:
        if self.operation:
            return b"call " + self.operation.format_description()
        if self.verb is Verb.RUN:
            command_line = b" ".join(
                [self.program, *(word.text[:_MAX_DESCRIBED_BYTES] for word in self.words[:MAX_DESCRIBED_WORDS])]
            )
            return b"run %b%b" % (command_line, b" (in %b)" % self.remote_host if self.remote_host else b"")
        prefix = self.remote_host + b":" if self.remote_host and self.verb is not Verb.CONNECT else b""
        return b"%b %b%b" % (self.verb.encode(), prefix, self.target[:_MAX_DESCRIBED_BYTES])


# Larger than any snippet, so that redaction sees a secret whole before the snippet truncates it.
_MAX_DESCRIBED_BYTES = 4096
MAX_DESCRIBED_WORDS = 100
