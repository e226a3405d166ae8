import json
from datetime import UTC, datetime

import pytest

from skill_evals.features.review import feedback
from skill_evals.features.review.feedback import Feedback, Mark, load_feedback, save_feedback
from skill_evals.store.store import Store, sharded
from skill_evals.trials.record import Limits, Trial
from skill_evals.verdicts import history
from skill_evals_tests.verdicts.made_up import evaluate, task


class Review:
    """A project with results, whose reviewer imports and exports."""

    def __init__(self, author):
        self.author, self.store = author, Store(author.root / ".skill-evals")
        self.runs = self.record()

    def record(self, **fields):
        found = evaluate(task("1", "p f", "f f"), task("a/b", "p p", "f f"), **fields)
        history.record(self.store, found)
        runs = feedback.run_ids(found.measurement)
        for trial in runs.values():
            stored = Trial("triage", True, "api", "", (), Limits(1, 1), "raw", "", "", "", trial)
            self.store.put(sharded("trials", trial), stored)
        return runs

    def read(self, document, *arguments):
        text = document if isinstance(document, str) else json.dumps(document)
        self.author.write("iteration-1/feedback.json", text)
        return self.author.cli("feedback", "import", "iteration-1/feedback.json", *arguments)

    def written(self, *arguments):
        return json.loads(self.author.cli("feedback", "export", *arguments).stdout)

    @property
    def notes(self):
        names = {trial: run for run, trial in self.runs.items()}
        return {names.get(t, t): note for t, note in load_feedback(self.store).notes.items()}


@pytest.fixture
def review(author):
    return Review(author)


def reviews(run_id, text):
    return {"reviews": [{"run_id": run_id, "feedback": text, "timestamp": "2026-01-01T00:00:00Z"}]}


def test_both_shapes_are_read_and_written_and_a_round_trip_changes_nothing(review):
    odd = feedback.case_folder("a/b")
    assert review.read(reviews("eval-1-without_skill-run-1", "too formal")).exit_code == 0
    assert review.read('\ufeff{"Eval-1": "trop\\r\\ncourt ✓",\r\n"eval-9": ""}').exit_code == 0
    notes = {
        "eval-1-without_skill-run-1": "too formal",
        "eval-1-with_skill-run-0": "trop\ncourt ✓",
    }
    assert review.notes == notes

    listed, mapped = review.written(), review.written("--shape", "map")

    assert {one["run_id"]: one["feedback"] for one in listed["reviews"]} == notes
    assert mapped == {"eval-1": "trop\ncourt ✓\n\ntoo formal", odd: ""}
    assert "/" not in odd
    assert review.read(listed).exit_code == review.read(mapped).exit_code == 0
    assert review.notes == notes


def test_a_files_note_is_kept_as_written_and_can_be_corrected_or_deleted(review):
    run = "eval-1-with_skill-run-1"
    review.author.write("other.json", json.dumps(reviews(run, "Someone else's")))
    review.author.cli("feedback", "import", "other.json")

    for text in ("Wrong time\n\nWrong time zone", "Wrong time", "Wrong time\n\nWrong time zone"):
        review.read(reviews(run, text))
        assert review.notes == {run: f"Someone else's\n\n{text}"}
    review.read(reviews(run, ""))
    assert review.notes == {run: "Someone else's"}

    exported = review.written()
    exported["reviews"][0]["feedback"] = "Corrected"
    review.read(exported)
    assert review.notes == {run: "Corrected"}


def test_an_older_file_does_not_undo_a_reviewers_correction(review):
    run = "eval-1-with_skill-run-1"
    for day, text in ((2, "corrected"), (1, "first try")):
        signed = {"trial": review.runs[run], "by": "a", "at": f"2026-01-0{day}T00:00:00Z"}
        review.read({"reviews": [{"run_id": run, "feedback": text} | signed]})

    assert review.notes == {run: "corrected"}


def test_what_0_3_0_stored_and_saved_is_read_and_only_added_to(review):
    run = "eval-1-with_skill-run-1"
    trial = review.runs[run]
    mark = {"trial": trial, "check": "check0", "passed": False, "right": False}
    mark["at"] = "2026-01-01T00:00:00Z"
    kept = review.store.root / f"{sharded('feedback', trial)}.json"
    kept.parent.mkdir(parents=True)
    kept.write_text(json.dumps({"note": "Wrong time", "marks": [mark]}))

    for text in ("Wrong time zone", "Too formal", "Too formal"):
        note = {"run_id": run, "feedback": text, "trial": trial, "output": "raw"}
        assert review.read({"reviews": [note], "marks": [mark]}).exit_code == 0

    assert review.notes == {run: "Wrong time\n\nWrong time zone\n\nToo formal"}
    assert [one.truth for one in load_feedback(review.store).marks] == [True]


def test_the_latest_mark_stands_whatever_order_they_arrive_in(tmp_path):
    store = Store(tmp_path)

    def mark(day, right):
        made = Mark("abc", "check", False, right, datetime(2026, 1, day, tzinfo=UTC))
        save_feedback(store, Feedback(marks=(made,)))
        return load_feedback(store).mark("abc", "check")

    assert mark(2, False).truth is True
    assert mark(1, True).truth is True
    assert mark(3, None) is None
    assert mark(4, True).truth is False


def test_feedback_on_an_exported_workspace_finds_its_trials_after_an_edit(review):
    review.author.write(f"iteration-1/{feedback.RUN_IDS_FILE}", json.dumps(review.runs))
    review.record(version="v2")

    review.read(reviews("eval-1-with_skill-run-1", "about the old version"))

    assert review.notes == {"eval-1-with_skill-run-1": "about the old version"}


def test_feedback_on_another_stores_draw_of_a_trial_is_not_filed_under_ours(review):
    theirs = {"trial": review.runs["eval-1-with_skill-run-1"], "output": "other"}
    mark = {"check": "check0", "passed": False, "right": False, "at": "2026-01-01T00:00:00Z"}
    note = {"run_id": "eval-1-with_skill-run-1", "feedback": "rude"}

    result = review.read({"reviews": [note | theirs], "marks": [mark | theirs]})

    assert (result.exit_code, load_feedback(review.store)) == (2, Feedback())


def test_a_name_in_two_evaluations_is_not_guessed(review):
    other = review.record(target="codex")

    refused = review.read({"eval-1": "which?"})
    assert (refused.exit_code, review.notes) == (2, {})
    assert "--target" in refused.stderr

    review.read({"eval-1": "this"}, "--target", "codex")
    assert review.notes == {other["eval-1-with_skill-run-0"]: "this"}


def test_what_names_no_trial_is_reported_and_the_rest_is_kept(review):
    mark = {"trial": "../x", "check": "c", "passed": True, "right": True}
    document = reviews("eval-1-with_skill", "kept") | {
        "marks": [mark | {"at": "2026-01-01T00:00:00Z"}]
    }
    document["reviews"].append({"run_id": "eval-1-old_skill-run-1", "feedback": "lost?"})

    result = review.read(document)

    assert result.exit_code == 2
    assert "no trial for ../x, eval-1-old_skill-run-1" in result.stderr
    assert review.notes == {"eval-1-with_skill-run-0": "kept"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[1]", "not a feedback file"),
        ('{"reviews": [{"feedback": "x"}]}', '"run_id" is missing'),
    ],
)
def test_another_file_is_refused_with_the_cause(review, text, cause):
    result = review.read(text)

    assert result.exit_code == 2
    assert "feedback.json" in result.stderr
    assert cause in result.stderr
