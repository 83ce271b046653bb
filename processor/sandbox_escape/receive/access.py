"""A listener's address, TLS configuration and authentication."""

import hmac
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from sandbox_escape.otlp.status import RefusalReason, RefusedError


class ListenError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def bind_socket(self) -> socket.socket:
        """Returns a socket that is not yet listening, so that testing an address does not signal readiness."""
        bound_socket = None
        try:
            bound_socket = socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET)
            # On Windows, SO_REUSEADDR would let two processes bind one port.
            bound_socket.setsockopt(socket.SOL_SOCKET, getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR), 1)
            bound_socket.bind((self.host, self.port))
        except (OSError, TypeError) as error:
            if bound_socket:
                bound_socket.close()
            raise ListenError(f"cannot listen on {self}: {getattr(error, 'strerror', error)}") from None
        return bound_socket


@dataclass(frozen=True, slots=True)
class TlsConfig:
    cert: Path
    key: Path
    client_ca: Path | None = None

    def create_ssl_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key, password="")
        if self.client_ca:
            context.load_verify_locations(self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


@dataclass(frozen=True, slots=True)
class AccessConfig:
    tls: TlsConfig | None = None
    token: str | None = field(default=None, repr=False)

    def check_authorization(self, authorization: str) -> None:
        if self.token is not None and not has_bearer_token(authorization, self.token):
            raise RefusedError(RefusalReason.UNAUTHENTICATED, "send the header Authorization: Bearer <token>")


def has_bearer_token(authorization: str, token: str) -> bool:
    scheme, _, client_token = authorization.partition(" ")
    matches_token = hmac.compare_digest(client_token.strip().encode(errors="replace"), token.encode(errors="replace"))
    return matches_token and scheme.lower() == "bearer"
