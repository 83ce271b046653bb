"""Constructs the console from its components."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from sandbox_escape.console.auth.oidc import OidcProvider
from sandbox_escape.console.auth.role_bindings import AccessFile
from sandbox_escape.console.findings.notification_store import NotificationStore
from sandbox_escape.console.findings.recorder import Observer, Recorder
from sandbox_escape.console.fleet.report_handler import ReportHandler
from sandbox_escape.console.rules.editor import ActiveRules, Editor
from sandbox_escape.console.services import Services
from sandbox_escape.console.store.store import Store
from sandbox_escape.console.web.auth import Authenticator
from sandbox_escape.console.web.dispatcher import Dispatcher
from sandbox_escape.console_options import ConsoleOptions
from sandbox_escape.database import DatabaseError
from sandbox_escape.model.rule import Rule


def open_store_or_fall_back(data_dir: Path | None, observer: Observer) -> Store:
    """Falls back to an in-memory store: a console embedded in an instance must not prevent it from processing spans."""
    try:
        return Store(data_dir)
    except DatabaseError as error:
        observer.record_store_failure("console", f"{error}; running in memory, without the console's stored rules")
        return Store(None)


class Console:
    def __init__(
        self,
        store: Store,
        builtin_rules: Sequence[Rule],
        rules: ActiveRules,
        observer: Observer,
        options: ConsoleOptions,
        *,
        fleet_token: str | None = None,
        digest_seconds: float | None = None,
        collects_inventory: bool | None = None,
    ) -> None:
        """If `digest_seconds` is set, webhook notifications are queued in `store`."""
        self.store = store
        self._fleet_token = fleet_token
        self._observer = observer
        self._sign_in_options = options.sign_in
        editor = Editor(store, rules, is_fleet_console=fleet_token is not None)
        self.notification_store = NotificationStore(store, digest_seconds) if digest_seconds else None
        self.recorder = Recorder(store, observer, options.retention, self.notification_store)
        self._services = Services(
            store,
            editor,
            self.recorder,
            ReportHandler(store, observer, self.recorder),
            builtin_rules,
            observer,
            options.trace_url,
            options.public_url,
            collects_inventory,
        )

    async def open(self) -> None:
        try:
            await self._services.editor.apply_stored_rules()
        except DatabaseError as error:
            self._observer.record_store_failure("console", f"{error}; the console's stored rules are not in force")

    async def close(self) -> None:
        await self.recorder.save()
        self.store.close()

    def create_app(self, token: str) -> web.Application:
        provider = None
        if sign_in := self._sign_in_options:
            signing_key = hashlib.sha256(f"sign-in {token}".encode(errors="replace")).digest()
            provider = OidcProvider(sign_in, AccessFile(sign_in.access_file), signing_key)
        auth = Authenticator(token, self._fleet_token, provider, self.store, self._observer)
        return Dispatcher(self._services, auth).create_app()
