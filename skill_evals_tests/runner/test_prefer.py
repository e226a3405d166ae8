"""A `prefer` check shows the judge a trial from each side, and gives a win rate."""

import json
import re
from itertools import count
from xml.etree import ElementTree

import pytest

from skill_evals.store.store import Store
from skill_evals.trials.record import Trial
from skill_evals_tests.author import BODY
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import Fail, LoadSkill, ReadFile, Refuse, Reply, Say

PREFER = {"prefer": "Which greeting would a sailor rather hear?"}
TIES = {"answer_contains": "there"}
NUMBERS = count()
GATED = {"gate": {"preferred": True}}


def likes_ahoy(first, second):
    return {1: "A", -1: "B", 0: "neither"}[("Ahoy" in first) - ("Ahoy" in second)]


def set_up(author, checks=(PREFER,), judge=likes_ahoy, tasks=2, **settings):
    """Every answer differs, so that no two pairs share a question."""

    def script(request):
        if request.schema:
            chosen = judge(*re.findall(r"<answer>(.*?)</answer>", request.prompt, re.DOTALL))
            return Reply({"reason": "by ear", "better": chosen}) if type(chosen) is str else chosen
        if request.step == 0 and request.offers("greeter"):
            return LoadSkill("greeter")
        return Say(f"{'Ahoy' if 'word Ahoy' in request.text else 'Hello'} there {next(NUMBERS)}")

    author.model.script = script
    author.configure(targets=["api"], retries=0, **{"runs": 3} | settings)
    author.skill(
        [{"name": f"c{n}", "prompt": f"Greet hand {n}", "checks": [*checks]} for n in range(tasks)]
    )


def counts(ran, of="preference"):
    found = ran.evaluation[of]
    return {key: n for key in ("wins", "ties", "losses", "open", "missing") if (n := found[key])}


def planned(author, *arguments):
    plan = json.loads(author.cli("plan", "--json", *arguments).stdout)
    return plan["trials"]["run"], plan["judge_calls"]


def test_adding_one_starts_no_agent_and_changes_neither_the_lift_nor_the_gate(author):
    set_up(author, [TIES])
    before = author.run()
    set_up(author, [TIES, PREFER])
    assert planned(author) == (0, 12)
    ran = author.run()
    assert (ran.launches, len(ran.questions), counts(ran)) == ([], 12, {"wins": 6})
    assert not any("greeter" in asked.prompt or BODY in asked.prompt for asked in ran.questions)
    for key in ("verdict", "lift", "score", "gate", "cases"):
        assert ran.evaluation[key] == before.evaluation[key]
    pairs = ran.evaluation["preference"]["pairs"]
    assert len({pair[side] for pair in pairs for side in ("ours", "theirs")}) == 12

    again = author.run("--markdown", "out.md", "--junit", "out.xml")
    assert (again.requests, again.evaluation, planned(author)) == ([], ran.evaluation, (0, 0))
    said = "preferred to the control, win rate 100% (95%: 52% to 100%): 6 won, 0 tied, 0 lost"
    assert said in author.cli("run").stdout
    assert "; win rate 100% (52% to 100%) |" in (author.root / "out.md").read_text()
    test = ElementTree.parse("out.xml").find(".//*[@name='preference against the control']")
    assert "6 won" in test.findtext("system-out")
    query = "select win_rate, against, outcome, count(*) n from current_verdicts join result_pairs"
    assert author.sql(f"{query} using (result) group by all") == [
        {"win_rate": 1, "against": "control", "outcome": "win", "n": 6}
    ]

    more = author.run("--runs", 4)
    assert (len(more.launches), len(more.questions), counts(more)) == (4, 4, {"wins": 8})


def test_a_task_with_no_other_check_has_no_score_and_gates_only_when_asked(author):
    set_up(author)
    ran = author.run()
    assert (ran.evaluation["verdict"], ran.evaluation["lift"], ran.exit_code) == (None, None, 4)
    assert "preferred: true" in ran.evaluation["gate"]["reasons"][0]
    assert "edited" not in author.cli("diagnose").output
    assert re.search(r"cost a trial +\$0.0027 +\$0.0014", author.cli("run").stdout)
    assert "$0.0027" in author.cli("history").stdout
    author.cli("snapshot", "--no-summaries")
    checked = author.cli("snapshot", "--check").stdout
    assert "no case has a score" in checked and "`run --baseline` compares those" in checked
    set_up(author, **GATED)
    gated = author.run()
    assert (gated.exit_code, gated.requests, gated.evaluation["waived"]) == (0, [], [])


