import asyncio
import json

import pytest

from sandbox_escape.console.auth.roles import FLEET
from sandbox_escape.console.fleet import instance_reports, instances
from sandbox_escape.console.store.store import Page, Store
from sandbox_escape.fleet import rules_cache
from sandbox_escape.fleet.outbox import Outbox
from sandbox_escape.fleet.wire import Health, Message, Reply
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.server.fleet_rules import FleetRules
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.telemetry.monitor import Monitor
from tests.support.fleet import list_items
from tests.support.polling import wait_until
from tests.support.store import CRITICAL, HIGH, MEDIUM, UNLIMITED_SCOPE, build_record


def list_pending_finding_ids(outbox, max_records):
    return [json.loads(body)["finding"]["finding_id"] for body in outbox.peek_batch(max_records, 1 << 20).values()]


@pytest.mark.parametrize("is_single_run", [True, False])
def test_a_flood_of_alertable_findings_leaves_capacity_for_new_kinds_across_a_restart(tmp_path, is_single_run):
    outbox = Outbox(tmp_path, capacity=100_000)
    assert outbox.add_record(build_record("low"))
    add_results = [
        outbox.add_record(build_record(index, HIGH, trace_id="ab", run="loop" if is_single_run else f"r{index}"))
        for index in range(1000)
    ]
    assert 100 < sum(add_results) < 1000
    assert not outbox.add_record(build_record("late", MEDIUM))
    assert outbox.add_record(build_record("victim", CRITICAL, project="bank", trace_id="ab"))
    assert outbox.add_record(build_record("neighbour", HIGH, run="another", trace_id="ab")) == is_single_run
    outbox.drop_counts["outbox_full"] += 7
    asyncio.run(outbox.save())
    outbox.remove_records(outbox.peek_batch(1, 100))
    asyncio.run(outbox.save())
    outbox.close()
    reopened = Outbox(tmp_path)
    assert list_pending_finding_ids(reopened, 2) == ["victim", "neighbour" if is_single_run else "1"]
    assert (len(reopened), reopened.drop_counts) == (len(outbox), {"outbox_full": 7})
    assert reopened.instance_id == outbox.instance_id
    reopened.close()


def test_a_restarted_instance_still_counts_its_drops(fleet, tmp_path):
    outbox = Outbox(tmp_path)
    outbox.drop_counts["outbox_full"] += 7
    asyncio.run(outbox.save())
    outbox.close()
    console = fleet.start_console()
    assert (
        fleet.start_instance(console.get_url("console"), f"--data-dir={tmp_path}").get_metric(
            "fleet_findings_dropped_total"
        )
        == 7
    )
    assert wait_until(lambda: list_items(console, "instances"), "a report")[0]["findings_dropped"] == 7


@pytest.mark.parametrize("invalid_rules", [{"rules": [{"id": "b", "pattern": "(?=x)"}]}, {"from_a_later_release": 1}])
def test_rejected_rules_leave_the_last_valid_ones_active_and_on_disk(tmp_path, invalid_rules):
    monitor = Monitor()
    live_rules = LiveRules(PipelineConfig(), (), monitor.metrics)
    rules = FleetRules(live_rules, tmp_path, monitor)
    valid_reply = Reply(version=1, rules_version="good", rules={"rules": [{"id": "a", "pattern": "x"}]})
    asyncio.run(rules.handle_reply(valid_reply))
    asyncio.run(rules.handle_reply(Reply(version=1, rules_version="bad", rules=invalid_rules)))
    assert (rules.version, bool(rules.error), rules_cache.load_reply(tmp_path)) == ("good", True, valid_reply)
    assert live_rules.pipeline.detector.rules[-1].id == "custom.a"
    asyncio.run(rules.handle_reply(Reply(version=1, rules_version="good")))
    assert not rules.error


def test_a_report_that_is_repeated_within_one_transaction_is_new_once():
    def build_report(instance_id, suppressions_id):
        message = Message(version=1, instance=instance_id, health=Health(), suppressions_id=suppressions_id)
        return instance_reports.ReceivedReport(message, FLEET, "")

    store = Store(None)
    reports = [build_report("one", "a"), build_report("two", "a"), build_report("one", "a"), build_report("one", "b")]
    assert asyncio.run(store.run_write(instance_reports.record_reports, reports, 1)) == [True, True, False, True]
    assert asyncio.run(store.run_write(instance_reports.record_reports, reports[::-2], 2)) == [False, False]


def test_an_instance_turns_stale_and_then_gone():
    def iterate_states(db):
        message = Message(version=1, instance="one", health=Health(rules_version="old"))
        for report_time, query_time in ((100, 100), (111, 111), (111, 142), (111, 100_000)):
            instance_reports.record_reports(db, [instance_reports.ReceivedReport(message, FLEET, "new")], report_time)
            yield [
                instance.state for instance in instances.list_instances(db, UNLIMITED_SCOPE, Page(), query_time).items
            ]

    store = Store(None)
    assert asyncio.run(store.run_write(lambda db: list(iterate_states(db)))) == [
        ["ok"],
        ["stale"],
        ["gone"],
        [],
    ]
    assert (
        asyncio.run(store.run_read(instances.list_instances, UNLIMITED_SCOPE, Page(), 142, 140)).items[0].state
        == "unknown"
    )
    store.close()
