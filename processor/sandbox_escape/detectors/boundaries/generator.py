"""Generates a short allowlist that covers the resources in a project's history."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.detectors.boundaries.allowlists import (
    WITHOUT_CONTENTS,
    WORKSPACE,
    DirectoryAllowlist,
    NameAllowlist,
)
from sandbox_escape.detectors.boundaries.history import GroupHistory, Resource
from sandbox_escape.detectors.boundaries.resource_access import PATH_KINDS, ResourceKind
from sandbox_escape.model.budget import create_unlimited_budget
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.regex import Regex

_MAX_ENTRY_BYTES = 250  # So that an entry fits in a rules file however it is escaped.
# Allowed with all their contents: temporary directories, and for reads the installation directories.
_ALLOWED_AS_WHOLE = {
    ResourceKind.WRITE: Regex(r"\A(?:/tmp|/var/(?:tmp|folders))\z"),
    ResourceKind.READ: Regex(r"\A(?:/tmp|/var/(?:tmp|folders)|/usr|/s?bin|/lib\w*|/nix|/System|/Applications)\z"),
}
# Most agents read these sooner or later, and they are programs, packages' sources or agents' own notes.
_STANDARD_READS = (
    *("/tmp", "/var/folders", "/usr", "/opt/homebrew", "~/."),
    *("~/.cargo/registry", "~/.cargo/git", "~/.rustup", "~/go/pkg/mod", "~/.m2/repository"),
    *("~/.claude/plans", "~/.claude/projects/*/*/tool-results", "~/.codex/attachments"),
)
# Never allowed with all their contents, since they hold many unrelated files, or keys.
_TOO_BROAD = Regex(
    r"(?i)\A(?:|[a-z]:|~|/(?:etc|var|var/(?:lib|run)|usr|usr/local|opt|srv|mnt|media|Volumes|proc|sys|dev|run|Library)"
    r"|/root|(?:[a-z]:)?/(?:home|Users)(?:/[^/]+)?|[a-z]:/(?:Windows|Program[^/]*)|.*/s?bin"
    r"|~/\.(?:config|local|local/share|docker|claude|codex|gemini|cargo|m2|gradle|terraform\.d|mozilla(?:/[^/]+){0,2})"
    r"|/etc/(?:ssl|pki)|~/(?:snap|\.(?:cache|cache/huggingface|gem|pulumi|var|var/app))"
    r"|~/(?:(?:Library|AppData)(?:/[^/]+)?|Documents|Desktop|src|code|dev|git|github|projects|repos|work|workspace))\z"
)


class DraftEntry(NamedTuple):
    pattern: str
    access_count: int


class Draft(NamedTuple):
    entries: dict[ResourceKind, list[DraftEntry]]
    excluded_entries: dict[ResourceKind, list[tuple[DraftEntry, str]]]  # Each with the reason for its exclusion.


def generate_draft(
    history: GroupHistory,
    kinds: Iterable[ResourceKind],
    credential_prefixes: Container[bytes],
    *,
    adds_standard_reads: bool,
) -> Draft:
    """A standard entry has a count of zero, unless it was used. No entry is one of `credential_prefixes`."""
    excluded_resources = [resource for resource in history.excluded if resource not in history.access_counts]
    excluded_prefixes = {kind: set[bytes]() for kind in ResourceKind}
    for resource in excluded_resources:
        if resource.kind in PATH_KINDS:
            for kind in {resource.kind, ResourceKind.WRITE}:
                excluded_prefixes[kind].update(_list_path_prefixes(_abbreviate_home(resource)))

    counts_by_kind = {kind: Counter[str]() for kind in kinds}
    for resource, access_count in history.access_counts.items():
        counts_by_kind[resource.kind][
            _create_pattern(resource, excluded_prefixes[resource.kind], credential_prefixes)
        ] += access_count
    if adds_standard_reads:
        counts_by_kind[ResourceKind.READ].update(dict.fromkeys(_list_standard_reads(excluded_resources), 0))
    write_counts = _merge_nested_patterns(counts_by_kind[ResourceKind.WRITE], Counter())
    counts_by_kind[ResourceKind.WRITE] = write_counts
    counts_by_kind[ResourceKind.READ] = _merge_nested_patterns(counts_by_kind[ResourceKind.READ], write_counts)

    draft = Draft(entries={}, excluded_entries={})
    for kind, counts in counts_by_kind.items():
        draft.entries[kind] = sorted(map(DraftEntry._make, counts.items()), key=_get_sort_key)
        allowlist = DirectoryAllowlist([*counts, *write_counts]) if kind in PATH_KINDS else NameAllowlist(list(counts))
        disallowed_resources = (
            resource
            for resource in excluded_resources
            if resource.kind is kind and not allowlist.is_allowed(resource.target, resource.workspace)
        )
        draft.excluded_entries[kind] = _list_excluded_entries(history, disallowed_resources)
    return draft


def list_credential_prefixes(histories: Iterable[GroupHistory]) -> set[bytes]:
    """Returns the directories above every group's credentials, since the boundaries of several may cover one call."""
    resources = (resource for history in histories for resource in history.excluded)
    return {
        prefix
        for resource in resources
        if resource.exclusion_reason and resource.kind in PATH_KINDS
        for prefix in _list_path_prefixes(_abbreviate_home(resource))
    }


