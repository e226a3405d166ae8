"""`run --routing`: every skill of a library installed, and each prompt run once."""

import json
import re
import shutil
from pathlib import Path

import pytest

from skill_evals_tests.git import commit
from skill_evals_tests.scripted import LoadSkill, Say, Shell
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

ROUTING = ("skills", "--routing")
GREEDY = "Use it for everything about tides."


def trigger(prompt, should_trigger=True):
    return {"name": prompt.split()[-1], "prompt": prompt, "should_trigger": should_trigger}


def router(request):
    """Reads the guide if there is one, then loads the skills that the prompt has the name of,
    unless one asks for everything about tides."""
    wanted = [name for name in ("tides", "ferries") if name in request.prompt.split("\n")[-1]]
    if "tides" in wanted and GREEDY in request.text:
        wanted = ["weather"]
    wanted = ["guide"] * ("Read me first" in request.text) + wanted
    return LoadSkill(wanted[request.step]) if request.step < len(wanted) else Say("Done")


@pytest.fixture
def library(author):
    author.model.script = router
    for name, cases in {
        "tides": [trigger("Look up tides today"), trigger("Look up tides tomorrow")],
        "ferries": [trigger("Book ferries north"), trigger("Look up tides today", False)],
    }.items():
        author.skill(cases, name=name, description=f"Knows the harbour's {name}.")
    return author


def skills(ran):
    return {one["member"]: one for one in ran.evaluation["routing"]["skills"]}


def thefts(ran):
    return [(t["thief"], t["owner"], t["trials"]) for t in ran.evaluation["routing"]["thefts"]]


def test_each_prompt_is_run_once_and_an_edit_to_an_owners_body_reruns_nothing(library):
    planned = json.loads(library.cli("plan", *ROUTING, "--runs", 2, "--json").stdout)
    ran = library.run(*ROUTING, "--runs", 2)

    assert (ran.exit_code, planned["trials"]["run"], len(ran.launches)) == (0, 3 * 2, 3 * 2)
    assert ran.evaluation["trials"]["done"] == 3 * 2
    assert all(r.offers("tides") and r.offers("ferries") for r in ran.launches)
    assert ran.trials("tides/today")[0]["id"] == ran.trials("ferries/today")[0]["id"]
    assert [(one["recall"], one["precision"]) for one in skills(ran).values()] == [(1, 1)] * 2
    library.skill(name="tides", description="Knows the harbour's tides.", body="Other words.")
    assert library.run(*ROUTING, "--runs", 2).requests == []
    assert library.run(*ROUTING, "--case", "tides/today").requests == []


def test_an_edit_to_a_guides_body_reruns_the_prompts_that_read_it_and_is_blamed(library):
    def guided(request):
        if "tides" not in request.prompt:
            return router(request)
        route = ["guide", *["tides"] * ("Go on" in request.text)]
        return LoadSkill(route[request.step]) if request.step < len(route) else Say("Done")

    library.model.script = guided
    library.configure(targets=["api"], gate={"min_recall": 0})
    library.skill(name="guide", body="Go on to the right skill.")
    library.run(*ROUTING)
    library.skill(name="guide", body="Answer by yourself.")

    ran = library.run(*ROUTING, "--baseline", "previous")

    [reason] = ran.evaluation["gate"]["reasons"]
    assert reason.startswith("guide (edited) takes 2 prompts from tides: ")
    assert (ran.exit_code, ["tides" in r.prompt for r in ran.launches]) == (1, [True] * 2 * 3)


def test_a_prompt_is_run_again_when_one_more_skill_lists_it_and_not_when_one_fewer_does(library):
    library.run(*ROUTING)
    cases = [trigger("Book ferries north"), trigger("Look up tides tomorrow", False)]
    library.skill(cases, name="ferries", description="Knows the harbour's ferries.")

    [launch] = library.run(*ROUTING).launches

    assert "tomorrow" in launch.prompt


def test_a_library_is_not_taken_whole_and_routed_at_once(library):
    ran = library.run(*ROUTING, "--whole")

    assert (ran.exit_code, ran.requests) == (2, [])
    assert "one at a time" in ran.stderr


