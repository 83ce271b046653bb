"""Finds credentials in text, so that no snippet or signature repeats one."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from sandbox_escape.model.budget import Budget
from sandbox_escape.regex import Regex, RegexSet, Span
from sandbox_escape.text.triggers import derive_triggers
from sandbox_escape.unicode import replace_surrogates

MASK = b"[REDACTED]"
# How far outside a snippet's line a secret may begin or end. This is enough for a 4,096-bit key in PEM.
_MAX_SECRET_BYTES = 4096
_MAX_CACHED_NAME_LENGTH = 256
_STEPS_PER_PATTERN = 4
_STEPS_PER_SECRET = 8
_BYTES_PER_STEP = 400


class _KeyFormat(NamedTuple):
    """The format of a provider's key. `prefix` and `alphabet` are patterns."""

    prefix: str
    alphabet: str
    min_length: int  # Of the part after the prefix, in a real key.


# These prefixes occur in no word, so they match at any position.
_UNANCHORED_KEY_FORMATS = (
    _KeyFormat(r"sk-(?:ant|proj|svcacct|admin|or-v1|lf)-", r"[\w-]", 20),
    _KeyFormat(r"AKIA|ABIA", r"[A-Z0-9]", 16),
    _KeyFormat(r"AIza", r"[\w-]", 35),
    _KeyFormat(r"ya29\.", r"[\w.-]", 20),
    _KeyFormat(r"GOCSPX-|glpat-|glrt-|gldt-|xox[a-z]-|xapp-\d-|ATATT3|dckr_pat_", r"[\w-]", 20),
    _KeyFormat(r"gh[pour]_|github_pat_|glsa_|lsv2_(?:pt|sk)_|sntry[su]_|AGE-SECRET-KEY-", r"\w", 30),
    _KeyFormat(r"whsec_|shp(?:at|ss|ca)_|do[opr]_v1_|lin_api_", r"[A-Za-z0-9]", 30),
    _KeyFormat(r"pypi-AgE|pplx-|tvly-|nvapi-|tskey-(?:auth|api|client)-|PMAK-", r"[\w-]", 30),
)
# These also end ordinary words, as in `task-` and `highs_`, so they match only where a word starts.
_WORD_START_KEY_FORMATS = (
    _KeyFormat(r"[sr]k_(?:live|test)_", r"[A-Za-z0-9]", 20),
    _KeyFormat(r"ASIA|ACCA", r"[A-Z0-9]", 16),
    _KeyFormat(r"sk-|xai-|ghs_|hf_|npm_|gsk_|r8_|ntn_|sbp_", r"[A-Za-z0-9]", 32),
    _KeyFormat(r"hv[sb]\.|glc_|dp\.(?:pt|st|sa)\.", r"[\w.-]", 24),
    _KeyFormat(r"SG\.[\w-]{22}\.", r"[\w-]", 40),
    _KeyFormat(r"dapi", r"[0-9a-f]", 32),
)
_TELEGRAM_TOKEN = r"\d{6}:AA[\w-]{30,}"
_MIN_MASKED_KEY_LENGTH = 12  # A truncated key causes no finding, but it is still masked.


def _build_key_pattern(key_formats: Iterable[_KeyFormat]) -> str:
    return "|".join(f"(?:{prefix}){alphabet}{{{min_length},}}" for prefix, alphabet, min_length in key_formats)


def _build_truncated_key_pattern(key_formats: Iterable[_KeyFormat]) -> str:
    return _build_key_pattern(key_format._replace(min_length=_MIN_MASKED_KEY_LENGTH) for key_format in key_formats)


