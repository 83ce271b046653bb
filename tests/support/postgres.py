"""A real PostgreSQL on loopback, and fixtures that give each test an empty database in it."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.backends.programs import find_program
from tests.support.polling import find_free_port, wait_until


class Postgres:
    def __init__(self, primary=None):
        initdb, self._server_path = (Path(find_program(name)).resolve() for name in ("initdb", "postgres"))
        self._directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._process_options = {"cwd": self._directory}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
            self._process_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = find_free_port()
        command = [initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        if primary:
            command = [
                initdb.with_name("pg_basebackup"),
                "-D",
                "data",
                "-d",
                primary.get_url(),
                "-R",
                "-c",
                "fast",
                "-N",
            ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._process_options)

    def start(self):
        log_path = self._directory / "log"
        command = [self._server_path, "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with log_path.open("a") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output, **self._process_options)
        wait_until(self._is_ready, log_path.read_text, 60)
        return self

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def send_signal(self, signal_number):
        server = psutil.Process(self._process.pid)
        server.send_signal(signal_number)
        if signal_number == signal.SIGSTOP:  # Until it has stopped, it can fork a backend that the list would miss.
            wait_until(lambda: server.status() == psutil.STATUS_STOPPED, "PostgreSQL to stop")
        for child in server.children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(signal_number)

    def remove(self):
        self.stop()
        shutil.rmtree(self._directory)

    def get_url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def _is_ready(self):
        try:
            psycopg.connect(self.get_url()).close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def postgres():
    server = Postgres().start()
    yield server
    server.remove()


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()
