"""A changed key makes every user pay again. Change a value here only where the old result may be
wrong, and say so in the changelog."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from skill_evals.harnesses.programs import Maker
from skill_evals.runner.bench import Bench
from skill_evals.runner.selection import select
from skill_evals.settings import open_project
from skill_evals.store.store import Store
from skill_evals_tests.author import NEGATIVE, POSITIVE, TASK
from skill_evals_tests.scripted import LoadSkill, Reply, Say, ScriptedModel, Shell
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere
from skill_evals_tests.store.kept_stores.writing import ENDPOINT, variables

PINNED = json.loads(Path(__file__).with_name("pinned_keys.json").read_text())
EIGHT = TARGETS | {"api": "api", "local": f"local:{ENDPOINT}#small"}
STAGED = {
    "name": "staged",
    "prompt": "/greeter Greet everyone in crew.txt",
    "follow_ups": ["Now the cook"],
    "files": ["evals/crew.txt"],
    "setup": ["touch ready"],
    "env": {"SHIP": "Tern"},
    "stand_ins": {"radio": "echo over"},
    "checks": [{"file_exists": "ready"}],
}


def trial_keys(author, target):
    with Bench(open_project(author.root).overridden(targets=(target,))) as bench:
        [draft] = select(bench, [author.root / "skills/greeter"], to_run=False).drafts
    return {f"{t.case.id} {t.arm} {t.repeat}": t.key for t in draft.plan.trials()}


@pytest.mark.parametrize("setting", ["alone", "plugin"])
@pytest.mark.parametrize("harness", EIGHT)
def test_trial_keys_are_those_of_the_last_release(author, monkeypatch, harness, setting):
    provider = SimpleNamespace(url=ENDPOINT)
    provider.env = lambda: ScriptedModel.env(provider)
    log_in_everywhere(provider, monkeypatch)
    monkeypatch.setattr(Maker, "version", lambda maker, pinned: "1.2.3")
    author.skill([TASK, STAGED, POSITIVE, NEGATIVE])
    author.write("skills/greeter/evals/crew.txt", "Ada\nGrace\n")
    author.write("skills/greeter/references/words.md", "Ahoy\n")
    author.write("skills/greeter/scripts/shout.sh", "echo AHOY\n")
    (author.root / "skills/greeter/scripts/shout.sh").chmod(0o755)
    if setting == "plugin":
        author.write(".claude-plugin/plugin.json", '{"name": "harbour"}')
        author.skill(name="cook", description="Plans meals.", body="Fish.")
    author.configure(runs=2 if setting == "alone" else 1, sandbox="none", siblings=True)

    assert trial_keys(author, EIGHT[harness]) == PINNED[f"{harness}, {setting}"]


@pytest.mark.needs("bwrap")
def test_the_default_sandbox_and_the_judges_questions_have_the_same_keys(author, monkeypatch):
    def script(request):
        if request.schema:
            passed = {"evidence": "the card", "passed": True}
            scored = {"checks": [], "score": 80, "overall_pass": True}
            return Reply(passed if "passed" in request.schema["properties"] else scored)
        load = [LoadSkill("greeter")] * request.offers("greeter")
        said = Say("Ahoy" if load else "Hello")
        return [*load, Shell("echo For Ada | tee card.txt"), said][request.step]

    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables(author.model).items():
        monkeypatch.setenv(name, value)
    rubric = {"text": "A good card", "items": ["Names Ada", "Is short"], "threshold": 70}
    author.model.script = script
    author.skill([TASK | {"checks": [{"judge": "It is warm"}, {"rubric": rubric}]}])

    ran = author.run()

    answers = Store(author.root / ".skill-evals").names("answers")
    assert trial_keys(author, "api") == PINNED["api, bubblewrap"]
    assert sorted(question.prompt for question in ran.questions) == PINNED["questions"]
    assert [name.rpartition("/")[2] for name in answers] == PINNED["answers"]
