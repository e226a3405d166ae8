import json
import re
from base64 import b64encode

import msgspec
import pytest
from playwright.sync_api import expect

from skill_evals.features.review.feedback import Feedback, load_feedback, save_feedback
from skill_evals.reports.html import trials as trial_data
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals_tests.author import BODY, JUDGED, NEGATIVE, POSITIVE, TASK, Author
from skill_evals_tests.grading.made_documents import pdf
from skill_evals_tests.reports.html.conftest import LAPTOP, PHONE, Reader
from skill_evals_tests.runner.test_prefer import likes_ahoy, set_up
from skill_evals_tests.scripted import LoadSkill, Reply, Say, Shell, WriteFile, steps
from skill_evals_tests.verdicts.made_up import evaluate, having, marking, task, tasks, trigger

TAG = "<img class=planted src=x onerror=alert(1)>"
HOSTILE = f"\"'></title></textarea></script>{TAG}<script>alert(1)</script><!--{{{{7*7}}}}\u202e"
SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30" onload="alert(1)">'
    '<script>alert(1)</script><image href="planted.png"/></svg>'
)
WIDTH = "image => image.decode().then(() => image.naturalWidth)"
FREE_TEXT = {
    *("skill", "target", "version", "harness_version", "commit", "notes", "siblings", "model"),
    *("prompt", "known_issue", "text", "evidence", "judge", "error", "reason", "name", "case"),
    *("references", "leaks", "leaked", "damage", "unmatched"),
}


