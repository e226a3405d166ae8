"""Both sides of a comparison have the same mounts, programs, judge and grading environment."""

import json
import os
import shutil
import time
from itertools import count

import msgspec
import pytest

from skill_evals.store.store import Store, sharded
from skill_evals.trials.record import Trial
from skill_evals.verdicts import history
from skill_evals_tests.author import JUDGED, POSITIVE, TASK
from skill_evals_tests.scripted import CutOff, Fail, LoadSkill, Refuse, Reply, Say, Shell

pytestmark = pytest.mark.needs("bwrap")

CARD = TASK | {"checks": [{"file_contains": {"path": "card.txt", "text": "Ahoy"}}]}
PLAIN = TASK | {"name": "bo", "prompt": "Say hello to Bo"}


def working(ours, theirs=None):
    """Runs one command for Ada's task, and none for another."""

    def script(request):
        has_skill = request.offers("greeter")
        command = ours if has_skill else theirs or ours
        work = [Shell(command)] * ("Ada" in request.prompt)
        return [*[LoadSkill("greeter")] * has_skill, *work, Say("Ahoy")][request.step]

    return script


def install(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def tools(author, tmp_path, monkeypatch):
    """A folder on PATH that the sandbox shows."""
    folder = tmp_path / "tools"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


def as_stored_by_the_last_release(author):
    store = Store(author.root / ".skill-evals")
    for trial in store.records("trials", Trial):
        old = msgspec.structs.replace(trial, batch="", conditions={})
        store.put(sharded("trials", trial.id), old)
    for folder in ("conditions", "traces", "grades", "settled", "judges"):
        shutil.rmtree(store.root / folder, ignore_errors=True)


def test_a_missing_program_is_named_first_and_once_it_is_there_both_arms_run_again(author, tools):
    author.model.script = working("hail > card.txt", "echo Hello > card.txt")
    author.skill([CARD, PLAIN])

    printed = author.cli("run", "--markdown", "out.md").stdout
    [diagnosis] = json.loads(author.cli("diagnose", "--json").stdout)["evaluations"][0]["diagnoses"]

    assert printed.startswith("! missing in 1 trial: the program hail; install it")
    assert "look at the body" not in printed
    assert "the program hail" in (author.root / "out.md").read_text()
    assert (diagnosis["case"], diagnosis["bucket"]) == ("ada", "environment")
    assert author.run().requests == []

    install(tools, "hail", "echo Ahoy")
    assert author.reasons() == {"the program hail is there now"}
    ran = author.run()
    assert sorted(r.offers("greeter") for r in ran.launches) == [False, True]
    assert ran.trials("ada")[0]["outcome"] == "pass"
    assert author.run().requests == []

    author.skill(body="Another body.")
    assert [r.offers("greeter") for r in author.run().launches] == [True, True]


def test_a_changed_program_runs_both_arms_and_going_back_is_free(author, tools):
    install(tools, "hail", "echo Hello")
    author.model.script = working("hail > card.txt")
    author.skill([CARD])
    author.run()

    install(tools, "hail", "echo Ahoy")
    assert author.reasons() == {"the program hail changed"}
    assert author.run().evaluation["lift"]["estimate"] == 0

    install(tools, "hail", "echo Hello")
    assert author.run().requests == []


def test_another_machine_with_the_same_tools_or_an_unrelated_update_costs_nothing(
    author, tools, monkeypatch
):
    install(tools, "hail", "echo Ahoy")
    install(tools, "other", "echo 1")
    author.model.script = working("hail > card.txt; git status")
    author.skill([CARD | {"checks": [{"verify": "hail | cmp - card.txt"}]}])
    author.run()

    moved = tools.rename(tools.with_name("elsewhere"))
    monkeypatch.setenv("PATH", str(moved), prepend=os.pathsep)
    os.utime(moved / "hail", (0, 0))
    install(moved, "other", "echo 2")
    install(moved, "new", "echo 3")

    assert "nothing to run" in author.cli("plan").stdout


@pytest.mark.parametrize(
    "command",
    [
        "echo 'bash: git: command not found'",
        "python3 -c 'import cart'; echo 'x = 1' > cart.py",
        "cat /no/such/file",
    ],
)
def test_what_is_only_quoted_or_was_the_agents_to_write_is_not_called_missing(author, command):
    author.model.script = working(command)
    author.skill([CARD])
    assert "missing" not in author.cli("run").stdout
    assert author.run().requests == []


def test_a_module_that_appears_runs_both_arms_again(author, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    author.configure(targets=["api"], runs=1, mounts=[str(site)], env={"PYTHONPATH": str(site)})
    author.model.script = working("python3 -c 'import hailing' > card.txt")
    author.skill([CARD])
    assert "the Python module hailing" in author.cli("run").stdout.splitlines()[0]

    (site / "hailing.py").write_text("print('Ahoy')\n")

    assert author.reasons() == {"the Python module hailing is there now"}
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 1}


def test_a_program_that_only_the_skills_script_starts_counts_too(author, tools):
    install(tools, "hail", "echo Ahoy")
    author.write("skills/greeter/scripts/card.py", "import subprocess\nsubprocess.run(['hail'])\n")
    author.model.script = working("python3 .*/skills/greeter/scripts/card.py > card.txt", "ls")
    author.skill([CARD])
    assert author.run().trials("ada")[0]["outcome"] == "pass"

    (tools / "hail").unlink()

    assert author.reasons() == {"the program hail is gone"}


def test_a_new_mount_or_new_data_in_one_runs_the_tasks_in_both_arms(author, tmp_path):
    data = tmp_path / "data"
    author.write(data / "word.txt", "Hello")
    author.model.script = working(f"cat {data}/word.txt > card.txt")
    author.skill([CARD, POSITIVE])
    assert f"the path {data}/word.txt; list it under `mounts`" in author.cli("run").stdout

    author.configure(targets=["api"], runs=1, mounts=[str(data)])
    assert author.reasons() == {"the mounts changed"}
    assert len(author.run().launches) == 2

    author.write(data / "unread.txt", "Hi")
    assert author.reasons() == set()
    author.write(data / "word.txt", "Ahoy")
    author.skill(body="Useless.")
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 1}


