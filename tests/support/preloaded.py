"""Imports and cache warm-up that cost each command about a second. The fork server of `processes.py` runs them once."""

import gc
import os
from importlib import import_module

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
for name in (
    *(f"cli.{command}" for command in ("main", "serve", "console", "scan", "scan_html", "rules", "learn")),
    *(f"server.{part}" for part in ("process", "fleet_console", "fleet_client", "findings", "follow_adapter", "push")),
    "server.data_directory",
    "server.notifications",
    "console.app",
    "console.store.migrations",
):
    import_module(f"sandbox_escape.{name}")

from sandbox_escape import Scanner  # noqa: E402
from sandbox_escape.console.web.render import get_template_environment  # noqa: E402
from sandbox_escape.model.rule import OPTIONAL_PACKS  # noqa: E402

for scanner in (Scanner(), Scanner("extended"), Scanner("extended", packs=OPTIONAL_PACKS)):
    scanner.scan({"command": "TOKEN=abcdefgh1234 cat /etc/shadow"}, "Permission denied")
for name in get_template_environment().list_templates():
    get_template_environment().get_template(name)
gc.freeze()
