"""One written case, for every file of a glob or row of a table."""

import json
import subprocess
from pathlib import Path

import pytest
import regex

from skill_evals.planning.suites import load_suites
from skill_evals.settings import open_project
from skill_evals_tests.scripted import LoadSkill, Say

ROWS = {
    "each": "crew.csv",
    "prompt": "Greet {{Person}}",
    "checks": [{"answer_contains": "{{word}}"}],
}
PAGES = {
    "name": "page",
    "each": "evals/pages/**/*.html",
    "prompt": "Greet the people in {{file}}",
    "checks": [{"fields": ["title", "price"]}],
}
AWKWARD = """it's "$(touch ran)" `touch ran`; a.*(b\\ {{person}} $HOME #"""


def read(author, case, table=None):
    folder = author.skill([case])
    if table is not None:
        (folder / "crew.csv").write_bytes(table.encode())
    [suite] = load_suites([folder], open_project(Path()))
    return suite


def with_cell(text):
    return 'person,word\nAda,"{}"\n'.format(text.replace('"', '""'))


def test_only_a_new_row_is_paid_for_and_no_agent_sees_the_answers(author):
    folder = author.skill([ROWS | {"files": ["*.csv"]}])
    author.write(folder / "crew.csv", "person,word\nAda,Ahoy\nGrace,xyzzy\n")
    first = author.run("--runs", 1)
    assert len(first.launches) == 4
    assert not any("xyzzy" in r.text or "crew.csv" in r.text for r in first.requests)
    [listed] = json.loads(author.cli("list", "--json").stdout)["skills"]
    assert (listed["files"], listed["cases"][0]["files"]) == (["SKILL.md"], [])

    author.write(folder / "crew.csv", "person,word\nMary,Ahoy\nGrace,there\nAda,Ahoy\n")
    second = author.run("--runs", 1)
    assert [r.prompt for r in second.launches] == ["Greet Mary"] * 2
    before, after = ({c["id"] for c in ran.evaluation["cases"]} for ran in (first, second))
    assert before < after
    assert second.evaluation["score"]["with_skill"] == 1


def test_pages_have_their_fields_summed_up_and_only_a_new_one_is_paid_for(author):
    def script(request):
        if request.step == 0 and request.offers("greeter"):
            return LoadSkill("greeter")
        is_priced = "word Ahoy" in request.text and "b.html" not in request.prompt
        return Say(json.dumps({"title": "Rope", "price": 3 if is_priced else None}))

    author.model.script = script
    folder = author.skill([PAGES])
    for name in ("b.html", "spam/c d.html"):
        author.write(folder / "evals/pages" / name, name)
    shown = author.cli("run", "--runs", 1).stdout
    assert regex.search(r"2 cases +with +75%", shown)
    assert "found least with the skill: price 50%" in shown
    author.write(folder / "evals/pages/a.html", "a")
    ran = author.run("--runs", 1)
    assert [r.prompt for r in ran.launches] == ["Greet the people in a.html"] * 2
    ours, theirs = ran.evaluation["fields_across_cases"]
    assert (ours["cases"], ours["worst"], theirs["completeness"]) == (3, ["page-b.html"], 0.5)
    cases = read(author, PAGES).cases
    assert [(c.id, c.files[0].path) for c in cases][2] == ("page-spam/c d.html", "c d.html")


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {{word}}",
        "printf %s '{{word}}'",
        'printf %s "{{word}}"',
        'printf %s "$(printf %s "{{word}}")"',
        "# it's fine\n: \"'\" \\'; printf %s {{word}}",
        "sh -c 'printf %s \"$0\"' {{word}}",
    ],
)
def test_a_cell_stays_text_in_a_command(author, tmp_path, command):
    written = ROWS | {"checks": [{"verify": command}], "setup": command}
    [case] = read(author, written, with_cell(AWKWARD)).cases
    assert case.setup == (case.checks[0].params["command"],)
    done = subprocess.run(["sh", "-c", *case.setup], capture_output=True, cwd=tmp_path, check=True)
    assert done.stdout.decode() == AWKWARD


