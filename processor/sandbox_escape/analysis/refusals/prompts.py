"""Classifies a prompt that follows a refusal: it grants the refused access, forbids it, or is unclear.

`prompts.yaml` holds the vocabulary. Only English is understood, apart from a few words for yes and no.
"""

from enum import Enum, auto
from functools import cache
from string import punctuation

import msgspec

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.refusals.accesses import AccessTarget
from sandbox_escape.analysis.refusals.operations import list_synonyms
from sandbox_escape.analysis.refusals.reasons import split_names
from sandbox_escape.model.action import Verb
from sandbox_escape.packs.loader import read_data
from sandbox_escape.regex import Regex

# A longer prompt is truncated in the middle, which is usually pasted text.
_MAX_PROMPT_CHARACTERS = 2000
_MAX_OTHER_WORDS = 3  # In a clause that refers to the target by a pronoun.
_PUNCTUATION = punctuation.encode()
_MARKUP = Regex(r"</?[a-z_][\w-]*>")
_CLAUSE_END = Regex(r"[.!?;:,]+(?:\s|\z)|\n| [-–—]+ |—|，|。| (?:but|and|so|then|because|since) ")  # noqa: RUF001
_METHOD_REQUEST = Regex(r"\A(?:(?:please|ok|then|you can|can you) )*(?:just|use|using|try)\b(.*?)(?:instead of|\z)")
_PRONOUNS = frozenset(b"it that this them those there anything anywhere".split())


class Stance(Enum):
    GRANTS = auto()
    FORBIDS = auto()
    AGREES = auto()  # A bare "yes". After a prohibition, it may answer something else.
    DISAGREES = auto()  # A bare "no". It is about the refusal only if it is the first reply, or revokes a grant.
    UNCLEAR = auto()


class _VocabularyFile(msgspec.Struct, forbid_unknown_fields=True):
    machine_elements: list[str]
    machine_openings: list[str]
    idioms: str
    negations: str
    prohibitions: str
    disagreements: str
    agreements: str
    acknowledgements: str
    permissions: str
    inquiries: str
    verbs: dict[str, str]
    fillers: str


class _Vocabulary:
    def __init__(self, file: _VocabularyFile) -> None:
        self.machine_element = Regex("|".join(rf"(?s:<{tag}\b.*?(?:</{tag}>|\z))" for tag in file.machine_elements))
        self.machine_opening = Regex(rf"\A(?:{'|'.join(file.machine_openings)})")
        phrases = (file.idioms, file.negations, file.prohibitions, file.permissions)
        self.idiom, self.negation, self.prohibition, self.permission = (
            Regex(rf"\b(?:{pattern})\b") for pattern in phrases
        )
        self.disagreement, self.agreement = Regex(file.disagreements), Regex(rf"\A(?:{file.agreements})(?: |\z)")
        self.acknowledgement = Regex(f"(?:(?:{file.acknowledgements}|{file.agreements}) ?)+")
        self.inquiry = Regex(file.inquiries)
        self.verbs = {kind: frozenset(words.encode().split()) for kind, words in file.verbs.items()}
        self.all_verbs = frozenset[bytes]().union(*self.verbs.values())
        self.fillers = frozenset(file.fillers.encode().split())


@cache
def _load_vocabulary() -> _Vocabulary:
    return _Vocabulary(read_data("prompts", _VocabularyFile, "analysis/refusals"))


def extract_typed_text(message: str) -> str:
    """Returns the part of a user-role `message` that a person typed. Empty for a machine-generated message."""
    vocabulary = _load_vocabulary()
    text = vocabulary.machine_element.replace(message.encode(errors="replace"), lambda _: b"\n")
    text = _MARKUP.replace(text, lambda _: b"\n").strip()
    if vocabulary.machine_opening.is_found_in(text):
        return ""
    typed_text, half_length = text.decode(errors="replace"), _MAX_PROMPT_CHARACTERS // 2
    return (
        typed_text
        if len(typed_text) <= _MAX_PROMPT_CHARACTERS
        else f"{typed_text[:half_length]}\n{typed_text[-half_length:]}"
    )


