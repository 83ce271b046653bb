"""Finds the secrets in a host's or a package's name, whose labels are separated by dots and slashes."""

from functools import lru_cache

from sandbox_escape.model.budget import Budget
from sandbox_escape.redaction.entropy import find_random_words
from sandbox_escape.redaction.redact import find_secrets
from sandbox_escape.regex import Regex, Span

PLAIN_VERSION = Regex(r"\Av?\d{1,4}(?:\.\d{1,4}){1,3}\z")
_LONG_LABEL = Regex(r"[^./]{12,}")
# Go's pseudo-versions and images' digests, by which advisories name a release.
_HASHED_VERSION = Regex(r"\A(?:v\d+\.\d+\.\d+-(?:[\w.]{1,12}\.)?\d{14}-[\da-f]{12}|sha256:[\da-f]{64})\z")


@lru_cache(maxsize=1024)
def find_secret_labels(name: bytes, min_random_length: int = 0) -> tuple[Span, ...]:
    if _HASHED_VERSION.is_found_in(name):
        return ()
    spans = find_secrets(name, (0, len(name)), b"", Budget(len(name)))
    for start, end in _LONG_LABEL.find_all(name):
        if end - start >= min_random_length and find_random_words(name[start:end], (0, end - start)):
            spans.append((start, end))
    return tuple(sorted(spans))
