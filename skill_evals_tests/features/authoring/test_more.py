"""`init --more` grows a suite where it shows least."""

import json
from itertools import count

import pytest
import yaml

from skill_evals_tests.author import POSITIVE, TASK, greeter
from skill_evals_tests.scripted import Reply

RULE = "Salute a captain twice before anything else is said on deck."
BODY = f"""Every greeting starts with the word Ahoy. See references/flags.md.

## Officers
{RULE}

## Cooks
Praise the galley stew whenever the kitchen hand is addressed.
"""
COOK = {"name": "cook", "prompt": "Greet the kitchen hand in the galley", "checks": TASK["checks"]}
EASY = {"name": "easy", "prompt": "Say something", "checks": [{"answer_matches": "."}]}


def drafter(expectation="It is respectful"):
    numbers = count(1)

    def script(request):
        if not (request.schema and "prompt" in request.schema["properties"]):
            return greeter(request)
        prompt = {"prompt": f"Welcome visitor {next(numbers)}"}
        task = {"name": "visit", "files": [], "expectations": [expectation]}
        return Reply(prompt | task if "files" in request.schema["properties"] else prompt)

    return script


def drafts(author, *paths):
    suites = json.loads(author.cli("list", "--json", *paths).stdout)["skills"]
    assert suites[0]["problems"] == []
    return {case["tags"][0]: case for case in suites[0]["cases"] if case["draft"]}


@pytest.fixture
def folder(author):
    author.model.script = drafter()
    folder = author.skill([COOK, EASY], body=BODY)
    author.write(folder / "references/flags.md", "Blue means that a diver is down.")
    return folder


def test_after_a_run_it_drafts_for_each_gap_tries_none_and_does_so_once(author, folder):
    author.skill(name="farewell", description="Sees off people who leave the harbour.")
    author.run(folder, "--runs", 1)
    seen = len(author.model.requests)
    assert author.cli("init", folder, "--more").exit_code == 0
    found = drafts(author, folder)
    gaps = ["section:officers", "file:references/flags.md", "harder:easy", "near:farewell"]
    assert (list(found), found["near:farewell"]["should_trigger"]) == (gaps, False)
    assert [bool(request.schema) for request in author.model.requests[seen:]] == [True] * 4
    text = (folder / "EVAL.yaml").read_bytes()
    assert "nothing was added" in author.cli("init", folder, "--more").stdout
    assert ((folder / "EVAL.yaml").read_bytes(), len(author.model.requests)) == (text, seen + 4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("EVAL.yaml", "\ufeff# mine\r\n" + yaml.safe_dump([COOK]).replace("\n", " # so\r\n")),
        ("EVAL.yaml", json.dumps({"cases": [COOK]})),
        ("evals/evals.json", json.dumps([{"prompt": COOK["prompt"], "expectations": ["Kind"]}])),
        (
            "EVAL.yaml",
            "defaults: {expectations: ['It uses {{file}}']}\n"
            "cases:\n- {each: 'evals/*.html', prompt: 'Read {{file}}'}\n",
        ),
    ],
    ids=["comments", "flow", "json", "placeholders"],
)
def test_the_authors_evals_keep_every_byte(author, folder, name, text):
    (folder / "EVAL.yaml").unlink()
    author.write(folder / "evals/a.html", "")
    author.write(folder / name, text)
    assert author.cli("init", "--more").exit_code == 0
    assert (folder / name).read_bytes().startswith(text.encode())
    found = drafts(author)
    assert {"section:officers", "file:references/flags.md"} <= found.keys()
    assert len(found["section:officers"]["checks"]) == 1


def test_a_draft_that_quotes_the_skill_is_turned_down_and_not_paid_for_again(author, folder):
    author.model.script = drafter(f"It does this: {RULE.upper()}")
    for _ in range(2):
        assert 'it quotes "salute a captain' in author.cli("init", "--more").stdout
        assert (drafts(author), len(author.model.requests)) == ({}, 4)


def test_at_the_cap_it_keeps_what_was_paid_for(author, folder):
    assert "the cap of" in author.cli("init", "--more", "--max-cost", 1e-9).stdout
    assert (list(drafts(author)), len(author.model.requests)) == (["section:officers"], 1)
    author.cli("init", "--more")
    assert (len(drafts(author)), len(author.model.requests)) == (2, 2)


def test_without_a_model_it_takes_near_misses_from_neighbours_and_names_the_rest(author, folder):
    theirs = [POSITIVE | {"prompt": "Wave the crew off"}, POSITIVE | {"name": "x", "prompt": "Bye"}]
    author.skill(theirs, name="farewell", description="Sees off the harbour crew.")
    author.skill(name="moor", description="Harbour berths. Use when asked to tie up a boat.")
    author.skill(name="tax", description="Works out VAT.")
    said = author.cli("init", folder, "--more", "--no-model").stdout
    assert {tag: case["prompt"] for tag, case in drafts(author, folder).items()} == {
        "near:farewell": "Wave the crew off",
        "near:moor": "I need to tie up a boat",
    }
    assert 'the section "officers"' in said
    assert not author.model.requests


def test_an_instruction_file_grows_too(author):
    author.model.script = drafter()
    author.write("AGENTS.md", BODY)
    author.write("AGENTS.EVAL.yaml", yaml.safe_dump([COOK]))
    assert author.cli("init", "AGENTS.md", "--more").exit_code == 0
    assert list(drafts(author, "AGENTS.md")) == ["section:officers"]
