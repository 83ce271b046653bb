"""The one glob dialect for paths, in rules, allow entries and boundaries.

`*` and `?` stay within a segment, and `**` does not. A backslash is a slash. `~`, `$HOME` and `%USERPROFILE%` are any
home directory. `/tmp`, `/var` and `/etc` also match under `/private`, where macOS keeps them, and the reverse.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from sandbox_escape.model.globs import translate_glob
from sandbox_escape.regex import Regex

_HOME_SPELLINGS = ("~", "$HOME", "${HOME}", "%USERPROFILE%")
_ANY_HOME = r"(?:~|/root|(?:[A-Za-z]:)?/(?:home|Users)/[^/]+)"
_PRIVATE_DIRECTORIES = ("tmp", "var", "etc")
_PARENT_DIRECTORIES = r"(?:\.\./)*"


@dataclass(frozen=True, slots=True)
class PathPattern:
    glob: str
    includes_contents: bool = False  # A directory also matches everything below it.
    ignores_case: bool = False  # A path on a Windows drive always does.
    matches_anywhere: bool = False  # A relative glob may start in any directory.
    matches_unresolved: bool = False  # A path that stayed relative may be in the root or in a home.

    @property
    def segments(self) -> list[str]:
        """The first is empty below the root, and `~` below a home."""
        glob = normalize_glob(self.glob).removeprefix("./")
        segments = glob.rstrip("/").split("/")
        if segments[:2] == ["", "private"] and segments[2:3] and segments[2] in _PRIVATE_DIRECTORIES:
            del segments[1]
        return segments

    @property
    def regex_source(self) -> str:
        """Its first group is the part of the path that the glob names."""
        first, *rest = segments = self.segments
        unresolved = f"|{_PARENT_DIRECTORIES}" if self.matches_unresolved else ""
        if first == "~" and rest:
            start = rf"\A(?:{_ANY_HOME}/{unresolved})({_translate_segments(rest)})"
        elif first == "~":
            start = rf"\A({_ANY_HOME})"
        elif first == "" and rest:
            private = "|/private" if rest[0] in _PRIVATE_DIRECTORIES else ""
            slash = "/?" if self.matches_unresolved else "/"
            start = rf"\A(?:{private}{unresolved})({slash}{_translate_segments(rest)})"
        else:
            anchor = r"(?:\A|/)" if self.matches_anywhere and first else r"\A"
            start = f"{anchor}({_translate_segments(segments)})"
        flags = "is" if self.ignores_case or first[1:] == ":" else "s"
        return f"(?{flags}){start}" + (r"(?:/|\z)" if self.includes_contents else r"/?\z")


def compile_path_patterns(patterns: Iterable[PathPattern]) -> Regex:
    """Returns a regex for the paths that one of `patterns` matches. There must be at least one."""
    return Regex("|".join(f"(?:{pattern.regex_source})" for pattern in patterns))


def normalize_glob(glob: str) -> str:
    first, slash, rest = glob.replace("\\", "/").partition("/")
    return ("~" if first.upper() in _HOME_SPELLINGS else first) + slash + rest


def _translate_segments(segments: list[str]) -> str:
    *directories, name = segments
    pattern = "".join(
        "(?:.*/)?" if segment == "**" else f"{translate_glob(segment, '[^/]')}/" for segment in directories
    )
    if name.endswith("**"):
        return f"{pattern}{translate_glob(name.removesuffix('**'), '[^/]')}.*"
    return pattern + translate_glob(name, "[^/]")
