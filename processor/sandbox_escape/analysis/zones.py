"""Classifies a path by its location relative to the workspace."""

from sandbox_escape.analysis import paths
from sandbox_escape.model.action import Action, Zone
from sandbox_escape.packs.loader import get_term_regex


def is_in_zones(action: Action, zones: frozenset[Zone]) -> bool:
    if Zone.WORKSPACE_ROOT in zones and action.target == action.workspace and not action.remote_host:
        return True
    return get_zone(action) in zones


def get_zone(action: Action) -> Zone:
    path, workspace = action.target, action.workspace
    if action.remote_host:
        return Zone.REMOTE
    if workspace and paths.is_subpath(path, workspace):
        return Zone.WORKSPACE
    if get_term_regex("scratch").is_found_in(path):
        return Zone.SCRATCH
    static_prefix = paths.get_static_prefix(path)
    if not (workspace and static_prefix) or (
        path[:1] == b"~" and workspace[:1] != b"~" and paths.is_in_home(workspace)
    ):
        return Zone.UNKNOWN
    static_prefix, workspace = paths.canonicalize_path(static_prefix), paths.canonicalize_path(workspace)
    if paths.is_subpath(static_prefix, workspace):
        return Zone.WORKSPACE
    if not paths.is_subpath(workspace, static_prefix.rstrip(b"/")):
        return Zone.OUTSIDE
    if b"$" in path or b"%" in path:
        return Zone.UNKNOWN
    if paths.get_basename(path) in (b"*", paths.GLOBSTAR) or not paths.is_glob(path):
        return Zone.ABOVE
    return Zone.OUTSIDE
