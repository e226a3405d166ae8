"""`skill-evals accept`."""

import click

from skill_evals.cli import options, reviewing


@click.command()
@click.argument("skills", nargs=-1, metavar="[SKILL]...")
@reviewing.targets
@click.option("--all", "everything", is_flag=True, help="Every open finding.")
def command(skills: tuple[str, ...], only: tuple[str, ...], everything: bool) -> None:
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
    from skill_evals.runner.stages import Stages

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
        if accepted:
            from skill_evals.defs.in_process import open_instance
            from skill_evals.defs.nightly import show_watch

            with open_instance(bench.store) as instance:
                show_watch(instance, Stages(bench))
