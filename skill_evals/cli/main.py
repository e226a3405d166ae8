"""The `skill-evals` command."""

import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from skill_evals.errors import InputError, SetupError, UserError
from skill_evals.reports.text import printable
from skill_evals.shipped import manual

# The sections of --help, by the module that holds their commands.
SECTIONS = {
    "write": ("Write evals", ("init", "import", "list", "lint")),
    "measure": ("Measure", ("plan", "run", "estimate", "snapshot")),
    "understand": ("Understand", ("show", "diagnose", "report", "history", "sql", "export")),
    "improve": ("Improve", ("ablate", "improve")),
    "judge": ("Check the judge", ("feedback", "calibrate")),
    "watch": ("Monitor", ("ui", "nightly", "accept")),
    "maintain": ("Maintenance", ("doctor", "prune")),
}
_MODULES = {name: module for module, (_, names) in SECTIONS.items() for name in names}
# What a command does with a plugin or folder, where it has no flag to take one as a subject.
_ONE = "it works on one skill at a time"
_INSTEAD = {
    **dict.fromkeys(
        ("show", "diagnose", "report", "history", "sql", "export", "feedback", "calibrate"),
        "it reads the results of such a run too, under names such as toolkit+whole",
    ),
    **dict.fromkeys(
        ("ui", "nightly", "accept"),
        "list the folder under `whole` or `routing` in skill-evals.yaml",
    ),
    **dict.fromkeys(("doctor", "prune"), "it is for the whole project"),
    "init": "without it, each skill in the folder gets drafts, which such a run uses",
}


class LazyCommands(Mapping[str, click.Command]):
    """Imports only the section of the command that was asked for, which keeps start-up short."""

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)

    def __getitem__(self, name: str) -> click.Command:
        members = vars(importlib.import_module(f"skill_evals.cli.{_MODULES[name]}"))
        command: click.Command = members.get(f"{name}_") or members[name]  # as in `import_`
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
        for title, names in SECTIONS.values():
            rows = [(name.ljust(9), self.commands[name].get_short_help_str()) for name in names]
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
        except click.NoSuchOption as error:
            if error.option_name not in ("--whole", "--routing"):
                raise
            said = f"`{ctx.invoked_subcommand}` does not take {error.option_name}"
            click.echo(
                f"error: {said}: {_INSTEAD.get(str(ctx.invoked_subcommand), _ONE)}", err=True
            )
            ctx.exit(InputError.exit_status)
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
