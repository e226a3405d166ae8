"""Runs launched from the UI: the assets do the work, and fail where it is left undone."""

import inspect
import re
import sys
from pathlib import Path

import dagster as dg
import pytest
import yaml

import skill_evals
from skill_evals.defs import publishing
from skill_evals.defs.resources import BACKFILL, UNATTENDED
from skill_evals.defs.serving import CONFIGURATION
from skill_evals_tests.author import BODY, JUDGED, TASK, greeter
from skill_evals_tests.defs.instances import KEY, TARGET
from skill_evals_tests.scripted import Fail

CHECKOUT = Path(__file__).parents[2]


def test_each_asset_does_its_own_step_and_no_other(author, daemon):
    author.skill([TASK, JUDGED])

    def materialise(asset):
        assert daemon.launch("evaluate", only=[asset]).success
        return daemon.said(asset, None if asset == "benchmark" else KEY)

    def questions():
        return sum(bool(request.schema) for request in author.model.requests)

    def refused(asset):
        return daemon.launch("evaluate", only=[asset]).failure

    assert (materialise("prompt_cases")["trials"], author.model.requests) == (4, [])
    assert materialise("agent_runs")["ran"] == 4
    assert "traces lacks 4 trials" in refused("check_grades")
    assert materialise("traces")["loaded_the_skill"] == 2
    assert "check_grades lacks 2 trials" in refused("verdicts")
    assert (materialise("check_grades")["passed"], questions()) == (1, 0)
    assert (materialise("judge_grades")["passed"], questions()) == (1, 2)
    assert not list(author.root.glob(".skill-evals/store/results/*"))
    assert materialise("verdicts")["lift"] == 1
    assert not list(author.root.glob(".skill-evals/*.duckdb"))
    assert Path(materialise("benchmark")["path"]).exists()
    assert author.sql("select count(*) as n from verdicts") == [{"n": 1}]


def test_a_runs_page_has_the_verdict_and_its_link(author, daemon):
    run = daemon.launch("evaluate")
    assert run.trials == [False, True]
    assert re.search(rf"{KEY} .*\+100 points.* gate", daemon.log(run))
    assert "2 trials ran" in daemon.log(run)
    assert daemon.said()["page"].startswith("/assets/verdicts?")
    assert author.run().launches == []


def test_an_unsynced_verdict_says_what_to_launch_and_scores_nothing(author, daemon):
    daemon.launch("evaluate")
    before = daemon.said()
    author.skill(body=f"{BODY} Be brief.")
    run = daemon.launch("reach_verdict")
    assert (run.trials, daemon.status("verdicts"), daemon.said()) == ([], "FAILED", before)
    assert "agent_runs lacks 1 trial. Launch the job `evaluate`." in run.failure
    assert not daemon.is_synced()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what was opened")
def test_an_edit_to_a_file_that_nobody_opened_is_synced_again_without_a_trial(author, daemon):
    author.write("skills/greeter/references/songs.md", "Old songs.")
    daemon.launch("evaluate")
    author.write("skills/greeter/references/songs.md", "Newer songs.")
    assert not daemon.is_synced()
    assert daemon.launch("evaluate").trials == []
    assert daemon.is_synced()


def test_a_refused_key_fails_the_run_and_the_partition(author, daemon):
    author.model.script = lambda request: Fail(401)
    run = daemon.launch("evaluate")
    assert (run.success, "401" in run.failure) == (False, True)
    assert (daemon.status("agent_runs"), daemon.said("agent_runs")) == ("FAILED", {})
    author.model.script = greeter
    assert daemon.launch("evaluate").success
    assert daemon.status("agent_runs") == "MATERIALIZED"


def test_a_judge_that_is_refused_fails_its_own_step_and_no_trial_runs_twice(author, daemon):
    author.skill([JUDGED])
    author.model.script = lambda request: Fail(401) if request.schema else greeter(request)
    assert "judge_grades lacks 2 trials" in daemon.launch("evaluate").failure
    assert (daemon.status("agent_runs"), daemon.said()) == ("MATERIALIZED", {})
    author.model.script = greeter
    run = daemon.launch("evaluate", only=["judge_grades", "verdicts"])
    assert (run.trials, daemon.said()["lift"]) == ([], 1)


