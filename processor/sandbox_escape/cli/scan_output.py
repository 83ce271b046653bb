"""Writes the traces that `scan --output` enriched."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from sandbox_escape.otlp.json_writer import write_json

_PROTOBUF_SUFFIXES = (".pb", ".binpb", ".bin", ".proto", ".protobuf")


@contextmanager
def open_trace_writer(path: Path | None) -> Iterator[Callable[[bytes], object]]:
    if path is None:
        yield lambda _: None
        return
    name = path.name.lower()
    is_protobuf = name.removesuffix(".gz").endswith(_PROTOBUF_SUFFIXES)
    try:
        with gzip.open(path, "wb", 6) if name.endswith(".gz") else path.open("wb") as file:

            def write_request(request: bytes) -> None:
                if is_protobuf:
                    file.write(request)
                elif request:
                    file.write(write_json(request) + b"\n")

            yield write_request
    except OSError as error:
        raise click.UsageError(f"cannot write {path}: {error.strerror}") from None
