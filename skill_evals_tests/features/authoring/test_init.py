"""From a folder with only a SKILL.md to a verdict."""

import json
from pathlib import Path

import pytest
import yaml

from skill_evals_tests.author import TASK, greeter
from skill_evals_tests.scripted import Fail, LoadSkill, Reply, Say

CORPUS = Path(__file__).parents[4] / "shared/corpus"
DESCRIPTION = (
    "Greets people. Use when asked to greet a new crew member. "
    "Not for farewells (see the farewell skill)."
)
BODY = """Every greeting starts with the word Ahoy.

```sh
# Definition of done
- this is only an example
```

## Definition of done

- [ ] The greeting opens with **Ahoy**
- [ ] It uses the person's
  rank
"""
DRAFTS = {
    "tasks": [
        {
            "name": name,
            "prompt": "Greet everyone in crew.txt",
            "files": [{"path": path, "content": f"{name}\nGrace: cook\n"}],
            "expectations": ["It sounds like a sailor"],
        }
        for name, path in (("Two names", "crew.txt"), ("Ada", "./crew.txt"), ("Out", "../crew.txt"))
    ],
    "should_trigger": ["Greet the cook", "Greet him with $greeter", "no", " "],
    "should_not_trigger": ["Write a farewell", "no"],
}


def drafter(request):
    drafting = request.schema and "tasks" in request.schema["properties"]
    return Reply(DRAFTS) if drafting else greeter(request)


def written(folder):
    return {
        case["name"]: case for case in yaml.safe_load((folder / "EVAL.yaml").read_text())["cases"]
    }


def lint_messages(author, *paths):
    report = json.loads(author.cli("lint", "--json", *paths).stdout)
    return [problem["message"] for skill in report["skills"] for problem in skill["problems"]]


@pytest.mark.needs("bwrap")
def test_a_new_user_has_a_verdict_in_two_commands(author, monkeypatch):
    author.model.script = drafter
    (author.root / "skill-evals.yaml").unlink()
    monkeypatch.chdir(author.skill(body=BODY))
    assert "written by claude:sonnet" in author.cli("init").stdout
    ran = author.run("--runs", 2)
    assert (ran.evaluation["target"], ran.evaluation["verdict"]) == ("claude:sonnet", "helps")
    assert ran.exit_code == 0


def test_a_model_is_given_the_definition_of_done_and_its_unusable_drafts_are_dropped(author):
    author.model.script = drafter
    folder = author.skill(body=BODY)
    assert author.cli("init").exit_code == 0
    [request] = author.model.requests
    assert request.prompt.endswith("- The greeting opens with Ahoy\n- It uses the person's rank")
    cases = written(folder)
    assert list(cases) == ["1-two-names", "2-ada", "loads-1", "loads-2", "stays-out-1"]
    assert cases["loads-2"]["prompt"] == "Greet him with greeter"
    assert all(case["draft"] for case in cases.values())
    (folder / "EVAL.yaml").unlink()
    author.cli("init")
    assert (written(folder), len(author.model.requests)) == (cases, 1)


def test_a_scaffold_asks_no_model_and_its_checks_tell_the_arms_apart(author):
    folder = author.skill(description=DESCRIPTION, body=BODY)
    assert "biased" in author.cli("init", "--no-model").stdout
    assert not author.model.requests
    cases = written(folder)
    assert [text.partition(": ")[2] for text in cases["small-example"]["expectations"]] == [
        "The greeting opens with Ahoy",
        "It uses the person's rank",
    ]
    assert cases["loads-1"]["prompt"] == "I need to greet a new crew member"
    assert cases["stays-out-1"]["prompt"] == "I need help with this: farewells"

    def script(request):
        if request.schema:
            answer = request.prompt.rpartition("<answer>")[2].partition("</answer>")[0]
            return Reply({"evidence": "its first word", "passed": "Ahoy" in answer})
        loads = request.step == 0 and "greet" in request.prompt.lower()
        return LoadSkill("greeter") if loads and request.offers("greeter") else greeter(request)

    author.model.script = script
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 0}


@pytest.mark.parametrize(
    "page",
    [
        "---\nname: greeter\ndescription: Greets.\n---\nHi",
        "---\r\nname: greeter\r\ndescription: 'no: # \"a b\"'\r\n---\r\n- 问候 Ahoy\r\n",
        "---\nname: greeter\ndescription: Greets.\ndisable-model-invocation: true\n---\nSay hi.",
    ],
)
def test_any_scaffold_has_no_fault_but_being_a_draft(author, page):
    author.configure()
    author.write("greeter/SKILL.md", page)
    author.cli("init", "--no-model")
    assert [message.partition(":")[0] for message in lint_messages(author)] == [
        "these cases are still drafts"
    ]


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not here")
def test_published_skills_each_get_a_scaffold_that_can_be_run(author):
    for number, page in enumerate(sorted(CORPUS.rglob("SKILL.md"))):
        author.write(f"{number}/SKILL.md", page.read_text())
        assert author.cli("init", number, "--no-model").exit_code == 0
        [skill] = json.loads(author.cli("list", number, "--json").stdout)["skills"]
        assert skill["problems"] == []
        assert sum(case["kind"] == "task" for case in skill["cases"]) == 2


