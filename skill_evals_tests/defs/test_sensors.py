"""What the sensors and the schedule do with edits, and with results from a terminal."""

import re
import shutil
from pathlib import Path

import dagster as dg

from skill_evals_tests.author import BODY, JUDGED, TASK
from skill_evals_tests.defs.instances import KEY, TARGET, Daemon, plain
from skill_evals_tests.scripted import Fail, Say


def test_a_terminals_result_is_shown_once_and_without_a_run(author, daemon):
    author.skill([TASK, JUDGED])
    author.run("--runs", 3)
    assert all(map(daemon.is_synced, ("prompt_cases", "agent_runs", "judge_grades", "verdicts")))
    assert (daemon.said()["lift"], daemon.said("judge_grades")["passed"]) == (1, 3)
    gate = daemon.check("verdicts", "gate")
    assert (gate.passed, gate.partition) == (True, KEY)
    daemon.cursors.clear()
    daemon.observe()
    for asset in ("verdicts", "benchmark"):
        assert len(daemon.instance.fetch_materializations(dg.AssetKey(asset), 9).records) == 1
    assert daemon.instance.get_run_records() == []

    author.skill(body="Say nothing special.")
    assert author.run("--runs", 3, "--baseline", "previous").exit_code == 1
    assert (daemon.is_synced(), daemon.check("verdicts", "gate").passed) == (True, False)


def test_a_new_instance_gets_the_results_back_with_their_staleness(author):
    author.configure(targets=[TARGET], runs=1)
    author.skill([TASK])
    author.skill([TASK], name="waver")
    author.run()
    author.skill(name="waver", body="Wave.")
    assert not (author.root / ".skill-evals/dagster").exists()
    (author.root / ".skill-evals/benchmark.duckdb").unlink()
    seen = len(author.model.requests)
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(author, instance)
        assert (daemon.is_synced(), daemon.said()["lift"]) == (True, 1)
        waver = f"waver on {TARGET}"
        assert (daemon.is_synced(partition=waver), daemon.said(partition=waver)["lift"]) == (0, 0)
        assert Path(daemon.said("benchmark", None)["path"]).exists()
    assert author.model.requests[seen:] == []


def test_an_incomplete_result_is_unsynced_and_scores_no_trial_that_did_not_run(author, daemon):
    author.run("--runs", 3, "--max-trials", 1, "--jobs", 1)
    assert (daemon.is_synced(), daemon.said("agent_runs")) == (False, {})
    [case] = daemon.said()["cases"]
    assert (case["with_skill"], case["without_skill"]) == (
        "1/1, 2 with no result",
        "3 with no result",
    )
    assert not daemon.check("verdicts", "gate").passed


def test_an_edited_gate_or_a_broken_file_makes_the_verdict_unsynced(author, daemon):
    author.run()
    for name, text in (
        ("skill-evals.yaml", f"targets: ['{TARGET}']\nruns: 1\ngate: {{min_score: 0.99}}"),
        ("skill-evals.yaml", "targets: ["),
        ("skills/greeter/EVAL.yaml", "cases: [{name: "),
    ):
        assert daemon.is_synced()
        whole = (author.root / name).read_text()
        author.write(name, text)
        assert (daemon.is_synced(), daemon.partitions) == (False, [KEY])
        assert (Path(name).name in daemon.observe()) == ("gate" not in text)
        author.write(name, whole)
    assert daemon.is_synced()


def test_a_renamed_skill_and_a_removed_target_lose_their_partitions(author, daemon):
    author.configure(targets=[TARGET, "api:old"], runs=1)
    author.run()
    author.run("--target", "api:typed")
    daemon.observe()
    assert len(daemon.partitions) == 3
    author.configure(targets=[TARGET], runs=1)
    daemon.observe()
    assert daemon.partitions == [KEY, "greeter on api:typed"]
    shutil.rmtree(author.root / "skills/greeter")
    author.skill([TASK], name="hailer")
    daemon.observe()
    assert daemon.partitions == [f"hailer on {TARGET}"]


def test_the_sensor_reruns_each_finished_edit_once(author, daemon):
    assert "took note" in daemon.tick("rerun_edits").skip_message
    assert daemon.tick("rerun_edits").run_requests == []
    author.run()

    author.skill(body="Say little.")
    assert daemon.tick("rerun_edits").run_requests == []
    author.skill(body="Say nothing special.")
    assert (daemon.rerun().trials, daemon.said()["score_with_skill"]) == ([True], 0)
    assert daemon.tick("rerun_edits").run_requests == []

    for broken in ("skills/greeter/EVAL.yaml", "skill-evals.yaml"):
        whole = (author.root / broken).read_text()
        author.write(broken, "cases: [{name: ")
        for _ in range(2):
            assert Path(broken).name in daemon.tick("rerun_edits").skip_message
        author.write(broken, whole)
        assert [daemon.tick("rerun_edits").run_requests for _ in range(2)] == [[], []]

    author.skill()
    assert (daemon.rerun().trials, daemon.said()["score_with_skill"]) == ([], 1)

    author.configure(targets=[TARGET], runs=5, watch={"max_daily_trials": 3})
    capped = daemon.rerun()
    assert (len(capped.trials), "cap of 3 trials" in capped.failure) == (3 - 1, True)

    author.skill(body="Written while the sensor was off.")
    ticks = [daemon.tick("rerun_edits", last_sensor_start_time=1.0) for _ in range(3)]
    assert [tick.run_requests for tick in ticks] == [[], [], []]


def test_the_ui_repeats_what_the_terminal_ran_with_other_flags(author, daemon):
    author.skill([JUDGED])
    author.run("--target", "api:other", "--runs", 2, "--judge", "api:strict")
    other, seen = "greeter on api:other", len(author.model.requests)
    assert daemon.is_synced(partition=other)
    assert daemon.launch("evaluate", other).success
    assert author.model.requests[seen:] == []
    [case] = daemon.said(partition=other)["cases"]
    assert (case["with_skill"], case["without_skill"]) == ("2/2", "0/2")

    daemon.tick("rerun_edits")
    author.skill(body=f"{BODY} Be brief.")
    assert daemon.rerun().trials == [False, True]


def test_the_schedule_finds_a_regression_and_the_ui_accepts_it(author, daemon):
    def night():
        context = dg.build_schedule_context(repository_def=daemon.defs.get_repository_def())
        [request] = (
            daemon.defs.resolve_schedule_def("every_night").evaluate_tick(context).run_requests
        )
        return daemon.launch("nightly", None, request.tags)

    assert daemon.launch("__ASSET_JOB", None, only=["watch"]).trials == []
    assert len(night().trials) == 1 + 6
    assert daemon.is_synced()

    author.model.script = lambda request: Fail(401)
    assert "the probe failed" in night().failure
    assert not daemon.check("watch", "measured").passed

    author.model.answers_as, author.model.script = "second", lambda request: Say("Hello")
    assert night().success
    assert re.fullmatch(r"\d+\.\d{1,4}", str(daemon.said("watch", None)["cost"]))
    failed = daemon.check("watch", "no_regression")
    [row] = plain(failed.metadata)["regressions"]
    assert (failed.passed, row["finding"]) == (False, "regressed (ada 100% to 0%)")
    assert "/jobs/accept/" in plain(failed.metadata)["accept"]

    assert daemon.launch("accept", None, ops={"accept_findings": {"skills": ["greeter"]}}).success
    daemon.observe()
    assert daemon.check("watch", "no_regression").passed

    author.model.script = lambda request: Fail(401)
    author.cli("nightly")
    daemon.observe()
    assert not daemon.check("watch", "measured").passed
