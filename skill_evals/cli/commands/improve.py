"""`skill-evals improve`."""

from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options


@click.command()
@click.argument("path", default=".", type=click.Path(path_type=Path))
@options.settings
@click.option("--proposer", metavar="T", help="The model that rewrites. [default: the target]")
@click.option(
    "--rounds", type=click.IntRange(1, 100), metavar="N", help="Changes to try. [default: 5]"
)
@click.option(
    "--confirm-runs",
    type=click.IntRange(2, 100),
    metavar="N",
    help="Fresh repeats of each held-out case with each version. [default: 5]",
)
@click.option("--trust-checks", is_flag=True, help="Do not ask whether a failed check is wrong.")
@click.option(
    "--apply",
    "applies",
    is_flag=True,
    help="Write the change to SKILL.md, if the held-out cases confirm it.",
)
@options.yes
@options.as_json
def command(path: Path, applies: bool, yes: bool, as_json: bool, **flags: Any) -> None:
    """Have a model mend a skill's description or body, and test that on cases it never saw.

    Prints a diff with its evidence. Exits 3 if it was cut short, which the same command carries
    on from, and 4 if there are too few cases to claim a gain.

    \b
    Examples:
      skill-evals improve skills/triage --max-cost 5
      skill-evals improve skills/triage --apply
    """
    from skill_evals.cli import consent, experimenting, progress
    from skill_evals.features.experiment import open_experiment
    from skill_evals.features.improve.output import improvement_json, improvement_text
    from skill_evals.features.improve.rewrite import Options, Rewrite
    from skill_evals.runner.bench import Bench

    own = {name: flags.pop(name) for name in Options.__struct_fields__}
    with Bench(options.project([path], **flags)) as bench:
        experiment = open_experiment(bench, path)
        rewrite = Rewrite(experiment, Options(**{name: v for name, v in own.items() if v}))
        consent.agree_to_experiment(bench, rewrite.forecast(), yes=yes)
        with progress.showing(bench.tally):
            found = rewrite.run()
    result = improvement_json(found) if as_json else improvement_text(found)
    experimenting.finish(
        experiment, "improve", found.edits, result, applies=applies, confirmed=found.can_be_applied
    )
    raise click.exceptions.Exit(found.exit_status)
