"""Each row of docs/store.md, by counting the requests that reach the model."""

import json
import os
import shutil

import pytest

from skill_evals.harnesses.api.loop import LoopReader
from skill_evals.planning import stored
from skill_evals.traces.events import Message
from skill_evals.trials import tracing
from skill_evals_tests.author import BODY, JUDGED, NEGATIVE, POSITIVE, TASK, greeter
from skill_evals_tests.scripted import Say, Shell, steps

CASES = [TASK, JUDGED, POSITIVE, NEGATIVE]


def launched(ran):
    """Each launch as (the prompt's last word, whether the skill was offered)."""
    return sorted((r.prompt.split()[-1], r.offers("greeter")) for r in ran.launches)


@pytest.fixture
def first(author):
    author.skill(CASES)
    ran = author.run()
    assert (len(ran.launches), len(ran.questions)) == (6, 2)
    return ran


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("target", ["claude", "codex"])
def test_a_real_harness_pays_only_for_what_an_edit_touched(author, target):
    author.configure(targets=[target], runs=1)
    author.skill([JUDGED, POSITIVE])
    first = author.run()
    assert launched(first) == [("Grace", False), ("Grace", True), ("cook", True)]
    assert len(first.questions) == 2
    assert first.evaluation["score"] == {"with_skill": 1, "without_skill": 0}
    assert first.evaluation["triggers"]["recall"] == 1
    assert author.run().requests == []

    author.skill(body=f"{BODY} Be brief.")
    assert launched(author.run()) == [("Grace", True)]


def test_nothing_a_touch_a_rename_or_a_reorder_starts_nothing(author, first):
    again = author.run()
    assert again.requests == []
    assert again.json["trials"] == {"ran": 0, "reused": 6, "errors": 0}
    assert again.evaluation == first.evaluation

    os.utime(author.root / "skills/greeter/SKILL.md", (1, 1))
    author.skill([{**case, "name": f"new-{case['name']}"} for case in reversed(CASES)])
    renamed = author.run()
    assert renamed.requests == []
    assert renamed.evaluation["lift"] == first.evaluation["lift"]


