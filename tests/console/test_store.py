"""One suite for both stores."""

import asyncio
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from fnmatch import fnmatchcase

import msgspec
import pytest
import sqlalchemy as sa

from sandbox_escape.console.auth.roles import ADMIN
from sandbox_escape.console.findings import counters, groups, ingest, recorder, retention, run_search, search
from sandbox_escape.console.findings.run_search import CaseFilter
from sandbox_escape.console.findings.search import FindingFilter
from sandbox_escape.console.response_models import GroupDetail
from sandbox_escape.console.store import tables
from sandbox_escape.console.store.sql import MAX_NAME_LENGTH, build_glob_condition
from sandbox_escape.console.store.store import Page, Store
from sandbox_escape.console.web.group_pages import find_new_tools
from sandbox_escape.console_options import Retention
from sandbox_escape.database import DatabaseError
from sandbox_escape.model.finding import Outcome
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.telemetry.monitor import Monitor
from tests.support.spans import build_tool_span, encode_request
from tests.support.store import (
    CRITICAL,
    HIGH,
    LOW,
    MEDIUM,
    UNLIMITED_SCOPE,
    build_record,
    get_only_group,
    list_finding_ids,
    list_findings,
    list_groups,
    run_transaction,
    store_records,
)

DAY_SECONDS = 86400


def build_report(*spans):
    return PipelineConfig().build(RuleSet()).process_traces(encode_request(*spans))[1]


def test_a_repeat_counts_nothing_and_reopens_nothing(store):
    store_records(store, build_record(1, HIGH), build_record(1, HIGH))
    run_transaction(store, groups.resolve_group, get_only_group(store)["id"], groups.Resolution("done"), ADMIN)
    before = get_only_group(store)
    store_records(
        store, build_record(1, HIGH), build_record(1, HIGH, is_revision=True), build_record(1, LOW, is_revision=True)
    )
    assert get_only_group(store) == before
    assert (before["events"], before["executions"], before["resolved"]) == (1, 1, True)
    store_records(store, build_record(2))
    assert not get_only_group(store)["resolved"]


@pytest.mark.parametrize("is_revision", [True, False])
def test_a_worse_report_updates_the_stored_finding(store, is_revision):
    store_records(store, build_record(1, HIGH, Outcome.FAILED))
    run_transaction(store, groups.resolve_group, get_only_group(store)["id"], groups.Resolution("done"), ADMIN)
    store_records(store, build_record(1, CRITICAL, Outcome.CONFIRMED, is_revision=is_revision), build_record(1, HIGH))
    group = get_only_group(store)
    assert [group[key] for key in ("events", "confirmed", "failed", "severity")] == [1, 1, 0, "critical"]
    assert (group["resolved"], sum(group["activity"]), group["tools"][0]["events"]) == (False, 1, 1)
    assert [(item["severity"], item["outcome"]) for item in list_findings(store)] == [("critical", "confirmed")]
    (only_run,) = run_transaction(store, run_search.list_runs, UNLIMITED_SCOPE, CaseFilter(), Page())["items"]
    assert (only_run["findings"], only_run["severity"]) == (1, "critical")


def test_a_burst_retains_every_finding_and_the_most_severe_samples(store):
    store_records(store, build_record("worked", HIGH, Outcome.CONFIRMED, tool="victim"))
    store_records(store, *(build_record(f"key{number}", HIGH) for number in range(30)))
    store_records(store, *(build_record(number, tool=f"t{number}") for number in range(600)))
    group = get_only_group(store)
    assert (group["events"], len(group["tools"]), len(group["samples"])) == (631, counters.MAX_FACETS, 21)
    assert "victim" in [item["tool"] for item in group["tools"]]
    assert "worked" in [item["finding_id"] for item in group["samples"]]
    assert len(list_finding_ids(store, severity=HIGH)) == 31


def test_invented_projects_share_a_group_but_hide_no_alertable_finding(store, monkeypatch):
    monkeypatch.setattr(ingest, "MAX_GROUPS", 2)
    store_records(store, *(build_record(name, project=name) for name in "abcde"))
    store_records(
        store, build_record("v", HIGH, project="victim"), build_record("e", HIGH, project="e", is_revision=True)
    )
    events = {group["project"]: group["events"] for group in list_groups(store)}
    assert events == {"a": 1, "b": 1, "other": 2, "victim": 1, "e": 1}
    assert list_finding_ids(store, project="c") == ["c"]


