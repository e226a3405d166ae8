"""What Dagster loads."""

import os

import dagster as dg

from skill_evals.defs import (
    ablating,
    assets,
    edits,
    evaluating,
    home,
    improving,
    nightly,
    observing,
)
from skill_evals.defs.resources import PipelineResource


@dg.definitions
def definitions() -> dg.Definitions:
    # Paths in the configuration then mean here what they mean at the terminal.
    os.chdir(os.environ.get(home.PROJECT_VARIABLE, "."))
    return dg.Definitions.merge(
        # A new module of jobs, assets or sensors is registered by adding its definitions here.
        assets.definitions,
        evaluating.definitions,
        ablating.definitions,
        improving.definitions,
        observing.definitions,
        edits.definitions,
        nightly.definitions(),
        dg.Definitions(
            resources={"pipeline": PipelineResource()},
            # A process for each step costs two seconds, and trials are concurrent within a step.
            executor=dg.in_process_executor,
        ),
    )
