import pytest

from skill_evals import api


@pytest.fixture
def quick(author, monkeypatch):
    """The author, with the stages called directly: Dagster takes seconds a run."""

    def materialise(stages, plans):
        for plan in plans:
            stages.run_agents(plan)

    monkeypatch.setattr(api, "_materialise", materialise)
    return author