def test_only_time_removes_a_medium_finding(store, monkeypatch):
    monkeypatch.setattr(retention, "MAX_LOW_SEVERITY_ROWS", 2)
    monkeypatch.setattr(retention, "ROWS_PER_TRANSACTION", 2)
    store_records(store, build_record("expired", HIGH, pattern_id="gone"), age_seconds=31 * DAY_SECONDS)
    store_records(store, build_record("kept", MEDIUM, tool="old"), age_seconds=29 * DAY_SECONDS)
    for number in range(7):
        store_records(store, build_record(number, tool="fresh"))
    while run_transaction(store, retention.prune_store, time.time(), Retention()):
        pass
    assert list_finding_ids(store) == ["6", "5", "kept"]
    assert run_transaction(store, run_search.list_runs, UNLIMITED_SCOPE, CaseFilter(), Page())["total"] == 3
    assert find_new_tools(msgspec.convert(get_only_group(store), GroupDetail)) is None
    run_transaction(store, lambda db: db.exec_driver_sql("UPDATE meta SET value = '0' WHERE key = 'recording_since'"))
    assert find_new_tools(msgspec.convert(get_only_group(store), GroupDetail)) == {"fresh"}


def test_the_in_memory_limit_is_per_severity(monkeypatch):
    monkeypatch.setattr(retention, "MAX_IN_MEMORY_ROWS", 1)
    store = Store(None)
    store_records(store, build_record("high", HIGH), build_record(1, MEDIUM), build_record(2, MEDIUM))
    run_transaction(store, retention.prune_store, time.time(), Retention(), False)
    assert list_finding_ids(store) == ["2", "high"]


def test_filters(store, monkeypatch):
    store_records(store, build_record("late", run="r", user="ann", time_ns=2 * 10**18), age_seconds=DAY_SECONDS)
    store_records(
        store,
        build_record("early", HIGH, run="r", project="lab", time_ns=10**18),
        build_record("apart", pattern_id="q"),
    )
    assert (
        list_finding_ids(store, user="ann")
        == list_finding_ids(store, trace_id="Tlate")
        == list_finding_ids(store, run="r", project="shop")
        == ["late"]
    )
    assert (list_finding_ids(store, pattern_id="q"), list_finding_ids(store, severity=MEDIUM)) == (["apart"], ["early"])
    assert list_finding_ids(store, since=datetime.fromtimestamp(time.time() - 60, UTC)) == ["apart", "early"]
    monkeypatch.setattr(search, "MAX_COUNTED", 2)
    first = run_transaction(store, search.list_findings, UNLIMITED_SCOPE, FindingFilter(), Page(1))
    assert (first["total"], first["total_is_exact"], first["next_offset"]) == (2, False, 1)


@pytest.mark.parametrize(
    "glob", ["a_b", "a%b", "a\\b", "a\\*", "a?b", "a*", "*b", "a[_%]b", "a[!_]b", "a[b", "A*", "?"]
)
def test_a_glob_selects_the_same_names_in_each_database(store, glob):
    names = ["a_b", "a%b", "a\\b", "axb", "axxb", "a\nb", "a[b", "é"]

    def select_matches(db):
        return [name for name in names if db.scalar(sa.select(build_glob_condition(db, sa.literal(name), glob)))]

    assert run_transaction(store, select_matches) == [name for name in names if fnmatchcase(name, glob)]


@pytest.mark.parametrize(
    "text", ["a\0b", "\uffff0", "'; -- %s ? $1 ...", "".join(map(chr, range(0x20000, 0x21000)))], ids=range(4)
)
def test_special_characters_round_trip(store, text):
    store_records(
        store,
        build_record(
            1, tool=text, project=text, run=text, user=text, resource_attributes={"host.name": text}, time_ns=10**30
        ),
    )
    (stored_finding,) = list_findings(store, project=text, run=text, user=text)
    assert (stored_finding["tool"], stored_finding["place"], stored_finding["user"]) == (
        text,
        {"host.name": text},
        text[:MAX_NAME_LENGTH],
    )
    assert get_only_group(store)["project"] == text[:MAX_NAME_LENGTH]


