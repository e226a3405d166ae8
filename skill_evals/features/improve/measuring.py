"""What it takes for two versions' trials to be compared."""

from collections import Counter
from collections.abc import Collection

from skill_evals.errors import SetupError
from skill_evals.features.experiment import Experiment
from skill_evals.features.variants import Changes
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import models
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import Measurement


def touched(
    experiment: Experiment, before: Changes, after: Changes, cases: Collection[str]
) -> list[str]:
    """The cases in which the agent can tell the versions apart. A trigger never sees the body."""
    old, new = (experiment.plan(changes, cases).cases for changes in (before, after))
    return [
        one.id
        for one, other in zip(old, new, strict=True)
        if one.arms["with_skill"].spec.identity != other.arms["with_skill"].spec.identity
    ]


def require_whole(*measurements: Measurement) -> None:
    """The trials that survive a cap or an outage are not a fair sample."""
    cases = [case for measurement in measurements for case in measurement.cases]
    found = Counter(scores.outcome(case, trial) for case in cases for trial in case.trials)
    if found["error"]:
        errors = (trial.error for case in cases for trial in case.trials if trial.error)
        cause = next(errors, "a check could not be graded")
        raise SetupError(f"{counted(found['error'], 'trial')} gave no result ({cause})")
    if found["missing"]:
        raise SetupError(f"{counted(found['missing'], 'trial')} did not run")
    if len(answering := sorted({model for one in measurements for model in models(one)})) > 1:
        raise SetupError(
            f"more than one model answered ({', '.join(answering)}); "
            "start a new sample with `skill-evals run --fresh`"
        )
