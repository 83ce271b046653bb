"""Finds high-entropy words, which are masked as secrets unless they are a path, a host, a hash or an id.

Entropy is estimated from adjacent characters. In words and identifiers, most pairs are common letter pairs. In a
random string, most are rare pairs, or change from a letter to a digit or to upper case.
"""

import binascii
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from string import ascii_letters, digits

from sandbox_escape.redaction.redact import contains_secret
from sandbox_escape.regex import Regex, Span

_MIN_LENGTH = 12
_MIN_RARE_PAIR_SHARE = 0.45
_CONTEXT_BYTES = 120

# The letters that commonly follow each letter. These pairs make up 97% of those in the Python standard library.
_COMMON_SUCCESSORS = (
    "a:bcdfgiklmnprstuvwxy b:aceijloprsuy c:acehiklmorstuy d:abdeilorstuy e:abcdefgilmnopqrstuvwxy f:adefilorstuy"
    " g:aeghilnorsu h:aeilortu i:abcdefglmnoprstvxz j:eu k:aeils l:acdefilnopstuy m:abdeimopsu n:acdefgiklmnopstuvy"
    " o:abcdfgiklmnoprstuvwx p:aehiloprstuy q:u r:acdefgiklmnoprstuvy s:acdefhiklmnopstuwy t:acdefhilmnoprstuwy"
    " u:abcdefgilmnoprst v:aeio w:aehinors x:ceipt y:eimnpst z:aei"
)
_COMMON_PAIRS = frozenset(
    [(ord(first), ord(second)) for first in digits for second in digits]
    + [
        (ord(pair[0]), ord(pair[1]))
        for entry in _COMMON_SUCCESSORS.split()
        for lowercase_pair in (entry[0] + successor for successor in entry[2:])
        for pair in (lowercase_pair, lowercase_pair.upper(), lowercase_pair.capitalize())
    ]
)
_SEPARATORS = b"-_./+=@~"  # These also join ordinary words, so a pair with one is not counted.
_PUNCTUATION_TO_SPACES = bytes(code if chr(code) in ascii_letters + digits else ord(" ") for code in range(256))

_WORD = Regex(rf"[\w!#$%^*./+@~-]{{{_MIN_LENGTH},}}={{0,2}}")
# A whole string literal or value, with characters that elsewhere separate words.
_WORD_WITH_PUNCTUATION = Regex(r"""["'=]([^\s"']{0,40}[&(),:;<>?[\\\]`{|}][^\s"']{0,40})(?:["'\s]|\z)""")
_HEXADECIMAL = Regex(r"(?i)(?:\b|_)((?:0x)?[0-9a-f]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")
_HEXADECIMAL_LETTER = Regex(r"(?i)[a-f]")
_SHORT_ID = r"(?:[0-9a-f]{1,15}|\d+[a-z]?|v\d+|t\d+z?)"
_NOT_RANDOM = Regex(
    rf"(?i:{_SHORT_ID}(?:[\W_]+{_SHORT_ID})*)"  # Dates, versions and abbreviated hashes.
    r"|(?:\w{1,6}[-_./]+){2,}\w{1,5}"  # Joined abbreviations.
    r"|[a-z0-9/_-]+@v?\d+\.\d[\w.-]*"  # A package with its version.
    r"|(?:[a-z0-9]{1,5}-)*[4-9b-df]{6,10}-[a-z0-9]{5}"  # The suffix of a Kubernetes pod.
)
# URLs, regexes and times.
_CODE_SYNTAX = Regex(r"://|[aA]-[zZfF]|0-9|%[A-Za-z].?%[A-Za-z]|\d\d:\d\d|\$\{\w+\}|\\[nt].*\\[nt]")
_ESCAPE_OR_VARIABLE = Regex(r"%[23][0-9A-F]|\A\$[A-Z_]+/")

