"""`sandbox-escape`: dispatches to the command, and prints each error as one line."""

import io
import os
import sys
from importlib import import_module

import click

from sandbox_escape.database import DatabaseError, UnsupportedSqliteError
from sandbox_escape.receive.access import ListenError
from sandbox_escape.rules.errors import RulesError
from sandbox_escape.text.printable import escape_unprintable

_COMMANDS = ("demo", "serve", "console", "scan", "inventory", "rules", "notify")


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that `serve` starts without the terminal libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"sandbox_escape.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="sandbox-escape-processor")
def cli() -> None:
    """Flags signs of a sandbox escape in AI agents' tool calls, on their way to your tracing backend."""


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's C++ lines would break the structured log.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The terminal's encoding may lack characters of a span.
    try:
        sys.exit(cli(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, RulesError, DatabaseError, UnsupportedSqliteError, ListenError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        lines = error.problems if isinstance(error, RulesError) else [message]
        for line in lines:
            click.echo(f"sandbox-escape: error: {escape_unprintable(line)}", err=True)
        sys.exit(2)
