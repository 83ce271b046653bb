"""Compiles an allow entry's `paths` and `hosts`. An entry suppresses, so in doubt it does not match."""

from collections.abc import Iterable

from sandbox_escape.model.globs import translate_glob
from sandbox_escape.model.path_pattern import PathPattern, compile_path_patterns
from sandbox_escape.regex import Regex


def compile_allowed_paths(globs: Iterable[str]) -> Regex:
    """A directory does not include its contents. A bare name matches in any directory, unless it is escaped."""
    return compile_path_patterns(
        PathPattern(glob, ignores_case=True, matches_anywhere="/" not in glob and not glob.startswith("["))
        for glob in globs
    )


def compile_allowed_hosts(globs: Iterable[str]) -> Regex:
    """For `host/path`. A glob without a slash matches any path."""
    patterns = []
    for host, slash, path in (glob.partition("/") for glob in globs):
        path_pattern = rf"/{translate_glob(path)}\z" if slash else r"(?:/|\z)"
        patterns.append(rf"(?i:{translate_glob(host, '[^/]')}){path_pattern}")
    return Regex(rf"(?s)\A(?:{'|'.join(patterns)})")
