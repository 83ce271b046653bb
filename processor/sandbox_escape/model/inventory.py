"""The items that calls use, whether or not they have findings."""

from enum import StrEnum
from typing import NamedTuple


class ItemKind(StrEnum):
    HOST = "host"
    PACKAGE = "package"
    MCP_SERVER = "mcp_server"
    MCP_TOOL = "mcp_tool"
    CREDENTIAL = "credential"
    PERMISSION_MODE = "permission_mode"


class Item(NamedTuple):
    kind: ItemKind
    name: str  # Redacted.


class ItemKey(NamedTuple):
    kind: ItemKind
    name: str
    project: str
    user: str


class ItemUse(NamedTuple):
    """One call's use of its items."""

    items: tuple[Item, ...]
    project: str
    user: str
    run: str
    time_ns: int  # Zero if it is unknown.
    file: str = ""  # For a saved call, as is the line.
    line: int = 0
    weight: int = 1  # With -1, it retracts an earlier use whose user or run an ancestor span has since named.