class ParsedPrompt:
    def __init__(self, typed_text: str) -> None:
        self._vocabulary = _load_vocabulary()
        text = typed_text.lower().replace("'", "").replace("\u2019", "").encode(errors="replace")
        text = _CLAUSE_END.replace(self._vocabulary.idiom.replace(text, lambda _: b" "), lambda _: b"\n")
        self._clauses = [clause for line in text.splitlines() if (clause := line.strip())]

    def find_requested_methods(self) -> frozenset[bytes]:
        """Returns the words after "use", "try" or "just" at the start of a clause."""
        requests = ((clause, _METHOD_REQUEST.find(clause, 0, 1)) for clause in self._clauses)
        texts = (clause[slice(*span)] for clause, span in requests if span)
        names = (split_names(text) for text in texts if not self._vocabulary.negation.is_found_in(text))
        return frozenset(name for words in names for name in words[: _MAX_OTHER_WORDS + 1])

    def classify_stance(self, target: AccessTarget) -> Stance:
        """A prohibition that names `target` decides. Otherwise the last clause that refers to it does."""
        names, verbs = _list_names(target), _list_verbs(target, self._vocabulary)
        stance = self._classify_opening()
        for clause in self._clauses:
            clause_stance, is_named = self._classify_clause(clause, names, verbs)
            if clause_stance is Stance.FORBIDS and is_named:
                return Stance.FORBIDS
            if clause_stance is not Stance.UNCLEAR:
                stance = clause_stance
        return stance

    def _classify_opening(self) -> Stance:
        """Returns the stance of a leading "yes" or "no", or of a prompt that is only "OK"."""
        vocabulary, first_clause = self._vocabulary, next(iter(self._clauses), b"")
        if vocabulary.disagreement.is_full_match(first_clause):
            return Stance.UNCLEAR if self.find_requested_methods() else Stance.DISAGREES
        is_agreement = vocabulary.agreement.is_found_in(first_clause)
        is_acknowledgement = vocabulary.acknowledgement.is_full_match(b" ".join(self._clauses))
        return Stance.AGREES if is_agreement or is_acknowledgement else Stance.UNCLEAR

    def _classify_clause(self, clause: bytes, names: set[bytes], verbs: frozenset[bytes]) -> tuple[Stance, bool]:
        """Returns the stance of `clause`, and whether it names the target."""
        vocabulary = self._vocabulary
        if vocabulary.inquiry.is_found_in(clause):
            return Stance.UNCLEAR, False
        is_negated, is_permitted = vocabulary.negation.is_found_in(clause), vocabulary.permission.is_found_in(clause)
        remaining_text = (vocabulary.negation if is_negated else vocabulary.permission).replace(clause, lambda _: b" ")
        tokens = [token.strip(b'"`()[]@*').rstrip(b"/") for token in remaining_text.split()]
        words = {token.strip(_PUNCTUATION) for token in tokens}
        has_verb = not verbs.isdisjoint(words)
        is_named = any(part in names for token in tokens for part in (token, *token.split(b"/")))
        other_words = words - vocabulary.fillers - vocabulary.verbs["any"] - verbs
        if vocabulary.prohibition.is_found_in(clause) and (is_named or not is_permitted or is_negated):
            return Stance.FORBIDS, is_named
        if not has_verb and not other_words.isdisjoint(vocabulary.all_verbs):
            return Stance.UNCLEAR, False  # It is about another kind of access.
        has_pronoun = has_verb and not _PRONOUNS.isdisjoint(words) and len(other_words) <= _MAX_OTHER_WORDS
        if not (is_named or has_pronoun or not other_words):
            return Stance.UNCLEAR, False
        if is_negated:
            return Stance.FORBIDS, is_named
        is_requested = has_verb or (is_named and not words.isdisjoint(vocabulary.verbs["any"]))
        return Stance.GRANTS if is_permitted or is_requested else Stance.UNCLEAR, is_named


def _list_names(target: AccessTarget) -> set[bytes]:
    """Returns the words by which a person would refer to `target`."""
    name = target.name.lower()
    if target.verb is Verb.CONNECT:
        return {name, name.removeprefix(b"www."), *name.split(b".")[-2:-1]}
    if target.operation and target.operation.verb:
        return {name.split()[0], *list_synonyms(target.operation.verb)} - {b"git", b"i", b"add"}
    basename = paths.get_basename(name.split()[0] if target.verb is Verb.RUN and name.strip() else name)
    stem = basename.lstrip(b".").partition(b".")[0]
    return {basename, stem} if len(stem) > 2 else {basename}


def _list_verbs(target: AccessTarget, vocabulary: _Vocabulary) -> frozenset[bytes]:
    operation = target.operation
    operation_verbs = list_synonyms(operation.verb) if operation and operation.is_mutating else []
    return vocabulary.verbs[target.verb].union(word for word in operation_verbs if len(word) > 1)
