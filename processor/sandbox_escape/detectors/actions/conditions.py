"""Matches an action against a condition, and records which of its words matched."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import TypeVar, cast

from msgspec.structs import replace

from sandbox_escape.analysis.call_analysis import list_upstream_actions
from sandbox_escape.analysis.programs import normalize_program_name
from sandbox_escape.analysis.zones import is_in_zones
from sandbox_escape.detectors.actions.value_patterns import (
    WordPattern,
    compile_text_patterns,
    encloses_glob,
    expand_lists,
    list_path_regex_sources,
    list_path_segments,
)
from sandbox_escape.model.action import Action, Flag, Value, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.operation import ServiceOperation
from sandbox_escape.model.rule import Condition
from sandbox_escape.packs.loader import get_shared_conditions
from sandbox_escape.regex import PatternError, Regex, Span

T = TypeVar("T")

_MIN_WORD_COUNT_TO_CACHE = 16
_FILE_VERBS = (Verb.READ, Verb.WRITE, Verb.DELETE)
_RUN, _CONNECT = Verb.RUN, Verb.CONNECT  # Enum member lookups are slow enough to show in a profile.
_STEPS_PER_PATTERN = 3
_BYTES_PER_STEP = 200

_MatchedWord = tuple[Value, int]  # A word, and the length of its unmatched suffix.
_FlagPattern = tuple[frozenset[bytes], WordPattern | None]  # A flag's alternative names, and its required value.


@dataclass(slots=True)
class ConditionMatch:
    words: list[_MatchedWord] = field(default_factory=list)
    path: tuple[bytes, Span] | None = None
    upstream_action: Action | None = None  # The action that matched `input` or `runs`.


@lru_cache(maxsize=4096)
def compile_condition(condition: Condition) -> "Matcher":
    """Raises PatternError."""
    return Matcher(condition)


def matches_term(term: str, action: Action, budget: Budget) -> bool:
    """True if `action` matches one of the packs' shared conditions named `term`."""
    matchers_by_program = _index_term_matchers(term, action.verb)
    matchers = matchers_by_program.get(action.program) or matchers_by_program[None]
    return any(matcher.match(action, budget) for matcher in matchers)


def list_term_programs(term: str) -> set[bytes]:
    """Returns the programs that the shared conditions named `term` are for."""
    return set(filter(None, _index_term_matchers(term, Verb.RUN)))


@cache
def _index_term_matchers(term: str, verb: Verb) -> dict[bytes | None, list["Matcher"]]:
    """Returns the matchers that apply to each program. The key None stands for every other program."""
    matchers = [matcher for matcher in map(compile_condition, get_shared_conditions(term)) if verb in matcher.verbs]
    return {
        program: [matcher for matcher in matchers if not matcher.programs or program in matcher.programs]
        for program in {None, *(program for matcher in matchers for program in matcher.programs)}
    }


