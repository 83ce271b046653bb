"""Measures page latency and report throughput of a fleet console with a million findings and 200 instances.

python -m benchmarks.pages [URL of an empty PostgreSQL database]
"""

import asyncio
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import msgspec

from benchmarks.subjects import ADMIN_TOKEN, find_free_addresses, is_listening
from sandbox_escape import Scanner
from sandbox_escape.console.findings import ingest
from sandbox_escape.console.store.store import Db, Store
from sandbox_escape.fleet import wire
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.packs.loader import load_builtin_patterns

FINDING_COUNT, COPY_COUNT, PROJECT_COUNT, USER_COUNT, FINDINGS_PER_RUN = 1_000_000, 100, 50, 200, 20
INSTANCE_COUNT, FINDINGS_PER_SECOND, LOAD_SECONDS = 200, 1000, 10
FLEET_TOKEN = "a-fleet-token-for-the-benchmark"
PATHS = (
    *("/", "/?severity=high&project=project-7", "/groups/1", "/rules", "/api/v1/groups", "/instances"),
    *("/findings", "/findings?user=user-7", "/findings?project=project-7&severity=critical", "/findings?trace_id=0"),
    *("/findings?pattern_id=host_secret_read&severity=critical", "/api/v1/findings?since=2100-01-01"),
    *("/runs", "/runs?severity=critical", "/run?run=run-7", "/runs?user=user-7", "/runs?status=confirmed"),
    *("/findings?tool=bash&severity=critical", "/findings?host=none", "/senders"),
)
# Each covers group 1 and run-7, so that every path returns data.
TOKEN_SCOPES = {
    "two projects": {"projects": ["project-0", "project-7"]},
    "half of the projects": {"projects": ["project-*[05-8]"]},
    "one user": {"users": ["user-7"]},
}


@dataclass(frozen=True, slots=True)
class ConsoleMeasurements:
    page_ms: dict[str, float]  # The maximum latency of ten requests, including the first.
    limited_page_ms: dict[str, dict[str, float]]  # The same, for each of TOKEN_SCOPES.
    findings_per_second: float
    median_report_ms: float
    slowest_report_ms: float


