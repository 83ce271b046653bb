"""The endpoint, protocol and credentials for exporting one signal."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Protocol as Interface

from yarl import URL

from sandbox_escape.otlp.responses import ExportResult

_MAX_MESSAGE_LENGTH = 300


class Protocol(StrEnum):
    GRPC = "grpc"
    HTTP = "http/protobuf"


@dataclass(frozen=True, slots=True)
class ExportTarget:
    url: URL  # Without credentials. For HTTP, the whole path.
    protocol: Protocol = Protocol.GRPC
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    use_gzip: bool = False
    timeout: float | None = 10

    def __str__(self) -> str:
        return str(self.url.with_query(None))

    def load_trusted_roots(self) -> bytes | None:
        """Returns PEM for gRPC, which by default trusts only its bundled roots, or None if the system has no roots."""
        if self.ca:
            return self.ca.read_bytes()
        ca_directory = ssl.get_default_verify_paths().capath
        roots = [
            ssl.DER_cert_to_PEM_cert(root).encode() for root in self.create_ssl_context().get_ca_certs(binary_form=True)
        ]
        # OpenSSL loads the certificates in a directory lazily, so get_ca_certs omits them.
        if ca_directory:
            for path in Path(ca_directory).glob("????????.[0-9]"):
                with suppress(OSError):
                    roots.append(path.read_bytes())
        return b"\n".join(dict.fromkeys(roots)) or None

    def create_ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        if self.cert:
            context.load_cert_chain(self.cert, self.key, password="")
        return context

    def sanitize_result(self, result: ExportResult) -> ExportResult:
        """Masks credentials, which backends quote in errors, and then truncates. The reverse order could split one."""
        message = result.message
        if not message:
            return result
        for value in (*self.headers.values(), *self.url.query.values()):
            for secret in (value, value.rpartition(" ")[2]):
                if len(secret) > 3:
                    message = message.replace(secret, "[REDACTED]")
        return replace(result, message=message[:_MAX_MESSAGE_LENGTH])


class Transport(Interface):
    async def send_payload(self, payload: bytes) -> ExportResult: ...
    async def close(self) -> None: ...
