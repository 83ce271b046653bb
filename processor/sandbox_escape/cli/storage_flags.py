"""The flags that select where `serve` and `console` store their data."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from sandbox_escape.cli.options import combine_decorators, define_flag
from sandbox_escape.receive.access import Address
from sandbox_escape.server.settings import Settings

_TENANT_HEADERS = ("x-scope-orgid", "x-tenant")  # Tempo's and Jaeger's. Each tenant is a separate backend.

storage_flags = combine_decorators(
    define_flag(
        "--data-dir",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where data is kept on disk.  [default: in the user's state directory]",
    ),
    define_flag("--in-memory", is_flag=True, help="Keeps nothing on disk, so a crash or a restart loses data."),
)


def open_serve_directory(flags: dict[str, Any], settings: Settings) -> AbstractContextManager[Path | None]:
    """The context yields the locked data directory, or None for --in-memory."""
    from sandbox_escape.server import data_directory

    if select_storage(flags) == "in_memory":
        return nullcontext()
    used_files = {
        data_directory.CONSOLE_STORE: settings.admin,
        data_directory.FOLLOW_CHECKPOINTS: settings.followed_roots,
    }
    identity = data_directory.ProcessIdentity(
        "serve",
        list(_list_identifying_settings(settings)),
        state_files=[name for name, is_used in used_files.items() if is_used],
        credentials=list(_list_credentials(settings)),
    )
    return data_directory.lock_data_directory(flags["data_dir"], identity)


def open_console_store(flags: dict[str, Any]) -> AbstractContextManager[Path | str | None]:
    """The context yields the locked data directory, the URL of --database, or None for --in-memory."""
    from sandbox_escape.server.data_directory import CONSOLE_STORE, ProcessIdentity, lock_data_directory

    storage = select_storage(flags)
    if storage != "data_dir":
        return nullcontext(flags["database"] if storage == "database" else None)
    # A fixed address alone identifies a console: setting --notify must not give its fleet an empty rule set.
    listen_address: Address = flags["listen"]
    settings = [str(listen_address)] if listen_address.port else [str(listen_address), flags["notify"] or ""]
    identity = ProcessIdentity("console", settings, state_files=[CONSOLE_STORE], is_singleton=bool(listen_address.port))
    return lock_data_directory(flags["data_dir"], identity)


def select_storage(flags: dict[str, Any]) -> str:
    """Returns `data_dir`, `in_memory` or `database`.

    A flag overrides a variable. SANDBOX_ESCAPE_DATA_DIR also yields to the other variables, since the image sets it.
    """
    get_source = click.get_current_context().get_parameter_source
    selected_flags = [name for name in ("data_dir", "database", "in_memory") if flags.get(name)]
    command_line_flags = [name for name in selected_flags if get_source(name) is ParameterSource.COMMANDLINE]
    selected_flags = command_line_flags or [name for name in selected_flags if name != "data_dir"]
    if len(selected_flags) > 1:
        first_flag, second_flag = (f"--{name.replace('_', '-')}" for name in selected_flags[:2])
        raise click.UsageError(f"give {first_flag} or {second_flag}, not both")
    return selected_flags[0] if selected_flags else "data_dir"


def _list_identifying_settings(settings: Settings) -> Iterator[str]:
    yield f"grpc {settings.grpc_listen}"
    yield f"http {settings.http_listen}"
    for name, target in (*settings.targets.items(), ("findings", settings.findings_export)):
        if target:
            yield f"{name} {target.url} {[target.headers.get(header) for header in _TENANT_HEADERS]}"
    if settings.admin:
        yield f"admin {settings.admin.listen}"
    if settings.fleet:
        yield f"console {settings.fleet.url}"
    if settings.webhook:
        yield f"notify {settings.webhook.apprise_url or settings.webhook.url}"
    for path in settings.follow:
        yield f"follow {path.absolute()}"
    if settings.discovered_roots:
        yield "discover"


def _list_credentials(settings: Settings) -> Iterator[str]:
    for destination in (*settings.targets.values(), settings.findings_export, settings.webhook):
        if destination:
            yield from (f"{name}={value}" for name, value in destination.headers.items())
    if settings.fleet:
        yield settings.fleet.token
