"""Finds known secrets in a text, without holding the secrets themselves."""

from collections.abc import Iterable, Mapping

import msgspec

from sandbox_escape.redaction.keyed_hash import hash_secret
from sandbox_escape.regex import Span

_IS_ALPHANUMERIC = [bytes([code]).isalnum() for code in range(256)]


class HashedSecrets(msgspec.Struct, frozen=True, array_like=True):
    length_by_hash: Mapping[bytes, int] = {}  # The oldest first.

    def add(self, secrets: Iterable[bytes], max_count: int) -> tuple["HashedSecrets", int]:
        """Returns the union, and the number of the oldest secrets that it evicts to stay within `max_count`."""
        return self.merge(HashedSecrets({hash_secret(secret): len(secret) for secret in secrets}), max_count)

    def merge(self, other: "HashedSecrets", max_count: int) -> tuple["HashedSecrets", int]:
        merged = list({**self.length_by_hash, **other.length_by_hash}.items())
        return HashedSecrets(dict(merged[-max_count:])), max(len(merged) - max_count, 0)

    def find_all(self, text: bytes, window: Span) -> list[Span]:
        """Returns each occurrence that may overlap `window`, unless a letter or a digit follows it directly."""
        if not self.length_by_hash:
            return []
        lengths = set(self.length_by_hash.values())
        last_end = min(window[1] + max(lengths), len(text))
        return [
            (end - length, end)
            for end in range(window[0] + 1, last_end + 1)
            if end == len(text) or not _IS_ALPHANUMERIC[text[end]]
            for length in lengths
            if length <= end and hash_secret(text[end - length : end]) in self.length_by_hash
        ]


NO_SECRETS = HashedSecrets()
