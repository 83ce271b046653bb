"""Measures searches of an inventory with 300 users, 90 days and 5 million daily rows.

python -m benchmarks.inventory [URL of an empty PostgreSQL database]
"""

import asyncio
import json
import random
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks import subjects
from benchmarks.pages import TOKEN_SCOPES, start_console
from sandbox_escape.buffers.inventory_buffer import InventoryChanges
from sandbox_escape.console.inventory.ingest import store_inventory
from sandbox_escape.console.store.sql import count_rows
from sandbox_escape.console.store.store import Db, Store
from sandbox_escape.console.store.tables import inventory_days
from sandbox_escape.inventory.usage import SECONDS_PER_DAY, Usage
from sandbox_escape.model.inventory import ItemKey, ItemKind

USER_COUNT, DAY_COUNT, PROJECT_COUNT = 300, 90, 50
# For each user: how many names, out of how many, are used on how many days.
_FREQUENCY_CLASSES = ((60, 100, 90), (340, 2000, 22), (2000, 100_000, 2))
_REQUEST_COUNT = 5


def measure_searches(database_url: str | None = None) -> dict[str, float]:
    """Returns each search's maximum latency in milliseconds, for the whole page and over several roles."""
    with TemporaryDirectory() as data_directory:
        with closing(Store(database_url or Path(data_directory))) as store:
            for user_index in range(USER_COUNT):
                asyncio.run(store.run_write(_store_user_history, user_index))
            if database_url:  # In production, autovacuum would have run ANALYZE during ingestion.
                asyncio.run(store.run_write(lambda db: db.exec_driver_sql("ANALYZE")))
            if asyncio.run(store.run_read(count_rows, inventory_days)) < 5_000_000:
                raise SystemExit("the inventory has fewer than 5 million daily rows")
        with start_console(f"--database={database_url}" if database_url else f"--data-dir={data_directory}") as address:
            return asyncio.run(_time_searches(address))


def _get_item(class_index: int, number: int) -> tuple[ItemKind, str]:
    if number % 2:
        return ItemKind.HOST, f"site-{class_index}-{number}.cloud.example"
    return ItemKind.PACKAGE, f"pkg:npm/package-{class_index}-{number}@1.{number % 9}.0"


def _store_user_history(db: Db, user_index: int) -> None:
    """Stores each item's last day as a report would, and copies that to earlier days, which is faster."""
    rng, now = random.Random(user_index), time.time()
    project, user = f"project-{user_index % PROJECT_COUNT}", f"user-{user_index}"
    for class_index, (name_count, pool_size, day_count) in enumerate(_FREQUENCY_CLASSES):
        changes, interval_days = InventoryChanges(), DAY_COUNT // day_count
        for number in rng.sample(range(pool_size), name_count):
            last_seen = now - rng.uniform(0, interval_days) * SECONDS_PER_DAY
            usage = Usage(last_seen, last_seen, 6, {rng.getrandbits(32): 2 for _ in range(3)})
            changes.usages[ItemKey(*_get_item(class_index, number), project, user), 0] = usage
        last_id = db.exec_driver_sql("SELECT coalesce(max(id), 0) FROM inventory_items").scalar_one()
        store_inventory(db, changes, now)
        db.exec_driver_sql(
            f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {day_count - 1})"
            " INSERT INTO inventory_days (item_id, day, call_count, calls_by_run, received, loaded_until)"
            f" SELECT item_id, day - n * {interval_days}, call_count, calls_by_run, received, 0"
            f" FROM inventory_days, copies WHERE item_id > {last_id} ORDER BY 1, 2"
        )


def _list_searches() -> dict[str, dict[str, str]]:
    def format_day(age_days: int) -> str:
        return time.strftime("%Y-%m-%d", time.gmtime(time.time() - age_days * SECONDS_PER_DAY))

    return {
        "everything": {},
        "a rare package": {"search": "package-2-70"},
        "a host that most users contact": {"search": "site-0-7.cloud.example"},
        "200 pasted names": {"search": " ".join(f"package-2-{number}" for number in range(0, 400, 2))},
        "a domain that has half of the names": {"search": "cloud.example"},
        "a narrow glob": {"name": "*site-2-123*"},
        "a broad glob": {"name": "pkg:npm/*"},
        "a glob without matches": {"name": "*left-pad*"},
        "a broad glob for one user": {"name": "pkg:*", "user": "user-7"},
        "a kind in one project": {"kind": "host", "project": "project-7"},
        "a kind without items": {"kind": "credential"},
        "new this week": {"first_seen_since": format_day(7)},
        "used last month": {"since": format_day(30), "search": "*-1-*"},
    }


async def _time_searches(address: str) -> dict[str, float]:
    async with aiohttp.ClientSession(f"http://{address}", raise_for_status=True) as session:

        async def measure_request_ms(query: dict[str, str], token: str) -> float:
            start_time = time.perf_counter()
            async with session.get(
                "/inventory", params=query, headers={"Authorization": f"Bearer {token}"}
            ) as response:
                await response.read()
            return (time.perf_counter() - start_time) * 1000

        tokens = [subjects.ADMIN_TOKEN]
        for name, scope in TOKEN_SCOPES.items():
            body, headers = {"name": name, "role": "viewer", **scope}, {"Authorization": f"Bearer {tokens[0]}"}
            tokens.append((await (await session.post("/api/v1/tokens", json=body, headers=headers)).json())["token"])
        await measure_request_ms({}, tokens[0])  # It compiles the templates.
        return {
            name: max([await measure_request_ms(query, token) for token in tokens for _ in range(_REQUEST_COUNT)])
            for name, query in _list_searches().items()
        }


if __name__ == "__main__":
    print(json.dumps(measure_searches(*sys.argv[1:2]), indent=2))
