"""The `skill-evals` command."""

import atexit
import errno
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from skill_evals.cli import commands
from skill_evals.errors import SetupError, UserError
from skill_evals.reports.text import printable
from skill_evals.shipped import manual

# The order of --help. A command that is not here is listed last.
SECTIONS = {
    "Write evals": ("init", "import", "list", "lint"),
    "Measure": ("plan", "run", "estimate", "snapshot"),
    "Understand": ("show", "diagnose", "report", "history", "sql", "export"),
    "Improve": ("ablate", "improve"),
    "Check the judge": ("feedback", "calibrate"),
    "Keep watch": ("ui", "nightly", "accept"),
}
LAST_SECTION = "Look after it"


class LazyCommands(Mapping[str, click.Command]):
    """Imports only the command that was asked for, which keeps start-up short."""

    def __init__(self) -> None:
        self._names = [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> click.Command:
        if name not in self._names:
            raise KeyError(name)
        command: click.Command = importlib.import_module(f"{commands.__name__}.{name}").command
        command.short_help = command.get_short_help_str(limit=200)  # whole, not cut off
        return command


class Main(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except Exception:
            # A fault of ours. Python would exit 1, which means a failed gate.
            sys.excepthook(*sys.exc_info())
            sys.exit(SetupError.exit_status)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = dict(self.commands)
        for title, names in {**SECTIONS, LAST_SECTION: tuple(left)}.items():
            rows = [(n.ljust(9), left.pop(n).get_short_help_str()) for n in names if n in left]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
        formatter.write(f"\nThe manual is in {manual()}\n")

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
        except BrokenPipeError:
            # As in `| head`. Click would exit 1, which means a failed gate.
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            hint = "make room, and try again; finished trials are kept"
            click.echo(f"error: {printable(str(error))}\n  {hint}", err=True)
            ctx.exit(SetupError.exit_status)
        except KeyboardInterrupt:
            click.echo("interrupted; finished trials are kept", err=True)
            ctx.exit(130)


@click.group(
    cls=Main, commands=LazyCommands(), context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="skill-evals")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Find out whether an agent skill fires when it should and beats the agent without it.

    \b
    Examples:
      skill-evals run skills/triage --target claude
      skill-evals init --example ferry-desk
    """
    if sys.getfilesystemencoding() != "utf-8":  # or file names would depend on the locale
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Imports make many objects and little garbage. Collecting it is a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        ctx.color = False
