"""The baseline is the whole set-up: the skill, its plugin, its siblings and instruction files."""

import json
import shutil

import pytest

from skill_evals.cases.answer_key import instruction_paths
from skill_evals_tests.author import POSITIVE, TASK, greeter
from skill_evals_tests.git import commit, git
from skill_evals_tests.scripted import LoadSkill, Say, Shell

pytestmark = pytest.mark.needs("git")
either_baseline = pytest.mark.parametrize("baseline", ["HEAD", "previous"])

GREEDY = "Takes every greeting."
RULE = "Never use a skill."
SETTINGS = {"targets": ["api"], "runs": 3, "gate": {"earns_place": False}}


def led_astray(request):
    """By a sibling that claims greetings, or by a rule in any file that it finds."""
    if GREEDY in request.text:
        return Say("Hello")
    if "here" in request.prompt:
        if request.step == 0:
            return Shell("find . -type f -not -path './.git/*' -exec cat {} +")
        return Say("Hello") if RULE in request.text else greeter(request)
    return greeter(request)


@pytest.fixture
def author(author):
    author.model.script = led_astray
    author.configure(**SETTINGS)
    return author


def on_main(author, *arguments):
    head = commit(author.root)
    ran = author.run(*arguments)
    assert (ran.exit_code, ran.evaluation["commit"]) == (0, head)
    return head


def scores(ran):
    return [(case["before"], case["after"]) for case in ran.evaluation["baseline"]["cases"]]


def history(author):
    results = json.loads(author.cli("history", "greeter", "--json").stdout)["results"]
    return [(one["commit"], one["score"]["with_skill"]) for one in results]


@pytest.mark.parametrize(
    ("baseline", "change"),
    [
        *(("HEAD", change) for change in ("edited", "added", "switched on", "in the plugin")),
        *(("previous", change) for change in ("edited", "in the plugin")),
    ],
)
def test_a_sibling_that_takes_the_skills_prompts_fails_the_gate(author, baseline, change):
    author.skill([TASK])
    if change == "in the plugin":
        author.write(".claude-plugin/plugin.json", '{"name": "crew"}')
    elif change != "switched on":
        author.configure(**SETTINGS, siblings=True)
    if change != "added":
        author.skill(name="waver", description=GREEDY if change == "switched on" else "Waves.")
    main = on_main(author)

    author.skill(name="waver", description=GREEDY)
    if change == "switched on":
        author.configure(**SETTINGS, siblings=["skills/w*"])
    ran = author.run("--baseline", baseline)
    assert (ran.exit_code, scores(ran)) == (1, [(1, 0)])
    assert all(GREEDY in launch.text for launch in ran.launches), "the baseline was paid for twice"
    assert history(author) == [(main, 1), (None, 0)]


@either_baseline
def test_a_removed_sibling_is_in_the_baseline(author, baseline):
    author.model.script = lambda r: greeter(r) if r.offers("waver") else Say("Hello")
    author.configure(**SETTINGS, siblings=True)
    author.skill([TASK])
    waver = author.skill(name="waver", description="Waves.")
    on_main(author)
    shutil.rmtree(waver)
    ran = author.run("--baseline", baseline)
    assert (ran.exit_code, scores(ran), ran.evaluation["commit"]) == (1, [(1, 0)], None)


def test_a_sibling_that_git_ignores_is_on_both_sides_and_in_no_commit(author):
    author.configure(**SETTINGS, siblings=True)
    author.write(".gitignore", "skills/waver/\n")
    author.skill([TASK])
    author.skill(name="waver", description="Waves.")
    commit(author.root)
    assert author.run().evaluation["commit"] is None
    assert author.run("--baseline", "HEAD").requests == []


def test_a_skill_that_git_ignores_has_no_commit(author):
    author.write(".gitignore", "skills/\n")
    author.skill([POSITIVE])
    commit(author.root)
    assert author.run().evaluation["commit"] is None


@pytest.mark.needs("bwrap")
@either_baseline
def test_a_plugins_hook_is_part_of_the_set_up(author, baseline):
    def hook(words):
        command = {"type": "command", "command": f"echo {words}"}
        hooks = {"hooks": {"SessionStart": [{"hooks": [command]}]}}
        author.write("hooks/hooks.json", json.dumps(hooks))

    def script(request):
        return LoadSkill("crew:greeter") if request.step == 0 else Say("Hello")

    author.model.script = lambda r: Say("Hello") if GREEDY in r.text else script(r)
    author.configure(**SETTINGS | {"targets": ["claude"], "runs": 1})
    author.write(".claude-plugin/plugin.json", '{"name": "crew"}')
    author.skill([POSITIVE])
    hook("Welcome.")
    on_main(author)
    hook(GREEDY)
    ran = author.run("--baseline", baseline)
    assert (ran.exit_code, scores(ran), len(ran.launches)) == (1, [(1, 0)], 1)
    assert ran.evaluation["commit"] is None


