"""Authenticates requests. The monitored agent shares this network, and must neither gain access nor lock users out."""

import asyncio
import hashlib
import hmac
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from logging import WARNING
from typing import Any

from aiohttp import web
from yarl import URL

from sandbox_escape.console.auth import sessions, tokens
from sandbox_escape.console.auth.oidc import OidcProvider
from sandbox_escape.console.auth.role_bindings import Person
from sandbox_escape.console.auth.roles import ADMIN, ANONYMOUS, FLEET, Permission, Principal
from sandbox_escape.console.auth.sessions import Holder, Session
from sandbox_escape.console.findings.recorder import Observer
from sandbox_escape.console.response_models import Token, TokenStatus
from sandbox_escape.console.store.store import Store
from sandbox_escape.console.web.render import get_age_seconds
from sandbox_escape.console.web.requests import (
    ADMIN_TOKEN_FIELD,
    RECOVERY_CSRF_TOKEN,
    is_same_origin,
    read_form,
    read_form_fields,
)
from sandbox_escape.database import DatabaseError
from sandbox_escape.telemetry.log import log

INVALID_TOKEN_MESSAGE = "That is not the admin token, nor a named token that is in force"
_COOKIE_PREFIX = "sandbox_escape_session_"
SESSION_TTL_SECONDS = 12 * 3600
INVALID_TOKEN_DELAY_SECONDS = 0.3
_LAST_USE_RESOLUTION_SECONDS = 60
# Later releases of aiohttp warn about a plain string, and earlier ones have nothing else.
_SESSION: Any = web.RequestKey("session", Session) if hasattr(web, "RequestKey") else "session"
_NEW_KEY: Any = web.RequestKey("new_key", str) if hasattr(web, "RequestKey") else "new_key"


class InvalidTokenError(Exception):
    """A named token has expired or was revoked."""


def _compute_digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _matches_secret(provided: object, secret: str) -> bool:
    """Compares digests in constant time, so that the length of `secret` is not revealed either."""
    return isinstance(provided, str) and hmac.compare_digest(_compute_digest(provided), _compute_digest(secret))


