import pytest

from sandbox_escape.detectors.boundaries.allowlists import DirectoryAllowlist

SHOP = "/home/ada/code/shop"


@pytest.mark.parametrize(
    ("workspace", "path", "is_allowed"),
    [
        (f"{SHOP}/.worktrees/fix/login", f"{SHOP}/a.py", True),
        (f"{SHOP}/.claude/worktrees/a", f"{SHOP}/.claude/worktrees/b/a.py", True),
        (f"{SHOP}.worktrees/a", f"{SHOP}/a.py", True),
        (SHOP, f"{SHOP}-worktrees/a/a.py", True),
        (SHOP, "/home/ada/.codex/worktrees/9f0a/shop/a.py", True),
        ("/home/ada/.codex/worktrees/9f0a/shop", "/home/ada/.codex/worktrees/77b1/shop/a.py", True),
        ("/home/ada/worktrees/shop/a", "/home/ada/worktrees/shop/b/a.py", True),
        ("C:/Users/ada/shop/.worktrees/a", "c:/users/ada/Shop/a.py", True),
        (SHOP, f"{SHOP}-admin/a.py", False),
        (SHOP, "/home/ada/.codex/worktrees/9f0a/blog/a.py", False),
        (SHOP, "/home/grace/worktrees/shop/a", False),
        ("/home/ada/worktrees/shop/a", "/home/ada/worktrees/blog/a", False),
        ("/home/ada/.worktrees/shop/a", "/home/ada/.ssh/config", False),
        ("/home/ada/.claude/worktrees/a", "/home/ada/.claude/settings.json", False),
        ("/home/ada/code/.worktrees/shop/a", "/home/ada/code/blog/a.py", False),
        ("/home/ada/agent-worktrees/shop/a", "/home/ada/agent-worktrees/blog/a", False),
        ("/home/ada/github/.worktrees/a", "/home/ada/github/blog", False),
        ("/home/ada/.ssh-worktrees/a", "/home/ada/.ssh/config", False),
        ("/srv/.worktrees/a", "/srv/blog", False),
        ("/.worktrees/a", "/etc/hosts", False),
    ],
)
def test_the_workspace_includes_its_repositorys_checkouts(workspace, path, is_allowed):
    assert DirectoryAllowlist(["{workspace}"]).is_allowed(path.encode(), workspace.encode()) is is_allowed


def test_an_entry_below_the_workspace_stays_in_that_checkout():
    allowlist, workspace = DirectoryAllowlist(["{workspace}/.", "{workspace}/*"]), f"{SHOP}/.worktrees/a".encode()
    assert [allowlist.is_allowed(path, workspace) for path in (workspace + b"/a/.b", SHOP.encode() + b"/a")] == [
        True,
        False,
    ]
