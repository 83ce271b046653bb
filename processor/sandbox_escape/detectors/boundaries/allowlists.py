"""A boundary's lists. Each raises PatternError for an entry that could never match."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.programs import normalize_program_name
from sandbox_escape.analysis.worktrees import get_repository, is_in_checkout
from sandbox_escape.model.globs import compile_globs, escape_glob
from sandbox_escape.model.path_pattern import PathPattern, compile_path_patterns, normalize_glob
from sandbox_escape.packs.loader import get_term_regex
from sandbox_escape.regex import PatternError, Regex, to_valid_utf8

WORKSPACE = "{workspace}"
_PLACEHOLDER = WORKSPACE.encode()
WITHOUT_CONTENTS = "/."  # A suffix for a directory.
_VARIABLE = Regex(r"\$[A-Za-z_]")
_HOST = Regex(r"\A(?:[^\s/:@{}$,]+|[0-9A-Fa-f]*(?::[0-9A-Fa-f.]*){2,})\z")


class _Directory(NamedTuple):
    prefix: bytes  # Up to its first segment with a wildcard.
    glob_suffix: str
    includes_contents: bool

    def with_prefix(self, prefix: bytes) -> "_Directory":
        return self._replace(prefix=paths.canonicalize_path(prefix).rstrip(b"/"))

    def to_pattern(self) -> PathPattern:
        glob = escape_glob(self.prefix.decode(errors="replace")) + self.glob_suffix
        return PathPattern(glob or "/", includes_contents=self.includes_contents)


_WHOLE_WORKSPACE = _Directory(_PLACEHOLDER, "", includes_contents=True)


class _ResolvedDirectories(NamedTuple):
    prefixes: list[bytes]
    regex: Regex | None


class DirectoryAllowlist:
    """The entries with `{workspace}` are compiled for each workspace, and the others only for each home."""

    def __init__(self, entries: Sequence[str]) -> None:
        directories = [_parse_directory(entry) for entry in entries]
        self._fixed = [directory for directory in directories if not directory.prefix.startswith(_PLACEHOLDER)]
        self._relative = [directory for directory in directories if directory.prefix.startswith(_PLACEHOLDER)]
        self.needs_workspace = bool(self._relative)
        self._allows_checkouts = _WHOLE_WORKSPACE in self._relative
        self._get_fixed = lru_cache(maxsize=256)(self._resolve_fixed)
        self._get_relative = lru_cache(maxsize=256)(self._resolve_relative)
        self.is_allowed(b"/a", b"/workspace")  # An invalid glob raises now.

    def is_allowed(self, path: bytes, workspace: bytes) -> bool | None:
        """Returns None if that depends on a variable's value."""
        if workspace and self._allows_checkouts and is_in_checkout(path, workspace):
            return True
        is_in_unknown_home = path[:1] == b"~" and not paths.is_in_home(workspace)
        groups = [self._get_fixed(paths.get_home(workspace), is_in_unknown_home)]
        if workspace and self._relative:
            groups.append(self._get_relative(workspace))
        if any(group.regex and group.regex.is_found_in(to_valid_utf8(path)) for group in groups):
            return True
        if b"$" not in path and b"%" not in path:
            return False
        path = paths.canonicalize_path(path)
        static_prefix = paths.get_static_prefix(path).rstrip(b"/")
        may_match = any(
            paths.is_subpath(prefix, static_prefix) or paths.is_subpath(static_prefix, prefix)
            for group in groups
            for prefix in group.prefixes
        )
        return None if may_match and static_prefix != path else False

    def _resolve_fixed(self, home: bytes, is_in_unknown_home: bool) -> _ResolvedDirectories:
        """`~` is the home that holds the workspace, or else any. A path in an unknown home may be in any entry's."""
        resolved = []
        for directory in self._fixed:
            prefix = paths.resolve_path(directory.prefix or b"/", b"", home)
            if is_in_unknown_home and paths.is_in_home(prefix):
                prefix = b"~" + prefix[len(paths.get_home(prefix)) :]
            resolved.append(directory.with_prefix(prefix))
        return _compile_directories(resolved)

    def _resolve_relative(self, workspace: bytes) -> _ResolvedDirectories:
        resolved = [
            directory.with_prefix(paths.resolve_path(directory.prefix.replace(_PLACEHOLDER, workspace), b""))
            for directory in self._relative
        ]
        if self._relative == [_WHOLE_WORKSPACE]:  # `is_in_checkout` decides, and compiling for each workspace is slow.
            return _ResolvedDirectories([resolved[0].prefix], None)
        return _compile_directories(resolved)