class Authenticator:
    def __init__(
        self,
        admin_token: str,
        fleet_token: str | None,
        provider: OidcProvider | None,
        store: Store,
        observer: Observer,
    ) -> None:
        self.provider = provider
        self._admin_token = admin_token
        self._fleet_token = fleet_token
        self._store = store
        self._observer = observer
        self._warning_days: dict[tuple[str, str], int] = {}  # When each warning about a named token was last logged.
        self._fallback_sessions: dict[str, Session] = {}

    async def authenticate_request(self, request: web.Request, permission: Permission) -> Principal:
        """Returns the caller of a route that requires `permission`.

        It does not check that the caller has `permission`.
        """
        is_mutation = request.method not in ("GET", "HEAD")
        # Another port of this host counts as the same site for cookies, and the agent may serve pages there.
        if is_mutation and request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
            raise web.HTTPForbidden(reason="Requests from other sites are refused")
        if permission is Permission.NONE:
            return ANONYMOUS
        if permission is Permission.REPORT or "Authorization" in request.headers:
            if not (identity := await self._authenticate_token(_get_bearer_token(request), request, permission)):
                raise _build_unauthorized_error(permission)
            principal = identity[0]
        else:
            principal = await self._authenticate_browser(request, is_mutation=is_mutation)
        return replace(principal, address=request.remote or "")

    async def log_in_with_token(self, provided: str, request: web.Request) -> Principal | None:
        if not (identity := await self._authenticate_token(provided.strip(), request, Permission.READ)):
            return None
        principal, holder = identity
        if not principal.has_permission(Permission.READ):
            raise web.HTTPForbidden(reason="An instance's token can only report")
        await self.log_in(request, principal, holder)
        return principal

    async def log_in(self, request: web.Request, principal: Principal, holder: Holder) -> None:
        key, now = secrets.token_urlsafe(32), time.time()
        session = Session(secrets.token_urlsafe(32), now + SESSION_TTL_SECONDS, holder)
        try:
            await self._store.run_write(
                sessions.add_session,
                self._hash_session_key(key),
                session,
                replace(principal, address=request.remote or ""),
                now,
            )
        except DatabaseError:  # A full disk must not lock the operator out.
            log(WARNING, "audit", actor=principal.name, address=request.remote, action="sign in", detail="not stored")
            if len(self._fallback_sessions) >= sessions.MAX_SESSIONS:
                del self._fallback_sessions[next(iter(self._fallback_sessions))]
            self._fallback_sessions[self._hash_session_key(key)] = session
        request[_SESSION], request[_NEW_KEY] = session, key

    def set_cookie(self, request: web.Request, response: web.StreamResponse) -> None:
        """Called for every response, since a form that logs in may still fail.

        SameSite=Lax allows links from other sites, but not their forms.
        """
        if key := request.get(_NEW_KEY):
            set_session_cookie(request, response, self._get_cookie_name(request), key, SESSION_TTL_SECONDS)

    async def log_out(self, request: web.Request, response: web.StreamResponse) -> None:
        if not (session := await self._find_session(request)):  # A repeated logout, or an expired session.
            return
        await _verify_csrf_token(request, session)
        name = self._get_cookie_name(request)
        key_hash = self._hash_session_key(request.cookies.get(name, ""))
        if not self._fallback_sessions.pop(key_hash, None):
            await self._store.run_write(sessions.remove_session, key_hash)
        response.del_cookie(name)

    def get_session(self, request: web.Request) -> Session | None:
        """Returns the session that `authenticate_request` or `log_in` attached to `request`."""
        return request.get(_SESSION)

    def _get_cookie_name(self, request: web.Request) -> str:
        """Ports share cookies, so each console has its own name.

        An in-memory console uses its host, which survives a restart.
        """
        return (
            _COOKIE_PREFIX
            + _compute_digest(self._store.store_id if self._store.is_durable else request.host).hex()[:12]
        )

    def _hash_session_key(self, key: str) -> str:
        """An HMAC with the admin token, so that a new token ends all sessions and a forged row is invalid."""
        return hmac.new(_compute_digest(self._admin_token), key.encode(errors="replace"), "sha256").hexdigest()

    async def _find_session(self, request: web.Request) -> Session | None:
        if not (key := request.cookies.get(self._get_cookie_name(request))):
            return None
        key_hash = self._hash_session_key(key)
        session = self._fallback_sessions.get(key_hash) or await self._store.run_read(sessions.find_session, key_hash)
        return session if session and session.expires_at > time.time() else None

    async def _authenticate_token(
        self, provided: str | None, request: web.Request, permission: Permission
    ) -> tuple[Principal, Holder] | None:
        """Delays only the invalid attempt itself. A lockout would let the agent lock the operator out."""
        secret, principal = (
            (self._fleet_token, FLEET) if permission is Permission.REPORT else (self._admin_token, ADMIN)
        )
        if secret and _matches_secret(provided, secret):
            return principal, None
        token = await self._find_named_token(provided or "")
        if isinstance(token, Token):
            await self._record_token_use(token)
            return tokens.build_principal(token), token.id
        if token:
            self._warn_about_token(
                "a token was refused", token.name, cause=f"it {token.problem}", address=request.remote
            )
        else:
            self._observer.record_console_denied(request.remote or "")
        await asyncio.sleep(INVALID_TOKEN_DELAY_SECONDS)
        if token:  # Whoever holds it may know its name.
            raise InvalidTokenError(f"The token {token.name} {token.problem}")
        return None

    async def _record_token_use(self, token: Token) -> None:
        if token.expires_soon:
            self._warn_about_token("a token that is in use expires soon", token.name, expires=token.expires)
        if not token.last_used or get_age_seconds(token.last_used) > _LAST_USE_RESOLUTION_SECONDS:
            with suppress(DatabaseError):  # A full disk must not lock the token out.
                await self._store.run_write(tokens.record_use, token.id, time.time())

    def _warn_about_token(self, message: str, token_name: str, **fields: object) -> None:
        """Logs once a day for each token, since an instance retries every few seconds."""
        if self._warning_days.get((message, token_name)) != (today := int(time.time() // 86400)):
            self._warning_days[message, token_name] = today
            log(WARNING, message, token=token_name, **fields)

    async def _find_named_token(self, provided: str) -> Token | TokenStatus | None:
        try:
            return (
                await self._store.run_read(tokens.find_by_secret, provided)
                if provided.startswith(tokens.PREFIX)
                else None
            )
        except DatabaseError:
            raise DatabaseError("the console's storage failed") from None  # The cause names hosts and files.

    async def _authenticate_browser(self, request: web.Request, *, is_mutation: bool) -> Principal:
        if is_mutation and (provided := dict(await read_form_fields(request)).get(ADMIN_TOKEN_FIELD)):
            # A resubmitted form. No other site knows the admin token, but it may have a named token of its own.
            if not (is_same_origin(request) or _matches_secret(provided.strip(), self._admin_token)):
                raise web.HTTPForbidden(reason="Requests from other sites are refused")
            if principal := await self.log_in_with_token(provided, request):
                return principal
            raise web.HTTPUnauthorized(reason=INVALID_TOKEN_MESSAGE)
        if (session := await self._find_session(request)) and (principal := await self._resolve_principal(session)):
            request[_SESSION] = session
            if is_mutation:
                await _verify_csrf_token(request, session)
            return principal
        if request.path.startswith("/api/"):
            raise _build_unauthorized_error(Permission.READ)
        if is_mutation:
            raise web.HTTPUnauthorized(reason="Your login has ended")
        raise web.HTTPSeeOther(URL("/login").with_query(next=request.raw_path))

    async def _resolve_principal(self, session: Session) -> Principal | None:
        """Resolved on every request, so that a revoked token or role takes effect immediately."""
        if isinstance(session.holder, Person):
            return self.provider.access_file.resolve_principal(session.holder) if self.provider else None
        if session.holder is None:
            return ADMIN
        token = await self._store.run_read(tokens.find_by_id, session.holder)
        if token:
            await self._record_token_use(token)
        return tokens.build_principal(token) if token else None


def is_secure(request: web.Request) -> bool:
    return request.secure or request.headers.get("X-Forwarded-Proto") == "https"


def set_session_cookie(request: web.Request, response: web.StreamResponse, name: str, value: str, seconds: int) -> None:
    response.set_cookie(name, value, httponly=True, samesite="Lax", secure=is_secure(request), max_age=seconds)


def _build_unauthorized_error(permission: Permission) -> web.HTTPUnauthorized:
    token_kind = "fleet" if permission is Permission.REPORT else "admin"
    reason = f"The {token_kind} token is needed, or a named token that has not expired"
    return web.HTTPUnauthorized(reason=reason, headers={"WWW-Authenticate": "Bearer"})


def _get_bearer_token(request: web.Request) -> str | None:
    scheme, _, provided = request.headers.get("Authorization", "").partition(" ")
    return provided.strip() if scheme.lower() == "bearer" else None


async def _verify_csrf_token(request: web.Request, session: Session) -> None:
    provided = request.headers.get("X-CSRF-Token") or (await read_form(request)).get("csrf")
    if not (
        is_same_origin(request) if provided == RECOVERY_CSRF_TOKEN else _matches_secret(provided, session.csrf_token)
    ):
        raise web.HTTPForbidden(reason="The form is from an earlier login")
