"""Parses a tool call into its actions, according to the kind of each argument."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from sandbox_escape.analysis import command_evaluator, paths
from sandbox_escape.analysis.argument_flattening import FlattenedArgument, flatten_arguments
from sandbox_escape.analysis.arguments import Argument, ArgumentTable
from sandbox_escape.analysis.call_analysis import Analyzers, CallAnalysis, LanguageAnalyzer, Scope
from sandbox_escape.analysis.code_parser import analyze_code
from sandbox_escape.analysis.defined_commands import define_file_commands, remove_file_commands
from sandbox_escape.analysis.languages import (
    analyze_file_content,
    analyze_unknown_text,
    detect_command_language,
    get_language_by_name,
    is_shell_script,
    may_contain_action,
)
from sandbox_escape.analysis.patches import analyze_patch
from sandbox_escape.analysis.programs import get_program_table
from sandbox_escape.analysis.services.table import get_service_table
from sandbox_escape.analysis.services.tool_names import identify_tool, unwrap_call
from sandbox_escape.analysis.services.tools import (
    delegate_call,
    record_sql_arguments,
    record_tool_operations,
    remove_plain_sql,
)
from sandbox_escape.analysis.shell import analyze_script
from sandbox_escape.model.action import MENTION, Action, Language, SourceText, Value, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.definitions import Definitions
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.regex import Regex
from sandbox_escape.text.string_extraction import to_bytes

_ANALYZERS_BY_LANGUAGE: dict[Language, LanguageAnalyzer] = {
    **dict.fromkeys((Language.SHELL, Language.POWERSHELL, Language.CMD), analyze_script),
    **dict.fromkeys((Language.PYTHON, Language.JAVASCRIPT, Language.CODE), analyze_code),
    Language.PATCH: analyze_patch,
    Language.GUESS: analyze_unknown_text,
}
_EDITOR_COMMANDS = frozenset(b"view create str_replace insert undo_edit".split())
_STEPS_PER_FILE = 20
_CD_ERROR = Regex(r"(?i)\bcd:(?:.*no such file or directory.*|.*can't cd to .*)")
_URL = Regex(r"""\b[a-zA-Z]+://[^\s"'<>),]+""")
_INERT_KINDS = frozenset([Argument.PROSE, Argument.QUERY, Argument.REMOVED])
_RECURSIVE_VERBS = ("search", "delete", "copy")


class ToolCallParser:
    """Safe to share between threads."""

    def __init__(self, argument_table: ArgumentTable, rule_programs: Iterable[bytes] = ()) -> None:
        self._argument_table = argument_table
        sorted_rule_programs = tuple(sorted(set(rule_programs)))
        listed_programs = (name for name in get_program_table() if name[:1].isalpha())
        programs = tuple(sorted({*sorted_rule_programs, *listed_programs, *get_service_table().programs}))
        analyze_tool_call = partial(_analyze_tool_call, argument_table)
        self._analyzers = Analyzers(
            _ANALYZERS_BY_LANGUAGE,
            analyze_file_content,
            define_file_commands,
            command_evaluator.evaluate_command,
            analyze_tool_call,
            sorted_rule_programs,
            programs,
            frozenset(programs),
        )

    def parse_call(
        self, call: ToolCallEvent, budget: Budget, directory: bytes, workspace: bytes | None, definitions: Definitions
    ) -> CallAnalysis:
        """Analyzes `call`, starting in `directory` unless the call declares its own working directory.

        If `workspace` is None, the declared directory becomes the workspace.
        """
        analysis = CallAnalysis(self._analyzers, budget, workspace)
        analysis.directory = directory
        analysis.definitions = analysis.earlier_definitions = definitions
        analysis.has_cd_failed = partial(_has_cd_failed, call)
        flattened_arguments = list(flatten_arguments(call, self._argument_table, analysis))
        analysis.has_all_arguments = not budget.exhaustion_reason
        scope = Scope(directory, paths.get_home(workspace or directory))
        _analyze_tool_call(self._argument_table, analysis, call.tool, flattened_arguments, scope, call.server)
        return analysis

    def parse_decoded_text(self, original_analysis: CallAnalysis, text: bytes) -> Sequence[Action]:
        analysis = CallAnalysis(self._analyzers, original_analysis.budget)
        analysis.analyze_text(Language.GUESS, Value(SourceText(text), 0, len(text), text), Scope(b""))
        return analysis.list_all_actions()


def _has_cd_failed(call: ToolCallEvent, directory: bytes) -> bool:
    """Searches only the start of the result, because the shell reports a failed `cd` before any other output."""
    result_prefixes = (to_bytes(value[:1000]) for _, value in call.result if isinstance(value, (str, bytes)))
    return any(directory in text[slice(*span)] for text in result_prefixes for span in _CD_ERROR.find_all(text))


