"""The pipeline in Dagster. No other package imports Dagster, and only `ui` imports this one."""

DEFINITIONS = "skill_evals.defs.definitions"
# The two that spend money by themselves.
SENSOR, SCHEDULE = "rerun_edits", "every_night"
# How `skill-evals ui` tells Dagster's processes where the project is.
PROJECT_VARIABLE = "SKILL_EVALS_PROJECT"
