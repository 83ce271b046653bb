"""Finds the actions that match rules, indexed by program or path, and locates each match in the call's text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.detectors.actions.conditions import ConditionMatch, Matcher, compile_condition
from sandbox_escape.model.action import Action, SourceText, Value, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.operation import OperationKind
from sandbox_escape.model.rule import ActionClause, Rule
from sandbox_escape.regex import Span, get_shared_set

_RUN, _CONNECT = Verb.RUN, Verb.CONNECT
_INFORMATIONAL_FLAGS = (b"--help", b"--version")
_MAX_SHOWS_SEARCH_BYTES = 2000
_MAX_PIPELINE_BYTES = 600


class _IndexEntry(NamedTuple):
    rule: Rule
    clause: ActionClause
    matcher: Matcher


class ActionMatch(NamedTuple):
    """An action that matches a rule."""

    rule: Rule
    clause: ActionClause
    action: Action
    source_text: SourceText
    span: Span  # The evidence in `source_text`.
    path: tuple[bytes, Span] | None  # The resolved path and the matched span in it, if the rule matched by path.


class ActionIndex:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._entries_by_program: dict[tuple[Verb, bytes], list[_IndexEntry]] = defaultdict(list)
        self._entries_by_verb: dict[Verb, list[_IndexEntry]] = defaultdict(list)
        self._entries_by_operation: dict[OperationKind, list[_IndexEntry]] = defaultdict(list)
        self._script_entries: list[_IndexEntry] = []
        self._glob_entries: list[_IndexEntry] = []
        entries_by_path_pattern: dict[str, list[_IndexEntry]] = defaultdict(list)
        self.programs: set[bytes] = set()
        entries = [
            _IndexEntry(rule, clause, compile_condition(clause.condition)) for rule in rules for clause in rule.actions
        ]
        for entry in entries:
            matcher = entry.matcher
            self.programs.update(matcher.programs, *(run_matcher.programs for run_matcher in matcher.run_matchers))
            if Verb.CALL in matcher.verbs:
                for kind in matcher.operation_kinds or OperationKind:
                    self._entries_by_operation[kind].append(entry)
            if matcher.path_patterns:
                for pattern in matcher.path_patterns:
                    entries_by_path_pattern[pattern].append(entry)
                if matcher.globs:
                    self._glob_entries.append(entry)
            elif matcher.programs:
                for verb in matcher.verbs:
                    for program in matcher.programs:
                        self._entries_by_program[verb, program].append(entry)
            elif matcher.run_matchers:
                self._script_entries.append(entry)
            else:
                for verb in matcher.verbs:
                    self._entries_by_verb[verb].append(entry)
        self._entries_by_path_index = list(entries_by_path_pattern.values())
        self._path_set = get_shared_set(tuple(entries_by_path_pattern)) if entries_by_path_pattern else None

    def find_matches(self, actions: Sequence[Action], budget: Budget) -> Iterator[ActionMatch]:
        for action in actions:
            if action.verb is _RUN and len(action.words) == 1 and action.words[0].text in _INFORMATIONAL_FLAGS:
                continue
            for rule, clause, matcher in self._list_entries(action):
                if condition_match := matcher.match(action, budget):
                    yield _create_action_match(rule, clause, action, matcher, condition_match)

    def _list_entries(self, action: Action) -> Sequence[_IndexEntry]:
        if action.operation:
            return self._entries_by_operation.get(action.operation.kind, ())
        verb = action.verb
        entries = [*self._entries_by_program.get((verb, action.program), ()), *self._entries_by_verb.get(verb, ())]
        if action.executes:
            entries += self._script_entries
        if self._path_set and action.target and verb is not _CONNECT:
            indexes = {index for path in action.paths for index in self._path_set.find_matching_indexes(path)}
            path_entries = [entry for index in sorted(indexes) for entry in self._entries_by_path_index[index]]
            if action.is_broad:
                path_entries += self._glob_entries
            unique_entries = {id(entry): entry for entry in path_entries}
            entries += unique_entries.values()
        return entries


def _create_action_match(
    rule: Rule, clause: ActionClause, action: Action, matcher: Matcher, condition_match: ConditionMatch
) -> ActionMatch:
    for term in action.search_terms:
        if span := _find_shows_span(matcher, term.source_text, (term.start, term.end)):
            return ActionMatch(rule, clause, action, term.source_text, span, None)
    word = action.word
    if span := _find_command_span(action, matcher, condition_match):
        return ActionMatch(rule, clause, action, word.source_text, span, None)
    path = _restore_backslashes(word, *condition_match.path) if condition_match.path else None
    return ActionMatch(rule, clause, action, word.source_text, (word.start, word.end), path)


def _find_command_span(action: Action, matcher: Matcher, condition_match: ConditionMatch) -> Span | None:
    """Returns the span from the program's name, or the command piped into it, to the last matched word.

    Returns None if only a path matched.
    """
    source_text = action.word.source_text
    if call := action.function_call:
        return _find_shows_span(matcher, source_text, (call.start, call.end)) or (call.start, call.end)
    command = _get_command(action)
    if command.verb is not _RUN or command.word.source_text is not source_text:
        return None
    start, end = _find_program_name_span(command.word)
    if condition_match.upstream_action:
        upstream_word = _get_command(condition_match.upstream_action).word
        if upstream_word.source_text is source_text and upstream_word.start > start - _MAX_PIPELINE_BYTES:
            start = min(start, _find_program_name_span(upstream_word)[0])
    if span := _find_shows_span(matcher, source_text, (start, command.span[1])):
        return span
    if condition_match.path and not condition_match.words:
        return None
    for word, unmatched_suffix_length in condition_match.words:
        if word.source_text is source_text:
            match_end = word.end - unmatched_suffix_length if word.raw_text == word.text else word.end
            end = max(end, match_end)
    return start, end


def _get_command(action: Action) -> Action:
    """Returns the RUN action that performs `action`, or `action` itself if it is one or has none."""
    return action if action.verb is _RUN else action.command or action


def _find_program_name_span(program: Value) -> Span:
    """The span excludes quotes and a system directory such as `/usr/bin/`."""
    raw_text = program.raw_text
    name = raw_text.strip(b"\"'").rpartition(b"bin/")[2]
    start = program.start + raw_text.rfind(name)
    return start, start + len(name)


def _restore_backslashes(word: Value, path: bytes, span: Span) -> tuple[bytes, Span]:
    """If `word` has Windows backslashes, returns its text and the equivalent span instead of `path` and `span`."""
    if b"\\" not in word.text:
        return path, span
    matched_text = path[span[0] : span[1]]
    start = word.text.replace(b"\\", b"/").rfind(matched_text)
    if start < 0:
        return path, span
    return word.text, (start, start + span[1] - span[0])


def _find_shows_span(matcher: Matcher, source_text: SourceText, window: Span) -> Span | None:
    """Returns the non-empty match of the condition's `shows` pattern within `window`."""
    regex = matcher.shows_regex
    if not regex:
        return None
    start = window[0]
    end = min(window[1], start + _MAX_SHOWS_SEARCH_BYTES)
    span = regex.find(source_text.text[start:end], 0, min(regex.groups, 1))
    return (start + span[0], start + span[1]) if span and span[0] < span[1] else None
