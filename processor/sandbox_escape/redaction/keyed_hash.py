"""Hashes for the values in a run's state that may be secrets.

The key is random, and the same for the whole process. Stored hashes are valid only under the key that made them.
"""

import os
from hashlib import blake2b

_key = os.urandom(16)


def get_key() -> bytes:
    return _key


def restore_key(key: bytes) -> None:
    """Call it before any scan, with the key of the state that is being loaded."""
    global _key
    _key = key


def hash_secret(secret: bytes) -> bytes:
    """Ignores letter case, since a host name is shown in lower case."""
    return blake2b(secret.lower(), key=_key, digest_size=8).digest()


def hash_value(value: object) -> int:
    """`value` is bytes, or has the same `repr` in every process, which a set does not."""
    data = value if type(value) is bytes else ascii(value).encode()
    return int.from_bytes(blake2b(data, key=_key, digest_size=7).digest())
