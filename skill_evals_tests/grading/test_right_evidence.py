"""What the judge is shown of a trial, and what it can ask for."""

import json

import pytest

from skill_evals.grading.base import Evidence
from skill_evals.grading.changes import diff, fold
from skill_evals.grading.checks.judged import Judge
from skill_evals.grading.exhibit import Exhibit
from skill_evals.grading.viewing import CHROMIUM, Viewer, ViewingError, installed_renderers
from skill_evals.harnesses.questions import is_strict
from skill_evals.runner.bench import Bench
from skill_evals.settings import open_project
from skill_evals.store.trees import changes
from skill_evals.traces.trace import FileChange
from skill_evals.trials.reader import Reading
from skill_evals_tests.grading.finished_trials import SKILL, Link, Trial, codex_load, shell, tool
from skill_evals_tests.grading.made_documents import MAKERS, docx, pdf
from skill_evals_tests.scripted import LoadSkill, Reply, Say, Shell

MARK = "MARK-7"
LONG = "".join(f"line {n}\n" if n != 60_000 else f"the total is {MARK}\n" for n in range(120_000))
PACKAGES = {f"node_modules/p{n}/package.json": "{}" for n in range(70)}


def reading(file="", search=""):
    """A judge that passes what it sees, asks where it may, and gives up where it may."""

    def script(request):
        is_seen, fields = MARK in request.prompt, request.schema["properties"]
        answer = {"evidence": "read", "passed": is_seen}
        if "need_file" in fields:
            answer |= {"need_file": file * (not is_seen), "need_search": search * (not is_seen)}
        if "cannot_tell" in fields:
            answer["cannot_tell"] = not is_seen
        return Reply(answer)

    return script


@pytest.fixture
def evidence(author):
    def made(*steps, before=None, after=None, installed=None, answer="Done."):
        trial = Trial(author.root, *steps, answer=answer)
        trees = [trial._tree(files or {}) for files in (before, after, installed)]
        found = Evidence(trial.store, SKILL, trial.trace, None, *trees[:2], None)
        changed = changes(found.before, found.after).items()
        listed = tuple(FileChange(*one) for one in changed if not one[0].startswith(".git/"))
        trace = Trial(author.root, *steps, answer=answer, files_changed=listed).trace
        given = {"installed": trees[2], "given_viewer": trial.viewer}
        return Evidence(trial.store, SKILL, trace, None, *trees[:2], None, **given)

    return made


@pytest.fixture
def judged(author, evidence):
    """The finding on such a trial, and the questions that it took."""

    def grade(*steps, file="", search="", **trial):
        author.model.script, seen = reading(file, search), len(author.model.requests)
        shown = evidence(*steps, **trial)
        with Bench(open_project(author.root).overridden(judge="api")) as bench:
            bench.store.create()
            check = Judge("The total is given")
            finding = bench.judge().grade(check, shown, ["Add up"], shown.installed, blind=True)
        return finding, [request.prompt for request in author.model.requests[seen:]]

    return grade


def working(author, command, answer, judge):
    def script(request):
        load = [LoadSkill("greeter")] * request.offers("greeter")
        return (
            judge(request) if request.schema else [*load, Shell(command), Say(answer)][request.step]
        )

    author.model.script = script
    author.skill([{"name": "sum", "prompt": "Add up", "checks": [{"judge": "It has the total"}]}])


def test_a_whole_record_is_asked_about_as_it_always_was(judged):
    after = {"a.py": "x", "out/b.txt": "y", "__pycache__/a.pyc": b"\0"}
    written = tool("Write", "write", content="z" * 7000)
    _, [question] = judged(written, after=after, answer="Log to /tmp/app.log, if you like.")
    assert question.endswith(
        '</steps>\n<file path="a.py" added>\nx\n</file>\n'
        '<file path="__pycache__/a.pyc" added>\n[binary, 1 bytes, not shown]\n</file>\n'
        '<file path="out/b.txt" added>\ny\n</file>\n'
        "<answer>\nLog to /tmp/app.log, if you like.\n</answer>\n</record>\n\n"
        + Judge("The total is given").question()
    )


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("node_modules", PACKAGES),
        (".venv", {f".venv/bin/tool{n}": "" for n in range(70)}),
        ("env", {"env/pyvenv.cfg": "", **{f"env/bin/tool{n}": "" for n in range(69)}}),
    ],
)
def test_dependencies_are_one_line_and_the_component_beside_them_is_shown(judged, folder, files):
    finding, [question] = judged(after=files | {"src/components/ui/Widget.vue": MARK})
    assert finding.passed and len(question) < 1000
    assert f"{folder}/ (dependencies): 70 files added" in question


def test_the_agents_own_files_get_their_room_before_a_build_folder(judged):
    page = "p" * 50_000 + MARK + "q" * 50_000
    bundles = {f"dist/{n}.js": "x" * 50_000 for n in range(30)}
    finding, [question] = judged(after=bundles | {"src/deep/page.js": page})
    assert finding.passed and len(question) < 125_000
    assert question.index("src/deep/page.js") < question.index("dist/0.js")
    assert "dist/ (build output): 20 files added" in question


