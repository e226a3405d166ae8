"""A document gets the same grade however it was written, and both arms get the same means."""

import base64
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from skill_evals.features.prune import prune
from skill_evals.grading import viewing
from skill_evals.runner.viewers import viewer_of
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.trials import reader
from skill_evals.trials.record import load_trial
from skill_evals_tests.grading.made_documents import MAKERS
from skill_evals_tests.scripted import LoadSkill, Reply, Say, Shell

pytestmark = pytest.mark.needs("bwrap")
MEMO = "Internal use only. DRAFT. The depot closes on Friday."
NOTICE = "It carries a notice"


def writes(author, scripted, inline, **case):
    """With the skill the agent runs its script, so that no step shows the words."""

    def script(request):
        if request.schema:
            passed = "Internal use only" in request.prompt
            return Reply({"evidence": "looked for the notice", "passed": passed})
        if request.offers("greeter"):
            run = Shell("bash $(find . ~ -name build.sh | head -n 1)")
            return [LoadSkill("greeter"), run, Say("Saved")][request.step]
        return [Shell(inline), Say("Saved")][request.step]

    author.model.script = script
    author.skill([{"name": "memo", "prompt": "Write the memo", "expectations": [NOTICE], **case}])
    author.write("skills/greeter/scripts/build.sh", scripted)


def grades(author, ran, arm):
    shown = author.show(ran.trials("memo", arm)[0])
    return {grade["text"]: grade["passed"] for grade in shown["grades"]}


def images(question):
    return [one for one in question.body["messages"][0]["content"] if one["type"] == "image"]


def saving(name, content):
    return f"echo {base64.b64encode(content).decode()} | base64 -d > {name}"


@pytest.fixture
def no_office(monkeypatch):
    monkeypatch.setattr(viewing, "_OFFICES", ())


@pytest.mark.parametrize("form", MAKERS)
def test_a_script_and_typing_get_the_same_grades(author, no_office, form):
    path, content = f"memo.{form}", MAKERS[form](MEMO)
    checks = [
        {"file_contains": {"path": path, "text": "depot closes"}},
        {"file_contains": {"path": path, "text": "DRAFT", "negate": True}},
    ]
    writes(author, saving(path, content), f"# {MEMO}\n{saving(path, content)}", checks=checks)

    ran = author.run()

    expected = {
        f'{path} contains "depot closes"': True,
        f'{path} does not contain "DRAFT"': False,
        NOTICE: True,
    }
    assert grades(author, ran, "with_skill") == grades(author, ran, "without_skill") == expected
    assert [len(images(question)) for question in ran.questions] == [form == "pdf"] * 2
    missing = [note for note in ran.evaluation["notes"] if "it is not installed" in note]
    assert len(missing) == (form != "pdf")


def test_a_second_machine_reads_nothing_again_and_asks_nothing_again(author, monkeypatch):
    writes(author, *[saving("memo.pdf", MAKERS["pdf"](MEMO))] * 2)
    first = author.run()
    for folder in ("grades", "settled"):
        shutil.rmtree(author.root / ".skill-evals/store" / folder)
    monkeypatch.setattr(reader, "SECONDS", 0)

    again = author.run()

    assert first.questions and not again.requests
    assert grades(author, again, "with_skill") == {NOTICE: True}


def test_both_arms_are_graded_again_when_a_renderer_comes_or_goes(author, monkeypatch):
    monkeypatch.setattr(viewing, "_BROWSERS", ("chromium",))
    if not viewing._program("Chromium"):
        pytest.skip("Chromium is not installed")
    writes(author, *[f"echo '{MEMO}' > memo.html"] * 2)
    with monkeypatch.context() as bare:
        bare.setattr(viewing, "_BROWSERS", ())
        without = author.run()
        assert author.cli("snapshot", "--no-summaries").exit_code == 0

    with_it = author.run()

    assert [len(images(one)) for one in (*without.questions, *with_it.questions)] == [0, 0, 1, 1]
    assert not with_it.launches
    assert "Chromium" in str(without.evaluation["notes"])
    assert "Chromium" not in str(with_it.evaluation.get("notes"))
    assert (
        "graded without Chromium, and this run with it" in author.cli("snapshot", "--check").output
    )


