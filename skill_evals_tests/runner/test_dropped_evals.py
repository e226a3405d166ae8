"""A change cannot pass by removing the evals that it would fail, and no skill is left out."""

import shutil
from xml.etree import ElementTree

import pytest

from skill_evals_tests.author import BODY, NEGATIVE, POSITIVE, TASK
from skill_evals_tests.git import commit

pytestmark = pytest.mark.needs("git")
either_baseline = pytest.mark.parametrize("baseline", ["HEAD", "previous"])

BROKEN = "Say nothing special."
REPORTS = ("--markdown", "m.md", "--junit", "j.xml")


def on_main(author, **settings):
    author.configure(targets=["api"], runs=1, gate={"earns_place": False}, **settings)
    commit(author.root)
    assert author.run().exit_code == 0


def gates(author):
    suites = ElementTree.parse(author.root / "j.xml").getroot()
    return {suite.get("name"): suite.find("testcase")[0].tag for suite in suites}


def test_every_summary_lists_a_skill_with_no_evals(author):
    author.skill([POSITIVE])
    author.skill(name="cook")
    on_main(author)
    ran = author.run("--baseline", "HEAD", *REPORTS)
    assert (ran.exit_code, ran.json["unevaluated"]) == (0, [{"skill": "cook", "lost": []}])
    line = "1 skill with no evals, so not measured: cook"
    assert line in author.cli("run").stdout
    assert line in (author.root / "m.md").read_text()
    assert line in author.cli("snapshot", "--no-summaries").stderr
    assert gates(author)["cook"] == "skipped"


@pytest.mark.parametrize(
    ("baseline", "alone"), [("HEAD", True), ("HEAD", False), ("previous", True)]
)
def test_breaking_a_skill_and_deleting_its_evals_fails(author, baseline, alone):
    folder = author.skill([TASK])
    if not alone:
        author.skill([NEGATIVE], name="cook")
    on_main(author)
    author.skill(body=BROKEN)
    (folder / "EVAL.yaml").unlink()
    ran = author.run("--baseline", baseline, *REPORTS)
    assert (ran.exit_code, ran.json["unevaluated"]) == (1, [{"skill": "greeter", "lost": ["ada"]}])
    assert gates(author)["greeter"] == "failure"
    title = "0 of 1 gate passed" if alone else "1 of 2 gates passed"
    assert title in (author.root / "m.md").read_text()
    assert "gate failed for greeter" in author.cli("run", "--baseline", baseline).stdout
    assert "baseline had 1 case" in author.cli("plan", "--baseline", baseline).stderr


@pytest.mark.parametrize("left", ["", "cases: []"])
def test_emptying_the_file_does_not_pass(author, left):
    folder = author.skill([TASK])
    author.skill([NEGATIVE], name="cook")
    on_main(author)
    author.write(folder / "EVAL.yaml", left)
    ran = author.run("--baseline", "HEAD")
    assert (ran.exit_code, ran.json["unevaluated"][0]["lost"]) == (1, ["ada"])


@pytest.mark.parametrize(
    ("place", "settings"),
    [("evals/greeter.yaml", {}), ("qa/greeter.yaml", {"evals": {"greeter": "qa/{skill}.yaml"}})],
)
def test_evals_that_were_outside_the_skill_are_missed_too(author, place, settings):
    evals = author.skill([TASK]) / "EVAL.yaml"
    author.write(place, evals.read_text())
    evals.unlink()
    on_main(author, **settings)
    (author.root / place).unlink()
    author.configure(targets=["api"])
    assert author.run("--baseline", "HEAD").exit_code == 1


@either_baseline
def test_deleting_a_skill_with_its_evals_is_no_failure(author, baseline):
    folder = author.skill([TASK])
    author.skill([NEGATIVE], name="cook")
    on_main(author)
    shutil.rmtree(folder)
    assert author.run("--baseline", baseline).exit_code == 0