@pytest.mark.parametrize("reply", [Fail(401, "wrong key"), Say("No JSON")])
def test_a_model_that_fails_gives_a_scaffold_unless_it_was_asked_for(author, reply):
    author.model.script = lambda request: reply
    folder = author.skill()
    assert author.cli("init", "--target", "api").exit_code == 3
    assert not (folder / "EVAL.yaml").exists()
    assert "no model drafted these" in author.cli("init").stderr
    assert "small-example" in written(folder)


def test_with_no_login_it_writes_a_scaffold(author, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    folder = author.skill()
    assert author.cli("init").exit_code == 0
    assert "small-example" in written(folder)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("EVAL.yaml", "# mine\n"),
        ("eval.yaml", "cases: ["),
        ("evals/evals.json", json.dumps([TASK])),
    ],
)
def test_it_leaves_a_skill_with_evals_alone_and_pays_nothing(author, name, text):
    folder = author.skill()
    author.write(folder / name, text)
    result = author.cli("init")
    assert (result.exit_code, (folder / name).read_text()) == (2, text)
    assert name in result.stderr
    assert not author.model.requests


def test_in_a_folder_every_skill_without_evals_is_started_whatever_befalls_another(author):
    author.model.script = lambda r: Say("No JSON") if "name: s03" in r.prompt else drafter(r)
    folders = [author.skill(name=f"s{number:02}") for number in range(18)]
    author.write(folders[0] / "EVAL.yaml", "# mine\n")
    (folders[1] / "SKILL.md").write_bytes(b"\xff\0")
    result = author.cli("init", "skills", "--model")
    assert [f.name for f in folders if not (f / "EVAL.yaml").exists()] == ["s01", "s03"]
    assert (result.exit_code, (folders[0] / "EVAL.yaml").read_text()) == (3, "# mine\n")
    assert "left alone, with evals already: s00" in result.stdout
    said = ("up to 16 drafts", "error: s01", "error: s03")
    assert [result.stderr.count(words) for words in said] == [1, 1, 1]


def test_in_a_folder_the_cap_leaves_the_rest_for_the_next_time(author):
    author.model.script = drafter
    folders = [author.skill(name=name) for name in ("knots", "sails")]
    assert author.cli("init", "--max-cost", 1e-9).exit_code == 3
    assert sum((folder / "EVAL.yaml").exists() for folder in folders) == 1
    assert (author.cli("init").exit_code, len(author.model.requests)) == (0, 2)


@pytest.mark.parametrize(
    "refusal",
    [
        ". Do NOT trigger when the user wants to say farewell.",
        "\nDO NOT TRIGGER when: a farewell is wanted",
        ". Don’t activate this skill for a farewell.",
        ". Never use for a farewell.",
        ". This skill should not be used when it is a farewell.",
        ". Avoid using it for a farewell.",
        ", but not when it is a farewell.",
        " unless it is a farewell.",
        ". SKIP when it is a farewell.",
        '. Refuse and route elsewhere for "a long farewell".',
        ". Not intended for a farewell.",
        '. Do not trigger on "write a farewell note".',
        '. Do not use when:\n- it is a farewell.\n- they say "one last farewell please".',
    ],
)
def test_what_a_description_turns_away_is_a_negative(author, refusal):
    description = json.dumps(f"Greets. Use when asked to greet a cook{refusal}")
    folder = author.skill(description=description)
    author.cli("init", "--no-model")
    cases = [case for case in written(folder).values() if case["name"] != "loads-1"]
    assert written(folder)["loads-1"]["prompt"] == "I need to greet a cook"
    assert {case.get("should_trigger") for case in cases if "farewell" in case["prompt"]} == {False}


@pytest.mark.parametrize(
    "description",
    [
        "Use when a hook does not trigger for a cook.",
        "Do not use for farewells; use when asked to greet a cook.",
        'Use when they say "this is not for the cook".',
    ],
)
def test_another_not_leaves_a_positive_as_it_is(author, description):
    folder = author.skill(description=json.dumps(description))
    author.cli("init", "--no-model")
    cases = written(folder).values()
    assert {c.get("should_trigger", True) for c in cases if "cook" in c["prompt"]} == {True}


@pytest.mark.needs("bwrap")
def test_examples_are_copied_whole_and_never_over_anything(author):
    assert 'did you mean "ferry-desk"' in author.cli("init", "--example", "ferrydesk").stderr
    assert (
        "next: skill-evals run ferry-desk" in author.cli("init", "--example", "ferry-desk").stdout
    )
    assert author.cli("init", "--example").exit_code == 2
    assert not Path("feature-flags").exists()
    assert author.cli("init", "tour", "--example").exit_code == 0
    assert len(list(Path("tour").glob("*/SKILL.md"))) >= 3
    assert author.cli("plan", "tour").exit_code == 0


def test_a_list_of_faults_is_not_taken_for_instructions(author):
    body = """- Ahoy is an old word that sailors say.
- Use the person's rank in every greeting.

Avoid these:
- Use a nickname in place of the name.

## Common mistakes
### Openings
- Start with a remark on the weather.
"""
    folder = author.skill(body=body)
    author.cli("init", "--no-model")
    assert written(folder)["small-example"]["expectations"] == [
        "The work visibly follows: Use the person's rank in every greeting."
    ]


def test_a_skill_that_waits_for_matching_files_gets_no_trigger_that_cannot_pass(author):
    folder = author.skill(extra="paths: ['**/*.crew']\n")
    author.cli("init", "--no-model")
    assert list(written(folder)) == ["small-example", "awkward-example"]