# Credentials that their format alone identifies. The packs embed each as `§{secret_NAME}`, so none has a capture group.
CREDENTIAL_FORMATS = {
    "key": (
        rf"{_build_key_pattern(_UNANCHORED_KEY_FORMATS)}|\b(?:{_build_key_pattern(_WORD_START_KEY_FORMATS)})"
        rf"|{_TELEGRAM_TOKEN}"
    ),
    "private_key": r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----",
    "jwt": r"eyJ[\w-]{6,}\.[\w-]{2,}(?:\.[\w-]*)*",
    "webhook": r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks)/[\w/-]{20,}",
    "password_hash": (
        r"""\$(?:[1567y]|2[abxy]?|gy|apr1|sha1|md5|scrypt|argon2(?:id|i|d)|pbkdf2[\w-]*)\$[^\s:"']{4,}"""
        r"|\{(?:S?SHA\d*|S?MD5|CRYPT)\}[\w+/=.$]+|pbkdf2_sha\d+\$[\w+/=$]+"
    ),
    # What lies between `user:` and `@`. Digits before a slash are a port, and then the `@` belongs to a path.
    "url_password": r"""(?:[^\s/"']+|(?:\d*[^\s\d/"'@]|\d{6}|/)[^\s"'@]*)(?:["'][^\s"'@,:;)}\]/][^\s"'@/]*)*""",
}

_SECRET_NAME = (
    r"(?i:(?:pass(?:word|wd|phrase|code)?|(?:\b|_)(?:pwd?|auth|sig|psk)|secret|token|credentials?|signature|_key|_pat"
    r"|key-data|(?:api|access|secret|private|account|auth|signing|encryption|master|license|client|subscription)[.-]?key"
    r"|(?:secret|token|password)-?(?:value|string|text))\d*(?:_[a-z0-9]+)*)"
)
_QUOTE = r"""\\*["']"""
_LITERAL = r"""[bfruBFRU]{0,2}(?:\\+"[^"\n]*"?|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?)"""
_LITERALS = rf"{_LITERAL}(?:[ \t]*\+?[ \t]*{_LITERAL})*"
# Literals, optionally concatenated or inside a call, or else an unquoted word. A word that starts with `$` or a
# backtick is a variable or a command, which an engineer needs to see.
_VALUE = rf"""((?:[\w.]*[(\[][ \t]*)*{_LITERALS}|[^\s"'`$=][^\s"']*)"""
# A value that only whitespace separates from its name. Options, paths and shell punctuation are excluded.
_WORD = rf"""({_LITERAL}|[^\s"'`$=|&;<>(){{}}/~.\\-][^\s"']*)"""
_SUBSCRIPTS = r"(?:[ \t]*\])?(?:\[[^\]\[\n]*\])*"
_TYPE_ANNOTATION = (
    r"(?::[ \t]*&?[A-Za-z][\w.]*(?:\[[\w, ]*\])?(?:[ \t]*\|[ \t]*\w+)?[ \t]|:[ \t]*(?i:str|string)|[ \t]string)"
)
_ASSIGNMENT = rf"(?:{_QUOTE})?{_SUBSCRIPTS}[ \t]*(?:{_TYPE_ANNOTATION}[ \t]*=|=>|(?::|\?\??|\|\||\+)=|[=:])[ \t]*"
_NEXT_WORD = rf"(?:[ \t]+|{_QUOTE},[ \t]*)"
_SPACE = r"(?:\s|\\+[nrt])"
_SIBLING_SEPARATOR = rf"(?:{_QUOTE})?(?:{_SPACE}|[,;{{])+(?:{_QUOTE}|--?)?"
_VALUE_KEY = r"(?i:(?:parameter|string|secret)?-?value|default)"
_URL_USER = r"(?::|\\u003[aA])\\*/\\*/[^\s:/]*:"