@pytest.mark.parametrize(
    "check",
    [
        {"verify": "python3 -c \"print('{{word}}')\""},
        {"verify": "cat <<EOF\n{{word}}\nEOF"},
        {"verify": "echo `echo {{word}}`"},
        {"verify": "eval echo {{word}}"},
        {"file_exists": "{{word}}"},
    ],
)
def test_a_cell_that_cannot_stay_text_is_refused(author, check):
    suite = read(author, ROWS | {"checks": [check]}, with_cell(AWKWARD))
    assert not suite.cases
    assert "crew.csv, line 2: {{word}} would not stay text" in suite.problems[0].message


def test_a_cell_stays_text_in_a_pattern_a_sentence_and_a_prompt(author):
    written = ROWS | {
        "prompt": "{{{{person}}}} {{word}}",
        "expectations": ["{{word}}", "matches_text: out.txt:^{{word}}$"],
        "checks": [{"answer_matches": "^{{word}}$"}],
    }
    cell = f"file_exists: {AWKWARD}"
    [case] = read(author, written, with_cell(cell)).cases
    assert case.prompt == "{{person}} " + cell
    judged, *patterns = case.checks
    assert (judged.kind, judged.text) == ("judge", cell)
    assert [bool(regex.search(one.params["pattern"], cell)) for one in patterns] == [True, True]


def test_a_cell_equals_the_number_or_truth_value_that_it_spells(author):
    author.model.script = lambda request: Say('{"a": 12.5, "b": true, "c": "7", "d": 1, "e": 1234}')
    check = {"json_value": {"at": "{{at}}", "equals": "{{word}}"}}
    folder = author.skill([ROWS | {"prompt": "Give {{at}}", "checks": [check]}])
    author.write(folder / "crew.csv", "id;at;word\na;a;12,50\nb;b;TRUE\nc;c;7\nd;d;true\ne;e;1,234")
    ran = author.run("--runs", 1)
    assert [ran.trials(case)[0]["score"] for case in "abcde"] == [1, 1, 1, 0, None]


