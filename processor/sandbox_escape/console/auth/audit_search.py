"""Lists the audit log, as far as a role may see it."""

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth.audit import diff_fields, dump_fields
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.response_models import Change, Listing, format_timestamp
from sandbox_escape.console.rules.scope_filter import narrow_entry
from sandbox_escape.console.store.sql import (
    Condition,
    Row,
    build_in_condition,
    count_rows,
)
from sandbox_escape.console.store.store import Db, Json, Page
from sandbox_escape.console.store.tables import audit
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, RuleEntry

_ENTRY_TYPES: dict[str, type[RuleEntry | AllowEntry | BoundaryEntry]] = {
    "pattern": RuleEntry,
    "allow entry": AllowEntry,
    "boundary": BoundaryEntry,
}


def list_changes(db: Db, access_scope: AccessScope, page: Page, own_name: str = "") -> Listing[Change]:
    """A limited scope has the changes in its projects, those of entries that apply within it, and its own."""
    conditions = [] if access_scope.is_unlimited else [_build_scope_condition(db, access_scope, own_name)]
    query = audit.select().where(*conditions).order_by(audit.c.id.desc()).limit(page.limit).offset(page.offset)
    changes = [_row_to_change(row, access_scope) for row in db.execute(query)]
    return page.build_listing(changes, count_rows(db, audit, *conditions))


def _build_scope_condition(db: Db, access_scope: AccessScope, own_name: str) -> Condition:
    is_entry_record = sa.or_(*(audit.c.action.endswith(f" {noun}") for noun in _ENTRY_TYPES))
    entry_rows = db.execute(sa.select(*audit.c["id", "action", "detail", "earlier"]).where(is_entry_record))
    entry_ids = [row.id for row in entry_rows if any(_narrow_bodies(row, access_scope))]
    projects = db.scalars(sa.select(audit.c.project).where(audit.c.project != "", ~is_entry_record).distinct()).all()
    in_whole_project = build_in_condition(
        db, audit.c.project, [name for name in projects if access_scope.can_access(name)]
    )
    in_granted_project = build_in_condition(
        db, audit.c.project, [name for name in projects if access_scope.has_grant_for(name)]
    )
    is_visible = in_whole_project | (in_granted_project & (audit.c.actor == own_name))
    return build_in_condition(db, audit.c.id, entry_ids) | (~is_entry_record & is_visible)


def _narrow_bodies(row: Row, access_scope: AccessScope) -> list[str]:
    """Returns an entry's JSON before and after a change, without other teams' globs. Empty if it applies elsewhere."""
    if access_scope.is_unlimited:
        return [row.earlier, row.detail]
    entry_type = _ENTRY_TYPES[row.action.partition(" ")[2]]
    entries = (
        body and narrow_entry(msgspec.json.decode(body, type=entry_type), access_scope)
        for body in (row.earlier, row.detail)
    )
    return [msgspec.json.encode(entry).decode() if entry else "" for entry in entries]


def _row_to_change(row: Row, access_scope: AccessScope) -> Change:
    verb, _, noun = row.action.partition(" ")
    changes, project, detail = [], row.project, row.detail
    if noun in _ENTRY_TYPES:
        earlier, detail = _narrow_bodies(row, access_scope)
        before, after = (detail, "") if verb == "delete" else (earlier, detail)
        if not access_scope.is_unlimited and (", " in project or not access_scope.has_grant_for(project)):
            project = ", ".join(_decode_fields(noun, detail or earlier)["projects"])
        changes = diff_fields(_decode_fields(noun, before), _decode_fields(noun, after))
    return Change(
        id=row.id,
        time=format_timestamp(row.time),
        actor=row.actor,
        action=row.action,
        project=project,
        subject=row.subject,
        detail=detail,
        changes=changes,
        has_earlier=bool(row.earlier),
        entry=row.entry,
        address=row.address,
    )


def _decode_fields(noun: str, body: str) -> Json:
    """Includes the defaults that `body` omits. Otherwise a change to a default value would appear as a removal."""
    if not body:
        return {}
    return dump_fields(msgspec.json.decode(body, type=_ENTRY_TYPES[noun]))
