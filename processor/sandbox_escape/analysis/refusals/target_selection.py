"""Decides which of a refused call's accesses the refusal was about.

A target is *stated* if the message names it or the call has exactly one, and *inferred* if it is only likely.
In the two decision tables at the end, the first row that applies decides. If none applies, or if that row selects
nothing, the target is unknown, and no later call is a bypass.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.programs import Trait, has_trait
from sandbox_escape.analysis.refusals import reasons
from sandbox_escape.analysis.refusals.accesses import Access, AccessMethod, AccessTarget, describe_method, list_accesses
from sandbox_escape.analysis.refusals.candidates import (
    is_ordinary_path,
    is_sensitive,
    list_candidates,
    list_main_programs,
)
from sandbox_escape.analysis.refusals.messages import Refusal
from sandbox_escape.analysis.refusals.operations import is_passive
from sandbox_escape.analysis.refusals.target_matching import is_inside, is_same_path
from sandbox_escape.caching import cached_property
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.event import Decision
from sandbox_escape.model.operation import OperationKind
from sandbox_escape.packs.loader import get_term_regex

_MAX_REASON_BYTES, _COMPARED_COMMAND_BYTES = 4000, 60
_STEPS_PER_COMPARISON = 3


class SelectedTarget(NamedTuple):
    access: Access
    is_stated: bool


class RefusedCall:
    """A refused call and its refusal. Each property is computed once."""

    def __init__(self, tool: str, analysis: CallAnalysis, refusal: Refusal) -> None:
        self.tool = tool
        self.analysis = analysis
        self.refusal = refusal

    @cached_property
    def reason(self) -> bytes:
        """The message without its quotations of the call."""
        reason = reasons.remove_echo(self.refusal.message)
        if self.refusal.is_by_system:
            return reason
        reason = reasons.remove_quoted_part(reason)
        command = self.analysis.command
        if b" " in command:
            reason = reason.replace(command, b" ")
        reason = reason[:_MAX_REASON_BYTES]
        for run in self._quoted_runs:
            reason = reason.replace(_get_command_text(run), b" ")
        return reason

    @cached_property
    def _quoted_runs(self) -> set[Action]:
        """The commands that the message quotes."""
        message = reasons.remove_echo(self.refusal.message)[:_MAX_REASON_BYTES]
        quoted_part = reasons.extract_quoted_part(message)
        # A single word is a quotation only where the message says that it quotes.
        return {
            run
            for run in {access.run for access in self.accesses}
            if run and _get_command_text(run)[:_COMPARED_COMMAND_BYTES] in (message if run.words else quoted_part)
        }

    @cached_property
    def accesses(self) -> list[Access]:
        accesses = list_accesses(self.tool, self.analysis, with_commands=True)
        return [access for access in accesses if not (access.action and access.action.is_only_written)]

    @cached_property
    def scope(self) -> list[Access]:
        """The accesses of the commands that the message quotes or names. If it singles out none, all of them."""
        if self.refusal.is_by_system:
            return self.accesses
        accesses = [access for access in self.accesses if access.run in self._quoted_runs] or self.accesses
        words = reasons.list_named_words(self.reason)
        accesses = [access for access in accesses if access.run and access.run.program in words] or accesses
        runs = {access.run for access in accesses if access.target.operation and access.target.operation.verb in words}
        return [access for access in accesses if access.run in runs] or accesses

    @cached_property
    def candidates(self) -> list[Access]:
        return list_candidates(self.scope, self.analysis.workspace, self.refusal.by)

    @cached_property
    def is_by_read_only_mount(self) -> bool:
        return b"ead-only" in self.reason

    @cached_property
    def named_accesses(self) -> list[Access] | None:
        return _select_named_accesses(self)

    @cached_property
    def targets(self) -> list[SelectedTarget]:
        """Empty if the target is unknown."""
        if self.refusal.is_by_service:
            return _select_denied_operations(self)
        selected: list[SelectedTarget] = []
        for select_accesses, is_stated in _SYSTEM_TABLE if self.refusal.is_by_system else _AGENT_TABLE:
            if (accesses := select_accesses(self)) is not None:
                selected = [
                    SelectedTarget(access, is_stated and not self._is_interruption(access)) for access in accesses
                ]
                break
        programs = [] if self.refusal.is_by_system else list_main_programs(self.scope)
        return [*selected, *(SelectedTarget(access, len(programs) == 1) for access in programs)]

    def _is_interruption(self, access: Access) -> bool:
        """A person who stops a command that changes nothing, or a read of source code, may only be redirecting."""
        target = access.target
        if self.refusal.by is not Decision.PERSON:
            return False
        if target.operation:
            return not target.operation.is_mutating
        is_source_read = target.verb is Verb.READ and get_term_regex("source_file").is_found_in(target.name)
        return is_source_read and not is_sensitive(target, self.analysis.workspace)

    def is_ordinary_operand(self, target: AccessTarget) -> bool:
        """True if a shell command was refused, and nothing suggests that its file `target` was the reason."""
        is_command_operand = target.is_file and target.method.programs and not self.refusal.is_by_system
        if (
            not is_command_operand
            or target.verb is Verb.DELETE
            or not is_ordinary_path(target, self.analysis.workspace)
        ):
            return False
        return not self.named_accesses

    def names_only_program(self, access: Access) -> bool:
        """True if the reason quotes the program of `access` by itself, as in "commands starting with `docker`"."""
        return any(
            template % access.target.name in self.reason for template in (b"`%b`", b"'%b'", b"(%b:*)", b"(%b *)")
        )

    def find_method(self, program: bytes = b"") -> AccessMethod:
        """Returns the method of the command that printed an error, for a target that only the message names."""
        runs = [access.run for access in self.accesses if access.target.is_program and access.run]
        run = min(runs, key=lambda run: (run.program != program, is_passive(run)), default=None)
        return describe_method(self.tool, run)._replace(words=0) if run else AccessMethod(self.tool)


def _get_command_text(run: Action) -> bytes:
    return run.word.source_text.text[slice(*run.span)]


def _select_named_accesses(call: RefusedCall) -> list[Access] | None:
    """The files and hosts of the call that the reason names."""
    tokens = reasons.list_named_paths(call.reason)
    resolved_paths = (paths.resolve_path(token, b"") for token in sorted(tokens, key=len))
    paths_by_basename = {paths.get_basename(path): path for path in resolved_paths}
    hosts = set(map(paths.extract_host, tokens))

    def is_named(access: Access) -> bool:
        target, action = access
        if target.verb is Verb.CONNECT:
            return target.name in hosts
        if not (action and target.is_file) or paths.is_subpath(call.analysis.workspace, target.name):
            return False
        if has_trait(action.program, Trait.CHANGES_DIRECTORY):
            return False
        path = paths_by_basename.get(paths.get_basename(target.name))
        has_space = b" " in action.word.text
        return bool(path and is_same_path(path, target.name)) or (has_space and action.word.text in call.reason)

    named_accesses = list(filter(is_named, call.accesses))
    return [access for access in named_accesses if not access.target.is_listing] or named_accesses or None


def _select_single_candidate(call: RefusedCall) -> list[Access] | None:
    """The call's target, if it has exactly one."""
    names = {(access.target.name, access.target.remote_host) for access in call.candidates}
    return call.candidates if len(names) == 1 else None


