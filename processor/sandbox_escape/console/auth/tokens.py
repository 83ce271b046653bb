"""Named tokens. Only a hash of each is stored."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Collection
from datetime import UTC
from typing import Annotated

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import Grant, NamedToken, Principal, Role
from sandbox_escape.console.response_models import (
    Listing,
    NewToken,
    Token,
    TokenStatus,
    format_optional_timestamp,
    format_timestamp,
)
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.rules.normalization import parse_datetime
from sandbox_escape.console.store.sql import Condition, Db, Row, build_in_condition, count_rows
from sandbox_escape.console.store.store import NotFoundError, Page
from sandbox_escape.console.store.tables import revoked_tokens, tokens
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import Name

PREFIX = "sbe_"  # Lets secret scanners recognize a token.
DEFAULT_LIFETIME_DAYS = 90
EXPIRY_WARNING_DAYS = 14
MAX_GLOBS = 500
_MAX_YEAR = 9000


class TokenRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    role: Role
    projects: tuple[Name, ...] = ()
    users: tuple[Name, ...] = ()
    expires: str | None = None


def create_token(db: Db, request: TokenRequest, principal: Principal) -> NewToken:
    for field in ("projects", "users"):
        if len(getattr(request, field)) > MAX_GLOBS:
            raise FieldError((field,), f"is over the limit of {MAX_GLOBS} globs")
    name, now, secret = request.name.strip(), time.time(), PREFIX + secrets.token_urlsafe(32)
    grant, expires = (
        Grant.from_globs(request.role, request.projects, request.users),
        _parse_expiry(request.expires, now),
    )
    if count_rows(db, tokens, tokens.c.name == name):
        raise ConflictError(("name",), "is taken by another token; revoke that one, or choose another name")
    insert = tokens.insert().values(
        name=name,
        token_hash=_hash_secret(secret),
        role=request.role,
        projects=json.dumps(request.projects),
        users=json.dumps(request.users),
        created_by=principal.name,
        created=now,
        expires=expires,
    )
    token = _row_to_token(db.execute(insert.returning(tokens)).one())
    audit.add_record(
        db,
        principal,
        "create token",
        subject=name,
        detail=f"{grant}; until {token.expires}",
        entry=f"tokens/{token.id}",
    )
    return NewToken(**msgspec.structs.asdict(token), token=secret)


def list_tokens(db: Db, page: Page) -> Listing[Token]:
    rows = db.execute(tokens.select().order_by(tokens.c.name).limit(page.limit).offset(page.offset))
    return page.build_listing([_row_to_token(row) for row in rows], count_rows(db, tokens))


def revoke_token(db: Db, token_id: int, principal: Principal) -> None:
    row = db.execute(tokens.delete().filter_by(id=token_id).returning(*tokens.c["id", "name", "token_hash"])).first()
    if row is None:
        raise NotFoundError(f"there is no token {token_id}")
    db.execute(revoked_tokens.insert().values(**row._asdict(), revoked=time.time()))
    audit.add_record(db, principal, "revoke token", subject=row.name, entry=f"tokens/{token_id}")


def find_by_secret(db: Db, secret: str) -> Token | TokenStatus | None:
    """Returns a status for a token that has expired or was revoked."""
    token_hash = _hash_secret(secret)
    if token := _find_active_token(db, token_hash=token_hash):
        return token
    return next(iter(_load_statuses(db, lambda table: table.c.token_hash == token_hash, time.time()).values()), None)


def get_statuses(db: Db, token_ids: Collection[int], now: float) -> dict[int, TokenStatus]:
    return _load_statuses(db, lambda table: build_in_condition(db, table.c.id, token_ids), now) if token_ids else {}


def record_use(db: Db, token_id: int, now: float) -> None:
    db.execute(tokens.update().filter_by(id=token_id).values(last_used=now))


def record_instance(db: Db, token_id: int, instance_name: str) -> None:
    db.execute(tokens.update().filter_by(id=token_id).values(last_instance=instance_name))


def find_by_id(db: Db, token_id: int) -> Token | None:
    return _find_active_token(db, id=token_id)


def build_principal(token: Token) -> Principal:
    grant = Grant.from_globs(token.role, token.projects, token.users)
    return Principal(
        f"token {token.name}", (grant,), token=NamedToken(token.id, token.name, token.expires, token.expires_soon)
    )


def _load_statuses(db: Db, build_condition: Callable[[sa.Table], Condition], now: float) -> dict[int, TokenStatus]:
    statuses = {}
    for row in db.execute(tokens.select().where(build_condition(tokens))):
        expires = format_timestamp(row.expires)
        problem = f"expired on {expires[:10]}" if row.expires <= now else ""
        statuses[row.id] = TokenStatus(row.name, problem, expires, _expires_soon(row, now))
    for row in db.execute(revoked_tokens.select().where(build_condition(revoked_tokens))):
        statuses[row.id] = TokenStatus(row.name, f"was revoked on {format_timestamp(row.revoked)[:10]}")
    return statuses


def _expires_soon(row: Row, now: float) -> bool:
    return bool(0 < row.expires - now <= EXPIRY_WARNING_DAYS * 86400)


def _find_active_token(db: Db, **key: object) -> Token | None:
    row = db.execute(tokens.select().filter_by(**key).where(tokens.c.expires > time.time())).first()
    return _row_to_token(row) if row else None


def _hash_secret(secret: str) -> str:
    """A fast hash is sufficient, since `secret` has 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _parse_expiry(text: str | None, now: float) -> float:
    if not text:
        return now + DEFAULT_LIFETIME_DAYS * 86400
    expiry = parse_datetime("expires", text, "2030-01-31T12:00:00Z")
    if expiry.year > _MAX_YEAR or (seconds := expiry.replace(tzinfo=expiry.tzinfo or UTC).timestamp()) <= now:
        raise FieldError(
            ("expires",), f"must be in the future, up to the year {_MAX_YEAR}; a date expires as it begins, in UTC"
        )
    return seconds


def _row_to_token(row: Row) -> Token:
    return Token(
        id=row.id,
        name=row.name,
        role=Role(row.role),
        projects=tuple(json.loads(row.projects)),
        users=tuple(json.loads(row.users)),
        created=format_timestamp(row.created),
        created_by=row.created_by,
        expires=format_timestamp(row.expires),
        expired=row.expires <= time.time(),
        expires_soon=_expires_soon(row, time.time()),
        last_used=format_optional_timestamp(row.last_used),
        last_instance=row.last_instance,
    )
