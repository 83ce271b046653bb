import os
import subprocess

import pytest

from tests.backends.programs import find_program, is_listening
from tests.support.polling import find_free_port, wait_until
from tests.support.processes import build_environment


@pytest.fixture
def launch_server(tmp_path):
    """Starts a server, and waits until it listens on `port`."""
    processes = []

    def start_server(name, *arguments, port, env=None):
        log_path = tmp_path / f"{name}-{len(processes)}.log"
        with log_path.open("w") as output:
            command = [find_program(name), *map(str, arguments)]
            processes.append(
                subprocess.Popen(command, stdout=output, stderr=output, env=build_environment(env), cwd=tmp_path)
            )
        wait_until(lambda: is_listening(port) or processes[-1].poll() is not None, log_path.read_text, 90)
        assert processes[-1].poll() is None, log_path.read_text()
        return processes[-1]

    yield start_server
    for process in reversed(processes):
        process.kill()
        process.wait()


@pytest.fixture
def launch_nginx(launch_server, tmp_path):
    """Starts nginx with `config` in its `http` block."""

    def start_nginx(config, port):
        temp_paths = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        user_directive = "user root; " if os.getuid() == 0 else ""
        main_directives = user_directive + "daemon off; master_process off; pid nginx.pid; events {}"
        (tmp_path / "nginx.conf").write_text(f"{main_directives} http {{ access_log off; {temp_paths}\n{config} }}")
        launch_server("nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", port=port)

    return start_nginx


JAEGER_CONFIG = """
receivers:
  otlp: {protocols: {grpc: {endpoint: "127.0.0.1:%(otlp)d"}}}
exporters:
  jaeger_storage_exporter: {trace_storage: memory}
extensions:
  jaeger_storage: {backends: {memory: {memory: {max_traces: 1000}}}}
  jaeger_query:
    storage: {traces: memory}
    http: {endpoint: "127.0.0.1:%(query)d"}
    grpc: {endpoint: "127.0.0.1:%(query_grpc)d"}
service:
  extensions: [jaeger_storage, jaeger_query]
  telemetry: {metrics: {level: none}}
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
"""


@pytest.fixture
def jaeger_ports(launch_server, tmp_path):
    ports = {name: find_free_port() for name in ("otlp", "query", "query_grpc")}
    (tmp_path / "jaeger.yaml").write_text(JAEGER_CONFIG % ports)
    launch_server("jaeger", "--config=jaeger.yaml", port=ports["query"], env={"OTEL_TRACES_SAMPLER": "always_off"})
    wait_until(lambda: is_listening(ports["otlp"]), "Jaeger's receiver")
    return ports


OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright  # `make test` collects this file without the browser extra.

    with sync_playwright() as playwright:
        browser_page = playwright.chromium.launch(
            executable_path=find_program("chromium"), args=OFFLINE_FLAGS
        ).new_page()
        page_errors = []

        def record_dialog(dialog):
            page_errors.append(dialog.message)
            dialog.dismiss()

        def record_policy_violation(message):
            if "Content Security" in message.text:
                page_errors.append(message.text)

        browser_page.on("dialog", record_dialog)
        browser_page.on("pageerror", page_errors.append)
        browser_page.on("console", record_policy_violation)
        yield browser_page
        assert not page_errors


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # `make test` collects this file without the browser extra.

    # Under a name other than localhost, Chromium sends no Sec-Fetch-Site over plain HTTP.
    flags = [*OFFLINE_FLAGS, "--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)