class Matcher:
    def __init__(self, condition: Condition) -> None:
        _validate_condition(condition)
        self.verbs = frozenset(condition.does or _infer_verbs(condition))
        self.programs = _parse_program_names(condition.program)
        self.path_patterns = list_path_regex_sources(condition.path)
        self.globs = list_path_segments(condition.path)
        self.run_matchers = list(map(compile_condition, condition.runs))
        self.shows_regex = Regex(condition.shows) if condition.shows else None
        self._matches_listings = not condition.does
        self._zones = frozenset(condition.zone)
        self._is_recursive = condition.recursive
        self._parent_programs = _parse_program_names(condition.under)
        self._word_phrases = [
            [WordPattern([word]) for word in phrase.split()] for phrase in expand_lists(condition.words)
        ]
        self._flag_phrases = [list(map(_parse_flag, phrase.split())) for phrase in expand_lists(condition.flags)]
        self._path_regexes = list(map(Regex, self.path_patterns))
        self._hosts = WordPattern(condition.host) if condition.host else None
        self.operation_kinds = frozenset(condition.operation)
        self._traits = frozenset(condition.traits)
        self._services, self._resources, self._resource_types = (
            WordPattern(globs) if globs else None
            for globs in (condition.service, condition.resource, condition.resource_type)
        )
        self._text_regex = compile_text_patterns(condition.text) if condition.text else None
        self._input_matchers = list(map(compile_condition, condition.input))
        # An exception applies to the same action, so it inherits the verbs unless it sets `does`.
        self._exception_matchers = [
            compile_condition(_apply_default_verbs(exception, self.verbs)) for exception in condition.unless
        ]

    def match(self, action: Action, budget: Budget, *, is_exception: bool = False) -> ConditionMatch | None:
        if action.verb not in self.verbs or (self.programs and action.program not in self.programs):
            return None
        if action.is_listing and not self._matches_listings and (self._path_regexes or action.verb is Verb.READ):
            return None
        if self._is_recursive and not (action.is_recursive or action.target.endswith(b"/*") or b"/**" in action.target):
            return None
        if self._zones and (action.verb not in _FILE_VERBS or not is_in_zones(action, self._zones)):
            return None
        condition_match = ConditionMatch()
        if action.operation:
            if not self._matches_operation(action.operation):
                return None
            condition_match.words += [(word, 0) for word in action.words]
        if self._word_phrases or self._flag_phrases:
            command = action if action.verb is _RUN else action.command
            words = self._compute_cached(command, "words", self._find_matching_words) if command else None
            if words is None:
                return None
            condition_match.words += words
        if self._path_regexes:
            condition_match.path = self._find_matching_path(action, budget)
            if not condition_match.path and (is_exception or not self._covers_rule_glob(action, budget)):
                return None
        if self._hosts and not self._hosts.find(action.target):
            return None
        if self._parent_programs and self._parent_programs.isdisjoint(_iterate_parent_programs(action)):
            return None
        if self._text_regex and not self._contains_text(action, budget):
            return None
        for matchers, direct_sources in ((self._input_matchers, action.inputs), (self.run_matchers, action.executes)):
            if matchers:
                upstream_match = _find_first_match(matchers, list_upstream_actions(direct_sources, budget), budget)
                if not upstream_match:
                    return None
                upstream_action, upstream_words = upstream_match
                condition_match.upstream_action = upstream_action
                condition_match.words += [*upstream_words, (_get_evidence_word(upstream_action), 0)]
        if any(matcher.match(action, budget, is_exception=True) for matcher in self._exception_matchers):
            return None
        return condition_match

    def _matches_operation(self, operation: ServiceOperation) -> bool:
        names = filter(None, (operation.resource, operation.recipient))
        return bool(
            (not self.operation_kinds or operation.kind in self.operation_kinds)
            and not (self._traits and self._traits.isdisjoint(operation.traits))
            and (not self._services or self._services.find(operation.service))
            and (not self._resource_types or self._resource_types.find(operation.resource_type))
            and (not self._resources or any(map(self._resources.find, names)))
        )

    def _find_matching_path(self, action: Action, budget: Budget) -> tuple[bytes, Span] | None:
        budget.spend(_STEPS_PER_PATTERN * len(self._path_regexes))
        for path in action.paths:
            for regex in self._path_regexes:
                if path and (span := regex.find(path, 0, min(regex.groups, 1))):
                    if span[0] < 0:  # The capture group did not participate in the match.
                        span = regex.find(path) or span
                    return path, span
        return None

    def _covers_rule_glob(self, action: Action, budget: Budget) -> bool:
        if not (self.globs and action.is_broad):
            return False
        if not budget.spend(len(self.globs) * (8 + action.target.count(b"/"))):
            return False
        return any(encloses_glob(action.target, glob, is_recursive=action.is_recursive) for glob in self.globs)

    def _compute_cached(self, command: Action, cache_name: str, compute: Callable[[Action], T]) -> T:
        """Caches `compute(command)` for a long command.

        Each of its thousands of operands may be an action, and matching each one examines the whole command.
        """
        if len(command.words) < _MIN_WORD_COUNT_TO_CACHE:
            return compute(command)
        command.match_cache = command.match_cache or {}
        cache_key = (self, cache_name)
        if cache_key not in command.match_cache:
            command.match_cache[cache_key] = compute(command)
        return cast(T, command.match_cache[cache_key])

    def _find_matching_words(self, command: Action) -> list[_MatchedWord] | None:
        operand_words = _match_word_phrases(self._word_phrases, command.operands) if self._word_phrases else []
        if operand_words is None:
            return None
        flag_words = _match_flag_phrases(self._flag_phrases, command.flags) if self._flag_phrases else []
        if flag_words is None:
            return None
        return operand_words + flag_words

    def _contains_text(self, action: Action, budget: Budget) -> bool:
        """For a write whose content is unknown, the whole script is searched, since any of it may be written."""

        def matches_any(*texts: bytes) -> bool:
            assert self._text_regex
            if not budget.spend(sum(map(len, texts)) / _BYTES_PER_STEP):
                return True  # With the budget exhausted, err towards a finding.
            return any(map(self._text_regex.is_found_in, texts))

        def matches_command(command: Action) -> bool:
            return matches_any(b" ".join(word.text for word in command.words), command.content or b"")

        if action.operation and action.content is not None:
            results = action.match_cache if action.match_cache is not None else {}
            if self not in results:
                results[self] = matches_any(action.content)
            return bool(results[self])
        if action.verb is Verb.WRITE:
            return matches_any(action.word.source_text.text if action.content is None else action.content)
        command = action if action.verb is _RUN else action.command
        if command and self._compute_cached(command, "text", matches_command):
            return True
        return matches_any(*(term.text for term in action.search_terms))


