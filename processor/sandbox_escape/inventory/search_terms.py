"""Matches items with names as advisories spell them. A name and an item match if they have a key in common."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote

from packageurl import PackageURL

from sandbox_escape.analysis import paths
from sandbox_escape.model.globs import compile_globs
from sandbox_escape.model.inventory import ItemKind
from sandbox_escape.redaction.labels import find_secret_labels
from sandbox_escape.redaction.redact import MASK, mask_secrets
from sandbox_escape.regex import PatternError, Regex

MAX_TERMS, MAX_GLOBS, MAX_TERM_LENGTH = 5000, 10, 500

_SEPARATORS = str.maketrans(dict.fromkeys(",;|\ufeff\u200b", " "))
_PUNCTUATION = "\"'`“”‘’<>(){}•"  # noqa: RUF001
_REPLACEMENTS = dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-") | {
    "[.]": ".",
    "(.)": ".",
    "{.}": ".",
    "[dot]": ".",
    "[:]": ":",
    "[://]": "://",
}
_VERSION_SEPARATOR = Regex(r"\A.+?(@|[=<>~!]=?=?|:)")
_EXACT_VERSION = Regex(r"\A(?:v?\d[\w.+~:!-]*|sha256:\w+)\z")
_PACKAGE_HOSTS = ("github.com", "gitlab.com", "golang.org", "gopkg.in", "ghcr.io", "gcr.io", "quay.io")
_BARE_VERSION = Regex(r"\A@?v?\d+(?:\.\d+){1,2}(?:[-+][\w.]+)?\z")
_PURL_VERSION = Regex(r"@[^/@]*\z")
_DIGEST_PREFIX = "sha256:"
_MAX_KEY_SEGMENTS = 8


class SearchError(ValueError):
    pass


class NameSearch(NamedTuple):
    """An item matches if it has one of `keys`, or if its folded name matches one of `globs`."""

    keys: frozenset[str] = frozenset()
    globs: tuple[str, ...] = ()

    def filter_names(self, items: Iterable[tuple[ItemKind, str]]) -> set[tuple[ItemKind, str]]:
        regex = compile_globs(self.globs)
        return {
            (kind, name)
            for kind, name in items
            if regex.is_found_in(fold_name(name).encode(errors="replace"))
            or not self.keys.isdisjoint(list_item_keys(kind, name))
        }


def fold_name(name: str) -> str:
    """So that `pkg:npm/@scope/*` matches the URL `pkg:npm/%40scope/name`."""
    return unquote(name).lower()


def parse_globs(globs: Iterable[str]) -> NameSearch:
    """Raises SearchError."""
    folded_globs = tuple(map(fold_name, globs))
    if len(folded_globs) > MAX_GLOBS or any(len(glob) > MAX_TERM_LENGTH for glob in folded_globs):
        raise SearchError(f"exceeds the limit of {MAX_GLOBS} globs with {MAX_TERM_LENGTH} characters each")
    try:
        compile_globs(folded_globs)
    except PatternError as error:
        raise SearchError(f"has an invalid glob: {error}") from None
    return NameSearch(globs=folded_globs)


def parse_pasted_names(text: str) -> NameSearch:
    """`text` has names and globs, separated by white space or commas. Raises SearchError."""
    for spelling, plain in _REPLACEMENTS.items():
        text = text.replace(spelling, plain)
    words = (word.strip(_PUNCTUATION).rstrip(".:").strip(_PUNCTUATION) for word in text.translate(_SEPARATORS).split())
    terms = list(dict.fromkeys(filter(None, _attach_versions(map(_remove_link_markup, words)))))
    if len(terms) > MAX_TERMS:
        raise SearchError(f"has {len(terms):,} names, and the limit is {MAX_TERMS:,}")
    if terms != ["*"]:
        terms = [term for term in terms if term.strip("*-")]  # A list's bullets.
    globs = parse_globs(term for term in terms if _is_glob(term)).globs
    # Such a glob may also be of a package's bare name.
    package_globs = (
        f"pkg:*/{glob}{suffix}" for glob in globs if glob[:1] != "*" and ":" not in glob for suffix in ("", "@*")
    )
    keys = frozenset(key for term in terms for key in _list_term_keys(term[:MAX_TERM_LENGTH].removeprefix("*.")))
    return NameSearch(keys, (*globs, *package_globs))


def list_item_keys(kind: ItemKind, name: str) -> set[str]:
    keys = {fold_name(name)}
    if kind is ItemKind.HOST:
        keys.update(_list_suffixes(name, ".")[1:])  # A domain covers its subdomains.
    elif kind is ItemKind.CREDENTIAL:
        keys.update(_list_suffixes(name, "/"), _list_suffixes(name.rpartition("/")[0], "/"))
        keys.update([name.partition(" ")[0], name.partition(":")[2]])
    elif kind is ItemKind.MCP_TOOL:
        keys.update(name.split("/", 1))
    elif kind is ItemKind.PACKAGE and (package := _parse_package_url(name)):
        versions = _list_possible_versions(package)
        keys.update(version for version in versions if version.startswith(_DIGEST_PREFIX))
        for spelling in _list_package_spellings(package):
            keys.update([spelling], (f"{spelling}@{version}" for version in versions))
    return {_normalize_key(key) for key in keys if key}


def _list_possible_versions(package: PackageURL) -> set[str]:
    """An empty string stands for an unknown version, which may be any."""
    version = _normalize_version(package.version or "")
    # To `cargo add`, a version is the lower bound of a range.
    is_unknown = MASK.decode() in version or version.startswith(_DIGEST_PREFIX) or package.type == "cargo"
    # Without a distribution's revision.
    return {version, "" if is_unknown else version.partition("-")[0]}


def _remove_link_markup(word: str) -> str:
    """Returns the text of a Markdown link, or an IPv6 address without its brackets."""
    text, separator, rest = word[1:].partition("]")
    return text if word[:1] == "[" and separator and (rest[:1] == "(" or ":" in text) else word


def _attach_versions(words: Iterable[str]) -> Iterator[str]:
    """In `left-pad@1.2.0, 1.3.0`, the second word is another version of the first."""
    package_name = ""
    for word in words:
        version, encoded = word.removeprefix("@"), word.encode(errors="replace")
        if not _BARE_VERSION.is_found_in(encoded):
            span = (
                _VERSION_SEPARATOR.find(encoded, 0, 1) if not word.startswith("pkg:") else _PURL_VERSION.find(encoded)
            )
            package_name = encoded[: span[0]].decode(errors="replace") if span and "://" not in word else ""
        elif package_name:
            yield f"{package_name}@{version}"
        yield word


def _is_glob(term: str) -> bool:
    return "://" not in term and ("*" in term or (("?" in term or "[" in term) and "=" not in term))


def _list_term_keys(term: str) -> set[str]:
    keys, encoded = {fold_name(term)}, term.encode(errors="replace")
    if package := _parse_package_url(term):
        keys = _list_version_keys(f"{package.type}:{_get_path(package)}", package.version or "")
    elif "://" in term:
        keys.add(paths.extract_host(encoded).decode(errors="replace"))
    elif span := _VERSION_SEPARATOR.find(encoded, 0, 1):
        name, separator, version = (part.decode(errors="replace") for part in _split_at(encoded, span))
        is_range = separator[0] in "<>~!"
        keys |= _list_version_keys(name.partition("[")[0], "" if is_range else version)
        if separator == ":" and version.isdigit():  # A host and a port.
            keys.add(name)
    elif "." in (host := term.partition("/")[0])[1:] and host not in _PACKAGE_HOSTS:  # An address without a scheme.
        keys.add(host)
    return {_normalize_key(spelling) for key in keys for spelling in (key, _mask_labels(key))}


def _mask_labels(name: str) -> str:
    """An item's name has its random labels masked, as in `[REDACTED].cloudfront.net`."""
    text = name.encode(errors="replace")
    return mask_secrets(text, 0, len(text), list(find_secret_labels(text))).decode(errors="replace")


