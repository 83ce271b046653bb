"""The console's inventory, on SQLite and on PostgreSQL."""

import time
from datetime import UTC, datetime, timedelta
from secrets import token_hex

import msgspec
import pytest

from sandbox_escape.console.auth.roles import ADMIN, FLEET, Grant, Permission, Principal, Role
from sandbox_escape.console.findings.retention import prune_store
from sandbox_escape.console.inventory import quotas, search
from sandbox_escape.console.inventory.reports import store_reported_inventory
from sandbox_escape.console.inventory.search import InventoryFilter, search_inventory
from sandbox_escape.console.store.sql import count_rows
from sandbox_escape.console.store.store import Page
from sandbox_escape.console.store.tables import metadata
from sandbox_escape.console_options import Retention
from sandbox_escape.fleet import wire
from tests.console.conftest import store as store
from tests.support.inventory import build_entry
from tests.support.store import run_transaction

ANN_TOKEN = Principal("laptop", (Grant(Role.INSTANCE, users=("ann",)),))


def report_batches(store, batches, principal=FLEET, is_history=False, age_days=0):
    bodies = [msgspec.Raw(msgspec.json.encode(batch)) for batch in batches]
    message = wire.Message(version=1, instance="i", health=wire.Health(), inventory=bodies, is_history=is_history)
    return run_transaction(store, store_reported_inventory, message, principal, time.time() - age_days * 86400)


def report_entries(store, *entries, **options):
    return report_batches(store, [{"id": token_hex(4), "entries": entries}], **options)


def run_search(store, principal=ADMIN, page=None, **filters):
    access_scope = principal.get_access_scope(Permission.READ)
    return run_transaction(
        store, search_inventory, access_scope, InventoryFilter(**filters), page or Page(), time.time()
    )


def list_values(store, field, **options):
    return sorted(item[field] for item in run_search(store, **options)["items"])


def test_a_retry_counts_only_its_new_batches(store):
    first, second = ({"id": batch_id, "entries": [build_entry("a.example")]} for batch_id in "12")
    for batches in ([first], [first, second], [first, second]):
        report_batches(store, batches)
    assert list_values(store, "call_count") == [2]


def test_history_does_not_repeat_live_calls_and_a_run_counts_once_across_days(store):
    report_entries(store, build_entry("a.example", calls_by_run={1: 2}))
    history = (build_entry("a.example", calls_by_run={1: 2, 2: 1}), build_entry("a.example", age_days=3))
    for _ in range(2):
        report_entries(store, *history, is_history=True)
        result = run_search(store)
        assert [(item["call_count"], item["run_count"]) for item in result["items"]] == [(4, 2)]
        assert list(result["calls_by_day"].values()) == [1, 3]


def test_a_follower_does_not_repeat_calls_that_were_loaded_while_it_was_stopped(store):
    loaded = build_entry("a.example", calls_by_run={1: 2})
    report_entries(store, loaded, is_history=True)
    report_entries(store, loaded)
    report_entries(store, build_entry("a.example"))
    assert list_values(store, "call_count") == [3]


def test_filters(store):
    package = {"kind": "package", "name": "pkg:npm/%40a/b@1.0.0"}
    report_entries(
        store,
        *(
            build_entry("old.example", age_days=20),
            build_entry("both.example", age_days=20),
            build_entry("both.example"),
        ),
        build_entry(**package, user="bob", project="lab"),
        build_entry("50%_[x]^\0\\", age_days=30),
    )
    week_ago = datetime.now(UTC) - timedelta(days=7)
    assert list_values(store, "name", since=week_ago) == ["both.example", package["name"]]
    assert list_values(store, "call_count", since=week_ago) == [1, 1]
    for filters in ({"first_seen_since": week_ago}, {"kind": "package"}, {"user": "bob"}, {"project": "lab"}):
        assert list_values(store, "user", **filters) == ["bob"]
    for text in ("@a/b@1.0.0", "PKG:npm/@a/* none.example"):
        assert list_values(store, "user", search=text) == ["bob"]
    match_counts = {
        "*": 4,
        "*.example": 2,
        "[!o]???.example": 1,
        "[^o]ld.example": 1,
        "50%_[[]x]^?\\": 1,
        "*[x": 0,
        "%": 0,
    }
    assert {glob: run_search(store, name=glob)["total"] for glob in match_counts} == match_counts


