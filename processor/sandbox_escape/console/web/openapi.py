"""Generates the API's OpenAPI document from the route table and its request and response types."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import get_type_hints

import msgspec
from aiohttp import web

from sandbox_escape.console.response_models import Error
from sandbox_escape.console.store.store import Json
from sandbox_escape.console.web.route import API_PREFIX, Route

_REF_TEMPLATE = "#/components/schemas/{name}"


def build_document(routes: Iterable[Route]) -> Json:
    api_routes = [route for route in routes if route.path.startswith(API_PREFIX)]
    used_types = (
        used_type
        for route in api_routes
        for used_type in (route.body, _get_response_type(route), *route.query.values())
    )
    types = [Error, *dict.fromkeys(used_type for used_type in used_types if used_type not in (None, web.Response))]
    references, schemas = msgspec.json.schema_components(types, ref_template=_REF_TEMPLATE)
    schemas_by_type = dict(zip(types, references, strict=True))
    paths: Json = {}
    for route in api_routes:
        operation = _build_operation(route, schemas_by_type.__getitem__)
        if route.body:
            body = _add_patch_schema(route.body, schemas) if route.method == "PATCH" else schemas_by_type[route.body]
            operation["requestBody"] = {"required": True, **_build_json_content(body)}
        paths.setdefault(_get_path_template(route), {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "sandbox-escape admin API", "version": version("sandbox-escape-processor")},
        "servers": [{"url": API_PREFIX}],
        "security": [{"token": []}],
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas},
        "paths": paths,
    }


def _build_operation(route: Route, get_schema: Callable[[object], Json]) -> Json:
    response_type = _get_response_type(route)
    if response_type is None:
        content = {}
    else:
        media_types = ["text/markdown", "application/json"] if "format" in route.query else ["application/yaml"]
        content = (
            {"content": {media_type: {} for media_type in media_types}}
            if response_type is web.Response
            else _build_json_content(get_schema(response_type))
        )
    path_parameters = [part.strip("{}") for part in _get_path_template(route).split("/") if part.startswith("{")]
    headers = ["If-Match"] if route.method in ("PATCH", "DELETE") else []
    return {
        "summary": route.summary,
        "description": f"Needs the permission `{route.permission}`.",
        "parameters": [
            *({"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in path_parameters),
            *({"name": name, "in": "header", "schema": {"type": "string"}} for name in headers),
            *(
                {
                    "name": name,
                    "in": "query",
                    "required": name in route.required_query,
                    "schema": get_schema(parameter_type),
                }
                for name, parameter_type in route.query.items()
            ),
        ],
        "responses": {
            str(route.status): {"description": "Success", **content},
            "default": {
                "description": "400, 401, 403, 404, 409 or 503, with the cause",
                **_build_json_content(get_schema(Error)),
            },
        },
    }


def _get_response_type(route: Route) -> object:
    return None if route.status == 204 else route.response_type or get_type_hints(route.handler)["return"]


def _add_patch_schema(entry_type: object, schemas: Json) -> Json:
    """Adds a schema in which every field of `entry_type` is optional and nullable, and returns a reference to it."""
    assert isinstance(entry_type, type)
    fields = schemas[entry_type.__name__]["properties"]
    nullable = {key: {"anyOf": [schema, {"type": "null"}]} for key, schema in fields.items()}
    name = f"{entry_type.__name__}Changes"
    schemas[name] = {"type": "object", "properties": nullable, "additionalProperties": False}
    return {"$ref": _REF_TEMPLATE.format(name=name)}


def _get_path_template(route: Route) -> str:
    """Returns the path without the regular expressions of its variables."""
    return web.DynamicResource(route.path).canonical.removeprefix(API_PREFIX)


def _build_json_content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}
