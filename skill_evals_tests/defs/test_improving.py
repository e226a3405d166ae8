"""`improve` and `run --fix`, launched from Dagster."""

import pytest

from skill_evals.defs.definitions import definitions
from skill_evals.defs.in_process import QUIET, open_instance
from skill_evals.defs.partitions import evaluations
from skill_evals.store.store import Store
from skill_evals_tests.features.improve.crew import MENDS_BODY, TASKS, WRONG, Crew, improve

KEY = "greeter on api:scripted"


@pytest.fixture
def launch(author):
    author.configure(targets=["api:scripted"], runs=1)
    author.model.script = Crew(MENDS_BODY)
    with open_instance(Store(author.root / ".skill-evals")) as instance:
        instance.add_dynamic_partitions(evaluations.name, [KEY])

        def launch(name, op, **config):
            job = definitions().resolve_job_def(name)
            return job.execute_in_process(QUIET | {"ops": {op: {"config": config}}}, instance, KEY)

        yield launch


def test_the_terminal_applies_what_the_job_found_and_pays_nothing(author, launch):
    folder = author.skill(TASKS, body=WRONG)
    result = launch("improve", "improve_skill", confirm_runs=3)
    assert result.output_for_node("improve_skill") == "gain"
    assert WRONG in (folder / "SKILL.md").read_text()
    ran = improve(author, "--apply")
    assert (ran.json["applied"], ran.requests) == (True, [])


def test_the_fix_job_evaluates_and_then_retries(author, launch):
    author.skill(TASKS[:1], body=WRONG)
    assert launch("fix", "retry_failed_tasks", attempts=1).success
    assert sum("An earlier attempt" in r.prompt and not r.step for r in author.model.requests) == 1
    author.cli("report")
    assert "still failed after 1 attempt" in (author.root / ".skill-evals/report.html").read_text()
