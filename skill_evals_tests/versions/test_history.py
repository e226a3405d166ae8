"""`skill-evals history`."""

import json
import shutil

from skill_evals_tests.author import POSITIVE, TASK


def results(author, *arguments):
    return json.loads(author.cli("history", "--json", *arguments).stdout)["results"]


def test_history_has_a_row_for_each_version_in_turn_and_outlives_the_skill(quick):
    assert "no results yet" in quick.cli("history").stdout
    folder = quick.skill([TASK, POSITIVE])
    a = quick.run().evaluation["version"]
    quick.run("--case", "hello")
    quick.skill(body="Hi.")
    b = quick.run().evaluation["version"]
    quick.skill()
    quick.run()

    found = results(quick, "skills/greeter")
    assert [(r["version"], r["score"]["with_skill"]) for r in found] == [(a, 1), (b, 0), (a, 1)]
    assert found[0]["skill_bytes"] == (folder / "SKILL.md").stat().st_size > found[1]["skill_bytes"]
    assert len(results(quick, "--all")) == 4

    shutil.rmtree(folder)
    title, header, *rows = quick.cli("history", "greeter").stdout.splitlines()
    assert title.startswith("greeter on api")
    assert {"model", "lift", "cost", "size"} <= set(header.split())
    assert a[:8] in rows[0] and "+100" in rows[0] and "$0." in rows[0]


def test_history_is_narrowed_by_target_and_names_a_misspelt_skill(quick):
    quick.skill([TASK])
    quick.run("--target", "api:claude-haiku-4-5,api:claude-sonnet-4-5")
    assert len(results(quick, "--target", "api")) == 2
    [one] = results(quick, "--target", "api:claude-haiku-4-5")
    assert one["models"] == ["claude-haiku-4-5"]
    wrong = quick.cli("history", "greter")
    assert wrong.exit_code == 2
    assert 'did you mean "greeter"' in wrong.stderr
