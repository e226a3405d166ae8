from click import unstyle
from msgspec.structs import replace

from skill_evals.reports.terminal import render
from skill_evals_tests.verdicts.made_up import (
    evaluate,
    having,
    marking,
    measure,
    task,
    tasks,
    trigger,
)

HELPS = tasks(3, "p p p", "f f f")


def shown(*evaluations, **options):
    return " ".join(unstyle(render(evaluations, **options)).split())


def test_the_answer_comes_first_and_a_failing_case_leads_to_its_trial():
    found = evaluate(*HELPS, task("timezones", "pp pf pf", "ff ff ff"))
    first, *rest = unstyle(render([found])).splitlines()
    assert first.startswith("triage on claude:sonnet    helps    +92 points (95%: ")
    assert first.endswith("gate passed")
    assert len(rest) < 20
    failing = found.measurement.cases[-1].trials[1].id[:8]
    assert (
        '✗ timezones 1/3 loaded the skill, then failed "check 1": look at the body '
        f"skill-evals show {failing}"
    ) in shown(found)


def test_all_three_counts_are_shown_and_no_lift():
    text = shown(evaluate(task("a", "p p f f f f ? ?", "f f")))
    assert "pass/fail/error 2/4/2 0/2/0" in text
    assert "incomplete" in text
    assert "points" not in text
    assert "tokens a trial unknown unknown" in text


def test_a_denied_load_is_explained_on_either_kind_of_trigger():
    text = shown(evaluate(trigger("yes", True, "ddd"), trigger("no", False, "dnn")))
    assert "yes 0/3 tried to load the skill and could not: permission denied" in text
    assert "no 3/3 should not load, and tried to: permission denied" in text
    assert "precision undefined" in text


def test_a_hidden_description_is_not_blamed():
    cases = trigger("yes", True, "nnn"), trigger("no", False, "yyy")
    assert "look at the description" in shown(evaluate(*cases))
    hidden = shown(evaluate(*cases, descriptions_hidden=True))
    assert "look at the description" not in hidden
    assert "never saw this skill's description" in hidden


def test_what_is_not_scored_is_still_shown():
    text = shown(
        evaluate(
            task("a", "f", "f", known_issue="needs a GPU"),
            marking(task("b", "pf", "pf"), 1, depends_on_arm=True),
            having(task("c", "p", "p"), damage=[("a line is not JSON",)]),
            notes=("a new sample",),
        )
    )
    for part in ("known issue: needs a GPU", '"check 1" (not scored)', "not JSON", "a new sample"):
        assert part in text


def test_an_inconclusive_verdict_comes_with_a_command_that_works_from_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = evaluate(having(task("a", "p p p", "p f f"), cost=[0.5] * 3), skill="my skill")
    text = shown(found, root=tmp_path / "repo")
    assert "(the next is 2 trials, about $1.00)" in text
    assert "skill-evals run 'repo/skills/my skill' --target claude:sonnet --runs auto" in text


def test_a_fall_within_chance_is_shown_as_that():
    found = evaluate(
        task("a", "p p f", "f f f"), version="v2", baseline=measure(task("a", "p p p"))
    )
    assert "lower, not significantly: a (100% to 67%)" in shown(found)


def test_siblings_get_a_confusion_table():
    text = shown(evaluate(trigger("t", True, "ssy"), siblings=("paging",)))
    assert "loaded first should load triage paging no skill t yes 1 2 ·" in text
    assert "loaded paging instead" in text


def test_a_load_past_the_budget_is_a_miss_everywhere():
    late = having(trigger("t", True, "y"), loaded=[False], limit=["turns"])
    text = shown(evaluate(late, siblings=("paging",)))
    assert "t 0/1 did not load the skill" in text
    assert "triage no skill t yes · 1" in text


def test_several_targets_get_a_matrix_and_are_then_compared():
    less = evaluate(*tasks(5, "p p p", "f f p"), target="codex")
    matrix, _, across = shown(less, evaluate(*HELPS)).partition(" triage across targets")
    assert "no set-up is shown to be within 10 points" in across
    assert matrix.endswith("codex claude:sonnet helps most on triage ✓ helps +67 ✓ helps +100 -")
    none = evaluate(*tasks(5, "p p p", "p p p"), target="codex")
    assert "✓ helps +100 claude:sonnet triage across" in shown(none, evaluate(*HELPS))


def test_the_matrix_says_that_a_skill_which_still_helps_got_worse():
    fell = evaluate(
        *tasks(5, "pf pf pf", "ff ff ff"),
        version="v2",
        target="codex",
        baseline=measure(*tasks(5, "pp pp pp"), target="codex"),
    )
    assert "✗ helps +50, worse than the baseline ✓ helps +100 " in shown(fell, evaluate(*HELPS))


def test_a_large_failing_suite_stays_short():
    assert len(render([evaluate(*tasks(200, "f f f", "p p p"))]).splitlines()) < 40


def test_other_peoples_text_cannot_act_on_the_terminal():
    evil = "\x1b]0;x\x07\nforged"
    case = marking(task(evil, "f f E", "f f f"), 0, text=evil)
    case = having(case, leaks=[(evil,)] * 3, error=[evil] * 3, damage=[(evil,)] * 3)
    text = render([evaluate(case, skill=evil, target=evil, notes=(evil,))] * 2)
    assert "\x1b]" not in text
    assert "\nforged" not in text


def test_a_failed_trigger_is_shown_with_its_prompt():
    case = replace(trigger("p-8ec6df", True, "n"), prompt="Break down\nthis snippet")
    assert '"Break down this snippet" skill-evals show' in shown(evaluate(case))


def test_too_little_evidence_is_said_once():
    assert shown(evaluate(task("a", "p", "p"))).count("not enough evidence") == 1


def test_a_numbered_case_does_not_read_as_a_count():
    text = shown(
        evaluate(task("0", "f f", "f f"), version="v2", baseline=measure(task("0", "p f")))
    )
    assert "✗ case 0 0/2" in text
    assert "case 0 (50% to 0%)" in text
