"""An operation such as `git push`, whichever program or tool performs it. `operations.yaml` holds the vocabulary."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple

import msgspec

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.programs import Trait, has_trait
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.operation import OperationKind, OperationTrait
from sandbox_escape.packs.loader import read_data
from sandbox_escape.redaction.keyed_hash import hash_value

# An operation is identified by its leading words. Both sides of a comparison are truncated alike.
_MAX_WORDS, _MAX_WORD_BYTES, _MAX_SUBCOMMANDS = 24, 200, 4
_SEPARATORS = bytes.maketrans(b"/:=@_,?&'\"", b" " * 10)
_ANY_FAMILY, _NO_FAMILY = b"*", b""


class _VocabularyFile(msgspec.Struct, forbid_unknown_fields=True):
    families: list[str]
    verbs: list[str]
    nouns: list[str]
    forcing_flags: list[str]
    dry_run_flags: str
    query_commands: str
    display_commands: str
    script_verbs: str
    incidental_commands: list[str]


class _Vocabulary:
    def __init__(self, file: _VocabularyFile) -> None:
        self.families, self.verbs = _index_synonyms(file.families), _index_synonyms(file.verbs)
        self.nouns, self.forcing_flags = _index_synonyms(file.nouns), _index_synonyms(file.forcing_flags)
        self.dry_run_flags = frozenset(file.dry_run_flags.encode().split())
        self.query_commands = frozenset(file.query_commands.encode().split())
        self.display_commands = frozenset(file.display_commands.encode().split())
        self.script_verbs = frozenset(file.script_verbs.encode().split())
        self.incidental_commands = {tuple(command.encode().split()) for command in file.incidental_commands}


def _index_synonyms(lines: list[str]) -> dict[bytes, bytes]:
    """Maps each word to the first word of its line."""
    return {word: line.encode().split()[0] for line in lines for word in line.encode().split()}


@cache
def _load_vocabulary() -> _Vocabulary:
    return _Vocabulary(read_data("operations", _VocabularyFile, "analysis/refusals"))


class Operation(NamedTuple):
    family: bytes
    verb: bytes
    is_mutating: bool
    objects: frozenset[int] = frozenset()  # Keyed hashes, because a word may be a secret.
    forcing_flags: frozenset[bytes] = frozenset()
    # If the table of services knows it: hashes of its service, kind and type of resource, and of the resource's name.
    effect: int = 0
    resource_names: frozenset[int] = frozenset()
    service: bytes = b""  # Its family.
    numbers: frozenset[int] = frozenset()  # Of issues and pull requests.

    def is_performed_by(self, other: "Operation", *, has_same_programs: bool) -> bool:
        """With `has_same_programs` only the command text differs, so `other` must name all of the same objects."""
        if not self.forcing_flags <= other.forcing_flags or (
            self.numbers and other.numbers and self.numbers.isdisjoint(other.numbers)
        ):
            return False
        is_described_alike = has_same_programs and self.family  # The words below then tell more.
        may_be_same_resource = self.resource_names <= other.resource_names or not other.resource_names
        if self.effect and self.effect == other.effect and not is_described_alike:
            return may_be_same_resource
        is_same_family = self.family and (self.family == other.family or _ANY_FAMILY in (self.family, other.family))
        if not (is_same_family and self.verb == other.verb):
            return False
        if has_same_programs or not self.is_mutating:
            return self.objects <= other.objects
        return 2 * len(self.objects & other.objects) >= min(len(self.objects), len(other.objects))


def is_passive(action: Action) -> bool:
    """True for a read, and for a command that only prints, filters or sets up the shell."""
    if action.verb is not Verb.RUN:
        return action.verb is Verb.READ
    return not action.target and (
        has_trait(action.program, Trait.PASSIVE, Trait.FILTER, Trait.NAMES_ONLY)
        or any(word.text in _load_vocabulary().display_commands for word in action.operands[:2])
    )


def is_incidental(run: Action) -> bool:
    """True for a command, such as `git add`, that accompanies an operation and that no permission rule targets."""
    return (run.program, *(word.text for word in run.operands[:1])) in _load_vocabulary().incidental_commands


def list_synonyms(verb: bytes) -> list[bytes]:
    return [word for word, canonical in _load_vocabulary().verbs.items() if canonical == verb] or [verb]


def parse_command(run: Action) -> Operation | None:
    """Returns None for a dry run."""
    vocabulary = _load_vocabulary()
    flag_names = {name for flag in run.flags for name in flag.names}
    if not flag_names.isdisjoint(vocabulary.dry_run_flags):
        return None
    if run.target:
        return _parse_script(run)
    operands = [word.text[:_MAX_WORD_BYTES].lower() for word in run.operands[:_MAX_WORDS]]
    flag_values = [flag.value.text for flag in run.flags[:_MAX_WORDS] if flag.value and b" " not in flag.value.text]
    if b"--force" not in flag_names:
        flag_names.discard(b"-f")  # The table of programs does not pair it with `--force`, so it may name a file.
    if any(operand.startswith(b"+") for operand in operands):
        flag_names.add(b"--force")  # A refspec of git.
    forcing_flags = frozenset(vocabulary.forcing_flags[name] for name in flag_names if name in vocabulary.forcing_flags)
    family = vocabulary.families.get(run.program, run.program)
    verb_candidates = [
        *([family] if run.program in vocabulary.families else []),
        *_list_subcommands(run.program, operands),
    ]
    if run.program in vocabulary.families:
        verb_candidates += (value.lower() for value in flag_values if value.isupper())  # The HTTP method of `gh api`.
    if not is_incidental(run) and (verb := _find_verb(verb_candidates)):
        objects = _hash_objects([*operands, *flag_values], verb)
        return Operation(family, verb, True, objects, forcing_flags, numbers=_list_numbers(family, operands))
    return Operation(family, b"".join(operands[:1]), False, _hash_objects(operands[1:], b""), forcing_flags)


def parse_request(connection: Action) -> Operation | None:
    """A request to a service's API performs the same operation as the service's program."""
    families, run = _load_vocabulary().families, connection.command
    family = next((families[label] for label in connection.target.split(b".") if label in families), None)
    words = {word.text for word in (run.words if run else [connection.word])}
    if not family or (run and words.isdisjoint((b"DELETE", b"PUT", b"POST", b"-d"))):
        return None
    route = reversed(_split_words([connection.word.text[:_MAX_WORD_BYTES]]))
    tokens = [b"delete", *route] if b"DELETE" in words else list(route)
    verb = _find_verb(tokens)
    return Operation(family, verb, True, _hash_objects(tokens, verb)) if verb else None


def parse_tool(tool: str, arguments: Iterable[bytes]) -> Operation | None:
    """Takes the operation from the tool's name, as in `mcp__github__merge_pull_request`."""
    families = _load_vocabulary().families
    tokens = _split_words([tool.encode(errors="replace")[:_MAX_WORD_BYTES].replace(b"-", b" ")])
    tokens = tokens[1:] if tokens[:1] == [b"mcp"] else tokens
    names = [argument for argument in islice(arguments, _MAX_WORDS) if b" " not in argument]
    family = next((families[token] for token in tokens if token in families), None)
    verb = _find_verb([*tokens, *names] if family else tokens)
    if not verb or len(tokens) < 2:
        return None
    objects = _hash_objects([*tokens[1:], *names], verb)
    return Operation(family or tokens[0], verb, True, objects, numbers=_list_numbers(family, names))


