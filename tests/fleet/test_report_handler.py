import asyncio
from contextlib import closing
from functools import partial
from unittest.mock import Mock

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from sandbox_escape.console.auth.roles import ADMIN, FLEET
from sandbox_escape.console.findings.notification_store import NotificationStore
from sandbox_escape.console.findings.recorder import Recorder
from sandbox_escape.console.fleet.report_handler import ReportHandler
from sandbox_escape.console.rules import entries
from sandbox_escape.console.store.store import Store
from sandbox_escape.console_options import Retention
from sandbox_escape.fleet import wire
from sandbox_escape.fleet.rule_keys import ADDED_KEYS
from sandbox_escape.model.action import Zone
from sandbox_escape.model.rule import Condition
from sandbox_escape.rules.schema import BoundaryEntry, RuleEntry
from tests.support.fleet import FINDING, RECORD

REJECT_FINDING_TRIGGER = """CREATE TRIGGER refuse BEFORE INSERT ON findings WHEN new.finding_id = 'refused'
    BEGIN SELECT raise(ABORT, 'refused'); END"""


class SlowStore(Store):
    transaction_count = 0

    async def run_write(self, *args):
        self.transaction_count += 1
        await self.all_requests_received.wait()
        return await super().run_write(*args)


async def post_concurrent_reports(finding_ids):
    with closing(SlowStore(None)) as store:
        await Store.run_write(store, lambda db: db.exec_driver_sql(REJECT_FINDING_TRIGGER))
        store.all_requests_received = asyncio.Event()
        received_requests = []

        @web.middleware
        async def count_request(request, handler):
            await request.content.wait_eof()
            received_requests.append(request)
            if len(received_requests) == len(finding_ids):
                store.all_requests_received.set()
            return await handler(request)

        app = web.Application(middlewares=[count_request])
        notification_store = NotificationStore(store, 60)
        recorder = Recorder(store, Mock(), Retention(), notification_store)
        app.router.add_post(
            wire.REPORT_PATH, partial(ReportHandler(store, Mock(), recorder).handle_report, principal=FLEET)
        )
        async with TestClient(TestServer(app)) as client:
            bodies = (
                {"version": 1, "instance": f"pod-{index}", "health": {}}
                | {"records": [RECORD | {"finding": FINDING | {"finding_id": finding_id}}]}
                for index, finding_id in enumerate(finding_ids)
            )
            replies = await asyncio.gather(*(client.post(wire.REPORT_PATH, json=body) for body in bodies))
        stored_ids = await store.run_read(
            lambda db: [row[0] for row in db.exec_driver_sql("SELECT finding_id FROM findings")]
        )
        transaction_count = store.transaction_count
        assert [
            notification.count for notification in await notification_store.list_due_notifications(is_stopping=False)
        ] == [len(set(finding_ids))]
    return [reply.status for reply in replies], sorted(stored_ids), transaction_count


def test_concurrent_reports_share_a_transaction_and_a_finding_is_notified_once():
    statuses, stored_ids, transaction_count = asyncio.run(post_concurrent_reports("abbcdefghh"))
    assert (statuses, stored_ids) == ([200] * 10, list("abcdefgh"))
    assert transaction_count < 10


def test_a_finding_that_cannot_be_stored_does_not_block_the_others():
    statuses, stored_ids, _ = asyncio.run(post_concurrent_reports(["a", "b", "refused", "c"]))
    assert (statuses, stored_ids) == ([200] * 4, ["a", "b", "c"])


async def fetch_replies(*healths):
    rules = [RuleEntry("text", "a"), RuleEntry("root", action=(Condition(zone=(Zone.WORKSPACE_ROOT,)),))]
    with closing(Store(None)) as store:
        for rule in (*rules, BoundaryEntry("closed", hosts=())):
            await store.run_write(entries.save_entry, entries.EntryRecord("shop", rule), ADMIN)
        app = web.Application()
        app.router.add_post(
            wire.REPORT_PATH,
            partial(ReportHandler(store, Mock(), Recorder(store, Mock(), Retention())).handle_report, principal=FLEET),
        )
        async with TestClient(TestServer(app)) as client:
            bodies = ({"version": 1, "instance": "pod", "health": health} for health in healths)
            return [await (await client.post(wire.REPORT_PATH, json=body)).json() for body in bodies]


def test_an_earlier_release_gets_only_the_rules_that_it_can_read():
    earlier_reply, current_reply = asyncio.run(fetch_replies({}, {"rule_keys": ADDED_KEYS}))
    assert earlier_reply["rules"] == {
        "rules": [{"id": "text", "pattern": "a"}],
        "boundaries": [{"id": "closed", "hosts": []}],
    }
    assert [rule["id"] for rule in current_reply["rules"]["rules"]] == ["text", "root"]
    earlier_health = {"rules_version": earlier_reply["rules_version"]}
    assert [
        "rules" in reply
        for reply in asyncio.run(fetch_replies(earlier_health, earlier_health | {"rule_keys": ADDED_KEYS}))
    ] == [
        False,
        True,
    ]
