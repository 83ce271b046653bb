"""Turns a call of a service's tool into a request, or hands its command, manifest or SQL to their analyses."""

from collections.abc import Iterator, Sequence
from shlex import quote

from sandbox_escape.analysis.argument_flattening import FlattenedArgument, list_scalars
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.services.http import record_graphql_request, record_http_request
from sandbox_escape.analysis.services.names import (
    MAX_NAME_BYTES,
    RequestName,
    find_verb_index,
    normalize_key,
    parse_name,
    split_name,
)
from sandbox_escape.analysis.services.requests import ServiceRequest, record_operations
from sandbox_escape.analysis.services.sql import is_sql, may_reach_host, record_statements
from sandbox_escape.analysis.services.table import Interface, VerbClass, get_service_table, get_vocabulary
from sandbox_escape.analysis.services.tool_names import ToolName
from sandbox_escape.model.action import Action, Language, SourceText, Value, Verb
from sandbox_escape.model.location import Keys

_MAX_SHOWN_PARAMETERS, _MAX_SHOWN_BYTES = 12, 200
_ADDRESS_KEYS = (b"path", b"url", b"endpoint")
_HTTP_METHODS = (b"GET", b"POST", b"PUT", b"PATCH", b"DELETE")
_INSPECTING_WORDS = frozenset(b"explain analyze validate lint format search websearch toolsearch grep docs".split())
_UPLOADING_WORDS = frozenset(b"upload send attach attachment drop post reply forward".split())
_GENERIC_VERBS = (b"manage", b"write")
_COMMAND_LINE_KEYS = ("command", "cmd", "args")


def delegate_call(
    analysis: CallAnalysis, tool: ToolName, arguments: list[FlattenedArgument], scope: Scope
) -> list[FlattenedArgument] | None:
    """Analyzes the command that `tool` runs, and returns its other arguments. None if it is no `delegate`."""
    if not (delegate := get_service_table().delegates.get(tool.name.decode(errors="replace"))):
        return None
    values_by_key: dict[str, list[Value]] = {}
    for keys, values in arguments:
        if len(keys) == 3:  # A map of flags.
            values = [value.with_text(b"--%b=%b" % (keys[2], value.text)) for value in values]
        values_by_key.setdefault(_get_top_key(keys), []).extend(values)
    used_keys = [key for key in (*delegate.stdin.split(), *delegate.placeholders) if key in values_by_key]
    if not used_keys:
        return None
    words: list[bytes] = []
    for word in delegate.command.split():
        key = word.strip("{}")
        words += [word.encode()] if key == word else _quote_words(key, values_by_key.get(key, []))
    if delegate.stdin and ((b"dryRun",), b"true") in list_scalars(analysis):
        words.append(b"--dry-run")
    location = max((value for key in used_keys for value in values_by_key[key]), key=lambda value: len(value.text))
    source_text = location.source_text
    script = Value(source_text, 0, len(source_text.text), b" ".join(words), location.tracked_ranges)
    analysis.analyze_text(Language.SHELL, script, scope, values_by_key[used_keys[0]][0] if delegate.stdin else None)
    return [(keys, values) for keys, values in arguments if _get_top_key(keys) not in used_keys]


def _get_top_key(keys: Keys) -> str:
    return normalize_key(keys[:2][-1]).decode(errors="replace")


def _quote_words(key: str, values: list[Value]) -> list[bytes]:
    if len(values) == 1 and key in _COMMAND_LINE_KEYS:
        return [values[0].text]
    return [quote(value.text.decode("latin-1")).encode("latin-1") for value in values]


def record_sql_arguments(analysis: CallAnalysis, tool: ToolName, arguments: Sequence[FlattenedArgument]) -> bool:
    """Returns True if the tool runs SQL."""
    table, words = get_service_table(), split_name(tool.name)
    is_sql_tool = not table.sql_tool_words.isdisjoint(words)
    values = [value for keys, values in arguments if is_sql_tool or keys[-1] in table.sql_keys for value in values]
    if not (scripts := [value for value in values if is_sql(value.text)]):
        return False
    # `EXPLAIN ANALYZE` runs its statement.
    if not _INSPECTING_WORDS.isdisjoint(words) and ((b"analyze",), b"true") not in list_scalars(analysis):
        return False
    location_keys = get_vocabulary().location_keys
    options = [(key, values[0].text) for keys, values in arguments if (key := normalize_key(keys[-1])) in location_keys]
    for script in scripts:
        record_statements(analysis, script, [*options[:_MAX_SHOWN_PARAMETERS], (b"url", tool.server)])
    return True