def test_an_edit_to_a_dependency_is_listed_and_a_script_called_build_is_the_agents():
    edit, script = FileChange("node_modules/a/i.js", "modified"), FileChange("build", "added")
    files, [folder] = fold([edit, script, *(FileChange(path, "added") for path in PACKAGES)])
    assert (files, len(folder.changes)) == ([script, edit], 70)


def test_an_edit_in_the_middle_of_a_long_file_is_shown_as_a_diff(judged):
    before = LONG.replace(MARK, "unknown")
    finding, [question] = judged(before={"sums.txt": before}, after={"sums.txt": LONG})
    assert finding.passed and len(question) < 1200
    assert "@@ -59998,7 +59998,7 @@\n line 59997" in question
    assert f"-the total is unknown\n+the total is {MARK}\n line 60001" in question


def test_a_short_edited_file_is_shown_whole_too_with_what_it_lost(judged):
    _, [question] = judged(before={"a.ini": "# keep\nport = 1\n"}, after={"a.ini": "port = 2\n"})
    assert "modified>\nport = 2\n" in question and "-# keep\n-port = 1\n+port = 2" in question
    assert "need_file" not in question


def test_a_longer_edited_file_is_shown_whole_where_there_is_room(judged):
    text = LONG[:50_000]
    _, [question] = judged(before={"a.txt": text}, after={"a.txt": f"{text}\nend"})
    assert text in question and "\n+end" in question and "need_file" not in question