def test_a_program_that_goes_midway_gives_no_verdict_and_the_next_run_does(author, tools):
    def script(request):
        if request.step == 0 and not request.offers("greeter"):
            (tools / "hail").unlink(missing_ok=True)
        return working("hail > card.txt")(request)

    install(tools, "hail", "echo Ahoy")
    author.configure(targets=["api"], runs=1, jobs=1)
    author.model.script = script
    author.skill([CARD])

    assert author.run().evaluation["verdict"] == "incomplete"
    assert author.run().evaluation["score"] == {"with_skill": 0, "without_skill": 0}


@pytest.mark.parametrize("supplied", [False, True])
def test_a_trial_of_the_last_release_runs_again_only_if_what_it_lacked_is_there(
    author, tools, supplied
):
    author.model.script = working("hail > card.txt")
    author.skill([CARD, PLAIN])
    author.run()
    as_stored_by_the_last_release(author)
    if supplied:
        install(tools, "hail", "echo Ahoy")

    assert author.reasons() == ({"the program hail is there now"} if supplied else set())
    assert len(author.run().launches) == 2 * supplied
    assert ("the program hail" in author.cli("run").stdout) is not supplied
    assert author.run().requests == []


def test_a_changed_grader_grades_both_arms_again_and_starts_no_agent(author, tools):
    install(tools, "inspect", "exit 1")
    author.skill([TASK | {"checks": [{"verify": "inspect"}]}])
    author.run()

    install(tools, "inspect", "exit 0")

    assert "the mounts, programs or modules of a check changed" in author.cli("plan").stdout
    ran = author.run()
    assert (ran.requests, ran.evaluation["score"]) == ([], {"with_skill": 1, "without_skill": 1})


def numbered_answers(author):
    """Every answer is another question for the judge, which passes all or none by its model."""
    numbers = count()

    def script(request):
        if request.schema:
            return Reply({"evidence": "by its lights", "passed": author.model.judges_as == "new"})
        if request.step == 0 and request.offers("greeter"):
            return LoadSkill("greeter")
        return Say(f"Hello {next(numbers)}")

    return script


@pytest.mark.parametrize("from_last_release", [False, True])
def test_another_model_behind_the_judges_name_grades_both_arms(author, from_last_release):
    author.model.script, author.model.judges_as = numbered_answers(author), "old"
    author.skill([JUDGED])
    author.run("--runs", 2)
    if from_last_release:
        as_stored_by_the_last_release(author)

    author.model.judges_as = "new"
    assert author.run("--runs", 2).requests == []
    author.skill(body="Useless.")
    ran = author.run("--runs", 2)

    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}
    assert (len(ran.launches), len(ran.questions)) == (2, 4)
    assert author.run("--runs", 2).requests == []


