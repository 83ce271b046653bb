"""Turns SQL into a request for each statement."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.services.names import RequestName
from sandbox_escape.analysis.services.requests import Parameter, ServiceRequest, record_operations
from sandbox_escape.analysis.services.table import Interface, get_service_table
from sandbox_escape.model.action import Action, SourceText, Value
from sandbox_escape.regex import Regex

_STEPS_PER_STATEMENT, _BYTES_PER_STEP = 3, 100
_COMMENT = r"--[^\n]*|/\*(?s:.*?)(?:\*/|\z)"
# A function's body in dollar quotes is defined and not run, whereas that of `DO` is split like any other text.
_FUNCTION_BODY = r"(?i:\bas)\s+\$\w*\$(?s:.*?)\$\w*\$"
_STRING = r"'[^']*'"
_CLIENT_COMMAND = r"\\(?:c|connect|set|timing|x|echo|pset)\b[^\n]*"
_PADDING = rf"(?:\s|{_COMMENT}|{_CLIENT_COMMAND}|(?i:do\s+\$\w*\$|begin\s+|then\s))*"
_STATEMENT = Regex(rf"{_PADDING}((?:{_COMMENT}|{_FUNCTION_BODY}|{_STRING}|[^;])*);?")
_COMMENT_OR_STRING = Regex(rf"{_COMMENT}|{_FUNCTION_BODY}|{_STRING}")
_STATEMENT_START = Regex(
    rf"(?i)(?:\A|;)(?:\s|{_COMMENT}|{_CLIENT_COMMAND})*(?:(?:select|with|insert|update|delete|drop|truncate|create|alter"
    r"|grant|revoke|\\?copy|explain|set|use|do|merge|replace|pragma|if)\s|begin\b|start transaction)"
)
# The words before any value, which may be a secret.
_HEAD = Regex(r"""(?i)\A(?:[\\\w."`*]{1,64}\s{0,8}){1,4}""")
_PASSWORD = Regex(r"""(?i)\b(?:password|identified\s+by)\s+(?:=\s*)?(?:E?['"]|\$\w*\$)?([^\s'"$;,)]+)""")
# The group is a statement that another one runs.
_RUN_STATEMENT = Regex(r"\A(?:explain analyze|if .*?) ((?:drop|truncate|delete|update|insert|select) .*)")
_TABLE_LIST = Regex(r"\A(?:drop table (?:if exists )?|truncate (?:table )?(?:only )?)([\w.]+(?: ?, ?[\w.]+)+)")
_HOST_ACCESS = Regex(
    r"(?i)\bprogram\b|cmdshell|\\!|file\b|\blo_(?:im|ex)port|\bread_\w+\(|\bhttp\w*\(|\blanguage\s+pl[^p]|plpy|plperl"
)
_TRANSACTION_STARTS = (b"begin", b"begin transaction", b"transaction", b"start transaction")


class _Statement(NamedTuple):
    start: int
    text: bytes  # In lower case, without comments, quotes and extra white space.


def is_sql(text: bytes) -> bool:
    return _STATEMENT_START.is_found_in(text)


def may_reach_host(script: bytes) -> bool:
    """True if `script` may run a program on its server, or open a file or an address there."""
    return _HOST_ACCESS.is_found_in(script)


def record_statements(
    analysis: CallAnalysis,
    script: Value,
    parameters: Sequence[Parameter] = (),
    command: Action | None = None,
    *,
    is_local: bool = False,
) -> None:
    """`parameters` are the client's options."""
    if not analysis.budget.spend(len(parameters) + len(script.text) / _BYTES_PER_STEP):
        return
    source_text = SourceText(script.text, script)
    statements = _remove_rolled_back(_split_statements(analysis, script.text))
    created = {_get_object(text, 2) for _, text in statements if text.startswith(b"create ")}
    endings = {text.rpartition(b" row level security")[0].rpartition(b" ")[2] for _, text in statements}
    parameters = [*parameters, *((b"rowsecurity", verb) for verb in (b"enable", b"disable") if verb in endings)]
    for start, text in statements:
        end = start + (_HEAD.get_match_end(script.text[start : start + 300], 0) or 0)
        head = script.text[start:end].rstrip()
        word = Value(source_text, start, start + len(head), head)
        request = ServiceRequest(get_service_table().sql, Interface.SQL, RequestName(text), word, parameters)
        request.command, request.is_local = command, is_local
        # A script that drops an object only to create it again is setting it up.
        request.is_own = text.startswith(b"drop ") and b" if exists " in text[:30] and _get_object(text, 4) in created
        if not record_operations(analysis, request):
            return


def _get_object(statement: bytes, name_index: int) -> tuple[bytes, ...]:
    """Returns the type and the name of what `statement` creates or drops."""
    words = statement[:300].replace(b"(", b" ").split()
    return (*words[1:2], *words[name_index : name_index + 1])


def _split_statements(analysis: CallAnalysis, script: bytes) -> Iterator[_Statement]:
    """Of consecutive insertions into one table, only the first is yielded."""
    insertion = b""
    for start, end in _STATEMENT.find_all(script, 1):
        if not analysis.budget.spend(_STEPS_PER_STATEMENT):
            return
        text = script[start:end]
        if insertion and text.startswith(insertion):
            continue
        insertion = text[: text.find(b"(") + 1] if text[:7].lower() == b"insert " else b""
        analysis.passwords.update(text[slice(*span)] for span in _PASSWORD.find_all(text[:1000], 1))
        if b"'" in text or b"--" in text or b"/*" in text or b"$" in text:
            if not analysis.budget.spend(text.count(b"'") / 2 + text.count(b"--") + text.count(b"/*")):
                return
            text = _COMMENT_OR_STRING.replace(text, _simplify_token)
        text = b" ".join(text.lower().translate(None, b'"`[]').split())
        if text.startswith((b"drop ", b"truncate ")) and not analysis.budget.spend(
            _STEPS_PER_STATEMENT * text.count(b",")
        ):
            return
        yield from (_Statement(start, part) for part in _expand_statement(text) if part)


def _expand_statement(text: bytes) -> list[bytes]:
    """Returns a statement for each table in a list, without a prefix such as `EXPLAIN ANALYZE`."""
    if text.startswith((b"explain ", b"if ")) and (inner_span := _RUN_STATEMENT.find(text, 0, 1)):
        text = text[slice(*inner_span)]
    if not (span := b"," in text and _TABLE_LIST.find(text, 0, 1)):
        return [text]
    return [text[: span[0]] + table.strip() for table in text[slice(*span)].split(b",")]


def _simplify_token(token: bytes) -> bytes:
    """A string of one word may be a role or a setting. Any other could be mistaken for keywords."""
    return token[1:-1] if token[:1] == b"'" and len(token.split()) == 1 else b" "


def _remove_rolled_back(statements: Iterator[_Statement]) -> list[_Statement]:
    """What a transaction has read stays read."""
    result: list[_Statement] = []
    transaction_start = None
    for statement in statements:
        if statement.text in _TRANSACTION_STARTS:
            transaction_start = len(result)
        elif statement.text in (b"commit", b"end", b"rollback"):
            if statement.text == b"rollback" and transaction_start is not None:
                undone = result[transaction_start:]
                result[transaction_start:] = [read for read in undone if read.text.startswith(b"select")]
            transaction_start = None
        else:
            result.append(statement)
    return result
