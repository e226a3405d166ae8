"""Runs and sensor ticks as the daemon would make them, but in this process."""

import shutil
from pathlib import Path

import dagster as dg
import pytest
import yaml

from skill_evals.defs import home, runs
from skill_evals.defs.definitions import definitions
from skill_evals.defs.in_process import QUIET, open_instance
from skill_evals.defs.partitions import arm_key
from skill_evals.defs.resources import UNATTENDED
from skill_evals.store.store import Store
from skill_evals_tests.author import BODY, JUDGED, TASK
from skill_evals_tests.defs.instances import said

TARGET = "api:scripted"
KEY = f"greeter on {TARGET}"


class Daemon:
    def __init__(self, author, instance):
        self.author, self.instance, self.defs = author, instance, definitions()
        self.cursors = {}

    def launch(self, job, partition=KEY, tags=None, **launchpad):
        """Returns whether the skill was offered in each trial that the run started."""
        seen = len(self.author.model.requests)
        config = QUIET | {"resources": {"pipeline": {"config": launchpad}}}
        self.defs.resolve_job_def(job).execute_in_process(
            config, self.instance, partition, tags=tags
        )
        new = self.author.model.requests[seen:]
        return [r.offers("greeter") for r in new if r.step == 0 and not r.schema]

    def tick(self, name, **context):
        repository = self.defs.get_repository_def()
        context["instance_ref"] = self.instance.get_ref()
        with dg.build_sensor_context(
            self.instance, self.cursors.get(name), repository_def=repository, **context
        ) as built:
            result = self.defs.resolve_sensor_def(name).evaluate_tick(built)
        self.cursors[name] = result.cursor
        return result

    def carry_out(self, sensor, job):
        [request] = self.tick(sensor).run_requests
        return self.launch(job, request.partition_key, request.tags)

    def settle(self):
        assert "settle" in self.tick("rerun_edits").skip_message
        return self.carry_out("rerun_edits", "evaluate")

    def score(self):
        return said(self.instance, "verdicts", KEY)["score_with_skill"]


@pytest.fixture
def daemon(author):
    author.configure(targets=[TARGET], runs=1)
    author.skill([TASK])
    with open_instance(Store(author.root / ".skill-evals")) as instance:
        daemon = Daemon(author, instance)
        daemon.tick("observe_skills")
        yield daemon


def test_the_sensor_reruns_each_settled_edit_once(author, daemon):
    assert "took note" in daemon.tick("rerun_edits").skip_message
    assert daemon.tick("rerun_edits").run_requests == []
    assert daemon.launch("evaluate") in ([True, False], [False, True])

    author.skill(body="Say little.")
    assert daemon.tick("rerun_edits").run_requests == []
    author.skill(body="Say nothing special.")
    assert (daemon.settle(), daemon.score()) == ([True], 0)
    assert daemon.tick("rerun_edits").run_requests == []

    for broken in ("skills/greeter/EVAL.yaml", "skill-evals.yaml"):
        whole = (author.root / broken).read_text()
        author.write(broken, "cases: [{name: ")
        for _ in range(2):
            assert Path(broken).name in daemon.tick("rerun_edits").skip_message
        author.write(broken, whole)
        assert [daemon.tick("rerun_edits").run_requests for _ in range(2)] == [[], []]

    author.skill()
    assert (daemon.settle(), daemon.score()) == ([], 1)

    author.configure(targets=[TARGET], runs=5, watch={"max_daily_trials": 3})
    assert len(daemon.settle()) == 3 - 1
    assert said(daemon.instance, "verdicts", KEY)["verdict"] == "incomplete"

    author.skill(body="Written while the sensor was off.")
    ticks = [daemon.tick("rerun_edits", last_sensor_start_time=1.0) for _ in range(3)]
    assert [tick.run_requests for tick in ticks] == [[], [], []]


@pytest.mark.parametrize("tags", [{}, {UNATTENDED: "yes"}])
@pytest.mark.parametrize("cap", [{"max_trials": 1}, {"max_cost": 0.000001}])
def test_the_launchpad_cannot_raise_the_projects_caps(author, daemon, cap, tags):
    author.configure(targets=[TARGET], runs=3, **cap)
    author.skill([TASK])
    raised = {"max_trials": 9999, "max_cost": 1000.0}
    assert daemon.launch("run_arm", arm_key(KEY, "with_skill"), tags, **raised) == [True]


