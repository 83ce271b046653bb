from contextlib import closing

import pytest

from sandbox_escape.console.store.store import Store
from tests.support.console import Console


@pytest.fixture
def start_console(start_console_sidecar):
    return lambda *flags: Console(start_console_sidecar(*flags))


@pytest.fixture
def console(start_console):
    return start_console("--trace-url=http://jaeger.example/trace/{trace_id}")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.backend)])
def store(request, tmp_path):
    with closing(
        Store(tmp_path if request.param == "sqlite" else request.getfixturevalue("postgres_url"))
    ) as opened_store:
        yield opened_store
