"""Changes a case's status, owner and notes."""

import time
from typing import Annotated

import msgspec

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import ForbiddenError, Permission, Principal
from sandbox_escape.console.findings.cases import can_access_all_users, compute_version, find_run_parts
from sandbox_escape.console.findings.runs import SET_OWNER, SET_STATUS, compute_urgency, format_transition
from sandbox_escape.console.findings.search import build_name_conditions
from sandbox_escape.console.response_models import Run, Status
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.store.sql import Db, count_rows
from sandbox_escape.console.store.tables import notes, runs
from sandbox_escape.rules.schema import Text

MAX_NOTES = 200


class CaseChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    status: Status | None = None
    owner: Annotated[str, msgspec.Meta(max_length=300)] | None = None  # Empty for nobody.
    note: Text | None = None


def update_case(
    db: Db, principal: Principal, project: str | None, run: str, change: CaseChange, version: str | None = None
) -> Run:
    """Raises ConflictError if `change` is not based on the case's current `version`."""
    part, other_parts = find_run_parts(db, principal.get_access_scope(Permission.READ), project, run)
    if other_parts and not project:
        raise ConflictError(("project",), "is required, since this run has parts in several")
    if not can_access_all_users(db, principal.get_access_scope(Permission.TRIAGE), part):
        raise ForbiddenError((), "Your role does not let you work on this run, or not for all of its users")
    status, owner = change.status or part.status, part.owner if change.owner is None else change.owner.strip()
    run_key = {"project": part.project, "run": part.run}
    if (status, owner) != (part.status, part.owner):
        _check_version(db, part, version, is_closing=status.is_closed and status != part.status)
        updates = {"status": status, "owner": owner, "is_urgent": compute_urgency(part.severity.rank, status)}
        db.execute(runs.update().filter_by(**run_key).values(updates))
    for action, before, after in ((SET_STATUS, part.status, status), (SET_OWNER, part.owner, owner)):
        if before != after:
            detail = format_transition(before or "nobody", after or "nobody")
            audit.add_record(db, principal, action, part.project, part.run, detail)
    if change.note and (text := change.note.strip()):
        if count_rows(db, notes, *build_name_conditions(notes, **run_key)) >= MAX_NOTES:
            raise ConflictError(("note",), f"is one too many; a run has room for {MAX_NOTES}")
        db.execute(notes.insert().values(**run_key, author=principal.name, text=text, time=time.time()))
        audit.add_record(db, principal, "add note to", part.project, part.run, text)
    return part


def _check_version(db: Db, run: Run, version: str | None, *, is_closing: bool) -> None:
    """New findings prevent only closing, or nobody could take a case while its run is active."""
    if version is None:
        return
    (triage_version, _, findings_version), current = version.partition("-"), compute_version(db, run).partition("-")
    if triage_version != current[0]:
        state = f"it is now {run.status.replace('_', ' ')}, and its owner is {run.owner or 'nobody'}"
        raise ConflictError((), f"Not saved: someone else changed this case after you opened it, and {state}.")
    if is_closing and findings_version != current[2]:
        cause = "a finding that pages has come in or become worse since you looked"
        raise ConflictError((), f"Not closed: {cause}. It is shown below.")