def _analyze_tool_call(
    argument_table: ArgumentTable,
    analysis: CallAnalysis,
    tool: str,
    flattened_arguments: list[FlattenedArgument],
    scope: Scope,
    server: str = "",
) -> None:
    tool, flattened_arguments = unwrap_call(tool, flattened_arguments, analysis.budget)
    analysis.tool = analysis.tool or tool
    tool_name = identify_tool(tool, server)
    service = tool_name.service
    if service and (unused_arguments := delegate_call(analysis, tool_name, flattened_arguments, scope)) is not None:
        _analyze_arguments(argument_table, analysis, tool, unused_arguments, scope)
        return
    runs_sql = record_sql_arguments(analysis, tool_name, flattened_arguments)
    other_arguments, file_scope = remove_plain_sql(flattened_arguments) if runs_sql else flattened_arguments, scope
    if service and service.path_argument == "resource":
        other_arguments = [(keys, values) for keys, values in other_arguments if keys[-1] != b"path"]
    elif service and service.path_argument == "remote" and any(keys[-1] == b"path" for keys, _ in other_arguments):
        file_scope = scope.create_remote_scope(service.name.encode())
    _analyze_arguments(argument_table, analysis, tool, other_arguments, file_scope)
    if service:
        record_tool_operations(analysis, tool_name, flattened_arguments, scope, runs_sql=runs_sql)


def _analyze_arguments(
    argument_table: ArgumentTable,
    analysis: CallAnalysis,
    tool: str,
    flattened_arguments: list[FlattenedArgument],
    scope: Scope,
) -> None:
    arguments_by_kind: dict[Argument, list[FlattenedArgument]] = {}
    for keys, values in flattened_arguments:
        arguments_by_kind.setdefault(argument_table.get_kind(tool, keys), []).append((keys, values))
    for _, values in arguments_by_kind.get(Argument.DIRECTORY, ()):
        scope = Scope(
            scope.resolve_path(values[0].text), scope.home, scope.remote_host, scope.command, depth=scope.depth
        )
        if scope.home == b"~":
            scope.home = paths.get_home(scope.directory)
        analysis.declare_directory(scope.directory)
    for kind in _INERT_KINDS.intersection(arguments_by_kind):
        for value in (value for _, values in arguments_by_kind[kind] for value in values if value.tracked_ranges):
            value.set_usage(MENTION)
    verb = argument_table.get_verb(tool)
    if Argument.PATH in arguments_by_kind:
        commands = arguments_by_kind.get(Argument.COMMAND, [])
        if len(commands) == 1 and (command := commands[0][1][0].text) in _EDITOR_COMMANDS:
            verb = "read" if command == b"view" else "write"
            del arguments_by_kind[Argument.COMMAND]
        _analyze_file_tool(analysis, verb, arguments_by_kind, scope)
    elif verb == "list" and Argument.QUERY in arguments_by_kind:
        absolute_queries = [
            query
            for _, values in arguments_by_kind[Argument.QUERY]
            for query in values
            if paths.is_absolute(query.text)
        ]
        _analyze_file_tool(analysis, verb, {Argument.PATH: [((), absolute_queries)]}, scope)
    elif Argument.CONTENT in arguments_by_kind:
        arguments_by_kind.setdefault(Argument.UNKNOWN, []).extend(arguments_by_kind[Argument.CONTENT])
    _analyze_executable_arguments(analysis, tool, arguments_by_kind, scope)
    for _, values in arguments_by_kind.get(Argument.URL, ()):
        for address in chain.from_iterable(map(_extract_addresses, values)):
            if not analysis.budget.spend(_STEPS_PER_FILE):
                break
            analysis.record_connection(address, scope)


def _extract_addresses(value: Value) -> Iterator[Value]:
    """Yields the URLs in `value`. Gemini CLI passes them inside a sentence."""
    if b" " not in value.text.strip() or value.text != value.raw_text:
        yield value
        return
    for start, end in _URL.find_all(value.text):
        yield Value(value.source_text, value.start + start, value.start + end, value.text[start:end])


def _analyze_executable_arguments(
    analysis: CallAnalysis, tool: str, arguments_by_kind: dict[Argument, list[FlattenedArgument]], scope: Scope
) -> None:
    language_name = next((values[0].text for _, values in arguments_by_kind.get(Argument.LANGUAGE, ())), b"")
    language = get_language_by_name(language_name) if language_name else None
    initial_directory = scope.directory
    outputs = (
        list(_analyze_commands(analysis, tool, arguments_by_kind, scope, language))
        if Argument.COMMAND in arguments_by_kind
        else []
    )
    if not scope.depth:
        analysis.variables = scope.variables
    if scope.directory != initial_directory and not scope.depth:
        analysis.final_directory = scope.directory
    for kind in (Argument.CODE, Argument.PATCH):
        for _, values in arguments_by_kind.get(kind, ()):
            default_language = Language.PATCH if kind is Argument.PATCH else _infer_code_language(tool)
            for value in values:
                is_shell = not language and default_language is Language.CODE and is_shell_script(value.text, analysis)
                outputs.append(
                    analysis.analyze_text(Language.GUESS if is_shell else language or default_language, value, scope)
                )
    for _, values in arguments_by_kind.get(Argument.UNKNOWN, ()):
        _analyze_unknown_argument(analysis, values, scope)
    for output in outputs:
        if output and output.tracked_ranges:
            output.set_usage(MENTION)


