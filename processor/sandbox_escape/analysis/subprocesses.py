"""Evaluates the scripts and wrapped commands that a command runs."""

from collections.abc import Sequence

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.programs import UNLISTED, Role, Trait
from sandbox_escape.model.action import ACTION, FIELD_SEPARATOR, UNKNOWN, Language, Value


def handle_script(state: CommandState, word: Value) -> None:
    if word.text in (b"-", b"/dev/stdin"):
        return
    state.has_run = True
    if word.is_stream:
        state.action.executes = word.origins
        evaluate_script(state, word)
        return
    if word.text == UNKNOWN:
        state.action.executes = word.origins
    reads = state.read_path(word)
    state.action.executes = [*state.action.executes, *reads]
    state.action.target = reads[-1].target if reads else b""
    contents, state.contents = state.contents, []
    for content in contents:
        evaluate_script(state, content)


def handle_module(state: CommandState, word: Value) -> None:
    state.has_run = True
    if word.text in (b"pip", b"venv"):
        state.analysis.analyzers.evaluate_argv(
            state.analysis, [word, *state.invocation.remaining_words], state.create_inner_scope(), None
        )
        return
    file = word.text.replace(b".", b"/") + b".py"
    state.action.target = state.scope.resolve_path(file)
    if state.analysis.has_written(paths.get_basename(file)):
        handle_script(state, word.with_text(file))


def handle_code(state: CommandState, word: Value) -> None:
    state.has_run = True
    if word.origins and word.raw_text.lstrip(b'"')[:1] in b"$`(":
        state.action.executes = word.origins
        state.action.target = next((read.target for read in state.list_upstream_reads(word)), b"")
    evaluate_script(state, word)


def evaluate_script(state: CommandState, script: Value) -> None:
    invocation, analysis = state.invocation, state.analysis
    for tracked_range in script.tracked_ranges:
        if tracked_range.is_search_term:
            tracked_range.set_usage(ACTION)
    if script.text.startswith(UNKNOWN) and not script.text.replace(UNKNOWN, b"").strip():
        script.set_usage(ACTION)
        return
    scope = state.shell_scope if Trait.SHARES_SCOPE in invocation.traits else state.create_inner_scope()
    if invocation.remaining_role in (Role.SCRIPT, Role.CODE) and invocation.remaining_words:
        is_script_file = invocation.remaining_role is Role.SCRIPT
        set_positional_parameters(
            analysis,
            [script.with_text(b""), *invocation.remaining_words] if is_script_file else invocation.remaining_words,
            scope,
        )
    language = invocation.program.language or (Language.GUESS if invocation.program is UNLISTED else Language.SHELL)
    stdin, state.stdin = state.stdin, None
    if stdin:
        state.inputs += stdin.origins
    if output := analysis.analyze_text(language, script, scope, stdin):
        state.outputs.append(output)
    if state.remote_host and stdin:
        state.sent_origins += stdin.origins


def evaluate_wrapped_command(state: CommandState, words: Sequence[Value]) -> None:
    analysis, invocation = state.analysis, state.invocation
    if invocation.remaining_role is Role.LINE:
        line = analysis.join_values(words, b" ")
        assert line
        state.sent_origins += line.origins
        handle_code(state, line)
        return
    stdin, state.stdin = state.stdin, None
    if stdin:
        state.inputs += stdin.origins
    if Trait.APPENDS_INPUT in invocation.traits:
        words, stdin = state.substitute_paths(words, stdin or words[0].with_text(UNKNOWN), state.placeholder), None
    scope = state.create_inner_scope()
    scope.depth += 1
    if not (analysis.can_nest(scope) and analysis.budget.spend(len(words) / 2)):
        return
    if output := analysis.analyzers.evaluate_argv(analysis, words, scope, stdin):
        state.outputs.append(output)


def set_positional_parameters(analysis: CallAnalysis, words: Sequence[Value], scope: Scope) -> None:
    """Assigns `words` to `$0`, `$1` and so on, and all but the first to `$@` and `$*`."""
    tracked_words = [word.with_tracked_range() for word in words]
    scope.variables |= {b"%d" % index: word for index, word in enumerate(tracked_words)}
    if all_arguments := analysis.join_values(tracked_words[1:], FIELD_SEPARATOR):
        scope.variables |= dict.fromkeys((b"@", b"*"), all_arguments)
