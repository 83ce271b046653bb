import logging
import subprocess
import sys

import pytest

from sandbox_escape.cli.export_flags import build_export_targets
from sandbox_escape.cli.serve import serve as serve_command
from sandbox_escape.telemetry.log import _Formatter
from tests.support.sidecar import EPHEMERAL_PORT_FLAGS, run_command


def get_startup_error(*flags, env=None):
    status, _, error = run_command("serve", *EPHEMERAL_PORT_FLAGS, *flags, env=env)
    assert (status, error.count("\n")) == (2, 1), error
    return error


@pytest.mark.parametrize(
    ("flags", "env", "expected_error"),
    [
        (["--profil=core"], {}, "--profile"),
        (["--grpc-listen=4317"], {}, "HOST:PORT"),
        ([], {"SANDBOX_ESCAPE_QUEUE_SIZE": "lots"}, "a size such as 64MiB"),
        (["--export=jaeger:4317"], {}, "--export must be a URL"),
        (["--grpc-listen=off", "--http-listen=off"], {}, "both off"),
        (["--rules=missing.yaml"], {}, "missing.yaml: cannot be read"),
        (["--tls-cert", __file__], {}, "both --tls-cert and --tls-key"),
        (["--tls-cert", __file__, "--tls-key", __file__], {}, "matching pair"),
        ([], {"SANDBOX_ESCAPE_RECEIVER_TOKEN": ""}, "set but empty"),
        (["--admin-listen=127.0.0.1:0"], {"SANDBOX_ESCAPE_ADMIN_TOKEN": "short"}, "at least 16 characters"),
        (["--grpc-listen=127.0.0.1:4317"], {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4317"}, "would loop"),
        (["--http-listen=0.0.0.0:4318", "--export=http://127.0.0.1:4318"], {}, "would loop"),
    ],
)
def test_invalid_configuration_prints_one_error_line(flags, env, expected_error):
    assert expected_error in get_startup_error(*flags, env=env)


def test_an_invalid_header_is_not_echoed():
    assert "hunter22" not in get_startup_error("--export=http://127.0.0.1:1", "--export-header=Bearer hunter22")


@pytest.mark.parametrize("listener", ["grpc", "http", "metrics"])
def test_a_port_in_use(start_sidecar, listener):
    used_address = start_sidecar().addresses[listener]
    assert f"cannot listen on {used_address}" in get_startup_error(f"--{listener}-listen={used_address}")


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ([], {"ENDPOINT": "b:4317"}, ["https://b:4317"] * 3),
        ([], {"ENDPOINT": "b:4317", "INSECURE": "True"}, ["http://b:4317"] * 3),
        ([], {"ENDPOINT": "", "TRACES_ENDPOINT": "http://b/x", "PROTOCOL": "http/json"}, ["http://b/x"]),
        (
            [],
            {"ENDPOINT": "http://u:p@b/x/", "LOGS_ENDPOINT": "http://c/y", "PROTOCOL": "http/protobuf"},
            ["http://b/x/v1/traces", "http://c/y", "http://b/x/v1/metrics"],
        ),
        (["--export=http://a:1"], {"TRACES_ENDPOINT": "http://b:1"}, ["http://a:1"] * 3),
        (["--export=http://a/v1/traces", "--export-protocol=http/protobuf"], {}, ["http://a/v1/traces"]),
    ],
)
def test_endpoints(flags, variables, expected):
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    targets = build_export_targets(serve_command.make_context("serve", flags).params, environ)
    assert [str(target) for target in targets.values()] == expected


def test_the_text_log_escapes_control_characters():
    record = logging.makeLogRecord({"msg": "finding", "levelname": "INFO", "fields": {"tool": 'a\n\x1b\u202e b="c"'}})
    assert _Formatter(as_json=False).format(record).endswith(r'finding tool="a\n\u001b\u202e b=\"c\""')


def test_console_modules_are_not_imported_when_the_console_is_disabled():
    script = "import sys, sandbox_escape.cli.serve, sandbox_escape.server.process; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sandbox_escape.console", "jinja2", "rich", "sqlalchemy", "alembic", "joserfc"} & set(modules)
