import pytest

from sandbox_escape.inventory.search_terms import MAX_TERMS, SearchError, parse_globs, parse_pasted_names
from sandbox_escape.model.inventory import ItemKind

ITEMS = {
    "pad": (ItemKind.PACKAGE, "pkg:npm/left-pad@1.3.0"),
    "old_pad": (ItemKind.PACKAGE, "pkg:npm/left-pad@1.1.0"),
    "any_pad": (ItemKind.PACKAGE, "pkg:npm/left-pad"),
    "scoped": (ItemKind.PACKAGE, "pkg:npm/%40ctrl/tinycolor@4"),
    "pypi": (ItemKind.PACKAGE, "pkg:pypi/foo-bar@2.0"),
    "go": (ItemKind.PACKAGE, "pkg:golang/github.com/a/b/cmd/c@v1.2.3"),
    "deb": (ItemKind.PACKAGE, "pkg:deb/debian/xz-utils"),
    "image": (ItemKind.PACKAGE, "pkg:docker/org/app@v2?repository_url=ghcr.io"),
    "host": (ItemKind.HOST, "cdn.evil.example"),
    "other_host": (ItemKind.HOST, "notevil.example"),
    "masked": (ItemKind.HOST, "[REDACTED].cloudfront.net"),
    "address": (ItemKind.HOST, "203.0.113.7"),
    "tool": (ItemKind.MCP_TOOL, "github/create_gist"),
    "file": (ItemKind.CREDENTIAL, "~/.aws/credentials"),
}


def list_matches(search):
    matches = search.filter_names(ITEMS.values())
    return " ".join(label for label, item in ITEMS.items() if item in matches)


@pytest.mark.parametrize(
    ("text", "expected_labels"),
    [
        ("left-pad", "pad old_pad any_pad"),
        ("pkg:npm/left-pad", "pad old_pad any_pad"),
        ("left-pad@1.3.0", "pad any_pad"),
        ("pkg:npm/left-pad@1.3.0", "pad any_pad"),
        ("left-pad@^1.0.0", "pad old_pad any_pad"),
        ("pkg:pypi/left-pad left pad", ""),
        ("@ctrl/tinycolor@4.1.1", "scoped"),
        ("pkg:npm/@ctrl/*", "scoped"),
        ("Foo_Bar==2.0", "pypi"),
        ("foo.bar>=1", "pypi"),
        ("foo-bar==2.1", ""),
        ("github.com/a/b@v1.2.3", "go"),
        ("pkg:deb/ubuntu/xz-utils@5.6.1", "deb"),
        ("ghcr.io/org/app:v2", "image"),
        ("evil[.]example", "host"),
        ("hxxps://cdn.evil[.]example/payload?a=*", "host"),
        ("cdn.evil.example/a/b/payload.sh", "host"),
        ("203.0.113[.]7:8000", "address"),
        ("d2x9kq7zvw4mjb.cloudfront.net", "masked"),
        ("left-pad@1.2.0 || 1.1.0, @1.0.0", "old_pad any_pad"),
        ("pkg:npm/left-pad@1.2.0, 1.3.0", "pad any_pad"),
        ("@ctrl/*", "scoped"),
        ("[xz\u2011utils](https://www.example.com/package)", "deb"),
        ("foo-bar==2", "pypi"),
        ("*.cdn.evil.example", "host"),
        ("create_gist .aws", "tool file"),
        ('\ufeff* `left-pad@1.1.0`,\r\n- "xz-utils"; | EVIL.example.', "old_pad any_pad deb host"),
    ],
)
def test_pasted_names(text, expected_labels):
    assert list_matches(parse_pasted_names(text)) == expected_labels


def test_a_glob_matches_whole_names_in_any_letter_case():
    assert list_matches(parse_globs(["PKG:npm/left-pad@1.[!1].?", "*.evil.example", "left-pad"])) == "pad host"


@pytest.mark.parametrize("text", ["[z-a]*", " ".join(map(str, range(MAX_TERMS + 1))), "a" * 600 + "*"], ids=range(3))
def test_an_invalid_search_is_refused(text):
    with pytest.raises(SearchError):
        parse_pasted_names(text)
