import csv
from pathlib import Path

import duckdb
import pytest

from skill_evals import frames
from skill_evals.errors import InputError
from skill_evals.reports.exports.tables import NAMES
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals_tests.verdicts.made_up import evaluate, task

FORMULA = '=HYPERLINK("é, ü")'


@pytest.fixture
def measured(author):
    history.record(Store(author.root / ".skill-evals"), evaluate(task(FORMULA, "f", "p")))
    return author


def export(author, form):
    folder = Path(author.cli("export", "--format", form).stdout.strip())
    assert {path.name for path in folder.iterdir()} == {f"{name}.{form}" for name in NAMES}
    return folder


def test_csv_holds_no_formula_and_keeps_numbers_and_unknowns(measured):
    folder = export(measured, "csv")

    def first(name):
        with (folder / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            return next(csv.DictReader(file))

    assert (first("trials")["case_id"], first("trials")["tokens"]) == (f"'{FORMULA}", "")
    assert first("verdicts")["lift"] == "-1.0"
    assert export(measured, "csv").name == "csv-2"


def test_parquet_keeps_text_and_types(measured):
    trials = duckdb.read_parquet(str(export(measured, "parquet") / "trials.parquet"))

    chosen = trials.select("case_id, tokens, leaks")
    assert chosen.fetchall() == [(FORMULA, None, [])] * 2
    assert list(map(str, chosen.types)) == ["VARCHAR", "BIGINT", "VARCHAR[]"]


def test_frames_from_python(measured):
    found = frames()

    assert found["current_verdicts"].lift.tolist() == [-1]
    assert found["trials"].tokens.isna().tolist() == [True, True]
    assert found["current_trials"].groupby(["skill", "arm"]).score.mean().tolist() == [0, 1]
    with pytest.raises(InputError, match="no such"):
        frames("misspelt")
