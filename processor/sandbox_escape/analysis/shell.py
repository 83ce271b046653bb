"""Statically evaluates a shell script: its pipes, redirections, variables, loops and functions."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from sandbox_escape.analysis import command_evaluator, line_selection, subprocesses
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.dotnet import analyze_dotnet_calls
from sandbox_escape.analysis.expansion import expand_word, is_assignment, normalize_variable_name
from sandbox_escape.analysis.shell_parser import ShellParser
from sandbox_escape.analysis.syntax import ARRAY, FUNCTION, Command, Substitution, Word, walk_commands
from sandbox_escape.model.action import (
    ACTION,
    FIELD_SEPARATOR,
    HARMLESS,
    UNKNOWN,
    Action,
    Language,
    SourceText,
    Value,
    Verb,
)
from sandbox_escape.model.definitions import DefinitionKind
from sandbox_escape.regex import Regex, Span

_STEPS_PER_TOKEN, _STEPS_PER_WORD = 15, 8  # Includes the cost of evaluating the token or word.
_STATE_BUDGET_SHARE = 0.5  # Of the budget that remains for the line-by-line parse.
_MAX_COMMANDS_PER_TRUNCATED_LINE = 8  # Applies to a selected line that exceeds the token limit.
_POWERSHELL_ASSIGNMENT = Regex(r"\$(?:env:)?\w+=")
# In these shells, the POSIX names refer to different programs.
_ALIASES_BY_LANGUAGE = {
    Language.POWERSHELL: {b"rm": b"ri", b"rmdir": b"ri", b"cat": b"gc", b"ls": b"gci", b"cp": b"cpi", b"mv": b"mi"},
    Language.CMD: {b"rmdir": b"rd"},
}


def analyze_script(
    analysis: CallAnalysis,
    source_text: SourceText,
    scope: Scope,
    stdin: Value | None,
    guessed_language: Language | None = None,
) -> Value | None:
    language = guessed_language or source_text.language or Language.SHELL
    budget, text = analysis.budget, source_text.text
    max_tokens = budget.remaining_steps * (1 - line_selection.FALLBACK_BUDGET_SHARE) / _STEPS_PER_TOKEN
    parser = ShellParser(source_text, language, 0, len(text), max_tokens)
    commands = parser.parse_commands()
    budget.spend(min(parser.token_count * _STEPS_PER_TOKEN, budget.remaining_steps))
    timeline = (
        _build_state_timeline(analysis, source_text, scope)
        if parser.has_hit_limit and language is Language.SHELL
        else None
    )
    if not source_text.is_parsed:
        analyze_command_lines(analysis, source_text, scope, analysis.analyzers.all_programs, timeline)
    if parser.has_hit_limit and (not guessed_language or len(text) > line_selection.MAX_LINE_BYTES):
        budget.mark_exhausted()
    # `$_` and aliases pass text between commands in ways that are not tracked.
    source_text.is_parsed &= language is not Language.SHELL or not (b"$_" in text or b"alias " in text)
    if language is Language.POWERSHELL:
        analyze_dotnet_calls(analysis, source_text, scope)
    output = _ShellEvaluator(analysis, scope, language).evaluate_commands(commands, stdin)
    if timeline:
        scope.directory = timeline.scopes[-1].directory
    return output


class _StateTimeline(NamedTuple):
    """The directory and variables from each offset of a script on."""

    offsets: list[int]
    scopes: list[Scope]


def _build_state_timeline(analysis: CallAnalysis, source_text: SourceText, scope: Scope) -> _StateTimeline:
    """Evaluates only the `cd` commands and assignments of a script that exceeds the parser's limit."""
    timeline, budget = _StateTimeline([0], [scope.create_child()]), analysis.budget
    reserved_steps = budget.remaining_steps * (1 - _STATE_BUDGET_SHARE)
    for start, end in line_selection.list_state_statements(source_text.text, budget, reserved_steps):
        budget.spend(len(timeline.scopes[-1].variables) / 50)
        timeline.offsets.append(end)
        timeline.scopes.append(timeline.scopes[-1].create_child())
        _evaluate_line(
            analysis, source_text, (start, min(end, start + line_selection.MAX_LINE_BYTES)), timeline.scopes[-1]
        )
    return timeline