def test_a_renderer_that_does_not_start_is_left_out_of_both_arms(author, monkeypatch):
    monkeypatch.setattr(viewing, "_BROWSERS", ("false",))
    writes(author, *[f"echo '{MEMO}' > memo.html"] * 2)

    first, second = author.run(), author.run()

    assert (first.evaluation["verdict"], first.questions) == ("incomplete", [])
    assert (
        grades(author, second, "with_skill")
        == grades(author, second, "without_skill")
        == {NOTICE: True}
    )
    assert "it did not work" in str(second.evaluation["notes"])


@pytest.mark.parametrize("then", ["", "; tar czf memo.tgz memo.pdf; rm memo.pdf"])
def test_a_secret_that_only_reading_a_pdf_reveals_is_a_leak_and_is_not_kept(
    author, monkeypatch, then
):
    monkeypatch.setenv("API_KEY", key := "sk-live-4f9a8b7c6d5e4f3a")
    leaky, clean = (MAKERS["pdf"](f"Use {word}") for word in (key, "a key"))
    case = {"secrets": ["API_KEY"], "checks": [{"no_leaks": True}]}
    writes(author, saving("memo.pdf", leaky) + then, saving("memo.pdf", clean) + then, **case)

    ran = author.run()

    arms = ("with_skill", "without_skill")
    assert [grades(author, ran, arm)["no secret leaks"] for arm in arms] == [False, True]
    store = Store(author.root / ".skill-evals")
    after = get_tree(store, load_trial(store, ran.trials("memo")[0]["id"]).after)
    [memo] = (entry for path, entry in after.items() if path.startswith("memo."))
    assert "holds the secret API_KEY" in memo.left_out and not memo.blob
    assert ran.questions and not any(key in one.text for one in ran.questions)


def test_a_document_is_not_read_where_its_secrets_are_unknown(author, monkeypatch):
    monkeypatch.setenv("API_KEY", "sk-live-4f9a8b7c6d5e4f3a")
    writes(author, *[saving("memo.pdf", MAKERS["pdf"](MEMO))] * 2, secrets=["API_KEY"])

    ran = author.run()

    store = Store(author.root / ".skill-evals")
    shutil.rmtree(store.root / "views")
    trial = load_trial(store, ran.trials("memo")[0]["id"])
    memo = ("memo.pdf", get_tree(store, trial.after)["memo.pdf"])
    with monkeypatch.context() as elsewhere, pytest.raises(viewing.ViewingError, match="API_KEY"):
        elsewhere.delenv("API_KEY")
        viewer_of(store, trial).text(*memo)
    assert viewer_of(store, trial).text(*memo).plain == MEMO


def test_a_missing_renderer_is_named_for_a_document_under_tmp(author, no_office):
    save = Shell(saving("/tmp/memo.docx", MAKERS["docx"](MEMO)))
    writes(author, "", "")
    judge = author.model.script
    author.model.script = lambda r: judge(r) if r.schema else [save, Say("/tmp/memo.docx")][r.step]

    assert "LibreOffice Writer: it is not installed" in str(author.run().evaluation["notes"])


def test_pruning_a_document_drops_its_text_and_pictures(author):
    store = Store(author.root / ".skill-evals")
    for edition in ("first", "second"):
        memo = saving("memo.pdf", MAKERS["pdf"](edition))
        writes(author, memo, memo, prompt=f"Write the {edition} memo")
        author.run()

    prune(store, datetime.now(UTC) + timedelta(days=1), lambda: None)

    views = list(store.records("views", viewing.View))
    kept = [{store.has_blob(b) for b in (one.source, one.content, *one.pictures)} for one in views]
    assert sorted(map(tuple, kept)) == [(False,), (False,), (True,), (True,)]
