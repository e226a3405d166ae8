"""`skill-evals prune`."""

import json
import threading
from datetime import UTC, datetime

import pytest

from skill_evals.features.prune import prune
from skill_evals.features.review.feedback import Feedback, Mark, save_feedback
from skill_evals.planning import stored
from skill_evals.store.store import Store
from skill_evals.trials import tracing
from skill_evals_tests.author import BODY, TASK
from skill_evals_tests.scripted import LoadSkill, Say, WriteFile

PRUNED = "its output was pruned or damaged, and a grade needs it"
STRICTER = {**TASK, "checks": [*TASK["checks"], {"file_exists": "shared.txt"}]}
NEW_BODY = "Say nothing special."


def writer(request):
    """Leaves a file of its version's own, one that all share, and one that equals an empty tree."""
    good = "word Ahoy" in request.text
    replies = [
        *[LoadSkill("greeter")] * request.offers("greeter"),
        WriteFile("own.txt", "good" if good else "plain"),
        WriteFile("shared.txt", "the same every time"),
        WriteFile("empty.json", "{}"),
        Say("Ahoy" if good else "Hello"),
    ]
    return replies[request.step]


def pruned(author, *arguments):
    return json.loads(author.cli("prune", "--older-than", 0, "--json", *arguments).stdout)


def files(author):
    found = (author.root / ".skill-evals/store").rglob("*")
    return {path: path.read_bytes() for path in found if path.is_file()}


@pytest.fixture
def old(author):
    """The first version's run, after a second version has taken its place."""
    author.model.script = writer
    author.skill([TASK])
    first = author.run()
    author.skill(body=NEW_BODY)
    author.run()
    return first


def test_a_dry_run_and_young_trials_lose_nothing(author, old):
    before = files(author)
    assert "nothing to prune" in author.cli("prune").stdout
    foreseen = pruned(author, "--dry-run")
    assert files(author) == before
    assert pruned(author) == foreseen | {"dry_run": False}
    gone = before.keys() - files(author).keys()
    assert (foreseen["trials"], foreseen["needed"], len(gone)) == (1, 2, 2)
    assert sum(len(before[path]) for path in gone) == foreseen["size"]
    assert pruned(author)["files"] == 0


def test_prune_without_a_store_makes_none(author):
    assert "nothing to prune" in author.cli("prune").stdout
    assert not (author.root / ".skill-evals").exists()


def test_what_the_current_verdict_rests_on_can_still_be_graded_anew(author, old):
    pruned(author)
    author.skill([STRICTER], body=NEW_BODY)
    ran = author.run()
    assert ran.requests == []
    assert ran.evaluation["score"] == {"with_skill": 0.5, "without_skill": 0.5}


def test_grades_tables_and_a_return_to_the_old_version_survive(author, old):
    tables = [f"select * from {table} order by all" for table in ("grades", "tool_calls", "trials")]
    before = [author.sql(query) for query in tables]
    pruned(author)
    (author.root / ".skill-evals/benchmark.duckdb").unlink()
    assert [author.sql(query) for query in tables] == before

    [trial] = old.trials("ada")
    shown = author.cli("show", trial["id"]).stdout
    assert "pruned" in shown and "Ahoy" in shown
    for gone in (["--raw"], ["--file", "own.txt"]):
        assert "was pruned" in author.cli("show", trial["id"], *gone).stderr

    author.skill()
    back = author.run()
    assert (back.requests, back.evaluation) == ([], old.evaluation)


def test_plan_says_when_pruning_is_why_a_trial_runs_again(author, old):
    pruned(author)
    author.skill([STRICTER])
    assert author.reasons() == {PRUNED}
    ran = author.run()
    assert (len(ran.launches), ran.evaluation["score"]["with_skill"]) == (1, 1)


def test_after_an_upgrade_a_pruned_trial_is_shown_and_rerun_only_for_a_grade(
    author, old, monkeypatch
):
    pruned(author)
    author.skill()
    monkeypatch.setattr(tracing, "source_digest", lambda *roots, without: "a new parser")
    assert "Ahoy" in author.cli("show", old.trials("ada")[0]["id"]).stdout
    assert author.reasons() == set()
    monkeypatch.setattr(stored, "source_digest", lambda *roots, without: "new checks")
    assert author.reasons() == {PRUNED}
    assert author.run().evaluation["score"] == old.evaluation["score"]


def test_a_baseline_and_the_cases_left_out_of_the_last_run_are_still_needed(author):
    author.configure(targets=["api"], runs=1, gate={"earns_place": False})
    author.skill([TASK, {**TASK, "name": "bob", "prompt": "Greet Bob"}])
    author.run()
    author.skill(body=f"{BODY} Be brief.")
    author.run("--baseline", "previous")
    author.run("--case", "ada")
    assert pruned(author) == {"trials": 0, "files": 0, "size": 0, "needed": 6, "dry_run": False}


def test_a_trial_with_a_marked_grade_is_kept_whole(author, old):
    mark = Mark(old.trials("ada")[0]["id"], "check", True, False, datetime.now(UTC))
    save_feedback(Store(author.root / ".skill-evals"), Feedback(marks=(mark,)))
    assert pruned(author)["files"] == 0


def test_an_output_that_is_also_a_file_of_an_old_version_is_kept(author):
    author.configure(targets=["api"], runs=1, gate={"earns_place": False})
    author.model.script = writer
    author.write(author.skill([TASK]) / "assets/word.txt", "good")
    author.run()
    (author.root / "skills/greeter/assets/word.txt").unlink()
    author.skill(body=NEW_BODY)
    author.run()
    assert pruned(author)["files"] == 1
    ran = author.run("--baseline", "previous", "--fresh")
    assert ran.evaluation["baseline"]["cases"][0]["before"] == 1


def test_prune_waits_for_a_run_that_counts_on_a_blob_of_an_old_trial(author, old):
    store = Store(author.root / ".skill-evals")
    waiting = threading.Event()
    pruning = threading.Thread(target=prune, args=(store, datetime.now(UTC), waiting.set))

    def prune_meanwhile(request):
        if request.step == 4:
            pruning.start()
            waiting.wait(30)
        return writer(request)

    author.model.script = prune_meanwhile
    author.skill(body=f"{BODY} Be brief.")
    [trial] = author.run().trials("ada")
    pruning.join()
    assert waiting.is_set()
    assert author.cli("show", trial["id"], "--file", "own.txt").stdout == "good"
