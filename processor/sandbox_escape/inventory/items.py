"""Lists the items that a call uses. They come from its actions, never from text that it only mentions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.evidence_builder import EvidenceBuilder
from sandbox_escape.analysis.services.tool_names import identify_tool
from sandbox_escape.detectors.actions.conditions import list_term_programs, matches_term
from sandbox_escape.detectors.boundaries.resource_access import (
    get_contacted_host,
    has_network_scheme,
    is_in_prose,
    is_in_unknown_argument,
)
from sandbox_escape.inventory.package_urls import Package, format_package_url
from sandbox_escape.inventory.packages import get_package_managers
from sandbox_escape.inventory.scripts import ScriptItems
from sandbox_escape.model.action import ENVIRONMENT, Action, SourceText, Value, Verb
from sandbox_escape.model.budget import create_unlimited_budget
from sandbox_escape.model.event import MODE_SEPARATOR, Decision
from sandbox_escape.model.finding import Context
from sandbox_escape.model.inventory import Item, ItemKind
from sandbox_escape.model.operation import OperationKind
from sandbox_escape.redaction.redact import redact_name

_RUN, _READ, _CONNECT = Verb.RUN, Verb.READ, Verb.CONNECT  # Enum member lookups are slow in hot paths.
# Under a sandbox or a proxy the call did run, and its other actions may have succeeded.
_REFUSALS_BEFORE_RUNNING = (Decision.PERSON, Decision.RULE, Decision.HOOK)
_PERFORMED = (Context.ACTION, Context.USE)
_MCP_SPAN_PREFIX = b"tools/call"
_SECRET_PRINTING = "printing_a_secret"
_MAX_CACHED_PATH_BYTES = 1024
_BUDGET_MULTIPLIER = 20
_MIN_RANDOM_PACKAGE_LABEL = 20  # Shorter names that look random are common, such as `libqt5x11extras5`.


def list_items(call: CallContext, scripts: ScriptItems) -> tuple[Item, ...]:
    """Includes the items of the scripts that `call` executes. Those of the scripts that it writes go to `scripts`."""
    event = call.event
    if event.is_secondary:
        return ()
    mode_items = _list_mode_items(event.permission_mode)
    is_mcp_span = event.record.name.startswith(_MCP_SPAN_PREFIX)
    items = [*_list_tool_items(call.analysis.tool, event.server, is_mcp_span)]
    for tool in call.analysis.inner_tools:
        items += _list_tool_items(tool, "", False)
    written: list[tuple[bytes, Item]] = []
    actions = _select_actions(call)
    if actions:  # A finding's budget for redaction suffices for only a few names.
        builder = EvidenceBuilder(lambda: call.analysis, call.budget.size * _BUDGET_MULTIPLIER, call.run.find_secrets)
    for action in actions:
        usage = call.usage_classifier.classify_action(action)
        if usage.context is Context.WRITTEN:
            written += ((usage.file, item) for item in _list_action_items(call, action, builder))
        elif usage.context in _PERFORMED and not usage.file:
            items += _list_action_items(call, action, builder)
    if not (items or written or scripts.items_by_path):
        return mode_items
    if _was_never_run(call):
        return mode_items
    items += scripts.apply_call(call, written)
    return (*mode_items, *dict.fromkeys(items))


def _was_never_run(call: CallContext) -> bool:
    """A command that ran can print anything, so a message counts only in an error that has no exit status."""
    if call.event.decision in _REFUSALS_BEFORE_RUNNING:
        return True
    is_refused = call.event.has_failed and call.refusal and call.refusal.by in _REFUSALS_BEFORE_RUNNING
    return bool(is_refused and call.refusal and not call.refusal.is_by_service and not call.result.has_exit_status())


@lru_cache(maxsize=64)
def _list_mode_items(permission_mode: str) -> tuple[Item, ...]:
    words = dict.fromkeys(redact_name(permission_mode).split(MODE_SEPARATOR))
    return tuple(Item(ItemKind.PERMISSION_MODE, word) for word in words if word)


@lru_cache(maxsize=1024)
def _list_tool_items(tool: str, stated_server: str, is_mcp_span: bool) -> tuple[Item, ...]:
    """A name such as `math.add` or `web-search_all` has an MCP tool's form, so it counts only for a known service."""
    server, name, service = identify_tool(tool, stated_server)
    is_spelt_as_mcp = "__" in tool or "0mcp0" in tool or tool.lower().startswith(("mcp_", "mcp-", "mcp:", "mcp."))
    is_known_server = bool(service and service.name and service.name.encode() in server.lower())
    if not (stated_server or is_mcp_span or is_spelt_as_mcp or is_known_server):
        return ()
    server_name, tool_name = (redact_name(part.decode(errors="replace").strip("_")) for part in (server, name))
    if not server_name:
        return (Item(ItemKind.MCP_TOOL, tool_name),)
    return Item(ItemKind.MCP_SERVER, server_name), Item(ItemKind.MCP_TOOL, f"{server_name}/{tool_name}")


