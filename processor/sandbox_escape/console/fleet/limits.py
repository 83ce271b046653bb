"""Restricts the reports of a limited token to its own projects and users."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from sandbox_escape.buffers.activity_buffer import Activity, ActivityBatch
from sandbox_escape.console.auth import globs
from sandbox_escape.console.auth.roles import AccessScope, Permission, Principal
from sandbox_escape.console.rules.scope_filter import narrow_entry
from sandbox_escape.console.store.sql import Db, build_in_condition, normalize_name
from sandbox_escape.console.store.tables import findings
from sandbox_escape.fleet import wire
from sandbox_escape.model.report import USER_FROM, USER_FROM_TOKEN, FindingRecord, Sender
from sandbox_escape.rules.policy import build_allow_key
from sandbox_escape.rules.schema import RuleSet

REPORTED_BY = "reported_by"  # The resource attribute that names the limited token that reported a finding.
_DERIVED_ID_PREFIX = "apart-"  # Reserved for ids that the console derives. A limited token may not use it.


def filter_records(principal: Principal, records: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Drops records outside the token's scope. A record without a user gets the token's user, if it has exactly one."""
    if (access_scope := principal.get_access_scope(Permission.REPORT)).is_unlimited:
        return list(records)
    default_user = get_default_user(access_scope)
    permitted = []
    for record in records:
        user = record.user
        attributes = {**record.resource_attributes, REPORTED_BY: principal.name}
        if default_user and not user:
            user = default_user
            attributes[USER_FROM] = USER_FROM_TOKEN
        if access_scope.can_access(record.project, user) and not record.finding.finding_id.startswith(
            _DERIVED_ID_PREFIX
        ):
            permitted.append(replace(record, user=user, resource_attributes=attributes))
    return permitted


def add_permitted_activity(
    batch: ActivityBatch, access_scope: AccessScope, message: wire.Message, now: float, *, is_repeat: bool
) -> None:
    default_user = get_default_user(access_scope)
    for step in filter(None, map(wire.decode_step, message.steps)):
        if access_scope.can_access(step.project, user := step.user or default_user):
            batch.steps[ascii((step.project, user, step.id))] = replace(step, user=wire.sanitize_text(user))
    if is_repeat:
        return
    for reported in message.senders:
        sender = Sender(*map(wire.sanitize_text, (reported.project, reported.user or default_user, reported.host)))
        if access_scope.can_access(sender.project, sender.user):
            batch.add_sender_activity(
                sender,
                Activity(reported.calls, min(reported.without_content, reported.calls), now - reported.seconds_ago),
            )


def get_default_user(access_scope: AccessScope) -> str:
    """The user of a token that is limited to exactly one, or else an empty string."""
    users = {globs.get_literal_name(glob) for grant in access_scope.grants for glob in grant.users}
    return (users.pop() if len(users) == 1 else None) or ""


def resolve_id_collisions(db: Db, records: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Derives a new id for a record whose id belongs to another reporter's finding.

    A limited token can then neither overwrite nor suppress that finding.
    """
    id_condition = build_in_condition(
        db, findings.c.finding_id, {normalize_name(record.finding.finding_id) for record in records}
    )
    columns = findings.c["finding_id", "project", "user_name", "pattern_id", "place"]
    stored_rows = (
        {row.finding_id: row for row in db.execute(sa.select(*columns).where(id_condition))} if records else {}
    )

    def resolve_collision(record: FindingRecord) -> FindingRecord:
        row = stored_rows.get(normalize_name(record.finding.finding_id))
        identity = (record.project, record.user, record.finding.pattern_id)
        if row is None or (row.project, row.user_name, row.pattern_id) == tuple(map(normalize_name, identity)):
            return record
        if json.loads(row.place).get(REPORTED_BY) == record.resource_attributes.get(REPORTED_BY):
            return record
        derived_id = _DERIVED_ID_PREFIX + hashlib.sha256(ascii((row.finding_id, identity)).encode()).hexdigest()[:32]
        return replace(record, finding=replace(record.finding, finding_id=derived_id))

    return [resolve_collision(record) for record in records]


def filter_suppressions(
    access_scope: AccessScope, rules: RuleSet, reported: Sequence[wire.SuppressionCount]
) -> Counter[tuple[str, str]]:
    """Returns counts by project and match key.

    A limited instance reports the key of the narrowed entry, which is mapped back to the key of the full entry.
    """
    counts: Counter[tuple[str, str]] = Counter()
    full_keys = {}
    if reported and not access_scope.is_unlimited:
        for entry in rules.allow:
            if narrowed_entry := narrow_entry(entry, access_scope):
                full_keys[wire.shorten_allow_key(build_allow_key(narrowed_entry))] = wire.shorten_allow_key(
                    build_allow_key(entry)
                )
    for suppression in reported:
        key = wire.shorten_allow_key(wire.sanitize_text(suppression.key, len(suppression.key)))
        if access_scope.is_unlimited or (key in full_keys and access_scope.has_grant_for(suppression.project)):
            counts[wire.sanitize_text(suppression.project), full_keys.get(key, key)] += suppression.count
    return counts