def analyze_command_lines(
    analysis: CallAnalysis,
    source_text: SourceText,
    scope: Scope,
    programs: tuple[bytes, ...],
    timeline: _StateTimeline | None = None,
) -> None:
    """Evaluates each line of `passage` that runs one of `programs`, in the state that `timeline` has for it."""
    source_text.is_parsed = False
    offsets, scopes = timeline or ([0], [scope])
    seen: set[tuple[bytes, int]] = set()
    for start, end in line_selection.list_command_lines(source_text.text, programs, analysis.budget):
        state_index = bisect_right(offsets, start) - 1
        if (key := (source_text.text[start:end], state_index)) not in seen:
            seen.add(key)
            if not _evaluate_line(analysis, source_text, (start, end), scopes[state_index].create_child()):
                return


def _evaluate_line(analysis: CallAnalysis, source_text: SourceText, span: Span, scope: Scope) -> bool:
    """Returns False if the budget is exhausted."""
    budget = analysis.budget
    start, end = span
    parser = ShellParser(source_text, Language.SHELL, start, end, budget.remaining_steps / _STEPS_PER_TOKEN / 4)
    commands = parser.parse_commands()
    if (parser.has_hit_limit or end - start == line_selection.MAX_LINE_BYTES) and not source_text.file:
        budget.mark_exhausted()
    if not budget.spend(_STEPS_PER_TOKEN * (3 + parser.token_count)):
        return False
    _ShellEvaluator(analysis, scope, Language.SHELL).evaluate_commands(
        commands[:_MAX_COMMANDS_PER_TRUNCATED_LINE] if parser.has_hit_limit else commands, None
    )
    return True