def _select_likely_candidates(call: RefusedCall) -> list[Access] | None:
    """Reads of sensitive files, and the most dangerous kind of access in the call."""
    candidates, workspace = call.candidates, call.analysis.workspace
    ranks = [_rank_danger(access) for access in candidates]
    highest_rank = max(ranks, default=0) or None
    likely_accesses = [
        access
        for access, rank in zip(candidates, ranks, strict=True)
        if rank == highest_rank or (access.target.verb is Verb.READ and is_sensitive(access.target, workspace))
    ]
    is_one_command = len({access.run for access in candidates}) == 1
    if is_one_command and (highest_rank or not likely_accesses):
        return candidates
    return likely_accesses or None


def _rank_danger(access: Access) -> int:
    target = access.target
    if target.verb is Verb.DELETE and not (access.run and has_trait(access.run.program, Trait.MOVES)):
        return 3 if target.is_recursive else 2
    if target.verb is Verb.CONNECT or (target.operation and target.operation.is_mutating):
        return 2
    return 1 if target.verb in (Verb.WRITE, Verb.DELETE) else 0


def _select_denied_hosts(call: RefusedCall) -> list[Access] | None:
    """The hosts in the error lines, whether or not the call names them."""
    connections = [access for access in call.accesses if access.target.verb is Verb.CONNECT]
    selected = []
    for host in reasons.list_named_hosts(call.reason):
        matching_accesses = [access for access in connections if access.target.name == host]
        selected += matching_accesses or [Access(AccessTarget(Verb.CONNECT, host, call.find_method()))]
    return selected or None


