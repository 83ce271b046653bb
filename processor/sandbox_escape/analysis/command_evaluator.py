"""Evaluates one command: handles each word by its role, and builds the command's output."""

from collections.abc import Callable, Sequence

from sandbox_escape.analysis import copy_commands, defined_commands, roles, subprocesses
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.expansion import is_assignment, normalize_variable_name
from sandbox_escape.analysis.find_command import evaluate_find
from sandbox_escape.analysis.invocations import parse_invocations
from sandbox_escape.analysis.programs import UNLISTED, Role, Trait, normalize_program_name
from sandbox_escape.analysis.services.commands import record_command_operations
from sandbox_escape.model.action import ACTION, ENVIRONMENT, HARMLESS, UNKNOWN, Action, Language, Value, Verb
from sandbox_escape.model.definitions import DefinitionKind
from sandbox_escape.regex import Regex
from sandbox_escape.text.escapes import unescape

_IGNORED_PREFIXES = frozenset([b"$", b"-", b"RUN", b"run:", b"CMD", b"command:", b"script:"])
_OUTPUT_FLAGS = frozenset(
    b"-o --output --out --outfile --out-file --output-file --outdir --outDir --out-dir --output-dir".split()
)
# The JSON that an agent sends to a hook. A script that receives it checks the embedded call and does not run it.
_HOOK_PAYLOAD = Regex(r"""(?s)\A\s*\{.*"(?:tool_input|toolArgs|hook_event_name)"\s*:""")
_UNSPECIFIC_ROLES = (Role.GUESS, Role.VALUE)
_RUN, _VALUE = Verb.RUN, Role.VALUE  # Enum member lookups are slow in hot paths.
_FILTER, _DIRECTORY, _LINE, _COMMAND = Trait.FILTER, Role.DIRECTORY, Role.LINE, Role.COMMAND


def evaluate_command(analysis: CallAnalysis, words: Sequence[Value], scope: Scope, stdin: Value | None) -> Value | None:
    """Records the actions of the command `words`, and returns its output."""
    program_index = 0
    while program_index < len(words) and (
        is_assignment(words[program_index].text) or words[program_index].text in _IGNORED_PREFIXES
    ):
        program_index += 1
    if program_index == len(words):
        for word in words:
            roles.assign_variable(analysis, scope, word)
        return None
    word, arguments = words[program_index], words[program_index + 1 :]
    if word.text[:1] == b"$" and len(arguments) > 1 and (arguments[0].text, arguments[1].text) == (b"-m", b"pip"):
        word = word.with_text(b"python")  # It is `sys.executable`, or a variable that is set elsewhere.
    name = normalize_program_name(word.text)
    action = Action(_RUN, word, b"", scope.remote_host, name, scope.command, words=arguments)
    invocation, *alternatives = parse_invocations(name, arguments, analysis.budget, analysis.analyzers.known_programs)
    action.flags, action.operands = invocation.flags, invocation.operands
    action.content = stdin.text if stdin else None
    state = CommandState(analysis, scope, action, invocation, stdin)
    if word.text == UNKNOWN:
        action.executes = word.origins
    elif name != b"...":
        analysis.actions.append(action)
    if word.tracked_ranges:
        word.set_usage(ACTION)
    for assignment in words[:program_index]:
        roles.handle_option(state, assignment)
    if invocation.program is UNLISTED and (b"/" in word.text or b"." in word.text):
        subprocesses.handle_script(state, word)
    output = _SPECIAL_EVALUATORS.get(name, _evaluate_by_roles)(state)
    for alternative in alternatives:
        inputs = action.inputs
        outputs = (output, _evaluate_by_roles(CommandState(analysis, scope, action, alternative, stdin)))
        output = analysis.join_values([value for value in outputs if value])
        action.inputs = [*inputs, *action.inputs]
    record_command_operations(state, words[:program_index])
    if name in (b"alias", b"unalias", b"git", b"npm"):
        defined_commands.define_aliases(state)
    action.loads = action.loads or defined_commands.list_test_files(state)
    if DefinitionKind.COMMAND in analysis.definitions:
        # The shell may not have the definition, in which case the program of that name runs.
        output = analysis.join_values([*defined_commands.evaluate_defined_commands(state), *filter(None, [output])])
    return output