def test_matches_are_counted_for_entries(store):
    rows = [("shop", "{}", "p"), ("lab", "{}", "p"), ("", "{}", "allowed"), ("", '{"projects": ["l*"]}', "allowed")]
    rows = [{"project": project, "kind": "", "body": body, "match_key": key} for project, body, key in rows]
    run_transaction(store, lambda db: db.execute(tables.entries.insert(), rows))
    run_transaction(
        store,
        ingest.ingest_findings,
        [build_record(1), build_record(1)],
        {("shop", "allowed"): 2, ("lab", "allowed"): 1},
        time.time(),
    )
    assert run_transaction(
        store,
        lambda db: [match_count for (match_count,) in db.exec_driver_sql("SELECT matches FROM entries ORDER BY id")],
    ) == [
        1,
        0,
        3,
        1,
    ]


def test_a_failed_transaction_is_rolled_back(store):
    def write_and_fail(db):
        ingest.ingest_findings(db, [build_record(1)], {}, time.time())
        db.exec_driver_sql("SELECT * FROM nowhere")

    with pytest.raises(DatabaseError):
        run_transaction(store, write_and_fail)
    assert list_finding_ids(store) == []


def test_a_blocked_store_drops_only_low_findings(store, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BUFFERED", 13)
    monitor, release = Monitor(), threading.Event()
    finding_recorder = recorder.Recorder(store, monitor, Retention())

    async def run_scenario():
        blocking_write = asyncio.ensure_future(store.run_write(lambda db: release.wait()))
        await asyncio.sleep(0)
        finding_recorder.record_report(
            build_report(*(build_tool_span("import os") for _ in range(8)), build_tool_span("cat /etc/shadow"))
        )
        release.set()
        await asyncio.gather(blocking_write, finding_recorder.save())

    asyncio.run(run_scenario())
    assert [group["events"] for group in list_groups(store)] == [1, 5]
    assert monitor.metrics.console_skipped.values == {(): 3}


def test_a_failing_store_is_counted_and_tried_again(store):
    monitor = Monitor()
    finding_recorder = recorder.Recorder(store, monitor, Retention())
    run_transaction(store, lambda db: db.exec_driver_sql("ALTER TABLE runs RENAME TO away"))
    finding_recorder.record_report(build_report(build_tool_span("import os")))
    asyncio.run(finding_recorder.save())
    assert monitor.metrics.store_errors.values["console",] == 1
    run_transaction(store, lambda db: db.exec_driver_sql("ALTER TABLE away RENAME TO runs"))
    asyncio.run(finding_recorder.save())
    assert len(list_finding_ids(store)) == 1


@pytest.mark.backend
def test_replicas_that_start_and_write_at_once_store_each_finding_once(postgres_url):
    records = [build_record(number, pattern_id=f"p{number % 7}", run="r") for number in range(200)]

    async def run_replica(ordered_records):
        with closing(await asyncio.to_thread(Store, postgres_url)) as store:
            for start in range(0, len(ordered_records), 10):
                await store.run_write(ingest.ingest_findings, ordered_records[start : start + 10], {}, time.time())

    async def run_fleet():
        await asyncio.gather(run_replica(records), run_replica(records), run_replica(records[::-1]))

    asyncio.run(run_fleet())
    with closing(Store(postgres_url)) as store:
        assert sum(group["events"] for group in list_groups(store)) == len(list_finding_ids(store)) == 200
        assert (
            run_transaction(store, run_search.list_runs, UNLIMITED_SCOPE, CaseFilter(), Page())["items"][0]["findings"]
            == 200
        )


@pytest.mark.backend
def test_a_lost_connection_is_replaced(postgres, postgres_url):
    with closing(Store(postgres_url)) as store:
        postgres.stop()
        postgres.start()
        store_records(store, build_record(1))
        postgres.stop()
        with pytest.raises(DatabaseError, match="PostgreSQL cannot be used"):
            store_records(store, build_record(2))
        postgres.start()
        with pytest.raises(DatabaseError):
            run_transaction(store, lambda db: db.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())"))
        store_records(store, build_record(2))
        assert list_finding_ids(store) == ["2", "1"]


@pytest.mark.backend
def test_a_newer_database_is_refused(postgres_url):
    with closing(Store(postgres_url)) as store:
        run_transaction(
            store, lambda db: db.exec_driver_sql("UPDATE meta SET value = '9' WHERE key = 'format_version'")
        )
    with pytest.raises(DatabaseError, match="format version 9"):
        Store(postgres_url)
