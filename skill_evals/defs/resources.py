"""The core, as the assets reach it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from skill_evals.defs.partitions import evaluation_key, read_evaluation_key
from skill_evals.pipeline.bench import Bench
from skill_evals.pipeline.drafting import draft_plan
from skill_evals.pipeline.stages import Stages
from skill_evals.pipeline.suites import load_suites
from skill_evals.planning.plan import Plan
from skill_evals.settings import open_project
from skill_evals.trials.ledger import DEFAULT_MAX_TRIALS


class Pipeline:
    """The stages, and one plan for each evaluation: as given, else drafted when first needed."""

    def __init__(self, stages: Stages, plans: Iterable[Plan] = ()) -> None:
        self.stages, self.bench = stages, stages.bench
        self._plans = {evaluation_key(plan.skill, plan.target): plan for plan in plans}

    def plan(self, evaluation: str) -> Plan:
        if evaluation not in self._plans:
            self._plans[evaluation] = self._draft(*read_evaluation_key(evaluation))
        return self._plans[evaluation]

    def _draft(self, skill: str, target: str) -> Plan:
        bench, project = self.bench, self.bench.project
        suites = [s for s in load_suites([project.root], project) if s.skill.name == skill]
        if not suites:
            raise dg.Failure(f'no skill called "{skill}" under {project.root}')
        if errors := [p.message for p in suites[0].problems if p.severity == "error"]:
            raise dg.Failure("\n".join(errors))
        return draft_plan(project, bench.store, bench.targets, suites[0], target).adopt(bench.store)


class PipelineResource(dg.ConfigurableResource[Pipeline]):
    """The project around `folder`, with its skill-evals.yaml."""

    folder: str = "."

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Pipeline]:
        with Bench(open_project(Path(self.folder))) as bench:
            if bench.ledger.max_trials is None:
                bench.ledger.max_trials = DEFAULT_MAX_TRIALS
            yield Pipeline(Stages(bench))