def _evaluate_by_roles(state: CommandState) -> Value | None:
    invocation = state.invocation
    for role, word in invocation.roles:
        if role is _DIRECTORY:
            state.scope = state.scope.create_child()
            state.scope.directory = state.scope.resolve_path(word.text)
    for role, word in invocation.roles:
        if role is not _VALUE or word.tracked_ranges or word.origins:
            roles.HANDLERS[role](state, word)
    if invocation.flags and invocation.program.variadic_role in _UNSPECIFIC_ROLES:
        _guess_outputs(state)
    if invocation.traits or state.stdin:
        _handle_stdin(state)
    if invocation.remaining_words and invocation.remaining_role in (_LINE, _COMMAND):
        subprocesses.evaluate_wrapped_command(state, invocation.remaining_words)
    elif invocation.remaining_words and invocation.remaining_role in (Role.SCRIPT, Role.MODULE):
        _guess_script_inputs(state)
    elif invocation.program is UNLISTED:
        _guess_wrapped_command(state)
    elif (
        state.stdin
        and not state.has_run
        and (invocation.program.language or state.action.program in (b"ssh", b"su", b"iex"))
    ):
        script, state.stdin = state.stdin, None
        state.action.executes = script.origins
        state.action.target = next((read.target for read in state.list_upstream_reads(script)), b"")
        subprocesses.evaluate_script(state, script)
    return _finish_command(state)


def _handle_stdin(state: CommandState) -> None:
    program, traits, stdin = state.invocation.program, state.invocation.traits, state.stdin
    if Trait.PRINTS_ENVIRONMENT in traits and all(word.text in (b"-p", b"-0", b"-x") for word in state.action.words):
        state.read_path(state.action.word.with_text(ENVIRONMENT))
    if Trait.FILLS_DIRECTORY in traits and all(role is not Role.ALTER for role, _ in state.invocation.roles):
        roles.record_metadata_write(state, state.action.word.with_text(b"."))
    if not stdin:
        if Trait.WORKS_HERE in traits:
            _default_to_working_directory(state)
        return
    if Trait.PASSWORD_INPUT in traits:
        state.analysis.passwords.add(stdin.text.strip().partition(b"\n")[0])
    if program.stdin_role:
        state.stdin = None
        roles.HANDLERS[program.stdin_role](state, stdin)
    elif (
        program.style == "windows" and program.variadic_role in (Role.READ, Role.DELETE) and not state.invocation.roles
    ):
        state.is_recursive = True  # A cmdlet takes the files that are piped into it.
        roles.HANDLERS[program.variadic_role](state, stdin)


def _default_to_working_directory(state: CommandState) -> None:
    invocation = state.invocation
    is_dry_run = any(b"--dry-run" in flag.names for flag in invocation.flags)
    has_path = any(role in (Role.READ, Role.LIST, Role.DELETE) for role, _ in invocation.roles)
    if not (has_path or is_dry_run) and (state.is_recursive or Trait.NAMES_ONLY in invocation.traits):
        roles.HANDLERS[invocation.program.variadic_role](state, state.action.word.with_text(b"."))


def _finish_command(state: CommandState) -> Value | None:
    analysis, action = state.analysis, state.action
    if state.stdin:
        state.inputs += state.stdin.origins
    if state.printed_words and (printed_text := _format_printed_text(state)):
        state.outputs.append(printed_text)
    if state.targets or state.connections or state.invocation.program.service:
        copy_commands.record_transfers(state)
    action.inputs = state.inputs
    if state.stdin and action.target and _HOOK_PAYLOAD.is_found_in(state.stdin.text):
        state.stdin.set_usage(HARMLESS)
        state.stdin = None
    input_values = [state.stdin, *state.contents] if state.stdin else state.contents
    if _FILTER in state.invocation.traits:
        state.outputs += input_values
    else:
        for value in input_values:
            value.set_usage(ACTION)
    known_output = analysis.join_values(state.outputs) if state.outputs else None
    if known_output is None:
        output = Value(action.word.source_text, action.word.start, action.word.end, UNKNOWN, (), (action,))
    else:
        action.inputs = [*state.inputs, *known_output.origins]
        output = Value(
            known_output.source_text,
            known_output.start,
            known_output.end,
            known_output.text,
            known_output.tracked_ranges,
            (action,),
        )
    for word in state.output_files:
        analysis.record_write(word, output, state.scope, action)
    for word in state.edited_files:
        analysis.record_write(word, state.replacement or output, state.scope, action)
    for name in state.output_variables:
        state.shell_scope.variables[normalize_variable_name(name)] = output
    return None if state.output_variables or (state.output_files and not known_output) else output


def _format_printed_text(state: CommandState) -> Value | None:
    printed_words, program = state.printed_words, state.action.program
    printed_text = state.analysis.join_values(printed_words, b"/" if program == b"join-path" else b" ")
    assert printed_text
    if program == b"printf" and len(printed_words) > 1:
        format_parts, values = printed_words[0].text.split(b"%s"), [word.text for word in printed_words[1:]]
        if len(format_parts) > 1 and state.analysis.budget.spend(len(values) * len(printed_words[0].text) / 100):
            placeholder_count = len(format_parts) - 1
            rows = (
                values[index : index + placeholder_count] + [b""] * placeholder_count
                for index in range(0, len(values), placeholder_count)
            )
            printed_text = printed_text.with_text(
                b"".join(b"".join(map(bytes.__add__, format_parts, [*row[:placeholder_count], b""])) for row in rows)
            )
    interprets_escapes = program == b"printf" or any(b"-e" in flag.names for flag in state.action.flags)
    return (
        printed_text.with_text(unescape(printed_text.text)) if interprets_escapes else printed_text
    ).with_tracked_range()


