"""Starts the real command as a separate process, forked from a server that has preloaded the imports."""

import multiprocessing
import multiprocessing.reduction
import os
import signal
import subprocess
import sys
from functools import cache
from tempfile import TemporaryDirectory, mkdtemp

COMMAND = [sys.executable, "-m", "sandbox_escape"]
_CONFIG_PREFIXES = ("OTEL_", "SANDBOX_ESCAPE_")
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["tests.support.preloaded", __name__])


@cache
def _get_home_root():
    return TemporaryDirectory(prefix="sandbox-escape-homes-", ignore_cleanup_errors=True)


def build_environment(overrides=None):
    """Each process gets a new, empty home directory, unless `overrides` sets HOME."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith((*_CONFIG_PREFIXES, "XDG_"))}
    home = {"HOME": mkdtemp(dir=_get_home_root().name)}
    return inherited | home | {name: str(value) for name, value in (overrides or {}).items()}


def start_process(arguments, env, streams, *, cold_start=False):
    """`streams` are the files for stdin, stdout and stderr.

    `cold_start` starts a new interpreter instead of forking, for tests of startup or memory use. So does an `env`
    with variables of other libraries, which may read them at import time.
    """
    arguments = list(map(str, arguments))
    if cold_start or not all(name.startswith((*_CONFIG_PREFIXES, "HOME")) for name in env or ()):
        stdin, stdout, stderr = streams
        return subprocess.Popen(
            [*COMMAND, *arguments], stdin=stdin, stdout=stdout, stderr=stderr, env=build_environment(env)
        )
    return _ForkedProcess(arguments, build_environment(env), streams)


class _Descriptor:
    """Passes a file descriptor to the child process when it is pickled."""

    def __init__(self, file):
        self._descriptor = file.fileno()

    def __reduce__(self):
        return _detach_descriptor, (multiprocessing.reduction.DupFd(self._descriptor),)


def _detach_descriptor(duplicate):
    return duplicate.detach()


class _ForkedProcess:
    """The subset of the Popen interface that the tests use."""

    def __init__(self, arguments, env, streams):
        self._process = _FORK_CONTEXT.Process(target=_run_main, args=(arguments, env, list(map(_Descriptor, streams))))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        assert self.poll() is not None, f"the command did not exit within {timeout} s"
        return self.poll()

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_main(arguments, env, descriptors):
    from sandbox_escape.cli.main import main

    for standard_descriptor, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard_descriptor)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["sandbox-escape", *arguments]
    main()