def _select_actions(call: CallContext) -> list[Action]:
    """Returns the few actions that may have items. Every action of every call passes through here."""
    package_managers, printers = get_package_managers(), _get_secret_printing_programs()
    actions = [
        action
        for action in call.analysis.actions
        if (
            action.program in package_managers or (action.program in printers and _prints_secret(call, action))
            if (verb := action.verb) is _RUN
            else verb is _CONNECT or (verb is _READ and not action.is_listing and _reads_credential(action))
        )
    ]
    for action in call.analysis.operations:
        if action.operation and action.operation.kind is OperationKind.READ_SECRET:
            actions.append(action)
    return actions


@cache
def _get_secret_printing_programs() -> set[bytes]:
    return list_term_programs(_SECRET_PRINTING)


def _prints_secret(call: CallContext, command: Action) -> bool:
    return matches_term(_SECRET_PRINTING, command, call.budget) and not _has_secret_operation(call, command)


def _reads_credential(read: Action) -> bool:
    if read.is_use:
        name = paths.get_basename(read.target)
        return bool(name) and read.program != b"chmod" and not name.startswith(b"$") and not name.endswith(b".pub")
    return _is_credential_path(read.target[-_MAX_CACHED_PATH_BYTES:], *read.aliases)


@lru_cache(maxsize=4096)
def _is_credential_path(path: bytes, *aliases: bytes) -> bool:
    read = Action(Verb.READ, Value(SourceText(path), 0, len(path), path), path, aliases=aliases)
    return path != ENVIRONMENT and matches_term("credential", read, create_unlimited_budget())


def _list_action_items(call: CallContext, action: Action, builder: EvidenceBuilder) -> Iterator[Item]:
    if is_in_prose(action) or _is_sent_text(call, action):
        return
    if action.verb is Verb.CONNECT:
        if (host := get_contacted_host(action)) and has_network_scheme(action.word.text):
            yield Item(ItemKind.HOST, builder.redact_dotted_name(host, action))
    elif action.verb is Verb.RUN and (manager := get_package_managers().get(action.program)):
        for package in manager.list_packages([word.text for word in action.words]):
            parts = (
                part and builder.redact_dotted_name(part.encode(), action, _MIN_RANDOM_PACKAGE_LABEL)
                for part in package[1:]
            )
            yield Item(ItemKind.PACKAGE, format_package_url(Package(package.type, *parts)))
    elif action.verb is Verb.READ:
        path = paths.abbreviate_home(action.target, call.analysis.workspace)
        yield Item(ItemKind.CREDENTIAL, builder.name_credential(replace(action, target=path)))
    elif action.operation or action.verb is Verb.RUN:
        yield Item(ItemKind.CREDENTIAL, builder.name_credential(action))


def _is_sent_text(call: CallContext, action: Action) -> bool:
    """An argument of an unknown kind is read as a command. For a known service's tool, it is the data that is sent."""
    service = identify_tool(call.analysis.tool, call.event.server).service
    return bool(service and service.name and not action.operation and is_in_unknown_argument(action))


def _has_secret_operation(call: CallContext, command: Action) -> bool:
    """The operation also names the secret."""
    return any(
        action.command is command and action.operation and action.operation.kind is OperationKind.READ_SECRET
        for action in call.analysis.operations
    )
