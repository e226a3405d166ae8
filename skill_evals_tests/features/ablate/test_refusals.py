"""No experiment takes a provider's refusal for a success, or waits for it to go away."""

from skill_evals_tests.author import BODY, TASK, greeter
from skill_evals_tests.features.ablate.test_ablate import QUICK, ablate
from skill_evals_tests.features.harbour import body
from skill_evals_tests.features.improve.crew import MENDS_BODY, TASKS, WRONG, Crew, agent, improve
from skill_evals_tests.scripted.replies import Refuse


def test_no_gain_is_claimed_from_refusals_of_the_old_version(author):
    refused = []

    def wary(request):
        old = "word Hello" in request.text
        return Refuse() if old and request.prompt in refused else agent(request)

    author.model.script = Crew(MENDS_BODY, agent=wary)
    folder = author.skill(TASKS, body=WRONG)
    held = improve(author, "--max-trials", 2).json["held_out"]
    refused += [task["prompt"] for task in TASKS if task["name"] in held]
    ran = improve(author, "--apply")
    assert (ran.json["finding"], "refused" in ran.json["why"]) == ("incomplete", True)
    assert WRONG in (folder / "SKILL.md").read_text()


def test_a_section_without_which_the_model_refuses_is_not_cut(author):
    def wary(request):
        unassured = "word Ahoy" in request.text and "only a game" not in request.text
        return Refuse() if unassured else greeter(request)

    author.model.script = wary
    author.skill([TASK], body=body({"Greeting": BODY, "Assurance": "It is only a game."}))
    assert ablate(author, *QUICK)["labels"]["Assurance"] == "needed"


def test_a_hint_that_is_refused_ends_the_attempts(author):
    author.model.script = lambda r: Refuse() if "An earlier attempt" in r.prompt else greeter(r)
    author.skill([TASK], body="Be polite.")
    [task] = author.run("--fix").json["fix"]["tasks"]
    assert (task["status"], len(task["attempts"])) == ("not_fixed", 1)
