"""One runner under every command: the same steps, and no comparison across models."""

from itertools import count
from pathlib import Path

import pytest

from skill_evals.errors import SetupError
from skill_evals.features.experiment import open_experiment
from skill_evals.runner.bench import Bench
from skill_evals.runner.runner import ModelChangedError, Runner
from skill_evals.runner.selection import select
from skill_evals.runner.steps import AGENT_RUNS, STEPS, TRACES
from skill_evals.settings import open_project
from skill_evals.verdicts.evaluation import gaps, models
from skill_evals_tests.author import BODY, JUDGED, TASK, greeter
from skill_evals_tests.scripted import Reply, Say

every_step = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)


def bench():
    return Bench(open_project(Path()))


def the_plan(opened):
    [draft] = select(opened, [Path()]).drafts
    return draft.adopt(opened.store)


def launches(author):
    return sum(request.step == 0 and not request.schema for request in author.model.requests)


@every_step
def test_the_terminal_cannot_measure_with_a_step_emptied(author, monkeypatch, step):
    author.skill([TASK, JUDGED])
    with monkeypatch.context() as patched:
        patched.setattr(step, "work", lambda *_: None)
        assert author.run().evaluation["verdict"] == "incomplete"
    assert author.run().evaluation["verdict"] != "incomplete"
    assert launches(author) == 4


def test_step_by_step_each_does_only_its_own_work_and_the_terminal_reuses_it(author):
    author.skill([TASK, JUDGED])
    done, after = set(), {}
    for step in STEPS:
        assert done >= set(step.needs)
        with bench() as opened:  # as if each were on a machine of its own
            plan = Runner(opened).run_step(step, the_plan(opened))
            found = list(opened.all_stored(plan))
            after[step.name] = (
                sum(bool(one.trial) for one in found),
                sum(bool(one.trace) for one in found),
                sum(one.finished for one in found),
            )
        done.add(step.name)

    assert after == {
        "agent_runs": (4, 0, 0),
        "traces": (4, 4, 0),
        "check_grades": (4, 4, 2),
        "judge_grades": (4, 4, 4),
    }
    assert author.run().requests == []


def test_one_arm_that_meets_another_model_takes_both_arms_to_a_new_sample(author):
    author.model.answers_as = "old"
    author.skill([TASK])
    author.run()
    author.skill(body=f"{BODY} Always.")
    author.model.answers_as = "new"
    with bench() as opened:
        runner = Runner(opened)
        plan = runner.run_step(AGENT_RUNS, the_plan(opened), "with_skill")
        measured = runner.evaluate(plan).measurement
    assert (models(measured), list(gaps(measured)), launches(author)) == (["new"], [], 4)


def test_a_fault_in_one_call_keeps_what_was_paid_for_and_leaves_the_runner_usable(
    author, monkeypatch
):
    def fails(launcher, planned):
        raise SetupError("no room")

    author.skill([TASK])
    with bench() as opened:
        runner, plan = Runner(opened), the_plan(opened)
        with monkeypatch.context() as patched, pytest.raises(SetupError):
            patched.setattr(TRACES, "work", fails)
            runner.run([plan])
        [measured] = runner.measure([plan])
    assert (list(gaps(measured)), launches(author)) == ([], 2)


def test_an_experiment_confirms_nothing_on_another_model_and_its_trial_is_reused(author):
    author.model.answers_as = "old"
    folder = author.skill([TASK])
    with bench() as opened:
        experiment = open_experiment(opened, folder)
        experiment.measure([experiment.original])
        author.model.answers_as = "new"
        with pytest.raises(ModelChangedError, match="another model began to answer"):
            experiment.measure([experiment.plan({}, sample=experiment.fresh_sample({}))])

    ran = author.run()
    assert [bool(request.offers("greeter")) for request in ran.launches] == [False]
    assert ran.json["trials"]["reused"] == 1


def test_an_experiment_does_not_compare_stored_trials_of_two_models(author):
    folder, other = author.skill([TASK]), {"notes.md": "More."}
    for model, changes in (("old", {}), ("new", other)):
        author.model.answers_as = model
        with bench() as opened:
            experiment = open_experiment(opened, folder)
            experiment.measure([experiment.plan(changes)])

    def measure_both():
        with bench() as opened:
            experiment = open_experiment(opened, folder)
            return experiment.measure([experiment.plan({}), experiment.plan(other)])

    with pytest.raises(ModelChangedError):
        measure_both()
    assert [models(one) for one in measure_both()] == [["new"], ["new"]]


def statuses(ran):
    return [task["status"] for task in ran.json["fix"]["tasks"]]


def test_a_hint_gets_no_credit_for_what_a_new_model_did(author):
    def script(request):
        return Say("Ahoy") if "An earlier attempt" in request.prompt else greeter(request)

    author.model.script, author.model.answers_as = script, "old"
    author.skill([TASK], body="Be polite.")
    plain = author.run()
    author.model.answers_as = "new"

    overtaken = author.run("--fix")
    assert (statuses(overtaken), len(overtaken.launches)) == (["unfinished"], 1)
    assert "another model began to answer" in str(overtaken.json["fix"]["notes"])
    assert (overtaken.exit_code, overtaken.evaluation) == (plain.exit_code, plain.evaluation)

    again = author.run("--fix")
    assert statuses(again) == ["fixed"]
    assert ["An earlier attempt" in request.prompt for request in again.launches] == [False] * 2


def test_a_hint_gets_no_credit_for_a_more_lenient_judge(author):
    answers = count()

    def script(request):
        if request.schema:
            return Reply({"evidence": "so", "passed": author.model.judges_as == "lenient"})
        return Say(f"Hello {next(answers)}")

    author.model.script, author.model.judges_as = script, "strict"
    author.skill([JUDGED])
    author.run()
    author.model.judges_as = "lenient"

    overtaken = author.run("--fix")
    assert statuses(overtaken) == ["unfinished"]
    assert "lenient began to answer as the judge" in str(overtaken.json["fix"]["notes"])
    again = author.run("--fix")
    assert (statuses(again), again.launches) == ([], [])


def test_regrading_starts_no_agent_and_tells_of_a_judge_that_changed(author):
    author.model.judges_as = "old"
    author.skill([JUDGED])
    author.run()
    author.skill([JUDGED | {"expectations": ["It sounds like a pirate"]}, TASK])
    author.model.judges_as = "new"
    with bench() as opened, pytest.raises(ModelChangedError, match="new began to answer"):
        Runner(opened).regrade(the_plan(opened))
    assert launches(author) == 2
