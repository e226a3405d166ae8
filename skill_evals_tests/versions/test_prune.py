"""`skill-evals prune`."""

import json
import threading
from datetime import UTC, datetime

import pytest

from skill_evals.pipeline.feedback import Feedback, Mark, save_feedback
from skill_evals.pipeline.pruning import prune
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
def old(quick):
    """The first version's run, after a second version has taken its place."""
    quick.model.script = writer
    quick.skill([TASK])
    first = quick.run()
    quick.skill(body=NEW_BODY)
    quick.run()
    return first


def test_a_dry_run_and_young_trials_lose_nothing(quick, old):
    before = files(quick)
    assert "nothing to prune" in quick.cli("prune").stdout
    foreseen = pruned(quick, "--dry-run")
    assert files(quick) == before
    assert pruned(quick) == foreseen | {"dry_run": False}
    gone = before.keys() - files(quick).keys()
    assert (foreseen["trials"], foreseen["needed"], len(gone)) == (1, 2, 2)
    assert sum(len(before[path]) for path in gone) == foreseen["size"]
    assert pruned(quick)["files"] == 0


def test_prune_without_a_store_makes_none(quick):
    assert "nothing to prune" in quick.cli("prune").stdout
    assert not (quick.root / ".skill-evals").exists()


def test_what_the_current_verdict_rests_on_can_still_be_graded_anew(quick, old):
    pruned(quick)
    quick.skill([STRICTER], body=NEW_BODY)
    ran = quick.run()
    assert ran.requests == []
    assert ran.evaluation["score"] == {"with_skill": 0.5, "without_skill": 0.5}


def test_grades_tables_and_a_return_to_the_old_version_survive(quick, old):
    tables = [f"select * from {table} order by all" for table in ("grades", "tool_calls", "trials")]
    before = [quick.sql(query) for query in tables]
    pruned(quick)
    (quick.root / ".skill-evals/benchmark.duckdb").unlink()
    assert [quick.sql(query) for query in tables] == before

    [trial] = old.trials("ada")
    shown = quick.cli("show", trial["id"]).stdout
    assert "pruned" in shown and "Ahoy" in shown
    for gone in (["--raw"], ["--file", "own.txt"]):
        assert "was pruned" in quick.cli("show", trial["id"], *gone).stderr

    quick.skill()
    back = quick.run()
    assert (back.requests, back.evaluation) == ([], old.evaluation)


def test_plan_says_when_pruning_is_why_a_trial_runs_again(quick, old):
    pruned(quick)
    quick.skill([STRICTER])
    assert quick.reasons() == {PRUNED}
    ran = quick.run()
    assert (len(ran.launches), ran.evaluation["score"]["with_skill"]) == (1, 1)


def test_after_an_upgrade_a_pruned_trial_is_shown_and_rerun_only_for_a_grade(
    quick, old, monkeypatch
):
    pruned(quick)
    quick.skill()
    monkeypatch.setattr(tracing, "source_digest", lambda *modules: "a new parser")
    assert "Ahoy" in quick.cli("show", old.trials("ada")[0]["id"]).stdout
    assert quick.reasons() == set()
    monkeypatch.setattr(stored, "source_digest", lambda *modules: "new checks")
    assert quick.reasons() == {PRUNED}
    assert quick.run().evaluation["score"] == old.evaluation["score"]


def test_a_baseline_and_the_cases_left_out_of_the_last_run_are_still_needed(quick):
    quick.skill([TASK, {**TASK, "name": "bob", "prompt": "Greet Bob"}])
    quick.run()
    quick.skill(body=f"{BODY} Be brief.")
    quick.run("--baseline", "previous")
    quick.run("--case", "ada")
    assert pruned(quick) == {"trials": 0, "files": 0, "size": 0, "needed": 6, "dry_run": False}


def test_a_trial_with_a_marked_grade_is_kept_whole(quick, old):
    mark = Mark(old.trials("ada")[0]["id"], "check", True, False, datetime.now(UTC))
    save_feedback(Store(quick.root / ".skill-evals"), Feedback(marks=(mark,)))
    assert pruned(quick)["files"] == 0


def test_an_output_that_is_also_a_file_of_an_old_version_is_kept(quick):
    quick.model.script = writer
    quick.write(quick.skill([TASK]) / "assets/word.txt", "good")
    quick.run()
    (quick.root / "skills/greeter/assets/word.txt").unlink()
    quick.skill(body=NEW_BODY)
    quick.run()
    assert pruned(quick)["files"] == 1
    ran = quick.run("--baseline", "previous", "--fresh")
    assert ran.evaluation["baseline"]["cases"][0]["before"] == 1


def test_prune_waits_for_a_run_that_counts_on_a_blob_of_an_old_trial(quick, old):
    store = Store(quick.root / ".skill-evals")
    waiting = threading.Event()
    pruning = threading.Thread(target=prune, args=(store, datetime.now(UTC), waiting.set))

    def prune_meanwhile(request):
        if request.step == 4:
            pruning.start()
            waiting.wait(30)
        return writer(request)

    quick.model.script = prune_meanwhile
    quick.skill(body=f"{BODY} Be brief.")
    [trial] = quick.run().trials("ada")
    pruning.join()
    assert waiting.is_set()
    assert quick.cli("show", trial["id"], "--file", "own.txt").stdout == "good"