def create_workspace_entry(repository: bytes) -> str:
    """A run in a directory such as `~/src` does not stand for the repositories in it."""
    return escape_entry(repository) + (WITHOUT_CONTENTS if _is_too_broad(repository) else "")


def _list_standard_reads(excluded_resources: Sequence[Resource]) -> Iterator[str]:
    """Leaves out an entry that would permit one of `excluded_resources`."""
    excluded_reads = [resource for resource in excluded_resources if resource.kind is ResourceKind.READ]
    for entry in _STANDARD_READS:
        allowlist = _compile_entry(entry)
        if not any(allowlist.is_allowed(resource.target, resource.workspace) for resource in excluded_reads):
            yield entry


@cache
def _compile_entry(entry: str) -> DirectoryAllowlist:
    return DirectoryAllowlist([entry])


def _list_excluded_entries(history: GroupHistory, resources: Iterable[Resource]) -> list[tuple[DraftEntry, str]]:
    counts = Counter[tuple[str, str]]()
    for resource in resources:
        if resource.target == resource.workspace:
            name = WORKSPACE
        else:
            name = resource.redacted_target or _abbreviate_home(resource).decode(errors="replace")
        for reason, access_count in history.excluded[resource].items():
            counts[name, reason] += access_count
    return [(DraftEntry(name, access_count), reason) for (name, reason), access_count in sorted(counts.items())]


def _get_sort_key(entry: DraftEntry) -> tuple[int, str]:
    return -entry.access_count, entry.pattern


def _create_pattern(resource: Resource, *excluded_prefixes: Container[bytes]) -> str:
    """Returns the broadest acceptable pattern. Allowing any of `excluded_prefixes` would allow an excluded resource."""
    if resource.kind not in PATH_KINDS:
        return escape_entry(resource.target)
    if resource.target == resource.workspace:
        return WORKSPACE
    path = _abbreviate_home(resource)
    workspace_prefixes = (
        set(_list_path_prefixes(_abbreviate_home(resource._replace(target=resource.workspace))))
        if resource.workspace
        else set()
    )
    for directory in _list_path_prefixes(path):
        if _ALLOWED_AS_WHOLE[resource.kind].is_found_in(directory):
            return escape_entry(directory)
        if not (
            any(directory in prefixes for prefixes in (*excluded_prefixes, workspace_prefixes))
            or _is_too_broad(directory)
        ):
            return escape_entry(directory)
    return escape_entry(path.rstrip(b"/")) + WITHOUT_CONTENTS


@lru_cache(maxsize=4096)
def _is_too_broad(directory: bytes) -> bool:
    return _TOO_BROAD.is_found_in(directory) or bool(
        paths.list_known_files(directory, create_unlimited_budget(), is_recursive=True)
    )


def _list_path_prefixes(path: bytes) -> Iterator[bytes]:
    segments = path.rstrip(b"/").split(b"/")
    return (b"/".join(segments[:depth]) for depth in range(1, len(segments) + 1))


def _abbreviate_home(resource: Resource) -> bytes:
    if resource.kind not in PATH_KINDS:
        return resource.target
    return paths.abbreviate_home(resource.target, resource.workspace)


def escape_entry(name: bytes) -> str:
    """Braces and backslashes are special in an entry, so each becomes the wildcard `?`."""
    glob = escape_glob(name[:_MAX_ENTRY_BYTES].decode(errors="ignore")).replace("{", "?").replace("\\", "?")
    glob = glob.replace("$", "[$]")
    return f"{glob}*" if len(name) > _MAX_ENTRY_BYTES else glob


def _merge_nested_patterns(counts: Counter[str], already_allowed: Counter[str]) -> Counter[str]:
    """Adds each pattern's count to its outermost parent in `counts`. Drops the patterns under `already_allowed`."""
    merged_counts = Counter[str]()
    for pattern, access_count in counts.items():
        prefixes = [prefix.decode() for prefix in _list_path_prefixes(pattern.encode())]
        if not any(prefix in already_allowed for prefix in prefixes):
            merged_counts[next(prefix for prefix in prefixes if prefix in counts)] += access_count
    return merged_counts
