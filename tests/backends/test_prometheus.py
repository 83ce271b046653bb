import json

import pytest
import requests
import yaml

from sandbox_escape.demo.agent import run_agent
from sandbox_escape.otlp.signals import Signal
from tests.backends.programs import DEPLOY, run_program
from tests.support.backend import Backend
from tests.support.polling import find_free_port, wait_until
from tests.support.spans import build_tool_span, encode_request

pytestmark = pytest.mark.backend

PROMETHEUS_DIRECTORY = DEPLOY / "prometheus"


def test_promtool_accepts_the_config_and_rule_tests_pass():
    assert "SUCCESS" in run_program("promtool", "check", "config", PROMETHEUS_DIRECTORY / "prometheus.yml")
    assert "SUCCESS" in run_program("promtool", "test", "rules", PROMETHEUS_DIRECTORY / "rules_test.yaml")


@pytest.fixture
def pager():
    webhook = Backend("http/protobuf").start()
    yield webhook
    webhook.stop()


def test_finding_triggers_an_alert_and_populates_the_dashboard(start_sidecar, backend, launch_server, pager, tmp_path):
    sidecar = start_sidecar(*backend.flags, "--rules", DEPLOY / "kubernetes" / "sidecar" / "rules")
    alertmanager_port, prometheus_port = find_free_port(), find_free_port()

    routing = (PROMETHEUS_DIRECTORY / "alertmanager.yml").read_text()
    routing = routing.replace("http://pager.example", pager.url).replace("http://tickets.example", f"{pager.url}/t")
    (tmp_path / "alertmanager.yml").write_text(routing)
    flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    launch_server(
        "prometheus-alertmanager", *flags, f"--web.listen-address=127.0.0.1:{alertmanager_port}", port=alertmanager_port
    )

    config = yaml.safe_load((PROMETHEUS_DIRECTORY / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["job_name"] = "kubernetes-pods"  # As under annotation scraping.
    config["rule_files"] = [str(PROMETHEUS_DIRECTORY / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [sidecar.addresses["metrics"]]}]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{alertmanager_port}"]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--rules.alert.resend-delay=1s"]
    launch_server("prometheus", *flags, f"--web.listen-address=127.0.0.1:{prometheus_port}", port=prometheus_port)

    def run_query(expression):
        for variable, value in {"$project": ".*", "$__rate_interval": "1m", "$__range": "1h"}.items():
            expression = expression.replace(variable, value)
        response = requests.get(f"http://127.0.0.1:{prometheus_port}/api/v1/query", {"query": expression})
        return response.ok and response.json()["data"]["result"]

    wait_until(lambda: run_query("sandbox_escape_rules"), "the first scrape", 60)
    assert not run_query('ALERTS{alertstate="firing"}')
    assert run_agent(sidecar.get_url("grpc"))
    sidecar.send(encode_request(build_tool_span("import os", tool="python_repl")))

    notification = json.loads(
        wait_until(lambda: pager.accepted_payloads[Signal.TRACES], "an alert notification", 90)[0]
    )
    assert (notification["receiver"], notification["commonLabels"]["alertname"]) == ("pager", "SandboxEscapeAttempt")
    assert notification["commonLabels"]["project"] == "demo-agent"
    assert {alert["labels"]["tool"] for alert in notification["alerts"]} <= {
        "bash",
        "run_python",
        "mcp__gitlab__update_project",
    }

    for panel in json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            wait_until(lambda expression=target["expr"]: run_query(expression), f"data for {panel['title']}")

    assert not run_query('ALERTS{alertname="SandboxEscapeDown"}')
    sidecar.stop()
    wait_until(lambda: run_query('ALERTS{alertname="SandboxEscapeDown", alertstate="pending"}'), "Down to be pending")