@pytest.mark.parametrize("max_counted", [3, 100])
def test_pages_list_each_item_once_and_the_latest_first(store, monkeypatch, max_counted):
    monkeypatch.setattr(search, "MAX_COUNTED", max_counted)
    report_entries(store, *(build_entry(f"{age}.example", age_days=age) for age in range(5)))
    pages = [run_search(store, page=Page(2, offset), name="*.example") for offset in (0, 2, 4)]
    assert [item["name"][0] for page in pages for item in page["items"]] == list("01234")
    assert [page["next_offset"] for page in pages] == [2, 4, None]


def test_tokens_and_viewers_stay_within_their_limits(store):
    report_entries(store, build_entry("bobs.example", "bob"), build_entry("lab.example", "bob", project="lab"))
    entries = (build_entry("anns.example", ""), build_entry("forged.example", "bob"), build_entry("x", kind="future"))
    assert report_entries(store, *entries, principal=ANN_TOKEN)["refused"] == 2
    for grant, expected_names in (
        (Grant(Role.VIEWER, users=("ann",)), ["anns.example"]),
        (Grant(Role.VIEWER, projects=("l*",)), ["lab.example"]),
    ):
        result = run_search(store, Principal("viewer", (grant,)))
        assert [item["name"] for item in result["items"]] == expected_names
        assert sum(result["calls_by_day"].values()) == 1


def test_only_a_call_without_a_user_can_be_retracted(store):
    report_entries(store, build_entry("a.example", ""), build_entry("a.example", "ann"))
    report_entries(store, *(build_entry("a.example", user, calls_by_run={1: -1}) for user in ("", "ann")))
    assert list_values(store, "user") == ["ann"]


def test_a_sender_fills_only_its_own_quota(store, monkeypatch):
    monkeypatch.setattr(quotas, "MAX_NEW_NAMES", 3)
    for start in (0, 2):
        receipt = report_entries(store, *(build_entry(f"{index}.example") for index in range(start, start + 4)))
    assert receipt["over_quota"] == 3
    report_entries(store, build_entry("b.example", "bob"), build_entry("pkg:npm/a", kind="package"))
    result = run_search(store)
    assert result["total"] == 5
    assert [(quota["user"], quota["scope"]) for quota in result["exceeded_quotas"]] == [("ann", "host")]
    assert not run_search(store, Principal("bob", (Grant(Role.VIEWER, users=("bob",)),)))["exceeded_quotas"]


def test_invented_users_fill_only_their_projects_quota(store, monkeypatch):
    monkeypatch.setitem(quotas.MAX_ROWS_BY_SCOPE, quotas.PROJECT, 2)
    report_entries(store, *(build_entry("a", f"user-{index}") for index in range(4)), build_entry("a", project="lab"))
    assert list_values(store, "project") == ["lab", "shop", "shop"]


def test_retention_removes_everything_about_an_item_with_its_last_day(store):
    def count_inventory_rows(db):
        return sum(count_rows(db, table) for name, table in metadata.tables.items() if name.startswith("inventory"))

    report_entries(
        store, build_entry("old.example", age_days=40), build_entry("both.example", age_days=40), age_days=40
    )
    report_entries(store, build_entry("both.example"))
    run_transaction(store, prune_store, time.time(), Retention())
    assert [(item["name"], item["call_count"]) for item in run_search(store)["items"]] == [("both.example", 1)]
    run_transaction(store, prune_store, time.time() + 40 * 86400, Retention())
    assert run_transaction(store, count_inventory_rows) == 0
