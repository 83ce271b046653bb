"""Extracts the credentials from a call's result, with the services that are configured beside them."""

import binascii
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.location import StringKind
from sandbox_escape.redaction.redact import find_secrets
from sandbox_escape.regex import Regex
from sandbox_escape.text.string_extraction import extract_strings

_MIN_TOKEN_BYTES = 12
TOKEN = Regex(rf"[\w+/.-]{{{_MIN_TOKEN_BYTES},}}")
_STEPS_PER_TOKEN, _MAX_HOSTS = 8, 8
_OUTPUT_KEYS = (b"output", b"stdout", b"text", b"content")
_LOOKS_RANDOM = Regex(r"\d.*[A-Za-z]|[A-Za-z].*\d|[a-z][A-Z].*[a-z][A-Z]")
_UUID = Regex(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Of a pod, a host, a file or a time, even under a key such as `secretName`.
_NAME = Regex(r"[a-z]+(?:[-.][a-z0-9]{1,10})+|[\d.T-]+Z?|\.?/[\w.-]+/[\w./-]*\.\w{1,4}")
_SERVICE = Regex(
    r"""(?i)\b[a-z][\w+]*://[^\s"']+|(?:host|server|endpoint|domain|machine)\w*["']?[ =:]+["']?[\w-]+(?:\.[\w-]+)+"""
)
_SECRET_POSITION = Regex(r"""(?:[=:]|\s\s)[\s"']*\z""")
_METADATA_KEY = Regex(
    r"""(?i)(?:(?:\A|[^a-z])(?:u?id|key)|(?-i:[a-z]Id)|name|arn\S*|version|kind|type|url|uri|path|host|domain|sha|stamp|time|date|at|user|by)["']?\s*[=:\s][\s"']*\z"""
)
_FIRST_WORD = Regex(r"\A\W*(?:\d+\W+)?(?:export )?([A-Za-z0-9]*)")


class Credential(NamedTuple):
    text: bytes
    service_hosts: frozenset[bytes]


def extract_credentials(event: ToolCallEvent, budget: Budget, *, is_secret_store: bool) -> Iterator[Credential]:
    """`PAY_URL` is the service of `PAY_KEY`. A host whose name prefix no credential shares may be that of any.

    With `is_secret_store`, the call read secrets from a service, so a value needs no name that marks it as one.
    """
    prefix_by_token: dict[bytes, bytes] = {}
    prefix_by_host: dict[bytes, bytes] = {}
    strings = [
        string
        for _, value in event.result
        for string in extract_strings(value, budget)
        if string.kind is not StringKind.KEY
    ]
    for string in strings:
        text, key = string.text, string.name
        if len(text) < _MIN_TOKEN_BYTES or not budget.spend(_STEPS_PER_TOKEN):
            continue
        is_whole_output = len(strings) == 1 or key in _OUTPUT_KEYS
        for position, token in _find_tokens(text, key, budget, is_whole_output=is_whole_output):
            prefix_by_token[token] = _get_name_prefix(text, position, key)
        for position, token in _find_stored_values(text, key, budget) if is_secret_store else ():
            prefix_by_token.setdefault(token, _get_name_prefix(text, position, key))
        for start, end in _SERVICE.find_all(text):
            if not budget.spend(_STEPS_PER_TOKEN):
                break
            address = text[start:end] if b"://" in text[start:end] else _get_setting_value(text[start:end])
            prefix_by_host[paths.extract_host(address)] = _get_name_prefix(text, start, key)
    prefixes = set(prefix_by_token.values())
    shared_hosts = [host for host, prefix in prefix_by_host.items() if prefix not in prefixes][:_MAX_HOSTS]
    hosts_by_prefix = {
        prefix: [host for host, host_prefix in prefix_by_host.items() if host_prefix == prefix][:_MAX_HOSTS]
        for prefix in prefixes & set(prefix_by_host.values())
    }
    for token, prefix in prefix_by_token.items():
        yield Credential(token, frozenset([*hosts_by_prefix.get(prefix, ()), *shared_hosts]))


def _find_tokens(text: bytes, key: bytes, budget: Budget, *, is_whole_output: bool) -> Iterator[tuple[int, bytes]]:
    """Yields each random token within a secret, with the position of that secret."""
    is_bare_token = is_whole_output and TOKEN.is_full_match(text.strip()) and not _UUID.is_full_match(text.strip())
    for start, end in [(0, len(text))] if is_bare_token else find_secrets(text, (0, len(text)), key, budget):
        if budget.exhaustion_reason:
            return
        for token_start, token_end in TOKEN.find_all(text[start:end]):
            token = text[start + token_start : start + token_end]
            if budget.spend(_STEPS_PER_TOKEN) and _LOOKS_RANDOM.is_found_in(token) and not _NAME.is_full_match(token):
                yield start, token


def _find_stored_values(text: bytes, key: bytes, budget: Budget) -> Iterator[tuple[int, bytes]]:
    """Yields each random value that is not metadata. A cluster returns values in base64, so also their decoding."""
    for start, end in TOKEN.find_all(text):
        if not budget.spend(_STEPS_PER_TOKEN):
            return
        token, name = text[start:end], text[max(start - 40, 0) : start] or key + b":"
        if _UUID.is_full_match(token) or _NAME.is_full_match(token) or not _SECRET_POSITION.is_found_in(name):
            continue
        is_address_or_version = b"." in token or token.startswith(b"//")
        if _LOOKS_RANDOM.is_found_in(token) and not is_address_or_version and not _METADATA_KEY.is_found_in(name):
            yield start, token
            if TOKEN.is_full_match(decoded := decode_base64(token)):
                yield start, decoded


def decode_base64(token: bytes) -> bytes:
    with suppress(binascii.Error):
        return binascii.a2b_base64(token + b"==")
    return b""


def _get_name_prefix(text: bytes, position: int, key: bytes) -> bytes:
    """Returns the first word of the line at `position`, or of `key` at the start of the text."""
    line = text[max(position - 200, 0) : position + 40] if position else key or text[:40]
    line = line[line.rfind(b"\n", 0, min(position, 200)) + 1 :]
    return line[slice(*_FIRST_WORD.find(line, 0, 1) or (0, 0))].lower()


def _get_setting_value(setting: bytes) -> bytes:
    return setting.translate(bytes.maketrans(b"=:\"'", b"    ")).split()[-1]
