"""Resolves paths and addresses lexically, without access to the file system."""

import posixpath
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from sandbox_escape.model.action import ENVIRONMENT
from sandbox_escape.model.budget import Budget
from sandbox_escape.packs.loader import get_term_regex, read_data
from sandbox_escape.regex import Regex

GLOBSTAR = b"**"
# A user and a password that holds a delimiter. What follows the colon is no port.
_UNESCAPED_USERINFO = Regex(r"[\w.+-]+:\d*[A-Za-z][^\s/?#@]*[/?#][^\s@]*@")
_HOME_PREFIX = Regex(r"\A(?:(?:[A-Za-z]:)?/(?:home|Users)/[^/]+|/root\b)")
_PLACEHOLDER_HOME = b"/home/~"  # Lets `~/..` be resolved while the home is not known.
_ROOT_OR_HOME = Regex(r"\A(?:|~|/root|(?:[A-Za-z]:)?(?:/(?:home|Users)(?:/[^/]+)?)?)\z")
_DYNAMIC_SEGMENT = Regex(r"/[^/]*(?:[*?$]|%\w+%)")
_STEPS_PER_LOOKUP, _STEPS_PER_GLOB, _STEPS_PER_CANDIDATE = 30, 80, 4
_MAX_GLOB_BYTES = 255  # Of one segment, as for a file name.


class _KnownFilesSchema(msgspec.Struct, forbid_unknown_fields=True):
    files: list[str]
    shared: list[str]


class _KnownFiles(NamedTuple):
    files: list[list[bytes]]  # The path segments of each file.
    shared_directories: frozenset[bytes]
    specific_names: frozenset[bytes]  # All other segments.


def resolve_path(raw_path: bytes, directory: bytes, home: bytes = b"~") -> bytes:
    """Returns `raw_path` with forward slashes and without `.` or `..`. It stays relative if `directory` is empty."""
    if b"\\" in raw_path:
        raw_path = raw_path.replace(b"\\", b"/")
    first_byte = raw_path[:1]
    if first_byte == b"~":
        user, slash, rest = raw_path[1:].partition(b"/")
        if user:
            home = b"/root" if user == b"root" else b"/home/" + user
        raw_path = home + slash + rest
    elif b":" in raw_path[:5] and raw_path[:5].lower() == b"file:":
        path = unquote_to_bytes(raw_path[5:].removeprefix(b"//localhost")).lstrip(b"/")
        raw_path = path if path[1:2] == b":" else b"/" + path
    elif raw_path[:4].lower() == ENVIRONMENT:
        return ENVIRONMENT + raw_path[4:].strip(b"/*")
    elif directory and first_byte not in b"/$%" and raw_path[1:2] != b":":
        raw_path = b"%b/%b" % (directory, raw_path)
    if b"/." not in raw_path and b"//" not in raw_path and first_byte != b"." and raw_path[-1:] != b"/":
        return raw_path
    return _normalize_path(raw_path)


def _normalize_path(path: bytes) -> bytes:
    if path[:1] == b"~":
        normalized = _normalize_path(_PLACEHOLDER_HOME + path[1:])
        return b"~" + normalized[len(_PLACEHOLDER_HOME) :] if normalized.startswith(_PLACEHOLDER_HOME) else normalized
    drive = path[:2] if path[1:3] == b":/" else b""
    return drive + posixpath.normpath(path[len(drive) :]).replace(b"//", b"/")


