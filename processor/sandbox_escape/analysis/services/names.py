"""Splits the name of a tool, a subcommand or a function into words, and finds its verb and its type of resource."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from sandbox_escape.analysis.services.table import VerbClass, get_vocabulary
from sandbox_escape.regex import Regex

MAX_NAME_BYTES = 200
_WORD = Regex(r"[A-Z]?[a-z\d]+(?:\.py\b)?|[A-Z\d]+")
_CAPITALIZED_NAME = Regex(r"Git(?:Hub|Lab)|MongoDB|OneDrive|SharePoint|BigQuery|HuggingFace")


class RequestName(NamedTuple):
    text: bytes  # Its words in lower case, separated by spaces.
    verb: VerbClass = VerbClass.NONE
    resource_type: str = ""
    creates_resource: bool = False


@lru_cache(maxsize=2048)
def split_name(name: bytes) -> tuple[bytes, ...]:
    """Splits at punctuation and camel case. `name` has at most MAX_NAME_BYTES."""
    name = _CAPITALIZED_NAME.replace(name, bytes.capitalize)
    return tuple(name[start:end].lower() for start, end in _WORD.find_all(name))


def find_verb_index(words: Sequence[bytes]) -> int | None:
    vocabulary = get_vocabulary()
    for verbs in (vocabulary.verbs, vocabulary.weak_verbs):
        for index, word in enumerate(words):
            if word in verbs:
                return index
    return None


@lru_cache(maxsize=2048)
def parse_name(words: tuple[bytes, ...], verb_index: int | None) -> RequestName:
    vocabulary = get_vocabulary()
    verb_word = b"" if verb_index is None else words[verb_index]
    verb = vocabulary.verbs.get(verb_word) or vocabulary.weak_verbs.get(verb_word, VerbClass.NONE)
    head_noun = b""
    for index, word in enumerate(words):
        if word in vocabulary.prepositions and head_noun:
            break
        if word not in vocabulary.fillers and word not in vocabulary.verbs and index != verb_index:
            head_noun = word
    return RequestName(b" ".join(words), verb, get_noun_type(head_noun), verb_word in vocabulary.creating_verbs)


def get_noun_type(noun: bytes) -> str:
    types = get_vocabulary().types
    singular_forms = (noun, noun.removesuffix(b"s"), noun.removesuffix(b"es"), noun.removesuffix(b"ies") + b"y")
    return next((types[form] for form in singular_forms if form in types), "")


def normalize_key(key: bytes) -> bytes:
    return key[:MAX_NAME_BYTES].lower().translate(None, b"-_")
