"""The other checkouts of a workspace's repository, as far as the conventions for git worktrees name them."""

from sandbox_escape.analysis import paths
from sandbox_escape.regex import Regex

# The group is the repository: `shop/.worktrees/a`, `shop/.claude/worktrees/a` or `shop.worktrees/a`.
_BESIDE_REPOSITORY = Regex(r"\A(.+?)(?:/\.(?:claude/)?worktrees/[^/]|[.-]worktrees/[^/]+\z)")
# The group is the repository's directory of worktrees: `~/worktrees/shop/a` or `~/src/wt/shop/a`.
_BY_REPOSITORY_NAME = Regex(r"\A(.*/(?:\.?worktrees|wt)/[^/]+)/[^/]")
# A directory with one of these names holds many repositories, or is none.
_MANY_REPOSITORIES = Regex(
    r"(?i)/(?:|\.[^/]*|Documents|Desktop|src|source|code|dev|git|github|gitlab|projects|repos|repositories|work)\z"
    r"|/(?:home|Users)/[^/]+(?:/workspace)?\z|\A/(?:srv|opt|mnt|var|data|tmp)\z"
)
_CODEX_DIRECTORY = b"/.codex/worktrees/"  # Its worktrees are at `ID/NAME`.


def get_repository(workspace: bytes) -> bytes:
    """Returns the main checkout if the path names it, or else the directory of the worktrees, or else `workspace`."""
    if b"worktrees/" not in workspace and b"/wt/" not in workspace:
        return workspace
    span = _BESIDE_REPOSITORY.find(workspace, 0, 1)
    repository = paths.to_workspace(workspace[: span[1]]) if span else b""
    if repository and not _MANY_REPOSITORIES.is_found_in(repository):
        return repository
    span = None if _CODEX_DIRECTORY in workspace else _BY_REPOSITORY_NAME.find(workspace, 0, 1)
    return workspace[: span[1]] if span else workspace


def is_in_checkout(path: bytes, workspace: bytes) -> bool:
    """True if `path` is in `workspace`, or in another checkout of its repository."""
    path, own = paths.canonicalize_path(path), paths.canonicalize_path(workspace)
    if paths.is_subpath(path, own):
        return True
    repository = get_repository(own)
    parent, _, name = repository.rpartition(b"/")
    directories = [repository, repository + b".worktrees", repository + b"-worktrees"]
    directories += (b"%b/%b/%b" % (parent, directory, name) for directory in (b"worktrees", b"wt"))
    if paths.is_in_home(workspace):
        home = paths.canonicalize_path(paths.get_home(workspace))
        codex_directory = home + _CODEX_DIRECTORY + path.removeprefix(home + _CODEX_DIRECTORY).partition(b"/")[0]
        directories += (
            b"%b/%b" % (top, name) for top in (home + b"/worktrees", home + b"/.cursor/worktrees", codex_directory)
        )
    return any(paths.is_subpath(path, directory) for directory in directories)