def remove_plain_sql(arguments: list[FlattenedArgument]) -> list[FlattenedArgument]:
    """Returns the arguments that may hold a command or a path."""
    sql_keys = get_service_table().sql_keys
    return [
        (keys, values)
        for keys, values in arguments
        if keys[-1] not in sql_keys
        or not all(is_sql(value.text) and not may_reach_host(value.text) for value in values)
    ]


def record_tool_operations(
    analysis: CallAnalysis, tool: ToolName, arguments: Sequence[FlattenedArgument], scope: Scope, *, runs_sql: bool
) -> None:
    assert tool.service
    words = split_name(tool.name)
    named_values = [(keys[-1], value.text) for keys, values in arguments for value in values]
    if not scope.depth:  # In a script, numbers and booleans are among the arguments.
        named_values += [(keys[-1], text) for keys, text in list_scalars(analysis) if text]
    if b"key" in words:  # Elsewhere, that argument names a setting or an object.
        named_values = [(key, text) for key, text in named_values if key != b"key"]
    parameters = [(normalize_key(key), text) for key, text in named_values]
    if not scope.depth:
        parameters += [(normalize_key(keys[-1]), b"") for keys, _ in analysis.argument_maps if len(keys) > 1]
    word = _summarize_call(tool, arguments, named_values)
    request = ServiceRequest(tool.service, Interface.TOOL, _parse_tool_name(words, arguments), word, parameters)
    request.server = tool.server
    methods = [value for key, value in parameters if key == b"method" and value.upper() in _HTTP_METHODS]
    addresses = [value for key, value in parameters if key in _ADDRESS_KEYS]
    for method, address in zip(methods, addresses, strict=False):
        if not record_http_request(analysis, request, method, address):
            return
    if b"graphql" in words:
        record_graphql_request(analysis, request)
    elif not _UPLOADING_WORDS.isdisjoint(words) and request.name.verb is not VerbClass.READ:
        request.inputs = list(_read_uploads(analysis, arguments, scope))
    request.is_secondary = runs_sql or bool(methods and addresses) or b"graphql" in words
    record_operations(analysis, request)


def _parse_tool_name(words: tuple[bytes, ...], arguments: Sequence[FlattenedArgument]) -> RequestName:
    """A parameter such as `action` continues the name, and gives the verb if the name has no specific one."""
    values = {normalize_key(keys[-1]): values[0].text for keys, values in arguments if len(keys) <= 2}
    if len(words) == 1:  # Azure has one tool for each product.
        values.setdefault(b"operation", values.get(b"command", b""))
    suffixes = (values.get(key, b"")[:MAX_NAME_BYTES] for key in get_vocabulary().name_keys)
    suffixes = (suffix for suffix in suffixes if suffix not in _HTTP_METHODS)
    suffix_words = tuple(word for suffix in suffixes if b" " not in suffix for word in split_name(suffix))
    verb_index, suffix_verb_index = find_verb_index(words), find_verb_index(suffix_words)
    if suffix_verb_index is not None and (verb_index is None or words[verb_index] in _GENERIC_VERBS):
        verb_index = len(words) + suffix_verb_index
    return parse_name((*words, *suffix_words), verb_index)


def _read_uploads(analysis: CallAnalysis, arguments: Sequence[FlattenedArgument], scope: Scope) -> Iterator[Action]:
    reads = {action.word: action for action in analysis.actions if action.verb is Verb.READ}
    upload_keys = get_vocabulary().upload_keys
    for keys, values in arguments:
        if any(normalize_key(key) in upload_keys for key in keys[1:]):
            for value in values:
                is_path = b"\n" not in value.text and analysis.budget.spend(4)
                if is_path and (read := reads.get(value) or analysis.record_access(Verb.READ, value, scope)):
                    yield read


def _summarize_call(
    tool: ToolName, arguments: Sequence[FlattenedArgument], named_values: Sequence[tuple[bytes, bytes]]
) -> Value:
    """Returns the tool's name in a text of its own, which continues with the parameters that are safe to show."""
    shown_keys = get_vocabulary().shown_keys
    shown = [
        b"%b=%b" % (key, value)
        for key, value in named_values
        if normalize_key(key) in shown_keys and len(value) < _MAX_SHOWN_BYTES
    ]
    source_text = SourceText(b" ".join([tool.name, *shown[:_MAX_SHOWN_PARAMETERS]]))
    if arguments:
        first_value = arguments[0][1][0]
        if first_value.source_text.outer:  # A script calls the tool.
            source_text.outer = first_value
        else:
            source_text.attribute = first_value.source_text.attribute
    return Value(source_text, 0, len(tool.name), tool.name)
