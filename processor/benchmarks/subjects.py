"""The processes that are measured, and how each is started."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

BENCHMARK_DIRECTORY = Path(__file__).parent
ADMIN_TOKEN = "a-token-for-the-benchmark"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_BIN_DIRECTORY = Path(sys.executable).parent
_COLLECTOR_PATH = str(BENCHMARK_DIRECTORY.parents[1] / ".cache" / "bin" / "collector")
_SERVE_COMMAND = (
    *(str(_BIN_DIRECTORY / "sandbox-escape"), "serve", "--export=http://{backend}"),
    *("--grpc-listen={grpc}", "--http-listen={http}", "--metrics-listen={metrics}"),
)
_ALLOW_ENTRY = {"pattern_id": "host_secret_read", "text": "^stat ", "reason": "an audit"}
_BOUNDARY = {
    "id": "coding",
    "write": ["/tmp", "/testbed", "/app", "/workspace", "/Users/*/*", "/home/*/*"],
    "read": ["/usr", "/opt"],
    "hosts": ["github.com", "*.github.com", "*.githubusercontent.com", "localhost"],
}
_ROTEL_ARGUMENTS = (
    *("start", "--otlp-grpc-endpoint={grpc}", "--otlp-http-endpoint={http}"),
    *("--otlp-exporter-endpoint=http://{backend}", "--batch-max-size=256", "--otlp-exporter-compression=none"),
)


def _find_rotel_executable() -> str:
    return str(next(_BIN_DIRECTORY.parent.glob("lib/*/site-packages/rotel/rotel-agent")))


@dataclass(frozen=True, slots=True)
class Subject:
    name: str
    command: tuple[str, ...]
    profile: str | None = None  # Set if the subject's findings are compared span by span with this profile's.
    must_flag_spans: bool = False  # For a subject without `profile` that must flag at least one span.


EXTENDED = Subject("sandbox-escape", _SERVE_COMMAND, "extended")
CORE = Subject("with --profile core", (*_SERVE_COMMAND, "--profile=core"), "core")
WITH_BOUNDARY = Subject(
    "with a boundary", (*EXTENDED.command, "--rules={rules_directory}/bounds.json"), must_flag_spans=True
)
WITH_CUSTOM_RULES = Subject(
    "with core and 200 custom rules", (*CORE.command, "--rules={rules_directory}/rules.json"), "core"
)
IN_MEMORY = Subject("with --in-memory", (*EXTENDED.command, "--in-memory"), "extended")
CONSOLE = Subject("with core and the console", (*CORE.command, "--admin-listen={admin}"), "core")
WITHOUT_TIMELINE = Subject(
    "with core and the console but no timeline",
    (sys.executable, str(BENCHMARK_DIRECTORY / "without_timeline.py"), *CONSOLE.command[1:]),
    "core",
)
EXTENDED_CONSOLE = Subject("with the console", (*EXTENDED.command, "--admin-listen={admin}"), "extended")
WITH_INVENTORY = Subject(
    "with the console and the inventory", (*EXTENDED_CONSOLE.command, "--report-inventory"), "extended"
)
WITH_ALLOW_ENTRY = Subject("with an allow entry", (*EXTENDED.command, "--rules={rules_directory}/allow.json"))
BARE_FORWARDER = Subject(
    "Bare Python forwarder", (sys.executable, str(BENCHMARK_DIRECTORY / "bare_forwarder.py"), "{grpc}", "{backend}")
)
ROTEL = Subject("Rotel, forwarding", (_find_rotel_executable(), *_ROTEL_ARGUMENTS))
COLLECTOR = Subject(
    "Collector, forwarding", (_COLLECTOR_PATH, f"--config={BENCHMARK_DIRECTORY / 'collector-forward.yaml'}")
)
COLLECTOR_PATTERNS = Subject(
    "Collector, twelve patterns",
    (*COLLECTOR.command, f"--config={BENCHMARK_DIRECTORY / 'collector-patterns.yaml'}"),
    must_flag_spans=True,
)


def build_custom_rules() -> list[dict[str, str]]:
    """Returns typical custom rules: host names, paths, and commands with a wildcard. None matches the workload."""
    templates = (
        r"\bpsql .*prod-{}\b",
        r"(?i)svc-{}\.corp\.example",
        r"/srv/secrets/{}/\w+",
        r"kubectl\s+delete\s+\S+-x{}",
    )
    return [{"id": f"r{index}", "pattern": templates[index % len(templates)].format(index)} for index in range(200)]


@dataclass(frozen=True, slots=True)
class RunningSubject:
    process: psutil.Process
    addresses: dict[str, str]

    def read_cpu_seconds(self) -> float:
        """Uses Linux's per-process CPU clock, whose resolution is finer than the 10 ms of /proc."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def fetch_path(self, path: str) -> bytes:
        with _OPENER.open(f"http://{self.addresses['metrics']}/{path}", timeout=60) as response:
            return bytes(response.read())

    def read_peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def start_subject(
    subject: Subject, backend_address: str, rules_directory: Path | None = None
) -> Iterator[RunningSubject]:
    addresses = find_free_addresses("grpc", "http", "metrics", "admin") | {"backend": backend_address}
    environment = {f"BENCH_{name.upper()}": address for name, address in addresses.items()}
    environment |= {"SANDBOX_ESCAPE_ADMIN_TOKEN": ADMIN_TOKEN, "PATH": os.environ["PATH"]}
    with TemporaryDirectory() as temporary_directory, (Path(temporary_directory) / "log").open("w+") as log_file:
        (Path(temporary_directory) / "rules.json").write_text(json.dumps({"rules": build_custom_rules()}))
        (Path(temporary_directory) / "allow.json").write_text(json.dumps({"allow": [_ALLOW_ENTRY]}))
        (Path(temporary_directory) / "bounds.json").write_text(json.dumps({"boundaries": [_BOUNDARY]}))
        command = [
            argument.format(rules_directory=rules_directory or temporary_directory, **addresses)
            for argument in subject.command
        ]
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command, env=environment | {"HOME": temporary_directory}, stdout=log_file, stderr=log_file
        )
        try:
            listeners = ("grpc",) if subject is BARE_FORWARDER else ("grpc", "http")
            while not all(is_listening(addresses[name]) for name in listeners):
                if process.poll() is not None or time.perf_counter() - start_time > 60:
                    raise SystemExit(f"{subject.name} did not start:\n{Path(log_file.name).read_text()}")
                time.sleep(0.005)
            yield RunningSubject(psutil.Process(process.pid), addresses)
        finally:
            process.kill()
            process.wait()


def find_free_addresses(*names: str) -> dict[str, str]:
    with ExitStack() as exit_stack:  # The sockets stay open together, so that their ports are distinct.
        listeners = {name: exit_stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: f"127.0.0.1:{listener.getsockname()[1]}" for name, listener in listeners.items()}


def is_listening(address: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.partition(":")[2]))) == 0