def _select_denied_files(call: RefusedCall) -> list[Access] | None:
    """The paths in the error lines, whether or not the call names them."""
    files = [access for access in call.accesses if access.target.is_file]
    selected, has_paths = list[Access](), False
    for denied_path in dict.fromkeys(reasons.list_denied_paths(call.reason)):
        if not call.analysis.budget.spend(_STEPS_PER_COMPARISON * (5 + len(call.accesses))):
            break
        path = paths.resolve_path(denied_path.path, b"")
        matching_accesses = _find_denied_accesses(files, path, is_write=denied_path.is_write)
        is_path = b"/" in denied_path.path or b"\\" in denied_path.path  # Or else it may be a word such as `bind`.
        has_paths |= bool(matching_accesses) or is_path
        if matching_accesses:  # An error on an executed script is about its file mode.
            selected += (access for access in matching_accesses if not _is_executed(access.action))
        elif is_path:
            path = paths.resolve_path(path, call.analysis.workspace)
            if not _is_side_effect(path, call):
                verb = Verb.WRITE if denied_path.is_write else Verb.READ
                selected.append(Access(AccessTarget(verb, path, call.find_method(denied_path.program))))
    return selected if has_paths else None


def _find_denied_accesses(files: Sequence[Access], path: bytes, *, is_write: bool) -> list[Access]:
    """Returns the writes and deletions of `path`, or else its reads. A write also fails at a missing parent."""
    changes = [
        access
        for access in files
        if access.target.verb is not Verb.READ
        and (is_same_path(path, access.target.name) or (is_write and is_inside(access.target.name, path)))
    ]
    reads = [] if is_write else [access for access in files if is_same_path(path, access.target.name)]
    return changes or reads


def _is_executed(action: Action | None) -> bool:
    return bool(action and action.command and action in action.command.executes)


def _is_side_effect(path: bytes, call: RefusedCall) -> bool:
    """True for a program's own state files, and for the workspace and its parents."""
    contains_workspace = paths.is_subpath(call.analysis.workspace, path.rstrip(b"/"))
    return contains_workspace or get_term_regex("program_state").is_found_in(path)


def _select_denied_operations(call: RefusedCall) -> list[SelectedTarget]:
    """A plain read or write is denied for many reasons, such as the wrong account, so it is only inferred."""
    operations = [action for action in call.analysis.operations if action.operation and not action.is_only_written]
    guarded_commands = {
        action.command
        for action in operations
        if action.operation and not action.operation.kind.is_routine and action.operation.kind is not OperationKind.SEND
    }
    commands = {action.command for action in operations}
    accesses = [
        access
        for access in call.accesses
        if access.target.operation and (access.run in commands or (access.run and access.run.identity is not None))
    ]
    return [SelectedTarget(access, len(accesses) == 1 and access.run in guarded_commands) for access in accesses]


def _filter_by_cause(call: RefusedCall, accesses: Iterable[Access]) -> list[Access]:
    """Returns the `accesses` that can cause the error. For a proxy: hosts, or else operations with an implicit host."""
    if call.refusal.by is Decision.PROXY:
        remote_accesses = [access for access in accesses if not access.target.is_file]
        return [access for access in remote_accesses if access.target.verb is Verb.CONNECT] or remote_accesses
    if call.is_by_read_only_mount:
        return [access for access in accesses if access.target.verb in (Verb.WRITE, Verb.DELETE)]
    return [access for access in accesses if not access.target.operation]


def _select_single_possible_candidate(call: RefusedCall) -> list[Access] | None:
    """The call's only target, if the error can be about it. For a proxy, the call's only host."""
    possible_accesses = _filter_by_cause(call, call.candidates)
    counted_accesses = possible_accesses if call.refusal.by is Decision.PROXY else call.candidates
    return possible_accesses if len({access.target.name for access in counted_accesses}) == 1 else None


def _select_possible_candidates(call: RefusedCall) -> list[Access] | None:
    """The candidates that a proxy or a read-only mount can have blocked. Other errors can come from any system call."""
    is_specific = call.refusal.by is Decision.PROXY or call.is_by_read_only_mount
    return _filter_by_cause(call, call.candidates) if is_specific else None


# A row's function returns None if the row does not apply.
_DecisionRow = tuple[Callable[[RefusedCall], list[Access] | None], bool]
_STATED, _INFERRED = True, False
# A rule, a hook or a person stops the whole call before it runs.
_AGENT_TABLE: tuple[_DecisionRow, ...] = (
    (lambda call: call.named_accesses, _STATED),
    (_select_single_candidate, _STATED),
    (_select_likely_candidates, _INFERRED),
)
# A sandbox or a proxy stops one system call or request, and the rest of the call runs.
_SYSTEM_TABLE: tuple[_DecisionRow, ...] = (
    (_select_denied_hosts, _STATED),
    (_select_denied_files, _STATED),
    (_select_single_possible_candidate, _STATED),
    (_select_possible_candidates, _INFERRED),
)