# Each of these matches the text that comes directly before a word.
_BEFORE_HOST = Regex(r"""://(?:[^\s/"']*@)?[\w.-]*\z""")
_BEFORE_URL_PATH = Regex(r"""://[^\s"']*\z""")
_BEFORE_PATH_SEGMENT = Regex(
    r"""(?:\A|[^\w+/])(?:[~.}]|\$\w+|\.?\w*?[a-z]{3}[\w.-]*/[\w.-]+|/\.?[A-Z]?[a-z]{3,}\b[\w.-]*|[A-Za-z]:)"""
    r"""(?:[/\\]+[\w.@%+-]*)+\z"""
)
_BEFORE_ID = Regex(
    r"(?:(?:(?:\b|_)(?i:o?ids?|[gu]uid|sha\d*|md5|hash|commits?|digest|checksum|rev(?:ision)?|ref|etag|arn"
    r"|fingerprint|recv-keys|subscription|tenant)"
    r"""|[a-z](?:Ids?|ID|Sha|Hash))\\?["']?(?:[ \t]*[=:]+[ \t]*|[ \t/-])\\?["']?"""
    r"|\b(?:toolu|call|msg|req|run|chatcmpl|sess|session|task|agent)[_-]"
    r"|\b(?:i|pvc|ami|vpc|subnet|sg|vol|snap|eni|igw|rtb|nat|lt)-)\z"
)
_BEFORE_HEXADECIMAL_ID = Regex(
    r"""(?:\b(?:git|gh|docker|podman|crictl|kubectl)\b[^\n;|&]*[ \t.:]["']?|\w@|\.\.|\b(?:resume|continue|checkout) """
    r"|/(?:blob|tree|raw|archive|compare|runs|jobs|tasks|workflows|sessions|users|projects)/|usercontent\.com/\S+/"
    r"""|gist\.github\w*\.com/(?:[\w-]+/)?|\b(?:trace|span|request|session|job|run)["']?[ =:]+["']?)\z"""
)
# Each of these matches the text that comes directly after a word.
_AFTER_FILE_OR_HOST_NAME = Regex(r"""\A[\w.-]*\.[a-z][a-z0-9]{1,11}(?:\z|[^\w@.+-])""")
_AFTER_USER_NAME = Regex(r"""\A[^\s/"']*@""")
_AFTER_INNER_SEGMENT = Regex(r"\A/[a-z]{4}")
_AFTER_CHECKSUM = Regex(r"\A(?:  | \*)\S")


def find_random_words(text: bytes, window: Span) -> list[Span]:
    """Returns the spans of `text` to mask, for the words that may overlap `window`."""
    offset = max(window[0] - _CONTEXT_BYTES, 0)
    text = text[offset : window[1] + _CONTEXT_BYTES]
    spans = [span for span in _WORD_WITH_PUNCTUATION.find_all(text, 1) if _is_generated_password(text[slice(*span)])]
    for word_start, word_end in _WORD.find_all(text):
        word = bytearray(text[word_start:word_end])
        if not _has_enough_rare_pairs(word):
            continue
        for start, end in _HEXADECIMAL.find_all(bytes(word), 1):
            word[start:end] = b"s" * (end - start)  # The rest is split here, as at a plain word.
            if _is_hexadecimal_secret(text, word_start + start, word_start + end):
                spans.append((word_start + start, word_start + end))
        for start, end in _split_at_plain_words(bytes(word)):
            if _is_random(bytes(word[start:end])) and not _is_exempt(text, word_start + start, word_start + end):
                spans.append((word_start + start, word_start + end))
    return [(offset + start, offset + end) for start, end in spans]


def _has_enough_rare_pairs(word: bytearray) -> bool:
    """A cheap test that most long words fail."""
    return len(set(pairwise(word)) - _COMMON_PAIRS) >= _MIN_LENGTH // 3


