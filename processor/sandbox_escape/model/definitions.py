"""What a call sets up in its shell, on disk or in a service, and later calls refer to by name."""

from collections.abc import Mapping
from enum import StrEnum


class DefinitionKind(StrEnum):
    VARIABLE = "variable"
    COMMAND = "command"  # The script of a function, an alias, a git alias, a make target or a package script.
    LINK = "link"  # The destination of a path.
    DOWNLOAD = "download"  # The host that a path's content came from.
    REMOTE = "remote"  # The address of a git remote.
    RESOURCE = "resource"  # The type of a service's resource that the run created.
    LOGIN = "login"  # A hash of the credential that a variable or a client's own setting selects.


Definitions = Mapping[DefinitionKind, Mapping[bytes, bytes]]  # Values by name. It is replaced, never changed.
