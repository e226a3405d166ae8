"""An update of the harness makes nobody pay, and no comparison mixes two versions."""

import json

import pytest

from skill_evals.features.watch.survey import Surveyor
from skill_evals.harnesses.api import wording
from skill_evals.planning.plan import load_plan
from skill_evals.runner.bench import Bench
from skill_evals.runner.runner import Runner
from skill_evals.runner.selection import select
from skill_evals.settings import open_project
from skill_evals_tests.author import BODY, JUDGED, TASK, greeter
from skill_evals_tests.planning.test_forms import commit
from skill_evals_tests.scripted import Say


@pytest.fixture
def install(monkeypatch):
    def installed(version):
        monkeypatch.setattr(wording, "VERSION", version)

    installed("1.0.0")
    return installed


def test_only_the_skill_that_was_edited_moves_to_the_new_version(author, install):
    author.skill([JUDGED])
    author.skill([TASK], name="cook")
    author.run()
    install("2.0.0")

    kept = author.run()
    assert kept.requests == []
    assert kept.stderr.count("measured on version 1.0.0") == 1
    assert "warning" not in author.cli("report").stderr
    assert len(author.sql("select * from verdicts")) == 2

    author.skill(name="cook", description="Plans the meals.")
    edited = author.run()
    versions = {one["skill"]: one["harness_version"] for one in edited.json["evaluations"]}
    assert versions == {"cook": "2.0.0", "greeter": "1.0.0"}
    assert (len(edited.launches), edited.questions) == (2, [])


@pytest.mark.parametrize(("flags", "launches"), [(["--fresh"], 2), (["--runs", 2], 4)])
def test_new_trials_move_both_arms(author, install, flags, launches):
    author.skill([TASK])
    author.run()
    install("2.0.0")

    ran = author.run(*flags)
    assert (len(ran.launches), ran.evaluation["harness_version"]) == (launches, "2.0.0")


def test_an_edited_check_regrades_the_trials_of_the_old_version(author, install):
    author.skill([TASK])
    author.run()
    install("2.0.0")
    author.skill([TASK | {"checks": [{"answer_contains": "Avast"}]}])

    ran = author.run()
    assert (ran.launches, ran.trials("ada")[0]["score"]) == ([], 0)


def test_a_baseline_is_on_the_version_of_what_it_is_compared_with(author, install):
    author.skill([TASK])
    commit()
    author.skill(body=f"{BODY} Smile.")
    against = ("--baseline", "HEAD", "--runs", 1)
    assert len(author.run(*against).launches) == 3
    install("2.0.0")
    assert author.run(*against).launches == []

    author.skill(body=f"{BODY} Wave.")
    assert len(author.run(*against).launches) == 3


def test_a_regrade_that_calls_for_another_round_moves_both_arms(author, install):
    author.configure(targets=["api"], runs="auto", max_runs=6)
    tasks = [TASK | {"name": name, "prompt": f"Greet {name}"} for name in ("ada", "bo", "cy")]
    author.skill(tasks)
    assert len(author.run().launches) == 18
    install("2.0.0")
    author.skill([tasks[0], *(task | {"checks": [{"answer_contains": "e"}]} for task in tasks[1:])])
    planned = json.loads(author.cli("plan", "--json").stdout)
    assert (planned["trials"]["run"], planned["at_most"]["trials"]["run"]) == (0, 36)

    ran = author.run()
    assert (len(ran.launches), ran.evaluation["harness_version"]) == (36, "2.0.0")


def test_fix_moves_a_skill_only_when_it_has_a_task_to_retry(author, install):
    author.skill([TASK])
    author.run()
    install("2.0.0")
    assert author.run("--fix").launches == []

    author.skill([TASK | {"checks": [{"answer_contains": "Avast"}]}])
    assert author.run().launches == []
    ran = author.run("--fix-attempts", 1)
    assert (len(ran.launches), ran.evaluation["harness_version"]) == (3, "2.0.0")


def test_two_machines_with_different_versions_show_the_latest_result(author, install):
    author.skill([TASK])
    author.run()
    install("2.0.0")
    author.skill(body=f"{BODY} Smile.")
    author.run()
    install("1.0.0")

    behind = author.run()
    assert (behind.launches, behind.evaluation["harness_version"]) == ([], "2.0.0")
    install("2.0.0")
    author.skill()
    assert author.run().launches == []


def test_two_versions_are_not_compared_across_targets_and_history_tells_them_apart(author, install):
    author.skill([TASK])
    author.run()
    install("2.0.0")
    author.run("--target", "api:claude-haiku-4-5")
    assert author.sql("select * from contrasts") == []

    assert "harness" not in author.cli("history").stdout
    author.run("--fresh")
    lines = author.cli("history", "--target", "api:claude-sonnet-5-6").stdout.splitlines()
    assert [line.split()[-1] for line in lines[1:4]] == ["harness", "1.0.0", "2.0.0"]
    assert len(author.sql("select * from contrasts")) == 6


def test_a_worker_with_another_version_starts_no_trial(author, install):
    author.skill([TASK])
    with Bench(open_project(author.root)) as planner:
        plan = select(planner, []).drafts[0].save(planner.store)
    install("2.0.0")

    with Bench(open_project(author.root)) as worker:
        Runner(worker).run([load_plan(worker.store, plan.id)])
    assert author.model.requests == []
    assert "planned for version 1.0.0" in next(iter(worker.tally.notes))


def test_a_harness_that_updates_itself_midway_starts_no_more_trials(author, install):
    def updating(request):
        install("2.0.0")
        return Say("Ahoy")

    author.skill([TASK])
    author.model.script = updating
    ran = author.run("--jobs", 1)
    assert (len(ran.launches), ran.exit_code) == (1, 3)
    assert "2.0.0 is installed here; run again" in ran.stderr

    author.model.script = greeter
    assert len(author.run().launches) == 2


def test_dagster_sees_nothing_stale_and_the_nightly_watch_moves_on(author, install):
    def sighted():
        with Bench(open_project(author.root)) as bench:
            [one] = Surveyor().survey(bench).sightings
        return one.inputs, one.version

    author.configure(targets=["api"], runs=3)
    author.skill([TASK])
    author.run()
    before = sighted()
    install("2.0.0")
    assert sighted() == before

    author.cli("nightly")
    ran = author.run()
    assert (ran.launches, ran.evaluation["harness_version"]) == ([], "2.0.0")


def test_targets_on_one_harness_stay_or_move_together(author, install):
    both = ("--target", "api,api:claude-haiku-4-5")
    author.skill([TASK])
    author.run()
    install("2.0.0")

    ran = author.run(*both)
    assert [one["harness_version"] for one in ran.json["evaluations"]] == ["2.0.0", "2.0.0"]
    assert (len(ran.launches), len(ran.json["across_targets"])) == (4, 1)
    install("3.0.0")
    assert author.run(*both).launches == []
