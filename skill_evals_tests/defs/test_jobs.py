"""`ablate`, `improve` and `run --fix`, launched from Dagster."""

import json

from skill_evals_tests.author import BODY, TASK
from skill_evals_tests.defs.instances import TARGET
from skill_evals_tests.features.improve.crew import MENDS_BODY, TASKS, WRONG, Crew, improve
from skill_evals_tests.scripted import Fail


def test_a_capped_job_carries_on_and_the_terminal_applies_its_cut_for_nothing(author, daemon):
    author.configure(targets=[TARGET])
    page = author.skill([TASK], body=f"{BODY}\n\n## Lore\n\nThe harbour is old.") / "SKILL.md"
    ops = {"ablate_skill": {"margin": 50}}
    assert "launch it again" in daemon.launch("ablate", ops=ops, max_trials=5).failure
    assert daemon.launch("ablate", ops=ops).success

    assert "Lore" in page.read_text()
    applied = json.loads(author.cli("ablate", "--margin", 50, "--apply", "--json").stdout)
    assert applied["trials"]["ran"] == 0
    assert page.read_text().endswith(f"{BODY}\n")


def test_the_terminal_applies_what_the_job_found_and_pays_nothing(author, daemon):
    author.model.script = Crew(MENDS_BODY)
    folder = author.skill(TASKS, body=WRONG)
    result = daemon.launch("improve", ops={"improve_skill": {"confirm_runs": 3}})
    assert result.output_for_node("improve_skill") == "gain"
    assert WRONG in (folder / "SKILL.md").read_text()
    ran = improve(author, "--apply")
    assert (ran.json["applied"], ran.requests) == (True, [])


def test_the_fix_job_evaluates_and_then_retries(author, daemon):
    author.model.script = Crew(MENDS_BODY)
    author.skill(TASKS[:1], body=WRONG)
    assert daemon.launch("fix", ops={"retry_failed_tasks": {"attempts": 1}}).success
    assert sum("An earlier attempt" in r.prompt and not r.step for r in author.model.requests) == 1
    assert daemon.is_synced()
    author.cli("report")
    assert "still failed after 1 attempt" in (author.root / ".skill-evals/report.html").read_text()


def test_the_fix_job_fails_only_if_it_left_something_unfinished(author, daemon):
    author.configure(targets=[TARGET], runs=1, retries=0)
    author.skill([TASK], body="Be polite.")
    author.run()
    author.skill(body="Be very polite.")
    author.model.answers_as = "an upgrade"
    assert daemon.launch("fix", ops={"retry_failed_tasks": {"attempts": 1}}).success

    author.model.script = lambda request: Fail(500)
    assert "ada: attempt 2 ended in an error" in daemon.launch("fix").failure
