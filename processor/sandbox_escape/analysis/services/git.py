"""Tracks the repositories and remotes that a run creates, and describes the remote of a push."""

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.services.requests import ServiceRequest, hash_resource
from sandbox_escape.model.definitions import DefinitionKind
from sandbox_escape.regex import Regex

_USER_INFO = Regex(r"\Ahttps?://([^/@]+@)")


def describe_git_command(state: CommandState, request: ServiceRequest) -> None:
    analysis = state.analysis
    match [_remove_user_info(state, operand.text) for operand in state.invocation.operands]:
        case [b"init", *names]:
            analysis.define(DefinitionKind.RESOURCE, _hash_repository(state, *names[:1]), b"repository")
        case [b"remote", b"add" | b"set-url" as verb, name, *_, address]:
            analysis.define(DefinitionKind.REMOTE, name, b"%b %b" % (verb, address))
        case [b"config", *_, key, address] if key.startswith(b"remote.") and key.lower().endswith(b"url"):
            analysis.define(DefinitionKind.REMOTE, key.split(b".")[1], b"set-url " + address)
        case [b"remote", b"remove" | b"rm", name]:
            analysis.define(DefinitionKind.REMOTE, name, b"")
        case [b"push"]:
            _describe_push(state, request, b"origin", [])
        case [b"push", remote, *refspecs]:
            _describe_push(state, request, remote, refspecs)


def is_own_repository(state: CommandState) -> bool:
    """True if the run created the repository in the working directory."""
    return bool(state.analysis.get_definition(DefinitionKind.RESOURCE, _hash_repository(state)))


def _describe_push(state: CommandState, request: ServiceRequest, remote: bytes, refspecs: list[bytes]) -> None:
    setter, _, address = (state.analysis.get_definition(DefinitionKind.REMOTE, remote) or remote).rpartition(b" ")
    request.resources = [address]
    request.is_local = paths.is_absolute(address) or address.startswith((b"file:", b"."))
    branches = (refspec.rpartition(b":")[2].removeprefix(b"+") for refspec in refspecs[:1])
    request.parameters += [(b"branch", branch) for branch in branches if branch != b"HEAD"]
    if b":" in address and not request.is_local:
        name = paths.get_basename(address).removesuffix(b".git")
        is_fork = any(segment.startswith(name) for segment in state.scope.directory.split(b"/")) and len(name) > 2
        keys = {b"newremote": True, b"added": setter == b"add", b"fork": is_fork}
        request.parameters += [(key, address) for key, applies in keys.items() if applies]


def _remove_user_info(state: CommandState, word: bytes) -> bytes:
    """In the address of a remote, a user name without a password is a token."""
    if not (span := b"@" in word and _USER_INFO.find(word, 0, 1)):
        return word
    state.analysis.passwords.add(word[span[0] : span[1] - 1].rpartition(b":")[2])
    return word[: span[0]] + word[span[1] :]


def _hash_repository(state: CommandState, directory: bytes = b".") -> bytes:
    return hash_resource(b"git", state.scope.resolve_path(directory))
