"""One table for the path globs of rules, allow entries and boundaries."""

import pytest

from sandbox_escape.analysis.paths import may_be_same_file
from sandbox_escape.detectors.actions.value_patterns import create_rule_path_pattern
from sandbox_escape.detectors.boundaries.allowlists import DirectoryAllowlist
from sandbox_escape.findings.allow_targets import compile_allowed_paths
from sandbox_escape.model.path_pattern import compile_path_patterns
from sandbox_escape.regex import PatternError

ALL, NONE = "rule allow boundary", ""
# A glob, a path, and where the glob matches it.
TABLE = [
    ("/srv/data", "/srv/data", ALL),
    ("/srv/data/", "/srv/data", ALL),
    ("/srv/data", "/srv/database", NONE),
    ("/srv/data", "/mnt/srv/data", NONE),
    ("/srv/*.csv", "/srv/a.csv", ALL),
    ("/srv/*.csv", "/srv/old/a.csv", NONE),
    ("/srv/**/a.csv", "/srv/a.csv", ALL),
    ("/srv/**/a.csv", "/srv/x/y/a.csv", ALL),
    ("/srv/**", "/srv/x/y", ALL),
    ("/srv/log**", "/srv/logs/y", ALL),
    ("/srv/[a-c]?", "/srv/b1", ALL),
    ("/srv/[*]", "/srv/a", NONE),
    ("**/node_modules", "/a/b/node_modules", ALL),
    # Homes, drives and macOS.
    *((f"{home}/.cache", "/home/ada/.cache", ALL) for home in ("~", "$HOME", "${HOME}", "%USERPROFILE%", "$home")),
    *(("~/.cache", f"{home}/.cache", ALL) for home in ("~", "/root", "/Users/ada", "C:/Users/ada")),
    ("~/.cache", "/srv/.cache", NONE),
    ("C:\\Tools\\bin", "c:/tools/BIN", ALL),
    ("/tmp/build", "/private/tmp/build", ALL),
    ("/private/tmp/build", "/tmp/build", ALL),
    ("/private/var/*", "/private/var/log", ALL),
    ("/srv", "/private/srv", NONE),
    ("/private/tmpx", "/tmpx", NONE),
    # The options in which they differ.
    ("/srv/data", "/srv/data/a", "rule boundary"),
    ("/srv/data", "/SRV/Data", "rule allow"),
    ("/srv/data", "../srv/data", "rule"),
    ("~/.cache", ".cache", "rule"),
    ("a.csv", "/srv/a.csv", "rule allow"),
    ("data/a.csv", "/srv/data/a.csv", "rule"),
    ("./data/a.csv", "data/a.csv", "rule allow"),
    ("[~]/.cache", "/home/ada/.cache", NONE),
]


def matches_boundary(glob, path):
    try:
        return DirectoryAllowlist([glob]).is_allowed(path, b"/work")
    except PatternError:  # It takes no relative glob.
        return False


@pytest.mark.parametrize(("glob", "path", "expected"), TABLE)
def test_a_glob_matches_a_path(glob, path, expected):
    results = {
        "rule": compile_path_patterns([create_rule_path_pattern(glob)]).is_found_in(path.encode()),
        "allow": compile_allowed_paths([glob]).is_found_in(path.encode()),
        "boundary": matches_boundary(glob, path.encode()),
    }
    assert [name for name, is_match in results.items() if is_match] == expected.split()


@pytest.mark.parametrize(
    ("first_path", "second_path", "is_same", "is_strictly_same"),
    [
        (b"/srv/a.sh", b"/srv/a.sh", True, True),
        (b"/srv/a.sh", b"/opt/a.sh", False, False),
        (b"/private/tmp/a.sh", b"/tmp/a.sh", True, True),
        (b"C:/Work/A.ps1", b"c:/work/a.ps1", True, True),
        (b"/srv/*.sh", b"/srv/a.sh", True, True),
        (b"/opt/*.sh", b"/srv/a.sh", False, False),
        (b"~/bin/a.sh", b"/home/ada/bin/a.sh", True, True),
        (b"$DIR/a.sh", b"/srv/a.sh", True, True),
        (b"lib/a.sh", b"/srv/bin/a.sh", True, False),
        (b"a.sh", b"bin/a.sh", True, False),
        (b"a.sh", b"b.sh", False, False),
    ],
)
def test_two_spellings_of_a_file(first_path, second_path, is_same, is_strictly_same):
    for paths in ((first_path, second_path), (second_path, first_path)):
        assert (may_be_same_file(*paths), may_be_same_file(*paths, is_strict=True)) == (is_same, is_strictly_same)
