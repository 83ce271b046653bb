"""Converts plain data to typed entries. Letter case is normalized; unknown keys and invalid values are rejected."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from sandbox_escape.rules.errors import FieldError, Path, format_suggestion

T = TypeVar("T")

_MAX_DEPTH = 12
_MAX_VALUES = 100_000
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_get_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def parse_entry(data: object, entry_type: type[T]) -> T:
    """Raises FieldError for the first invalid field."""
    _check_size(data)
    return msgspec.convert(_normalize_value(data, _get_type_info(entry_type), ()), entry_type)


def _check_size(data: object) -> None:
    """Conditions nest, and YAML aliases can expand a short text to billions of them."""
    level_values = [data]
    value_count = 0
    for _ in range(_MAX_DEPTH):
        containers = [
            value.values() if isinstance(value, dict) else value
            for value in level_values
            if isinstance(value, (dict, list))
        ]
        value_count += sum(map(len, containers))
        if value_count > _MAX_VALUES:
            raise FieldError((), f"is over the limit of {_MAX_VALUES:,} values")
        level_values = [item for container in containers for item in container]
    if level_values:
        raise FieldError((), "is nested too deeply")


def _normalize_value(value: object, schema_type: inspect.Type, path: Path) -> Any:
    """Accepts any letter case in keys and choices, and a single value where `schema_type` is a list."""
    match schema_type:
        case inspect.StructType():
            return _normalize_struct(value, schema_type, path)
        case inspect.UnionType():
            return _normalize_value(value, schema_type.types[0], path)
        case inspect.VarTupleType():
            items = value if isinstance(value, (list, tuple)) else [value]
            return [_normalize_value(item, schema_type.item_type, (*path, index)) for index, item in enumerate(items)]
        case inspect.DictType() if isinstance(value, dict):
            key_type, value_type = schema_type.key_type, schema_type.value_type
            return {
                _normalize_value(key, key_type, path): _normalize_value(item, value_type, (*path, key))
                for key, item in value.items()
            }
        case inspect.DictType():
            raise FieldError(path, "must be a mapping")
        case inspect.EnumType():
            return _parse_choice(value, {choice.value: choice for choice in schema_type.cls}, path)
        case inspect.BoolType():
            return _parse_choice(value, _BOOLEANS, path)
        case inspect.StrType():
            return _parse_text(value, schema_type, path)
    raise TypeError(f"the schema uses {schema_type}, which has no reader")


def _normalize_struct(value: object, schema_type: inspect.StructType, path: Path) -> dict[str, object]:
    if not isinstance(value, dict):
        raise FieldError(path, "must be a mapping of keys to values")
    fields = {field.name: field for field in schema_type.fields}
    normalized = {}
    for name, item in normalize_keys(value, list(fields), path).items():
        if item is not None:
            normalized[name] = _normalize_value(item, fields[name].type, (*path, name))
    for name, field in fields.items():
        if field.required and name not in normalized:
            raise FieldError((*path, name), "is required")
    return normalized


def normalize_keys(mapping: dict[str, object], known_keys: list[str], path: Path) -> dict[str, object]:
    normalized: dict[str, object] = {}
    for key, item in mapping.items():
        name = key.strip().lower()
        if name not in known_keys:
            hint = format_suggestion(name, known_keys) or f"; the keys are {', '.join(known_keys)}"
            raise FieldError((*path, name), f"unknown key{hint}")
        if name in normalized:
            raise FieldError((*path, name), "appears twice, and one would be ignored")
        normalized[name] = item
    return normalized


def _parse_choice(value: object, choices: dict[str, T], path: Path) -> T:
    choice_name = str(value).strip().lower() if isinstance(value, (str, bool)) else ""
    if choice_name not in choices:
        raise FieldError(path, f"must be one of {', '.join(choices)}" + (f", not {value!r}" if choice_name else ""))
    return choices[choice_name]


def _parse_text(value: object, schema_type: inspect.StrType, path: Path) -> str:
    if value in ({"workspace": None}, {"email": None}) and isinstance(value, dict):
        return f"{{{next(iter(value))}}}"  # Without quotes, YAML parses a placeholder as a mapping.
    if not isinstance(value, str):
        raise FieldError(path, "must be text; put it in quotes")
    if schema_type.min_length and not value.strip():
        raise FieldError(path, "must not be empty")
    if schema_type.max_length and len(value) > schema_type.max_length:
        raise FieldError(path, f"is over the limit of {schema_type.max_length} characters")
    return value
