"""Lists the instances that report to this console, with their health."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args
from urllib.parse import unquote

import msgspec

from sandbox_escape.console.auth import globs, tokens
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.fleet.instance_reports import RETENTION_SECONDS, StoredReport
from sandbox_escape.console.response_models import (
    Instance,
    Instances,
    InstanceState,
    RefusedFinding,
    TokenStatus,
    format_timestamp,
)
from sandbox_escape.console.rules import entries
from sandbox_escape.console.rules.scope_filter import narrow_rule_set
from sandbox_escape.console.store.store import Db, Page
from sandbox_escape.console.store.tables import instances
from sandbox_escape.fleet.wire import REPORT_INTERVAL_SECONDS, compute_rules_version
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.model.rule import Profile

GONE_SECONDS = 30
STALE_SECONDS = 10  # The time within which an instance must apply a rule change.
STATES: tuple[InstanceState, ...] = get_args(InstanceState)


class RelevantInstance(NamedTuple):
    """An instance that may scan calls within an access scope."""

    instance: Instance
    is_shared: bool  # It also scans other calls, so its name, its counts and its errors must not be shown.


class _Entry(NamedTuple):
    id: str
    last_seen: float
    report: StoredReport
    token: TokenStatus | None


def list_instances(
    db: Db, access_scope: AccessScope, page: Page, now: float, last_failure_time: float = 0
) -> Instances:
    """`last_failure_time` is when a write to the store last failed."""
    relevant = list_relevant_instances(db, access_scope, now, last_failure_time)
    items = [instance for instance, is_shared in relevant if not is_shared]
    shared = [instance for instance, is_shared in relevant if is_shared]
    counts, shared_counts = (Counter(instance.state for instance in group) for group in (items, shared))
    return Instances(
        **msgspec.structs.asdict(page.slice_listing(items)),
        states={state: counts[state] for state in STATES},
        rules_version=compute_rules_version(
            narrow_rule_set(entries.build_rule_set(entries.load_entries(db)), access_scope)
        ),
        shared_states={state: shared_counts[state] for state in STATES if shared_counts[state]},
        shared_blind_to=[
            gap for instance in shared for gap in instance.blind_to if access_scope.can_access(gap.project)
        ],
    )


def list_relevant_instances(
    db: Db, access_scope: AccessScope, now: float, last_failure_time: float = 0
) -> list[RelevantInstance]:
    """Those that need attention come first."""
    version = compute_rules_version(entries.build_rule_set(entries.load_entries(db)))
    relevant = []
    for entry in _remove_replaced(_load_entries(db, now), now):
        report = entry.report
        projects = [escape_glob(report.health.project)] if report.health.project else report.token_projects
        if not _has_overlap(access_scope, projects, report.token_users):
            continue
        instance = Instance(
            **msgspec.structs.asdict(report.health),
            id=entry.id,
            state=_compute_state(entry, now, has_recent_store_failure=now - last_failure_time < GONE_SECONDS),
            address=report.address,
            last_seen=format_timestamp(entry.last_seen),
            has_current_rules=report.behind_since is None
            if report.is_limited
            else report.health.rules_version == version,
            token=entry.token,
            refused_finding=_narrow_refused_finding(report.refused_finding, access_scope),
        )
        is_contained = access_scope.is_unlimited or access_scope.can_access_all(projects, report.token_users)
        relevant.append(RelevantInstance(instance, not is_contained))
    return sorted(relevant, key=lambda pair: (STATES.index(pair.instance.state), pair.instance.name, pair.instance.id))


def list_active_instances(db: Db, access_scope: AccessScope, now: float) -> list[RelevantInstance]:
    relevant = list_relevant_instances(db, access_scope, now)
    return [pair for pair in relevant if pair.instance.state not in ("gone", "stopped")]


def get_project_profile(db: Db, access_scope: AccessScope, project: str) -> Profile:
    """Returns the broadest profile among the instances that may scan `project`."""
    active = list_active_instances(db, access_scope, time.time())
    profiles = {instance.profile for instance, _ in active if instance.project in ("", project)}
    return Profile.CORE if profiles == {Profile.CORE} else Profile.EXTENDED


def _load_entries(db: Db, now: float) -> list[_Entry]:
    rows = db.execute(instances.select().where(instances.c.last_seen >= now - RETENTION_SECONDS)).all()
    reports = [msgspec.json.decode(row.report, type=StoredReport) for row in rows]
    statuses = tokens.get_statuses(db, {report.token_id for report in reports if report.token_id}, now)
    return [
        _Entry(row.id, row.last_seen, report, statuses.get(report.token_id or 0))
        for row, report in zip(rows, reports, strict=True)
    ]


def _remove_replaced(all_entries: Sequence[_Entry], now: float) -> Iterator[_Entry]:
    """Leaves out each silent instance that has since restarted with another id or another token."""
    start_times: dict[object, float] = {}
    for entry in all_entries:
        for key in _list_identity_keys(entry, matches_any_token=True):
            start_times[key] = max(start_times.get(key, 0), entry.report.first_seen)
    for entry in all_entries:
        has_invalid_token = bool(entry.token and entry.token.problem)
        is_silent = entry.report.health.is_stopping or now - entry.last_seen > 3 * REPORT_INTERVAL_SECONDS
        keys = _list_identity_keys(entry, matches_any_token=has_invalid_token)
        if not ((is_silent or has_invalid_token) and any(start_times[key] > entry.last_seen for key in keys)):
            yield entry


def _list_identity_keys(entry: _Entry, *, matches_any_token: bool) -> list[object]:
    """Its own id is secret. Its name is not, so under another limited token that must not hide a silent instance."""
    health = entry.report.health
    token_name, _, own_id = entry.id.rpartition("/") if entry.report.is_limited else ("", "", entry.id)
    keys: list[object] = [unquote(own_id)]
    if health.name:
        keys.append((token_name, health.project, health.name))
    if health.name and matches_any_token:
        keys.append((health.project, health.name))
    return keys


def _narrow_refused_finding(finding: RefusedFinding | None, access_scope: AccessScope) -> RefusedFinding | None:
    return RefusedFinding("", "") if finding and not access_scope.can_access(finding.project, finding.user) else finding


def _has_overlap(access_scope: AccessScope, projects: Sequence[str], users: Sequence[str]) -> bool:
    return any(
        any(globs.has_overlap(grant.projects, glob) for glob in projects or ("*",))
        and any(globs.matches_ignoring_email_case(globs.has_overlap, grant.users, glob) for glob in users or ("*",))
        for grant in access_scope.grants
    )


def _compute_state(entry: _Entry, now: float, *, has_recent_store_failure: bool) -> InstanceState:
    report, health = entry.report, entry.report.health
    if health.is_stopping:
        return "stopped"
    if entry.token and entry.token.problem:
        return "refused"
    if now - entry.last_seen > GONE_SECONDS:
        return "unknown" if has_recent_store_failure else "gone"
    if report.refused_finding:
        return "refused"
    if health.is_blind:
        return "blind"
    is_behind = report.behind_since is not None and entry.last_seen - report.behind_since > STALE_SECONDS
    return "stale" if health.rules_error or health.file_rules_stale or is_behind else "ok"