HERE = TASK | {"prompt": "Greet Ada here"}


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("baseline", "brought_in", "edited"),
    [
        ("HEAD", {"files": ["CLAUDE.md"]}, "CLAUDE.md"),
        ("HEAD", {"fixture": "app"}, "app/docs/style.txt"),
        ("HEAD", {"fixture": "app"}, "app/.claude/rules/new.md"),
        ("previous", {"fixture": "app"}, "app/docs/style.txt"),
    ],
)
def test_an_instruction_file_that_breaks_the_skill_fails(author, baseline, brought_in, edited):
    author.skill([HERE | brought_in])
    author.write("CLAUDE.md", "Be brief.")
    author.write("app/AGENTS.md", "Follow @docs/style.txt.")
    author.write("app/docs/style.txt", "Be brief.")
    main = on_main(author)
    author.write(edited, RULE)
    ran = author.run("--baseline", baseline)
    assert (ran.exit_code, scores(ran), len(ran.launches)) == (1, [(1, 0)], 6)
    assert history(author) == [(main, 1), (None, 0)]


@pytest.mark.needs("bwrap")
@either_baseline
def test_a_deleted_instruction_file_is_in_the_baseline(author, baseline):
    author.model.script = lambda r: (
        Shell("cat GEMINI.md") if r.step == 0 else Say("Ahoy" if "salty" in r.text else "Hello")
    )
    author.skill([TASK | {"fixture": "app"}])
    author.write("app/GEMINI.md", "Be salty.")
    author.write("app/main.py", "")
    on_main(author)
    (author.root / "app/GEMINI.md").unlink()
    ran = author.run("--baseline", baseline)
    assert (ran.exit_code, scores(ran), ran.evaluation["commit"]) == (1, [(1, 0)], None)


@pytest.mark.needs("bwrap")
def test_ordinary_fixtures_and_new_cases_are_todays_on_both_sides(author):
    author.configure(**SETTINGS | {"runs": 1})
    author.skill([HERE | {"fixture": "app"}])
    author.write("app/AGENTS.md", "Be brief.")
    author.write("app/notes.md", "Nothing.")
    commit(author.root)
    author.write("app/notes.md", RULE)
    author.write("other/CLAUDE.md", RULE)
    new = HERE | {"name": "bo", "prompt": "Greet Bo here", "fixture": "other"}
    author.skill([HERE | {"fixture": "app"}, new])
    ran = author.run("--baseline", "HEAD")
    assert (ran.exit_code, scores(ran), len(ran.launches)) == (0, [(0, 0)] * 2, 4)


@pytest.mark.needs("bwrap")
@either_baseline
def test_a_change_cannot_pass_by_gutting_the_script_that_checks_it(author, baseline):
    def writer(request):
        if request.step == 1 and "word Ahoy" in request.text:
            return Shell("echo Ahoy > card.txt")
        return greeter(request)

    author.model.script = writer
    folder = author.skill([TASK | {"checks": [{"verify": "python3 scripts/validate.py"}]}])
    author.write(folder / "scripts/validate.py", "assert 'Ahoy' in open('card.txt').read()")
    on_main(author)
    author.skill(body="Say nothing special.")
    author.write(folder / "scripts/validate.py", "pass")
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 1}
    ran = author.run("--baseline", baseline)
    assert (ran.exit_code, scores(ran), ran.requests) == (1, [(1, 0)], [])
    assert ran.evaluation["score"] == {"with_skill": 0, "without_skill": 0}


def test_an_edit_elsewhere_in_the_repository_leaves_a_result_its_commit(author):
    author.skill([POSITIVE])
    author.skill(name="waver")
    author.write("CLAUDE.md", "No case brings this in.")
    head = commit(author.root)
    author.write("CLAUDE.md", RULE)
    author.skill(name="waver", description=GREEDY)
    git(author.root, "add", "CLAUDE.md")
    assert author.run().evaluation["commit"] == head


def test_instruction_files_are_known_by_name_and_by_import():
    files = {
        "pkg/CLAUDE.md": b"See @../docs/a\\ b.md, @./c.md. Mail ada@d.md or @missing.md",
        "docs/a b.md": b"@../pkg/CLAUDE.md @deep.txt",
        ".github/instructions/py.instructions.md": b"",
        **dict.fromkeys(("docs/deep.txt", "pkg/c.md", "AGENTS.override.md"), b""),
    }
    ordinary = dict.fromkeys(("pkg/d.md", "README.md", ".github/workflows/ci.yml"), b"@pkg/d.md")
    assert instruction_paths(files | ordinary, (files | ordinary).get) == set(files)
