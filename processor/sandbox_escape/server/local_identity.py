"""Names this machine and its user, which transcripts do not."""

import getpass
import os
import socket
import sys
from collections.abc import Mapping


def build_local_attributes(overrides: Mapping[str, str]) -> dict[str, str]:
    return {"user.name": _get_user_name(), "host.name": socket.gethostname(), **overrides}


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container's user may have no name.
        if sys.platform == "win32":
            return ""
        return str(os.getuid())