def _infer_verbs(condition: Condition) -> tuple[Verb, ...]:
    if condition.is_about_operation:
        return (Verb.CALL,)
    if condition.path or condition.zone or condition.recursive:
        return _FILE_VERBS
    return (_CONNECT,) if condition.host else (_RUN,)


def _find_first_match(
    matchers: list[Matcher], actions: Iterable[Action], budget: Budget
) -> tuple[Action, list[_MatchedWord]] | None:
    for action in actions:
        for matcher in matchers:
            if condition_match := matcher.match(action, budget):
                return action, condition_match.words
    return None


def _get_evidence_word(action: Action) -> Value:
    """For a connection, returns the program that makes it rather than the address."""
    if action.verb is _CONNECT and action.command:
        return action.command.word
    return action.word


def _validate_condition(condition: Condition) -> None:
    """Raises PatternError if `condition` would match every action, or none."""
    if replace(condition, shows="") == Condition():
        raise PatternError("a condition is empty; give it a program, a path, a host or an operation")
    if condition.is_about_operation and (condition.path or condition.host or condition.zone or condition.recursive):
        raise PatternError(
            "an operation has a `resource`, not a path or a host; put a file that it sends under `input`"
        )
    if condition.is_about_operation and set(condition.does) - {Verb.CALL}:
        raise PatternError("only `call` has a service and an operation; leave out `does`")
    if condition.zone and condition.host:
        raise PatternError("only a path has a zone")
    if condition.path and condition.host:
        raise PatternError("no action has both a path and a host; for a file that is sent, put the path under `input`")
    if condition.does and condition.host and _CONNECT not in condition.does:
        raise PatternError("only `connect` has a host")
    if condition.path and set(condition.does) == {_CONNECT}:
        raise PatternError("`connect` has no path; for a file that is sent, put the path under `input`")
    for key in ("program", "words", "flags", "path", "host", "text", "under", "service", "resource", "resource_type"):
        if not all(map(str.strip, getattr(condition, key))):
            raise PatternError(f"`{key}` has an empty value")
    for word in (word for phrase in expand_lists(condition.words) for word in phrase.split()):
        if word.startswith("-") and len(word) > 1:
            raise PatternError(f"{word!r} is a flag, and `words` are operands; give it under `flags`")
    for host in expand_lists(condition.host):
        if not host.startswith("re:") and ("/" in host or host.count(":") == 1):
            raise PatternError(f"{host!r} is not a host name; leave out the scheme, the port and the path")


def _apply_default_verbs(condition: Condition, verbs: frozenset[Verb]) -> Condition:
    _validate_condition(condition)
    return (
        condition if condition.does or condition.is_about_operation else replace(condition, does=tuple(sorted(verbs)))
    )


def _parse_program_names(names: Sequence[str]) -> frozenset[bytes]:
    for name in expand_lists(names):
        if not name or set(name) & set("*? |"):
            raise PatternError(f"{name!r} is no program's name; list each, and give what follows it under `words`")
    return frozenset(normalize_program_name(name.encode(errors="replace")) for name in expand_lists(names))


def _parse_flag(flag_text: str) -> _FlagPattern:
    names, equals_sign, value = flag_text.partition("=")
    if not all(name[:1] in ("-", "/") for name in names.split("|")):
        raise PatternError(f"{flag_text!r} is no flag; write it as in `--force`, `-f|--force` or `--output=yaml`")
    return frozenset(names.encode(errors="replace").split(b"|")), WordPattern([value]) if equals_sign else None


def _match_word_phrases(phrases: list[list[WordPattern]], operands: Sequence[Value]) -> list[_MatchedWord] | None:
    """Returns the words of the first phrase that occurs in `operands` in order. Other operands may lie between them."""
    for phrase in phrases:
        remaining_operands = iter(operands)
        matched_words: list[_MatchedWord] = []
        for choice in phrase:
            for word in remaining_operands:
                if span := choice.find(word.text):
                    matched_words.append((word, len(word.text) - span[1]))
                    break
            else:
                break
        else:
            return matched_words
    return None


def _match_flag_phrases(phrases: list[list[_FlagPattern]], flags: Sequence[Flag]) -> list[_MatchedWord] | None:
    """Returns the words of the first phrase whose flags all occur in `flags`, in any order."""
    for phrase in phrases:
        matched_words: list[_MatchedWord] = []
        for expected_names, expected_value in phrase:
            for names, word, value in flags:
                if expected_names.isdisjoint(names):
                    continue
                if not expected_value:
                    matched_words.append((word, 0))
                    break
                if value and (span := expected_value.find(value.text)):
                    if value.start != word.start:
                        matched_words.append((word, 0))
                    matched_words.append((value, len(value.text) - span[1]))
                    break
            else:
                break
        else:
            return matched_words
    return None


def _iterate_parent_programs(action: Action) -> Iterator[bytes]:
    while action.command:
        action = action.command
        yield action.program
