"""Turns a library call in Python or JavaScript into requests: that of an SDK, of a database driver or of HTTP."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from sandbox_escape.analysis.expression_values import ExpressionValue, FunctionCall
from sandbox_escape.analysis.services.http import find_service_by_address, record_http_request
from sandbox_escape.analysis.services.names import (
    MAX_NAME_BYTES,
    RequestName,
    find_verb_index,
    normalize_key,
    parse_name,
    split_name,
)
from sandbox_escape.analysis.services.requests import Parameter, ServiceRequest, record_operations
from sandbox_escape.analysis.services.sql import is_sql, record_statements
from sandbox_escape.analysis.services.table import Interface, Service, get_service_table
from sandbox_escape.model.action import UNKNOWN, Action

_MAX_DEPTH = 4


def record_function_operations(call: FunctionCall) -> None:
    if call.name in get_service_table().sql_functions and call.arguments:
        for script in call.arguments[0].list_known_values():
            if is_sql(script.text):
                is_in_memory = b":memory:" in call.location.source_text.text
                record_statements(call.analysis, script, command=call.scope.command, is_local=is_in_memory)
    elif service := _find_service(call.function.name[-MAX_NAME_BYTES:]):
        request, words = _create_request(call, service), split_name(call.name[:MAX_NAME_BYTES])
        request.name = parse_name(words, find_verb_index(words))
        request.resources = [argument.texts[0].replace(UNKNOWN, b"") for argument in call.arguments[:1]]
        record_operations(call.analysis, request)


def record_connection_operations(call: FunctionCall, connection: Action) -> None:
    if service := find_service_by_address(connection.word.text):
        request = _create_request(call, service)
        request.inputs = connection.inputs
        method = dict(request.parameters).get(b"method", call.name)
        record_http_request(call.analysis, request, method, connection.word.text)


@lru_cache(maxsize=2048)
def _find_service(function_name: bytes) -> Service | None:
    return get_service_table().by_function.find_service(function_name)


def _create_request(call: FunctionCall, service: Service) -> ServiceRequest:
    parameters = list(_list_parameters(call.members, b"", 0))
    return ServiceRequest(service, Interface.FUNCTION, RequestName(b""), call.location, parameters)


def _list_parameters(
    members: Sequence[tuple[bytes, ExpressionValue]], outer_key: bytes, depth: int
) -> Iterator[Parameter]:
    for key, expression in members:
        key = normalize_key(key) or outer_key
        if not expression.members:
            yield key, b"{}" if expression.value.raw_text == b"{}" else expression.texts[0]
        elif depth < _MAX_DEPTH:
            yield from _list_parameters(expression.members, key, depth + 1)
