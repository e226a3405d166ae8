"""One skill's ablation: its plan, and carrying that out."""

from skill_evals.errors import InputError
from skill_evals.features.ablate.evidence import LEAK
from skill_evals.features.ablate.measuring import Trials
from skill_evals.features.ablate.outcome import Ablation
from skill_evals.features.ablate.parts import Outline
from skill_evals.features.ablate.pointers import mentions
from skill_evals.features.ablate.study import study
from skill_evals.features.experiment import Experiment, Forecast
from skill_evals.features.outcomes import save_outcome
from skill_evals.shipped import manual
from skill_evals.trials.ledger import DEFAULT_MAX_TRIALS
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.statistics import NEGLIGIBLE

DEFAULT_BUDGET = DEFAULT_MAX_TRIALS
DEFAULT_MARGIN = round(NEGLIGIBLE * 100)


class Ablator:
    def __init__(self, experiment: Experiment, budget: int, margin: float) -> None:
        """`margin` is in points."""
        self._experiment, self._budget, self._margin = experiment, budget, margin / 100
        self._outline = Outline(experiment.files, _used_by_others(experiment))
        self._trials = Trials(experiment, self._outline)
        skill = experiment.original.skill
        if not experiment.scored_tasks:
            raise InputError(
                f"{skill} has no task with a score, so nothing can show what a part earns",
                f"add a case with checks; see {manual('writing-evals')}",
            )
        if not self._outline.parts:
            raise InputError(f"{skill} has no section or reference file to take out")

    def forecast(self) -> Forecast:
        kinds = [part.kind for part in self._outline.parts]
        parts = [counted(kinds.count(kind), kind) for kind in dict.fromkeys(kinds)]
        steps = (
            f"measure the skill, and no skill, on {counted(len(self._trials.tasks), 'task')}",
            f"take out {' and '.join(parts)}, the largest first",
            "test the shorter skill, and each part that seems to matter, on fresh trials",
        )
        cap = self._experiment.bench.ledger.max_trials
        return self._experiment.forecast(
            steps, self._budget if cap is None else min(self._budget, cap)
        )

    def run(self) -> Ablation:
        experiment, parts, trials = self._experiment, self._outline.parts, self._trials
        tokens = [part.tokens for part in parts]
        findings = study(tokens, trials.tasks, trials, self._budget, self._margin)
        plan = experiment.original
        words = {c.key: c.check.text for case in plan.cases for c in case.checks} | {LEAK: LEAK}
        named = {c for part in findings.parts for checks in part.where.values() for c in checks}
        found = Ablation(
            skill=plan.skill,
            target=plan.target,
            version=plan.version,
            tasks=tuple(task.id for task in trials.tasks),
            parts=parts,
            findings=findings,
            checks={check: words[check] for check in named},
            edits=experiment.edits(self._outline.without(findings.cut)),
        )
        if trials.first:
            experiment.record_if_first(trials.first)
            save_outcome(experiment.bench.store, plan.skill, plan.target, found)
        return found


def _used_by_others(experiment: Experiment) -> set[str]:
    """Files that the rest of its plugin points to, and those that a case lists as fixtures. The
    latter are withheld from the workspace with a warning, but must exist."""
    suite, plugin = experiment.suite, experiment.suite.skill.plugin
    warnings = "\n".join(problem.message for problem in suite.problems if problem.case)
    pages = [f.read() for f in plugin.files if f.path.endswith(".md")] if plugin else []
    return {
        path
        for path in experiment.files
        if mentions(warnings, path)
        or any(f"/{suite.skill.folder.name}/{path}".encode() in page for page in pages)
    }
