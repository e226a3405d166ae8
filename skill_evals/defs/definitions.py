"""What Dagster loads."""

import os

import dagster as dg

from skill_evals.defs import PROJECT_VARIABLE, assets, jobs, sensors
from skill_evals.defs.resources import PipelineResource


@dg.definitions
def definitions() -> dg.Definitions:
    # Paths in the configuration then mean here what they mean at the terminal.
    os.chdir(os.environ.get(PROJECT_VARIABLE, "."))
    return dg.Definitions(
        assets=[assets.skill_files, *assets.steps, assets.verdicts, assets.benchmark, assets.watch],
        jobs=[
            *(assets.evaluate, assets.run_arm, assets.reach_verdict, assets.nightly),
            *(jobs.ablate, jobs.improve, jobs.fix, jobs.accept),
        ],
        sensors=[sensors.observe_skills, sensors.follow_with_verdict, sensors.rerun_edits],
        schedules=[sensors.every_night()],
        resources={"pipeline": PipelineResource()},
        # A run's steps share its plan and its caps, and trials are concurrent within a step.
        executor=dg.in_process_executor,
    )
