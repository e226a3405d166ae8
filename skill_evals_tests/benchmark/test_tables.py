import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from skill_evals.benchmark import schema, tables
from skill_evals.benchmark.tables import query
from skill_evals.cli.main import main
from skill_evals.records import encode
from skill_evals.store.store import Store
from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals.verdicts.history import record
from skill_evals_tests.verdicts.made_up import evaluate, having, task

PRICED = having(having(task("a", "p p", "f f"), cost=[1, 1]), "without_skill", cost=[10, 10])
HOLDER = """
import duckdb, sys
database = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "read")
for line in sys.stdin:
    print(database.execute(line).fetchall(), flush=True)
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "state")


@pytest.fixture
def sql(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKILL_EVALS_HOME", str(store.state))
    return lambda *words: CliRunner().invoke(main, ["sql", *words])


def rows(store, text):
    return query(store, text).values


def test_a_reused_trial_is_paid_for_once(store):
    for version in "ABA":
        record(store, evaluate(PRICED, version=version))
        tables.update(store)
    for rebuild in (False, True):
        tables.update(store, rebuild)
        assert rows(store, "select count(*), sum(cost) from trials") == [(6, 24)]
        assert rows(store, "select count(*) from grades") == [(6,)]
        assert rows(store, "select version, number from current_verdicts") == [("A", 3)]
        assert rows(store, "select count(*), sum(cost) from current_trials") == [(4, 22)]
        assert rows(store, "select count(*) from current_grades") == [(4,)]


def test_unknown_is_null_until_a_rerun_fills_it_in(store):
    record(store, evaluate(task("a", "E ?", "M M")))
    assert rows(store, "select distinct cost, tokens, tool_calls from trials") == [(None,) * 3]
    assert rows(store, "select lift, score_with from verdicts") == [(None, None)]
    assert rows(store, "select passed from grades") == [(None,)]
    record(store, evaluate(task("a", "p p", "f f")))
    assert rows(store, "select status, count(*) from trials group by 1") == [("done", 4)]
    assert rows(store, "select count(*), count(passed) from grades") == [(4, 4)]


def test_tool_calls_are_loaded_once_and_a_lost_trace_is_unknown(store):
    events = [ToolCall("1", "Bash", "shell", 1, command="ls"), ToolResult("1", "", exit_code=2)]
    blob = store.put_blob(b"\n".join(map(encode, events)))
    case = having(task("a", "p", "f f"), "without_skill", events=[blob, "0" * 64])
    for version in "AB":
        record(store, evaluate(case, version=version))
        assert rows(store, "select command, exit_code from tool_calls") == [("ls", 2)]
        found = rows(
            store, "select tool_calls from trials where events is not null order by repeat"
        )
        assert found == [(1,), (None,)]


def test_more_calls_than_are_parsed_at_once_are_all_loaded(store):
    events = [ToolCall(str(number), "Bash", "shell", 1) for number in range(1201)]
    blob = store.put_blob(b"\n".join(map(encode, events)))
    record(store, evaluate(having(task("a", "p", "f"), "without_skill", events=[blob])))
    assert rows(store, "select count(*), count(distinct number) from tool_calls") == [(1201, 1201)]


@pytest.mark.parametrize("fault", ["deleted", "damaged", "older"])
def test_the_file_comes_back_from_the_store(store, fault, monkeypatch):
    record(store, evaluate(PRICED))
    with monkeypatch.context() as earlier_release:
        if fault == "older":
            earlier_release.delitem(schema.VIEWS, "current_trials")
        path = tables.update(store)
    if fault == "deleted":
        path.unlink()
    if fault == "damaged":
        path.write_bytes(b"junk")
    assert rows(store, "select count(*) from current_trials") == [(4,)]


def test_nothing_new_writes_nothing(store):
    record(store, evaluate(PRICED))
    assert tables.update(store).stat().st_ino == tables.update(store).stat().st_ino


@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_user_can_keep_the_file_open(store, mode):
    record(store, evaluate(PRICED))
    argv = [sys.executable, "-c", HOLDER, tables.update(store), mode]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:

        def ask(text):
            print(text, file=holder.stdin, flush=True)
            return holder.stdout.readline().strip()

        assert ask("select count(*) from verdicts") == "[(1,)]"
        assert rows(store, "select count(*) from verdicts") == [(1,)]
        record(store, evaluate(PRICED, version="B"))
        tables.update(store)
        assert ask("create table mine as select 1" if mode == "write" else "select 1") == "[(1,)]"
        assert rows(store, "select count(*) from verdicts") == [(2,)]


def test_the_manual_lists_every_table_view_and_column(store):
    manual = (Path(__file__).parents[2] / "docs/tables.md").read_text()
    sections = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## |\Z)", manual, re.M | re.S))
    assert list(sections) == list(schema.TABLES)
    for table, text in sections.items():
        listed = {
            name: kind
            for names, kind in re.findall(r"^\| (`.*?) \| (\S+) \|", text, re.M)
            for name in re.findall(r"`(\w+)`", names)
        }
        assert listed == {name: kind for name, kind, *_ in rows(store, f"describe {table}")}
    assert all(f"`{view}`" in manual for view in schema.VIEWS)
    record(store, evaluate(task("a", "p f", "f f")))
    for example in re.findall(r"```sql\n(.*?)```", manual, re.S):
        assert rows(store, example)


def test_sql_prints_a_table_json_or_csv(store, sql):
    record(store, evaluate(PRICED))
    text = "select skill, lift, trigger_recall, gate_reasons[:0] as none from verdicts"
    assert sql(text).stdout.splitlines()[1].split() == ["triage", "1", "NULL", "[]"]
    expected = [{"skill": "triage", "lift": 1, "trigger_recall": None, "none": []}]
    assert json.loads(sql(text, "--json").stdout) == expected
    assert sql(text, "--csv").stdout.splitlines()[1] == "triage,1.0,,[]"


def test_sql_output_is_inert(sql):
    text = "select '=1+1' as \"@a\", -1 as b, ' +x' as c, chr(27) || chr(155) as d"
    found = list(csv.reader(io.StringIO(sql(text, "--csv").stdout)))
    assert found == [["'@a", "b", "c", "d"], ["'=1+1", "-1", "' +x", r"\x1b\x9b"]]
    for flags in ([], ["--json"]):
        assert not {"\x1b", "\x9b"} & set(sql(text, *flags).stdout)


@pytest.mark.parametrize("text", ["drop table trials", "copy trials to 'x.csv'", "selec", " "])
def test_sql_refuses_writes_and_mistakes_without_a_traceback(sql, text, tmp_path):
    result = sql(text)
    assert result.exit_code == 2
    assert "the tables are verdicts" in result.stderr
    assert not (tmp_path / "x.csv").exists()
