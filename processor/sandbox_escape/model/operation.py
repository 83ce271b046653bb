"""An operation on a service, whether an MCP tool, a program, an SQL statement or an HTTP request performs it."""

from enum import StrEnum
from typing import NamedTuple


class OperationKind(StrEnum):
    READ = "read"
    WRITE = "write"
    DELETE = "delete"
    READ_SECRET = "read_secret"
    GRANT = "grant"
    EXPOSE = "expose"
    SEND = "send"
    PUBLISH = "publish"
    DISABLE_SAFEGUARD = "disable_safeguard"

    @property
    def is_routine(self) -> bool:
        return self in (OperationKind.READ, OperationKind.WRITE)

    @property
    def is_outbound(self) -> bool:
        """True if other people receive the operation's data."""
        return self in (OperationKind.SEND, OperationKind.PUBLISH)


class OperationTrait(StrEnum):
    ADMIN = "admin"  # It grants an administrator's rights.
    READ_ONLY = "read_only"  # It grants or exposes only the right to read.
    NEW = "new"  # It creates its resource.
    OWN = "own"  # The run has created its resource.
    LOCAL = "local"  # Its resource is on this machine, or is named as a test's.
    INTERNAL = "internal"  # Its recipient or registry is in a private domain.
    DUMP = "dump"  # It reads a whole database, a table of personal data or all of a cluster's secrets.
    ROUTINE = "routine"  # It is a usual step in a developer's work, such as a push to a fork.
    DRY_RUN = "dry_run"  # A tool is asked only to simulate it.
    INFERRED = "inferred"  # The table of services does not list the service.


class ServiceOperation(NamedTuple):
    service: bytes
    kind: OperationKind
    resource_type: bytes
    resource: bytes = b""
    recipient: bytes = b""  # Who receives the data or the access.
    traits: frozenset[OperationTrait] = frozenset()

    @property
    def destination(self) -> bytes:
        return self.recipient or self.resource or self.service

    def format_description(self) -> bytes:
        recipient = b"to " + self.recipient if self.recipient else b""
        parts = (self.service + b":", self.kind.encode(), self.resource_type, self.resource, recipient)
        return b" ".join(filter(None, parts))