def measure_console(database_url: str | None = None) -> ConsoleMeasurements:
    records = _generate_records()
    with TemporaryDirectory() as data_directory:
        with closing(Store(database_url or Path(data_directory))) as store:
            for _ in range(FINDING_COUNT // COPY_COUNT // 1000):
                asyncio.run(store.run_write(ingest.ingest_findings, list(islice(records, 1000)), {}, time.time()))
            for copy_index in range(1, COPY_COUNT):
                asyncio.run(store.run_write(_copy_findings, copy_index))
            if database_url:  # In production, autovacuum would have run ANALYZE during ingestion.
                asyncio.run(store.run_write(lambda db: db.exec_driver_sql("ANALYZE")))
        storage_flag = f"--database={database_url}" if database_url else f"--data-dir={data_directory}"
        with start_console(storage_flag) as address:
            return asyncio.run(_run_load_test(address, records))


def _generate_records() -> Iterator[FindingRecord]:
    scanner = Scanner("extended")
    rng = random.Random(1)
    examples = (
        text for pattern in load_builtin_patterns().values() for group in pattern.matches for text in group.examples
    )
    findings = [finding for text in examples for finding in scanner.scan(text, tool="bash")[:1]]
    for index in range(sys.maxsize):
        run_index = index // FINDINGS_PER_RUN
        trace_id = rng.randbytes(16).hex()
        finding = replace(rng.choice(findings), finding_id=rng.randbytes(16).hex())
        yield FindingRecord(
            finding,
            f"project-{run_index % PROJECT_COUNT}",
            trace_id,
            trace_id[:16],
            f"run-{run_index}",
            f"user-{run_index % USER_COUNT}",
            time.time_ns(),
            {"k8s.pod.name": f"pod-{run_index % INSTANCE_COUNT}"},
        )


def _copy_findings(db: Db, copy_index: int) -> None:
    """Duplicates the recorded findings with new ids and runs, which is faster than recording a million."""
    finding_columns = (
        "group_id, project, pattern_id, severity, outcome, user_name, span_id, time, place, finding, tool, host"
    )
    db.exec_driver_sql(
        f"INSERT INTO findings (finding_id, run, trace_id, received, {finding_columns})"
        f" SELECT '{copy_index}-' || finding_id, '{copy_index}-' || run, '{copy_index}-' || trace_id,"
        f" {time.time()}, {finding_columns}"
        f" FROM findings WHERE id <= {FINDING_COUNT // COPY_COUNT}",
    )
    run_columns = "project, user_name, severity, findings, first_call, last_call, is_urgent"
    db.exec_driver_sql(
        f"INSERT INTO runs (run, last_seen, {run_columns}) SELECT '{copy_index}-' || run, {time.time()}, {run_columns}"
        " FROM runs WHERE substr(run, 1, 4) = 'run-'",
    )


@contextmanager
def start_console(storage_flag: str) -> Iterator[str]:
    addresses = find_free_addresses("listen", "metrics-listen")
    flags = [f"--{flag}={address}" for flag, address in addresses.items()]
    command = [str(Path(sys.executable).with_name("sandbox-escape")), "console", storage_flag, *flags]
    tokens = {"SANDBOX_ESCAPE_ADMIN_TOKEN": ADMIN_TOKEN, "SANDBOX_ESCAPE_FLEET_TOKEN": FLEET_TOKEN}
    with subprocess.Popen(command, env=tokens, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_listening(addresses["listen"]):
                if process.poll() is not None:
                    raise SystemExit("the console did not start")
                time.sleep(0.05)
            yield addresses["listen"]
        finally:
            process.kill()


async def _run_load_test(address: str, records: Iterator[FindingRecord]) -> ConsoleMeasurements:
    findings_per_report = FINDINGS_PER_SECOND * wire.REPORT_INTERVAL_SECONDS // INSTANCE_COUNT
    report_count = FINDINGS_PER_SECOND * LOAD_SECONDS // findings_per_report
    reports = [
        _encode_report(f"pod-{index % INSTANCE_COUNT}", islice(records, findings_per_report))
        for index in range(report_count)
    ]
    connector = aiohttp.TCPConnector(limit=INSTANCE_COUNT)
    async with aiohttp.ClientSession(f"http://{address}", connector=connector, raise_for_status=True) as session:

        async def measure_request_ms(
            path: str, report: bytes | None = None, delay_seconds: float = 0, token: str = ADMIN_TOKEN
        ) -> float:
            await asyncio.sleep(delay_seconds)
            headers = {"Authorization": f"Bearer {FLEET_TOKEN if report else token}"}
            start_time = time.perf_counter()
            async with session.request("POST" if report else "GET", path, data=report, headers=headers) as response:
                await response.read()
            return (time.perf_counter() - start_time) * 1000

        # An empty report waits for the pruning at startup.
        await measure_request_ms(wire.REPORT_PATH, _encode_report("pod-0", iter(())))
        start_time = time.perf_counter()
        report_latencies_ms = await asyncio.gather(
            *(
                measure_request_ms(wire.REPORT_PATH, report, index * LOAD_SECONDS / report_count)
                for index, report in enumerate(reports)
            )
        )
        findings_per_second = report_count * findings_per_report / (time.perf_counter() - start_time)
        page_ms = {path: max([await measure_request_ms(path) for _ in range(10)]) for path in PATHS}
        scoped_page_ms = {}
        for name, scope in TOKEN_SCOPES.items():
            token_request = {"name": name, "role": "analyst", **scope}
            headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
            token_response = await session.post("/api/v1/tokens", json=token_request, headers=headers)
            token = (await token_response.json())["token"]
            paths = (path for path in PATHS if "projects" in scope or path != "/groups/1")
            scoped_page_ms[name] = {
                path: max([await measure_request_ms(path, token=token) for _ in range(10)]) for path in paths
            }
    return ConsoleMeasurements(
        page_ms, scoped_page_ms, findings_per_second, median(report_latencies_ms), max(report_latencies_ms)
    )


def _encode_report(instance_id: str, records: Iterator[FindingRecord]) -> bytes:
    encoded_records = [msgspec.Raw(wire.encode_record(record)) for record in records]
    return msgspec.json.encode(
        wire.Message(version=1, instance=instance_id, health=wire.Health(), records=encoded_records)
    )


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(measure_console(*sys.argv[1:2]))).decode())