def test_grades_of_two_judges_give_no_verdict_until_one_has_made_all(author):
    def script(request):
        is_control = request.schema and any(f"Hello {n}" in request.prompt for n in (0, 1))
        return Fail(401) if is_control and author.model.judges_as == "new" else answers(request)

    answers, author.model.judges_as = numbered_answers(author), "old"
    author.model.script = script
    author.skill([JUDGED])
    author.run()
    author.model.judges_as = "new"
    author.skill(body="Useless.")

    assert author.run().evaluation["verdict"] == "incomplete"
    author.model.script = answers
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 1}


@pytest.mark.parametrize(
    ("reply", "named", "asked"),
    [(Refuse(), "the judge refused", 1), (CutOff('{"evid'), "max_tokens", 2)],
)
def test_a_judge_that_will_not_answer_is_named_once_and_grades_the_others(
    author, reply, named, asked
):
    usual = author.model.script
    author.model.script = lambda r: reply if r.schema and "poison" in r.prompt else usual(r)
    flagged = [JUDGED | {"name": f"p{n}", "prompt": f"Greet poison {n}"} for n in range(3)]
    author.skill([*flagged, JUDGED])

    ran = author.run("--jobs", 1)

    assert len(ran.questions) == 6 * asked + 2
    assert ran.trials("grace")[0]["outcome"] == "pass"
    assert named in author.cli("run").stdout
    assert author.run().requests == []


def test_a_leak_counts_though_its_attempt_was_retried(author):
    attempts = count()

    def script(request):
        if not request.offers("greeter") or "Ada" not in request.prompt:
            return Say("Hello")
        if request.step == 0:
            return Shell("echo $BILLING_API_TOKEN" if next(attempts) == 0 else "true")
        return Fail(400) if len(request.tool_results[-1]) > 20 else Say("Ahoy")

    author.model.script = script
    author.skill([TASK])

    for ran in (author.run(), author.run()):
        assert ran.trials("ada")[0]["outcome"] == "pass"
        assert (ran.evaluation["leaks"]["with_skill"], ran.exit_code) == (1, 1)


@pytest.mark.parametrize(("mode", "again"), [("600", 2), ("+x", 0)])
def test_a_trial_of_the_last_release_runs_again_where_it_lost_a_mode(author, mode, again):
    author.model.script = working(f"touch key; chmod {mode} key")
    author.skill([TASK | {"checks": [{"verify": "test -f key"}]}])
    author.run()
    as_stored_by_the_last_release(author)

    assert len(author.run().launches) == again
    assert author.run().requests == []


def sleeping_check(timeout=1):
    return [TASK | {"checks": [{"verify": {"command": "sh work.sh", "timeout": timeout}}]}]


def test_a_check_that_ends_on_no_trial_gives_no_result(author):
    author.model.script = working("echo sleep 30 > work.sh")
    author.skill(sleeping_check(0.5))
    ran = author.run()
    assert (ran.evaluation["verdict"], ran.exit_code) == ("incomplete", 3)
    assert ran.trials("ada")[0]["outcome"] == "error"


def test_a_check_that_ends_on_another_trial_fails_the_one_that_hangs(author):
    author.model.script = working("echo sleep 30 > work.sh", "echo true > work.sh")
    author.skill(sleeping_check(3))
    assert author.run().evaluation["score"] == {"with_skill": 0, "without_skill": 1}


def test_time_is_compared_only_between_trials_that_were_drawn_together(author):
    def apart():
        [result] = history.history(Store(author.root / ".skill-evals"))[-1:]
        return {trial.drawn_apart for trial in result.evaluation.measurement.cases[0].trials}

    author.skill([TASK])
    author.run("--runs", 2)
    assert apart() == {False}
    author.skill(body="Useless.")
    author.run("--runs", 2)
    assert apart() == {True}


def test_a_limit_on_seconds_is_not_won_against_a_control_from_a_slow_day(author):
    def slow(request):
        time.sleep(4)
        return Say("Ahoy")

    author.model.script = slow
    author.skill([TASK | {"checks": [{"budget": {"seconds": 3.9}}]}])
    author.run("--runs", 5, "--jobs", 10)
    author.model.script = lambda request: Say("Ahoy")
    author.skill(body="Useless.")

    ran = author.run("--runs", 5)

    assert ran.evaluation["verdict"] != "helps"
    assert ran.exit_code != 0


def test_a_program_that_setup_lacks_is_named_first(author):
    author.skill([TASK | {"setup": ["hail"]}])
    assert "the program hail" in author.cli("run").stdout.splitlines()[0]


def test_a_program_that_only_the_control_looked_for_may_be_made_up(author):
    author.model.script = working("true", "hail")
    author.skill([TASK])
    first = author.cli("run").stdout.splitlines()[0]
    assert first.startswith(
        "! missing in 1 trial without the skill: the program hail; if it is real"
    )
