"""What users paid for under an earlier release is still theirs. Never rewrite a kept store."""

import csv
import json
import pkgutil
import shutil
from pathlib import Path

import pytest

from skill_evals.planning.plan import Plan
from skill_evals.records import encode
from skill_evals.store.layout import RECORDS, type_of
from skill_evals.store.store import Store
from skill_evals_tests.author import JUDGED
from skill_evals_tests.reports.html.test_report import trials
from skill_evals_tests.store.kept_stores.stories import (
    PLAN_REAL_HARNESSES,
    STORIES,
    by_the_book,
    in_a_world,
    script,
)
from skill_evals_tests.store.kept_stores.writing import KEPT, variables

first_release = pytest.mark.parametrize("kept", ["0.1.0"], indirect=True)


@pytest.fixture(params=STORIES)
def kept(request, author, monkeypatch):
    """The release's folder. Its project is now the author's, with a copy of its store."""
    folder = KEPT / request.param
    for path, text in json.loads((folder / "project.json").read_text()).items():
        author.write(path, text)
    shutil.copytree(folder / "store", author.root / ".skill-evals/store")
    author.model.script = script
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables(author.model).items():
        monkeypatch.setenv(name, value)
    return folder


def cut_to(now, then):
    """`now` without the keys that have been added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: cut_to(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(cut_to, now, then))
    return pytest.approx(now) if isinstance(now, float) else now


def resolved(listed):
    one, _, other = listed.partition(" | ")
    if other:
        return resolved(one) | resolved(other)
    if listed.startswith("list["):
        return list[resolved(listed[5:-1])]
    if listed.startswith("dict[str, "):
        return dict[str, resolved(listed[10:-1])]
    return pkgutil.resolve_name(f"skill_evals.{listed}" if ":" in listed else f"builtins:{listed}")


def test_the_layout_names_types_that_exist():
    assert all(map(resolved, RECORDS.values()))


def test_every_record_is_read_with_nothing_lost(author, kept):
    store = Store(author.root / ".skill-evals")
    records = list((kept / "store").rglob("*.json"))
    blobs = list((kept / "store").glob("blobs/*/*"))

    for path in records:
        name = path.relative_to(kept / "store").with_suffix("")
        shape = resolved(type_of(str(name)))
        assert encode(store.get(str(name), shape)) == path.read_bytes(), name
    assert all(store.has_blob(blob.name) for blob in blobs)
    assert min(len(records), len(blobs)) > 40


def test_commands_print_what_that_release_printed_and_pay_for_nothing(author, kept):
    for asked in json.loads((kept / "printed.json").read_text()):
        printed = json.loads(author.cli(*asked["command"]).stdout)
        assert cut_to(printed, asked["printed"]) == asked["printed"], asked["command"]
    assert not author.model.requests


@first_release
def test_the_report_and_exports_hold_its_results(author, kept):
    def written(*arguments):
        return Path(author.cli(*arguments).stdout.strip())

    page = written("report", "--target", "api").read_text()
    workspace = written("export", "--target", "api")
    with (written("export", "--format", "csv") / "verdicts.csv").open(encoding="utf-8-sig") as file:
        verdicts = [row["verdict"] for row in csv.DictReader(file) if "api" in row["target"]]

    assert all(text in page for text in ("helps", "+100", "too salty"))
    assert len(trials(page)) == 12
    cards = list(workspace.glob("eval-card/with_skill/*/outputs/card.txt"))
    assert {card.read_text() for card in cards} == {"For Ada\n"}
    assert verdicts[:3] == ["incomplete", "inconclusive", "helps"]


@first_release
@pytest.mark.parametrize("derived", [(), ("traces", "grades")], ids=["as kept", "graded again"])
def test_a_rerun_starts_no_agent_and_asks_the_judge_nothing(author, kept, derived):
    for folder in derived:
        shutil.rmtree(author.root / ".skill-evals/store" / folder)

    ran = author.run()

    assert ran.requests == []
    assert ran.json["trials"] == {"ran": 0, "reused": 12, "errors": 0}
    assert (ran.evaluation["verdict"], ran.exit_code) == ("helps", 0)
    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}


@first_release
def test_an_edit_pays_only_for_the_tasks_with_the_skill(author, kept):
    author.skill(body="Begin with the word Ahoy.")

    ran = author.run("--baseline", "previous")

    assert (len(ran.launches), ran.exit_code) == (4, 4)  # two repeats of two tasks rule out no loss


@first_release
@pytest.mark.parametrize("target", ["claude:sonnet", "codex"])
def test_real_harnesses_have_the_same_keys(author, kept, target):
    def plans():
        found = (store.get(name, Plan) for name in store.names("plans"))
        return [plan for plan in found if plan.target == target]

    store = Store(author.root / ".skill-evals")
    [then] = plans()
    shutil.rmtree(store.root / "plans")

    author.cli(*PLAN_REAL_HARNESSES)

    [now] = plans()
    if now.harness_version != then.harness_version:
        pytest.skip(f"the store was written with version {then.harness_version}")
    assert [trial.key for trial in now.trials()] == [trial.key for trial in then.trials()]
    assert now.judge_identity == then.judge_identity


@pytest.mark.parametrize("kept", ["0.2.0"], indirect=True)
def test_the_report_shows_its_experiments(author, kept):
    page = Path(author.cli("report").stdout.strip()).read_text()

    assert all(text in page for text in ("Be salty", "Lore", "hint"))


def test_plan_prices_only_the_questions_that_have_no_stored_answer(author):
    def planned():
        plan = json.loads(author.cli("plan", "--json").stdout)
        return plan["judge_calls"], plan["cost"] > 0

    author.skill([JUDGED])
    author.run()
    for derived in ("traces", "grades", "settled"):  # as an upgrade leaves them behind
        shutil.rmtree(author.root / ".skill-evals/store" / derived)
    assert planned() == (0, False)

    author.skill([{**JUDGED, "expectations": [*JUDGED["expectations"], "It is short"]}])
    assert planned() == (2, True)
    assert len(author.run().questions) == 2


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("kept", ["0.3.0"], indirect=True)
def test_a_rerun_still_knows_its_faults_and_pays_for_nothing(author, kept):
    ran = author.run()

    assert ran.requests == []
    assert ran.evaluation["missing"] == [{"kind": "program", "name": "no-such-program"}]
    assert ran.trials("poison")[0]["outcome"] == "refused"
    assert len(ran.evaluation["samples"]) == 2


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("kept", ["0.4.0"], indirect=True)
def test_a_rerun_in_a_world_starts_no_agent_and_keeps_its_win_rate(author, kept):
    author.model.script = in_a_world

    ran = author.run()

    # Its spreadsheet is drawn only where LibreOffice is, which makes another question for a pair.
    assert all("better" in request.schema["properties"] for request in ran.requests)
    assert ran.json["trials"] == {"ran": 0, "reused": 4, "errors": 0}
    assert ran.evaluation["score"]["with_skill"] == 1
    assert ran.evaluation["preference"]["wins"] == 2


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("kept", ["0.5.0"], indirect=True)
def test_its_trials_still_know_what_they_opened(author, kept):
    author.model.script = by_the_book
    author.write("skills/greeter/references/ada.md", "She has retired.")

    ran = author.run("skills/greeter")

    assert [request.prompt for request in ran.launches] == ["Greet Ada"] * 2