def test_a_diff_of_any_length_has_every_new_line():
    assert diff("a\nb\n", "a\r\nb\r\n") == "[only the line endings changed]"
    edited = LONG.replace("line 5\n", "first\n").replace("line 119990\n", "")
    assert diff(LONG, edited).split("\n")[1:] == ["-6: line 5", "-119991: line 119990", "+6: first"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_shows_its_true_ends(judged, encoding):
    _, [question] = judged(after={"sums.txt": LONG.encode(encoding)})
    assert "added>\nline 0\n" in question and "line 119999\n\n</file>" in question


@pytest.mark.parametrize("search", ["TOTAL IS", "where the total stands"])
def test_the_judge_can_search_the_part_that_was_left_out(judged, search):
    finding, [first, second] = judged(after={"sums.txt": LONG}, search=search)
    assert finding.passed and MARK not in first
    assert f"[sums.txt, around line 60001]\nline 59998\nline 59999\nthe total is {MARK}" in second


def test_the_judge_can_search_the_output_of_a_step(judged):
    finding, questions = judged(shell("python add.py", output=LONG), search="total")
    assert finding.passed and len(questions) == 2


@pytest.mark.parametrize("file", ["data/Totals.txt", "/workspace/data/Totals.txt", "totals.txt"])
def test_the_judge_can_ask_for_a_file(judged, file):
    given = {"data/Totals.txt": MARK}
    finding, questions = judged(before=given, after=given | PACKAGES, file=file)
    assert finding.passed and len(questions) == 2


def test_a_file_that_is_asked_for_goes_on_where_the_record_stopped(judged):
    text = "a" * 100_000 + MARK + "b" * 40_000
    assert judged(after={"sums.txt": text}, file="sums.txt")[0].passed


@pytest.mark.parametrize("file", ["SKILL.md", "page", "AGENTS.md", ".git/HEAD", "../etc/passwd"])
def test_what_the_judge_asks_for_is_the_same_in_both_arms(judged, file):
    page, place = f"Say {MARK}.\nGive the total.", f".agents/skills/{SKILL}/SKILL.md"
    installed = {f"workspace/{place}": page, "workspace/AGENTS.md": page}
    work = {"sums.bin": b"\0", "page": Link(place)}
    given = {"AGENTS.md": page, ".git/HEAD": page}
    asks = {"file": file, "search": "total"}

    _, questions = judged(
        codex_load(output=page), before=given, after=work | given, installed=installed, **asks
    )

    assert len(questions) == 2 and MARK not in questions[1]
    assert judged(after=work, **asks)[1] == []  # the control's questions were answered already


def test_what_the_judge_still_cannot_see_is_named(judged):
    finding, _ = judged(after={"sums.txt": LONG, "sums.bin": b"\0"}, file="sums.bin")
    assert (finding.passed, finding.refused) == (None, True)
    assert finding.evidence == (
        "the judge cannot tell without the content of sums.bin, which is not text, "
        "the middle of sums.txt"
    )


@pytest.mark.parametrize(
    ("after", "asks"),
    [
        ({}, {"file": "sums.txt"}),
        ({"other.txt": LONG}, {"file": "sums.txt"}),
        (PACKAGES, {"search": "total"}),
        ({"sums.txt": "a" * 130_000}, {"file": "sums.txt"}),
    ],
)
def test_work_that_was_not_done_fails_even_with_a_judge_that_likes_to_give_up(judged, after, asks):
    assert judged(after=after, **asks)[0].passed is False


@pytest.mark.parametrize(("file", "passed"), [("final sums.md", False), ("rest of a.log", None)])
def test_a_name_with_a_space_was_not_made_unless_it_means_a_file_that_was(judged, file, passed):
    assert judged(after={"a.log": LONG}, file=file)[0].passed is passed


def test_a_file_that_an_earlier_release_left_in_tmp_has_no_result(judged):
    made = shell("python audit.py > /tmp/audit.md")
    finding, _ = judged(made, answer="It is in /tmp/audit.md.", file="/tmp/audit.md")
    assert finding.passed is None and "/tmp/audit.md (/tmp was not kept" in finding.evidence


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("kind", MAKERS)
def test_a_judge_that_cannot_see_is_given_a_documents_text(evidence, kind):
    shown = evidence(after={f"sums.{kind}": MAKERS[kind](MARK)})
    record = str(Exhibit(shown, ["Add up"], 4000, blind=True, most_images=0))
    assert MARK in record and "[its text, not how it looks]" in record


@pytest.mark.needs("bwrap")
def test_an_edited_document_is_shown_as_a_diff_of_its_text(evidence):
    shown = evidence(before={"memo.docx": docx("DRAFT")}, after={"memo.docx": docx("Final")})
    assert "-DRAFT\n+Final" in str(Exhibit(shown, ["Edit"], 4000, blind=True, most_images=0))


@pytest.mark.needs("bwrap")
def test_files_share_the_images_and_the_judge_can_ask_for_further_pages(judged, author):
    after = {"a.pdf": pdf(*"abcdefg"), "b.pdf": pdf(*"hijklm")}
    finding, [first, second] = judged(after=after, file="b.pdf")
    assert "[pages 1 to 4 of 7, attached as images 1 to 4]" in first
    assert "[pages 1 to 4 of 6, attached as images 5 to 8]" in first
    assert "[pages 5 to 6 of 6, attached as images 9 to 10]" in second
    sent = author.model.requests[-1].body["messages"][0]["content"]
    assert [block["type"] for block in sent].count("image") == 10 and finding.passed is False


@pytest.mark.needs("bwrap")
def test_a_page_is_shown_as_its_source_and_its_picture(evidence):
    shown = evidence(after={"index.html": "<h1>Sums</h1>"})
    if CHROMIUM not in installed_renderers(shown.store):
        pytest.skip("Chromium is not installed")
    record = Exhibit(shown, ["Add up"], 4000, blind=True, most_images=8)
    assert "[page 1 of 1, attached as image 1; " in str(record) and "<h1>Sums</h1>" in str(record)
    assert len(record.images) == 1 and not record.left_out


@pytest.mark.needs("bwrap", "chromium")
def test_the_judge_is_told_of_a_page_that_never_loads(judged, monkeypatch):
    hung = Reading(failure="it takes over 60 s", at_limit=True)
    monkeypatch.setattr(Viewer, "_run", lambda _, job: (hung if job.path else Reading(), []))
    shown = judged(after={"index.html": "<script>while (true);</script>"})[1]
    assert "[not rendered: it takes over 60 s]" in shown[0]


def test_a_document_that_this_machine_could_not_open_is_tried_again(judged, monkeypatch):
    def fail(*_):
        raise ViewingError("the reader was killed")

    monkeypatch.setattr(Viewer, "_run", fail)
    finding, questions = judged(after={"sums.pdf": pdf(MARK)})
    assert (finding.passed, finding.refused, finding.fault) == (None, False, "environment")
    assert questions == []


def test_two_records_share_one_question_and_one_look(author, evidence):
    author.model.script = reading(search="total")
    pair = evidence(after={"sums.txt": LONG}), evidence(after={"sums.txt": "none"})
    with Bench(open_project(author.root).overridden(judge="api")) as bench:
        bench.store.create()
        assert bench.judge().compare(Judge("A is better"), *pair, ["Add up"]).passed
    first, second = author.model.requests
    assert first.prompt.startswith("Record A:\n<record>") and len(first.prompt) < 62_000
    assert 'Record B:\n<record>\n0 places have "total".' in second.prompt
    assert is_strict(first.schema) and is_strict(second.schema)


@pytest.mark.needs("bwrap")
def test_cannot_tell_is_stored_and_counted_both_ways(author):
    working(author, "seq 200000 > sums.txt", "Done.", reading(search="sum"))
    checks = [{"judge": "It has the total"}]
    author.skill([{"name": n, "prompt": f"Add up {n}", "checks": checks} for n in ("sum", "more")])

    first, again = (author.run("--runs", 3) for _ in range(2))

    [grade] = author.show(first.trials("sum")[0])["grades"]
    assert grade["evidence"] == "the judge cannot tell without the middle of sums.txt"
    assert (grade["passed"], first.evaluation["verdict"]) == (None, "incomplete")
    assert len(first.questions) == 4 and again.requests == []
    assert "in sum, more" in json.dumps(again.evaluation["gate"])