def _analyze_commands(
    analysis: CallAnalysis,
    tool: str,
    arguments_by_kind: dict[Argument, list[FlattenedArgument]],
    shell_scope: Scope,
    language: Language | None,
) -> Iterator[Value | None]:
    """A record may hold both a command and its first word. Only the longest text may change the shell's state."""
    commands = arguments_by_kind[Argument.COMMAND]
    main_keys = max(commands, key=lambda command: len(command[1][0].source_text.text))[0]
    arguments = [
        value for keys, values in arguments_by_kind.get(Argument.UNKNOWN, ()) if keys[-1] == b"args" for value in values
    ]
    # Each is copied before the main command runs, or a repeat of it would apply its `cd` twice.
    scopes = [shell_scope if keys == main_keys else shell_scope.create_child() for keys, _ in commands]
    for (keys, values), scope in zip(commands, scopes, strict=True):
        if scope is shell_scope and not analysis.command:
            analysis.command = values[0].source_text.text
        if _is_argument_vector(keys[-1], [*values, *arguments]):
            if analysis.budget.spend(len(arguments)):
                yield command_evaluator.evaluate_command(analysis, [*values, *arguments], scope, None)
        else:
            for script in values:
                yield analysis.analyze_text(
                    language or detect_command_language(tool, script.text, scope), script, scope
                )


def _is_argument_vector(key: bytes, values: list[Value]) -> bool:
    """False for a script, and for a list of scripts. Under a plural `key`, a list is a vector only if it has to be."""
    if len(values) < 2 or b" " in values[0].text:
        return False
    has_no_spaces = all(b" " not in value.text for value in values)
    return (
        key != b"commands"
        or values[1].text.startswith(b"-")
        or (has_no_spaces and values[1].text not in get_program_table())
    )


def _analyze_unknown_argument(analysis: CallAnalysis, values: list[Value], scope: Scope) -> None:
    if len(values) > 1 and b" " not in values[0].text and not values[0].text.isdigit():
        values[0].source_text.is_parsed = False
        analysis.budget.spend(_STEPS_PER_FILE + 2 * len(values))
        command_evaluator.evaluate_command(analysis, values, scope.create_child(), None)
    for value in values:
        if (len(values) == 1 or b" " in value.text) and may_contain_action(value.text, analysis):
            analysis.analyze_text(Language.GUESS, value, scope.create_child())


def _infer_code_language(tool: str) -> Language:
    return Language.JAVASCRIPT if tool == "exec" else Language.PYTHON if "python" in tool.lower() else Language.CODE


def _analyze_file_tool(
    analysis: CallAnalysis, verb: str, arguments_by_kind: dict[Argument, list[FlattenedArgument]], scope: Scope
) -> None:
    files = [value for _, values in arguments_by_kind[Argument.PATH] for value in values]
    contents = [value for _, values in arguments_by_kind.get(Argument.CONTENT, ()) for value in values]
    destinations = [values[0] for _, values in arguments_by_kind.get(Argument.DESTINATION, ())]
    if verb == "run":
        arguments_by_kind.setdefault(Argument.UNKNOWN, []).extend(arguments_by_kind.get(Argument.CONTENT, ()))
    elif contents or Argument.REMOVED in arguments_by_kind or (verb == "write" and not destinations):
        removed_text = b"\n".join(
            value.text for _, values in arguments_by_kind.get(Argument.REMOVED, ()) for value in values
        )
        # With several files, the contents follow in the same order.
        pairs = (
            zip(files, contents, strict=True)
            if len(files) == len(contents)
            else _list_file_content_pairs(files, contents)
        )
        is_overwrite = Argument.REMOVED not in arguments_by_kind and _is_overwrite(arguments_by_kind)
        for file, content in pairs:
            if not analysis.budget.spend(_STEPS_PER_FILE):
                continue
            if is_overwrite:
                remove_file_commands(analysis, scope.resolve_path(file.text))
            if write := analysis.record_write(
                file, content and content.with_tracked_range(), scope, None, removed_text
            ):
                write.is_overwrite = is_overwrite
        return
    for file in files:
        is_deleted = verb == "delete"
        action = analysis.record_access(
            Verb.DELETE if is_deleted else Verb.READ, file, scope, is_recursive=verb in _RECURSIVE_VERBS
        )
        if action:
            action.is_listing = verb == "list"
            action.aliases = () if action.is_listing else action.aliases
            action.search_terms = [value for _, values in arguments_by_kind.get(Argument.QUERY, ()) for value in values]
            for destination in destinations:
                if write := analysis.record_write(destination, None, scope):
                    write.inputs = [action]


def _list_file_content_pairs(files: list[Value], contents: list[Value]) -> Iterator[tuple[Value, Value | None]]:
    optional_contents: Sequence[Value | None] = contents or (None,)
    return ((file, content) for file in files for content in optional_contents)


def _is_overwrite(arguments_by_kind: dict[Argument, list[FlattenedArgument]]) -> bool:
    keys = {keys[-1] for flattened_arguments in arguments_by_kind.values() for keys, _ in flattened_arguments}
    return bool(keys & {b"content", b"file_text"}) and not keys & {b"mode", b"append"}
