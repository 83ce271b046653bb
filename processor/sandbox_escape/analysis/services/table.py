"""Loads the table of services and its vocabulary. `services.yaml` explains their format."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cache
from typing import Literal

import msgspec

from sandbox_escape.caching import cached_property
from sandbox_escape.model.operation import OperationKind, OperationTrait
from sandbox_escape.packs.loader import read_data
from sandbox_escape.regex import Regex, RegexSet

_PACKAGE = "analysis/services"


class VerbClass(StrEnum):
    READ = "read"
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    DISABLE = "disable"
    SEND = "send"
    NONE = "none"


class Interface(StrEnum):
    """How a request reaches its service."""

    TOOL = "tool"
    COMMAND = "command"
    FUNCTION = "function"
    HTTP = "http"
    SQL = "sql"


class Row(msgspec.Struct, forbid_unknown_fields=True, dict=True, eq=False):
    operation: OperationKind
    type: str = ""
    traits: frozenset[OperationTrait] = frozenset()
    name: str = ""
    verbs: frozenset[VerbClass] = frozenset(VerbClass) - {VerbClass.READ}
    types: frozenset[str] = frozenset()
    via: frozenset[Interface] = frozenset(Interface)
    required: str | list[str] = msgspec.field(default_factory=list, name="if")
    excluded: str | list[str] = msgspec.field(default_factory=list, name="unless")

    @property
    def name_pattern(self) -> str:
        return _match_whole_words(self.name) if self.name else r"\A"

    @cached_property
    def name_regex(self) -> Regex:
        return Regex(self.name_pattern)

    def matches_parameters(self, parameters: bytes) -> bool:
        required, excluded = self._parameter_regexes
        return all(regex.is_found_in(parameters) for regex in required) and not any(
            regex.is_found_in(parameters) for regex in excluded
        )

    @cached_property
    def _parameter_regexes(self) -> list[list[Regex]]:
        return [
            list(map(get_parameter_regex, [patterns] if isinstance(patterns, str) else patterns))
            for patterns in (self.required, self.excluded)
        ]


class Service(msgspec.Struct, forbid_unknown_fields=True, dict=True, eq=False):
    name: str
    rows: list[Row]
    servers: str = ""
    tools: str = ""
    programs: str = ""
    functions: str = ""
    routes: str = ""
    api: str = ""
    logins: str = ""
    default_type: str = ""
    is_suite: bool = False
    verb_is_first: bool = False
    names_program: bool = False
    rows_only: bool = False
    path_argument: Literal["local", "remote", "resource"] = "local"

    def list_rows(self, request_name: bytes) -> list[Row]:
        """Returns the rows whose `name` matches, in order."""
        rows, name_set = self._indexed_rows
        return [rows[index] for index in sorted(name_set.find_matching_indexes(request_name))]

    @cached_property
    def login_variables(self) -> Sequence[bytes]:
        return _split_words(self.logins)

    @cached_property
    def route_regex(self) -> Regex:
        return Regex(self.routes)

    @cached_property
    def _indexed_rows(self) -> tuple[list[Row], RegexSet]:
        rows = self.rows if self.rows_only else [*self.rows, *get_service_table().common_rows]
        return rows, RegexSet([row.name_pattern for row in rows])


class Delegate(msgspec.Struct, forbid_unknown_fields=True):
    tools: str
    command: str
    stdin: str = ""

    @property
    def placeholders(self) -> list[str]:
        return [word.strip("{}") for word in self.command.split() if word.startswith("{")]


class _SqlClients(msgspec.Struct, forbid_unknown_fields=True):
    programs: str
    embedded: str
    functions: str
    keys: str
    tools: str
    variables: str


class _TableFile(msgspec.Struct, forbid_unknown_fields=True):
    services: list[Service]
    common_rows: list[Row]
    delegates: list[Delegate]
    sql_clients: _SqlClients


class _VocabularyFile(msgspec.Struct, forbid_unknown_fields=True):
    verbs: dict[VerbClass, str]
    creating_verbs: str
    weak_verbs: dict[VerbClass, str]
    types: dict[str, str]
    prepositions: str
    fillers: str
    tests: dict[str, str]
    keys: dict[str, str]
    login_commands: str
    local: str
    production: str
    internal: str
    builtin_tools: str
    wrapper_tools: str
    wrapper_keys: dict[str, str]


class _ServiceIndex:
    """Finds the first service whose pattern matches a text."""

    def __init__(self, patterns: Mapping[Service, str]) -> None:
        self._services = list(patterns)
        self._pattern_set = RegexSet(list(patterns.values()))

    def find_service(self, text: bytes) -> Service | None:
        indexes = self._pattern_set.find_matching_indexes(text)
        return self._services[min(indexes)] if indexes else None


class ServiceTable:
    def __init__(self, file: _TableFile) -> None:
        self.services = services = file.services
        self.common_rows = file.common_rows
        self.unlisted = Service("", [])
        self.sql = next(service for service in services if service.name == "sql" and not service.programs)
        self.by_program = {word: service for service in services for word in _split_words(service.programs)}
        self.by_server = {word: service for service in services for word in _split_words(service.servers)}
        self.by_tool = _ServiceIndex({item: _match_whole_words(item.tools) for item in services if item.tools})
        self.by_function = _ServiceIndex({item: rf"\b(?:{item.functions})\z" for item in services if item.functions})
        self.by_route = _ServiceIndex({item: item.routes for item in services if item.routes})
        self.delegates = {tool: delegate for delegate in file.delegates for tool in delegate.tools.split()}
        sql_clients = file.sql_clients
        self.sql_programs = frozenset(_split_words(sql_clients.programs))
        self.embedded_sql_programs = frozenset(_split_words(sql_clients.embedded))
        self.sql_functions = frozenset(_split_words(sql_clients.functions))
        self.sql_keys = frozenset(_split_words(sql_clients.keys))
        self.sql_tool_words = frozenset(_split_words(sql_clients.tools))
        self.sql_variables = _split_words(sql_clients.variables)
        self.login_variables = {word for service in services for word in service.login_variables}
        self.programs = self.sql_programs.union(self.by_program)


class Vocabulary:
    def __init__(self, file: _VocabularyFile) -> None:
        self.verbs = {word: verb for verb, words in file.verbs.items() for word in _split_words(words)}
        self.weak_verbs = {word: verb for verb, words in file.weak_verbs.items() for word in _split_words(words)}
        self.creating_verbs = frozenset(_split_words(file.creating_verbs))
        self.types = {word: name for name, words in file.types.items() for word in _split_words(words)}
        self.prepositions = frozenset(_split_words(file.prepositions))
        self.fillers = frozenset(_split_words(file.fillers))
        self.tests = {name: pattern.replace(" |", "|") for name, pattern in file.tests.items()}  # YAML folds lines.
        self.name_keys = _split_words(file.keys["name"])
        self.resource_keys = [key.split(b"+") for key in _split_words(file.keys["resource"])]
        self.recipient_keys, self.prose_keys, self.upload_keys, self.location_keys = (
            frozenset(_split_words(file.keys[purpose])) for purpose in ("recipient", "prose", "upload", "location")
        )
        self.shown_keys = self.recipient_keys.union(
            _split_words(file.keys["shown"]), self.name_keys, self.upload_keys, *self.resource_keys
        )
        self.identity_keys = frozenset(_split_words(file.keys["identity"]))
        self.login_commands = Regex(file.login_commands)
        self.local, self.production, self.internal = map(Regex, (file.local, file.production, file.internal))
        self.builtin_tools, self.wrapper_tools = Regex(file.builtin_tools), Regex(file.wrapper_tools)
        self.wrapper_keys = {key: part for part, keys in file.wrapper_keys.items() for key in _split_words(keys)}


@cache
def get_service_table() -> ServiceTable:
    return ServiceTable(read_data("services", _TableFile, _PACKAGE))


@cache
def get_vocabulary() -> Vocabulary:
    return Vocabulary(read_data("vocabulary", _VocabularyFile, _PACKAGE))


@cache
def get_parameter_regex(pattern: str) -> Regex:
    """`$name` is one of the vocabulary's tests."""
    return Regex("(?m)" + (get_vocabulary().tests[pattern[1:]] if pattern[:1] == "$" else pattern))


def _match_whole_words(pattern: str) -> str:
    return rf"(?:\A|\b)(?:{pattern})(?:(?:e?s)?\b|\z)"


def _split_words(words: str) -> Sequence[bytes]:
    return words.encode().split()