def test_a_judge_that_always_picks_the_first_gives_ties_and_no_more_rounds(author):
    set_up(author, judge=lambda first, second: "A", runs="auto", **GATED)
    ran = author.run()
    assert (counts(ran), ran.exit_code) == ({"ties": 6}, 4)
    assert ran.evaluation["rounds"]["stop"] == "hopeless"
    assert "in 6 of 6 pairs the judge chose the same place" in author.cli("run").stdout


def test_rounds_go_on_until_a_preferred_skill_is_shown_to_lose_nothing_on_checks(author):
    set_up(author, [TIES, PREFER], tasks=3, **GATED)
    few = author.run()
    assert few.exit_code == 4
    assert few.evaluation["gate"]["reasons"][0].startswith("it is preferred, but a loss of up to")
    ran = author.run("--runs", "auto")
    assert (ran.exit_code, ran.evaluation["lift"]["estimate"]) == (0, 0)
    assert len(ran.questions) == len(ran.launches) == 6 * (ran.evaluation["runs"] - 3)
    assert author.run("--runs", "auto").requests == []


def test_a_preference_never_overrides_a_loss_on_checks(author):
    set_up(author, [{"answer_contains": "Hello"}, PREFER], **GATED)
    ran = author.run()
    assert (ran.evaluation["preference"]["verdict"], ran.exit_code) == ("better", 1)


@pytest.mark.parametrize(("reply", "kind"), [(Fail(500), "missing"), (Refuse(), "open")])
def test_a_judge_that_fails_is_asked_again_and_one_that_refuses_is_not(author, reply, kind):
    checks = [{"answer_contains": "Ahoy"}, PREFER]
    set_up(author, checks, lambda *_: reply)
    ran = author.run()
    assert (counts(ran), ran.evaluation["verdict"], ran.exit_code) == ({kind: 6}, "helps", 0)
    set_up(author, checks, **GATED)
    mended = author.run()
    assert mended.launches == []
    expected = ({"wins": 6}, 0) if kind == "missing" else ({"open": 6}, 3)
    assert (counts(mended), mended.exit_code) == expected


def test_a_trial_that_used_up_a_limit_loses_without_a_question(author):
    set_up(author, max_turns=2, **GATED)
    author.model.script = lambda asked: ReadFile("a.txt") if asked.offers("greeter") else Say("Hi")
    ran = author.run()
    assert (ran.questions, counts(ran), ran.exit_code) == ([], {"losses": 6}, 1)
    assert ran.evaluation["score"]["with_skill"] is None


def test_a_cap_leaves_no_win_rate_and_the_next_run_carries_on(author):
    set_up(author, jobs=1, **GATED)
    capped = author.run("--max-trials", 5)
    assert (capped.exit_code, capped.evaluation["preference"]["rate"]) == (3, None)
    assert planned(author) == (7, 8)
    ran = author.run()
    assert (ran.exit_code, len(capped.questions), len(ran.questions)) == (0, 4, 8)


def test_a_new_judge_model_judges_every_pair(author):
    set_up(author, tasks=1, runs=2, jobs=1)
    author.model.judges_as = "old"
    author.run()
    set_up(author, tasks=1, jobs=1, judge=lambda first, second: likes_ahoy(second, first))
    author.model.judges_as = "new"
    assert counts(author.run()) == {"losses": 3}


def test_a_judge_that_is_two_models_by_turns_gives_no_win_rate_and_is_named(author):
    def by_turns(first, second):
        author.model.judges_as = "new" if author.model.judges_as == "old" else "old"
        return likes_ahoy(first, second)

    set_up(author, judge=by_turns, tasks=1, runs=1, jobs=1, **GATED)
    result = author.cli("run")
    assert result.exit_code == 3
    assert "more than one model answered as the judge (new, old)" in result.stdout


