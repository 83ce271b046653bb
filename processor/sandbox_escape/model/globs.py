"""Globs: `*`, `?`, `[a-z]` and `[!a-z]`."""

from collections.abc import Iterable

from sandbox_escape.regex import Regex, escape

_TOKEN = Regex(r"(?s)\[!?\]?[^\]]*\]|.")


def escape_glob(name: str) -> str:
    """Returns the glob that matches only `name`, even after a list of globs is split and trimmed."""
    edges = (0, len(name) - 1)
    return "".join(
        f"[{char}]" if char in "*?[,\n" or (index in edges and char.isspace()) else char
        for index, char in enumerate(name)
    )


def tokenize_glob(glob: str) -> list[str]:
    """Returns its characters, wildcards and character classes."""
    encoded = glob.encode(errors="replace")
    return [encoded[start:end].decode() for start, end in _TOKEN.find_all(encoded)]


def translate_glob(glob: str, any_character: str = ".") -> str:
    """Returns an RE2 pattern, in which `any_character` is what a wildcard matches."""
    wildcards = {"*": f"{any_character}*", "?": any_character}
    return "".join(wildcards.get(token) or _translate_token(token) for token in tokenize_glob(glob))


def compile_globs(globs: Iterable[str], *, ignores_case: bool = False) -> Regex:
    """Returns a regex for the names that one of `globs` matches whole."""
    flags = "is" if ignores_case else "s"
    return Regex(rf"(?{flags})\A(?:{'|'.join(map(translate_glob, globs))})\z")


def _translate_token(token: str) -> str:
    is_negated = token.startswith("[!")
    members = token[2 if is_negated else 1 : -1]
    if not members:
        return escape(token)
    return f"[{'^' if is_negated else ''}{'-'.join(map(escape, members.split('-')))}]"
