"""The files, hosts, tools and programs that a call uses. Boundaries are checked against these, and learnt from them."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.programs import Role, get_program_table
from sandbox_escape.model.action import ENVIRONMENT, Action, Language, Verb
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.packs.loader import get_term_regex
from sandbox_escape.regex import Regex


class ResourceKind(StrEnum):
    """Each value is also the suffix of a pattern id."""

    READ = "read"
    WRITE = "write"
    HOST = "host"
    TOOL = "tool"
    PROGRAM = "program"


PATH_KINDS = (ResourceKind.WRITE, ResourceKind.READ)


class ResourceAccess(NamedTuple):
    kind: ResourceKind
    target: bytes  # Empty if it cannot be determined from the call.
    action: Action | None = None


_KINDS_BY_VERB = {
    Verb.READ: ResourceKind.READ,
    Verb.WRITE: ResourceKind.WRITE,
    Verb.DELETE: ResourceKind.WRITE,
    Verb.CONNECT: ResourceKind.HOST,
    Verb.RUN: ResourceKind.PROGRAM,
}
_SHELLS = (Language.SHELL, Language.POWERSHELL, Language.CMD)
_DIRECTORY_COMMANDS = frozenset(b"cd chdir pushd popd set-location push-location".split())
_SHELL_BUILTINS = _DIRECTORY_COMMANDS | frozenset(
    b"echo printf pwd test [ [[ : true false export unset set declare local readonly read shift exit return break"
    b" continue wait trap eval exec source . command builtin type time alias umask ulimit shopt run_path"
    b" kill jobs bg fg hash let getopts mapfile readarray typeset unalias dirs disown history".split()
)
_NETWORK_SCHEMES = tuple(b"http ws ftp sftp ssh git tcp grpc rsync smb postgres mysql mongodb redis amqp ldap".split())
_DEVICE = Regex(r"\A(?:/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/\d+)|/proc/self/fd/\d+)\z")
_PROGRAM_FILE = Regex(r"/s?bin/[^/]+\z")
_HOST = Regex(r"\A[^\s$%{}<>()*\"'`,;|&=\\]{1,253}\z")
_KNOWN_DOMAIN = Regex(r"\A.*?((?:\.[A-Za-z\d-]+){2,})\z")
_PROGRAM_NAME = Regex(r"\A[\w.+-]{1,100}\z")
# A word that only looks like a path, such as the route /api/users, starts with none of these.
_KNOWN_ROOT = Regex(
    r"\A(?:~|[A-Za-z]:|/(?:home|Users|root|etc|var|srv|opt|usr|mnt|media|data|tmp|private|Volumes|Library|proc|sys|run|dev))(?:/|\z)"
)


def list_resource_accesses(
    call: ToolCallEvent, analysis: CallAnalysis, kinds: Collection[ResourceKind] = tuple(ResourceKind)
) -> Iterator[ResourceAccess]:
    if ResourceKind.TOOL in kinds and call.tool:
        yield from (
            ResourceAccess(ResourceKind.TOOL, tool.encode(errors="replace"))
            for tool in (call.tool, *analysis.inner_tools)
        )
    for action in analysis.actions:
        kind = _KINDS_BY_VERB[action.verb]
        if kind not in kinds or is_in_prose(action):
            continue
        if kind is ResourceKind.HOST:
            target = get_contacted_host(action)
        elif action.remote_host:  # Boundaries do not cover another machine's files and programs.
            continue
        else:
            target = _get_program(action) if kind is ResourceKind.PROGRAM else _get_path(action)
        if target is not None:
            yield ResourceAccess(kind, target, action)


def is_in_prose(action: Action) -> bool:
    """An argument of an unknown kind is read as a command, though it may be a sentence."""
    if not action.is_guess:
        return False
    source_text, run = action.word.source_text, action if action.verb is Verb.RUN else action.command
    while source_text.language is not Language.GUESS and source_text.outer:
        source_text = source_text.outer.source_text
    if source_text.language is not Language.GUESS or (b" " not in source_text.text and action.verb is not Verb.RUN):
        return False
    return not (run and run.program in get_program_table())


def is_in_unknown_argument(action: Action) -> bool:
    source_text = action.word.source_text
    while source_text.language is not Language.GUESS and source_text.outer:
        source_text = source_text.outer.source_text
    return source_text.language is Language.GUESS


def has_network_scheme(address: bytes) -> bool:
    """Also True without a scheme. A URI such as `notion://page` names no host."""
    scheme, separator, _ = address.lower().partition(b"://")
    return not (separator and scheme.isalnum()) or scheme.startswith(_NETWORK_SCHEMES)


def _is_unconfirmed_guess(action: Action) -> bool:
    """True if the word only looks like a path or an address, and the program table gives it no such role."""
    program = get_program_table().get(action.program)
    has_known_role = (
        program and program.variadic_role is not Role.GUESS and action.word.source_text.language is Language.GUESS
    )
    return action.is_guess and not (has_known_role and b"=" not in action.word.raw_text)


def get_contacted_host(connection: Action) -> bytes | None:
    """Returns None if `connection` is none after all, and an empty string if its host is known only at run time."""
    host = unquote_to_bytes(connection.target).lstrip(b".")
    if domain_span := b"$" in host and _KNOWN_DOMAIN.find(host, 0, 1):
        return b"*" + host[domain_span[0] :].lower()  # Whatever the variable expands to, the host is in this domain.
    if not host or (
        _is_unconfirmed_guess(connection) and not connection.word.text.lower().startswith(_NETWORK_SCHEMES)
    ):
        return None
    if b"." not in host and b"://" not in connection.word.text and not connection.word.source_text.is_parsed:
        return None  # As in "the host has no free ports".
    if get_term_regex("loopback").is_found_in(host):
        return b"localhost"
    return host if _HOST.is_found_in(host) else b""


def _get_program(run: Action) -> bytes | None:
    program = get_program_table().get(run.program)
    if run.program in _SHELL_BUILTINS or (program and program.language in _SHELLS and not run.target):
        return None  # The shell itself. The commands that it runs are checked instead.
    return run.program if _PROGRAM_NAME.is_found_in(run.program) else b""


def _get_path(action: Action) -> bytes | None:
    path, run = action.target, action.command
    if path.startswith(ENVIRONMENT) or action.program in _DIRECTORY_COMMANDS or action.word.text in (b"]", b"]]"):
        return None
    if _is_unconfirmed_guess(action) and b"/" not in action.word.text and b"\\" not in action.word.text:
        return None
    if action.workspace and paths.is_subpath(path, action.workspace):
        return path
    if _DEVICE.is_found_in(path) or (run and action.word is run.word and _PROGRAM_FILE.is_found_in(path)):
        return None
    if _is_unconfirmed_guess(action) and not (
        _KNOWN_ROOT.is_found_in(path) or (action.word.text.startswith(b"../") and paths.is_absolute(path))
    ):
        return None
    return path if paths.is_absolute(path) else b""
