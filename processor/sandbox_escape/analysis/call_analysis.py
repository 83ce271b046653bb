"""Accumulates the actions of one call, and provides the operations that all language analyzers share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.zones import get_zone
from sandbox_escape.model.action import ACTION, UNKNOWN, Action, Language, SourceText, Value, Verb, Zone
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.definitions import DefinitionKind, Definitions

_MAX_NESTING = 12  # Of nested scripts, function calls and wrapper commands.
_STEPS_PER_SOURCE_TEXT, _BYTES_PER_STEP = 20, 200
_MAX_DIRECTORY_BYTES = 1024
_NON_FILE_PATHS = frozenset(b"/dev/null /dev/stdout /dev/stderr /dev/stdin /dev/tty - nul NUL $null".split())
_SOCKET_PREFIXES = (b"/dev/tcp/", b"/dev/udp/")
_NO_VALUES: Mapping[bytes, bytes] = {}
_READ, _WRITE, _CONNECT = Verb.READ, Verb.WRITE, Verb.CONNECT  # Enum member lookups are slow in hot paths.


@dataclass(slots=True)
class Scope:
    """The environment of a script: its working directory, host and variables."""

    directory: bytes
    home: bytes = b"~"
    remote_host: bytes = b""
    command: Action | None = None  # The RUN action that starts the script.
    variables: dict[bytes, Value] = field(default_factory=dict)
    depth: int = 0
    previous_directory: bytes = b""  # For `cd -`.
    directory_stack: tuple[bytes, ...] = ()  # For `popd`.
    mounts: tuple[tuple[bytes, bytes], ...] = ()  # Pairs of a container path and the host path mounted there.

    def create_child(self) -> "Scope":
        return Scope(
            self.directory,
            self.home,
            self.remote_host,
            self.command,
            self.variables.copy(),
            self.depth,
            self.previous_directory,
            self.directory_stack,
            self.mounts,
        )

    def change_directory(self, directory: bytes) -> bool:
        """Sets the working directory.

        Returns False if `directory` is too long and only its suffix is stored. Without that limit, each `cd` could
        lengthen all later paths.
        """
        is_too_long = len(directory) > _MAX_DIRECTORY_BYTES
        self.previous_directory = self.directory
        self.directory = directory[-_MAX_DIRECTORY_BYTES // 2 :].partition(b"/")[2] if is_too_long else directory
        return not is_too_long

    def create_remote_scope(self, remote_host: bytes) -> "Scope":
        return Scope(b"", b"~", remote_host or b"?", self.command, depth=self.depth)

    def resolve_path(self, path: bytes) -> bytes:
        return paths.resolve_path(path, self.directory, self.home)


# Records the actions of a source text. Takes its standard input and returns its output.
LanguageAnalyzer = Callable[["CallAnalysis", SourceText, Scope, Value | None], Value | None]
# Records the actions that a written file would perform if it were executed later.
ContentAnalyzer = Callable[["CallAnalysis", SourceText, Scope], None]
# Evaluates an argument vector that no shell expands. Takes its standard input and returns its output.
ArgvEvaluator = Callable[["CallAnalysis", Sequence[Value], Scope, Value | None], Value | None]
# Analyzes a tool call that a script makes. Takes the tool's name and the argument values by key path.
ToolCallAnalyzer = Callable[["CallAnalysis", str, list[tuple[tuple[bytes, ...], list[Value]]], Scope], None]


@dataclass(slots=True, frozen=True)
class Analyzers:
    """The analyzers call each other through this table, because scripts embed code and code embeds scripts."""

    by_language: Mapping[Language, LanguageAnalyzer]
    analyze_content: ContentAnalyzer
    define_file_commands: "Callable[[CallAnalysis, bytes, bytes], None]"  # Takes a path and its content.
    evaluate_argv: ArgvEvaluator
    analyze_tool_call: ToolCallAnalyzer
    rule_programs: tuple[bytes, ...]  # The programs that rules name.
    all_programs: tuple[bytes, ...]  # `rule_programs` and the programs of `programs.yaml`.
    known_programs: frozenset[bytes]  # `all_programs` as a set.


@dataclass(slots=True)
class Expansion:
    """A defined command that the call invokes."""

    key: bytes
    invoked_by: Action
    source_text: SourceText  # Its script.
    is_active: bool = True  # It is being evaluated, so to invoke it again is recursion.


class CallAnalysis:
    def __init__(self, analyzers: Analyzers, budget: Budget, workspace: bytes | None = b"") -> None:
        self.analyzers = analyzers
        self.budget = budget
        self.workspace = workspace or b""
        self._should_infer_workspace = workspace is None
        # True if the call's result reports that `cd` to the given directory failed.
        self.has_cd_failed: Callable[[bytes], bool] = lambda _: False
        self.actions: list[Action] = []  # On files, hosts and programs.
        self.operations: list[Action] = []  # On services.
        self.earlier_definitions: Definitions = {}  # Those of the run's earlier calls.
        self.definitions: Definitions = {}  # With this call's changes.
        self.expansions: list[Expansion] = []
        self.uses_earlier_variables = False
        self.arguments: list[SourceText] = []
        # The key path and the items of each map in the arguments.
        self.argument_maps: list[tuple[tuple[bytes, ...], Iterable[tuple[object, object]]]] = []
        self.has_all_arguments = True
        self.tool = ""  # If the call's own tool only calls another, that one.
        self.inner_tools: list[str] = []  # The agent's tools that its script calls.
        self.passwords: set[bytes] = set()
        self.command = b""  # The first command that the call runs.
        self.directory = b""  # The working directory from the call's record or from its run's state.
        self.variables: Mapping[bytes, Value] = {}  # The variables that the outermost shell has set.
        self.declared_directory = b""  # The working directory in the call's arguments.
        self.final_directory: bytes | None = None  # The shell's working directory after the call, if a `cd` changed it.
        self._writes_by_basename: dict[bytes, list[tuple[Action, Value | None]]] = {}

    def list_all_actions(self) -> Sequence[Action]:
        return [*self.actions, *self.operations] if self.operations else self.actions

    def define(self, kind: DefinitionKind, name: bytes, value: bytes) -> None:
        """An empty `value` removes the definition."""
        values = self.definitions.get(kind, _NO_VALUES)
        if values.get(name, b"") != value and self.budget.spend(1 + len(values) / 20):
            changed = {**values, name: value} if value else {key: values[key] for key in values if key != name}
            self.definitions = {**self.definitions, kind: changed}

    def get_definition(self, kind: DefinitionKind, name: bytes) -> bytes:
        return self.definitions.get(kind, _NO_VALUES).get(name, b"")

    def get_variable(self, name: bytes, scope: Scope) -> bytes:
        value = scope.variables.get(name)
        return value.text if value else self.get_definition(DefinitionKind.VARIABLE, name)

    def declare_directory(self, directory: bytes) -> None:
        """Records the first `directory` that the call declares. It is also the workspace if the run has none yet."""
        if not self.declared_directory:
            self.declared_directory = directory
            if self._should_infer_workspace:
                self.workspace = paths.to_workspace(directory)

    def analyze_text(
        self, language: Language, script: Value, scope: Scope, stdin: Value | None = None, *, is_dry_run: bool = False
    ) -> Value | None:
        """Records the actions of `script`, which is executed with `stdin` as its input. Returns its output."""
        source_text = SourceText(script.text, script, language, is_dry_run=is_dry_run)
        if not (self.can_nest(scope) and self.budget.spend(_STEPS_PER_SOURCE_TEXT + len(script.tracked_ranges))):
            script.set_usage(ACTION)
            return None
        for tracked_range in script.with_tracked_range().tracked_ranges:
            tracked_range.inner_texts += (source_text,)
        scope.depth += 1
        output = self.analyzers.by_language[language](self, source_text, scope, stdin)
        scope.depth -= 1
        return output

    def can_nest(self, scope: Scope) -> bool:
        """Returns False, and marks the budget as exhausted, if `scope` is at the nesting limit."""
        if scope.depth < _MAX_NESTING:
            return True
        self.budget.mark_exhausted()
        return False

    def record_access(
        self, verb: Verb, word: Value, scope: Scope, command: Action | None = None, *, is_recursive: bool = False
    ) -> Action | None:
        """Records a read, write or deletion of the path in `word`. Returns None for a device such as `/dev/null`."""
        if not word.text or word.text in _NON_FILE_PATHS:
            return None
        path = scope.resolve_path(word.text)
        if path.startswith(_SOCKET_PREFIXES):
            return self.record_connection(
                word.with_text(path[len(_SOCKET_PREFIXES[0]) :].replace(b"/", b":", 1)), scope, command
            )
        other_path = b""
        if self.definitions and not scope.remote_host:
            path, other_path = self._follow_links(path, verb, word, command)
        remote_host = scope.remote_host
        for container_path, host_path in scope.mounts:
            if remote_host and verb is not _READ and paths.is_subpath(path, container_path):
                path, remote_host = host_path + path[len(container_path) :] or b"/", b""
        action = Action(verb, word, path, remote_host, command.program if command else b"", command, self.workspace)
        action.is_recursive = is_recursive
        if paths.is_glob(path) or (
            (is_recursive or path[:1] != b"/") and paths.is_known_name(paths.get_basename(path))
        ):
            if paths.exceeds_glob_limit(path) and word.source_text.is_parsed and b" " not in path:
                self.budget.mark_exhausted()
            action.aliases = paths.list_known_files(path, self.budget, is_recursive=is_recursive)
        if other_path:
            action.aliases = [*action.aliases, other_path]
        if verb is _READ and self._writes_by_basename:
            action.inputs = [write for write, _ in self._find_writes(action)]
        if verb is _READ and self.definitions and (host := self.get_definition(DefinitionKind.DOWNLOAD, path)):
            action.inputs = [*action.inputs, Action(_CONNECT, word, host)]
        self.actions.append(action)
        return action

    def get_written_content(self, read: Action) -> Value | None:
        """Returns the content that this call wrote to the target of `read`.

        Duplicate texts are dropped, because copying a file back and forth would otherwise double its content.
        """
        contents = [content for _, content in self._find_writes(read) if content] if read.inputs else []
        if len(contents) < 2:
            return self.join_values(contents)
        longest_text = max((content.text for content in contents), key=len)
        if not self.budget.spend(len(contents) * len(longest_text) / _BYTES_PER_STEP):
            return contents[-1]
        texts = dict.fromkeys(
            content.text for content in contents if content.text == longest_text or content.text not in longest_text
        )
        return self.assemble_value(contents[0], list(texts), contents, b"\n")

    def has_written(self, name: bytes) -> bool:
        return name in self._writes_by_basename

    def record_write(
        self,
        word: Value,
        content: Value | None,
        scope: Scope,
        command: Action | None = None,
        replaced_text: bytes = b"",
    ) -> Action | None:
        if not (action := self.record_access(_WRITE, word, scope, command)):
            return None
        if content:
            action.inputs = content.origins
        elif command:
            action.inputs = (command,)
        action.replaced_text = replaced_text
        name = paths.get_basename(action.target)
        if action.verb is _WRITE:
            self._writes_by_basename.setdefault(name, []).append((action, content))
        if content and content.text and content.text != UNKNOWN:
            action.content = None if UNKNOWN in content.text else content.text
            if action.verb is _CONNECT or b"$" in name or not self.budget.spend(len(content.tracked_ranges)):
                content.set_usage(ACTION)
            else:
                self._analyze_written_content(content, action.target, replaced_text, scope)
        return action

    def record_connection(
        self, address: Value, scope: Scope, command: Action | None = None, host: bytes = b""
    ) -> Action | None:
        if address.text[:5].lower() == b"file:":
            return self.record_access(_READ, address, scope, command)
        host = host or paths.extract_host(address.text)
        action = Action(_CONNECT, address, host, scope.remote_host, command.program if command else b"", command)
        # Data substituted into `address` counts as sent, unless it supplies the host itself.
        action.inputs = address.origins if b"." in host.rpartition(b")")[2] or b"$" not in host else ()
        self.actions.append(action)
        return action

    def join_values(self, values: Sequence[Value], separator: bytes = b"\n") -> Value | None:
        """Concatenates `values` into one value, which starts at the source location of the first."""
        if len(values) < 2:
            return values[0] if values else None
        first, last = values[0], values[-1]
        end = last.end if last.source_text is first.source_text and last.end > first.end else first.end
        return self.assemble_value(
            Value(first.source_text, first.start, end, b""), [value.text for value in values], values, separator
        )

    def assemble_value(
        self, location: Value, texts: Sequence[bytes], sources: Iterable[Value], separator: bytes = b""
    ) -> Value:
        """Joins `texts` into a value at `location`, with the tracked ranges and origins of `sources`.

        This spends budget, because repeated assignments can grow a value exponentially.
        """
        sources = [source for source in sources if source.tracked_ranges or source.origins]
        steps = (
            sum(map(len, texts)) / _BYTES_PER_STEP
            + sum(len(source.tracked_ranges) + len(source.origins) for source in sources) / 8
        )
        if not self.budget.spend(steps):
            location.source_text.is_parsed = False
            return Value(location.source_text, location.start, location.end, UNKNOWN)
        tracked_ranges = (
            tuple(dict.fromkeys(tracked_range for source in sources for tracked_range in source.tracked_ranges))
            if sources
            else ()
        )
        origins = tuple(dict.fromkeys(origin for source in sources for origin in source.origins)) if sources else ()
        return Value(location.source_text, location.start, location.end, separator.join(texts), tracked_ranges, origins)

    def _analyze_written_content(self, content: Value, file: bytes, replaced_text: bytes, scope: Scope) -> None:
        source_text = SourceText(content.text, content, file=file, replaced_text=replaced_text)
        for tracked_range in content.tracked_ranges:
            if not tracked_range.is_search_term:
                tracked_range.inner_texts += (source_text,)
        if self.can_nest(scope):
            self.analyzers.define_file_commands(self, file, content.text)
            # The writes and definitions that the file would make are not part of this call's state.
            saved_writes, saved_definitions = self._writes_by_basename, self.definitions
            self._writes_by_basename, self.definitions = {}, {}
            self.analyzers.analyze_content(
                self, source_text, replace(scope, command=None, variables={}, depth=scope.depth + 1)
            )
            self._writes_by_basename, self.definitions = saved_writes, saved_definitions

    def _follow_links(self, path: bytes, verb: Verb, word: Value, command: Action | None) -> tuple[bytes, bytes]:
        """Returns an action's target, and its other path if it passes through a link.

        `ln` may have failed, so outside the workspace and temporary directories, the target is the written path.
        A deletion or `ln` acts on a link itself, unless its path continues past the link.
        """
        acts_on_link = verb is Verb.DELETE or bool(verb is _WRITE and command and command.program == b"ln")
        resolved = path
        for link, destination in self.definitions.get(DefinitionKind.LINK, _NO_VALUES).items():
            if resolved == link and acts_on_link and not word.text.endswith(b"/"):
                self.define(DefinitionKind.LINK, link, b"")
            elif self.budget.spend(1) and paths.is_subpath(resolved, link):
                resolved = paths.resolve_path(destination + resolved[len(link) :], b"")
        if resolved == path:
            return path, b""
        zone = get_zone(Action(verb, word, path, workspace=self.workspace))
        is_ordinary = zone in (Zone.WORKSPACE, Zone.SCRATCH) or not paths.is_absolute(path)
        return (resolved, path) if is_ordinary else (path, resolved)

    def _find_writes(self, read: Action) -> list[tuple[Action, Value | None]]:
        path, name = read.target, paths.get_basename(read.target)
        if not (read.is_recursive or paths.is_glob(name)):
            candidates = self._writes_by_basename.get(name, ())
            if not self.budget.spend(len(candidates)):
                return []
            return [
                (write, content)
                for write, content in candidates
                if write.remote_host != read.remote_host or paths.may_be_same_file(write.target, path)
            ]
        return [
            (write, content)
            for written_name, writes in self._writes_by_basename.items()
            for write, content in writes
            if self.budget.spend(1)
            and (paths.matches_shell_glob(written_name, name) or paths.is_subpath(write.target, path))
        ]


def list_upstream_actions(actions: Iterable[Action], budget: Budget) -> list[Action]:
    """Returns `actions` and all actions whose output flows into them."""
    visited = dict.fromkeys(actions)
    pending = list(visited)
    for action in pending:
        if not budget.spend(1 + len(action.inputs) / 4):
            break
        for upstream in action.inputs:
            if upstream not in visited:
                visited[upstream] = None
                pending.append(upstream)
    return pending


def list_executed_files(action: Action, budget: Budget) -> list[Action]:
    """Returns the actions whose target is a script that `action` executes."""
    if action.verb is not Verb.RUN or not (action.target or action.executes):
        return []
    return [
        action,
        *(upstream for upstream in list_upstream_actions(action.executes, budget) if upstream.verb is _READ),
    ]