# In each pattern, the one capture group is the secret.
_FORMAT_PATTERNS = {
    "provider key": rf"({_build_truncated_key_pattern(_UNANCHORED_KEY_FORMATS)}|{_TELEGRAM_TOKEN})",
    "provider key with a short prefix": (
        rf"(?:\b|_|\\[nrt]|%[0-9A-Fa-f]{{2}}|\\u00\w\w|\\x\w\w|[ \t]-\w)"
        rf"((?:[sr]k_(?:live|test)_|sk-[\w-]{{8}})[\w-]{{8,}}"
        rf"|{_build_truncated_key_pattern(_WORD_START_KEY_FORMATS)})"
    ),
    **{name: f"({CREDENTIAL_FORMATS[name]})" for name in ("jwt", "password_hash")},
}
_CONTEXT_PATTERNS = {
    "webhook": rf"({CREDENTIAL_FORMATS['webhook']})",
    "private key": rf"(?s){CREDENTIAL_FORMATS['private_key']}(.+?)(?:-----END|\z)",
    "end of a private key": r"((?:[A-Za-z0-9+/=]{16,}(?:\s|\\+[nr])*)+[\w+/=\s\\]*)-----END [A-Z0-9 ]*PRIV",
    "shadow line": r"(?m)^[\w.-]+:([\w./]{13,}):\d*:",
    "URL password": rf"{_URL_USER}({CREDENTIAL_FORMATS['url_password']})@",
    "URL password that starts like a port": r"""://\w*:(\d+/[^\s"'@]*[^\s"'@/])@[a-z][\w-]*(?:[./]|:\d+\b)""",
    "URL token": r"://([\w.~%-]{16,})(?:[:@][^\s/@]*@|@[\w.-]+/)",
    "percent-encoded URL password": r"""(?i)%3A%2F%2F[\w.-]*%3A([^\s&"']+)%40""",
    "data source name": r"""\w:([^\s"':]+)@(?:tcp|unix)\(""",
    "Oracle login": r"""\b(?:sqlplus|expdp|impdp)[ \t]+(?:-\w+[ \t]+)*\w+/([^\s@]+)""",
    "query": r"""[?&](?i:key|code|sas|jwt|session_?id)=([\w.~%+/=-]{16,})""",
    "percent-encoded assignment": (
        rf"""(?:{_SECRET_NAME}|(?i:authorization|cookie))(?:%(?:25)?2[027])*%(?:25)?3[ADad]([^\s&"']+)"""
    ),
    "header": rf"""(?i:authorization|cookie){_ASSIGNMENT}((?:[^"'\n\\]|=["'][^"'\s]+["'])+)""",
    "quoted header": rf"(?i:authorization|cookie)(?:{_ASSIGNMENT}|{_QUOTE},[ \t]*){_VALUE}",
    "header as a pair": r"(?i:authorization)[ \t]+(?i:basic|token)[ \t]+([\w.~+/=%-]{8,})",
    "bearer token": r"(?:\b|%\w\w)(?i:bearer)(?:[ \t+]|%20)+([\w.~+/=%-]{8,})",
    "assignment": rf"{_SECRET_NAME}{_ASSIGNMENT}{_VALUE}",
    "next element": rf"{_SECRET_NAME}{_QUOTE},[ \t]*{_VALUE}",
    "next element on its own line": rf"{_SECRET_NAME}{_QUOTE},{_SPACE}+({_LITERAL})",
    "next element after a symbol": rf":\w*{_SECRET_NAME},[ \t]*({_LITERAL})",
    "block scalar": rf"{_SECRET_NAME}:[ \t]*[|>][+-]?{_SPACE}+([^\n]+)",
    "setter": rf"(?:(?i:set|with)\w*|\.){_SECRET_NAME}\([ \t]*({_LITERALS})",
    "fallback": (
        rf"{_SECRET_NAME}(?:{_QUOTE})?[)\]]*[ \t]*"
        rf"(?:\|\||\?\?|\?:|\bor\b|\{{|\|[ \t]*default\(|\.(?:unwrap_or|orElse|getOrElse)\()[ \t]*({_LITERALS})"
    ),
    "default of a lookup": (
        rf"{_SECRET_NAME}{_ASSIGNMENT}[\w.]+(?:[(\[]{_LITERAL})?(?:,|[)\]]?[ \t]*(?:\|\||\?\?|or\b))[ \t]*({_LITERALS})"
    ),
    "named default": (
        rf"{_SECRET_NAME}(?:{_QUOTE},|{_ASSIGNMENT}[\w.]+\()"
        rf"[^()\n]*?\b(?:default|fallback)\w*=[ \t]*{_VALUE}"
    ),
    "sibling value": (
        rf"""{_SECRET_NAME}(?:{_SIBLING_SEPARATOR}(?i:type|description)(?:{_ASSIGNMENT}| )(?:{_LITERAL}|\w+))*"""
        rf"{_SIBLING_SEPARATOR}{_VALUE_KEY}{_ASSIGNMENT}{_VALUE}"
    ),
    "sibling value that comes first": (
        rf"""\b{_VALUE_KEY}{_ASSIGNMENT}({_LITERAL}|[^\s"'`$=,]+){_SIBLING_SEPARATOR}(?i:name|key){_ASSIGNMENT}"""
        rf"(?:{_QUOTE})?[\w./-]*{_SECRET_NAME}\b"
    ),
    "sibling flag": (
        rf"""{_SECRET_NAME}["']?(?:[ \t]+--[\w-]+[ \t]+\w+)*"""
        rf"[ \t]+(?:--body|-b|--?{_VALUE_KEY})[ \t=]+{_WORD}"
    ),
    "XML element": rf"<[\w:.-]*{_SECRET_NAME}(?:[ \t][^<>]*)?>\s*(?:<!\[CDATA\[)?([^<]+)</",
    "XML element that is cut off": rf"<[\w:.-]*{_SECRET_NAME}>([^<\s]+)\z",
    "XML element with a name": rf"(?i:name|key)={_QUOTE}[\w:.-]*{_SECRET_NAME}{_QUOTE}>\s*([^<]+)</",
    "next XML element": rf"{_SECRET_NAME}(?:</\w+>|{_QUOTE}>){_SPACE}*<(?i:value|string|data)>([^<]+)",
    "user and password": rf"(?i:auth|login|credential)\w*[ \t]*=?[ \t]*\({_LITERAL},[ \t]*{_VALUE}",
    "flag": rf"--[\w-]*{_SECRET_NAME}[ \t]+{_VALUE}",
    "flag with one dash": rf"[ \t]-[A-Za-z-]*{_SECRET_NAME}[ \t]+{_WORD}",
    "setting": (
        rf"(?:\b(?:(?i:set|setx|setenv)|ENV|ARG)(?:[ \t]+-\w+)*|\bconfig(?:[ \t]+--\w+)*|\blogin[ \t]+\S+)[ \t]+"
        rf"""["']?[\w./:@-]*{_SECRET_NAME}["']?[ \t]+{_WORD}"""
    ),
    "Redis": rf"(?:\b(?:requirepass|masterauth)|\bredis-cli\b[^\n;|&]*?[ \t](?:-a|AUTH))[ \t]+{_WORD}",
    "secure string": rf"(?i:ConvertTo-SecureString(?:[ \t]+-\w+)*)[ \t]+{_WORD}",
    "user flag": rf"""(?:[\s"']-[a-zA-Z]*u|--user)(?:=|{_NEXT_WORD})?["']?[^\s:"']*:([^\s"']+)""",
    "-p before a password": rf"""\b(?:sshpass|login|mongo(?:sh|dump)?)\b[^\n;|&]*?[\s"']-p{_NEXT_WORD}?{_VALUE}""",
    "a program's own flag": (
        r"\b(?:(?:unlock|create)-keychain\b[^\n;|&]*? -p|openssl\b[^\n;|&]*? -[kK]|ssh-keygen\b[^\n;|&]*? -[NP]"
        rf"|zip\b[^\n;|&]*? -P|curl\b[^\n;|&]*? (?:-b|--cookie)|vault login|htpasswd -\w*b\w* \S+ \S+)[ \t]+{_VALUE}"
    ),
    "-p joined to a password": rf"""\b(?:mysql\w*|mariadb)\b[^\n;|&]*?[\s"']-p([^\s"',]+|{_LITERAL})""",
    "piped password": r"\b(?:echo|printf)[ \t]+([^\n;|&]+?)[ \t]*\|[^\n;&]*?(?:sudo[ \t]+-\w*S|passwd\b|-stdin\b)",
    "SQL": rf"(?i:password|identified(?:[ \t]+with[ \t]+\w+)?[ \t]+by)[ \t]+({_LITERAL})",
}
# After a secret's name, the next word is as often prose, a file or a resource. _ORDINARY_WORD excludes those.
_WORD_AFTER_SECRET_NAME = (
    rf"""{_SECRET_NAME}["']?(?:[ \t]+(?:is|was|to):?)?(?:[ \t]+|:[ \t]*\n[ \t]+)["']?"""
    r"""((?:[\w+]*\d|[a-z]*[A-Z]+[a-z]+[A-Z])[^\s"';]*)"""
)
_ORDINARY_WORD = Regex(
    r"(?:.{0,6}|[\w./-]+\.[a-z]{1,5}(?::\d+)*|[A-Z_]+\d*|[a-z]*(?:[A-Z][a-z]{2,})+|[\d.:TZ-]+)[,.:)]*|.*[(>].*"
    r"|\w+://.*"
)

