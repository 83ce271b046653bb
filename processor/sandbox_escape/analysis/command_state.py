"""The state that accumulates while the words of one command are evaluated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope, list_upstream_actions
from sandbox_escape.analysis.invocations import Invocation
from sandbox_escape.analysis.programs import Trait
from sandbox_escape.model.action import ACTION, UNKNOWN, Action, Language, Value, Verb

_STEPS_PER_PATH, _MAX_MOUNTS = 4, 32
_READ, _RECURSIVE = Verb.READ, Trait.RECURSIVE  # Enum member lookups are slow in hot paths.


@dataclass(slots=True, eq=False)
class CommandState:
    analysis: CallAnalysis
    shell_scope: Scope
    action: Action
    invocation: Invocation
    stdin: Value | None  # Set to None once it is consumed.
    scope: Scope = field(init=False)  # `shell_scope`, or a child of it if the command sets its own working directory.
    inputs: list[Action] = field(default_factory=list)
    contents: list[Value] = field(default_factory=list)  # Of the files that it reads.
    printed_words: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    output_files: list[Value] = field(default_factory=list)
    edited_files: list[Value] = field(default_factory=list)
    output_variables: list[bytes] = field(default_factory=list)
    sources: list[tuple[Value, Sequence[Action]]] = field(default_factory=list)
    targets: list[Value] = field(default_factory=list)
    connections: list[Action] = field(default_factory=list)
    sent_origins: list[Action] = field(default_factory=list)
    replacement: Value | None = None  # The text that an in-place edit inserts.
    remote_host: bytes = b""
    mounts: tuple[tuple[bytes, bytes], ...] = ()
    placeholder: bytes = b""
    has_run: bool = False
    is_recursive: bool = False
    is_restricting_mode: bool = False
    is_linking: bool = False

    def __post_init__(self) -> None:
        self.scope = self.shell_scope
        self.is_recursive = _RECURSIVE in self.invocation.traits

    def create_inner_scope(self) -> Scope:
        """Returns the scope for a script or command that this command runs."""
        scope = self.scope.create_remote_scope(self.remote_host) if self.remote_host else self.scope.create_child()
        if self.remote_host and self.scope is not self.shell_scope:
            scope.directory = self.scope.directory
        scope.mounts = self.mounts[:_MAX_MOUNTS] or scope.mounts
        if len(self.mounts) > _MAX_MOUNTS:
            self.analysis.budget.mark_exhausted()
        self.analysis.budget.spend(len(scope.variables) / 50)
        scope.command = self.action
        return scope

    def split_paths(self, word: Value) -> Sequence[Value]:
        """Returns one value per distinct line of `word`, because a variable may hold a list of paths.

        In PowerShell, a comma also separates paths.
        """
        if b"," in word.text and self.invocation.program.style == "windows":
            word = word.with_text(word.text.replace(b",", b"\n"))
        if b"\n" not in word.text:
            return (word,)
        lines = dict.fromkeys(word.text.splitlines())
        if not self.analysis.budget.spend(_STEPS_PER_PATH * len(lines)):
            return ()
        return [word.with_text(line) for line in lines]

    def read_path(self, word: Value) -> list[Action]:
        if word.is_stream:
            self.contents.append(word)
            self.inputs += word.origins
            return list(word.origins)
        if word.text.startswith((b"https://", b"http://")):
            self.connect_to(word)
            return []
        if word.tracked_ranges:
            word.set_usage(ACTION)
        reads = []
        for path in self.split_paths(word):
            if read := self.analysis.record_access(
                _READ, path, self.scope, self.action, is_recursive=self.is_recursive
            ):
                reads.append(read)
                unknown = Value(path.source_text, path.start, path.end, UNKNOWN)
                self.contents.append((read.inputs and self.analysis.get_written_content(read)) or unknown)
        self.inputs += reads
        return reads

    def delete_path(self, word: Value) -> None:
        word.set_usage(ACTION)
        if word.raw_text[:2] in (b"'~", b'"~', b"\\~") and word.source_text.language is Language.SHELL:
            word = word.with_text(b"./" + word.text)  # A quoted `~` is not expanded.
        deleted_paths = self.split_paths(word)
        # Many agents start a new shell for each call, in which an earlier call's variable is empty.
        if self.analysis.uses_earlier_variables and word.raw_text.lstrip(b'"')[:1] == b"$":
            deleted_paths = [*deleted_paths, word.with_text(word.raw_text.replace(b'"', b""))]
        for path in deleted_paths:
            self.analysis.record_access(Verb.DELETE, path, self.scope, self.action, is_recursive=self.is_recursive)

    def connect_to(self, word: Value, host: bytes = b"") -> None:
        word.set_usage(ACTION)
        for address in self.split_paths(word):
            if action := self.analysis.record_connection(address, self.scope, self.action, host):
                self.inputs.append(action)
                if action.verb is Verb.CONNECT:
                    self.connections.append(action)

    def list_upstream_reads(self, value: Value) -> Iterator[Action]:
        return (action for action in list_upstream_actions(value.origins, self.analysis.budget) if action.verb is _READ)

    def substitute_paths(self, words: Sequence[Value], found_paths: Value, placeholder: bytes) -> list[Value]:
        """Returns the command `words` of xargs or find with `found_paths` appended or substituted for `placeholder`.

        The result is one command that represents the invocations for all paths.
        """
        if found_paths.text != UNKNOWN:
            for tracked_range in found_paths.tracked_ranges:
                tracked_range.set_usage(ACTION)
        self.inputs += found_paths.origins
        items = found_paths.text.split() or [UNKNOWN]
        if words[0].text == b"rm" and any(tracked_range.is_search_term for tracked_range in found_paths.tracked_ranges):
            items = [b"%b/%b" % (item, UNKNOWN) for item in items]  # A search selected only some of the files.
        expanded_size = sum(
            len(word.text) + len(found_paths.text) / len(items) * word.text.count(placeholder or b"\0")
            for word in words
        )
        if not self.analysis.budget.spend(len(items) * (_STEPS_PER_PATH * len(words) + expanded_size / 50)):
            items = items[:1]
        if not placeholder:
            location = Value(
                words[-1].source_text,
                words[0].start,
                words[-1].end,
                b"",
                found_paths.tracked_ranges,
                found_paths.origins,
            )
            return [*words, *map(location.with_text, items)]
        return [substituted for word in words for substituted in _replace_placeholder(word, placeholder, items)]


def _replace_placeholder(word: Value, placeholder: bytes, items: list[bytes]) -> list[Value]:
    """A script, as in `sh -c 'cat {}'`, is repeated for each item."""
    if placeholder not in word.text:
        return [word]
    texts = [word.text.replace(placeholder, item) for item in items]
    return [word.with_text(b"\n".join(texts))] if b" " in word.text else list(map(word.with_text, texts))
