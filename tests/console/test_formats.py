"""Stores that released versions wrote open without data loss."""

import json
import shutil
import sqlite3
from contextlib import closing
from operator import itemgetter

import psycopg
import pytest
import sqlalchemy as sa

from sandbox_escape.console.store.store import Store
from sandbox_escape.console.store.tables import metadata
from tests.support.fleet import RECORD, list_items, post_report, send_call
from tests.support.polling import find_free_port, wait_until
from tests.support.spans import DATA
from tests.support.store import build_record, list_finding_ids, list_findings, run_transaction, store_records

FORMAT_2 = DATA / "format-2"
POSTGRES = pytest.param("postgres", marks=pytest.mark.backend)


def copy_released_store(request, kind):
    if kind != "postgres":
        directory = request.getfixturevalue("tmp_path")
        shutil.copy(DATA / {"first": "format-1", "sqlite": "format-2"}[kind] / "console.sqlite", directory)
        return directory
    with psycopg.connect(url := request.getfixturevalue("postgres_url")) as connection:
        connection.execute((FORMAT_2 / "console.sql").read_text())
    return url


@pytest.mark.parametrize("kind", ["first", "sqlite", POSTGRES])
def test_a_migrated_store_has_the_tables_of_a_new_one(request, kind):
    def get_schema(db):
        inspector = sa.inspect(db)
        return {
            table: (
                {column["name"] for column in inspector.get_columns(table)},
                {index["name"]: index["column_names"] for index in inspector.get_indexes(table) if not index["unique"]},
            )
            for table in inspector.get_table_names()
        }

    with closing(Store(copy_released_store(request, kind))) as store:
        assert run_transaction(store, get_schema) == {
            name: (set(table.c.keys()), {index.name: index.columns.keys() for index in table.indexes})
            for name, table in metadata.tables.items()
        }


def test_format_1_migrates_without_data_loss(tmp_path):
    def read_tables(execute):
        tables = ("groups", "traces", "facets", "activity", "entries", "audit")
        return {table: [tuple(row) for row in execute(f"SELECT * FROM {table}")] for table in tables}

    with closing(sqlite3.connect(shutil.copy(DATA / "format-1" / "console.sqlite", tmp_path))) as old_connection:
        before, samples = (
            read_tables(old_connection.execute),
            old_connection.execute("SELECT trace_id, finding FROM samples").fetchall(),
        )
    Store(tmp_path).close()
    with closing(Store(tmp_path)) as store:
        for table, rows in run_transaction(store, lambda db: read_tables(db.exec_driver_sql)).items():
            assert [new_row[: len(row)] for new_row, row in zip(rows, before[table], strict=True)] == before[table]
        assert len(list_finding_ids(store)) == len(samples) > 0
        for trace_id, finding in samples:
            assert any(json.loads(finding).items() <= stored.items() for stored in list_findings(store, run=trace_id))
        store_records(store, build_record("new"))
        assert list_finding_ids(store)[0] == "new"


@pytest.mark.parametrize("kind", ["sqlite", POSTGRES])
def test_format_2_returns_the_same_responses_as_its_release(request, fleet, kind):
    location = copy_released_store(request, kind)
    console = fleet.start_console(
        f"--{'database' if kind == 'postgres' else 'data-dir'}={location}", "--retention=36500d"
    )
    for path, expected_items in json.loads((FORMAT_2 / f"{kind}-replies.json").read_text()).items():
        actual_items = list_items(console, path)
        if path.startswith("runs"):  # Urgent runs now come first.
            expected_items, actual_items = (
                sorted(unsorted_items, key=itemgetter("run", "project"))
                for unsorted_items in (expected_items, actual_items)
            )
        for expected, actual in zip(expected_items, actual_items, strict=True):
            expected.pop("activity", None)  # Of the last 24 hours.
            assert {key: actual[key] for key in expected} == expected
    findings = list_items(console, "findings")
    assert list_items(console, f"findings?tool={findings[0]['tool']}") == [
        finding for finding in findings if finding["tool"] == findings[0]["tool"]
    ]
    assert list_items(console, "runs")[0]["severity"] in ("high", "critical")
    assert post_report(console, records=[RECORD]).ok
    assert list_items(console, "findings")[0]["finding_id"] == "f1"


def test_an_instance_resumes_a_released_outbox_and_its_cached_rules(fleet, tmp_path):
    for name in ("outbox.sqlite", "console-rules.json"):
        shutil.copy(FORMAT_2 / name, tmp_path)
    offline_instance = fleet.start_instance(f"http://127.0.0.1:{find_free_port()}", f"--data-dir={tmp_path}")
    assert send_call(offline_instance, "psql prod") == 1
    offline_instance.stop()
    console = fleet.start_console()
    fleet.start_instance(console.get_url("console"), f"--data-dir={tmp_path}")
    wait_until(
        lambda: len(list_items(console, "findings?project=waiting")) == 2, lambda: list_items(console, "findings")
    )