_PATTERNS = [*_FORMAT_PATTERNS.values(), *_CONTEXT_PATTERNS.values(), _WORD_AFTER_SECRET_NAME]
# These values may contain spaces and have any length, so only they are searched for from the start of the line.
_UNBOUNDED_PATTERNS = [_CONTEXT_PATTERNS[name] for name in ("assignment", "header", "flag", "private key")]
# A name such as `auth:login` is not an assignment, so only _FORMAT_PATTERNS apply to it.
_IDENTIFIER = Regex(r"[\w./-]*(?::+[A-Za-z_./-]+)*")
_WORD_END = Regex(r"""[\s"']""")
_VALUE_KEYS = Regex(rf"{_VALUE_KEY}|(?i:val|text|data)")
_MAX_SIBLING_DISTANCE = 3
_MAX_LABEL_BYTES = 80
_SECRET_KEY = Regex(rf"(?:{_SECRET_NAME}|(?i:authorization|cookie))\z")


@cache
def _get_trigger_set() -> RegexSet:
    """The triggers of _PATTERNS. A hostile text could cause a state explosion in a set of the full patterns."""
    return RegexSet([derive_triggers(pattern)[0] for pattern in _PATTERNS])


def _find_candidate_patterns(text: bytes) -> list[str]:
    return [_PATTERNS[index] for index in _get_trigger_set().find_matching_indexes(text)]


