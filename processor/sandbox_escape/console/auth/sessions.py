"""Browser sessions. They are in the store, so that they survive a restart and are valid on every replica."""

from dataclasses import dataclass
from typing import cast

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.role_bindings import Person
from sandbox_escape.console.auth.roles import Principal
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import logins

MAX_SESSIONS = 1000  # Per holder, so that one holder cannot evict the sessions of another.

Holder = Person | int | None  # A person, a named token's id, or None for the admin token.


@dataclass(frozen=True, slots=True)
class Session:
    csrf_token: str
    expires_at: float
    holder: Holder = None


class _StoredPerson(msgspec.Struct, frozen=True):
    """The field names are part of the released storage format."""

    subject: str
    email: str = ""
    groups: tuple[str, ...] = ()
    unverified_email: str = ""
    verification_problem: str = ""
    has_group_overage: bool = False


def add_session(db: Db, key_hash: str, session: Session, principal: Principal, now: float) -> None:
    holder = _encode_holder(session.holder)
    holder_sessions = sa.select(logins.c.token_hash).filter_by(holder=holder).order_by(logins.c.expires.desc())
    db.execute(
        logins.delete().where(
            (logins.c.expires <= now) | logins.c.token_hash.in_(holder_sessions.offset(MAX_SESSIONS - 1))
        )
    )
    db.execute(
        logins.insert().values(token_hash=key_hash, expires=session.expires_at, data=session.csrf_token, holder=holder)
    )
    audit.add_record(db, principal, "sign in", detail=" and ".join(map(str, principal.grants)) or "with no role")


def find_session(db: Db, key_hash: str) -> Session | None:
    if not (row := db.execute(logins.select().filter_by(token_hash=key_hash)).first()):
        return None
    return Session(row.data, row.expires, _decode_holder(row.holder))


def remove_session(db: Db, key_hash: str) -> None:
    db.execute(logins.delete().filter_by(token_hash=key_hash))


def _encode_holder(holder: Holder) -> str:
    if not isinstance(holder, Person):
        return "" if holder is None else str(holder)
    stored = _StoredPerson(
        holder.subject,
        holder.email,
        holder.groups,
        holder.unverified_email,
        holder.verification_problem,
        holder.has_group_overage,
    )
    return msgspec.json.encode(stored).decode()


def _decode_holder(text: str) -> Holder:
    stored = msgspec.json.decode(text or "null", type=_StoredPerson | int | None)
    if not isinstance(stored, _StoredPerson):
        return cast(int | None, stored)
    return Person(
        stored.subject,
        stored.email,
        stored.groups,
        stored.unverified_email,
        stored.verification_problem,
        stored.has_group_overage,
    )
