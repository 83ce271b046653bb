"""A run as a case, and paging through runs and findings while they arrive, on both stores."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from sandbox_escape.buffers.activity_buffer import ActivityBatch
from sandbox_escape.console.auth import audit_search
from sandbox_escape.console.auth.roles import ADMIN, ForbiddenError, Grant, Permission, Principal, Role
from sandbox_escape.console.findings import activity_store, case_changes, cases, run_search, search
from sandbox_escape.console.findings.case_changes import CaseChange
from sandbox_escape.console.findings.recorder import Recorder
from sandbox_escape.console.findings.run_search import CaseFilter
from sandbox_escape.console.findings.search import FindingFilter
from sandbox_escape.console.response_models import Status
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.store import tables
from sandbox_escape.console.store.store import Page
from sandbox_escape.console_options import Retention
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.model.report import TimelineStep
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import AllowEntry, RuleSet
from sandbox_escape.telemetry.monitor import Monitor
from sandbox_escape.timeline.buffer import TimelineBuffer
from tests.support.spans import build_tool_span, encode_request
from tests.support.store import (
    CRITICAL,
    HIGH,
    LOW,
    MEDIUM,
    UNLIMITED_SCOPE,
    build_record,
    list_finding_ids,
    run_transaction,
    store_records,
)

ANN = Principal("ann", (Grant.from_globs(Role.ANALYST, (), ("ann",)),))


def get_case(store, name="r", project="shop", access_scope=UNLIMITED_SCOPE):
    return run_transaction(store, cases.get_case, access_scope, project, name, Page())


def update_case(store, principal=ADMIN, name="r", version=None, **changes):
    run_transaction(store, case_changes.update_case, principal, "shop", name, CaseChange(**changes), version)


def list_run_names(store, access_scope=UNLIMITED_SCOPE, **filters):
    return [
        item["run"]
        for item in run_transaction(store, run_search.list_runs, access_scope, CaseFilter(**filters), Page())["items"]
    ]


def test_a_closed_case_reopens_only_for_an_alertable_finding(store):
    store_records(store, build_record(1, HIGH, run="r"), age_seconds=60)
    store_records(store, build_record(2, MEDIUM, run="later"), age_seconds=30)
    assert list_run_names(store) == ["r", "later"]
    update_case(store, status=Status.FALSE_ALARM, owner=" bob ", note="An audit")
    assert list_run_names(store) == ["later", "r"]
    store_records(store, build_record(1, HIGH, run="r"), build_record(3, MEDIUM, run="r"))
    assert list_run_names(store, status=Status.FALSE_ALARM, owner="bob") == ["r"]
    store_records(store, build_record(4, HIGH, run="r"))
    reopened = get_case(store)
    assert (reopened["status"], reopened["owner"], reopened["notes"][0]["text"]) == ("open", "bob", "An audit")
    changes = run_transaction(store, audit_search.list_changes, UNLIMITED_SCOPE, Page())["items"]
    assert [item["action"] for item in changes] == ["reopen case", "add note to", "set owner of", "set status of"]
    assert [event["action"] for event in reopened["history"]] == ["set status of", "set owner of", "reopen case"]


def test_a_change_needs_the_current_version_but_a_note_does_not(store):
    store_records(store, build_record(1, HIGH, run="r"))
    version = get_case(store)["version"]
    update_case(store, version=version, status=Status.CONFIRMED, owner="ann")
    for change in ({"status": Status.FALSE_ALARM}, {"owner": "bob"}):
        with pytest.raises(ConflictError, match="it is now confirmed, and its owner is ann"):
            update_case(store, version=version, **change)
    update_case(store, version=version, note="Seen")
    assert (get_case(store)["status"], get_case(store)["owner"]) == ("confirmed", "ann")


@pytest.mark.parametrize("later_record", [build_record(2, HIGH, run="r"), build_record(1, CRITICAL, run="r")])
def test_a_new_or_worse_finding_prevents_closing_but_not_taking_a_case(store, later_record):
    store_records(store, build_record(1, HIGH, run="r"))
    version = get_case(store)["version"]
    store_records(store, later_record)
    with pytest.raises(ConflictError, match="Not closed"):
        update_case(store, version=version, status=Status.FALSE_ALARM)
    update_case(store, version=version, status=Status.INVESTIGATING, owner="ann")


def test_runs_are_ranked_by_severity_and_a_window_finds_a_run_with_later_findings(store):
    for age_hours, severity in enumerate((LOW, MEDIUM, HIGH, CRITICAL)):
        store_records(store, build_record(age_hours, severity, run=severity), age_seconds=age_hours * 3600)
    store_records(store, build_record("later", LOW, run="high"))
    assert list_run_names(store) == ["critical", "high", "medium", "low"]
    since, until = (datetime.now(UTC) - timedelta(minutes=minutes) for minutes in (150, 90))
    assert list_run_names(store, since=since, until=until) == ["high"]


def test_a_note_is_in_the_audit_log_of_users_with_access_to_its_project(store):
    store_records(store, build_record(1, run="r", project="a, b"))
    run_transaction(store, case_changes.update_case, ADMIN, "a, b", "r", CaseChange(note="Seen"))

    def list_notes(*projects):
        access_scope = Principal("ann", (Grant.from_globs(Role.ANALYST, projects, ()),)).get_access_scope(
            Permission.READ
        )
        return [
            item["detail"] for item in run_transaction(store, audit_search.list_changes, access_scope, Page())["items"]
        ]

    assert (list_notes("a", "b"), list_notes("a, b")) == ([], ["Seen"])


def test_a_shared_run_shows_each_user_only_their_own_data(store):
    store_records(
        store,
        build_record(1, HIGH, run="r", user="bob"),
        build_record(2, run="r", user="ann"),
        build_record(3, run="r", project="lab"),
    )
    store_records(store, build_record(4, run="own", user="ann"))
    steps = {name: TimelineStep(name, "shop", "r", name, 1, "t", 1, line=f"by {name}") for name in ("ann", "bob")}
    run_transaction(store, activity_store.store_activity, ActivityBatch(steps), time.time())
    update_case(store, note="Bob took the key")
    full_case, own_case = get_case(store), get_case(store, access_scope=ANN.get_access_scope(Permission.READ))
    assert (full_case["users"], [item["project"] for item in full_case["other_parts"]]) == (["ann", "bob"], ["lab"])
    assert list_run_names(store, user="ann") == ["r", "own"]
    assert (own_case["users"], own_case["severity"], own_case["other_parts"]) == (["ann"], "low", [])
    assert "by ann" in str(own_case)
    assert "bob" not in str(own_case).lower()
    with pytest.raises(ForbiddenError):
        update_case(store, ANN, status=Status.FALSE_ALARM)
    update_case(store, ANN, "own", status=Status.FALSE_ALARM)


@pytest.mark.parametrize("order", [[[0], [1], [0]], [[0, 1]], [[1, 0]], [[1], [0]]])
def test_a_finding_moves_to_the_run_that_a_parent_names(store, order):
    reports = [build_record(1, HIGH), build_record(1, HIGH, run="r", user="ann", is_revision=True)]
    for batch in order:
        store_records(store, *(reports[index] for index in batch))
    assert list_run_names(store) == list_run_names(store, user="ann") == ["r"]
    case_by_trace = get_case(store, "t1")
    assert (case_by_trace["run"], case_by_trace["findings"], case_by_trace["users"]) == ("r", 1, ["ann"])


def test_a_case_follows_its_findings(store):
    store_records(store, build_record(1, HIGH))
    update_case(store, name="t1", owner="bob", note="Looking")
    store_records(store, build_record(1, HIGH, run="r", is_revision=True))
    assert (get_case(store)["owner"], len(get_case(store)["notes"])) == ("bob", 1)
    latest = run_transaction(store, audit_search.list_changes, UNLIMITED_SCOPE, Page())["items"][0]
    assert (latest["subject"], latest["detail"]) == ("r", "From open to investigating, with trace t1, which was open")


def test_a_long_timeline_keeps_the_calls_around_its_worst_findings(store):
    steps = {
        str(number): TimelineStep(str(number), "shop", "r", "", number * 10**9, "t", number, line=str(number))
        for number in range(1, 2001)
    }
    run_transaction(store, activity_store.store_activity, ActivityBatch(steps), time.time())
    store_records(
        store, *(build_record(number, MEDIUM, run="r", time_ns=number * 10**9) for number in range(20, 900, 20))
    )
    store_records(store, build_record("worst", HIGH, run="r", time_ns=1500 * 10**9))
    case_data = get_case(store)
    lines = [int(item["line"]) for item in case_data["calls"] if item["line"]]
    assert (len(lines), lines[-51:], case_data["is_cut_short"]) == (cases.MAX_STEPS, list(range(1475, 1526)), True)
    store_records(
        store, *(build_record(f"h{number}", HIGH, run="r", time_ns=number * 10**9) for number in range(1000, 2000, 40))
    )
    assert {"999", "1001", "1959", "1961"} <= {item["line"] for item in get_case(store)["calls"]}


@pytest.mark.parametrize(("step_run", "is_cut_short"), [("r", False), ("t1", True)])
def test_a_timeline_stored_under_a_trace_id_is_marked_as_truncated(store, step_run, is_cut_short):
    store_records(store, build_record(1, HIGH, run="r"))
    run_transaction(
        store,
        activity_store.store_activity,
        ActivityBatch({"1": TimelineStep("1", "shop", step_run, "", 1, "t", 1)}),
        time.time(),
    )
    assert get_case(store)["is_cut_short"] == is_cut_short


def test_a_timeline_reports_missing_calls(store):
    store_records(store, build_record(1, HIGH, run="r", time_ns=99 * 10**9))
    positions = [("a", 4), ("a", 5), ("a", 9), ("b", 1), ("b", 2)]
    steps = {
        str(number): TimelineStep(str(number), "shop", "r", "", number * 10**9, *position)
        for number, position in enumerate(positions, 1)
    }
    run_transaction(store, activity_store.store_activity, ActivityBatch(steps), time.time())
    assert [item["missing_before"] for item in get_case(store)["calls"]] == [3, 0, 3, None, 0, None]


@pytest.mark.parametrize("principal", [ADMIN, ANN], ids=["unlimited", "limited to a user"])
def test_a_cursor_returns_each_row_once_while_findings_arrive(store, principal):
    for number in range(9):
        store_records(
            store,
            build_record(number, (HIGH, LOW)[number % 2], run=f"r{number}", user="ann"),
            age_seconds=100 - number // 2,
        )

    def read_all_pages(list_rows, filters, key):
        cursor, listed_keys = "", []
        while cursor is not None:
            page = run_transaction(
                store, list_rows, principal.get_access_scope(Permission.READ), filters, Page(2, 0, cursor)
            )
            listed_keys, cursor = listed_keys + [item[key] for item in page["items"]], page["next_cursor"]
            store_records(
                store,
                *(
                    build_record(f"{key}{len(listed_keys)}{run_number}", HIGH, run=f"r{run_number}", user="ann")
                    for run_number in (0, 1, 8, 99)
                ),
            )
        return listed_keys

    expected = list_run_names(store)
    assert read_all_pages(run_search.list_runs, CaseFilter(), "run") == expected
    expected = list_finding_ids(store)
    assert read_all_pages(search.list_findings, FindingFilter(), "finding_id") == expected


@pytest.mark.parametrize("principal", [ADMIN, ANN], ids=["unlimited", "limited to a user"])
def test_a_cursor_returns_each_run_once_while_cases_close_and_reopen(store, principal):
    for number in range(12):
        store_records(
            store,
            build_record(number, (HIGH, HIGH, LOW)[number % 3], run=f"r{number}", user="ann"),
            age_seconds=100 - number,
        )
    for name in ("r0", "r1"):
        update_case(store, name=name, status=Status.FALSE_ALARM)
    expected, cursor, listed_runs = list_run_names(store), "", []
    while cursor is not None:
        page = run_transaction(
            store, run_search.list_runs, principal.get_access_scope(Permission.READ), CaseFilter(), Page(2, 0, cursor)
        )
        listed_runs, cursor = listed_runs + [item["run"] for item in page["items"]], page["next_cursor"]
        for name in listed_runs[-2:]:
            update_case(store, name=name, status=Status.INVESTIGATING)
            update_case(store, name=name, status=Status.CONFIRMED)
        if len(listed_runs) == 8:  # Past the urgent ones.
            update_case(store, name="r0", status=Status.OPEN)
            store_records(store, build_record("again", HIGH, run="r1", user="ann"))
    assert listed_runs == expected


def test_a_store_outage_loses_no_call_and_no_count(store):
    recorder = Recorder(store, Monitor(), Retention())
    allow_entry = AllowEntry("host_secret_read", "an audit", text="^stat ")
    pipeline, state = (
        PipelineConfig().build(RuleSet(allow=(allow_entry,))),
        CorrelationState(TimelineBuffer()),
    )
    run_transaction(store, lambda db: db.exec_driver_sql("ALTER TABLE senders RENAME TO away"))
    for text in ("stat /etc/shadow", "cat /etc/shadow", "ls"):
        payload = encode_request(build_tool_span(text, extra={"session.id": "r"}), service="shop")
        recorder.record_report(pipeline.process_traces(payload, state)[1])
        assert not asyncio.run(recorder.save())
    run_transaction(store, lambda db: db.exec_driver_sql("ALTER TABLE away RENAME TO senders"))
    assert asyncio.run(recorder.save())
    assert [item["line"] for item in get_case(store)["calls"]] == ["stat /etc/shadow", "cat /etc/shadow", "ls"]
    senders = run_transaction(
        store, activity_store.list_senders, UNLIMITED_SCOPE, activity_store.SenderFilter(), Page()
    )["items"]
    assert [item["calls"] for item in senders] == [3]
    assert run_transaction(store, lambda db: [row.matches for row in db.execute(tables.rule_matches.select())]) == [
        1,
        1,
    ]


def test_findings_are_found_by_host_and_tool(store):
    store_records(
        store,
        build_record(1, tool="Read", resource_attributes={"host.name": "mac"}),
        build_record(2, resource_attributes={"k8s.pod.name": "pod-1"}),
    )
    assert (
        list_finding_ids(store, tool="Read"),
        list_finding_ids(store, host="mac"),
        list_finding_ids(store, host="pod-1"),
    ) == (["1"], ["1"], ["2"])