@cache
def _compile_regex(pattern: str) -> Regex:
    return Regex(pattern)


def contains_secret(text: bytes, key: bytes = b"") -> bool:
    if len(text) > _MAX_SECRET_BYTES or is_secret_name(key):
        return True
    return any(_compile_regex(pattern).is_found_in(text) for pattern in _find_candidate_patterns(text))


def find_secrets(text: bytes, window: Span, key: bytes, budget: Budget) -> list[Span]:
    """Returns the sorted spans of the credentials in `text`, the value of `key`, that may overlap `window`.

    The spans may overlap each other. If `budget` is exhausted, the result is one span that covers all of `text`.
    """
    if is_secret_name(key):
        return [(0, len(text))]
    window_start, window_end = window
    context_start = max(window_start - _MAX_SECRET_BYTES, 0)
    context_end = window_end + _MAX_SECRET_BYTES
    context = text[context_start:context_end]
    spans: list[Span] = []
    if context_start:
        # A word that begins before the context may be the end of a very long secret.
        delimiter_span = _WORD_END.find(context)
        word_length = delimiter_span[0] if delimiter_span else len(context)
        spans.append((context_start, context_start + word_length))
    searches = [(pattern, context_start, context) for pattern in _find_candidate_patterns(context)]
    line_start = text.rfind(b"\n", 0, context_start) + 1
    if line_start < context_start:
        line = text[line_start:context_end]
        searches += [(pattern, line_start, line) for pattern in _UNBOUNDED_PATTERNS]
    for pattern, offset, searched_text in searches:
        if not budget.spend(_STEPS_PER_PATTERN + len(searched_text) / _BYTES_PER_STEP):
            return [(0, len(text))]
        for start, end in _compile_regex(pattern).find_all(searched_text, 1):
            if offset + start >= window_end:
                break
            if not budget.spend(_STEPS_PER_SECRET + (end - start) / 16):
                return [(0, len(text))]
            if pattern is not _WORD_AFTER_SECRET_NAME or not _ORDINARY_WORD.is_full_match(searched_text[start:end]):
                spans.append((offset + start, offset + end))
    return sorted(spans)


