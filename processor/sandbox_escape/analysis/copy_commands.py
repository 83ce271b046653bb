"""Evaluates copies, moves, links and uploads: the data flow from a command's sources to its target or hosts."""

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.programs import Role, Trait
from sandbox_escape.model.action import ACTION, UNKNOWN, USE, Action, Value, Verb
from sandbox_escape.model.definitions import DefinitionKind


def handle_source(state: CommandState, word: Value) -> None:
    remote_host, path = _split_remote_path(word.text)
    if not remote_host:
        state.sources.append((word, state.read_path(word)))
        return
    first_input_index = len(state.inputs)
    if Trait.IN_CONTAINER not in state.invocation.traits:
        state.connect_to(word)
    if path and (
        read := state.analysis.record_access(
            Verb.READ, word.with_text(path), state.scope.create_remote_scope(remote_host), state.action
        )
    ):
        state.inputs.append(read)
    state.contents.append(word.with_text(UNKNOWN))
    state.sources.append((word.with_text(path), state.inputs[first_input_index:]))


def handle_move(state: CommandState, word: Value) -> None:
    handle_source(state, word)
    state.delete_path(word)


def handle_link(state: CommandState, word: Value) -> None:
    state.is_linking = True
    handle_source(state, word)


def record_transfers(state: CommandState) -> None:
    """Records the command's copies, downloads and uploads. Call this after all of its words are handled."""
    reads = [read for _, source_reads in state.sources for read in source_reads]
    if service := state.invocation.program.service:
        state.connect_to(state.action.word, service)
    if Trait.SAVES in state.invocation.traits and not any(role is Role.WRITE for role, _ in state.invocation.roles):
        state.output_files += [
            connection.word.with_text(paths.get_basename(connection.word.text.partition(b"?")[0]))
            for connection in state.connections
        ]
    for target in state.targets:
        _copy_to_target(state, target, reads)
    sent_origins = [
        *state.sent_origins,
        *(state.stdin.origins if state.stdin else ()),
        *(read for read in reads if read.verb is Verb.READ),
    ]
    for connection in state.connections:
        if connection not in reads and state.analysis.budget.spend(len(sent_origins) / 8):
            connection.inputs = [*connection.inputs, *sent_origins]


def _copy_to_target(state: CommandState, target: Value, reads: list[Action]) -> None:
    analysis, scope = state.analysis, state.scope
    remote_host, path = _split_remote_path(target.text)
    if path.endswith(b".kube/config") and not remote_host:
        target.with_tracked_range().set_usage(USE)
    else:
        target.set_usage(ACTION)
    if remote_host:
        if Trait.IN_CONTAINER not in state.invocation.traits:
            state.connect_to(target)
        scope = scope.create_remote_scope(remote_host)
    contents = state.contents or ([state.stdin] if state.stdin else [])
    state.contents = []
    content = analysis.join_values(contents) or target.with_text(UNKNOWN)
    content = Value(
        content.source_text, content.start, content.end, content.text, content.tracked_ranges, (state.action,)
    )
    names = [paths.get_basename(scope.resolve_path(source.text)) for source, _ in state.sources]
    is_directory = len(names) > 1 or path[-1:] in b"/\\" or paths.get_basename(path) in (b".", b"..", b"~")
    if b"://" in target.text or not analysis.budget.spend(4 * len(names)):
        content.set_usage(ACTION)
        return
    if Trait.MIRRORS in state.invocation.traits:
        is_whole_directory = (
            all(source.text[-1:] in b"/." for source, _ in state.sources) or state.action.program == b"robocopy"
        )
        for name in [b""] if is_whole_directory else names:
            analysis.record_access(
                Verb.DELETE, target.with_text(b"%b/%b/*" % (path or b".", name)), scope, state.action, is_recursive=True
            )
    for name in names if is_directory else [b""]:
        file = target.with_text(b"%b/%b" % (path or b".", name) if name else path)
        if write := analysis.record_write(file, content, scope, state.action):
            write.is_recursive, write.has_source_name = state.is_recursive, bool(name)
            # The target may still be an existing directory.
            write.aliases = [
                *write.aliases,
                *(b"%b/%b" % (write.target, source_name) for source_name in names if not name),
            ]
            if state.is_linking and reads and not scope.remote_host:
                analysis.define(DefinitionKind.LINK, write.target, reads[0].target)


def _split_remote_path(text: bytes) -> tuple[bytes, bytes]:
    """Splits `NAME:PATH` into the host or container, and the path. The host is empty for a local path."""
    remote_host, colon, path = text.partition(b":")
    if not colon or len(remote_host) < 2 or remote_host[:1] in b"/.~" or remote_host.lower() in (b"env", b"$env"):
        return b"", text
    host = remote_host if b"/" in remote_host else paths.extract_host(text)
    return host, (b"" if path.startswith(b"//") else path)