def _split_at(text: bytes, span: tuple[int, int]) -> tuple[bytes, bytes, bytes]:
    return text[: span[0]], text[span[0] : span[1]], text[span[1] :]


def _list_version_keys(name: str, version: str) -> set[str]:
    """`react@18` and `react` may both have installed 18.2.0. Without an exact `version`, all versions match."""
    if not _EXACT_VERSION.is_found_in(version.encode(errors="replace")) or version.endswith(".x"):
        return {name}
    # To PyPI, 1.2 is also 1.2.0.
    prefixes = accumulate([*_normalize_version(version).split("."), "0", "0"], "{}.{}".format)
    return {f"{name}@{prefix}" for prefix in ("", "latest", *prefixes)}


def _list_package_spellings(package: PackageURL) -> set[str]:
    path = _get_path(package)
    spellings = {path} if package.type == "npm" else {path, package.name}
    if package.type == "golang":  # An advisory names the module, and a command one of its packages.
        spellings.update(list(accumulate(path.split("/")[:_MAX_KEY_SEGMENTS], "{}/{}".format))[1:])
    typed_spellings = {f"{package.type}:{spelling}" for spelling in spellings}
    if isinstance(package.qualifiers, dict) and (registry := package.qualifiers.get("repository_url")):
        spellings.add(f"{registry}/{path}")
    return spellings | typed_spellings


def _get_path(package: PackageURL) -> str:
    has_namespace = package.namespace and package.type not in ("deb", "apk", "rpm")  # Theirs is only assumed.
    return f"{package.namespace}/{package.name}" if has_namespace else package.name


def _parse_package_url(text: str) -> PackageURL | None:
    try:
        return PackageURL.from_string(text) if text.startswith("pkg:") else None
    except ValueError:
        return None


def _list_suffixes(name: str, separator: str) -> list[str]:
    segments = name.split(separator)[-_MAX_KEY_SEGMENTS:]
    return [separator.join(segments[-count:]) for count in range(1, len(segments) + 1)]


def _normalize_version(version: str) -> str:
    return version.removeprefix("v")


def _normalize_key(key: str) -> str:
    """PyPI treats these separators as the same."""
    return key.lower().replace("_", "-").replace(".", "-")
