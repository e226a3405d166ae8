"""`run --markdown` and `run --junit`."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from skill_evals.reports.junit import run_junit
from skill_evals.reports.markdown import run_markdown
from skill_evals.runner.outcome import run_of
from skill_evals.traces.faults import Need
from skill_evals.trials.tally import Tally
from skill_evals_tests.author import POSITIVE, TASK
from skill_evals_tests.verdicts.made_up import evaluate, marking, measure, task, tasks, trigger

HOSTILE = "zz`|```</details><img src=x>![a](b)@all ]]>\x1b[2J\x00\uffff\n```\n# [[ATTACHMENT|/x]]"
GOOD = tasks(3, "p p p", "f f f")


def run(*evaluations):
    return run_of(Tally(), evaluations)


def marks(document):
    tests = ElementTree.fromstring(document).iter("testcase")
    return {t.get("name"): [c.tag for c in t if c.tag != "system-out"] for t in tests}


def test_run_writes_both_files_when_the_gate_fails_and_a_skill_is_broken(author):
    author.skill([TASK, {**POSITIVE, "prompt": "Wave"}])
    author.write(author.skill(name="other") / "EVAL.yaml", "cases: [")
    assert author.run("--markdown", "out/a.md", "--junit", "out/a.xml").exit_code == 2
    markdown = (author.root / "out/a.md").read_text()
    assert "0 of 1 gate passed, 1 skill not run" in markdown
    assert "trigger recall is 0%" in markdown and "EVAL.yaml" in markdown
    assert "\x1b" not in markdown
    root = ElementTree.parse(author.root / "out/a.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "1"]


@pytest.mark.parametrize("path", ["skills/greeter/results.md", "skill-evals.yaml/results.md"])
def test_a_file_that_would_join_the_skill_or_cannot_be_written_is_refused_first(author, path):
    author.skill([TASK])
    ran = author.run("--markdown", path)
    assert (ran.exit_code, ran.requests) == (2, [])


def test_the_name_that_is_offered_instead_does_not_change_the_skill(author):
    author.skill([TASK])
    author.run("--junit", "skills/greeter/skill-evals-results.xml")
    assert author.run().requests == []


def test_others_text_is_only_ever_code_in_markdown_and_text_in_xml():
    case = marking(task(HOSTILE, "f f f", "p p p"), 0, text=HOSTILE, evidence=HOSTILE)
    hostile = run(evaluate(case, skill=HOSTILE, target=HOSTILE, notes=(HOSTILE,)))
    blocks = MarkdownIt("commonmark").enable("table").parse(run_markdown(hostile, Path()))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {t.type for t in tokens if "zz" in t.content} == {"code_inline", "fence", "html_block"}
    markup = "".join(token.content for token in tokens if token.type.startswith("html"))
    assert "<img" not in markup and markup.count("</details>") == 1
    assert [token.type for token in tokens].count("heading_open") == 1

    document = run_junit(hostile)
    assert list(marks(document).values()) == [["failure"], ["failure"]]
    assert "[[ATTACHMENT" not in document


def test_junit_is_red_exactly_when_the_gate_is_not_passed():
    allowed = marks(run_junit(run(evaluate(*GOOD, task("flaky", "p p f", "f f f")))))
    assert (allowed["gate"], allowed["task case0"], allowed["task flaky"]) == ([], [], ["skipped"])
    crashed = marks(run_junit(run(evaluate(*GOOD, trigger("hello", True, "yyE")))))
    assert (crashed["gate"], crashed["trigger hello"]) == (["error"], ["error"])


def test_against_a_baseline_only_the_case_that_got_worse_is_blamed():
    before = measure(task("broke", "p p p"), task("old", "f f f"), version="v0")
    now = evaluate(task("broke", "f f f", "f f f"), task("old", "f f f", "f f f"), baseline=before)
    found = marks(run_junit(run(now)))
    assert found == {"gate": ["failure"], "task broke": ["failure"], "task old": ["skipped"]}
    assert "| 1 worse |" in run_markdown(run(now), Path())


def test_hundreds_of_skills_fit_in_a_comment_with_the_failure_first():
    many = [evaluate(*GOOD, skill=f"skill-{number}") for number in range(400)]
    markdown = run_markdown(run(*many, evaluate(*tasks(3, "f f f", "p p p"), skill="bad")), Path())
    assert len(markdown) < 65_536
    assert markdown.index("`bad`") < markdown.index("`skill-0`")
    assert "400 of 401" in markdown and "lowers the score" in markdown and "No room" in markdown


def test_both_files_say_first_what_the_sandbox_lacked():
    case = task("convert", "f f f", "f f f")
    lacking = (replace(trial, missing=(Need("program", "soffice"),)) for trial in case.trials)
    found = run(evaluate(replace(case, trials=tuple(lacking))))
    line = "missing in 6 trials: the program soffice"
    markdown = run_markdown(found, Path())
    assert markdown.index(line) < markdown.index("| Skill |")
    assert (
        ElementTree.fromstring(run_junit(found)).find(".//failure").get("message").startswith(line)
    )
