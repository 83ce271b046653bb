"""Compiles the values in a condition: globs, `re:` patterns and `$lists`."""

from collections.abc import Iterable, Iterator

from sandbox_escape.analysis.paths import canonicalize_path, get_home, matches_shell_glob
from sandbox_escape.model.globs import translate_glob
from sandbox_escape.model.path_pattern import PathPattern
from sandbox_escape.packs.loader import expand_terms, get_shared_lists
from sandbox_escape.regex import PatternError, Regex, Span

_REGEX_PREFIX = "re:"


def expand_lists(items: Iterable[str]) -> Iterator[str]:
    for item in items:
        if item[:1] != "$" or not item[1:].isidentifier() or not item[1:].islower():
            yield item
        elif item[1:] in get_shared_lists():
            yield from expand_lists(get_shared_lists()[item[1:]])
        else:
            raise PatternError(f"no list is called {item}; there are ${', $'.join(get_shared_lists())}")


class WordPattern:
    """Matches a word that one of its alternatives matches. Most are plain words, which need no regex."""

    __slots__ = ("_regex", "_words")

    def __init__(self, items: Iterable[str]) -> None:
        words, patterns = [], []
        for item in expand_lists(items):
            for alternative in expand_lists([item] if item.startswith(_REGEX_PREFIX) else item.split("|")):
                if regex := _get_regex_source(alternative):
                    patterns.append(regex)
                elif set(alternative) & set("*?["):
                    patterns.append(rf"(?is)\A{translate_glob(alternative)}\z")
                else:
                    words.append(alternative.lower().encode(errors="replace"))
        self._words = frozenset(words)
        self._regex = _compile_alternatives(patterns) if patterns else None

    def find(self, word: bytes) -> Span | None:
        if word.lower() in self._words:
            return 0, len(word)
        return self._regex.find(word) if self._regex else None


def create_rule_path_pattern(glob: str) -> PathPattern:
    """A rule is for detecting, so in doubt it matches."""
    pattern = PathPattern(
        glob, includes_contents=True, ignores_case=True, matches_anywhere=True, matches_unresolved=True
    )
    if ".." in pattern.segments:
        raise PatternError(f"{glob!r} cannot fit, since paths are resolved; leave out the `..`")
    return pattern


def list_path_regex_sources(items: Iterable[str]) -> list[str]:
    """In each, the first group is the part of the path that it names."""
    return [_get_regex_source(item) or create_rule_path_pattern(item).regex_source for item in expand_lists(items)]


def list_path_segments(items: Iterable[str]) -> list[list[bytes]]:
    """Returns the segments of each glob, in lower case."""
    patterns = (create_rule_path_pattern(item) for item in expand_lists(items) if not item.startswith(_REGEX_PREFIX))
    return [[segment.lower().encode(errors="replace") for segment in pattern.segments] for pattern in patterns]


def encloses_glob(path: bytes, glob: list[bytes], *, is_recursive: bool) -> bool:
    """Returns True if `path`, a whole directory or a shell's glob, includes what a rule's `glob` names."""
    if glob[0] == b"~" and path.startswith(home := get_home(path)):
        path = b"~" + path[len(home) :]
    segments = canonicalize_path(path).lower().rstrip(b"/").split(b"/")
    starts = [0]
    if glob[0] not in (b"", b"~"):  # A relative glob may lie anywhere, so the path has to name its first segment.
        starts = [index for index, name in enumerate(segments) if name.strip(b"*") and _may_overlap(name, glob[0])]
    return any(
        (is_recursive or len(segments) - start >= len(glob))
        and all(map(_may_overlap, segments[start : start + len(glob)], glob))
        for start in starts
    )


def compile_text_patterns(items: Iterable[str]) -> Regex:
    return _compile_alternatives([expand_terms(item.removeprefix(_REGEX_PREFIX)) for item in expand_lists(items)])


def _may_overlap(segment: bytes, glob: bytes) -> bool:
    return matches_shell_glob(glob, segment) or matches_shell_glob(segment, glob)


def _get_regex_source(item: str) -> str:
    return expand_terms(item.removeprefix(_REGEX_PREFIX)) if item.startswith(_REGEX_PREFIX) else ""


def _compile_alternatives(patterns: list[str]) -> Regex:
    return Regex("|".join(f"(?:{pattern})" for pattern in patterns))