def test_a_clone_elsewhere_with_the_same_store_starts_nothing(author, first, monkeypatch):
    clone = author.root.parent / "clone"
    shutil.copytree(author.root / "skills/greeter", clone / "other" / "hello")
    shutil.copy(author.root / "skill-evals.yaml", clone)
    monkeypatch.setenv("SKILL_EVALS_HOME", str(author.root / ".skill-evals"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-colleague's-made-up-key")
    monkeypatch.chdir(clone)
    ran = author.run()
    assert ran.requests == []
    assert ran.json["trials"]["reused"] == 6


def test_a_body_edit_reruns_with_skill_tasks_and_going_back_is_free(author, first):
    author.skill(body="Say nothing special.")
    assert author.reasons() == {"the skill changed"}
    edited = author.run()
    assert launched(edited) == [("Ada", True), ("Grace", True)]
    assert edited.evaluation["score"]["with_skill"] == 0

    author.skill()
    back = author.run()
    assert back.requests == []
    assert back.evaluation == first.evaluation


def test_a_reference_or_an_executable_bit_reruns_with_skill_tasks(author, first):
    author.write("skills/greeter/scripts/wave.sh", "echo wave")
    assert launched(author.run()) == [("Ada", True), ("Grace", True)]
    (author.root / "skills/greeter/scripts/wave.sh").chmod(0o755)
    assert launched(author.run()) == [("Ada", True), ("Grace", True)]


def test_a_frontmatter_edit_reruns_with_skill_tasks_and_triggers(author, first):
    author.skill(description="Welcomes people aboard.")
    assert launched(author.run()) == [(w, True) for w in ("Ada", "Grace", "cook", "numbers")]


def test_a_prompt_or_fixture_edit_reruns_that_case_in_both_arms(author, first):
    task = {**TASK, "prompt": "Greet Alan"}
    author.skill([task, *CASES[1:]])
    assert author.reasons() == {"the prompt changed"}
    assert launched(author.run()) == [("Alan", False), ("Alan", True)]

    for content in ("one", "two"):
        author.skill([{**task, "setup": {"files": {"a.txt": content}}}, *CASES[1:]])
        assert author.reasons() == {"the fixtures changed"}
        assert launched(author.run()) == [("Alan", False), ("Alan", True)]


def test_editing_a_check_starts_no_agent_and_asks_only_about_that_check(author, first):
    task = {**TASK, "checks": [{"answer_contains": "Hello"}]}
    judged = {**JUDGED, "expectations": [*JUDGED["expectations"], "It is short"]}
    author.skill([task, judged, POSITIVE, NEGATIVE])
    ran = author.run()
    assert ran.launches == []
    assert ["It is short" in question.prompt for question in ran.questions] == [True, True]
    assert [ran.trials("ada", arm)[0]["score"] for arm in ("with_skill", "without_skill")] == [0, 1]


def test_another_judge_regrades_only_the_judged_checks(author, first):
    ran = author.run("--judge", "api:another-judge")
    assert [request.model for request in ran.requests] == ["another-judge"] * 2


def test_three_repeats_to_five_runs_two_more_for_each_case_and_arm(author):
    author.skill([TASK, POSITIVE])
    assert len(author.run("--runs", 3).launches) == 9
    assert author.reasons("--runs", 5) == {"more repeats"}
    expected = [("Ada", False), ("Ada", True), ("cook", True)]
    assert launched(author.run("--runs", 5)) == sorted(expected * 2)
    assert author.run("--runs", 4).requests == []


@pytest.mark.needs("bwrap")
def test_a_higher_turn_limit_reruns_only_the_trials_that_hit_the_old_one(author):
    slow = steps(Shell("true"), Shell("true"), Say("Ahoy"))
    author.model.script = lambda r: slow(r) if r.offers("greeter") else Say("Hello")
    author.skill([{**TASK, "max_turns": 1}])
    [stopped] = author.run().trials("ada")
    assert (stopped["limit"], stopped["score"]) == ("turns", 0)

    author.skill([{**TASK, "max_turns": 5}])
    ran = author.run()
    assert launched(ran) == [("Ada", True)]
    assert ran.trials("ada")[0]["score"] == 1

    author.skill([{**TASK, "max_turns": 1}])
    back = author.run()
    assert (back.requests, back.trials("ada")) == ([], [stopped])


@pytest.mark.needs("bwrap")
def test_a_higher_time_limit_reruns_only_the_trials_that_hit_the_old_one(author):
    author.model.script = lambda r: (
        steps(Shell("sleep 60"))(r) if r.offers("greeter") else Say("Hello")
    )
    author.skill([TASK])
    [stopped] = author.run("--timeout", 4).trials("ada")
    assert (stopped["outcome"], stopped["limit"]) == ("fail", "time")
    assert author.run("--timeout", 4).requests == []

    author.model.script = greeter
    assert launched(author.run("--timeout", 30)) == [("Ada", True)]


def test_a_lower_limit_fails_the_slow_trials_without_a_second_chance(author):
    def slow_with_the_skill(request):
        return Shell("sleep 4") if request.offers("greeter") and not request.step else Say("Ahoy")

    author.model.script = slow_with_the_skill
    author.skill([TASK])
    assert author.run().trials("ada")[0]["score"] == 1
    ran = author.run("--timeout", 3.9)
    assert (ran.requests, ran.trials("ada")[0]["limit"]) == ([], "time")


def test_another_model_reruns_only_that_target(author, first):
    ran = author.run("--target", "api,api:another-model")
    assert [request.model for request in ran.launches] == ["another-model"] * 6


@pytest.mark.needs("bwrap")
def test_another_harness_version_reruns_that_target_and_plan_says_so(author, monkeypatch):
    author.configure(targets=["claude"], runs=1)
    author.skill([TASK])
    before = author.run().evaluation["harness_version"]
    real = os.path.realpath(shutil.which("claude"))
    updated = author.root.parent / "updated" / "claude"
    author.write(updated, f'#!/bin/sh\n[ "$1" = --version ] && echo 9.9.9 || exec {real} "$@"\n')
    updated.chmod(0o755)
    monkeypatch.setenv("PATH", f"{updated.parent}{os.pathsep}{os.environ['PATH']}")
    author.configure(targets=["claude"], runs=1, mounts=[os.path.dirname(real)])  # noqa: PTH120
    assert author.reasons() == {f"the harness went from {before} to 9.9.9"}
    assert launched(author.run()) == [("Ada", False), ("Ada", True)]


def test_a_parser_fix_starts_no_agent_and_judges_only_what_it_changed(author, first, monkeypatch):
    read = LoopReader.read

    def fixed(self, record):
        for event in read(self, record):
            misread = event == Message("assistant", "Ahoy there")
            yield Message("assistant", "Ahoy, as the fixed parser reads it") if misread else event

    monkeypatch.setattr(LoopReader, "read", fixed)
    monkeypatch.setattr(tracing, "source_digest", lambda *roots, without: "fixed")
    ran = author.run()
    assert ran.launches == []
    assert ["fixed parser" in question.prompt for question in ran.questions] == [True]


def test_two_cases_with_one_prompt_and_two_repeats_are_never_one_trial(author):
    author.skill([TASK, {**TASK, "name": "twin"}])
    assert len(author.run("--runs", 2).launches) == 8
    assert author.run("--runs", 2, "--case", "twin").requests == []


def test_fresh_draws_both_arms_again_and_later_runs_stay_in_that_sample(author):
    author.skill([TASK])
    author.run()
    assert author.reasons("--fresh") == {"a new sample: asked for with --fresh"}
    assert author.reasons() == set()
    fresh = author.run("--fresh")
    assert launched(fresh) == [("Ada", False), ("Ada", True)]
    assert author.run().trials("ada") == fresh.trials("ada")
    assert author.sql("select count(*) as n from trials") == [{"n": 4}]


def test_two_skills_with_one_task_share_its_baseline_in_a_fresh_sample_too(author):
    author.skill([TASK])
    author.skill([TASK], name="waver")
    assert len(author.run().launches) == len(author.run("--fresh").launches) == 3


def test_a_new_model_under_an_alias_opens_a_sample_and_wastes_no_trial(author):
    author.skill([TASK])
    author.model.answers_as = "model-1"
    author.run()
    author.model.answers_as = "model-2"
    author.skill(body=f"{BODY} Smile.")
    ran = author.run()
    assert launched(ran) == [("Ada", False), ("Ada", True)]
    assert ran.json["trials"] == {"ran": 2, "reused": 0, "errors": 0}
    assert ran.evaluation["models"] == ["model-2"]
    assert "model-2 now answers in place of model-1" in ran.stderr
    assert author.run().requests == []


def test_an_edit_during_a_run_is_not_filed_under_the_old_key(author):
    def edits_the_skill(request):
        author.skill(body="Say nothing special.")
        return greeter(request)

    author.model.script = edits_the_skill
    author.skill([TASK])
    assert author.run("--runs", 2, "--jobs", 1).evaluation["score"]["with_skill"] == 1
    assert author.run("--runs", 2).evaluation["score"]["with_skill"] == 0


def test_a_damaged_trial_is_run_again_and_no_other(author, first):
    [trial] = first.trials("ada")
    [record] = (author.root / ".skill-evals/store/trials").rglob(f"{trial['id']}.json")
    record.write_bytes(record.read_bytes()[:40])
    assert launched(author.run()) == [("Ada", True)]


def test_plan_sees_a_trial_that_was_cut_short_since_the_last_run(author, first):
    assert author.reasons() == set()
    trial = first.trials("ada")[0]["id"]
    [record] = (author.root / ".skill-evals/store/trials").rglob(f"{trial}*")
    record.write_text("")
    assert author.reasons() == {"not run yet"}


def test_plan_sees_that_new_grading_code_has_grading_to_do(author, first, monkeypatch):
    monkeypatch.setattr(stored, "source_digest", lambda *roots, without: "mended")
    plan = json.loads(author.cli("plan", "--json").stdout)
    assert plan["trials"] == {"run": 0, "grade": 4, "reuse": 2}
