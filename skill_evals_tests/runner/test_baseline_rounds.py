"""The gate against a baseline adds repeats until a loss is shown or ruled out."""

import json
from collections import Counter

import pytest

import skill_evals
from skill_evals_tests.author import BODY, POSITIVE, TASK, greeter
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import LoadSkill, Say

pytestmark = pytest.mark.needs("git")
HEAD = ("--baseline", "HEAD")


def committed(author, count, *others):
    author.configure(targets=["api"], jobs=1, retries=0)
    tasks = [{**TASK, "name": f"c{n}", "prompt": f"Greet person {n}"} for n in range(count)]
    author.skill([*tasks, *others])
    commit(author.root)
    author.skill(body=f"{BODY} Be brief.")


def controls(ran):
    return sum(not request.offers("greeter") for request in ran.launches)


def test_a_skill_that_is_emptied_fails_though_three_repeats_do_not_show_it(author):
    seen = Counter()

    def by_luck_without_the_body(request):
        if request.step == 0 and request.offers("greeter"):
            return LoadSkill("greeter")
        if "word Ahoy" in request.text:
            return Say("Ahoy")
        seen[place := (request.prompt, request.offers("greeter"))] += 1
        return Say("Ahoy" if seen[place] <= (1 if "person 0" in request.prompt else 2) else "Hi")

    committed(author, 3)
    author.model.script = by_luck_without_the_body
    author.skill(body="TODO")
    fixed = author.run(*HEAD, "--runs", 3)
    assert (fixed.exit_code, len(fixed.launches)) == (4, 27)
    assert "is not ruled out" in fixed.evaluation["gate"]["reasons"][0]
    ran = author.run(*HEAD)
    assert (ran.exit_code, len(ran.launches), controls(ran)) == (1, 6, 0)
    assert ran.evaluation["baseline"]["change"]["high"] < 0
    again = author.run(*HEAD)
    assert (again.requests, again.evaluation) == ([], ran.evaluation)


def test_a_harmless_edit_of_a_steady_skill_takes_three_repeats_and_says_what_it_ruled_out(author):
    committed(author, 3)
    ran = author.cli("run", *HEAD)
    assert ran.exit_code == 0 and "27 trials ran" in ran.stdout
    assert "change in 3 tasks: 0 points (99%: -39 to +39)" in ran.stdout
    assert "a loss of up to 24 points is not ruled out, a larger one is" in ran.stdout


def test_rounds_repeat_only_what_the_edit_reaches_within_the_caps_and_the_plan(author):
    committed(author, 1, POSITIVE)
    planned = json.loads(author.cli("plan", *HEAD, "--json").stdout)
    assert (planned["trials"]["run"], planned["at_most"]["trials"]["run"]) == (12, 12 + 2 * 17)
    cut = author.cli("run", *HEAD, "--max-trials", 15)
    assert cut.exit_code == 4 and "went on to 4 repeats" in cut.stdout
    assert "the next round was cut short" in cut.stdout
    limited = author.run(*HEAD, "--max-runs", 6)
    assert (limited.exit_code, len(limited.launches)) == (4, 3)
    assert "add more tasks" in limited.evaluation["gate"]["reasons"][0]
    run = skill_evals.evaluate(author.root, baseline="HEAD")
    assert (run.exit_status, run.ran, run.evaluations[0].comparison.runs) == (0, 4, 8)
    trials = Counter((c.id, t.arm) for c in run.evaluations[0].measurement.cases for t in c.trials)
    assert trials == {
        ("c0", "with_skill"): 8,
        ("c0", "without_skill"): 3,
        ("hello", "with_skill"): 3,
    }
    assert "to run" not in author.cli("plan", *HEAD).stdout.replace("nothing to run", "")


def test_repeats_that_the_configuration_gives_are_not_exceeded(author):
    committed(author, 1)
    author.configure(targets=["api"], runs=3)
    planned = json.loads(author.cli("plan", *HEAD, "--json").stdout)
    ran = author.run(*HEAD)
    assert (ran.exit_code, len(ran.launches), planned["at_most"]["trials"]["run"]) == (4, 9, 9)


def test_where_nothing_changed_there_is_no_round(author):
    committed(author, 1)
    author.skill()
    ran = author.run(*HEAD)
    assert (ran.exit_code, len(ran.launches), ran.evaluation["baseline"]["change"]) == (0, 6, None)


def test_another_model_in_a_later_round_starts_both_sides_again(author):
    def changes_at_the_eleventh(request):
        started = sum(seen.step == 0 for seen in author.model.requests)
        author.model.answers_as = "new" if started > 10 else "old"
        return greeter(request)

    committed(author, 1)
    author.model.script = changes_at_the_eleventh
    ran = author.run(*HEAD)
    assert (ran.exit_code, ran.evaluation["models"], ran.evaluation["samples"]) == (0, ["new"], [])
    assert len(ran.launches) == 10 + 3 + 2 * 8
    assert author.run(*HEAD).requests == []