@pytest.mark.parametrize(
    "table",
    [
        '\ufeffPERSON;Word;;\r\n"Ada, cook";Ahoy;;\r\n;;;\r\n',
        "sep=;\nword;person\nAhoy;Ada, cook",
        "Crew list\t\n\n person \tword\nAda, cook\t Ahoy\n person \tword\n",
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(author, table):
    clean = read(author, ROWS, 'person,word\n"Ada, cook",Ahoy\n')
    assert [case.prompt for case in clean.cases] == ["Greet Ada, cook"]
    assert read(author, ROWS, table) == clean


def test_a_table_with_a_prompt_column_is_not_also_an_eval_file(author):
    author.write("skills/greeter/evals/prompts.csv", "prompt,should_trigger\nHi,yes\nBye,no\n")
    written = {"each": "evals/prompts.csv", "prompt": "{{prompt}}!"}
    suite = read(author, written | {"should_trigger": "{{should trigger}}"})
    assert [(c.prompt, c.should_trigger) for c in suite.cases] == [("Hi!", True), ("Bye!", False)]
    assert not suite.problems


def test_a_repeated_row_counts_once(author):
    suite = read(author, ROWS, "person,word\nAda,Ahoy\nAda,Ahoy\n")
    assert (len(suite.cases), suite.has_error) == (1, False)
    assert "line 3 repeats it" in suite.problems[0].message


@pytest.mark.parametrize(
    ("change", "table", "said"),
    [
        ({}, "persons,word\nAda,Ahoy", 'no column "person" did you mean "persons"?'),
        ({}, "person,word\nAda, cook,Ahoy", "line 2: more cells than columns"),
        ({}, "person,word\nAda,Ahoy\nExported today", 'line 3: no cell for the column "word"'),
        ({}, "person,word\nAda,Ahoy\n,2", 'line 3: "person" is empty'),
        ({}, "person,word\nAda,", "the text is empty"),
        ({}, "person,word\nAda,Ahoy\nAda,Hi", "line 3 is the same case as crew.csv, line 2"),
        ({}, "person,rank,word\nAda,cook,1\nTotal,,1", "line 3: a row of totals"),
        ({}, "person,word\n", "it has no rows"),
        ({}, "person,word\n" + "Ada,Ahoy\n" * 2001, "past the limit of 2,000 cases"),
        ({"prompt": "Greet Ada"}, "word\nAhoy", "the same case every time"),
        ({"each": "../../../*"} | {"prompt": "{{file}}", "checks": ["no_leaks"]}, "", "no file"),
        ({"each": "*.csv"}, "", "a glob has no {{person}}"),
        ({"each": "crew.xlsx"}, "", "save a spreadsheet as CSV"),
    ],
    ids=range(13),
)
def test_a_fault_is_named(author, change, table, said):
    suite = read(author, ROWS | change, table)
    errors = " ".join(
        f"{one.message} {one.hint}" for one in suite.problems if one.severity == "error"
    )
    assert said in errors


def test_an_instruction_files_table_is_no_input(author):
    author.write("AGENTS.md", "Say Ahoy.")
    author.write("crew.csv", "person,word\nAda,Ahoy\n")
    author.write("AGENTS.EVAL.yaml", json.dumps([ROWS | {"files": ["crew.csv"]}]))
    [suite] = load_suites([Path("AGENTS.md")], open_project(Path()))
    assert (suite.cases[0].prompt, suite.cases[0].files) == ("Greet Ada", ())
    assert Path("crew.csv").resolve() in suite.eval_paths


def test_a_command_finds_the_expected_file_of_each_page(author):
    check = {"verify": "cmp {{file}} evals/expected/{{stem}}.txt"}
    folder = author.skill([PAGES | {"checks": [check]}])
    for name, expected in (("a", "other"), ("it's b", "same")):
        author.write(folder / f"evals/pages/{name}.html", "same")
        author.write(folder / f"evals/expected/{name}.txt", expected)
    ran = author.run("--runs", 1)
    assert [ran.trials(f"page-{name}.html")[0]["score"] for name in ("a", "it's b")] == [0, 1]


def test_a_long_suite_is_folded_in_the_report(author):
    folder = author.skill([ROWS])
    rows = "".join(f"Sailor {number},Ahoy\n" for number in range(30))
    author.write(folder / "crew.csv", f"person,word\n{rows}Grace,xyzzy\n")
    author.run("--runs", 1, "--max-trials", 4)
    author.cli("report", "-o", "page.html")
    assert regex.search(
        r"<summary>\d+ more that did not always pass", Path("page.html").read_text()
    )


def test_the_skill_is_installed_without_expected_files_or_a_tables_spreadsheet(author):
    check = {"verify": "cmp out.txt expected/{{stem}}.txt"}
    folder = author.skill([ROWS, PAGES | {"checks": [check]}])
    for name in ("crew.csv", "Crew.xlsx", "crew.csv.bak", "expected/a.txt", "evals/pages/a.html"):
        author.write(folder / name, "person,word\nAda,Ahoy\n")
    [listed] = json.loads(author.cli("list", "--json").stdout)["skills"]
    assert listed["files"] == ["SKILL.md"]
    assert listed["cases"][1]["checks"][0]["files"] == ["expected/a.txt"]


def test_a_folder_of_fixtures_brings_no_copy_of_the_table(author):
    for name in ("crew.csv", "crew copy.csv", "crew.xlsx", "crew.pdf"):
        author.write(f"skills/greeter/data/{name}", "person,word\nAda,Ahoy\n")
    [case] = read(author, ROWS | {"each": "data/crew.csv", "fixture": "data"}).cases
    assert [file.path for file in case.files] == ["crew.pdf"]


def test_a_table_that_the_skill_needs_is_not_taken_from_it_in_silence(author):
    author.write("skills/greeter/references/crew.csv", "person,word\nAda,Ahoy\n")
    [error] = read(author, ROWS | {"each": "references/crew.csv"}).problems
    assert error.severity == "error"
    assert 'the table "crew.csv" is part of the skill' in error.message
