import json
from pathlib import Path

import msgspec
import pytest

from skill_evals.features.review.feedback import Feedback, load_feedback, save_feedback
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals_tests.author import BODY, JUDGED, NEGATIVE, POSITIVE, TASK
from skill_evals_tests.browser import browser as browser
from skill_evals_tests.scripted import LoadSkill, Reply, Say, WriteFile, steps
from skill_evals_tests.verdicts.made_up import evaluate, having, task, trigger

TAG = "<img class=planted src=x onerror=alert(1)>"
HOSTILE = f"\"'></title></textarea></script>{TAG}<script>alert(1)</script><!--{{{{7*7}}}}\u202e"
SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30" onload="alert(1)">'
    '<script>alert(1)</script><image href="planted.png"/></svg>'
)
FREE_TEXT = {
    *("skill", "target", "version", "harness_version", "commit", "notes", "siblings", "model"),
    *("prompt", "known_issue", "text", "evidence", "judge", "error", "reason", "name", "case"),
    *("references", "leaks", "leaked", "damage", "unmatched"),
}


class Reader:
    """Someone with the report open. `trouble` has all that a quiet page never does."""

    def __init__(self, author, context):
        self.author, self.page, self.trouble = author, context.new_page(), []
        self.store = Store(author.root / ".skill-evals")
        self.page.on("console", lambda message: self.trouble.append(message.text))
        self.page.on("pageerror", lambda error: self.trouble.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.trouble.append(dialog.type), dialog.dismiss()))
        self.page.on("request", self._requested)

    def open(self, *arguments):
        self.address = Path(self.author.cli("report", *arguments).stdout.strip()).as_uri()
        self.page.goto("about:blank")
        self.page.goto(self.address)
        return self.page

    def click(self, link):
        link.click()
        self.page.locator("dialog[open]").wait_for()
        return self.page.locator(".trial").all()

    def scrolls_sideways(self):
        boxes = "[...document.querySelectorAll('html, .evaluation, #viewer-body')]"
        return self.page.evaluate(f"{boxes}.some(box => box.scrollWidth > box.clientWidth)")

    def _requested(self, request):
        if not request.url.startswith((self.address, "data:", "blob:")):
            self.trouble.append(request.url)


@pytest.fixture
def reader(browser, author):
    with browser.new_context(offline=True) as context:
        reader = Reader(author, context)
        yield reader
        assert reader.trouble == []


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
        seen.append(page.locator("dialog").text_content())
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
    assert ours.locator("img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 40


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
    page.locator("dialog").wait_for(state="hidden")
    assert cell.evaluate("link => link === document.activeElement")
    reader.click(cell)
    page.go_back()
    page.locator("dialog").wait_for(state="hidden")

    page.set_viewport_size({"width": 360, "height": 500})
    _, theirs = reader.click(cell)
    assert 0 < theirs.locator(".chosen").bounding_box()["y"] < 500

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def saved(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save feedback.json").last.click()
    return download.value.path()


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
    result = author.cli("feedback", "import", saved(reader.open()))
    assert result.exit_code == 0
    kept = load_feedback(reader.store)
    assert kept.notes == {trial["id"]: HOSTILE}
    assert [(m.trial, m.passed, m.truth) for m in kept.marks] == [(trial["id"], True, False)]

    author.skill()
    author.run()
    page.evaluate("localStorage.clear()")
    ours, _ = reader.click(reader.open().locator(".cell a").first)
    assert TAG in ours.locator("blockquote").inner_text()
    assert page.get_by_role("button", pressed=True).all_inner_texts() == ["wrong"]


def test_a_browser_that_keeps_nothing_says_so_and_still_saves(reader):
    history.record(reader.store, evaluate(task("a", "p", "f")))
    reader.page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page = reader.open()
    ours, _ = reader.click(page.locator(".cell a").first)

    ours.locator("textarea").fill("too formal")

    assert "cannot keep your 1 note" in page.locator("dialog .saved").inner_text()
    [review] = json.loads(saved(page).read_text())["reviews"]
    assert (review["run_id"], review["feedback"]) == ("eval-a-with_skill-run-0", "too formal")
