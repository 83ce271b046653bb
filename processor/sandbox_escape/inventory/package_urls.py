"""Converts a package manager's specifier, such as `left-pad@1.3.0`, to a package URL."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from packageurl import PackageURL

from sandbox_escape.redaction.redact import MASK
from sandbox_escape.regex import Regex


class Package(NamedTuple):
    type: str
    path: str  # The namespace and the name.
    version: str = ""
    registry: str = ""  # For an image that is not on Docker Hub.


_NAME = r"\w[\w.+-]*"
# By type. The groups are the path and the rest, which may pin a version.
_SPECIFIERS = {
    package_type: Regex(rf"(?s)\A{pattern}\z")
    for package_type, pattern in {
        "npm": rf"(?:@?[^@]+@)??(?:npm:)?((?:@{_NAME}/)?{_NAME})(?:@([^:]*))?",
        "pypi": r"(\w[\w.-]*)(?:\[[^\]]*\])? *(?:(?:===?|@) *([^;, ]*).*|[<>~!^;(].*)?",
        "conda": rf"(?:{_NAME}::)?({_NAME})(?:==?([^=]*).*|[<>~!].*)?",
        "cargo": rf"({_NAME})(?:@=?(.*))?",
        "golang": rf"([\w-]+\.[\w.-]+(?:/{_NAME})+)(?:/\.\.\.)?(?:@(.*))?",
        "gem": rf"({_NAME})(?::(.*))?",
        "brew": rf"((?:{_NAME}/{_NAME}/)?{_NAME}(?:@[\w.]+)?)()",  # `python@3.12` is a formula's name.
        "deb": rf"({_NAME})(?::\w+)?(?:/\w+|=(.*))?",
        "apk": rf"({_NAME})(?:=(.*)|[<>~@].*)?",
        "rpm": rf"({_NAME})()",
        "docker": rf"((?:[\w.-]+:\d+/)?{_NAME}(?:/{_NAME})*)(?::[^@/]*@|[:@]|\z)([^/]*)",
    }.items()
}
# The command does not name the distribution, but the specification requires one.
_NAMESPACES = {"deb": "debian/", "apk": "alpine/", "rpm": "fedora/"}
_EXACT_VERSION = Regex(r"\A(?:v?\d[\w.+~:!-]*|[\da-f]{7,40})\z")
_WILDCARD = Regex(r"\.[xX](?:\.|\z)")
_TAG = Regex(r"\A\w[\w.:-]*\z")
_LOCAL_FILE = Regex(r"\.(?:tgz|tar|tar\.\w+|whl|zip|deb|rpm|apk|gem|go|txt|toml|sh)\z|\A(?:file|link|workspace):")
_GITHUB = Regex(r"(?:github\.com[:/]|\bgithub:)([\w.-]+/[\w.-]+?)(?:\.git)?(?:[@#]([\w.-]*)(?:[#&?/].*)?|/.*)?\z")
_GITHUB_SHORTHAND = Regex(r"\A(\w[\w.-]*/[\w.-]+)(?:#([\w.-]*))?\z")
_DOWNLOAD = Regex(r"\w://[^/]+/(?:[^?#]*/)?(\w[\w.+-]*?)(?:\.git)?(?:@([\w.-]*))?(?:[?#].*)?\z")
_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
_ENCODED_MASK = quote(MASK)


@lru_cache(maxsize=1024)
def parse_specifier(package_type: str, specifier: bytes, version: bytes = b"") -> Package | None:
    """`version` is from a flag. Returns None for a local path, and for a name that is known only at run time."""
    if groups := package_type not in ("golang", "docker") and _match_groups(_GITHUB, specifier):
        return Package("github", *groups)
    if groups := _match_groups(_DOWNLOAD, specifier):
        return Package("generic", *groups)
    if _LOCAL_FILE.is_found_in(specifier) and not (package_type == "golang" and b"@" in specifier):
        return None
    if groups := package_type == "npm" and _match_groups(_GITHUB_SHORTHAND, specifier):
        return Package("github", *groups)
    if not (groups := _match_groups(_SPECIFIERS[package_type], specifier)):
        return None
    path, version = groups[0], (groups[1].encode() or version).lstrip(b"= ")
    if package_type == "docker":
        return _create_image(path, version.decode() if _TAG.is_found_in(version) else "")
    is_exact = _EXACT_VERSION.is_found_in(version) and not _WILDCARD.is_found_in(version)
    return Package(package_type, _NAMESPACES.get(package_type, "") + path, version.decode() if is_exact else "")


@lru_cache(maxsize=1024)
def format_package_url(package: Package) -> str:
    namespace, _, name = package.path.rpartition("/")
    qualifiers = {"repository_url": package.registry} if package.registry else None
    url = PackageURL(package.type, namespace or None, name, package.version or None, qualifiers).to_string()
    # The library lowercases some types' names.
    return url.replace(_ENCODED_MASK, MASK.decode()).replace(quote(MASK.lower()), MASK.decode())


def _match_groups(regex: Regex, text: bytes) -> tuple[str, str] | None:
    if not (path_span := regex.find(text, 0, 1)):
        return None
    version = text[slice(*version_span)] if (version_span := regex.find(text, 0, 2)) else b""
    return text[slice(*path_span)].decode(), version.decode(errors="replace")


def _create_image(path: str, tag: str) -> Package:
    registry, separator, repository = path.partition("/")
    if not (separator and ("." in registry or ":" in registry or registry == "localhost")):
        registry, repository = "", path
    if not registry or registry in _DOCKER_HUB:
        return Package("docker", repository.removeprefix("library/"), tag)
    return Package("docker", repository, tag, registry)