@either_baseline
@pytest.mark.parametrize(
    "left",
    [
        pytest.param([], id="deleted"),
        pytest.param([TASK | {"known_issue": "later"}], id="a known issue"),
    ],
)
def test_a_change_cannot_drop_the_case_that_it_breaks(author, baseline, left):
    author.skill([TASK, POSITIVE])
    on_main(author)
    author.skill([*left, POSITIVE], body=BROKEN)
    assert author.run().exit_code == 0
    ran = author.run("--baseline", baseline)
    assert ran.exit_code == 1
    assert ran.evaluation["gate"]["reasons"][0].startswith("ada: ")


def test_a_draft_still_counts(author):
    author.skill([TASK])
    on_main(author)
    author.skill([TASK | {"draft": True}], body=BROKEN)
    assert author.run("--baseline", "HEAD", "--runs", 3).exit_code == 1


@either_baseline
def test_a_case_can_go_in_a_change_of_its_own(author, baseline):
    author.skill([NEGATIVE, POSITIVE])
    on_main(author)
    author.skill(body=f"{BODY} Be brief.")
    commit(author.root)
    assert author.run("--baseline", baseline).exit_code == 0
    author.skill([POSITIVE], body=f"{BODY} Be brief.")
    ran = author.run("--baseline", baseline)
    assert ran.exit_code == 0
    assert ran.evaluation["notes"][-1] == "in the baseline's evals, and no longer counted: sort"


@either_baseline
def test_a_renamed_or_reworded_case_is_not_dropped(author, baseline):
    unnamed = {"prompt": "Greet the mate of the ship at noon", "should_trigger": True}
    author.skill([NEGATIVE, POSITIVE, unnamed])
    on_main(author)
    edited = [
        NEGATIVE | {"name": "numbers"},
        POSITIVE | {"prompt": "Greet Bo"},
        unnamed | {"prompt": "Greet the Mate, of the ship, at dawn"},
    ]
    author.skill(edited, body=f"{BODY} Be brief.")
    ran = author.run("--baseline", baseline)
    assert ran.exit_code == 0
    note = ran.evaluation["notes"][-1]
    assert note.startswith("edited since the baseline, so run as it is now: hello, p-")


AHOY, ANY = {"answer_contains": "Ahoy"}, {"answer_contains": "e"}


def checked_by(*checks):
    return [TASK | {"checks": list(checks)}]


@pytest.mark.parametrize(
    ("baseline", "left"), [("HEAD", [AHOY | {"known_issue": "later"}]), ("previous", [])]
)
def test_a_change_cannot_drop_the_check_that_it_breaks(author, baseline, left):
    author.skill(checked_by(AHOY, ANY))
    on_main(author)
    author.skill(checked_by(*left, ANY), body=BROKEN)
    ran = author.run("--baseline", baseline)
    assert ran.exit_code == 1
    assert ran.evaluation["gate"]["reasons"][0].startswith("a check of ada: ")
    author.skill(body=BODY)
    assert author.run("--baseline", baseline).exit_code == 0


def test_a_check_that_is_replaced_or_was_not_scored_is_not_dropped(author):
    author.skill(checked_by(AHOY, ANY, {"command_ran": "cat SKILL.md"}))
    on_main(author)
    for left in (checked_by(AHOY, ANY), checked_by({"answer_contains": "Ahoy there"}, ANY)):
        author.skill(left, body=f"{BODY} Be brief.")
        assert author.run("--baseline", "HEAD").exit_code == 4  # one repeat proves nothing


def test_a_skill_that_loses_its_page_and_keeps_its_evals_fails(author):
    folder = author.skill([POSITIVE])
    author.skill([NEGATIVE], name="cook")
    on_main(author)
    (folder / "SKILL.md").rename(folder / "SKILLS.md")
    ran = author.cli("run", "--baseline", "HEAD", *REPORTS)
    assert (ran.exit_code, "greeter: its SKILL.md is gone" in ran.stdout) == (1, True)
    assert gates(author)["greeter"] == "failure"
    assert author.run("skills/cook", "--baseline", "HEAD").exit_code == 0
    (folder / "EVAL.yaml").unlink()
    assert author.run("--baseline", "HEAD").exit_code == 0