def test_a_trial_goes_on_for_each_skill_that_lists_its_prompt_until_the_budget_ends(library):
    both = "Compare tides with ferries"
    library.skill([trigger(both)], name="tides")
    library.skill([trigger(both, False)], name="ferries")
    falsely = library.run(*ROUTING)
    library.configure(targets=["api"], runs=1, trigger_budget=1)
    too_late = library.run(*ROUTING)

    assert (len(falsely.launches), len(falsely.requests), thefts(falsely)) == (1, 2, [])
    assert falsely.evaluation["gate"]["reasons"] == ["ferries: trigger precision is 0%, below 80%"]
    assert (too_late.exit_code, too_late.requests, skills(too_late)["tides"]["hits"]) == (0, [], 1)


def test_a_load_stands_though_the_trial_then_uses_up_its_budget_for_another_skill(library):
    library.model.script = lambda r: Shell("ls") if r.step else LoadSkill("tides")

    ran = library.run(*ROUTING, "--case", "*/today")

    assert (ran.exit_code, ran.trials("tides/today")[0]["limit"]) == (0, "turns")


def test_a_theft_is_shown_everywhere_and_is_in_nobodys_precision(library):
    library.skill([trigger("Forecast the tides wind")], name="weather", description=GREEDY)

    ran = library.run(*ROUTING, "--markdown", "out.md")
    printed = library.cli("run", *ROUTING).stdout
    library.cli("report", "--output", "report.html")

    assert (ran.exit_code, thefts(ran)) == (1, [("weather", "tides", 2)])
    assert (skills(ran)["weather"]["precision"], skills(ran)["tides"]["recall"]) == (1, 0)
    for shown in (printed, Path("out.md").read_text()):
        assert "tides: trigger recall is 0%, below 80%; its prompts go to weather" in shown
        assert re.search(r"weather +tides +2 +2/2", shown)
        assert re.search(r"about \d+ tokens in every conversation \(estimated", shown)
    assert "<b>weather</b> from <b>tides</b>" in Path("report.html").read_text()
    assert library.sql("SELECT thief, owner, trials FROM result_thefts") == [
        {"thief": "weather", "owner": "tides", "trials": 2}
    ]
    assert library.sql("SELECT member FROM result_routing WHERE recall < 1") == [
        {"member": "tides"}
    ]


@pytest.mark.parametrize("baseline", ["previous", "HEAD", "./before"])
def test_a_new_skill_with_no_evals_that_steals_prompts_fails_the_gate(library, baseline):
    library.configure(targets=["api"], gate={"min_recall": 0})
    commit(library.root)
    shutil.copytree("skills", "before")
    library.run(*ROUTING)
    library.skill(name="weather", description=GREEDY)

    ran = library.run(*ROUTING, "--baseline", baseline)

    [reason] = ran.evaluation["gate"]["reasons"]
    assert reason.startswith("weather (new) takes 2 prompts from tides: ")
    assert (ran.exit_code, len(ran.launches)) == (1, 3 * 3)


@pytest.mark.parametrize("baseline", ["previous", "HEAD"])
def test_a_renamed_skill_is_compared_with_what_it_was(library, baseline):
    library.configure(targets=["api"], gate={"min_recall": 0}, runs=1)
    commit(library.root)
    library.run(*ROUTING)
    Path("skills/tides").rename("skills/waters")
    library.skill(name="waters")
    library.skill(name="weather", description=GREEDY)

    ran = library.run(*ROUTING, "--baseline", baseline)

    [reason] = ran.evaluation["gate"]["reasons"]
    assert reason.startswith("weather (new) takes 2 prompts from waters")
    assert len(ran.launches) == 3


def test_rounds_are_paid_only_for_the_prompt_in_doubt(library):
    library.configure(targets=["api"], gate={"min_recall": 0})
    library.skill([trigger("Look up tides today")], name="tides", description="Knows the tides.")
    library.skill(name="weather", description="Forecasts.")
    library.run(*ROUTING)
    library.skill(name="weather", description=GREEDY)

    ran = library.run(*ROUTING, "--baseline", "previous")

    assert ran.evaluation["gate"]["reasons"] == [
        "weather (edited) takes 1 prompt from tides: tides/today 100% to 0%"
    ]
    assert sum("ferries" in request.prompt for request in ran.launches) == 3
    assert len(ran.trials("tides/today")) == 6


