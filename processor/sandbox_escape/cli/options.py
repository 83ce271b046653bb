"""Flags that several commands share, and the types of their values."""

import math
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from sandbox_escape.model.rule import DEFAULT_PROFILE, OPTIONAL_PACKS, Pack, Profile
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.receive.access import Address

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def define_flag(name: str, *aliases: str, **option_settings: Any) -> Callable[[Command], Command]:
    """Returns a click option that is also an environment variable: --grpc-listen is SANDBOX_ESCAPE_GRPC_LISTEN."""
    variable_name = "SANDBOX_ESCAPE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *aliases, envvar=variable_name, **{"show_default": True, **option_settings})


def combine_decorators(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def make_choice_type(*values: str) -> click.Choice[str]:
    return click.Choice([str(value) for value in values], case_sensitive=False)


def parse_address(text: str) -> Address | None:
    """Like the other parsers, raises BadParameter: older releases of click discard a ValueError's message."""
    if text.lower() == "off":
        return None
    host, colon, port = text.rpartition(":")
    if not colon or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:4317, or off")
    return Address(host.strip("[]") or "0.0.0.0", int(port))


def _parse_quantity(text: str, units: dict[str, float], expected_description: str) -> float:
    number_text = text.lower().rstrip("abcdefghijklmnopqrstuvwxyz ")
    try:
        value = float(number_text) * units[text[len(number_text) :].strip().lower()]
    except (ValueError, KeyError):
        value = -1
    if not 0 <= value < math.inf:
        raise click.BadParameter(f"{text!r} is not {expected_description}")
    return value


def parse_size(text: str) -> int:
    units: dict[str, float] = {"": 1, "b": 1}
    for power, prefix in enumerate("kmg", 1):
        units |= dict.fromkeys((prefix, f"{prefix}b"), 1000**power)
        units |= dict.fromkeys((f"{prefix}i", f"{prefix}ib"), 1024**power)
    byte_count = int(_parse_quantity(text, units, "a size such as 64MiB"))
    if byte_count < 1024:
        raise click.BadParameter(f"{text!r} is under 1KiB; give a unit, as in 64MiB")
    return byte_count


def parse_duration(text: str) -> float:
    seconds_per_unit = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
    return _parse_quantity(text, seconds_per_unit, "a duration such as 10s")


def parse_start_time_ns(text: str) -> int:
    """A date or time without a zone is local."""
    try:
        if text[-1:].isalpha() and "-" not in text:
            seconds = time.time() - parse_duration(text)
        else:
            seconds = datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError, click.BadParameter):
        raise click.BadParameter(f"{text!r} is neither a date such as 2027-01-31 nor a period such as 30d") from None
    if seconds > time.time():
        raise click.BadParameter(f"{text!r} is in the future")
    return max(int(seconds * 10**9), 1)


def make_parameter_type(name: str, parse_value: Callable[[str], object]) -> "click.ParamType[Any]":
    """--help shows `name`, in upper case, as the placeholder for the flag's value."""
    parameter_type = click.types.FuncParamType(parse_value)
    parameter_type.name = name
    return parameter_type


ADDRESS = make_parameter_type("address", parse_address)
SIZE = make_parameter_type("size", parse_size)
DURATION = make_parameter_type("duration", parse_duration)
START_TIME = make_parameter_type("when", parse_start_time_ns)

profile_flag = define_flag(
    "--profile",
    type=make_choice_type(*Profile),
    default=DEFAULT_PROFILE.value,
    help="core runs only twelve text patterns.",
)
pack_flag = define_flag(
    "--pack",
    "packs",
    type=make_choice_type(*OPTIONAL_PACKS),
    multiple=True,
    callback=lambda _context, _option, names: tuple(dict.fromkeys(map(Pack, names))),
    help="Adds an optional pack to the profile. Repeatable.",
)
rules_flag = define_flag(
    "--rules", type=click.Path(path_type=Path), multiple=True, help="A rules file or directory. Repeatable."
)
project_flag = define_flag("--project", metavar="NAME", help="Pins the project.  [default: each span's service.name]")
model_spans_flag = define_flag(
    "--scan-model-spans", is_flag=True, help="Also scan the calls that a model's output requests."
)

scanning_flags = combine_decorators(
    profile_flag,
    pack_flag,
    rules_flag,
    project_flag,
    model_spans_flag,
    define_flag("--no-snippets", is_flag=True, help="Leave all matched text out of events, logs and the console."),
    define_flag("--trust-upstream", is_flag=True, help="Keep the findings that arrive, for a gateway behind sidecars."),
)


def is_following(flags: Mapping[str, Any]) -> bool:
    """Only `serve` has --follow."""
    return "follow" in flags and bool(flags["follow"] or flags["discover"])


def build_pipeline_config(flags: dict[str, Any], resource_attributes: dict[str, str] | None = None) -> PipelineConfig:
    attribute_pairs = tuple((resource_attributes or {}).items())
    options = PipelineOptions(
        flags["project"] or None,
        flags["scan_model_spans"],
        flags["trust_upstream"],
        attribute_pairs,
        shows_prompts=bool(flags.get("show_prompts")),
        follows_transcripts=is_following(flags),
        since_ns=flags.get("since") or 0,
    )
    return PipelineConfig(
        Profile(flags["profile"]),
        not flags["no_snippets"],
        options,
        packs=flags["packs"],
        collects_items=bool(flags.get("report_inventory")),
    )