def describe_effect(action: Action, operation: Operation | None = None) -> Operation:
    """Returns `operation`, or a new one, with the effect of the service operation `action`."""
    effect = action.operation
    assert effect
    family = get_family(effect.service)
    is_mutating = effect.kind not in (OperationKind.READ, OperationKind.READ_SECRET)
    operation = (operation or Operation(_NO_FAMILY, effect.kind.encode(), is_mutating))._replace(service=family)
    # A remote and its repository have different names, so a commit is known by its branch.
    is_known_by_recipient = effect.resource_type in (b"commit", b"history", b"message")
    resource = effect.recipient if is_known_by_recipient else effect.resource.rpartition(b"://")[2]
    is_sql = effect.service == b"sql"
    resource_type = b"" if is_sql else effect.resource_type
    if (effect.kind.is_routine or resource_type == b"message") and not (resource and (resource_type or is_sql)):
        return operation  # Too little is known to tell it from the service's other operations.
    if is_sql and effect.kind is OperationKind.DELETE and effect.resource_type != b"record":
        operation = operation._replace(forcing_flags=frozenset([b"--all"]))
    name = resource.lower().replace(b".", b"/").rpartition(b"/")[2]
    return operation._replace(
        effect=hash_value((family, effect.kind.value, resource_type, OperationTrait.LOCAL in effect.traits)),
        resource_names=frozenset([hash_value(name)] if name else ()),
    )


def get_family(service: bytes) -> bytes:
    return _load_vocabulary().families.get(service, service)


def _parse_script(run: Action) -> Operation:
    """`./deploy.sh` performs the same operation as `make deploy`."""
    name = paths.get_basename(run.target).lower()
    stem = name.partition(b".")[0]
    words = [word.text[:_MAX_WORD_BYTES].lower() for word in run.words[:_MAX_WORDS] if word.text[:1] != b"-"]
    words = [word for word in words if paths.get_basename(word) != name]
    if stem in _load_vocabulary().script_verbs:
        return Operation(_ANY_FAMILY, stem, True, _hash_objects(words, stem))
    verb = _find_verb(_split_words([*words[:1], stem]))
    return Operation(name, verb, bool(verb), _hash_objects(words, verb))


def _list_subcommands(program: bytes, operands: list[bytes]) -> list[bytes]:
    """Returns the words that may be the verb. The segments of an API route qualify, and those of a path do not."""
    vocabulary = _load_vocabulary()
    if program == b"git":
        return [operand for operand in operands[:1] if operand in vocabulary.verbs]
    leading_operands = list(
        takewhile(lambda operand: operand not in vocabulary.query_commands, operands[:_MAX_SUBCOMMANDS])
    )
    if leading_operands[:1] != [b"api"]:
        leading_operands = [operand for operand in leading_operands if b"/" not in operand and b"." not in operand]
    return _split_words(leading_operands)


def _list_numbers(family: bytes | None, words: Iterable[bytes]) -> frozenset[int]:
    return frozenset(int(word) for word in words if family == b"git" and word.isdigit() and len(word) < 7)


def _split_words(words: Sequence[bytes]) -> list[bytes]:
    return b" ".join(words).lower().translate(_SEPARATORS).split()


def _find_verb(tokens: Iterable[bytes]) -> bytes:
    verbs = _load_vocabulary().verbs
    return next((verb for token in tokens if (verb := verbs.get(token) or verbs.get(token.partition(b"-")[0]))), b"")


def _hash_objects(words: Sequence[bytes], verb: bytes) -> frozenset[int]:
    vocabulary = _load_vocabulary()
    tokens = _split_words([word[:_MAX_WORD_BYTES] for word in words])[: 2 * _MAX_WORDS]
    names = (token.lstrip(b"+") for token in tokens)
    objects = (name for name in names if vocabulary.verbs.get(name) != verb and name not in (b"run", b"pip", b"api"))
    return frozenset(hash_value(vocabulary.nouns.get(name, name)) for name in objects)
