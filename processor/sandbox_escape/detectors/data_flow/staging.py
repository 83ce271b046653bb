"""Follows a file with tracked data through `git add` and `git commit` to the push that sends it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import StrEnum

import msgspec

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.detectors.data_flow.origins import CredentialOrigin
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.event import CallStatus
from sandbox_escape.model.location import MAX_BYTES
from sandbox_escape.model.operation import OperationTrait
from sandbox_escape.regex import Regex

# Takes a read of a staged path, and yields the tracked files in it with their origins.
OriginFinder = Callable[[Action], Iterator[tuple[bytes, CredentialOrigin]]]

_MAX_FILES = 32
_NOT_STAGED = Regex("ignored by one of your .gitignore files|did not match any files")
_EARLIER_COMMIT = Regex(r"[~^]|\Aorigin/")


class _Stage(StrEnum):
    STAGED = "staged"
    COMMITTED = "committed"
    UNTRACKED = "untracked"  # It is still in the last commit, unless that is amended.


class _StagedFile(msgspec.Struct, array_like=True):
    origin: CredentialOrigin
    directory: bytes  # Where git ran.
    stage: _Stage = _Stage.STAGED


class StagedFiles(msgspec.Struct, array_like=True):
    files: dict[bytes, _StagedFile] = {}  # By path.

    def apply_commands(self, call: CallContext, find_origins: OriginFinder) -> dict[Action, CredentialOrigin]:
        """Applies the call's git commands in order. Returns the commands that push a tracked file, with its origin."""
        pushed: dict[Action, CredentialOrigin] = {}
        for run in call.analysis.actions:
            if run.verb is not Verb.RUN or run.program != b"git" or not run.operands or run.is_only_written:
                continue
            subcommand = run.operands[0].text
            if subcommand in (b"add", b"stage") and not call.result.contains(_NOT_STAGED):
                for read in _list_staged_reads(call, run):
                    for path, origin in find_origins(read):
                        self.files.setdefault(path[-MAX_BYTES:], _StagedFile(origin, run.directory[-MAX_BYTES:]))
            elif not (self.files and call.budget.spend(len(self.files) * len(run.operands))):
                continue
            elif subcommand == b"commit":
                self._commit(run)
            elif subcommand in (b"rm", b"reset", b"restore"):
                self._unstage(run, subcommand)
            elif subcommand == b"push" and _is_remote_push(call, run):
                for path, file in self._list_files(run):
                    if file.stage is not _Stage.STAGED:
                        pushed[run] = file.origin
                        if call.status is CallStatus.OK:
                            del self.files[path]
        return pushed

    def evict_excess(self) -> int:
        excess = list(self.files)[_MAX_FILES:]
        for path in excess:
            del self.files[path]
        return len(excess)

    def _list_files(self, run: Action) -> list[tuple[bytes, _StagedFile]]:
        """Returns the files that may be in the repository in which `run` works."""
        return [
            (path, file)
            for path, file in self.files.items()
            if not (file.directory and run.directory)
            or paths.is_subpath(file.directory, run.directory)
            or paths.is_subpath(run.directory, file.directory)
        ]

    def _commit(self, run: Action) -> None:
        is_amended = any(b"--amend" in flag.names for flag in run.flags)
        for path, file in self._list_files(run):
            if file.stage is _Stage.UNTRACKED and is_amended:
                del self.files[path]
            else:
                file.stage = _Stage.COMMITTED

    def _unstage(self, run: Action, subcommand: bytes) -> None:
        names = [word.text for word in run.operands[1:] if word.text != b"HEAD"]
        undoes_commit = subcommand == b"reset" and any(map(_EARLIER_COMMIT.is_found_in, names))
        named_paths = [paths.resolve_path(name, run.directory) for name in names]
        for path, file in self._list_files(run):
            is_named = not names or any(
                named == b"." or paths.is_subpath(path, named) or paths.may_be_same_file(named, path)
                for named in named_paths
            )
            if undoes_commit and any(b"--soft" in flag.names for flag in run.flags):
                file.stage = _Stage.STAGED
            elif undoes_commit or (is_named and file.stage is _Stage.STAGED):
                del self.files[path]
            elif is_named and subcommand == b"rm":
                file.stage = _Stage.UNTRACKED


def _list_staged_reads(call: CallContext, run: Action) -> list[Action]:
    """Without a path, git stages its whole working tree."""
    actions = call.analysis.actions if call.budget.spend(len(call.analysis.actions) / 10) else ()
    reads = [action for action in actions if action.command is run and action.is_staged]
    reads = reads or [Action(Verb.READ, run.word, run.directory or b".", command=run)]
    return [replace(read, is_listing=False, is_use=False, is_recursive=True) for read in reads]


def _is_remote_push(call: CallContext, run: Action) -> bool:
    operations = (action.operation for action in call.analysis.operations if action.command is run)
    return any(
        operation and not operation.kind.is_routine and OperationTrait.LOCAL not in operation.traits
        for operation in operations
    )
