"""Loaded with -p, to save a user's pytest run the seconds that Dagster takes."""

from skill_evals import api
from skill_evals_tests.conftest import stages_without_dagster

api._materialise = stages_without_dagster
