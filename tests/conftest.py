import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

from sandbox_escape import Scanner
from tests.support.backend import Backend
from tests.support.fleet import Fleet
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.proxy import issue_certificate
from tests.support.sidecar import ADMIN_TOKEN, Sidecar

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # Collecting the tests allocates millions of objects that all stay.


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def core_scanner():
    return Scanner("core")


@pytest.fixture(scope="session")
def extended_scanner():
    return Scanner()


@pytest.fixture
def write_rules_file(tmp_path):
    def write_file(text, name="rules.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def home_env(tmp_path):
    """Environment variables that give several processes one home directory, and so one default data directory."""
    (tmp_path / "home").mkdir()
    return {"HOME": tmp_path / "home"}


@pytest.fixture
def start_sidecar():
    sidecars = []

    def start_server(*flags, **options):
        sidecars.append(Sidecar(*flags, **options))
        return sidecars[-1]

    yield start_server
    for sidecar in sidecars:
        sidecar.stop(signal.SIGKILL)
        assert not [line for line in sidecar.log_lines if "Traceback" in line or not line.startswith("{")]


@pytest.fixture
def start_console_sidecar(start_sidecar):
    def start_server(*flags, env=None):
        variables = {"SANDBOX_ESCAPE_ADMIN_TOKEN": ADMIN_TOKEN} | (env or {})
        return start_sidecar("--admin-listen=127.0.0.1:0", *flags, env=variables)

    return start_server


@pytest.fixture
def fleet(start_sidecar):
    return Fleet(start_sidecar)


@pytest.fixture
def backend():
    server = Backend().start()
    yield server
    server.stop()


@pytest.fixture(params=["grpc", "http/protobuf"])
def any_backend(request):
    server = Backend(request.param).start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """A CA, and one certificate from it that both the client and the server use."""
    return issue_certificate(tmp_path_factory.mktemp("pki"), "127.0.0.1", "localhost")


@pytest.fixture
def webhook():
    server = Backend("http/protobuf").start()
    yield server
    server.stop()
