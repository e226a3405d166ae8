import json
import shutil

import pytest

from skill_evals_tests.author import TASK
from skill_evals_tests.scripted import Say, Shell, steps

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
CARD = {"file_contains": {"path": "card.txt", "text": "Ahoy"}}


def task(name, checks, solution=None, **more):
    return {"name": name, "prompt": f"Greet {name}", "checks": checks, "solution": solution, **more}


def lint(author, *flags):
    """The exit status, the proofs by case, and by case what is wrong."""
    result = author.cli("lint", "--json", *flags)
    [skill] = json.loads(result.stdout)["skills"]
    said = {p["case"]: f"{p['severity']}: {p['message']} {p['hint']}" for p in skill["problems"]}
    return result.exit_code, {proof["case"]: proof for proof in skill["proofs"]}, said


@needs_sandbox
def test_a_solution_is_proved_in_the_trials_world_with_no_model(author, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    checks = [
        CARD,
        {"verify": "grep -q cook card.txt"},
        {"service_called": {"name": "gh", "matches": "pr list"}},
        {"answer_contains": "42"},
        {"command_ran": "fortune"},
    ]
    solution = {
        "files": {"start.txt": "Ahoy"},
        "commands": "cat start.txt crew.txt > card.txt; gh pr list",
        "answer": 42,
    }
    world = {"setup": "echo cook > crew.txt", "services": {"gh": {"command": {"pr list": "12"}}}}
    author.skill([task("ada", checks, solution, expectations=["It is warm"], **world)])
    status, proofs, said = lint(author)
    assert (status, proofs["ada"]["outcome"], len(proofs["ada"]["proved"])) == (0, "proved", 4)
    assert [one["why"] for one in proofs["ada"]["unproved"]] == [
        "it needs a judge",
        "it reads the trace",
    ]
    assert "ada" not in said
    assert not author.model.requests


@needs_sandbox
def test_lint_tells_a_wrong_check_from_a_weak_one_and_from_a_lacking_machine(author):
    author.skill(
        [
            task("wrong", [CARD], "echo Hello > card.txt"),
            task("weak", [{"file_absent": "junk"}], "echo Ahoy > card.txt"),
            task("still", ["clean_tree"], "nothing"),
            task("lacking", [CARD], "no-such-program > card.txt"),
            task("mute", [CARD, {"answer_contains": "Ahoy"}], {"files": {"card.txt": "Ahoy"}}),
            task("typo", [CARD], {"comands": "true"}),
        ]
    )
    status, proofs, said = lint(author)
    assert status == 1
    assert said["wrong"].startswith("error: the solution fails")
    assert said["weak"].startswith("warning: doing nothing passes it")
    assert "not proved: the sandbox lacks the program no-such-program" in said["lacking"]
    assert (proofs["lacking"]["outcome"], proofs["still"]["outcome"]) == ("unknown", "proved")
    assert proofs["mute"]["unproved"][0]["why"] == "the solution has no `answer`"
    assert "comands" in said["typo"]
    assert not {"still", "mute"} & said.keys()


def test_a_strangers_settings_get_no_command_run_until_they_are_trusted(author, tmp_path):
    mark = tmp_path / "ran"
    author.configure(sandbox="none")
    author.skill([task("ada", [CARD], f"touch {mark}; echo Ahoy > card.txt")])
    status, proofs, said = lint(author)
    assert (status, proofs["ada"]["outcome"], mark.exists()) == (0, "unknown", False)
    assert "lint --trust" in said["ada"]
    assert lint(author, "--trust")[1]["ada"]["outcome"] == "proved"
    assert mark.exists()


@needs_sandbox
def test_no_agent_sees_a_solution_and_editing_one_reruns_nothing(author):
    def write(answer):
        solution = {"files": [{"path": "card.txt", "source": "given/best.txt"}], "answer": answer}
        return author.skill([task("ada", [CARD], solution, fixture="given")])

    folder = write("Done")
    author.write(folder / "given/best.txt", "Ahoy, the very best")
    author.write(folder / "given/crew.txt", "the very cook")
    author.model.script = steps(Shell("grep -rh 'the [v]ery' ."), Say("Done."))
    ran = author.run("--runs", 1)
    seen = "".join(request.text for request in ran.requests)
    assert "the very cook" in seen
    assert "the very best" not in seen
    assert "is part of a solution" in ran.stderr
    write("Finished")
    author.write(folder / "given/best.txt", "Ahoy, better still")
    assert not author.run("--runs", 1).launches
    assert lint(author)[1]["ada"]["outcome"] == "proved"


@needs_sandbox
def test_run_warns_before_it_spends_of_a_task_that_doing_nothing_passes(author, monkeypatch):
    monkeypatch.setattr("skill_evals.runner.rehearsal.PATIENCE_SECONDS", 60)
    cases = [
        TASK,
        task("weak", [{"verify": "test -e crew.txt"}], setup="touch crew.txt"),
        task("sound", [{"verify": "test -e card.txt"}]),
        task("still", ["clean_tree"], "nothing"),
    ]
    author.skill(cases)
    ran = author.run("--runs", 1, "--max-trials", 0)
    assert ran.stderr.count("doing nothing passes") == 1
    assert "case weak: doing nothing passes it" in ran.stderr
    assert not ran.launches

    monkeypatch.setattr("skill_evals.runner.rehearsal.rehearse", pytest.fail)
    author.skill(cases, body="Say Ahoy.")
    assert "case weak: doing nothing" in author.run("--runs", 1, "--max-trials", 0).stderr


def test_a_missing_sandbox_is_said_and_is_no_verdict(author, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    written = {"files": {"card.txt": "Ahoy"}}
    author.skill([task("ada", [CARD], "echo Ahoy > card.txt"), task("bo", [CARD], written)])
    status, proofs, said = lint(author)
    assert (status, proofs["ada"]["outcome"], proofs["bo"]["outcome"]) == (0, "unknown", "proved")
    assert "no sandbox" in said["ada"]


@needs_sandbox
def test_an_instruction_files_task_is_proved_too(author):
    author.write("AGENTS.md", "Every greeting starts with the word Ahoy.\n")
    author.write("AGENTS.EVAL.yaml", json.dumps([task("ada", [CARD], "echo Ahoy > card.txt")]))
    assert lint(author, "AGENTS.md")[1]["ada"]["outcome"] == "proved"


def listed(author):
    [skill] = json.loads(author.cli("list", "--json").stdout)["skills"]
    return skill["files"], {case["id"]: case["files"] for case in skill["cases"]}


@needs_sandbox
def test_a_solutions_commands_borrow_the_authors_files_and_no_agent_gets_those(author):
    commands = "sh solution/solve.sh; sh scripts/sign.sh; cp evals/end.txt answer.txt"
    checks = [
        {"file_matches": {"path": "card.txt", "pattern": r"Ahoy\s+Ada"}},
        {"file_exists": "answer.txt"},
        {"file_absent": "solution"},
        {"clean_tree": ["card.txt", "answer.txt"]},
    ]
    folder = author.skill([task("ada", checks, commands)])
    author.write(folder / "solution/solve.sh", 'cp "$(dirname "$0")/words.txt" card.txt')
    author.write(folder / "scripts/sign.sh", "echo Ada >> card.txt")
    for name in ("solution/words.txt", "evals/end.txt", "answer.txt"):
        author.write(folder / name, "Ahoy\n")
    assert lint(author)[1]["ada"]["outcome"] == "proved"
    assert listed(author) == (["SKILL.md", "scripts/sign.sh"], {"ada": []})


def test_a_solution_takes_no_input_from_a_case(author):
    first = task("one", [CARD], {"fixture": "evals/written"})
    second = task("two", [CARD], {"fixture": "evals/written"}, fixture="evals/written")
    author.write(author.skill([first, second]) / "evals/written/card.txt", "Ahoy")
    assert listed(author)[1] == {"one": [], "two": ["card.txt"]}


@pytest.mark.parametrize("path", ["examples/card.txt", "cards/best.txt"])
def test_a_solution_takes_no_file_from_the_skill(author, path):
    solution = {"files": [{"path": "card.txt", "source": path}]}
    folder = author.skill([task("ada", [CARD], solution)], body="Copy cards/best.txt.")
    author.write(folder / path, "Ahoy")
    assert "is part of the skill" in author.cli("list").stdout
    assert listed(author)[0] == ["SKILL.md", path]
