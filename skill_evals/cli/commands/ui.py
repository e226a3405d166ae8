"""`skill-evals ui`."""

import signal
from contextlib import suppress
from pathlib import Path

import click

from skill_evals.cli import options, signals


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
def command(folder: Path, port: int, sensor: bool, nightly: bool) -> None:
    """Serve Dagster's UI, on this machine only, for the project around FOLDER.

    Starting it spends nothing: the sensor and the nightly schedule are off until you switch them
    on, here or under Automation in the UI.

    \b
    Examples:
      skill-evals ui
      skill-evals ui --sensor --nightly
    """
    from skill_evals.defs import home
    from skill_evals.defs.serving import serving
    from skill_evals.errors import InputError
    from skill_evals.features.watch.output import switches_line
    from skill_evals.features.watch.survey import Surveyor
    from skill_evals.reports.text import one_line, printable
    from skill_evals.runner.bench import Bench

    project = options.project([folder])
    if not folder.resolve().is_relative_to(project.root):
        raise InputError(f"{folder} is not in a project", "go there first, and leave out FOLDER")
    switched_on = [name for name, on in ((home.SENSOR, sensor), (home.SCHEDULE, nightly)) if on]
    # A script's `&` ignores SIGINT. Dagster would inherit that, and it cancels runs by that signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        signals.as_interrupts(),
        serving(project, port, switched_on) as server,
    ):
        with Bench(project) as bench:
            for skill, why in Surveyor().survey(bench).problems.items():
                click.echo(f"warning: {one_line(f'{skill} is left out: {why}', 1000)}", err=True)
        server.wait_until_up()
        click.echo(f"{server.url} shows {printable(str(project.root))}; Ctrl-C stops it")
        click.echo(switches_line(project.settings, sensor=sensor, nightly=nightly))
        server.wait()
