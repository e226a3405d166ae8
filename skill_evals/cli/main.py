"""The `skill-evals` command."""

import atexit
import errno
import gc
import importlib
import io
import os
import pkgutil
import sys
from typing import Any

import click

from skill_evals.cli import commands
from skill_evals.errors import SetupError, UserError
from skill_evals.reports.text import printable


class Commands(click.Group):
    """Imports only the command that was asked for, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        command.short_help = command.get_short_help_str(limit=200)  # whole, not cut off
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            if sys.platform == "win32":
                raise SetupError(
                    "skill-evals runs on Linux and macOS",
                    "on Windows, run `wsl --install` and install it inside WSL",
                )
            return super().invoke(ctx)
        except UserError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_status)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            hint = "make room, and try again; finished trials are kept"
            click.echo(f"error: {printable(str(error))}\n  {hint}", err=True)
            ctx.exit(SetupError.exit_status)
        except KeyboardInterrupt:
            click.echo("interrupted; finished trials are kept", err=True)
            ctx.exit(130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skill-evals")
def main() -> None:
    """Find out whether an agent skill fires when it should and beats the agent without it.

    \b
    Example:
      skill-evals run skills/triage --target claude
    """
    if sys.getfilesystemencoding() != "utf-8":  # or file names would depend on the locale
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Imports make many objects and little garbage. Collecting it is a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
