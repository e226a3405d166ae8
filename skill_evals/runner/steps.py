"""The steps of a trial. Each does only what the store lacks.

The terminal takes each trial through all of them. In Dagster each step is an asset.
"""

from collections.abc import Callable
from dataclasses import dataclass

from skill_evals.planning.plan import PlannedTrial
from skill_evals.runner.grading import grade_trial, trace_trial
from skill_evals.runner.launching import Launcher


@dataclass(eq=False)
class Step:
    name: str
    # The names of the steps whose records it reads.
    needs: tuple[str, ...]
    description: str
    work: Callable[[Launcher, PlannedTrial], None]


AGENT_RUNS = Step(
    "agent_runs",
    (),
    "The trials. Only those that the store lacks are run.",
    Launcher.obtain,
)
TRACES = Step(
    "traces",
    (AGENT_RUNS.name,),
    "Each trial's events, in one form for all harnesses.",
    lambda launcher, planned: trace_trial(launcher.bench, planned),
)
CHECK_GRADES = Step(
    "check_grades",
    (TRACES.name,),
    "The deterministic checks.",
    lambda launcher, planned: grade_trial(launcher.bench, planned, judged=False),
)
JUDGE_GRADES = Step(
    "judge_grades",
    (TRACES.name,),
    "The checks that are put to the judge, and then the pairs of `prefer` checks.",
    lambda launcher, planned: grade_trial(launcher.bench, planned, judged=True),
)

# Each comes after those that it needs.
STEPS = (AGENT_RUNS, TRACES, CHECK_GRADES, JUDGE_GRADES)