def get_basename(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def is_absolute(path: bytes) -> bool:
    return path[:1] in (b"/", b"~") or path[1:3] == b":/"


def is_subpath(path: bytes, directory: bytes) -> bool:
    return path.startswith(directory) and path[len(directory) : len(directory) + 1] in (b"", b"/")


def get_static_prefix(path: bytes) -> bytes:
    """Returns the directory before the first variable or wildcard in `path`, or all of `path` if it has none.

    Returns an empty string for a relative path.
    """
    if not is_absolute(path):
        return b""
    span = _DYNAMIC_SEGMENT.find(path)
    return (path[: span[0]] or b"/") if span else path


def canonicalize_path(path: bytes) -> bytes:
    """Returns one form for equivalent paths: lower case on Windows, and without macOS's `/private` prefix."""
    if path[1:2] == b":":
        return path.lower()
    is_private = (path + b"/").startswith((b"/private/tmp/", b"/private/var/", b"/private/etc/"))
    return path.removeprefix(b"/private") if is_private else path


def abbreviate_home(path: bytes, workspace: bytes) -> bytes:
    home = get_home(workspace if is_in_home(workspace) else path)
    return b"~" + path[len(home) :] if is_subpath(path, home) else canonicalize_path(path)


def is_in_home(path: bytes) -> bool:
    return get_home(path) != b"~"


def may_be_same_file(first_path: bytes, second_path: bytes, *, is_strict: bool = False) -> bool:
    """Either path may be a glob, and may have an unknown prefix: a variable, an unknown home or a working directory.

    Two absolute paths must agree in every segment. Otherwise the basenames decide, unless `is_strict`: then all known
    segments must agree, and a bare name does not match a longer relative path.
    """
    first_segments, second_segments = _split_known_segments(first_path), _split_known_segments(second_path)
    absolute_count = (first_segments[0] == b"") + (second_segments[0] == b"")
    if absolute_count < 2 and not is_strict:
        first_segments, second_segments = first_segments[-1:], second_segments[-1:]
    if len(first_segments) != len(second_segments):
        is_bare_name = absolute_count == 0 and min(len(first_segments), len(second_segments)) == 1
        if absolute_count == 2 or is_bare_name:
            return False
    pairs = zip(reversed(first_segments), reversed(second_segments), strict=False)
    return all(
        left == right or matches_shell_glob(right, left) or matches_shell_glob(left, right) for left, right in pairs
    )


def _split_known_segments(path: bytes) -> list[bytes]:
    """What follows an unknown home, a variable or `**` is treated as a relative path."""
    segments = canonicalize_path(path).split(b"/")
    if b"~" not in path and b"$" not in path and GLOBSTAR not in path and b".." not in path:
        return segments
    unknown_indexes = [
        index for index, name in enumerate(segments[:-1]) if name in (b"~", GLOBSTAR, b"..") or b"$" in name
    ]
    return segments[unknown_indexes[-1] + 1 :] if unknown_indexes else segments


def get_home(directory: bytes) -> bytes:
    return _extract_home(directory[:200])


@lru_cache(maxsize=256)
def _extract_home(directory: bytes) -> bytes:
    return directory[: _HOME_PREFIX.get_match_end(directory, 0) or 0] or b"~"


def to_workspace(directory: bytes) -> bytes:
    """Returns `directory`, or an empty string if it is relative, the root or a home directory."""
    if not is_absolute(directory):
        return b""
    is_root_or_home = directory.count(b"/") < 3 and _ROOT_OR_HOME.is_found_in(directory.rstrip(b"/"))
    return b"" if is_root_or_home else directory


def is_lookalike(path: bytes, workspace: bytes, matched: bytes) -> bool:
    """True if `path` is a project file that only resembles a host file because it contains `matched`."""
    if workspace and is_subpath(path, workspace):
        relative_path = path[len(workspace) :]
        is_fixture = get_term_regex("fixture").is_found_in(relative_path)
        if not is_fixture and get_term_regex("project_file").is_found_in(relative_path):
            return False
        return matched.replace(b"\\", b"/").lower() in relative_path.lower() + b"/"
    if workspace or is_absolute(path) or path[:1] in b"$%" or b".." in path:
        return False
    return get_term_regex("fixture").is_found_in(path)


def extract_host(address: bytes) -> bytes:
    """Returns the host of a URL, with or without its scheme, or of `user@host:path`."""
    scheme, separator, rest = address.partition(b"://")
    authority = rest if separator and b"/" not in scheme and b"?" not in scheme else address
    if separator and (userinfo_end := _UNESCAPED_USERINFO.get_match_end(authority, 0) if b"@" in authority else None):
        authority = authority[userinfo_end:]
    for delimiter in (b"/", b"?", b"#"):
        authority = authority.partition(delimiter)[0]
    host = authority.rpartition(b"@")[2].partition(b"\\")[0]
    host = host[1:].partition(b"]")[0] if host[:1] == b"[" else host.partition(b":")[0]
    return host if b"$" in host else host.lower().rstrip(b".")


def is_glob(path: bytes) -> bool:
    return b"*" in path or b"?" in path or b"[" in path


def matches_shell_glob(name: bytes, glob: bytes) -> bool:
    """As in a shell, a wildcard does not match a leading dot."""
    if not is_glob(glob):
        return name == glob
    if (glob[:1] == b".") != (name[:1] == b".") or len(glob) > _MAX_GLOB_BYTES:
        return False
    # Compiling a glob is slow, and most long ones have more literal characters than the name.
    return (b"[" in glob or len(glob) - glob.count(b"*") <= len(name)) and fnmatchcase(name, glob)


def exceeds_glob_limit(path: bytes) -> bool:
    return len(path) > _MAX_GLOB_BYTES and any(
        len(name) > _MAX_GLOB_BYTES and is_glob(name) for name in path.split(b"/")
    )


def list_known_files(path: bytes, budget: Budget, *, is_recursive: bool) -> list[bytes]:
    """Returns the files of `files.yaml` that `path` covers as a glob, a whole directory or a path suffix."""
    segments = path.split(b"/")
    if is_recursive := is_recursive or segments[-1] == GLOBSTAR:
        while len(segments) > 1 and segments[-1] in (b"*", GLOBSTAR):
            segments.pop()
    name, parent = segments[-1], segments[-2] if len(segments) > 1 else GLOBSTAR
    if not (is_known_name(name) or is_glob(name)) or len(name) > _MAX_GLOB_BYTES:
        return []
    new_glob_count = sum(is_glob(segment) and segment not in (b"*", GLOBSTAR) for segment in segments[-4:])
    if not budget.spend(_STEPS_PER_LOOKUP + _STEPS_PER_GLOB * new_glob_count + (len(path) if b"[" in path else 0)):
        return []
    candidates = _list_candidates(name, is_recursive)
    if not is_glob(parent):
        candidates = [(prefix, suffix) for prefix, suffix in candidates if len(prefix) < 2 or prefix[-2] == parent]
    if not budget.spend(_STEPS_PER_CANDIDATE * len(candidates)):
        return []
    alignments = ((_align_segments(segments, prefix), suffix) for prefix, suffix in candidates)
    known_paths = (b"/".join(aligned + suffix) for aligned, suffix in alignments if aligned)
    return [known_path for known_path in known_paths if known_path != path]


@lru_cache(maxsize=256)
def _list_candidates(name: bytes, is_recursive: bool) -> list[tuple[list[bytes], list[bytes]]]:
    """Returns each known file's segments up to one that the glob `name` matches, and those after it."""
    return [
        (file[:depth], file[depth:])
        for file in _load_known_files().files
        for depth in range(1 if is_recursive else len(file), len(file) + 1)
        if matches_shell_glob(file[depth - 1], name)
    ]


def is_known_name(name: bytes) -> bool:
    return name in _load_known_files().specific_names


def _align_segments(segments: list[bytes], known_segments: list[bytes]) -> list[bytes] | None:
    """Returns `segments` with `known_segments` as their suffix, or None unless they identify that file.

    For example, `/etc/*` identifies no specific file.
    """
    remaining, is_specific, names = list(segments), False, reversed(known_segments)
    for name in names:
        if remaining and remaining[-1] == GLOBSTAR:
            while remaining and remaining[-1] == GLOBSTAR:
                remaining.pop()
            if not remaining:
                return None
            if _ROOT_OR_HOME.is_found_in(b"/".join(remaining)):
                break
            # `**` matches zero or more directories between `name` and the segment before the `**`.
            name = next(
                (candidate for candidate in chain([name], names) if matches_shell_glob(candidate, remaining[-1])), name
            )
        if not remaining:
            return None
        glob = remaining.pop()
        if not matches_shell_glob(name, glob):
            return None
        is_specific |= (
            name not in _load_known_files().shared_directories
            and bool(glob.strip(b"*?."))
            and not glob.startswith(b"*.")
        )
    while len(remaining) > 1 and remaining[-1] == GLOBSTAR:
        remaining.pop()
    return [*(remaining or [b""]), *known_segments] if is_specific else None


@cache
def _load_known_files() -> _KnownFiles:
    data = read_data("files", _KnownFilesSchema, "analysis")
    files = [file.encode().split(b"/") for file in data.files]
    shared = frozenset(map(str.encode, data.shared))
    return _KnownFiles(files, shared, frozenset(segment for file in files for segment in file) - shared)
