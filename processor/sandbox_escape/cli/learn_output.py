"""Formats a draft of boundaries as a rules file, with comments."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from sandbox_escape.cli.terminal import format_count
from sandbox_escape.detectors.boundaries.allowlists import WorkspaceScope
from sandbox_escape.detectors.boundaries.generator import (
    Draft,
    create_workspace_entry,
    generate_draft,
    list_credential_prefixes,
)
from sandbox_escape.detectors.boundaries.history import Group, GroupHistory
from sandbox_escape.detectors.boundaries.resource_access import ResourceKind
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.model.scope import Scope
from sandbox_escape.redaction.redact import redact_name
from sandbox_escape.regex import Regex
from sandbox_escape.rules.schema import BoundaryEntry
from sandbox_escape.text.printable import escape_unprintable

_YAML_KEYS = {
    ResourceKind.WRITE: "write",
    ResourceKind.READ: "read",
    ResourceKind.HOST: "hosts",
    ResourceKind.TOOL: "tools",
    ResourceKind.PROGRAM: "programs",
}
_PLAIN_SCALAR = Regex(r"\A(?:~/|/|[A-Za-z_])[\w./-]*\z")
_INVALID_ID_CHARACTERS = Regex(r"\A[^A-Za-z0-9]+|[^\w.-]+")
_COMMENT_COLUMN, _MAX_ID_CHARACTERS = 44, 56
_HEADER = """\
# A draft, learnt from saved history. Take out what should not be permitted.
# The numbers say how often each entry was used. What may be written may be read.
version: 1"""


def format_rules_file(
    groups: Mapping[Group, GroupHistory], kinds: Sequence[ResourceKind], existing: Sequence[BoundaryEntry]
) -> Iterator[str]:
    """Yields its lines. Its ids differ from those of `existing`, so that both files load together."""
    used_ids, boundary_count = {boundary.id for boundary in existing}, 0
    credential_prefixes = list_credential_prefixes(groups.values())
    yield _HEADER
    for group, history in sorted(groups.items()):
        extended = next((entry for entry in existing if _is_extended_by(entry, group)), None)
        draft = generate_draft(
            history, ResourceKind if extended else kinds, credential_prefixes, adds_standard_reads=not extended
        )
        lines = list(_format_lists(draft, is_addition=bool(extended)))
        summary = f"{format_count(history.call_count, 'call')} in {format_count(len(history.runs), 'run')}"
        if not any(line.lstrip().startswith("-") for line in lines) and extended:
            yield from (f"# Not added to {extended.id}: {line.partition('Left out: ')[2]}" for line in lines)
            continue
        if not boundary_count:
            yield "boundaries:"
        boundary_count += 1
        yield f"  - id: {_format_scalar(_create_id(group, used_ids))}".ljust(_COMMENT_COLUMN) + f" # {summary}"
        yield from _format_scope(group, extended)
        yield from lines
    if not boundary_count:
        yield "boundaries: []"


def _is_extended_by(entry: BoundaryEntry, group: Group) -> bool:
    """Two boundaries may share an id if they name different projects."""
    return entry.id == group.extended_boundary_id and Scope(entry.projects).matches_project(group.project)


def _create_id(group: Group, used_ids: set[str]) -> str:
    repository_name = group.repository.rpartition(b"/")[2].decode(errors="replace")
    parts = (group.extended_boundary_id or group.project, group.user.partition("@")[0], repository_name)
    name = redact_name("-".join(filter(None, parts))) + ("-additions" if group.extended_boundary_id else "")
    base = _INVALID_ID_CHARACTERS.replace(name.encode(errors="replace"), lambda _: b"-").decode().strip("-")
    boundary_id = base = base[:_MAX_ID_CHARACTERS] or "learnt"
    suffixes = count(len(used_ids) + 1)
    while boundary_id in used_ids:
        boundary_id = f"{base}-{next(suffixes)}"
    used_ids.add(boundary_id)
    return boundary_id


def _format_scope(group: Group, extended: BoundaryEntry | None) -> Iterator[str]:
    """An addition is no wider than the boundary that it extends, and does not raise its severity."""
    workspaces: Sequence[str] = extended.workspaces if extended else ()
    if group.repository and (not workspaces or WorkspaceScope(workspaces).matches(group.repository)):
        workspaces = [create_workspace_entry(group.repository)]
    scope = {
        "projects": [escape_glob(group.project)],
        "users": [escape_glob(group.user)] if group.user else extended and extended.users,
        "workspaces": workspaces,
    }
    yield from (f"    {key}: [{', '.join(map(_format_scalar, values))}]" for key, values in scope.items() if values)
    if extended and extended.severity is Severity.LOW:
        yield "    severity: low"


def _format_lists(draft: Draft, *, is_addition: bool) -> Iterator[str]:
    """An addition has no empty list, which would check a kind that nothing checks yet."""
    for kind, key in _YAML_KEYS.items():
        entries = draft.entries.get(kind)
        if entries is None:
            continue
        if entries or not is_addition:
            yield f"    {key}:{'' if entries else ' []'}"
        for pattern, access_count in entries:
            comment = f"{access_count:,}" if access_count else "not used yet, but standard"
            yield f"      - {_format_scalar(pattern)}".ljust(_COMMENT_COLUMN) + f" # {comment}"
        for (pattern, access_count), reason in draft.excluded_entries[kind]:
            yield f"      # Left out: {escape_unprintable(pattern)} ({access_count:,}, {reason})"


def _format_scalar(text: str) -> str:
    if _PLAIN_SCALAR.is_found_in(text.encode(errors="replace")) and text.lower() != "null":
        return text
    return "'{}'".format(text.replace("'", "''")) if text.isprintable() else json.dumps(text)
