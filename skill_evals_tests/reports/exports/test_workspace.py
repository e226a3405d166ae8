import json
from pathlib import Path

import pytest

from skill_evals.features.review.feedback import load_feedback
from skill_evals.reports.exports.folders import safe_name
from skill_evals.store.store import Store
from skill_evals.traces.events import Tokens
from skill_evals.verdicts import history
from skill_evals_tests.author import TASK
from skill_evals_tests.scripted import Say, Shell, steps
from skill_evals_tests.verdicts.made_up import evaluate, having, marking, task, trigger


def export(author, *arguments):
    result = author.cli("export", *arguments)
    assert result.exit_code == 0, result.stderr
    return Path(result.stdout.strip())


def exported(author, *cases):
    history.record(Store(author.root / ".skill-evals"), evaluate(*cases))
    return export(author)


def read(path):
    return json.loads(path.read_text("ascii"))


def test_a_run_is_exported_and_a_review_of_it_finds_its_trial_after_an_edit(author):
    author.skill([TASK])
    [trial] = author.run().trials("ada")

    folder = export(author)

    assert folder.is_relative_to(author.root / ".skill-evals/exports/greeter-workspace")
    run = folder / "eval-ada/with_skill/run-1"
    assert (run / "outputs/answer.md").read_text() == "Ahoy there"
    grading = read(run / "grading.json")
    assert grading["summary"] == {"passed": 1, "failed": 0, "total": 1, "pass_rate": 1.0}
    assert grading["expectations"] == grading["assertion_results"]
    assert read(run / "timing.json")["total_tokens"] == 2100
    assert read(run.parent / "eval_metadata.json")["prompt"] == "Greet Ada"
    assert read(folder / "benchmark.json")["run_summary"]["delta"]["pass_rate"] == "+1.00"

    review = {"reviews": [{"run_id": "eval-ada-with_skill-run-1", "feedback": "Too loud"}]}
    (folder / "feedback.json").write_text(json.dumps(review))
    author.skill(body="Another way.")
    author.run()
    assert export(author) == folder.with_name("iteration-2")
    author.cli("feedback", "import", folder / "feedback.json")
    assert load_feedback(Store(author.root / ".skill-evals")).notes == {trial["id"]: "Too loud"}


def test_errors_are_not_failures_and_give_no_delta(author):
    folder = exported(author, task("a", "E M", "p p"), task("b", "p ?", "T f"))

    graded = {str(path.parent.relative_to(folder)) for path in folder.rglob("grading.json")}
    assert graded == {"eval-b/with_skill/run-0", *(f"eval-b/without_skill/run-{n}" for n in "01")}
    assert "crashed" in (folder / "eval-a/with_skill/run-0/outputs/notes.txt").read_text()
    assert read(folder / "eval-b/without_skill/run-0/grading.json")["summary"]["failed"] == 1
    benchmark = read(folder / "benchmark.json")
    assert benchmark["run_summary"]["delta"] == {}
    assert benchmark["notes"][:2] == ["Verdict: incomplete", "1 trial ended in an error"]


def test_unknown_tokens_are_left_out(author):
    case = having(task("a", "p p", "f f"), tokens=[Tokens(5, 5), None], seconds=[1.0, 3.0])

    folder = exported(author, case)

    assert "total_tokens" not in read(folder / "eval-a/with_skill/run-1/timing.json")
    summary = read(folder / "benchmark.json")["run_summary"]
    assert list(summary["with_skill"]) == ["pass_rate", "time_seconds"]
    assert summary["delta"] == {"pass_rate": "+1.00"}


def test_the_delta_is_the_lift(author):
    folder = exported(
        author,
        marking(task("7", "fp", "pp"), 0, required=True),
        marking(task("3", "pf", "f"), 1, depends_on_arm=True),
        task("4", "f", "p"),
        task("5", "p", "f", known_issue="flaky"),
        trigger("t", True, "y"),
    )

    benchmark = read(folder / "benchmark.json")
    assert benchmark["run_summary"]["delta"]["pass_rate"] == "-0.33"
    assert "-33 points" in benchmark["notes"][0]
    assert benchmark["metadata"]["evals_run"] == [7, 3, 4]


@pytest.mark.needs("bwrap")
def test_links_and_odd_names_stay_inside_the_folder(author, tmp_path):
    (private := tmp_path / "private.txt").write_text("mine")
    work = (
        f"ln -s {private} link.txt; mkdir -p a/outputs; echo deep > a/b; echo flat > a__b; "
        f"echo own > answer.md; echo x > '..\\up'; echo x > {'n' * 250}; echo x > $'\\xff\\n'; "
        "echo '</script>' > page.html; echo x > SKILL.md"
    )
    author.model.script = steps(Shell(work), Say("<script>alert(1)</script>"))
    author.skill([TASK | {"name": "../../up"}])
    author.run()

    folder = export(author, "-o", tmp_path / "out")

    everything = list((tmp_path / "out").rglob("*"))
    assert all(p.is_relative_to(folder) or p in folder.parents for p in everything)
    assert not any(path.is_symlink() or path.name == "SKILL.md" for path in everything)
    [outputs] = folder.glob("eval-*/with_skill/run-1/outputs")
    files = {path.name: path.read_text() for path in outputs.iterdir()}
    assert {"deep\n", "flat\n", "own\n"} < set(files.values()) and "mine" not in files.values()
    assert f"link.txt is a link to {private}" in files["notes.txt"]
    assert [name for name, text in files.items() if "</script" in text] == ["page.html.download"]


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "/x", "a\\b", "a\0b", "-rf", "é" * 200])
def test_any_name_becomes_one_short_part_of_a_path(name):
    safe = safe_name(name)
    assert Path(safe).name == safe and safe.strip(".-") == safe and 0 < len(safe.encode()) < 140


def test_what_cannot_be_exported_is_explained(author):
    assert "run `skill-evals run` first" in author.cli("export").stderr
    skill = author.skill([TASK])
    history.record(Store(author.root / ".skill-evals"), evaluate(trigger("t", True, "y")))
    author.write("file", "mine")
    for arguments, cause in [
        ([], "only triggers"),
        (["-o", skill], "would become part of the skill"),
        (["--format", "csv", "-o", "file/below"], "cannot write"),
        (["--format", "csv", "--target", "api"], "every result"),
    ]:
        result = author.cli("export", *arguments)
        assert result.exit_code == 2 and cause in result.stderr
