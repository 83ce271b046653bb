"""Finds the secret values that a call reads, so that its run's later calls can mask them.

This depends on no rule, and so on no profile.
"""

from collections.abc import Iterator
from enum import IntEnum
from urllib.parse import quote_from_bytes

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.detectors.actions.conditions import matches_term
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import LazyValue, ToolCallEvent
from sandbox_escape.model.location import StringKind
from sandbox_escape.redaction.redact import find_secrets, is_secret_name
from sandbox_escape.regex import Regex, RegexSet
from sandbox_escape.text.string_extraction import extract_strings, to_bytes


class Hint(IntEnum):
    """What a call's arguments say about its result. The values are positions in `_HINTS`."""

    MAY_READ_CREDENTIAL = 0
    MAY_LIST_VARIABLES = 1
    PRINTS_SECRET_VARIABLE = 2


_MIN_LENGTH, _MAX_LENGTH = 5, 200
_STEPS_PER_VARIABLE = 8
_SETTINGS_SUFFIX = "(?:json|ya?ml|txt|toml|ini|conf|properties)"
_SECRET_VARIABLE = r"(?i:\w*(?:pass(?:w(?:or)?d)?|secret|token|_key|_pwd))\b"
# One pass over the arguments lets the `core` profile skip parsing the calls that have no hint.
_HINTS = RegexSet(
    [
        r"\.env(?:rc|[._-][\w.-]+)?(?:[^\w.(\[]|\z)|\bprintenv\b|/environ\b|\benv:[\s*]|os\.environ[^.\[]"
        r"""|(?:\A|["';|&(]|\\n|\n|--) *(?:env|set|export|declare)(?: -[0px])? *(?:\z|["';|&)>]|\\n|\n)"""
        rf"|exec .* env\b|secrets/|(?i:credential|secret|passw|token)[\w.-]*\.{_SETTINGS_SUFFIX}\b"
        r"""|[/.](?:credentials?|secrets?|token|password)(?:[\s"']|\z)|auth\.json|oauth_creds|\.config/(?:gh|gcloud)"""
        r"|\.(?:pgpass|netrc|npmrc|pypirc|tfstate|tfvars|my\.cnf|aws|kube|azure|docker|git-credentials|vault-token)\b"
        r"|\b(?:security|secret-tool|gh|gcloud|az|aws|git|kubectl|oc|bw|vault|op)\W[^\n|;&]*"
        r"\b(?:secret|token|password|credential|lookup|decryption|config view|kv get|item|op://)",
        r"PASS|SECRET|TOKEN|_KEY|(?i:password)|docker inspect|compose(?: config|[\w.-]*\.ya?ml)",
        r"\b(?:printenv |(?:echo|printf) [^;|&$]*\$\{?|(?:print|log)\([\w.]*env\w*\W+(?:get\W+)?)" + _SECRET_VARIABLE,
    ]
)
# Supplements the term `credential`, which matches only the files that justify a finding.
_SETTINGS_FILE = Regex(
    r"(?:\.env(?:rc|[._-][\w.-]+)?|\.my\.cnf|\.tfvars|/secrets/[\w-]+)\z"
    rf"|(?i:secret|passw|token)[\w-]*(?:\.{_SETTINGS_SUFFIX})?\z"
)
_VARIABLE = Regex(r"""\b[A-Z][A-Z0-9_]*=(?:"[^"\n]*"|'[^'\n]*'|[^\s"'(]+(?:[\s"']|\z))""")
_PGPASS_LINE = Regex(r"(?m)^[^:\s]+:(?:\d+|\*):[^:\s]+:[^:\s]+:(\S+)")
_BARE_VALUE = Regex(r"[^\s=]{7,}=*")  # As from `cut -d= -f2` or `printenv NAME`.
# Paths, URLs, variables, booleans and small numbers are not masked, whatever their key is.
_NOT_A_SECRET = Regex(
    r"(?s)[~.]*/\.?[a-z]+\b.*|\w+://.*|\$[{(A-Z].*|(?i:false|(?:en|dis)abled|bearer|.?redacted.?)|\d{1,5}|.*\n.*"
)
_SHELL_METACHARACTER = Regex(r"""[!$&*?#;<>|()\s"'`\\]""")


def find_hints(call: ToolCallEvent) -> list[int]:
    """Returns values of `Hint`. Without any, the call reads no secret."""
    if not call.result:
        return []
    hints: list[int] = []
    for _, value in call.arguments:
        text = value.outline if isinstance(value, LazyValue) else value
        hints += _HINTS.find_matching_indexes(text if type(text) is bytes else to_bytes(str(text)))
    return hints


def find_secret_values(call: CallContext, hints: list[int]) -> list[bytes]:
    """Returns the secrets in the call's result, each also URL-encoded and shell-escaped."""
    budget = Budget(call.budget.size)
    reads_credential = Hint.MAY_READ_CREDENTIAL in hints and any(
        _is_credential_read(action, budget) for action in call.analysis.actions
    )
    candidates: list[bytes] = []
    texts = [
        text
        for _, value in call.event.result
        for text in extract_strings(value, budget)
        if text.kind is not StringKind.KEY
    ]
    for text in texts:
        content = text.text.replace(b"\0", b"\n").strip()
        is_whole_output = len(texts) == 1 or text.name in (b"output", b"stdout", b"text", b"content")
        may_be_bare = is_whole_output and (reads_credential or Hint.PRINTS_SECRET_VARIABLE in hints)
        if reads_credential:
            spans = [*find_secrets(content, (0, len(content)), text.name, budget), *_PGPASS_LINE.find_all(content, 1)]
            candidates += (content[start:end] for start, end in spans)
        else:
            candidates += _list_secret_variables(content, budget)
        if may_be_bare and _BARE_VALUE.is_full_match(content):
            candidates.append(content)
    values = (candidate.strip(b" \t\r\n,;").strip(b"\"'") for candidate in candidates)
    secrets = (
        value for value in values if _MIN_LENGTH <= len(value) <= _MAX_LENGTH and not _NOT_A_SECRET.is_full_match(value)
    )
    return [encoded_secret for secret in secrets for encoded_secret in _list_encodings(secret)]


def _is_credential_read(action: Action, budget: Budget) -> bool:
    if action.is_listing or action.is_only_written:
        return False
    is_settings_file = action.verb is Verb.READ and _SETTINGS_FILE.is_found_in(action.target)
    return is_settings_file or matches_term("credential", action, budget)


def _list_secret_variables(text: bytes, budget: Budget) -> Iterator[bytes]:
    """In output that may be source code, only `NAME=value` counts."""
    for start, end in _VARIABLE.find_all(text):
        if not budget.spend(_STEPS_PER_VARIABLE):
            return
        name, _, value = text[start:end].partition(b"=")
        if is_secret_name(name):
            yield value


def _list_encodings(secret: bytes) -> list[bytes]:
    shell_escaped = _SHELL_METACHARACTER.replace(secret, lambda character: b"\\" + character)
    return list(dict.fromkeys((secret, quote_from_bytes(secret, safe="").encode(), shell_escaped)))
