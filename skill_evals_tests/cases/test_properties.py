import csv
import io
import json
import tempfile
from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_evals.cases.formats import aliases
from skill_evals.cases.formats.eval_yaml import EvalCase
from skill_evals.features.lint import lint
from skill_evals.settings import open_project
from skill_evals_tests.cases.repositories import greeter

quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)

KEYS = st.sampled_from(
    [
        *EvalCase.__struct_fields__,
        *aliases.PROMPT[:3],
        *(
            "assertions",
            "expected",
            "expected_skill",
            "skills",
            "turns",
            "must_not",
            "type",
            "text",
        ),
        *("check", "path", "content", "pattern", "value", "contains", "json_path", "tool", "cmd"),
        *("graders", "execution", "context", "kind", "positive", "judge", "file_exists", "python"),
    ]
)
WORDS = ("regex", "contains", "file_contains", "tool_used", "trigger", "(", "..", ".", "*", "\0")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.text(max_size=6) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
ROWS = st.dictionaries(KEYS, VALUES, max_size=4)
PROMPTS = st.text(st.characters(exclude_categories=("Cs", "Cc")) | st.sampled_from(',;"\n'))


def read(files):
    with tempfile.TemporaryDirectory() as folder:
        suite = greeter(Path(folder), files)
        lint([Path(folder)], open_project(Path(folder)))
    return suite


@quick
@given(ROWS)
def test_any_case_in_any_format_is_runnable_or_has_a_problem(row):
    row = {"prompt": "Hi"} | row
    for name, text in {
        "evals/evals.json": json.dumps({"evals": [row]}),
        "EVAL.yaml": yaml.safe_dump([row]),
        "evals/suites/greeter/tasks/a.yaml": yaml.safe_dump(row),
        "evals/a/case.yaml": yaml.safe_dump({"graders": [row]} | row),
    }.items():
        suite = read({name: text})
        assert suite.cases or suite.problems
        assert len({case.id for case in suite.cases}) == len(suite.cases)
        for case in suite.cases:
            assert not any({"..", ""} & set(file.path.split("/")) for file in case.files)
            is_whole = case.prompt and (case.checks or case.kind == "trigger")
            assert is_whole or any(one.severity == "error" for one in suite.problems)


@quick
@given(st.binary(max_size=40) | st.text("{}[]\"':,-&*!%|>\n a", max_size=30).map(str.encode))
def test_no_bytes_raise(content):
    for name in ("evals/evals.json", "EVAL.yaml", "evals/prompts.csv"):
        suite = read({name: content, "SKILL.md": b"---\n" + content + b"\n---\n"})
        assert suite.cases == ()


@quick
@given(
    st.lists(
        st.tuples(PROMPTS.map(lambda text: f"a{text}z"), st.booleans()), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff", "My prompts\n\n"]),
)
def test_a_table_gives_back_its_rows_however_it_was_saved(rows, separator, line_end, start):
    table = io.StringIO()
    writer = csv.writer(table, delimiter=separator, lineterminator=line_end)
    writer.writerows([("Prompt", "Should_Trigger"), *rows])
    suite = read({"evals/prompts.csv": start + table.getvalue()})
    assert [(case.prompt, case.should_trigger) for case in suite.cases] == rows
