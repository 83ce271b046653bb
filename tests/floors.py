"""Prints the oldest releases that pyproject.toml allows for the package and its tests, as pip constraints."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]


def pin_requirement(requirement):
    """Raises ValueError if `requirement` has no lower bound, since its newest release would then be tested."""
    parts = re.fullmatch(r"([\w.-]+)(?:\[\w+\])?>=([\w.]+)(?:,[^;]+)?(;.*)?", requirement)
    if not parts:
        raise ValueError(f"{requirement!r} does not begin with NAME>=VERSION")
    return "{}=={}{}".format(*parts.groups(""))


if __name__ == "__main__":
    print(*map(pin_requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test"]), sep="\n")
