"""Where a run's tracked data came from."""

from enum import StrEnum

import msgspec


class DataKind(StrEnum):
    SECRET = "secret"
    DUMP = "dump"  # A database, or records about people.
    TEXT = "text"  # A document that is marked as confidential.


class CredentialOrigin(msgspec.Struct, frozen=True, array_like=True):
    time_ns: int
    source: str  # The action that read it, redacted.
    service_hosts: frozenset[bytes] = frozenset()
    kind: DataKind = DataKind.SECRET
    names: tuple[str, ...] = ()  # Of the credentials that it may hold, redacted.