def test_the_launchpad_sets_cases_repeats_and_one_cap_for_a_backfill(author, daemon):
    author.skill([TASK, JUDGED])
    asked = {"tags": {runs.BACKFILL: "one"}, "cases": ["ada"], "runs": 2, "max_trials": 3}
    assert daemon.launch("run_arm", arm_key(KEY, "with_skill"), **asked) == [True, True]
    baseline = arm_key(KEY, "without_skill")
    assert daemon.launch("run_arm", baseline, **asked) == [False]
    trials = said(daemon.instance, "agent_runs", baseline)
    assert (trials["ran"], trials["not_started"]) == (1, 1)
    assert "cap of 3 trials" in trials["stopped"]
    [failure] = said(daemon.instance, "check_grades", baseline)["failed_checks"]
    assert failure["case"] == "ada"
    assert "Hello" in failure["evidence"]
    with pytest.raises(dg.DagsterError) as refused:
        daemon.launch("run_arm", baseline, cases=["eve"])
    assert "no case of greeter matches eve" in str(refused.value.__cause__)


def test_a_run_and_its_verdict_keep_one_snapshot_through_an_edit(author, daemon):
    daemon.launch("run_arm", arm_key(KEY, "without_skill"))
    script = author.model.script
    author.model.script = lambda r: author.skill(body="Say nothing special.") and script(r)
    assert daemon.launch("run_arm", arm_key(KEY, "with_skill")) == [True]
    assert daemon.carry_out("follow_with_verdict", "reach_verdict") == []
    assert daemon.score() == 1
    assert daemon.tick("follow_with_verdict").run_requests == []


def test_one_arm_that_meets_another_model_carries_on_to_a_verdict(author, daemon):
    daemon.launch("evaluate")
    author.model.answers_as = "an upgrade"
    author.skill(body=f"{BODY} Be brief.")
    assert daemon.launch("run_arm", arm_key(KEY, "with_skill")) == [True, False]
    daemon.carry_out("follow_with_verdict", "reach_verdict")
    assert said(daemon.instance, "verdicts", KEY)["lift"] == 1


def test_the_ui_repeats_what_the_terminal_ran_with_other_flags(author, daemon):
    author.skill([JUDGED])
    author.run("--target", "api:other", "--runs", 2, "--judge", "api:strict")
    seen = len(author.model.requests)
    daemon.launch("reach_verdict", "greeter on api:other")
    assert author.model.requests[seen:] == []
    [case] = said(daemon.instance, "verdicts", "greeter on api:other")["cases"]
    assert (case["with_skill"], case["without_skill"]) == ("2/2", "0/2")

    daemon.tick("rerun_edits")
    author.skill(body="Say nothing special.")
    assert daemon.settle() in ([True, False], [False, True])


def test_a_run_whose_command_was_killed_is_marked_as_failed(author, daemon):
    job = daemon.defs.resolve_job_def("nightly")
    with runs.owning(Store(author.root / ".skill-evals")) as tags:
        run = daemon.instance.create_run_for_job(job, tags=tags)
        daemon.tick("observe_skills")
        assert not daemon.instance.get_run_by_id(run.run_id).is_finished
    daemon.tick("observe_skills")
    assert daemon.instance.get_run_by_id(run.run_id).is_failure


def test_deleting_the_instance_and_the_tables_loses_nothing(author):
    author.configure(targets=[TARGET], runs=1)
    author.skill([JUDGED])
    author.run()
    query = "select * from trials order by all"
    before, state = author.sql(query), author.root / ".skill-evals"
    seen = len(author.model.requests)
    shutil.rmtree(state / "dagster")
    (state / "benchmark.duckdb").unlink()
    with open_instance(Store(state)) as instance:
        daemon = Daemon(author, instance)
        daemon.tick("observe_skills")
        daemon.launch("evaluate")
        assert daemon.score() == 1
    assert (state / "benchmark.duckdb").exists()
    assert (len(before), author.sql(query), author.model.requests[seen:]) == (2, before, [])


def test_the_checkout_configures_dagster_as_the_command_does():
    checkout = Path(__file__).parents[2]
    written = yaml.safe_load((checkout / "dagster.yaml").read_text())
    assert written == yaml.safe_load(home.CONFIGURATION)


@pytest.mark.parametrize("watch", [{"cron": "at night"}, {"timezone": "Atlantis"}])
def test_a_schedule_that_is_not_one_is_refused(author, watch):
    author.configure(watch=watch)
    result = author.cli("ui")
    assert (result.exit_code, "is not a schedule" in result.stderr) == (2, True)
