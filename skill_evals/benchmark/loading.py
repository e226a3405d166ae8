"""Adds results to a DuckDB file. Importing this takes a fifth of a second."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from skill_evals.benchmark.rows import Row, result_rows, tool_call_rows
from skill_evals.benchmark.schema import KEYS, TABLES, VIEWS
from skill_evals.records import encode
from skill_evals.store.store import Store
from skill_evals.verdicts import history

_BATCH_TRIALS = 10_000
# DuckDB takes about 8 kB for each row of JSON that it parses.
_ROWS_AT_ONCE = 500

# Each table's new rows, by their key or else their position.
Batch = dict[str, dict[object, Row]]


def load(path: Path, store: Store, names: Sequence[str]) -> None:
    """Add the results with these names in the store, making the file if it is not there."""
    with duckdb.connect(path) as database:
        database.begin()
        for table, columns in TABLES.items():
            listed = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({listed})")
        for view, query in VIEWS.items():
            database.execute(f"CREATE VIEW IF NOT EXISTS {view} AS {query}")
        batch: Batch = {table: {} for table in TABLES}
        for name in names:
            if recorded := store.get(name, history.Recorded):
                for table, row in result_rows(recorded, history.number(name)):
                    key = tuple(row[column] for column in KEYS.get(table, ()))
                    batch[table][key or len(batch[table])] = row
            if len(batch["result_trials"]) >= _BATCH_TRIALS or name == names[-1]:
                _add(database, store, batch)
                batch = {table: {} for table in TABLES}
        database.commit()
        database.checkpoint()


def _add(database: duckdb.DuckDBPyConnection, store: Store, batch: Batch) -> None:
    trials = list(batch["trials"].values())
    calls = _count_calls(database, store, trials)
    for table, rows in batch.items():
        _insert(database, table, calls if table == "tool_calls" else list(rows.values()))


def _count_calls(database: duckdb.DuckDBPyConnection, store: Store, trials: list[Row]) -> list[Row]:
    """Fill in each trial's number of tool calls, and give the calls that are not loaded yet."""
    if not trials:
        return []
    _stage(database, "trials", trials)
    same = "trials.trial = new.trial AND trials.events = new.events"
    query = f"SELECT trials.trial, trials.tool_calls FROM trials JOIN new ON {same}"
    loaded = dict(database.execute(f"{query} WHERE trials.tool_calls IS NOT NULL").fetchall())
    database.execute(
        f"""DELETE FROM tool_calls WHERE trial IN (
                SELECT new.trial FROM new ANTI JOIN trials ON {same})"""
    )
    calls: list[Row] = []
    for trial in trials:
        if trial["trial"] in loaded:
            trial["tool_calls"] = loaded[trial["trial"]]
        elif trial["events"]:
            found = tool_call_rows(store, trial["trial"], trial["events"])
            trial["tool_calls"] = None if found is None else len(found)
            calls += found or ()
    return calls


def _insert(database: duckdb.DuckDBPyConnection, table: str, rows: list[Row]) -> None:
    if not rows:
        return
    _stage(database, table, rows)
    if table in KEYS:
        same = (f"{table}.{key} IS NOT DISTINCT FROM new.{key}" for key in KEYS[table])
        database.execute(f"DELETE FROM {table} USING new WHERE {' AND '.join(same)}")
    database.execute(f"INSERT INTO {table} BY NAME SELECT * FROM new")


def _stage(database: duckdb.DuckDBPyConnection, table: str, rows: list[Row]) -> None:
    """Puts rows in the table `new`. As JSON, since importing pandas takes longer than a load."""
    shape = encode([TABLES[table]]).decode()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        into = "INSERT INTO new" if start else "CREATE OR REPLACE TEMPORARY TABLE new AS"
        database.execute(
            f"{into} SELECT unnest(from_json($rows, $shape), max_depth := 2)",
            {"rows": encode(rows[start : start + _ROWS_AT_ONCE]).decode(), "shape": shape},
        )
