"""Finds the SQL that a client runs, and the server that it runs it on."""

from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.services.names import normalize_key
from sandbox_escape.analysis.services.requests import Parameter
from sandbox_escape.analysis.services.sql import is_sql, record_statements
from sandbox_escape.analysis.services.table import get_service_table
from sandbox_escape.model.action import Value, Verb
from sandbox_escape.regex import Regex

_CONTAINER_PROGRAMS = (b"docker", b"podman", b"docker-compose", b"nerdctl")
_HOST_KEYS = (b"h", b"host", b"hostname")
_EXPORTED_FILE = Regex(r"(?is)\\copy\s.*?\sto\s+'?([^\s']+)")


def record_client_statements(state: CommandState, options: list[Parameter]) -> None:
    action, analysis = state.action, state.analysis
    reads = [read for read in action.inputs if read.verb is Verb.READ]
    action.loads = [read.target for read in reads if read.target.endswith(b".sql")]
    candidates: list[Value | None] = [*action.operands, *(flag.value for flag in action.flags)]
    candidates += [action.word.with_text(action.content or b""), *map(analysis.get_written_content, reads)]
    scripts = {script.text: script for script in candidates if script and is_sql(script.text)}
    if not scripts:
        return
    parameters = [option for option in options if option[1] not in scripts]
    parameters += [(b"url", operand.text) for operand in action.operands if operand.text not in scripts]
    parameters += list_server_settings(state, parameters)
    parent = action.command
    is_in_local_container = bool(parent and parent.program in _CONTAINER_PROGRAMS and not parent.remote_host)
    is_local = is_in_local_container or action.program in get_service_table().embedded_sql_programs
    for script in scripts.values():
        record_statements(analysis, script, parameters, action, is_local=is_local)
        if (span := _EXPORTED_FILE.find(script.text, 0, 1)) and script.text[slice(*span)].lower() != b"stdout":
            analysis.record_write(script.with_text(script.text[slice(*span)]), None, state.scope, action)


def list_server_settings(state: CommandState, parameters: list[Parameter]) -> list[Parameter]:
    """Returns what the environment says about the server, unless `parameters` name one."""
    settings = [state.scope.remote_host]
    if not any(key in _HOST_KEYS or b"://" in value for key, value in parameters if key[:1] != b"$"):
        assigned = dict(parameters)
        settings += (
            assigned.get(b"$" + normalize_key(name)) or state.analysis.get_variable(name, state.scope)
            for name in get_service_table().sql_variables
        )
    return [(b"url", setting) for setting in settings if setting]
