"""The commands that watch a project through Dagster: `ui`, `nightly` and `accept`."""

import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skill_evals.cli import options
from skill_evals.errors import InputError
from skill_evals.reports.text import one_line, printable

if TYPE_CHECKING:
    pass


@click.command()
@click.argument(
    "folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--port",
    default=3000,
    type=click.IntRange(0, 65535),
    metavar="N",
    help="0 takes any that is free. [default: 3000]",
)
@click.option("--sensor", is_flag=True, help="Rerun what each edit touches. Spends money.")
@click.option("--nightly", is_flag=True, help="Watch for model upgrades each night. Spends money.")
def ui(folder: Path, port: int, sensor: bool, nightly: bool) -> None:
    """Serve Dagster's UI, on this machine only, for the project around FOLDER.

    Starting it spends nothing: the sensor and the nightly schedule are off until you switch them
    on, here or under Automation in the UI.

    \b
    Examples:
      skill-evals ui
      skill-evals ui --sensor --nightly
    """
    from skill_evals.cli import console
    from skill_evals.defs import SCHEDULE, SENSOR
    from skill_evals.defs.serving import serving
    from skill_evals.features.watch.output import switches_line
    from skill_evals.features.watch.survey import Surveyor
    from skill_evals.runner.bench import Bench

    project = options.project([folder])
    if not folder.resolve().is_relative_to(project.root):
        raise InputError(f"{folder} is not in a project", "go there first, and leave out FOLDER")
    switched_on = [name for name, on in ((SENSOR, sensor), (SCHEDULE, nightly)) if on]
    # A script's `&` ignores SIGINT. Dagster would inherit that, and it cancels runs by that signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        console.signals_as_interrupts(),
        serving(project, port, switched_on) as server,
    ):
        with Bench(project) as bench:
            for skill, why in Surveyor().survey(bench).problems.items():
                click.echo(f"warning: {one_line(f'{skill} is left out: {why}', 1000)}", err=True)
        server.wait_until_up()
        click.echo(f"{server.url} shows {printable(str(project.root))}; Ctrl-C stops it")
        click.echo(switches_line(project.settings, sensor=sensor, nightly=nightly))
        server.wait()


@click.command()
@options.targets
@click.option("--max-cost", type=float, metavar="USD", help="In place of the day's cap on cost.")
@click.option("--max-trials", type=int, metavar="N", help="In place of the day's cap on trials.")
@options.as_json
def nightly(
    targets: tuple[str, ...], max_cost: float | None, max_trials: int | None, as_json: bool
) -> None:
    """Probe each target, rerun what a new model or harness has touched, and report regressions.

    This is what the UI's schedule runs, for cron or CI. Exits 1 while a regression is
    neither fixed nor accepted, 2 on bad input, and 3 if it could not measure everything.

    \b
    Example:
      skill-evals nightly --max-cost 50
    """
    from skill_evals.cli import console
    from skill_evals.features.watch import output
    from skill_evals.features.watch.fleet import daily_bench
    from skill_evals.features.watch.night import keep_watch
    from skill_evals.reports import runs
    from skill_evals.runner.runner import Runner

    project = options.project(targets=targets)
    with daily_bench(project, max_cost, max_trials) as bench, console.progress(bench.tally):
        night = keep_watch(Runner(bench))
    for line in output.error_lines(night):
        click.echo(f"error: {line}", err=True)
    for note in runs.note_lines(night.spent):
        click.echo(note, err=True)
    click.echo(
        json.dumps(output.night_json(night), indent=2) if as_json else output.night_text(night)
    )
    raise click.exceptions.Exit(night.exit_status)


@click.command()
@click.argument("skills", nargs=-1, metavar="[SKILL]...")
@options.only_targets
@click.option("--all", "everything", is_flag=True, help="Every open finding.")
def accept(skills: tuple[str, ...], only: tuple[str, ...], everything: bool) -> None:
    """Close what the nightly watch found: the latest result becomes the one to compare with.

    With no SKILL, lists the open findings and changes nothing.

    \b
    Example:
      skill-evals accept triage --target claude
    """
    from skill_evals.features.watch.output import standing_line
    from skill_evals.features.watch.standing import accept, open_standings
    from skill_evals.harnesses.registry import asked_targets, is_among
    from skill_evals.runner.bench import Bench

    with Bench(options.project()) as bench:
        if not (skills or everything):
            asked, found = asked_targets(only), open_standings(bench.store)
            lines = (standing_line(one) for one in found if is_among(one.accepted.target, asked))
            click.echo("\n".join(lines) or "no open findings")
            return
        accepted = accept(bench.store, skills, only)
        click.echo(
            "\n".join(f"accepted {standing_line(one)}" for one in accepted) or "no open findings"
        )
