"""What Dagster loads."""

import dagster as dg

from skill_evals.defs import assets
from skill_evals.defs.resources import Pipeline, PipelineResource

STAGES = [
    assets.prompt_cases,
    assets.agent_runs,
    assets.traces,
    assets.check_grades,
    assets.judge_grades,
]


def build(pipeline: Pipeline | PipelineResource) -> dg.Definitions:
    return dg.Definitions(
        assets=[assets.skill_files, *STAGES, assets.verdicts, assets.benchmark],
        jobs=[
            dg.define_asset_job("run_arm", STAGES),
            dg.define_asset_job("reach_verdict", [assets.verdicts, assets.benchmark]),
        ],
        resources={"pipeline": pipeline},
        # A process for each step costs two seconds, and trials are concurrent within a step.
        executor=dg.in_process_executor,
    )


@dg.definitions
def definitions() -> dg.Definitions:
    return build(PipelineResource())
