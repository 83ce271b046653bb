"""Reads the shipped manifests, and computes the command that a container of the image would run."""

import json
import os
import shlex
import subprocess
from unittest import mock

import yaml

from sandbox_escape.cli.serve import serve
from tests.backends.programs import DEPLOY, run_program
from tests.support.processes import build_environment


def build_manifests(directory):
    """Returns the Kubernetes objects of `directory`: the name of a shipped variant, or an absolute path."""
    return list(yaml.safe_load_all(run_program("kustomize", "build", DEPLOY / "kubernetes" / directory)))


def get_only_object(objects, kind):
    (manifest,) = (candidate for candidate in objects if candidate["kind"] == kind)
    return manifest


def get_pod_template(objects):
    return get_only_object(objects, "Deployment")["spec"]["template"]


def get_product_container(pod):
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    (container,) = (candidate for candidate in containers if candidate["name"] == "sandbox-escape")
    return container


def _read_instructions(name):
    last_stage = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[-1]
    return [line.removeprefix(name) for line in last_stage.splitlines() if line.startswith(f"{name} ")]


def read_image_variables():
    pairs = (pair.split("=", 1) for line in _read_instructions("ENV") for pair in shlex.split(line))
    return {name: value for name, value in pairs if name != "PATH"}


def resolve_image_command(arguments, directory):
    """Returns the arguments that the entry point passes to `sandbox-escape`, using a stub in `directory`."""
    (entry_point,), (default_arguments,) = (map(json.loads, _read_instructions(name)) for name in ("ENTRYPOINT", "CMD"))
    (directory / "sandbox-escape").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (directory / "sandbox-escape").chmod(0o700)
    command = [*entry_point, *(arguments or default_arguments)]
    return subprocess.check_output(command, env={"PATH": f"{directory}:{os.defpath}"}, text=True).splitlines()


def parse_serve_flags(arguments, variables, directory):
    """Returns the flags that `serve` parses in a container with `arguments` and `variables`. Nothing is started."""
    command, *flags = resolve_image_command(arguments, directory)
    assert command == "serve"
    with mock.patch.dict(os.environ, build_environment(read_image_variables() | variables), clear=True):
        return serve.make_context(command, flags).params


def parse_container_flags(container, directory):
    assert "command" not in container
    variables = {variable["name"]: variable.get("value", "secret") for variable in container["env"]}
    return parse_serve_flags(container["args"], variables, directory)
