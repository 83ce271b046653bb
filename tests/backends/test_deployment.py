import json
import shutil
import subprocess

import pytest
import requests
import yaml

from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.server.settings import Settings
from tests.backends.manifests import (
    build_manifests,
    get_only_object,
    get_pod_template,
    get_product_container,
    parse_container_flags,
    parse_serve_flags,
    read_image_variables,
    resolve_image_command,
)
from tests.backends.programs import DEPLOY, find_program, run_program
from tests.support.fleet import TOKENS, list_items
from tests.support.polling import find_free_port, wait_until
from tests.support.sidecar import PROTOBUF_HEADERS
from tests.support.spans import build_tool_span, encode_request, list_pattern_ids

pytestmark = pytest.mark.backend

VARIANTS = ("sidecar", "gateway")
ALL_INTERFACE_ADDRESSES = ["0.0.0.0:4317", "0.0.0.0:4318", "0.0.0.0:9464"]
DEFAULT_GRACE_SECONDS = 30


def load_compose_services(**env):
    command = ("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json")
    return json.loads(run_program(*command, env=env))["services"]


def list_listen_addresses(flags):
    return [str(flags[f"{name}_listen"]) for name in ("grpc", "http", "metrics")]


@pytest.fixture
def run_kubectl(launch_server, pki, tmp_path):
    client_port, peer_port, api_port = (find_free_port() for _ in range(3))
    etcd_url = f"http://127.0.0.1:{client_port}"
    flags = [f"--listen-client-urls={etcd_url}", f"--advertise-client-urls={etcd_url}"]
    launch_server("etcd", *flags, f"--listen-peer-urls=http://127.0.0.1:{peer_port}", port=client_port)
    (tmp_path / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    launch_server(
        "kube-apiserver",
        *(f"--etcd-servers={etcd_url}", "--bind-address=127.0.0.1", f"--secure-port={api_port}"),
        *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--token-auth-file=tokens.csv"),
        *(f"--tls-cert-file={pki.cert}", f"--tls-private-key-file={pki.key}", "--service-account-issuer=test"),
        *(f"--service-account-key-file={pki.key}", f"--service-account-signing-key-file={pki.key}"),
        "--disable-admission-plugins=ServiceAccount",  # No controller runs to create the default account.
        port=api_port,
    )
    command = [find_program("kubectl"), f"--server=https://127.0.0.1:{api_port}", f"--certificate-authority={pki.ca}"]
    command += ["--token=test-token", "--kubeconfig=/dev/null", f"--cache-dir={tmp_path}", "--warnings-as-errors"]

    def run_with_objects(*arguments, objects=()):
        return subprocess.run([*command, *arguments], input=yaml.safe_dump_all(objects), capture_output=True, text=True)

    wait_until(lambda: run_with_objects("get", "--raw=/readyz").returncode == 0, "the API server", 90)
    access = {"authorization": {"credentials": "test-token"}, "tls_config": {"ca_file": str(pki.ca)}}
    run_with_objects.discovery_config = {"api_server": f"https://127.0.0.1:{api_port}", **access}
    return run_with_objects


def test_the_manifests_pass_under_the_restricted_level(run_kubectl):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "agents", "labels": labels}}
    assert run_kubectl("apply", "-f-", objects=[namespace]).returncode == 0
    dry_run = ("apply", "--namespace=agents", "--dry-run=server", "-f-")
    for variant in (*VARIANTS, "console"):
        objects = build_manifests(variant)
        # The level is enforced on pods, and only produces warnings on their controllers.
        spec = get_pod_template(objects)["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": variant}, "spec": spec}
        apply_result = run_kubectl(*dry_run, objects=[*objects, pod])
        assert apply_result.returncode == 0, apply_result.stderr
        spec["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
        assert "violates PodSecurity" in run_kubectl(*dry_run, objects=[pod]).stderr


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_arguments_and_probes_work_on_a_real_process(start_sidecar, backend, tmp_path, variant):
    objects = build_manifests(variant)
    container = get_product_container(get_pod_template(objects))
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    (tmp_path / "rules").mkdir()
    for name, content in get_only_object(objects, "ConfigMap")["data"].items():
        (tmp_path / "rules" / name).write_text(content)
    assert {mount["mountPath"] for mount in container["volumeMounts"]} == {"/data", "/etc/sandbox-escape"}
    assert f"--metrics-listen=0.0.0.0:{ports['escape-metrics']}" in container["args"]

    local_replacements = {
        "=/data": f"={tmp_path}/data",
        "=/etc/sandbox-escape": f"={tmp_path}/rules",
        "$(PROJECT)": "pinned",
    }
    local_replacements |= {
        f"{host}:{port}": "127.0.0.1:0" for host in ("0.0.0.0", "127.0.0.1") for port in (4317, 4318, 9464)
    }
    local_replacements["http://jaeger-collector.observability:4317"] = backend.url
    command, *arguments = container["args"]
    for pod_value, local_value in local_replacements.items():
        arguments = [argument.replace(pod_value, local_value) for argument in arguments]
    assert command == "serve"
    sidecar = start_sidecar(*arguments, env={variable["name"]: "secret" for variable in container["env"]})

    for probe in (value["httpGet"] for key, value in container.items() if key.endswith("Probe")):
        assert probe["port"] == "escape-metrics"
        assert requests.get(sidecar.get_url("metrics", probe["path"])).status_code == 200
    assert sidecar.post(
        encode_request(build_tool_span("import os")), PROTOBUF_HEADERS | {"Authorization": "Bearer secret"}
    ).ok
    assert sidecar.get_metric("events_total", project="pinned" if variant == "sidecar" else "shop") == 1
    assert sidecar.stop() == 0
    assert list_pattern_ids(backend.list_spans()[0]) == ["python_os_import"]


@pytest.mark.parametrize(
    "arguments",
    ["", "serve", "serve --export=http://backend:4317", "--export=http://backend:4317", "--profile extended"],
)
def test_image_listens_on_every_interface_with_any_flags(tmp_path, arguments):
    flags = parse_serve_flags(arguments.split(), {}, tmp_path)
    assert (list_listen_addresses(flags), flags["log_format"]) == (ALL_INTERFACE_ADDRESSES, "json")
    assert flags["export"] == ("http://backend:4317" if "--export" in arguments else None)


@pytest.mark.parametrize("arguments", [["demo", "--every=10m"], ["scan", "a b*"], ["--help"], ["-h"], ["--version"]])
def test_image_passes_other_commands_through_unchanged(tmp_path, arguments):
    assert resolve_image_command(arguments, tmp_path) == arguments


def test_only_the_sidecar_keeps_otlp_on_loopback(tmp_path):
    sidecar, gateway = (
        parse_container_flags(get_product_container(get_pod_template(build_manifests(variant))), tmp_path)
        for variant in VARIANTS
    )
    service = load_compose_services()["sandbox-escape"]
    assert list_listen_addresses(sidecar) == ["127.0.0.1:4317", "127.0.0.1:4318", "0.0.0.0:9464"]
    assert list_listen_addresses(gateway) == ALL_INTERFACE_ADDRESSES
    assert (
        list_listen_addresses(parse_serve_flags(service.get("command"), service["environment"], tmp_path))
        == ALL_INTERFACE_ADDRESSES
    )


@pytest.mark.parametrize("grace_seconds", [300, None])
@pytest.mark.parametrize("annotations", [{"prometheus.io/scrape": "false", "prometheus.io/port": "8000"}, None])
def test_patch_preserves_agent_annotations_and_grace_period(tmp_path, annotations, grace_seconds):
    directory = shutil.copytree(DEPLOY / "kubernetes" / "sidecar", tmp_path / "sidecar")
    pod = get_pod_template([agent := yaml.safe_load((directory / "agent.yaml").read_text())])
    pod["metadata"] |= {"annotations": annotations} if annotations else {}
    pod["spec"] |= {"terminationGracePeriodSeconds": grace_seconds} if grace_seconds else {}
    (directory / "agent.yaml").write_text(yaml.safe_dump(agent))
    patched_pod = get_pod_template(build_manifests(directory))
    assert get_product_container(patched_pod)
    assert (patched_pod["metadata"], patched_pod["spec"].get("terminationGracePeriodSeconds")) == (
        pod["metadata"],
        grace_seconds,
    )


def test_the_sidecars_drain_leaves_the_agent_two_thirds_of_the_default_grace_period(tmp_path):
    flags = parse_container_flags(get_product_container(get_pod_template(build_manifests("sidecar"))), tmp_path)
    assert flags["drain_timeout"] <= DEFAULT_GRACE_SECONDS / 3


@pytest.mark.parametrize("variant", VARIANTS)
def test_full_queue_fits_within_the_volume_size_limit(tmp_path, variant):
    pod = get_pod_template(build_manifests(variant))
    container = get_product_container(pod)
    flags = parse_container_flags(container, tmp_path)
    (mount,) = (
        candidate for candidate in container["volumeMounts"] if candidate["mountPath"] == str(flags["data_dir"])
    )
    (volume,) = (candidate for candidate in pod["spec"]["volumes"] if candidate["name"] == mount["name"])
    limit = volume["emptyDir"]["sizeLimit"]
    assert flags["queue_size"], "left to its default, the queue could outgrow the volume with a new image"
    assert not flags["admin_listen"], "console.sqlite would share the volume"

    file_bytes = sum(
        map(Settings(data_dir=flags["data_dir"], queue_bytes=flags["queue_size"]).get_queue_capacity, Signal)
    )
    wal_bytes = 2 * min(file_bytes // 32, 16 << 20) + MAX_REQUEST_BYTES
    # An empty queue takes a request even if the other signals have filled the file.
    assert file_bytes + MAX_REQUEST_BYTES + wal_bytes <= int(limit[:-2]) << {"Mi": 20, "Gi": 30}[limit[-2:]]


def test_pod_discovery_scrapes_only_the_metrics_port_of_live_pods(run_kubectl, launch_server, start_sidecar, tmp_path):
    def create_pod(name, variant, phase):
        """No kubelet runs, so a local process replaces the container."""
        pod = get_pod_template(build_manifests(variant))
        port = int(start_sidecar().addresses["metrics"].rpartition(":")[2])
        (metrics_port,) = (
            candidate for candidate in get_product_container(pod)["ports"] if candidate["name"] == "escape-metrics"
        )
        metrics_port["containerPort"] = port
        pod["metadata"]["name"] = name
        create_result = run_kubectl("create", "-f-", objects=[{"apiVersion": "v1", "kind": "Pod", **pod}])
        assert create_result.returncode == 0, create_result.stderr
        status = json.dumps({"status": {"phase": phase, "podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}})
        patch_result = run_kubectl("patch", "pod", name, "--subresource=status", "--type=merge", f"--patch={status}")
        assert patch_result.returncode == 0, patch_result.stderr
        return {"job": "sandbox-escape", "instance": f"127.0.0.1:{port}", "namespace": "default", "pod": name}

    create_pod("finished", "sidecar", "Succeeded")
    # A pod stays Pending for as long as its sidecar fails to start.
    expected = [create_pod("agent", "sidecar", "Running"), create_pod("gateway", "gateway", "Running")]
    expected.append(create_pod("starting", "sidecar", "Pending"))

    config = yaml.safe_load((DEPLOY / "prometheus" / "kubernetes.yml").read_text())
    for job in config["scrape_configs"]:
        job["kubernetes_sd_configs"][0] |= run_kubectl.discovery_config
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config | {"global": {"scrape_interval": "1s"}}))
    port = find_free_port()
    launch_server("prometheus-with-kubernetes", f"--web.listen-address=127.0.0.1:{port}", port=port)

    def list_scraped_targets():
        response = requests.get(f"http://127.0.0.1:{port}/api/v1/targets")
        targets = response.json()["data"]["activeTargets"] if response.ok else []
        return len(targets) >= len(expected) and all(target["health"] != "unknown" for target in targets) and targets

    targets = sorted(
        wait_until(list_scraped_targets, "the first scrapes", 60), key=lambda target: target["labels"]["pod"]
    )
    assert [(target["labels"], target["health"]) for target in targets] == [(labels, "up") for labels in expected]


def test_the_pod_monitor_names_the_same_port_and_job():
    jobs = yaml.safe_load((DEPLOY / "prometheus" / "kubernetes.yml").read_text())["scrape_configs"]
    monitor = yaml.safe_load((DEPLOY / "kubernetes" / "pod-monitor.yaml").read_text())
    for job, endpoint in zip(jobs, monitor["spec"]["podMetricsEndpoints"], strict=True):
        assert endpoint["port"] == job["relabel_configs"][0]["regex"]
        assert endpoint["relabelings"] == [{"targetLabel": "job", "replacement": job["job_name"]}]


def test_the_gateway_may_reach_a_webhook_and_a_collector_for_findings():
    egress = get_only_object(build_manifests("gateway"), "NetworkPolicy")["spec"]["egress"]
    assert {port["port"] for rule in egress if "ipBlock" in rule["to"][0] for port in rule["ports"]} == {443}
    assert {4317, 4318} <= {port["port"] for rule in egress for port in rule["ports"]}


def test_compose_runs_the_alertmanager_that_prometheus_names():
    (alertmanager,) = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["alerting"][
        "alertmanagers"
    ]
    host, port = alertmanager["static_configs"][0]["targets"][0].split(":")
    service = load_compose_services()[host]
    (volume,) = service["volumes"]
    assert [mapping["target"] for mapping in service["ports"]] == [int(port)]
    assert f"--config.file={volume['target']}/alertmanager.yml" in service["command"]
    assert (DEPLOY / volume["source"] / "alertmanager.yml").is_file()


def test_the_consoles_arguments_and_probes_work_on_a_real_process(start_sidecar):
    container = get_product_container(get_pod_template(build_manifests("console")))
    assert {variable["name"] for variable in container["env"]} == {*TOKENS, "SANDBOX_ESCAPE_DATABASE"}
    arguments = container["args"]
    for port in container["ports"]:
        arguments = [argument.replace(f"0.0.0.0:{port['containerPort']}", "127.0.0.1:0") for argument in arguments]
    console = start_sidecar(command=arguments, env=TOKENS)
    for probe in (value["httpGet"] for key, value in container.items() if key.endswith("Probe")):
        assert requests.get(console.get_url("metrics", probe["path"])).status_code == 200


def test_compose_connects_the_sidecar_to_the_console_only_with_a_token(start_sidecar, tmp_path):
    assert not parse_serve_flags(None, load_compose_services()["sandbox-escape"]["environment"], tmp_path)["console"]
    services = load_compose_services(COMPOSE_PROFILES="console", **TOKENS)
    variables = services["sandbox-escape"]["environment"]
    assert parse_serve_flags(None, variables, tmp_path)["console"] == "http://console:8080"
    assert "SANDBOX_ESCAPE_ADMIN_TOKEN" not in variables
    assert "environment" not in services["agent"]
    local_flags = ("--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", f"--data-dir={tmp_path}/data")
    console_service = services["console"]
    assert (
        list_items(
            start_sidecar(
                *local_flags,
                command=console_service["command"],
                env=read_image_variables() | console_service["environment"],
            ),
            "instances",
        )
        == []
    )


def test_compose_services_ports_and_volumes():
    services = load_compose_services(AGENT_ENDPOINT="http://elsewhere:4317")
    assert services.keys() == {"sandbox-escape", "agent", "jaeger", "prometheus", "alertmanager"}
    assert "--endpoint=http://elsewhere:4317" in services["agent"]["command"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    for volume in (volume for service in services.values() for volume in service.get("volumes", ())):
        assert volume["type"] == "volume" or (DEPLOY / volume["source"]).is_dir()
