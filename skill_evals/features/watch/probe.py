"""Finds out which model answers under a target's name."""

from msgspec.structs import replace

from skill_evals.cases.model import Case, InputFile, Skill, Suite
from skill_evals.errors import UserError
from skill_evals.planning.samples import fresh_sample
from skill_evals.records import Record
from skill_evals.runner.drafting import draft_plan
from skill_evals.runner.stages import Stages
from skill_evals.settings import Settings
from skill_evals.verdicts.evaluation import models

NAME = "nightly-probe"
DESCRIPTION = "Never needed."
PROMPT = "Reply with the one word OK, and use no tool."


class Probe(Record, frozen=True):
    """`model` is None where the harness does not say, or the probe ended in `error`."""

    target: str
    harness_version: str = ""
    model: str | None = None
    error: str = ""


def probe(stages: Stages, target: str) -> Probe:
    """One short trial. A question would be cheaper, but may name its model in another way."""
    bench = stages.bench
    used = bench.project.settings
    settings = Settings(runs=1, timeout=used.timeout, network=used.network, env=used.env)
    project = replace(bench.project, settings=settings)
    frontmatter = f"name: {NAME}\ndescription: {DESCRIPTION}\n"
    page = InputFile("SKILL.md", f"---\n{frontmatter}---\n\nDo nothing.\n".encode())
    fields = {"name": NAME, "description": DESCRIPTION}
    skill = Skill(NAME, project.state, DESCRIPTION, fields, frontmatter, (page,))
    suite = Suite(skill, (Case(NAME, "trigger", PROMPT, project.state, should_trigger=False),))
    try:
        sample = fresh_sample("a probe")
        draft = draft_plan(project, bench, bench.targets, suite, target, sample=sample)
        [measured] = stages.complete([draft.save(bench.store)])
    except UserError as error:
        return Probe(target, error=str(error))
    [trial] = measured.cases[0].trials
    if trial.status != "done":
        why = trial.error or next(reversed(bench.tally.notes), "it did not run")
        return Probe(target, measured.harness_version, error=why)
    return Probe(target, measured.harness_version, next(iter(models(measured)), None))
