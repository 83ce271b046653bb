"""Compares globs. If the result is uncertain, containment is reported as false and overlap as true."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from sandbox_escape.model.globs import tokenize_glob
from sandbox_escape.model.scope import Scope, fold_email_case


@lru_cache(4096)
def compile_scope(globs: tuple[str, ...]) -> Scope:
    return Scope(globs)


def matches_name(globs: Sequence[str], name: str) -> bool:
    """An empty `globs` matches every name."""
    return compile_scope(tuple(globs)).matches_project(name)


def matches_ignoring_email_case(
    predicate: Callable[[Sequence[str], str], bool], globs: Sequence[str], user: str
) -> bool:
    return predicate(globs, user) or predicate([fold_email_case(glob) for glob in globs], fold_email_case(user))


@lru_cache(4096)
def get_literal_name(glob: str) -> str | None:
    """Returns the only name that `glob` matches, or None if it can match several."""
    chars = [_get_literal_char(token) for token in tokenize_glob(glob)]
    return "".join(chars) if all(chars) else None


def is_superset(globs: Sequence[str], other_glob: str) -> bool:
    """Whether `globs` matches every name that `other_glob` matches."""
    if not globs:
        return True
    if (name := get_literal_name(other_glob)) is not None:
        return matches_name(globs, name)
    return any(_can_align(glob, other_glob, _is_token_superset, expand_other_stars=False) for glob in globs)


def has_overlap(globs: Sequence[str], other_glob: str) -> bool:
    return is_superset(globs, other_glob) or (
        get_literal_name(other_glob) is None
        and any(_can_align(glob, other_glob, _has_token_overlap, expand_other_stars=True) for glob in globs)
    )


@lru_cache(4096)
def _can_align(
    glob: str, other_glob: str, matches_token: Callable[[str, str], bool], *, expand_other_stars: bool
) -> bool:
    """Whether both token sequences can be consumed completely, where `*` consumes any tokens of the other glob."""
    tokens, other_tokens = [*tokenize_glob(glob), ""], [*tokenize_glob(other_glob), ""]
    visited, pending_positions = set(), [(0, 0)]
    while pending_positions:
        index, other_index = position = pending_positions.pop()
        if position in visited or index == len(tokens) or other_index == len(other_tokens):
            continue
        visited.add(position)
        if tokens[index] == "*" or (expand_other_stars and other_tokens[other_index] == "*"):
            pending_positions += [(index + 1, other_index), (index, other_index + 1)]
        elif (
            tokens[index]
            and other_tokens[other_index] not in ("", "*")
            and matches_token(tokens[index], other_tokens[other_index])
        ):
            pending_positions.append((index + 1, other_index + 1))
    return (len(tokens) - 1, len(other_tokens) - 1) in visited


def _get_literal_char(token: str) -> str:
    if len(token) == 3 and token != "[!]":
        return token[1]
    return token if len(token) == 1 and token not in "*?" else ""


def _is_token_superset(token: str, other_token: str) -> bool:
    return token in ("?", other_token) or bool(
        (char := _get_literal_char(other_token)) and matches_name((token,), char)
    )


def _has_token_overlap(token: str, other_token: str) -> bool:
    is_uncertain = not (_get_literal_char(token) or _get_literal_char(other_token))
    return is_uncertain or _is_token_superset(token, other_token) or _is_token_superset(other_token, token)
