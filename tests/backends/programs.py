"""Finds and runs what install.sh installed."""

import os
import shutil
import socket
import subprocess

import pytest

from tests.support.processes import build_environment
from tests.support.spans import ROOT

DEPLOY = ROOT / "deploy"
NODE = ROOT / "tests" / "backends" / "node"


def require_installed(lookup_result, name):
    if not lookup_result:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"{name} is not installed; run `make test-backends`")
    return lookup_result


def find_program(name):
    return require_installed(shutil.which(name, path=ROOT / ".cache" / "bin") or shutil.which(name), name)


def run_program(name, *arguments, stdin=None, env=None):
    command = [find_program(name), *map(str, arguments)]
    process = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=build_environment(env), timeout=300
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_node_script(script, *arguments):
    require_installed((NODE / "node_modules").is_dir(), "the JavaScript SDK")
    return run_program("node", NODE / script, *arguments)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def build_tls_proxy_config(port, console, pki):
    """Returns the nginx configuration of docs/access.md, for a reverse proxy in front of `console`."""
    return f"""server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {pki.cert};
        ssl_certificate_key {pki.key};
        client_max_body_size 8m;
        location / {{
            proxy_pass {console.get_url("console")};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}"""
