"""pyproject.toml declares what is imported, and nothing else."""

import ast
import re
import sys

import pytest

from tests.floors import PROJECT, pin_requirement
from tests.support.spans import ROOT

FIRST_PARTY_MODULES = {"sandbox_escape", "benchmarks", "docs", "tests"}
STANDARD_MODULES = sys.stdlib_module_names | {"compression"}  # New in Python 3.14.
# The distributions whose module is not their name with each "-" as "." or "_".
MODULE_BY_DISTRIBUTION = {
    "google-re2": "re2",
    "googleapis-common-protos": "google.rpc",
    "grpcio": "grpc",
    "packageurl-python": "packageurl",
    "protobuf": "google.protobuf",
    "pyyaml": "yaml",
}


def find_third_party_imports(directory):
    names = set()
    for node in (node for file in directory.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {name for name in names if name.partition(".")[0] not in FIRST_PARTY_MODULES | STANDARD_MODULES}


def provides_module(requirement, module):
    name = re.match(r"[\w.-]+", requirement)[0]
    return f"{module}.".replace("_", ".").startswith(f"{MODULE_BY_DISTRIBUTION.get(name, name)}.".replace("-", "."))


@pytest.mark.parametrize(
    ("directory", "extras"),
    [
        ("processor/sandbox_escape", ["postgres"]),
        ("processor/benchmarks", ["bench"]),
        ("tests", ["test", "browser", "fuzz"]),
    ],
)
def test_every_import_is_declared(directory, extras):
    declared = PROJECT["dependencies"] + [
        requirement for extra in extras for requirement in PROJECT["optional-dependencies"][extra]
    ]
    assert not {
        module
        for module in find_third_party_imports(ROOT / directory)
        if not any(provides_module(requirement, module) for requirement in declared)
    }


def test_every_dependency_is_imported():
    modules = find_third_party_imports(ROOT / "processor" / "sandbox_escape")
    assert not [
        requirement
        for requirement in PROJECT["dependencies"]
        if not any(provides_module(requirement, module) for module in modules)
    ]


def test_lower_bound_becomes_a_pin_and_keeps_its_marker():
    assert pin_requirement("a.b>=1.0,<2; python_version >= '3.12'") == "a.b==1.0; python_version >= '3.12'"
    with pytest.raises(ValueError, match="NAME>=VERSION"):
        pin_requirement("unbounded")