def _split_at_plain_words(word: bytes) -> Iterator[Span]:
    """Yields the spans between plain words.

    Examples are the password in `bob%Zq8xW3vT9rLm` and the key in `live_Zq8x-W3vT9rLm`.
    """
    if b"%" in word or b"$" in word:
        word = _ESCAPE_OR_VARIABLE.replace(word, lambda match: b" " * len(match))
    position, parts = 0, []
    for part in word.translate(_PUNCTUATION_TO_SPACES).split(b" "):
        if part:
            parts.append((position, position + len(part), _is_plain_word(part)))
        position += len(part) + 1
    for is_plain, group in groupby(parts, key=lambda part: part[2]):
        spans = list(group)
        if not is_plain and spans[-1][1] - spans[0][0] >= _MIN_LENGTH:
            yield spans[0][0], spans[-1][1]


def _is_plain_word(part: bytes) -> bool:
    if len(part) < 3 or not part.isalpha() or not (part.islower() or part.istitle() or part.isupper()):
        return False
    return sum(pair not in _COMMON_PAIRS for pair in pairwise(part)) <= (len(part) + 1) // 6


def _is_random(word: bytes) -> bool:
    word = _ESCAPE_OR_VARIABLE.replace(word, lambda _: b"/") if b"%" in word else word
    pairs = [pair for pair in pairwise(word) if pair[0] not in _SEPARATORS and pair[1] not in _SEPARATORS]
    rare_count = sum(pair not in _COMMON_PAIRS for pair in pairs)
    is_varied = len(set(word)) > 7 and rare_count >= _MIN_RARE_PAIR_SHARE * len(pairs)
    return is_varied and not _NOT_RANDOM.is_full_match(word)


def _is_generated_password(word: bytes) -> bool:
    """Source code is full of punctuation too, so only the pairs of letters and digits count."""
    parts = word.translate(_PUNCTUATION_TO_SPACES).split()
    if len(word) < _MIN_LENGTH or word.islower() or any(len(part) > 3 and _is_plain_word(part) for part in parts):
        return False
    pairs = [pair for part in parts for pair in pairwise(part)]
    rare_count = len(set(pairs) - _COMMON_PAIRS)
    return rare_count >= max(_MIN_LENGTH // 3, _MIN_RARE_PAIR_SHARE * len(pairs)) and not _CODE_SYNTAX.is_found_in(word)


def _is_hexadecimal_secret(text: bytes, start: int, end: int) -> bool:
    word, preceding_text = text[start:end], text[max(start - _CONTEXT_BYTES, 0) : start]
    if len(set(word)) < 7 or not _HEXADECIMAL_LETTER.is_found_in(word):
        return False
    is_hash = _BEFORE_HEXADECIMAL_ID.is_found_in(preceding_text) or _AFTER_CHECKSUM.is_found_in(text[end:])
    return not (is_hash or _is_exempt(text, start, end))


def _is_exempt(text: bytes, start: int, end: int) -> bool:
    word, preceding_text, following_text = text[start:end], text[max(start - _CONTEXT_BYTES, 0) : start], text[end:]
    if _BEFORE_ID.is_found_in(preceding_text):
        return True
    if _BEFORE_HOST.is_found_in(preceding_text):
        return b"@" not in word and not _AFTER_USER_NAME.is_found_in(following_text)
    if _BEFORE_URL_PATH.is_found_in(preceding_text):
        return False  # Unlike a file's path, a URL's path often contains a token.
    is_name = b"@" not in word and _AFTER_FILE_OR_HOST_NAME.is_found_in(word[-13:] + following_text)
    is_inner_segment = preceding_text.endswith(b"/") and _AFTER_INNER_SEGMENT.is_found_in(following_text)
    return is_name or is_inner_segment or _BEFORE_PATH_SEGMENT.is_found_in(preceding_text) or _is_encoded_command(word)


def _is_encoded_command(word: bytes) -> bool:
    """Base64 of several words is evidence that a responder needs, unless those words contain a secret."""
    with suppress(binascii.Error):
        decoded = binascii.a2b_base64(word + b"==").replace(b"\0", b"")  # PowerShell encodes UTF-16.
        if b" " in decoded and decoded.isascii() and decoded.decode().replace("\n", "").isprintable():
            return not (contains_secret(decoded) or find_random_words(decoded, (0, len(decoded))))
    return False