def test_some_cases_do_not_replace_the_whole_verdict(author, daemon):
    author.skill([TASK, JUDGED])
    daemon.launch("evaluate")
    whole = daemon.said()
    run = daemon.launch("evaluate", cases=["ada"], runs=2)
    assert (run.trials, daemon.said()) == ([False, True], whole)
    assert "the whole verdict stays" in daemon.log(run)
    author.run("--case", "grace")
    assert (daemon.is_synced(), daemon.is_synced("traces"), daemon.said()) == (True, True, whole)

    author.skill(body="Say nothing special.")
    daemon.launch("evaluate", cases=["ada"])
    assert (daemon.is_synced(), daemon.is_synced("traces"), daemon.said()) == (False, False, whole)
    assert "no case of greeter matches eve" in daemon.launch("evaluate", cases=["eve"]).failure


@pytest.mark.parametrize("tags", [{}, {UNATTENDED: "yes"}])
@pytest.mark.parametrize("cap", [{"max_trials": 1}, {"max_cost": 0.000001}])
def test_the_launchpad_cannot_raise_the_projects_caps(author, daemon, cap, tags):
    author.configure(targets=[TARGET], runs=3, **cap)
    run = daemon.launch("run_arm", tags=tags, max_trials=9999, max_cost=1000.0)
    assert (len(run.trials), "the cap of" in run.failure) == (1, True)


def test_the_runs_of_a_backfill_share_one_cap(author, daemon):
    asked = {"tags": {BACKFILL: "one"}, "runs": 2, "max_trials": 3}
    assert daemon.launch("run_arm", arm="with_skill", **asked).trials == [True, True]
    run = daemon.launch("run_arm", arm="without_skill", **asked)
    assert (run.trials, "cap of 3 trials" in run.failure) == ([False], True)


def test_the_verdict_follows_the_last_arm_with_the_files_that_it_ran_on(author, daemon):
    assert daemon.launch("run_arm", arm="without_skill").trials == [False]
    [failure] = daemon.said("check_grades")["failed_checks"]
    assert (failure["case"], "Hello" in failure["evidence"]) == ("ada", True)
    assert daemon.tick("follow_with_verdict").run_requests == []
    assert not daemon.is_synced("agent_runs")

    author.model.script = lambda r: author.skill(body="Say nothing special.") and greeter(r)
    assert daemon.launch("run_arm", arm="with_skill").trials == [True]
    assert daemon.carry_out("follow_with_verdict", "reach_verdict").trials == []
    assert (daemon.said()["score_with_skill"], daemon.is_synced()) == (1, False)
    assert daemon.tick("follow_with_verdict").run_requests == []


def test_a_run_that_meets_another_model_carries_on_to_a_verdict(author, daemon):
    author.run()
    author.model.answers_as = "an upgrade"
    author.skill(body=f"{BODY} Be brief.")
    assert daemon.launch("evaluate").trials == [False, True]
    assert (daemon.said()["lift"], daemon.is_synced()) == (1, True)


def test_a_cap_is_named_as_the_cause_after_a_change_of_model(author, daemon):
    author.run()
    author.model.answers_as = "an upgrade"
    author.skill(body=f"{BODY} Be brief.")
    failure = daemon.launch("evaluate", max_trials=1).failure
    assert "the cap of 1 trial is reached. What finished is kept: re-execute" in failure


def test_rounds_take_both_arms_and_the_sensor_keeps_to_them(author, daemon):
    assert len(daemon.launch("run_arm", arm="with_skill", runs="auto").trials) == 12
    daemon.carry_out("follow_with_verdict", "reach_verdict")
    assert (daemon.said()["repeats"], daemon.is_synced()) == (6, True)
    daemon.tick("rerun_edits")
    author.skill(body=f"{BODY} Always.")
    assert daemon.rerun().trials == [True] * 6
    assert author.run("--runs", "auto").launches == []


def test_the_partition_of_an_arm_is_refused_with_what_to_use(daemon):
    daemon.instance.add_dynamic_partitions("evaluation", [f"with_skill|{KEY}"])
    assert "`arm: with_skill`" in daemon.launch("run_arm", f"with_skill|{KEY}").failure


def test_the_checkout_configures_dagster_as_the_command_does():
    assert yaml.safe_load((CHECKOUT / "dagster.yaml").read_text()) == yaml.safe_load(CONFIGURATION)


def test_dagsters_private_names_are_used_in_one_function_only():
    files = [*Path(skill_evals.__file__).parent.glob("defs/*.py"), *CHECKOUT.glob("deploy/*.yaml")]
    text = "".join(file.read_text() for file in files)
    text = text.replace(inspect.getsource(publishing._publish_check), "")
    assert re.findall(r"\b(?:dagster\w*|dg)\._\w+", text) == []
    for name in set(re.findall(r"\binstance\.(\w+)", text)):
        method = inspect.getattr_static(dg.DagsterInstance, name)
        assert getattr(method, "_is_public", False), name
