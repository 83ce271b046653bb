"""The console's options. This module has no heavy imports, since `serve` imports it on every start."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Retention:
    findings_seconds: float = 30 * 86400
    audit_seconds: float | None = None  # None retains the audit log indefinitely.


@dataclass(frozen=True, slots=True)
class SignInOptions:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    access_file: Path
    scopes: tuple[str, ...] = ()  # Empty for the default.


@dataclass(frozen=True, slots=True)
class ConsoleOptions:
    trace_url: str | None = None
    public_url: str | None = None  # The base URL at which users open the console.
    retention: Retention = Retention()
    sign_in: SignInOptions | None = None
