"""A task is drawn again however its agent came to use what has changed, and only then."""

import json
from itertools import count

import pytest

from skill_evals_tests.author import JUDGED, TASK
from skill_evals_tests.git import commit
from skill_evals_tests.runner.test_like_with_like import (
    CARD,
    as_stored_by_the_last_release,
    install,
    numbered_answers,
    tools,  # noqa: F401 - a fixture
    working,
)
from skill_evals_tests.scripted import LoadSkill, Reply, Say, Shell

pytestmark = pytest.mark.needs("bwrap")


def given(**files):
    return {"files": [{"path": p.replace("_", "."), "content": text} for p, text in files.items()]}


USES = {
    "variable": ("T=hail; $T", {}),
    "written": ("printf 'hail\\n' > a.sh; sh a.sh", {}),
    "fixture": ("sh run.sh", given(run_sh="sh next.sh", next_sh="hail")),
    "make": ("make -s", given(Makefile="all:\n\t@hail\n")),
    "npm": ("npm test", given(package_json='{"scripts": {"test": "hail"}}')),
    "imported": ("python3 app.py", given(app_py="import util", util_py="import hailing")),
    "tests": ("python3 -m unittest", given(test_py="import hailing")),
    "stand-in": ("mine", {"stand_ins": {"mine": "hail"}}),
    "env": ("cat $DATA/word.txt", {}),
    "glob": ("cat DIR/wo*", {}),
}
IDLE = {
    "read": ("cat run.sh", given(run_sh="hail")),
    "other": ("sh run.sh", given(run_sh="true", unused_sh="hail")),
    "value": ("T=hail; echo $T", {}),
    "unread": ("cat ${DATA}/other.txt", {}),
}


def test_what_is_used_through_a_script_or_a_variable_counts(author, tools, tmp_path):  # noqa: F811
    data, site, cases = tmp_path / "data", tmp_path / "site", USES | IDLE

    def supply(word):
        install(tools, "hail", f"echo {word}")
        author.write(data / "word.txt", word)
        author.write(site / "hailing/__init__.py", "from hailing import inner")
        author.write(site / "hailing/inner.py", f"print({word!r})")

    def script(request):
        command = cases[request.prompt.split()[-1]][0].replace("DIR", str(data))
        return Say("Ahoy") if request.step else Shell(command)

    supply("Hello")
    author.model.script = script
    env = {"DATA": str(data), "PYTHONPATH": str(site)}
    author.configure(targets=["api"], runs=1, mounts=[str(data), str(site)], env=env)
    author.skill([TASK | {"name": n, "prompt": f"Do {n}"} | more for n, (_, more) in cases.items()])
    author.run()

    supply("Ahoy")

    again = {request.prompt.split()[-1] for request in author.run().launches}
    assert again == set(USES)


@pytest.mark.parametrize(("command", "again"), [("hail > card.txt", 2), ("which hail; ls", 0)])
def test_a_trial_of_the_last_release_runs_again_if_what_it_ran_is_gone(
    author,
    tools,  # noqa: F811
    command,
    again,
):
    install(tools, "hail", "echo Ahoy")
    author.model.script = working(command)
    author.skill([CARD])
    author.run()
    as_stored_by_the_last_release(author)

    (tools / "hail").unlink()

    assert author.reasons() == ({"the program hail is gone"} if again else set())
    assert len(author.run().launches) == again
    assert author.run().requests == []


def test_a_new_judge_grades_the_baseline_in_the_same_run(author):
    author.model.script, author.model.judges_as = numbered_answers(author), "old"
    author.skill([JUDGED])
    commit(author.root)
    author.run()
    author.model.judges_as = "new"
    author.skill(body="Useless.")

    ran = author.run("--baseline", "HEAD")

    assert (len(ran.questions), ran.exit_code) == (3, 4)
    assert author.run("--baseline", "HEAD").requests == []


def test_a_stricter_judge_is_no_regression_to_the_watch_or_a_snapshot(author):
    def script(request):
        if request.schema:
            return Reply({"evidence": "by its lights", "passed": author.model.judges_as == "old"})
        return answers(request)

    answers, author.model.judges_as = numbered_answers(author), "old"
    author.model.script = script
    author.skill([JUDGED])
    assert author.cli("nightly").exit_code == 0
    author.cli("snapshot", "--no-summaries", "--runs", 3)
    author.model.judges_as = "new"
    author.skill(body="Another body.")

    night = author.cli("nightly", "--json")

    assert night.exit_code == 0
    assert json.loads(night.stdout)["evaluations"][0]["finding"] == "unchanged"
    checked = author.cli("snapshot", "--check", "--runs", 3)
    assert checked.exit_code == 4
    assert "old graded the snapshot, and new judges now" in checked.stdout


def test_the_watch_and_a_snapshot_name_a_program_that_has_gone(author, tools):  # noqa: F811
    install(tools, "hail", "echo Ahoy")
    author.model.script = working("hail > card.txt")
    author.skill([CARD])
    author.cli("snapshot", "--no-summaries", "--runs", 3)

    (tools / "hail").unlink()

    assert "the sandbox lacks the program hail" in author.cli("nightly").stdout
    assert "the sandbox lacks the program hail" in author.cli("snapshot", "--check").stdout


def test_ablate_cuts_nothing_on_the_word_of_a_judge_that_came_midway(author):
    answers, launches = count(), count()

    def script(request):
        if request.schema:
            is_right = "Ahoy" in request.prompt.rpartition("<answer>")[2]
            return Reply({"evidence": "x", "passed": is_right or author.model.judges_as == "new"})
        if request.step == 0 and next(launches) == 14:
            author.model.judges_as = "new"
        if request.step == 0 and request.offers("greeter"):
            return LoadSkill("greeter")
        return Say(f"{'Ahoy' if 'word Ahoy' in request.text else 'Hi'} {next(answers)}")

    author.model.script, author.model.judges_as = script, "old"
    body = "## Needed\n\nStart with the word Ahoy.\n\n## Idle\n\nThe sea is wet."
    folder = author.skill([JUDGED, JUDGED | {"name": "bo", "prompt": "Greet Bo"}], body=body)

    result = author.cli("ablate", folder, "--budget", 100, "--apply")

    assert (result.exit_code, "new began to answer as the judge" in result.stderr) == (3, True)
    assert body in (folder / "SKILL.md").read_text()