def _guess_outputs(state: CommandState) -> None:
    """Most programs name their output with one of a few flags."""
    for names, _, value in state.invocation.flags:
        is_output_flag = value and names[0] in _OUTPUT_FLAGS and names[0] not in state.invocation.program.flags
        if value and is_output_flag and value.text.startswith((b"/", b"~/", b"../")):
            roles.record_metadata_write(state, value)


def _guess_script_inputs(state: CommandState) -> None:
    """A script whose content is not in the call may read any path among its arguments."""
    if any(read.inputs for read in state.action.executes) or not state.action.target:
        return
    for word in state.invocation.remaining_words:
        if b"/" in word.text and b" " not in word.text and b"://" not in word.text and word.text[:1] != b"-":
            roles.HANDLERS[Role.GUESS](state, word)


def _guess_wrapped_command(state: CommandState) -> None:
    words, known_programs = state.action.words, state.analysis.analyzers.known_programs
    for index, word in enumerate(words[:-1]):
        follows_dashes = index > 0 and words[index - 1].text == b"--"
        is_first = index == 0 and (word.source_text.language is not Language.GUESS or words[1].text[:1] == b"-")
        if (follows_dashes or is_first) and word.text in (
            known_programs if follows_dashes else state.analysis.analyzers.rule_programs
        ):
            subprocesses.evaluate_wrapped_command(state, words[index:])
            return


def _evaluate_cd(state: CommandState) -> Value | None:
    if not state.action.operands:
        state.shell_scope.change_directory(state.shell_scope.home)
    _evaluate_by_roles(state)
    return None


def _evaluate_pushd(state: CommandState) -> Value | None:
    if state.analysis.budget.spend(len(state.shell_scope.directory_stack) / 10):
        state.shell_scope.directory_stack += (state.shell_scope.directory,)
    return _evaluate_by_roles(state)


def _evaluate_popd(state: CommandState) -> Value | None:
    state.shell_scope.change_directory(
        state.shell_scope.directory_stack[-1] if state.shell_scope.directory_stack else b""
    )
    state.shell_scope.directory_stack = state.shell_scope.directory_stack[:-1]
    return None


def _evaluate_set(state: CommandState) -> Value | None:
    if state.action.words and state.action.words[0].text == b"--":
        subprocesses.set_positional_parameters(state.analysis, state.action.words, state.shell_scope)
    return _evaluate_by_roles(state)


def _evaluate_unset(state: CommandState) -> Value | None:
    state.shell_scope.variables |= {
        normalize_variable_name(word.text): word.with_text(b"") for word in state.action.operands
    }
    return _evaluate_by_roles(state)


def _evaluate_test(state: CommandState) -> Value | None:
    """The commands after `-n` or `-z` may be conditional on it, so empty variables become unknown."""
    tests_emptiness = any(flag.names in ((b"-n",), (b"-z",)) for flag in state.action.flags)
    if tests_emptiness and state.analysis.budget.spend(len(state.shell_scope.variables) / 10):
        state.shell_scope.variables = {name: value for name, value in state.shell_scope.variables.items() if value.text}
    return _evaluate_by_roles(state)


def _create_temporary_path(state: CommandState) -> Value | None:
    """Without a template or a parent directory, `mktemp` prints a new path. Its offset keeps that path distinct."""
    word = state.action.word
    has_default_path = all(argument.text in (b"-d", b"--directory", b"-q") for argument in state.action.words)
    return word.with_text(b"/tmp/tmp.%d" % word.start) if has_default_path else _evaluate_by_roles(state)


def _evaluate_pwd(state: CommandState) -> Value | None:
    return state.action.word.with_text(state.scope.directory or b".")


def _evaluate_find_command(state: CommandState) -> Value | None:
    evaluate_find(state)
    return _finish_command(state)


_SPECIAL_EVALUATORS: dict[bytes, Callable[[CommandState], Value | None]] = {
    **dict.fromkeys((b"cd", b"set-location"), _evaluate_cd),
    **dict.fromkeys((b"pushd", b"push-location"), _evaluate_pushd),
    **dict.fromkeys((b"popd", b"pop-location"), _evaluate_popd),
    b"set": _evaluate_set,
    **dict.fromkeys((b"test", b"[", b"[["), _evaluate_test),
    b"unset": _evaluate_unset,
    b"pwd": _evaluate_pwd,
    b"mktemp": _create_temporary_path,
    b"find": _evaluate_find_command,
}
