"""Stores the last report of each instance."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth import tokens
from sandbox_escape.console.auth.roles import Permission, Principal
from sandbox_escape.console.response_models import RefusedFinding
from sandbox_escape.console.store.sql import Db, Insert, build_in_condition, count_rows, define_upsert
from sandbox_escape.console.store.tables import instances
from sandbox_escape.fleet.wire import Health, Message
from sandbox_escape.model.report import FindingRecord

RETENTION_SECONDS = 86400
MAX_INSTANCES = 10_000


class StoredReport(msgspec.Struct, frozen=True):
    health: Health
    address: str
    suppressions_id: str
    behind_since: float | None  # When it first reported a rules version other than the console's.
    is_limited: bool = False  # Its token is limited, so it has its own rules version.
    first_seen: float = 0
    token_id: int | None = None  # Of a named token, as are the globs.
    token_projects: tuple[str, ...] = ()
    token_users: tuple[str, ...] = ()
    refused_finding: RefusedFinding | None = None  # The last one that was outside the token's limits.
    refused_time: float = 0


def qualify_instance_id(instance_id: str, principal: Principal) -> str:
    """A limited token must not impersonate another instance."""
    is_unlimited = principal.get_access_scope(Permission.REPORT).is_unlimited
    return instance_id if is_unlimited else f"{principal.name}/{quote(instance_id, safe='')}"


class ReceivedReport(NamedTuple):
    message: Message
    principal: Principal
    rules_version: str  # The console's, for this principal.
    refused: FindingRecord | None = None  # One of its findings that are outside the token's limits.


def record_reports(db: Db, reports: Sequence[ReceivedReport], now: float) -> list[bool]:
    """Returns False for each report whose suppressions and senders have already been counted."""
    instance_ids = [qualify_instance_id(report.message.instance, report.principal) for report in reports]
    query = sa.select(*instances.c["id", "report"]).where(build_in_condition(db, instances.c.id, instance_ids))
    stored_reports = {row.id: msgspec.json.decode(row.report, type=StoredReport) for row in db.execute(query)}
    stored_count, new_flags = len(stored_reports), []
    for instance_id, report in zip(instance_ids, reports, strict=True):
        previous = stored_reports.get(instance_id)
        stored_reports[instance_id] = current = _build_stored_report(report, previous, now)
        if current.token_id and not (previous and previous.token_id == current.token_id):
            tokens.record_instance(db, current.token_id, current.health.name or report.message.instance)
        new_flags.append(previous is None or previous.suppressions_id != current.suppressions_id)
    rows = (
        {"id": instance_id, "last_seen": now, "report": msgspec.json.encode(report).decode()}
        for instance_id, report in stored_reports.items()
    )
    _save_instances(db, rows)
    if len(stored_reports) > stored_count:
        _prune_instances(db, now)
    return new_flags


def _build_stored_report(received: ReceivedReport, previous: StoredReport | None, now: float) -> StoredReport:
    message, principal, rules_version, refused = received
    access_scope, health = principal.get_access_scope(Permission.REPORT), message.health
    token_id = principal.token.id if principal.token else None
    if not access_scope.has_grant_for(health.project):  # It must not impersonate another project.
        health = msgspec.structs.replace(health, project="")
    behind_since = None
    if health.rules_version != rules_version:
        behind_since = (previous and previous.behind_since) or now
    refused_finding, refused_time = None, 0.0
    if refused:
        refused_finding, refused_time = RefusedFinding(refused.project, refused.user), now
    elif previous and previous.token_id == token_id and now - previous.refused_time < RETENTION_SECONDS:
        refused_finding, refused_time = previous.refused_finding, previous.refused_time
    return StoredReport(
        health,
        principal.address,
        message.suppressions_id,
        behind_since,
        is_limited=not access_scope.is_unlimited,
        first_seen=previous.first_seen if previous else now,
        token_id=token_id,
        token_projects=access_scope.grants[0].projects,
        token_users=access_scope.grants[0].users,
        refused_finding=refused_finding,
        refused_time=refused_time,
    )


@define_upsert(instances)
def _save_instances(insert: Insert) -> sa.Executable:
    updates = {name: insert.excluded[name] for name in ("last_seen", "report")}
    return insert.on_conflict_do_update(index_elements=instances.primary_key, set_=updates)


def _prune_instances(db: Db, now: float) -> None:
    db.execute(instances.delete().where(instances.c.last_seen < now - RETENTION_SECONDS))
    if (excess := count_rows(db, instances) - MAX_INSTANCES) > 0:
        oldest = sa.select(instances.c.id).order_by(instances.c.last_seen).limit(excess)
        db.execute(instances.delete().where(instances.c.id.in_(oldest)))
