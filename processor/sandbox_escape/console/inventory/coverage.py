"""Finds the instances whose calls the inventory may lack, so that an empty answer is not mistaken for "no"."""

from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.fleet.instances import list_relevant_instances
from sandbox_escape.console.response_models import GapCause, Instance, InstanceGap
from sandbox_escape.console.store.sql import Db


def list_instance_gaps(db: Db, access_scope: AccessScope, now: float) -> list[InstanceGap]:
    """Includes, without their names, the shared instances that a limited `access_scope` cannot list."""
    gaps: dict[GapCause, InstanceGap] = {}
    for instance, is_shared in list_relevant_instances(db, access_scope, now):
        if cause := _get_gap_cause(instance):
            gap = gaps.setdefault(cause, InstanceGap(cause))
            gap.instance_count += 1
            gap.names += [] if is_shared else [instance.name or instance.id]
    return [gaps[cause] for cause in GapCause if cause in gaps]


def _get_gap_cause(instance: Instance) -> GapCause | None:
    if not instance.reports_inventory:
        return GapCause.NOT_REPORTING
    if instance.inventory_dropped:
        return GapCause.DROPPED
    if instance.state in ("gone", "unknown") or (instance.token and instance.token.problem):
        return GapCause.GONE
    return GapCause.BLIND if instance.is_blind else None
