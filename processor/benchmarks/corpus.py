"""Reads a corpus of tool calls as Python values, from which a workload's spans are built."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandbox_escape.otlp.files import decompress_stream


@dataclass(frozen=True, slots=True)
class Record:
    run: str
    tool: str
    arguments: object
    result: object


def read_corpus(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        for document in map(json.loads, decompress_stream(file)[1]):
            run = f"{document.get('source', '')}/{document['run']}"
            yield Record(run, document["tool"], document.get("arguments"), document.get("result"))
