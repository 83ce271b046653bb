"""The audit log of sign-ins and changes."""

import hashlib
import time
from logging import WARNING

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth.roles import Principal
from sandbox_escape.console.response_models import Difference
from sandbox_escape.console.store.sql import (
    call_after_commit,
)
from sandbox_escape.console.store.store import Db, Json
from sandbox_escape.console.store.tables import audit
from sandbox_escape.telemetry.log import log


def add_record(
    db: Db,
    principal: Principal,
    action: str,
    project: str = "",
    subject: str = "",
    detail: str = "",
    *,
    previous_body: str = "",
    entry: str = "",
) -> None:
    """For a rule entry, `detail` is its JSON and `previous_body` is the JSON that an update replaced."""
    fields = {
        "actor": principal.name,
        "address": principal.address,
        "action": action,
        "project": project,
        "subject": subject,
    }
    fields |= {"entry": entry, "detail": detail, "earlier": previous_body}
    db.execute(audit.insert().values(time=time.time(), **fields))
    # WARNING, so that --log-level=warning shows it.
    call_after_commit(db, lambda: log(WARNING, "audit", **fields))


def compute_version(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:16]


def find_replaced_body(db: Db, version: str) -> str | None:
    """Returns an entry's JSON at `version`, or None if the audit log no longer has it."""
    bodies = db.scalars(sa.select(audit.c.earlier).where(audit.c.earlier != "").order_by(audit.c.id.desc())).all()
    return next((body for body in bodies if compute_version(body) == version), None)


def diff_fields(before: Json, after: Json) -> list[Difference]:
    old_fields, new_fields = _flatten_fields(before), _flatten_fields(after)
    changed_fields = (field for field in new_fields | old_fields if old_fields.get(field) != new_fields.get(field))
    return [Difference(field, old_fields.get(field), new_fields.get(field)) for field in changed_fields]


def _flatten_fields(fields: Json) -> Json:
    examples = {f"examples.{kind}": texts for kind, texts in fields.get("examples", {}).items()}
    flat_fields = {name: value for name, value in fields.items() if name != "examples"} | examples
    return {name: value for name, value in flat_fields.items() if value not in (None, "", [])}


def dump_fields(entry: msgspec.Struct) -> Json:
    fields: Json = msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(entry)))
    return fields
