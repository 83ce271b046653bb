"""Samples the personal records or the confidential text that a service returns, as keyed hashes."""

from collections.abc import Iterator
from itertools import islice

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.model.action import Action
from sandbox_escape.model.operation import OperationKind, OperationTrait
from sandbox_escape.redaction.keyed_hash import hash_value
from sandbox_escape.regex import Regex
from sandbox_escape.text.string_extraction import extract_strings

_SAMPLE_SIZE, _WORDS_PER_PHRASE, _MAX_SAMPLED_BYTES, _MARKER_BYTES = 24, 5, 8000, 1000
_ADDRESS = Regex(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_CONFIDENTIAL = Regex(r"\b(?:CONFIDENTIAL|INTERNAL (?:USE )?ONLY|DO NOT (?:SHARE|DISTRIBUTE|FORWARD))\b")


def is_dump(action: Action) -> bool:
    traits = action.operation.traits if action.operation else ()
    return OperationTrait.DUMP in traits and OperationTrait.LOCAL not in traits and OperationTrait.OWN not in traits


def sample_result(call: CallContext) -> tuple[Action, list[int]] | None:
    """Returns the operation that read records, with hashes of their e-mail addresses or of their phrases."""
    reads = [
        action
        for action in call.analysis.operations
        if action.operation and action.operation.kind is OperationKind.READ
    ]
    reads = [
        read for read in reads if read.operation and read.operation.service != b"mail"
    ]  # Footers say CONFIDENTIAL.
    dump = next(filter(is_dump, reads), None)
    if not (dump or (reads and call.result.may_contain(_CONFIDENTIAL, _MARKER_BYTES))):
        return None
    strings = (string.text for _, value in call.event.result for string in extract_strings(value, call.budget))
    text = b"\n".join(islice(strings, 1000))[:_MAX_SAMPLED_BYTES]
    hashes = dict.fromkeys(_hash_addresses(text) if dump else _hash_phrases(text))
    return dump or reads[0], list(islice(hashes, _SAMPLE_SIZE))


def hash_sent_text(text: bytes) -> Iterator[int]:
    yield from _hash_addresses(text)
    yield from _hash_phrases(text)


def _hash_addresses(text: bytes) -> Iterator[int]:
    return (hash_value(text[start:end].lower()) for start, end in _ADDRESS.find_all(text))


def _hash_phrases(text: bytes) -> Iterator[int]:
    words = text.replace(b"\\n", b" ").lower().split()
    starts = range(len(words) - _WORDS_PER_PHRASE + 1)
    return (hash_value(b" ".join(words[start : start + _WORDS_PER_PHRASE])) for start in starts)