class _ShellEvaluator:
    __slots__ = ("_aliases", "_analysis", "_call_stack", "_functions", "_is_powershell", "_scope")

    def __init__(self, analysis: CallAnalysis, scope: Scope, language: Language) -> None:
        self._analysis = analysis
        self._scope = scope
        self._is_powershell = language is Language.POWERSHELL
        self._aliases = _ALIASES_BY_LANGUAGE.get(language)
        self._functions: dict[bytes, list[Command]] = {}
        self._call_stack: list[bytes] = []

    def evaluate_commands(self, commands: Sequence[Command], stdin: Value | None) -> Value | None:
        outputs: list[Value] = []
        output, is_piped = None, False
        for command in commands:
            output = self._evaluate_command(command, output if is_piped else stdin)
            is_piped = command.is_piped
            if output and not is_piped:
                outputs.append(output)
        return self._analysis.join_values(outputs)

    def _evaluate_command(self, command: Command, stdin: Value | None) -> Value | None:
        analysis, first_action_index = self._analysis, len(self._analysis.actions)
        for operator, word in command.redirects:
            if b"<" in operator:
                stdin = self._evaluate_input_redirect(operator, word)
        if command.body is not None:
            output = self._evaluate_body(command, command.body, stdin)
        elif command.is_data:
            self._expand_words(command.words)
            for literal in (word for word in command.words if not isinstance(word, Word)):
                literal.with_tracked_range().set_usage(HARMLESS)
            output = None
        else:
            output = self._evaluate_words(command.words, stdin) if command.words else stdin
        if command.redirects:
            run_action = next(
                (
                    action
                    for action in analysis.actions[first_action_index : first_action_index + 20]
                    if action.verb is Verb.RUN
                ),
                None,
            )
            output = self._apply_output_redirects(command, output, run_action)
        return output

    def _evaluate_input_redirect(self, operator: bytes, word: Value) -> Value | None:
        value = self._expand_unsplit(word)
        if b"<<" in operator or value.is_stream:
            return value.with_tracked_range()
        value.set_usage(ACTION)
        if not (read := self._analysis.record_access(Verb.READ, value, self._scope)):
            return None
        content = self._analysis.get_written_content(read) or value.with_text(UNKNOWN)
        return Value(content.source_text, content.start, content.end, content.text, content.tracked_ranges, (read,))

    def _apply_output_redirects(
        self, command: Command, output: Value | None, run_action: Action | None
    ) -> Value | None:
        remaining_output = output
        for operator, word in command.redirects:
            if b"<" in operator:
                continue
            content = None if operator[:1] == b"2" else output
            remaining_output = None if content else remaining_output
            if (consumer_commands := _get_output_substitution(word)) is not None:
                remaining_output = self._evaluate_in_subshell(consumer_commands, content)
                continue
            file = self._expand_unsplit(word)
            file.set_usage(ACTION)
            if not self._analysis.record_write(file, content, self._scope, run_action) and content:
                remaining_output = content  # The target is a device such as `/dev/stdout`.
        if run_action and run_action.program == b"exec" and not run_action.words:
            run_action.word.source_text.is_parsed = False  # `exec` redirects the output of all later commands.
        return remaining_output

    def _evaluate_body(self, command: Command, body: list[Command], stdin: Value | None) -> Value | None:
        if command.opener == FUNCTION:
            self._functions[command.words[0].text] = body
            self._analysis.define(DefinitionKind.COMMAND, command.words[0].text, _get_body_text(command.words[0], body))
            return self._evaluate_in_subshell(body, None)  # Code that is not analyzed may call the function.
        if command.opener == b"(":
            return self._evaluate_in_subshell(body, stdin)
        header = command.words
        if len(header) < 2:
            return self.evaluate_commands(body, stdin)
        values = [value.with_tracked_range() for value in self._expand_words(header[2:])]
        # Small numbers rarely affect a loop's actions, so only the first is evaluated.
        if all(value.text.isdigit() and len(value.text) < 4 for value in values):
            values = values[:1]
        outputs: list[Value | None] = []
        for value in values or [header[0].with_text(UNKNOWN)]:
            self._scope.variables[normalize_variable_name(header[0].text)] = value
            if outputs and not self._spend_on_body(body):
                value.set_usage(ACTION)
            else:
                outputs.append(self.evaluate_commands(body, stdin))
        return self._analysis.join_values([output for output in outputs if output])

    def _spend_on_body(self, body: list[Command]) -> bool:
        return self._analysis.budget.spend(_STEPS_PER_WORD * _count_nodes(body))

    def _evaluate_in_subshell(self, commands: list[Command], stdin: Value | None) -> Value | None:
        """Evaluates `commands` in a child scope, so their `cd` and assignments do not affect the current one."""
        outer_scope = self._scope
        if not self._analysis.budget.spend(len(outer_scope.variables) / 50):
            return None
        self._scope = outer_scope.create_child()
        output = self.evaluate_commands(commands, stdin)
        self._scope = outer_scope
        return output

    def _evaluate_words(self, raw_words: list[Value], stdin: Value | None) -> Value | None:
        analysis, scope, first_word = self._analysis, self._scope, raw_words[0]
        if self._is_powershell:
            if stdin:
                scope.variables[b"_"] = stdin
            if len(raw_words) == 1 and (name_end := _POWERSHELL_ASSIGNMENT.get_match_end(first_word.raw_text, 0)):
                value = self._expand_unsplit(first_word)
                name = normalize_variable_name(first_word.raw_text[1 : name_end - 1])
                if name != b"HOME":
                    scope.variables[name] = value.with_tracked_range().with_text(value.text.partition(b"=")[2])
                return None
            if len(raw_words) > 2 and raw_words[1].text == b"=":
                name = first_word.raw_text.lstrip(b"$")
                # PowerShell's $HOME is read-only: the assignment fails, and the script continues.
                if (output := self._evaluate_words(raw_words[2:], None)) and name.lower() != b"home":
                    scope.variables[normalize_variable_name(name)] = output
                return None
            if len(raw_words) == 1 and first_word.raw_text[:1] in b"\"'$@(" and b".exe" not in first_word.raw_text[-6:]:
                return self._expand_unsplit(first_word).with_tracked_range()
        # Like `tee`, the command may copy its input to `>(…)`.
        if stdin and any(_get_output_substitution(word) is not None for word in raw_words):
            for consumer_commands in filter(None, map(_get_output_substitution, raw_words)):
                self._evaluate_in_subshell(consumer_commands, stdin)
            raw_words = [
                word if _get_output_substitution(word) is None else word.with_text(b"/dev/null") for word in raw_words
            ]
        words = self._expand_words(raw_words)
        if not words:
            return None
        if type(first_word) is Word and not is_assignment(words[0].text):
            first_word.source_text.is_parsed = False  # A condition may have chosen another program.
        if (body := self._functions.get(words[0].text)) is not None:
            return self._call_function(body, words, stdin)
        if self._aliases and words[0].text in self._aliases:
            words = [words[0].with_text(self._aliases[words[0].text]), *words[1:]]
        return command_evaluator.evaluate_command(analysis, words, scope, stdin)

    def _call_function(self, body: list[Command], words: list[Value], stdin: Value | None) -> Value | None:
        # Conditions are not evaluated, so recursion would never end.
        is_recursive = self._call_stack.count(words[0].text) > 1
        scope = self._scope
        if is_recursive or not (self._analysis.can_nest(scope) and self._spend_on_body(body)):
            words[0].source_text.is_parsed = False
            return None
        subprocesses.set_positional_parameters(self._analysis, words, scope)
        scope.depth += 1
        self._call_stack.append(words[0].text)
        output = self.evaluate_commands(body, stdin)
        self._call_stack.pop()
        scope.depth -= 1
        return output

    def _expand_words(self, words: Sequence[Value]) -> list[Value]:
        expanded: list[Value] = []
        for word in words:
            if isinstance(word, Word):
                first_part = word.parts[0] if word.parts else None
                is_assignment_word = isinstance(first_part, bytes) and is_assignment(first_part)
                split_fields = not (is_assignment_word or self._aliases)
                expanded += expand_word(
                    word, self._analysis, self._scope, self._evaluate_substitution, split_fields=split_fields
                )
            else:
                expanded.append(word)
        return expanded

    def _expand_unsplit(self, word: Value) -> Value:
        if not isinstance(word, Word):
            return word
        return expand_word(word, self._analysis, self._scope, self._evaluate_substitution, split_fields=False)[0]

    def _evaluate_substitution(self, substitution: Substitution) -> Value | None:
        commands = substitution.commands
        if substitution.opener in (ARRAY, b"(") and not self._is_powershell:  # The second is an extended glob.
            members = [member for command in commands for member in self._expand_words(command.words)]
            if substitution.opener == ARRAY:
                members = [member.with_tracked_range() for member in members]
            return self._analysis.join_values(members, FIELD_SEPARATOR)
        return self._evaluate_in_subshell(commands, None)


def _get_body_text(name: Value, body: list[Command]) -> bytes:
    """Returns a function's body from its opening bracket to its last word. The parser needs no closing ones."""
    words = (word for command in walk_commands(body) for word in (*command.words, *dict(command.redirects).values()))
    end = max((word.end for word in words if word.source_text is name.source_text), default=name.end)
    return name.source_text.text[name.end : end].lstrip(b"() \t\n").removeprefix(b"{").strip()


def _get_output_substitution(word: Value) -> list[Command] | None:
    """Returns the commands of `word` if it is a `>(…)` substitution. They read what is written to it."""
    first_part = word.parts[0] if isinstance(word, Word) and word.parts else None
    return first_part.commands if isinstance(first_part, Substitution) and first_part.opener == b">(" else None


def _count_nodes(commands: Sequence[Command]) -> int:
    node_count = 0
    for command in walk_commands(commands):
        words = (*command.words, *(target for _, target in command.redirects))
        node_count += 1 + len(words) + sum(len(word.parts) for word in words if isinstance(word, Word))
    return node_count