def poisoned(value, key=None):
    """With hostile text added to every field that holds someone's words."""
    if isinstance(value, dict):
        is_case = "prompt" in value
        return {k: poisoned(v, "case" if is_case and k == "id" else k) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [poisoned(item, key) for item in value]
    return HOSTILE + "W" * 90 + value if isinstance(value, str) and key in FREE_TEXT else value


def test_hostile_text_in_every_field_stays_text_and_fits_a_phone(reader, author):
    files = [WriteFile(name, SVG) for name in ("a.svg", "b.html", "c.png", f"{TAG}.txt")]
    acts = steps(LoadSkill("greeter"), *files, Say(HOSTILE))

    def script(request):
        if not request.schema:
            return acts(request) if request.offers("greeter") else Say(HOSTILE)
        known = {"passed": False, "fault": "agent"}
        return Reply({name: known.get(name, HOSTILE) for name in request.schema["properties"]})

    author.model.script = script
    author.skill([{"name": TAG, "prompt": HOSTILE, "expectations": [HOSTILE]}], body=HOSTILE)
    author.write(f"skills/greeter/references/{TAG}.md", HOSTILE)
    [trial] = author.run().trials(TAG)
    save_feedback(reader.store, Feedback({trial["id"]: HOSTILE}))
    odd = having(task("a", "f f E", "p p p"), leaks=[("K",)] * 3, damage=[("d",)] * 3)
    cases = odd, task("b", "f", "f", known_issue="k"), trigger("c", True, "sd")
    made_up = evaluate(*cases, commit="c", notes=("n",), siblings=("paging",))
    history.record(
        reader.store, msgspec.convert(poisoned(msgspec.to_builtins(made_up)), Evaluation)
    )
    author.cli("report", "skills/greeter", "--diagnose")
    reader.page.set_viewport_size({"width": 360, "height": 740})

    page = reader.open("skills")

    seen = [page.locator("main").text_content()]
    for link in page.locator(".grid .cell:nth-child(2) a, .triggers .cell a").all():
        reader.click(link)
        seen.append(page.locator("#viewer").text_content())
        assert page.locator(".planted, dialog :is(svg, script, iframe)").count() == 0
        assert not reader.scrolls_sideways()
        page.keyboard.press("Escape")
        assert not reader.scrolls_sideways()
    assert len(seen) == 5
    assert all(TAG in text and "\u202e" not in text for text in seen)
    ours, _ = reader.click(page.locator(".diagnoses a", has_text=TAG).last)
    for place in (".opinion", ".grade", ".step.assistant", ".file", "blockquote"):
        assert any(TAG in text for text in ours.locator(place).all_text_contents()), place
    ours.get_by_text("Not a readable image.").wait_for()
    page_file = ours.locator(".file", has_text="b.html")
    assert page_file.locator("img").count() or "not rendered" in page_file.inner_text().lower()
    assert ours.get_by_alt_text("a.svg").evaluate(WIDTH) == 40


def test_a_cell_opens_both_arms_side_by_side_by_keyboard_alone(reader, author):
    author.skill([TASK, POSITIVE, NEGATIVE])
    author.run("--runs", 2)
    page = reader.open()
    cell = page.get_by_role("link", name='the answer contains "Ahoy", without the skill: 2 failed')
    for _ in range(8):
        page.keyboard.press("Tab")
        if cell.evaluate("link => link === document.activeElement"):
            break

    page.keyboard.press("Enter")

    page.locator("dialog[open]").wait_for()
    ours, theirs = page.locator(".trial").all()
    assert ours.bounding_box()["y"] == theirs.bounding_box()["y"]
    assert ours.locator(".step > b").all_inner_texts()[-2:] == ["Loaded the skill greeter", "Agent"]
    assert "✓ passed" in ours.inner_text()
    assert '"Ahoy" is not in the answer' in theirs.locator(".chosen").inner_text()
    page.keyboard.press("ArrowRight")
    page.locator("[aria-current]", has_text="Repeat 2").wait_for()
    page.keyboard.press("Escape")
    page.locator("#viewer").wait_for(state="hidden")
    assert cell.evaluate("link => link === document.activeElement")
    reader.click(cell)
    page.go_back()
    page.locator("#viewer").wait_for(state="hidden")

    page.set_viewport_size({"width": 360, "height": 500})
    _, theirs = reader.click(cell)
    assert 0 < theirs.locator(".chosen").bounding_box()["y"] < 500

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_notes_and_marks_survive_a_reload_an_edit_and_reach_the_store(reader, author):
    author.skill([JUDGED])
    [trial] = author.run().trials("grace")
    page = reader.open()
    ours, theirs = reader.click(page.locator(".cell a").first)
    ours.locator("textarea").fill(HOSTILE)
    ours.get_by_role("button", name="wrong").click()
    theirs.get_by_role("button", name="right").dblclick()

    page.reload()

    assert ours.locator("textarea").input_value() == HOSTILE
    assert page.get_by_role("button", pressed=True).all_inner_texts() == ["wrong"]

    author.skill(body=f"{BODY} Always.")
    author.run()
    reader.open()
    result = author.cli("feedback", "import", reader.saved())
    assert result.exit_code == 0
    kept = load_feedback(reader.store)
    assert kept.notes == {trial["id"]: HOSTILE}
    assert [(m.trial, m.passed, m.truth) for m in kept.marks] == [(trial["id"], True, False)]

    author.skill()
    author.run()
    page.evaluate("localStorage.clear()")
    ours, _ = reader.click(reader.open().locator(".cell a").first)
    assert TAG in ours.locator("blockquote").inner_text()
    assert "1 other reviewer: wrong" in ours.inner_text()


def test_a_browser_that_keeps_nothing_says_so_and_still_saves(reader):
    history.record(reader.store, evaluate(task("a", "p", "f")))
    reader.page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page = reader.open()
    ours, _ = reader.click(page.locator(".cell a").first)

    ours.locator("textarea").fill("too formal")

    assert "cannot keep your 1 note" in page.locator("dialog .saved").inner_text()
    [review] = json.loads(reader.saved().read_text())["reviews"]
    assert (review["run_id"], review["feedback"]) == ("eval-a-with_skill-run-0", "too formal")


def record(reader, *cases, **fields):
    history.record(reader.store, evaluate(*cases, **fields))


def test_an_edited_skill_is_stale_and_one_that_never_ran_is_listed(reader, author):
    author.skill([TASK])
    author.run("--runs", 6)
    assert "✓ Gate passed" in reader.open().inner_text("main")
    author.skill(body="Say nothing special.")
    author.skill([TASK], name="waver")
    author.skill(name="bare")

    page = reader.open()

    for _ in reader.widths():
        edited, unrun, bare = page.locator(".overview tbody tr").all_inner_texts()
        assert "greeter" in edited and "Stale" in edited
        assert "waver" in unrun and "not run" in unrun
        assert "bare" in bare and "no evals" in bare
        assert "skill-evals run skills/greeter" in page.inner_text(".stale")
        assert "Gate passed" not in page.inner_text("main")
        assert "passed in 0 of 1" in page.inner_text(".top")


def test_the_history_is_that_of_the_terminal(reader, author):
    whole = task("a", "p p p", "f f f"), task("b", "p f f", "f f f")
    for version, commit in (("v1", "c0ffee11"), ("v2", "c0ffee22")):
        record(reader, *whole, version=version, commit=commit)
        record(reader, whole[0], version=version, commit=commit, partial=True)
        record(reader, task("a", "p p p M", "f f f M"), whole[1], version=version, commit=commit)
    printed = [line.split() for line in author.cli("history").stdout.splitlines()[2:-2]]

    page = reader.open()

    for _ in reader.widths():
        page.locator(".history").scroll_into_view_if_needed()
        rows = [
            row.replace(",", "").split()
            for row in page.locator(".history tbody tr").all_inner_texts()
        ]
        assert len(rows) == len(printed) == 2
        for row, (day, time, version, commit, _, *figures) in zip(rows[::-1], printed, strict=True):
            assert {day, time, version, commit, *figures[:4]} <= set(row)
            assert "67%" in row
        assert ["current" in row for row in rows] == [True, False]


def test_many_skills_open_on_a_table_with_what_needs_attention_first(reader):
    good, bad = tasks(3, "p p p", "f f f"), tasks(3, "f f f", "p p p")
    for number in range(12):
        record(reader, *good, skill=f"skill-{number:02}")
        cases = {9: bad, 5: [task("a", "p E", "f f")]}.get(number, good)
        record(reader, *cases, skill=f"skill-{number:02}", target="codex")

    page = reader.open()

    for size in reader.widths():
        names = page.locator(".overview tbody th").all_inner_texts()
        assert (len(names), names[:3]) == (12, ["skill-09", "skill-05", "skill-00"])
        failure = page.locator(".overview a", has_text="Gate failed")
        assert failure.bounding_box()["y"] < size["height"] / 2
        failure.click()
        section = page.locator(".evaluation", has_text="skill-09 on codex")
        expect(section.locator(".gate")).to_be_in_viewport()
        section.locator(".history").scroll_into_view_if_needed()
        back = section.get_by_role("link", name="All results")
        expect(back).to_be_in_viewport()
        back.click()
        expect(failure).to_be_in_viewport()


def test_what_to_fix_names_the_file_the_case_and_the_cause_but_no_known_issue(reader, author):
    names = ("broken", "excused", "crashes")
    author.skill([TASK | {"name": name} for name in names], name="triage")
    excused = marking(task("excused", "f f", "f f"), 0, known_issue="ticket 7")
    cases = task("broken", "f f", "f f"), excused, task("crashes", "E E", "E E")
    record(reader, *cases, task("waived", "f E", "f f", known_issue="ticket 8"))

    page = reader.open()

    for _ in reader.widths():
        crashes, broken = page.locator(".diagnoses li").all_inner_texts()
        assert crashes.split("\n\n") == ["crashes", "4 errors: the agent crashed"]
        assert "skills/triage/SKILL.md or skills/triage/EVAL.yaml" in broken


def test_a_second_reviewer_who_agrees_leaves_both_marks_standing(reader, author, browser):
    author.skill([JUDGED])
    author.run()
    reader.open()
    reader.first_trials()[0].get_by_role("button", name="wrong").click()
    author.cli("feedback", "import", reader.saved())

    with browser.new_context(offline=True, viewport=PHONE) as context:
        second = Reader(author, context)
        second.open()
        ours, _ = second.first_trials()
        assert "1 other reviewer: wrong" in ours.inner_text()
        for standing in (2, 1):  # and then takes their own back
            ours.get_by_role("button", name="wrong").click()
            author.cli("feedback", "import", second.saved())
            assert [mark.right for mark in load_feedback(reader.store).marks] == [False] * standing
    [judge] = json.loads(author.cli("calibrate", "--json").stdout)["judges"]
    assert judge["false_passes"] == 1


def test_two_projects_are_kept_apart_and_two_tabs_lose_nothing(reader, author, monkeypatch):
    other = Author(author.root.with_name("other"), author.model)
    other.configure(targets=["api"], runs=1)
    tab = Reader(author, reader.page.context)
    tab.page.set_viewport_size(PHONE)
    for project, note in ((other, "The other's"), (author, "First tab.")):
        monkeypatch.chdir(project.root)
        project.skill([TASK])
        project.run()
        tab.open()
        later = tab.first_trials()[0].locator("textarea")
        reader.open()
        box = reader.first_trials()[0].locator("textarea")
        assert box.input_value() == ""
        box.fill(note)

    expect(later).to_have_value("First tab.")
    later.press("End")
    later.press_sequentially(" Second.")

    expect(box).to_have_value("First tab. Second.")
    assert author.cli("feedback", "import", reader.saved()).exit_code == 0
    assert list(load_feedback(reader.store).notes.values()) == ["First tab. Second."]


def test_a_note_is_imported_as_written_corrected_and_deleted(reader, author):
    author.skill([TASK])
    [trial] = author.run().trials("ada")
    texts = iter([("Wrong time\n\nWrong time zone", "Wrong date"), ("",)])
    for _ in reader.widths():
        for text in next(texts):
            reader.open()
            ours, _ = reader.first_trials()
            assert ours.locator("blockquote").count() == 0
            ours.locator("textarea").fill(text)
            assert author.cli("feedback", "import", reader.saved()).exit_code == 0
            assert load_feedback(reader.store).notes.get(trial["id"], "") == text


def test_what_0_3_0_kept_in_the_browser_is_shown_and_can_be_changed(reader, author):
    author.skill([JUDGED])
    [trial] = author.run().trials("grace")
    shown = author.show(trial)
    named = {"trial": trial["id"], "output": shown["trial"]["raw"]}
    check = shown["grades"][0]["check"]
    mark = {"check": check, "passed": True, "right": False, "at": "2026-01-01T00:00:00Z"}
    review = {"run_id": "eval-grace-with_skill-run-1", "feedback": "Too formla"}
    page = reader.open()
    for about, entry in (("note", {"review": review | named}), (check, {"mark": mark | named})):
        key = f"skill-evals:{trial['id']}:{named['output'][:16]}:{about}"
        page.evaluate(
            "([k, v]) => localStorage.setItem(k, v)",
            [key, json.dumps({"skill": "greeter"} | entry)],
        )
    page.reload()
    assert "1 note and 1 mark" in author.cli("feedback", "import", reader.saved()).stdout

    reader.open()
    ours, _ = reader.first_trials()
    assert ours.locator("textarea").input_value() == "Too formla"
    ours.locator("textarea").fill("Too formal")
    ours.get_by_role("button", pressed=True).click()
    author.cli("feedback", "import", reader.saved())

    kept = load_feedback(reader.store)
    assert (kept.notes, kept.marks) == ({trial["id"]: "Too formal"}, ())


def test_a_mark_that_calibration_cannot_use_is_said_to_be_and_feedback_is_listed(reader, author):
    author.skill([TASK])
    [trial] = author.run().trials("ada")
    page = reader.open()
    ours, theirs = reader.first_trials()
    ours.get_by_role("button", name="wrong").click()
    ours.locator("textarea").fill("Too loud")
    theirs.locator("textarea").fill("Too dull")
    for _ in reader.widths():
        assert "calibration leaves your mark out" in ours.inner_text()
    assert "leaves out 1 mark" in author.cli("feedback", "import", reader.saved()).stderr
    assert "leaves out 1 mark" in author.cli("calibrate").stderr
    author.skill(body=f"{BODY} Always.")
    author.run()

    for _ in reader.widths():  # from the browser and the store, and then from the store alone
        reader.open().get_by_text("Notes and marks on 2 trials").click()
        earlier = page.locator("#reviewed li", has_text="Too loud").inner_text()
        assert "ada, repeat 1, with the skill 1 grade marked wrong" in earlier
        assert f"skill-evals show {trial['id'][:8]}" in earlier
        reader.click(page.locator("#reviewed li", has_text="Too dull").get_by_role("link"))
        assert "Without the skill" in page.inner_text(".trial.shown")
        page.evaluate("localStorage.clear()")


def test_a_sent_address_opens_the_same_trials_or_says_that_it_cannot(reader, author):
    def notices(address):
        reader.open()
        page.goto(address)
        page.locator("dialog[open]").wait_for()
        found = [page.locator("#viewer-body > .warning").all_inner_texts() for _ in reader.widths()]
        assert found[0] == found[1]
        return " ".join(found[0])

    author.skill([TASK])
    [trial] = author.run().trials("ada")
    page = reader.open()
    reader.first_trials()
    sent = page.url
    author.run("--runs", 2)
    assert notices(sent) == ""
    assert "from another report" in notices(
        sent.rpartition("/")[0].rstrip("/")
    )  # as 0.3.0 wrote it

    author.skill(body=f"{BODY} Always.")
    author.run()
    assert re.findall(r"skill-evals show (\w+)", notices(sent)) == [trial["id"][:8]]

    author.skill([JUDGED])
    author.run()
    assert "does not have its case" in notices(sent)


def test_the_arms_can_be_compared(reader, author):
    def script(request):
        names = (
            ("a.txt", "chart.svg", "notes.md")
            if request.offers("greeter")
            else ("notes.md", "b.txt")
        )
        return steps(
            *(WriteFile(n, SVG if "svg" in n else "line\n" * 60) for n in names), Say("Ahoy")
        )(request)

    author.model.script = script
    author.skill([TASK])
    author.run("--runs", 2)
    page = reader.open()
    ours, theirs = reader.first_trials()

    def top(part):
        return part.bounding_box()["y"]

    for size in reader.widths():
        notes = [arm.locator(".file", has_text="notes.md") for arm in (ours, theirs)]
        notes[0].evaluate("file => file.scrollIntoView()")
        place = top(notes[0])
        if size == PHONE:
            assert not theirs.is_visible()
            page.get_by_role("button", name="Without the skill").click()
            assert not ours.is_visible()
        assert abs(top(notes[1]) - place) < 2
        assert "a.txt not made or changed in this arm" in theirs.inner_text()
        if size == PHONE:
            page.get_by_role("button", name="With the skill").click()

        ours.get_by_role("button", name="chart.svg").click()
        assert page.locator("#enlarged img").bounding_box()["width"] >= 800
        page.keyboard.press("Escape")
        assert ours.is_visible()

        key, repeat = ("ArrowRight", 2) if size == LAPTOP else ("ArrowLeft", 1)
        page.keyboard.press(key)
        page.locator("[aria-current]", has_text=f"Repeat {repeat}").wait_for()
        page.keyboard.press("PageDown")
        expect(page.locator("#viewer-body")).not_to_have_js_property("scrollTop", 0)
        page.wait_for_timeout(300)  # until the scrolling ends


@pytest.mark.needs("bwrap")
def test_documents_are_pictures_side_by_side_and_text_in_show(reader, author, monkeypatch):
    def script(request):
        memo = pdf("Ahoy crew", "Page two") if request.offers("greeter") else pdf("Hello")
        return steps(Shell(f"echo {b64encode(memo).decode()} | base64 -d > memo.pdf"), Say("Done"))(
            request
        )

    author.model.script = script
    author.skill([TASK])
    author.run()
    with monkeypatch.context() as patch:
        patch.setattr(trial_data, "RENDERING_SECONDS", 0)
        reader.open()
        assert all("Not rendered yet" in arm.inner_text() for arm in reader.first_trials())

    reader.open()

    ours, theirs = reader.first_trials()
    first, other = (arm.locator("img").first for arm in (ours, theirs))
    assert min(first.evaluate(WIDTH), other.evaluate(WIDTH)) > 500
    assert first.bounding_box()["y"] == other.bounding_box()["y"]
    ours.get_by_text("As text").click()
    for _ in reader.widths():
        expect(ours.get_by_alt_text("memo.pdf, page 2")).to_be_visible()
        assert "[page 2] Page two" in ours.inner_text()
    show = ("show", "ada", "--arm", "with")
    assert "[page 2] Page two" in author.cli(*show).stdout
    assert author.cli(*show, "--file", "memo.pdf", "--text").stdout.startswith("[page 1] Ahoy")
    assert author.cli(*show, "--file", "memo.pdf").stdout_bytes == pdf("Ahoy crew", "Page two")


def test_one_target_fills_a_phones_width_and_the_widest_history_fits(reader, author):
    author.skill([TASK])
    author.run()
    author.skill([TASK], name="never")
    author.skill(body="Edited.")
    page = reader.open()

    for _ in reader.widths():
        assert "-100 to +100" in page.inner_text(".history")
        assert page.locator(".overview a").bounding_box()["width"] > 300


def test_the_win_rate_is_shown_and_a_pair_opens_with_the_judges_reason(reader, author):
    set_up(author, judge=lambda *both: Reply({"reason": HOSTILE, "better": likes_ahoy(*both)}))
    author.run()
    assert author.cli("history").stdout.splitlines()[2].endswith("100%")
    assert "repeat 2, won against the control" in author.cli("show", "c1").stdout

    page = reader.open()

    for _ in reader.widths():
        assert "100% win rate 95% interval: 52% to 100%" in " ".join(
            page.inner_text(".verdict").split()
        )
        assert "Stale" not in page.inner_text(".verdict")
        assert "$0.0014 without" in page.inner_text(".figures")
        assert (page.locator(".pairs a.pass").count(), page.locator(".checks").count()) == (6, 0)
        ours, _ = reader.click(
            page.get_by_role("link", name="c1, repeat 2, against the control: win")
        )
        said = page.inner_text(".preferred")
        assert "won against the control" in said and TAG in said
        assert "passed" not in ours.inner_text()
        page.keyboard.press("Escape")