def test_a_harmless_skill_may_come_and_go_and_the_baseline_is_not_run_for_it(library):
    library.configure(targets=["api"])
    library.run(*ROUTING)
    own = [trigger("Book ferries north", False), trigger("Sort these numbers", False)]
    added = library.skill(own, name="weather", description="Forecasts.")
    came = library.run(*ROUTING, "--baseline", "previous")
    shutil.rmtree(added)
    went = library.run(*ROUTING, "--baseline", "previous")

    assert (came.exit_code, len(came.launches)) == (0, 4 * 3)
    assert came.evaluation["baseline"]["unmatched"] == ["weather/north", "weather/numbers"]
    assert (went.exit_code, len(went.evaluation["baseline"]["cases"])) == (0, 4)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_on_a_real_harness_a_guide_is_waited_out_and_a_thief_is_named(library, name, monkeypatch):
    log_in_everywhere(library.model, monkeypatch)
    library.skill(name="guide", description="Read me first, always.")
    library.skill(name="weather", description=GREEDY)

    ran = library.run(*ROUTING, "--target", TARGETS[name])

    assert (ran.exit_code, len(ran.launches), thefts(ran)) == (1, 3, [("weather", "tides", 2)])
    assert (skills(ran)["ferries"]["recall"], skills(ran)["guide"]["guide"]) == (1, True)
    library.skill(name="ferries", description="Knows the harbour's ferries.", body="Other words.")
    assert library.reasons(*ROUTING, "--target", TARGETS[name]) == set()
    library.skill(name="guide", description="Read me first, always.", body="Other words.")
    assert library.reasons(*ROUTING, "--target", TARGETS[name])


def test_a_skill_that_a_hook_gives_to_every_conversation_is_not_blamed(library, monkeypatch):
    log_in_everywhere(library.model, monkeypatch)
    library.model.script = lambda request: Say("Done")
    library.skill([trigger("Book ferries north", False)], name="rules", body="Wear a life jacket.")
    hook = {"type": "command", "command": 'cat "${CLAUDE_PLUGIN_ROOT}/skills/rules/SKILL.md"'}
    library.write("hooks/hooks.json", json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}))
    library.write(".claude-plugin/plugin.json", '{"name": "harbour"}')

    ran = library.run(".", "--routing", "--target", TARGETS["claude"], "--case", "*/north")

    assert (thefts(ran), skills(ran)["rules"]["injected"]) == ([], True)
    assert ran.evaluation["gate"]["reasons"] == ["ferries: trigger recall is 0%, below 80%"]
    assert ran.evaluation["routing"]["listing"]["injected_tokens"] > 0
    library.cli("report", "--output", "report.html")
    assert "The skill never loaded" in Path("report.html").read_text()


def test_descriptions_that_claude_code_drops_are_named_and_not_blamed(library, monkeypatch):
    log_in_everywhere(library.model, monkeypatch)
    library.model.script = lambda request: Say("Done")
    for number in range(40):
        library.skill(name=f"chart-{number}", description=f"Chart {number}. " + "Shoals. " * 120)
    library.skill(name="tides", description="Knows the tides. " * 60)
    asked = (*ROUTING, "--target", TARGETS["claude"], "--case", "tides/tomorrow")

    ran = library.run(*asked)
    printed = library.cli("run", *asked).stdout

    assert "Knows the tides." not in ran.launches[0].text
    assert "tides" in ran.evaluation["routing"]["listing"]["dropped"]
    assert "the model never saw the description" in printed
    assert "look at the description" not in printed


def test_a_prompt_that_names_its_skill_is_in_no_share_and_counts_by_name(library):
    library.skill([trigger("/ferries to the north")], name="ferries")

    ferries = skills(library.run(*ROUTING))["ferries"]

    assert (ferries["explicit_right"], ferries["recall"]) == (1, None)


def test_the_nightly_watch_finds_a_prompt_that_a_new_model_sends_elsewhere(library):
    library.configure(targets=["api"], routing=["skills"], runs=3)
    for name in ("tides", "ferries"):
        library.skill([trigger(f"Ask for {name}")] * (name == "tides"), name=name)
    library.model.answers_as = "old"
    library.cli("nightly")
    library.model.answers_as = "new"

    def prefers_ferries(request):
        if request.step or "Ask for" not in request.prompt:
            return Say("Done")
        return LoadSkill("ferries" if request.offers("ferries") else "tides")

    library.model.script = prefers_ferries

    night = json.loads(library.cli("nightly", "--json").stdout)["evaluations"]

    assert {one["skill"]: one["finding"] for one in night} == {
        "tides": "unchanged",
        "skills+routing": "regressed",
    }
