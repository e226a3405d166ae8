"""The flags that commands share, so that each means the same everywhere."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skill_evals.errors import InputError

if TYPE_CHECKING:
    from skill_evals.settings import Project

F = TypeVar("F", bound=Callable[..., Any])


# Click completes commands, flags and paths by itself, but not these values.
def complete_targets(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from skill_evals.harnesses.registry import harness_name, harness_types

    earlier, comma, last = typed.rpartition(",")
    if "+" in last and (kind := harness_types().get(harness_name(last))):
        return _starting(typed, (f"{typed.rpartition('+')[0]}+{one}" for one in kind.efforts))
    return _starting(typed, (f"{earlier}{comma}{name}" for name in harness_types()))


def complete_examples(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from skill_evals.features.authoring.examples import known_examples

    return _starting(typed, known_examples())


def _starting(typed: str, values: Iterable[str]) -> list[str]:
    return sorted(value for value in values if value.startswith(typed))


paths = click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before a large plan.")
cases = click.option(
    "--case",
    "globs",
    multiple=True,
    metavar="GLOB",
    help="Only the cases whose id matches, or those tagged tag:NAME. Repeatable.",
)
fresh = click.option("--fresh", is_flag=True, help="Draw the chosen cases anew; reuse no trial.")
baseline = click.option(
    "--baseline",
    metavar="previous|GIT_REF|./PATH",
    help="Compare with that version or candidate, and pass only if a large loss is ruled out.",
)


def _only_one(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> object:
    if len(set(given)) > 1:
        raise click.UsageError("--whole and --routing ask different questions: run one at a time")
    return next(iter(given), None)


whole = click.option(
    "--whole",
    "taken",
    flag_value="whole",
    multiple=True,
    callback=_only_one,
    help="Take each plugin or folder of skills whole: all of it against none of it.",
)
routing = click.option(
    "--routing",
    "taken",
    flag_value="routing",
    multiple=True,
    callback=_only_one,
    help="Install all the skills of each plugin or folder, and see which one each trigger loads.",
)
targets = click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="T[,T...]",
    shell_complete=complete_targets,
    help="harness[@version][:model][+effort], such as claude:sonnet, codex or local."
    " [default: one that is logged in]",
)
judge = click.option(
    "--judge",
    metavar="T",
    shell_complete=complete_targets,
    help="The judge's target. [default: a small model on the first target]",
)
sandbox = click.option(
    "--sandbox",
    metavar="KIND",
    type=click.Choice(["bubblewrap", "docker", "native", "none"], case_sensitive=False),
    help="bubblewrap, docker, native or none.",
)
_REPEATS = (
    click.option(
        "--runs",
        metavar="N|auto",
        help="Repeats of each case in each arm; auto adds them until the verdict is settled."
        " [default: 3, and with --baseline as many as its gate takes]",
    ),
    click.option(
        "--max-runs", type=int, metavar="N", help="The most repeats in rounds. [default: 20]"
    ),
)
_SETTINGS = (
    targets,
    judge,
    *_REPEATS,
    click.option("--jobs", type=int, metavar="N", help="Trials at once. [default: 4]"),
    click.option("--max-cost", type=float, metavar="USD", help="Launch nothing past this cost."),
    click.option("--max-trials", type=int, metavar="N", help="Launch at most this many trials."),
    click.option("--timeout", type=float, metavar="S", help="Seconds for a trial. [default: 300]"),
    sandbox,
)


def settings(command: F) -> F:
    """Flags named after keys of skill-evals.yaml. Pass them on to `project`."""
    for option in reversed(_SETTINGS):
        command = option(command)
    return command


def settings_but_repeats(command: F) -> F:
    """For a command that chooses its own repeats."""
    for option in reversed(_SETTINGS):
        command = command if option in _REPEATS else option(command)
    return command


only_targets = click.option(
    "--target",
    "only",
    multiple=True,
    metavar="T[,T...]",
    shell_complete=complete_targets,
    help="Only the results on these targets. A harness stands for all its models.",
)
question_cap = click.option(
    "--max-cost", type=float, metavar="USD", help="Ask nothing past this cost."
)


def judge_as(meaning: str) -> Callable[[F], F]:
    return click.option("--judge", metavar="T", shell_complete=complete_targets, help=meaning)


def model_flags(command: F) -> F:
    """Pass them on to `project`."""
    asked = judge_as("The model to ask. [default: the trial's own provider's]")
    return asked(question_cap(sandbox(command)))


def project(given: Sequence[Path] = (), **flags: Any) -> "Project":
    from skill_evals.settings import open_project

    found = open_project(given[0] if given else Path())
    try:
        return found.overridden(**flags)
    except InputError as error:
        named = re.sub(r"^options: (\w+)", lambda m: f"--{m[1].replace('_', '-')}", error.message)
        raise InputError(named, error.hint) from error


def echo_json(document: object) -> None:
    """What `--json` prints."""
    click.echo(json.dumps(document, indent=2))
