"""Makes form submissions idempotent across replicas: a repeated form is saved once and gets the same redirect."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sqlalchemy as sa
from aiohttp import web

from sandbox_escape.console.store.store import Db, Store
from sandbox_escape.console.store.tables import submissions
from sandbox_escape.console.web.render import build_redirect
from sandbox_escape.console.web.requests import ADMIN_TOKEN_FIELD, FORM_ID_FIELD, read_form_fields
from sandbox_escape.database import DatabaseError

_RETENTION_SECONDS = 24 * 3600
_CLAIM_TIMEOUT_SECONDS = 40  # Longer than the statement timeout, so only a failed replica loses its claim.
_POLL_INTERVAL_SECONDS = 0.1
_IN_PROGRESS = ""


class SubmissionDeduplicator:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending_outcomes: dict[str, str | None] = {}  # Locations by key that are not stored yet.

    async def save_once(
        self, request: web.Request, save: Callable[[], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if request.method != "POST" or not (key := await _compute_submission_key(request)):
            return await save()
        await self._record_outcomes()
        while (location := await self._store.run_write(_claim_submission, key, time.time())) == _IN_PROGRESS:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        if location:
            return build_redirect(location)
        try:
            response = await save()
            location = response.headers.get("Location")  # Only a form that was saved redirects.
            return response
        finally:
            self._pending_outcomes[key] = location
            with suppress(DatabaseError):
                await self._record_outcomes()

    async def _record_outcomes(self) -> None:
        while self._pending_outcomes:
            key, location = self._pending_outcomes.popitem()
            try:
                await self._store.run_write(_record_result, key, location)
            except DatabaseError:
                self._pending_outcomes[key] = location
                raise


async def _compute_submission_key(request: web.Request) -> str | None:
    """The key depends on the path and the form's values, but not on the login session."""
    fields = [
        (name, value) for name, value in await read_form_fields(request) if name not in ("csrf", ADMIN_TOKEN_FIELD)
    ]
    if FORM_ID_FIELD not in dict(fields):
        return None
    return hashlib.sha256(ascii((request.raw_path, sorted(fields))).encode()).hexdigest()


def _claim_submission(db: Db, key: str, now: float) -> str | None:
    """Returns the redirect location of an earlier request with `key`, or None if this is the first."""
    is_abandoned = (submissions.c.location == _IN_PROGRESS) & (submissions.c.time < now - _CLAIM_TIMEOUT_SECONDS)
    db.execute(submissions.delete().where((submissions.c.time < now - _RETENTION_SECONDS) | is_abandoned))
    previous_location: str | None = db.scalar(sa.select(submissions.c.location).filter_by(key=key))
    if previous_location is None:
        db.execute(submissions.insert().values(key=key, time=now, location=_IN_PROGRESS))
    return previous_location


def _record_result(db: Db, key: str, location: str | None) -> None:
    if location:
        db.execute(submissions.update().filter_by(key=key).values(location=location))
    else:
        db.execute(submissions.delete().filter_by(key=key))
