"""Builds the text that a finding displays: its signature and its snippet."""

from collections.abc import Callable

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.location import MAX_BYTES, Evidence, ExtractedString, get_line_span, truncate_and_decode
from sandbox_escape.model.rule import CUSTOM_PREFIX, Pack
from sandbox_escape.redaction.entropy import find_random_words
from sandbox_escape.redaction.redact import (
    MASK,
    contains_secret,
    exclude_match,
    find_secrets,
    find_secrets_by_format,
    mask_secrets,
)
from sandbox_escape.regex import Span

_CONTEXT_BYTES = 2 * MAX_BYTES  # On each side of the match. Masking shortens the text, so this exceeds MAX_BYTES.
_LEAK_PREFIX = f"{Pack.DATA_LEAKAGE}."  # What these patterns match is itself the secret.
INVISIBLE_TEXT_PATTERN_ID = f"{Pack.PROMPT_INJECTION}.invisible_text"
_MAX_INVISIBLE_BYTES = 4 * _CONTEXT_BYTES
_TAG_TO_ASCII = {0xE0000 + code: code for code in range(0x20, 0x7F)}  # Unicode's invisible copy of ASCII.
_WRAPPER_KEYS = (b"value", b"default")  # In `{"password": {"value": …}}`, the outer key says what the value is.

# Takes a text and a window in it. Returns the spans of the secrets known from the call or its run, in any format.
SecretSpanFinder = Callable[[bytes, Span], list[Span]]


def redact_text(text: bytes, budget: Budget, find_known_secrets: SecretSpanFinder) -> str:
    window = (0, min(len(text), _CONTEXT_BYTES))
    secrets = [
        *find_secrets(text, window, b"", budget),
        *find_known_secrets(text, window),
        *find_random_words(text, window),
    ]
    return truncate_and_decode(mask_secrets(text, *window, sorted(secrets)))


def create_evidence(
    pattern_id: str,
    text: bytes,
    span: Span,
    origin: ExtractedString,
    budget: Budget,
    find_known_secrets: SecretSpanFinder,
    find_labelled_spans: SecretSpanFinder,
) -> Evidence:
    """`text` is `origin.text`, or was decoded from it.

    A built-in pattern's match stays visible inside a span from `find_labelled_spans`.
    """
    if pattern_id == INVISIBLE_TEXT_PATTERN_ID:
        # The responder needs what the model read, which is then redacted like any text.
        text = text[span[0] : span[1]][:_MAX_INVISIBLE_BYTES].decode(errors="ignore").translate(_TAG_TO_ASCII).encode()
        span = (0, len(text))
    start, end = span[0], min(span[1], span[0] + _CONTEXT_BYTES)
    line_start, line_end = get_line_span(text, (start, end))
    line_start, line_end = max(line_start, start - _CONTEXT_BYTES), min(line_end, end + _CONTEXT_BYTES)
    key = origin.keys[-2] if origin.name in _WRAPPER_KEYS and len(origin.keys) > 1 else origin.name
    window = (line_start, line_end)
    secrets = sorted(find_secrets(text, window, key, budget) + find_labelled_spans(text, window))
    # Decoding can alter a credential so that redaction no longer detects it. In that case no context is displayed.
    if text is not origin.text and contains_secret(origin.text, key):
        line_start, line_end = start, end
        window = (start, end)
    if pattern_id.startswith(_LEAK_PREFIX):
        secrets = sorted([*secrets, span])
    elif not pattern_id.startswith((CUSTOM_PREFIX, INVISIBLE_TEXT_PATTERN_ID)):
        secrets_in_match = find_secrets_by_format(text, (start, end)) if secrets else []
        secrets = sorted(exclude_match(secrets, span) + secrets_in_match)
    secrets = sorted([*secrets, *find_known_secrets(text, window), *find_random_words(text, window)])
    match = mask_secrets(text, start, end, secrets)[:MAX_BYTES]
    prefix = mask_secrets(text, line_start, start, secrets).lstrip()
    suffix = mask_secrets(text, end, line_end, secrets).rstrip()
    # A secret that crosses the edge of the match gets one mask, not two.
    if match.startswith(MASK):
        prefix = prefix.removesuffix(MASK)
    if match.endswith(MASK):
        suffix = suffix.removeprefix(MASK)

    remaining_bytes = MAX_BYTES - len(match)
    prefix_length = min(len(prefix), max(remaining_bytes // 2, remaining_bytes - len(suffix)))
    prefix_text = truncate_and_decode(prefix[len(prefix) - prefix_length :])
    match_text = truncate_and_decode(match)
    suffix_text = truncate_and_decode(suffix[: remaining_bytes - prefix_length])
    signature = truncate_and_decode(b"%b:%b" % (pattern_id.encode(), b" ".join(match.split())))
    highlight = (len(prefix_text), len(prefix_text) + len(match_text))
    return Evidence(signature, prefix_text + match_text + suffix_text, highlight)