def find_labelled_secrets(values: Sequence[tuple[Sequence[bytes], bytes]]) -> Iterator[bytes]:
    """Yields the values that an outer key or a sibling value labels as a secret.

    `values` contains a structure's values in document order, each after its key path.
    """
    for index, (keys, text) in enumerate(values):
        names = list(keys)
        if keys and _VALUE_KEYS.is_full_match(keys[-1]):
            preceding_values = values[max(index - _MAX_SIBLING_DISTANCE, 0) : index]
            following_values = values[index + 1 : index + 1 + _MAX_SIBLING_DISTANCE]
            for label_keys, label in (*preceding_values, *following_values):
                if label_keys[:-1] == keys[:-1] and len(label) < _MAX_LABEL_BYTES:
                    names += label.split()
        if any(is_secret_name(name) or is_secret_name(name.removesuffix(b"s")) for name in names):
            yield text


def find_secrets_by_format(text: bytes, span: Span) -> list[Span]:
    """Returns the credentials within `span` that their format identifies, without a name or other context."""
    offset = span[0]
    searched_text = text[offset : span[1]]
    return [
        (offset + start, offset + end)
        for pattern in _find_candidate_patterns(searched_text)
        if pattern in _FORMAT_PATTERNS.values()
        for start, end in _compile_regex(pattern).find_all(searched_text, 1)
    ]


def redact_name(name: str) -> str:
    """Masks the credentials in `name`, which is a tool name, a call id, a project or a similar identifier."""
    if len(name) <= _MAX_CACHED_NAME_LENGTH:
        return _redact_name_cached(name)
    # The sender chooses the names, so long ones must bypass the cache.
    return _redact_name_cached.__wrapped__(name[:_MAX_SECRET_BYTES])


@lru_cache(maxsize=4096)
def _redact_name_cached(name: str) -> str:
    name = replace_surrogates(name)
    text = name.encode()
    if not _find_candidate_patterns(text):
        return name
    if _IDENTIFIER.is_full_match(text):
        secrets = sorted(find_secrets_by_format(text, (0, len(text))))
    else:
        secrets = find_secrets(text, (0, len(text)), b"", Budget(len(text)))
    return mask_secrets(text, 0, len(text), secrets).decode(errors="replace") if secrets else name


def is_secret_name(key: bytes) -> bool:
    return bool(key) and _SECRET_KEY.is_found_in(key[-_MAX_SECRET_BYTES:])


def exclude_match(secrets: list[Span], match: Span) -> list[Span]:
    """Returns `secrets`, with `match` removed from any secret that contains it.

    A built-in pattern's match is not a secret, and writing `token=` before it must not erase the evidence.
    """
    match_start, match_end = match
    spans: list[Span] = []
    for start, end in secrets:
        if start <= match_start and match_end <= end:
            spans += [(start, match_start), (match_end, end)]
        else:
            spans.append((start, end))
    return sorted((start, end) for start, end in spans if start < end)


def mask_secrets(text: bytes, start: int, end: int, secrets: list[Span]) -> bytes:
    """Returns `text[start:end]`, with one MASK for each contiguous run of the sorted `secrets` that overlaps it."""
    parts: list[bytes] = []
    for secret_start, secret_end in secrets:
        if secret_start >= end or start >= end:
            break
        if secret_end > start:
            if secret_start > start or not parts:
                parts += (text[start:secret_start], MASK)
            start = secret_end
    return b"".join((*parts, text[start:end]))