def test_the_watch_says_that_it_does_not_compare_win_rates(author):
    set_up(author, tasks=1)
    author.cli("nightly")
    author.model.answers_as = "another"
    assert "its win rate is not watched" in author.cli("nightly").stdout


def test_a_fresh_sample_does_not_erase_one_that_lost(author):
    set_up(author, judge=lambda first, second: likes_ahoy(second, first), **GATED)
    assert author.run().exit_code == 1
    set_up(author, **GATED)
    fresh = author.run("--fresh")
    assert (counts(fresh), len(fresh.questions), fresh.exit_code) == ({"wins": 6}, 12, 4)
    assert fresh.evaluation["pooled"]["win_rate"]["estimate"] == 0.5


def test_a_trial_whose_output_is_gone_runs_again_only_when_a_pair_needs_it(author):
    set_up(author, tasks=1, runs=1)
    author.run()
    store = Store(author.root / ".skill-evals")
    store.drop_blob(next(iter(store.records("trials", Trial))).raw)
    assert author.run().requests == []
    set_up(author, [{"prefer": "Which is warmer?"}], tasks=1, runs=1)
    assert planned(author) == (1, 2)
    ran = author.run()
    assert (len(ran.launches), counts(ran)) == (1, {"wins": 1})


@pytest.mark.needs("git")
def test_against_a_baseline_a_harmless_edit_passes_and_a_worse_one_fails(author):
    set_up(author, [TIES, PREFER], tasks=3)
    author.configure(targets=["api"], **GATED)
    commit(author.root)
    author.skill(body=f"{BODY} Be brief.")
    assert planned(author, "--baseline", "HEAD") == (27, 36)
    ran = author.run("--baseline", "HEAD")
    assert (ran.exit_code, counts(ran, "baseline_preference")) == (0, {"ties": 9})
    author.skill(body="Greet them.")
    worse = author.run("--baseline", "HEAD")
    assert worse.evaluation["gate"]["reasons"] == ["the judge prefers the baseline's work"]
    assert author.run("--baseline", "HEAD").requests == []
    assert "repeat 1, lost against the baseline" in author.cli("show", "c0").stdout
    trial = worse.trials("c0")[0]
    assert "as A, it chose B: by ear" in author.cli("show", trial["id"]).stdout
    outcomes = [(pair["against"], pair["outcome"]) for pair in author.show(trial)["pairs"]]
    assert outcomes == [("control", "tie"), ("baseline", "loss")]

    set_up(author, [TIES], tasks=3)
    author.skill(body="Greet them.")
    assert author.run("--baseline", "HEAD").exit_code == 0
    author.configure(targets=["api"], **GATED)
    assert "deleted" in author.run("--baseline", "HEAD").evaluation["gate"]["reasons"][0]


@pytest.mark.needs("git")
def test_rounds_against_a_baseline_add_pairs_and_judge_none_twice(author):
    set_up(author, tasks=1)
    author.configure(targets=["api"], **GATED)
    commit(author.root)
    author.skill(body="Greet them.")
    ran = author.run("--baseline", "HEAD")
    assert (ran.exit_code, counts(ran), counts(ran, "baseline_preference")) == (
        1,
        {"ties": 3},
        {"losses": 11},
    )
    assert len(ran.questions) == 2 * (3 + 11)


def test_it_cannot_be_required(author):
    set_up(author, [PREFER | {"required": True}])
    result = author.cli("run")
    assert result.exit_code == 2
    assert "cannot be `required`" in result.output


def test_ablate_goes_by_scores_and_so_applies_no_cut(author):
    set_up(author, [{"answer_contains": "Ahoy"}, PREFER], tasks=1)
    folder = author.skill(body=f"## Greeting\n\n{BODY}\n\n## Lore\n\nGulls nest on the wall.")
    result = author.cli("ablate", "--margin", 50, "--apply")
    assert "1 of 2 parts can go" in result.stdout
    assert "`prefer` checks were not measured" in result.stderr
    assert "Lore" in (folder / "SKILL.md").read_text()
    assert not any(request.schema for request in author.model.requests)
