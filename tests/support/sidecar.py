"""Runs the real command as a subprocess."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from tempfile import TemporaryFile

import grpc
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from sandbox_escape.otlp.signals import Signal
from tests.support.polling import wait_until
from tests.support.processes import start_process

EPHEMERAL_PORT_FLAGS = [f"--{name}-listen=127.0.0.1:0" for name in ("grpc", "http", "metrics")]
PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}
ADMIN_TOKEN = "a-token-for-the-tests"
FLEET_TOKEN = "a-token-for-the-fleet"


def run_command(*arguments, env=None, stdin=b"", cold_start=False):
    with TemporaryFile() as input_file, TemporaryFile() as output, TemporaryFile() as errors:
        input_file.write(stdin)
        input_file.seek(0)
        process = start_process(arguments, env, (input_file, output, errors), cold_start=cold_start)
        try:
            status = process.wait(120)
        finally:
            process.kill()
        output.seek(0)
        errors.seek(0)
        return status, output.read().decode(), errors.read().decode()


class Sidecar:
    def __init__(self, *flags, env=None, command=("serve", *EPHEMERAL_PORT_FLAGS), cold_start=False):
        read_descriptor, write_descriptor = os.pipe()
        self._stderr = os.fdopen(read_descriptor)
        with Path(os.devnull).open("r+") as null_device, os.fdopen(write_descriptor, "w") as errors:
            self.process = start_process(
                [*command, "--log-format=json", *flags], env, (null_device, null_device, errors), cold_start=cold_start
            )
        self.log_lines = []
        self._reader = threading.Thread(target=lambda: self.log_lines.extend(self._stderr), daemon=True)
        self._reader.start()
        wait_until(lambda: self.find_logs("ready") or self.process.poll() is not None, lambda: self.log_lines)
        assert self.find_logs("ready"), self.log_lines
        self.addresses = self.find_logs("ready")[0]
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(self.addresses.get("grpc", "127.0.0.1:1"), options)

    def get_url(self, listener, path=""):
        return f"http://{self.addresses[listener]}{path}"

    def find_logs(self, substring):
        records = [json.loads(line) for line in list(self.log_lines) if line.startswith("{")]
        return [record for record in records if substring in record["message"]]

    def wait_for_log(self, substring, min_count=1):
        wait_until(lambda: len(self.find_logs(substring)) >= min_count, lambda: f"{substring!r} in {self.log_lines}")
        return self.find_logs(substring)

    def send(self, payload, signal=Signal.TRACES, **options):
        return self.channel.unary_unary(f"/{signal.grpc_service}/Export")(payload, timeout=60, **options)

    def post(self, body, headers=PROTOBUF_HEADERS, path="/v1/traces"):
        return requests.post(self.get_url("http", path), body, headers=headers, timeout=60)

    def list_samples(self, name, **labels):
        families = text_string_to_metric_families(requests.get(self.get_url("metrics", "/metrics"), timeout=30).text)
        samples = (sample for family in families for sample in family.samples)
        return [
            sample
            for sample in samples
            if sample.name == f"sandbox_escape_{name}" and labels.items() <= sample.labels.items()
        ]

    def get_metric(self, name, **labels):
        return sum(sample.value for sample in self.list_samples(name, **labels))

    def wait_for_metric(self, name, value, **labels):
        wait_until(lambda: self.get_metric(name, **labels) == value, lambda: f"{value}, with {self.list_samples(name)}")

    def get_peak_megabytes(self):
        assert isinstance(self.process, subprocess.Popen), "start it with cold_start=True"
        if sys.platform != "linux":
            pytest.skip("only Linux reports a running process's peak memory")
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) >> 10

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        status = self.process.wait(60)
        self._reader.join()
        self._stderr.close()
        self.channel.close()
        return status
