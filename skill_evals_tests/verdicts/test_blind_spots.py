import random

import pytest

from skill_evals.verdicts.statistics import compare, detectable_lift, mean_of_cases
from skill_evals_tests.author import BODY, TASK

EASY = {"name": "easy", "prompt": "Greet Bo", "checks": [{"answer_matches": r"\w+"}]}
HOPELESS = {"name": "hopeless", "prompt": "Greet Cy", "checks": [{"file_exists": "card.txt"}]}


def test_a_run_says_what_its_suite_cannot_show_and_what_to_do(author):
    folder = author.skill([TASK, EASY, HOPELESS])
    author.write(folder / "references/ranks.md", "The captain is greeted first.")
    author.write(folder / "LICENSE.txt", "MIT")
    ran = author.run("--runs", 2)
    spots = ran.evaluation["blind_spots"]
    assert (spots["always_pass"]["cases"], spots["always_pass"]["trials"]) == (["easy"], 4)
    assert spots["always_pass"]["cost"] > 0
    assert spots["always_fail"]["cases"] == ["hopeless"]
    assert spots["unopened"] == ["references/ranks.md"]
    assert [one["case"] for one in spots["dictated"]] == ["ada"]
    assert ran.evaluation["lift"]["estimate"] == pytest.approx(1 / 3)
    assert spots["lift_without_dictated"]["estimate"] == 0

    said = author.cli("run", "--runs", 2, "--markdown", "result.md").stdout
    assert author.cli("report", "--output", "report.html").exit_code == 0
    for text in (
        said,
        *((author.root / name).read_text() for name in ("result.md", "report.html")),
    ):
        assert "arms always pass 1 task (easy; 4 trials, $" in text
        assert "trial opened references/ranks.md" in text
        assert "skill-evals init --more skills/greeter" in text
    some = author.run("--runs", 2, "--case", "ada").evaluation
    assert some["blind_spots"]["unopened"] is None


def test_a_task_that_an_edit_broke_is_not_blamed_on_the_suite(author):
    author.skill([TASK, HOPELESS], body="Say hello.")
    author.write("draft/SKILL.md", f"---\nname: greeter\ndescription: Greets.\n---\n{BODY}\n")
    ran = author.run("skills/greeter", "--baseline", "./draft", "--runs", 1)
    assert ran.evaluation["blind_spots"]["always_fail"]["cases"] == ["hopeless"]


def test_words_that_the_task_gives_or_that_a_check_forbids_are_not_dictated(author):
    def task(name, check, **more):
        return {"name": name, "prompt": "Greet Ada", "checks": [check], **more}

    said = {"answer_contains": "Ahoy"}
    cases = [
        task("pattern", {"answer_matches": r"(?i)^(ahoy|avast)\b"}),
        task("asked", said, prompt="Greet Ada with Ahoy"),
        task("given", said, setup={"files": {"style.txt": "We say ahoy."}}),
        task("forbidden", {"answer_contains": {"text": "Ahoy", "negate": True}}),
        task("shape", {"answer_matches": r"Ahoy \w+"}),
        task("part", {"answer_contains": "hoy"}),
    ]
    author.skill(cases)
    dictated = author.run("--runs", 1).evaluation["blind_spots"]["dictated"]
    assert [one["case"] for one in dictated] == ["pattern"]


def test_a_folder_taken_whole_names_its_skills_files(author):
    author.write(author.skill([TASK]) / "references/ranks.md", "The captain is greeted first.")
    author.skill(name="knots", description="Ties knots.", body="Use a bowline.")
    spots = author.run("skills", "--whole", "--runs", 1).evaluation["blind_spots"]
    assert spots["unopened"] == ["greeter/references/ranks.md", "knots/SKILL.md"]
    assert len(spots["dictated"]) == 1


def test_an_instruction_file_dictates_words_and_has_no_files_to_open(author):
    author.write("AGENTS.md", "Every greeting starts with the word Ahoy.\n")
    author.write("AGENTS.EVAL.yaml", "- {prompt: Greet Ada, checks: [answer_contains: Ahoy]}")
    said = author.cli("run", "AGENTS.md", "--runs", 1).stdout
    assert "only looks for words that AGENTS.md dictates, and no other is scored" in said
    assert "no trial opened" not in said


@pytest.mark.parametrize(
    "control",
    [[[0, 0, 0]] * 3, [[0, 1, 0], [1, 1, 1], [0, 0, 0]] * 2, [[0.25, 0.5, 0.5, 1]] * 10],
)
def test_the_detectable_lift_helps_about_four_times_in_five(control):
    draw = random.Random(0)

    def helps(lift):
        def arm(share):
            return [[1 if draw.random() < share else draw.choice(c) for _ in c] for c in control]

        share = lift / (1 - mean_of_cases(control))
        return sum(compare(arm(share), arm(0)).verdict == "helps" for _ in range(400)) / 400

    assert 0.7 < helps(detectable_lift(control)) < 0.9
    assert helps(0.7 * detectable_lift(control)) < 0.6


def test_no_lift_is_detectable_over_a_control_that_nearly_always_passes():
    assert detectable_lift([[1, 1, 1], [1, 1, 0], [1, 1, 1]]) is None
