"""Updates the counters of groups, runs and rules, in a few statements per batch of findings."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from sandbox_escape.console.findings import runs
from sandbox_escape.console.store.sql import (
    Columns,
    Insert,
    build_greatest,
    build_in_condition,
    define_update,
    define_upsert,
)
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import activity, entries, facets, groups, rule_matches, traces
from sandbox_escape.model.finding import Outcome, Severity
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.model.scope import Scope
from sandbox_escape.unicode import replace_surrogates

MAX_FACETS = 50  # Per group, for tools and for signatures.
_MAX_FACET_LENGTH = 600  # It must fit in an entry of a PostgreSQL index.
_GROUP_COUNTERS = ("events", "confirmed", "failed", "executions")


@dataclass(frozen=True, slots=True)
class CountedState:
    group_id: int
    severity: Severity
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class FindingChange:
    group_id: int
    record: FindingRecord
    previous: CountedState | None = None  # For a revision: how the finding was counted before.

    @property
    def severity_rank(self) -> int:
        return self.record.finding.severity.rank

    @property
    def is_new_in_group(self) -> bool:
        return self.previous is None or self.previous.group_id != self.group_id

    @property
    def is_new_or_escalated(self) -> bool:
        """True for a new finding, a higher severity or a newly confirmed outcome. Only these reopen a group."""
        if self.previous is None or self.severity_rank > self.previous.severity.rank:
            return True
        return self.record.finding.outcome is Outcome.CONFIRMED and self.previous.outcome is not Outcome.CONFIRMED


def update_counters(db: Db, changes: Sequence[FindingChange], now: float) -> None:
    _update_group_counters(db, changes, now)
    _update_facet_counters(db, changes, now)
    runs.update_run_counters(
        db, [(change.record, change.previous is None) for change in changes if change.is_new_or_escalated], now
    )
    added_by_group = Counter(change.group_id for change in changes if change.is_new_in_group)
    hour = int(now // 3600)
    _add_activity(
        db,
        (
            {"group_id": group_id, "hour": hour, "events": event_count}
            for group_id, event_count in added_by_group.items()
        ),
    )


@define_upsert(activity)
def _add_activity(insert: Insert) -> sa.Executable:
    updates = {"events": activity.c.events + insert.excluded.events}
    return insert.on_conflict_do_update(index_elements=activity.primary_key, set_=updates)


def count_matches(db: Db, matches: Mapping[tuple[str, str], int], now: float) -> None:
    """`matches` is keyed by project and match key. An entry without a project has project globs in its body."""
    counts_by_key: Counter[str] = Counter()
    for (_, key), match_count in matches.items():
        counts_by_key[key] += match_count
    _add_matches(
        db,
        ({"match_key": key, "matches": match_count, "last_match": now} for key, match_count in counts_by_key.items()),
    )
    entry_query = sa.select(*entries.c["id", "project", "match_key", "body"]).where(
        build_in_condition(db, entries.c.match_key, counts_by_key)
    )
    for entry_id, project, key, body in db.execute(entry_query).all():
        if project:
            match_count = matches.get((project, key), 0)
        else:
            scope = Scope(tuple(json.loads(body).get("projects", ())))
            match_count = sum(
                count
                for (matched_project, matched_key), count in matches.items()
                if matched_key == key and scope.matches_project(matched_project)
            )
        if match_count:
            db.execute(
                entries.update().filter_by(id=entry_id).values(matches=entries.c.matches + match_count, last_match=now)
            )


@define_upsert(rule_matches)
def _add_matches(insert: Insert) -> sa.Executable:
    updates = {"matches": rule_matches.c.matches + insert.excluded.matches, "last_match": insert.excluded.last_match}
    return insert.on_conflict_do_update(index_elements=rule_matches.primary_key, set_=updates)


def _update_group_counters(db: Db, changes: Sequence[FindingChange], now: float) -> None:
    group_traces = {(change.group_id, change.record.trace_id) for change in changes if change.is_new_in_group}
    new_traces = _add_traces(db, ({"group_id": group_id, "trace_id": trace_id} for group_id, trace_id in group_traces))
    executions = Counter(row.group_id for row in new_traces)
    outcomes: dict[int, Counter[Outcome]] = defaultdict(Counter)
    max_severities: Counter[int] = Counter()
    for change in changes:
        outcomes[change.group_id][change.record.finding.outcome] += 1
        if change.is_new_or_escalated:
            max_severities[change.group_id] = max(max_severities[change.group_id], change.severity_rank)
        if change.previous:
            outcomes[change.previous.group_id][change.previous.outcome] -= 1
    updated_groups = {change.group_id for change in changes if change.is_new_or_escalated}
    rows = (
        {
            "target_id": group_id,
            "max_severity": max_severities[group_id],
            "added_events": outcome_counts.total(),
            "added_confirmed": outcome_counts[Outcome.CONFIRMED],
            "added_failed": outcome_counts[Outcome.FAILED],
            "added_executions": executions[group_id],
            "update_time": now if group_id in updated_groups else 0.0,
        }
        for group_id, outcome_counts in outcomes.items()
    )
    _add_to_groups(db, rows)


@define_update(
    **dict.fromkeys(("target_id", "max_severity", *(f"added_{name}" for name in _GROUP_COUNTERS)), sa.BigInteger()),
    update_time=sa.Double(),
)
def _add_to_groups(row: Columns) -> sa.Executable:
    is_reopening = (groups.c.resolved == 1) & (row["update_time"] > 0)
    return (
        groups.update()
        .where(groups.c.id == row["target_id"])
        .values(
            **{name: groups.c[name] + row[f"added_{name}"] for name in _GROUP_COUNTERS},
            # Reopening resets the severity, so that the resolved findings do not affect it.
            severity=sa.case(
                (is_reopening, row["max_severity"]), else_=build_greatest(groups.c.severity, row["max_severity"])
            ),
            last_seen=build_greatest(groups.c.last_seen, row["update_time"]),
            resolved=sa.case((is_reopening, 0), else_=groups.c.resolved),
        )
    )


@define_upsert(traces)
def _add_traces(insert: Insert) -> sa.Executable:
    return insert.on_conflict_do_nothing().returning(traces.c.group_id)


def _update_facet_counters(db: Db, changes: Sequence[FindingChange], now: float) -> None:
    by_facet: dict[tuple[int, str, str], list[FindingChange]] = defaultdict(list)
    for change in changes:
        finding = change.record.finding
        for kind, value in (("tool", finding.tool), ("signature", finding.signature)):
            by_facet[change.group_id, kind, replace_surrogates(value[:_MAX_FACET_LENGTH])].append(change)
    rows = (
        {"group_id": group_id, "kind": kind, "value": value, "first_seen": now, "last_seen": now}
        | {
            "events": sum(change.is_new_in_group for change in facet_changes),
            "severity": max(change.severity_rank for change in facet_changes),
        }
        for (group_id, kind, value), facet_changes in by_facet.items()
    )
    if groups_with_new_facets := {row.group_id for row in _add_facets(db, rows) if row.first_seen == now}:
        _trim_facets(db, groups_with_new_facets)


@define_upsert(facets)
def _add_facets(insert: Insert) -> sa.Executable:
    updates = {
        "events": facets.c.events + insert.excluded.events,
        "severity": build_greatest(facets.c.severity, insert.excluded.severity),
        "last_seen": insert.excluded.last_seen,
    }
    statement = insert.on_conflict_do_update(index_elements=facets.primary_key, set_=updates)
    return statement.returning(facets.c.group_id, facets.c.first_seen)


def _trim_facets(db: Db, group_ids: set[int]) -> None:
    key_columns = list(facets.primary_key)
    order = [facets.c.severity.desc(), facets.c.last_seen.desc(), facets.c.events.desc()]
    position = sa.func.row_number().over(partition_by=[facets.c.group_id, facets.c.kind], order_by=order)
    ranked = (
        sa.select(*key_columns, position.label("position"))
        .where(build_in_condition(db, facets.c.group_id, group_ids))
        .subquery()
    )
    excess = sa.select(*ranked.c["group_id", "kind", "value"]).where(ranked.c.position > MAX_FACETS)
    db.execute(facets.delete().where(sa.tuple_(*key_columns).in_(excess)))