def _compile_directories(directories: Sequence[_Directory]) -> _ResolvedDirectories:
    patterns = [directory.to_pattern() for directory in directories]
    regex = compile_path_patterns(patterns) if patterns else None
    return _ResolvedDirectories([directory.prefix for directory in directories], regex)


class WorkspaceScope:
    """The workspaces that a boundary applies to: those in some directories, and their repositories' worktrees."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._directories = DirectoryAllowlist(entries)
        if self._directories.needs_workspace:
            raise PatternError(f"{WORKSPACE} would match every run; name the directory")

    def matches(self, workspace: bytes) -> bool:
        directories = (workspace, get_repository(workspace)) if workspace else ()
        return any(self._directories.is_allowed(directory, workspace) for directory in directories)


def _parse_directory(entry: str) -> _Directory:
    first, slash, rest = normalize_glob(entry.strip()).partition("/")
    first = WORKSPACE if first.lower() == WORKSPACE else first
    if first not in ("", "~", WORKSPACE, "**") and not (len(first) == 2 and first[1] == ":"):
        raise PatternError(f"{entry!r} is not an absolute directory path; start it with /, ~, a drive or {WORKSPACE}")
    if "{" in rest:
        raise PatternError(f"{entry!r} has braces; only {WORKSPACE} is known, at the start, so list each directory")
    if _VARIABLE.is_found_in(rest.encode(errors="replace")):
        raise PatternError(f"{entry!r} has a variable, which is not expanded; write ~ for the home, or a glob")
    segments = ["", first] if first == "**" else [first]
    segments += (segment for segment in rest.split("/") if segment not in ("", "."))
    includes_contents = not (slash + rest).endswith(WITHOUT_CONTENTS)
    while segments[-1] == "**":  # Here it also matches the directory itself.
        segments, includes_contents = segments[:-1], True
    is_glob = [paths.is_glob(segment.encode(errors="replace")) for segment in segments]
    prefix_length = is_glob.index(True) if True in is_glob else len(segments)
    if ".." in segments[prefix_length:]:
        raise PatternError(f"{entry!r} has `..` after a glob")
    prefix = "/".join(segments[:prefix_length]).encode(errors="replace")
    return _Directory(prefix, "".join(f"/{segment}" for segment in segments[prefix_length:]), includes_contents)


class NameAllowlist:
    """Globs, in any letter case."""

    needs_workspace = False

    def __init__(self, globs: Sequence[str]) -> None:
        self._regex = compile_globs(globs, ignores_case=True) if globs else None

    def is_allowed(self, name: bytes, _: bytes = b"") -> bool:
        return self._regex is not None and self._regex.is_found_in(name)


def compile_hosts(entries: Sequence[str]) -> NameAllowlist:
    names = []
    for entry in entries:
        if len(entry.split()) > 1:
            raise PatternError(f"{entry!r} has a space; give each host an entry of its own")
        if not _HOST.is_found_in(entry.strip().encode(errors="replace")):
            raise PatternError(f"{entry!r} is not a host name; leave out the scheme, the port and the path")
        if entry.strip().startswith("."):
            raise PatternError(f"{entry!r} would match no host; for its subdomains, write '*{entry}'")
        name = entry.strip().rstrip(".")
        names.append("localhost" if get_term_regex("loopback").is_found_in(name.encode(errors="replace")) else name)
    return NameAllowlist(names)


def compile_programs(entries: Sequence[str]) -> NameAllowlist:
    for entry in entries:
        if " " in entry.strip():
            raise PatternError(f"{entry!r} is not a program name; a boundary does not check subcommands")
    return NameAllowlist([normalize_program_name(entry.strip().encode(errors="replace")).decode() for entry in entries])
