"""Turns a request to a service's HTTP or GraphQL API into operations."""

from dataclasses import replace
from urllib.parse import unquote_to_bytes

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.services.names import (
    MAX_NAME_BYTES,
    find_verb_index,
    get_noun_type,
    parse_name,
    split_name,
)
from sandbox_escape.analysis.services.requests import ServiceRequest, record_operations
from sandbox_escape.analysis.services.table import Interface, Service, get_service_table
from sandbox_escape.regex import Regex

_VERB_BY_METHOD = {b"POST": b"create", b"PUT": b"update", b"PATCH": b"update", b"DELETE": b"delete"}
_MAX_ADDRESS_BYTES = 2000
_PATH = Regex(r"\A(?:\w+://[^/]*)?([^?#]*)")
_MUTATION = Regex(r"\bmutation\b[^{]*\{(?:\s|\\n)*(?:\w+\s*:\s*)?(\w+)")


def find_service_by_address(address: bytes) -> Service | None:
    return get_service_table().by_route.find_service(address[:_MAX_ADDRESS_BYTES])


def record_http_request(analysis: CallAnalysis, request: ServiceRequest, method: bytes, address: bytes) -> bool:
    """`method` and `address` give the name and the resource. Returns False if the budget is exhausted."""
    if not analysis.budget.spend(len(request.parameters) + min(len(address), _MAX_ADDRESS_BYTES) / 4):
        return False
    if b"://" not in address and request.service.api:
        address = request.service.api.encode() + address.lstrip(b"/").removeprefix(b"api/v4/")
    address, route_regex = address[:_MAX_ADDRESS_BYTES], request.service.routes and request.service.route_regex
    path_start, path_end = _PATH.find(address, 0, 1) or (0, 0)
    path, resource = address[path_start:path_end], b""
    if route_regex and route_regex.groups and (span := route_regex.find(address, 0, 1)) and span[0] >= 0:
        resource = unquote_to_bytes(address[slice(*span)])
        path = address[path_start : span[0]] + b"-" + address[span[1] : path_end]
    if path.endswith(b"graphql"):
        return record_graphql_request(analysis, request)
    segments = [segment for segment in path.split(b"/") if segment]
    query = [(b"", setting) for setting in address[path_end + 1 :].split(b"&") if setting]
    verb = _VERB_BY_METHOD.get(method.upper(), b"get")
    words = [word for segment in segments for word in split_name(segment[:MAX_NAME_BYTES])]
    # An RPC such as `chat.postMessage` or `:setIamPolicy` has a verb of its own.
    last_words = split_name(segments[-1][:MAX_NAME_BYTES]) if segments and verb == b"create" else ()
    if (verb_index := find_verb_index(last_words)) is not None:
        verb = last_words[verb_index]
    name = parse_name((verb, *words[-12:]), 0)
    request = replace(
        request,
        interface=Interface.HTTP,
        name=name._replace(resource_type=_find_resource_type(segments)),
        parameters=[*request.parameters, (b"", path), *query],
        resources=[resource],
    )
    return record_operations(analysis, request)


def _find_resource_type(segments: list[bytes]) -> str:
    """A path ends with a collection, or with a collection and an id."""
    nouns = [b"".join(split_name(segment[:MAX_NAME_BYTES])[-1:]) for segment in segments[-2:]]
    collection_type = get_noun_type(nouns[0]) if len(nouns) == 2 and nouns[0].endswith(b"s") else ""
    return collection_type or get_noun_type(b"".join(nouns[-1:]))


def record_graphql_request(analysis: CallAnalysis, request: ServiceRequest) -> bool:
    """A mutation's field is named like a tool, as `deleteBranchProtectionRule` is."""
    query = b"\n".join(value for _, value in request.parameters)
    span = _MUTATION.find(query, 0, 1)
    words = split_name(query[slice(*span)][:MAX_NAME_BYTES]) if span else (b"get",)
    return record_operations(analysis, replace(request, name=parse_name(words, find_verb_index(words)), resources=()))
