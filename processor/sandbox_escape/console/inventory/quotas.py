"""Limits the rows that senders add on one day, so that an agent that invents names fills only its own quota.

The day is that of arrival, since a sender chooses its calls' times.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from sandbox_escape.buffers.inventory_buffer import QuotaKey
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.response_models import ExceededQuota, format_timestamp
from sandbox_escape.console.store.sql import Db, Insert, build_in_condition, define_upsert
from sandbox_escape.console.store.tables import inventory_quotas
from sandbox_escape.inventory.usage import MAX_NEW_NAMES, SECONDS_PER_DAY

# Any other scope is a kind of item, and limits a sender's new names of that kind.
SENDER, PROJECT, ALL = "sender", "project", "all"
MAX_ROWS_BY_SCOPE = {SENDER: 50_000, PROJECT: 500_000, ALL: 2_000_000}
_MAX_LISTED = 100


class _Quota(NamedTuple):
    project: str
    user_name: str
    scope: str


class Quotas:
    """The quotas of `senders`, each a project and a user, within one transaction."""

    def __init__(self, db: Db, senders: Collection[tuple[str, str]], now: float) -> None:
        self._day = int(now // SECONDS_PER_DAY)
        query = inventory_quotas.select().where(
            inventory_quotas.c.day == self._day,
            build_in_condition(db, inventory_quotas.c.project, {"", *(project for project, _ in senders)}),
            build_in_condition(db, inventory_quotas.c.user_name, {"", *(user for _, user in senders)}),
        )
        rows = {_Quota(row.project, row.user_name, row.scope): row for row in db.execute(query)}
        self._row_counts = Counter({quota: row.row_count for quota, row in rows.items()})
        self._exceeded = {quota for quota, row in rows.items() if row.is_exceeded}
        self._changed: set[_Quota] = set()

    def reserve_row(self, project: str, user: str, new_name_kind: str = "") -> bool:
        """Returns False if a quota is full. `new_name_kind` is set for a name that the sender has not used before."""
        quotas = [_Quota(project, user, SENDER), _Quota(project, "", PROJECT), _Quota("", "", ALL)]
        if new_name_kind:
            quotas.insert(0, _Quota(project, user, new_name_kind))
        for quota in quotas:
            if self._row_counts[quota] >= MAX_ROWS_BY_SCOPE.get(quota.scope, MAX_NEW_NAMES):
                self._mark_exceeded(quota)
                return False
        self._row_counts.update(quotas)
        self._changed.update(quotas)
        return True

    def mark_reported(self, quota_keys: Iterable[QuotaKey]) -> None:
        """For the quotas that an instance found exceeded. Each mark is a row, and so is limited too."""
        for quota in map(_Quota._make, quota_keys):
            if quota not in self._exceeded and self.reserve_row(quota.project, quota.user_name):
                self._mark_exceeded(quota)

    def save(self, db: Db) -> None:
        rows = (
            quota._asdict()
            | {"day": self._day, "row_count": self._row_counts[quota], "is_exceeded": int(quota in self._exceeded)}
            for quota in self._changed
        )
        _upsert_quotas(db, rows)

    def _mark_exceeded(self, quota: _Quota) -> None:
        self._exceeded.add(quota)
        self._changed.add(quota)


def list_exceeded_quotas(db: Db, access_scope: AccessScope) -> list[ExceededQuota]:
    """Returns those that may have kept out an item within `access_scope`, the latest first."""

    def is_relevant(quota: _Quota) -> bool:
        if quota.scope in (PROJECT, ALL):
            return quota.scope == ALL or access_scope.has_grant_for(quota.project)
        return access_scope.can_access(quota.project, quota.user_name)

    columns, last_day = inventory_quotas.c["project", "user_name", "scope"], sa.func.max(inventory_quotas.c.day)
    query = sa.select(*columns, last_day.label("day")).where(inventory_quotas.c.is_exceeded == 1).group_by(*columns)
    return [
        ExceededQuota(row.project, row.user_name, row.scope, format_timestamp(row.day * SECONDS_PER_DAY)[:10])
        for row in db.execute(query.order_by(last_day.desc(), *columns))
        if is_relevant(_Quota(row.project, row.user_name, row.scope))
    ][:_MAX_LISTED]


@define_upsert(inventory_quotas)
def _upsert_quotas(insert: Insert) -> sa.Executable:
    updates = {column: insert.excluded[column] for column in ("row_count", "is_exceeded")}
    return insert.on_conflict_do_update(index_elements=inventory_quotas.primary_key, set_=updates)
