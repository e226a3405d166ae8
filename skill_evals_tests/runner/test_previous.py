"""`previous` is the last set-up that passed, and a broken one cannot make itself that."""

import shutil

import pytest
from msgspec.structs import replace

from skill_evals.runner.baselines import passed_setups
from skill_evals.settings import GateRules
from skill_evals.verdicts.comparison import CaseChange, Comparison
from skill_evals.verdicts.evaluation import decide
from skill_evals.verdicts.gate import Gate
from skill_evals.verdicts.measurement import Measurement
from skill_evals_tests.author import BODY, POSITIVE, TASK, greeter
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import Say

PREVIOUS = ("--baseline", "previous")
BROKEN = "Say nothing special."
SETTINGS = {"targets": ["api"], "runs": 3}


@pytest.fixture
def good(author):
    """The version of a skill that has passed, in a project whose gate a broken one passes alone."""
    author.configure(**SETTINGS, gate={"earns_place": False})
    author.skill([TASK, POSITIVE])
    ran = author.run()
    assert ran.exit_code == 0
    return ran.evaluation["version"]


def against(ran):
    return ran.exit_code, ran.evaluation["baseline"]["version"]


@pytest.mark.parametrize(
    "between",
    [
        pytest.param([PREVIOUS], id="failing"),
        pytest.param([PREVIOUS, ()], id="failing, then passing alone"),
        pytest.param([(), PREVIOUS], id="passing alone, then failing"),
        pytest.param([("--case", "hello", *PREVIOUS)], id="passing some cases"),
        pytest.param([("--max-trials", 1)], id="being cut short"),
        pytest.param([("--target", "api:claude-haiku-4-5")], id="passing on another target"),
        pytest.param(
            [("--baseline", "HEAD")], id="passing against itself", marks=pytest.mark.needs("git")
        ),
    ],
)
def test_a_broken_version_does_not_become_the_baseline_by(author, good, between):
    author.skill(body=BROKEN)
    if ("--baseline", "HEAD") in between:
        commit(author.root)
    for arguments in between:
        author.run(*arguments)
    author.skill(body=f"{BROKEN} ")
    assert against(author.run(*PREVIOUS)) == (1, good)
    again = author.run(*PREVIOUS)
    assert (against(again), again.requests) == ((1, good), [])


def test_with_no_version_that_passed_the_skill_stands_alone(author):
    author.configure(**SETTINGS)
    author.skill([TASK], body=BROKEN)
    first = author.run()
    author.skill(body=f"{BROKEN} ")
    ran = author.run(*PREVIOUS)
    assert ran.exit_code == first.exit_code != 0
    assert ran.evaluation["baseline"] is None
    assert "no other version has passed" in ran.evaluation["notes"][0]


@pytest.mark.parametrize("folder", ["greeter", "welcomer"])
def test_a_renamed_skill_keeps_its_baseline(author, good, folder):
    author.model.script = lambda r: Say("Hello") if r.offers("welcomer") else greeter(r)
    shutil.rmtree(author.root / "skills/greeter")
    author.skill([TASK, POSITIVE], name="welcomer").rename(author.root / "skills" / folder)
    assert against(author.run(*PREVIOUS)) == (1, good)


def test_a_loss_is_accepted_by_passing_once_without_the_rule(author, good):
    author.skill(body=BROKEN)
    assert author.run(*PREVIOUS).exit_code == 1
    author.configure(**SETTINGS, gate={"earns_place": False, "no_regression": False})
    accepted = author.run(*PREVIOUS)
    author.skill(body=BODY + " ")
    assert against(accepted) == (0, good)
    assert against(author.run(*PREVIOUS)) == (0, accepted.evaluation["version"])


def passing(version, baseline=None, before=1.0, after=1.0):
    measured = Measurement("greeter", ".", version, "api", "1", "first", 3, "plan", ())
    cases = (CaseChange("ada", "task", before, after, "unchanged"),)
    comparison = baseline and Comparison(baseline, cases, "unchanged", "unchanged")
    return replace(decide(measured, GateRules()), gate=Gate(), comparison=comparison)


def last_passed(*results):
    return passed_setups(results)[0].results[-1].version


def test_small_losses_that_each_pass_do_not_add_up():
    first, second = passing("a"), passing("b", "a", 1.0, 0.92)
    assert last_passed(first, second) == "b"
    assert last_passed(first, second, passing("c", "b", 0.92, 0.84)) == "b"
    assert last_passed(first, passing("b", "a", 1.0, 0.8)) == "a"
    recovered = passing("c", "b", 0.92, 1.0)
    assert last_passed(first, second, recovered, passing("d", "c", 1.0, 0.92)) == "d"


def test_a_pass_against_a_version_that_never_passed_replaces_none_that_did():
    assert last_passed(passing("a"), passing("c", "b")) == "a"
    assert last_passed(passing("c", "b")) == "c"
