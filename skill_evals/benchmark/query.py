"""Runs a user's SQL on the tables."""

from typing import Any, NamedTuple

from skill_evals.benchmark import schema, tables
from skill_evals.errors import InputError
from skill_evals.store.store import Store


class Rows(NamedTuple):
    columns: list[str]
    values: list[tuple[Any, ...]]


def query(store: Store, sql: str) -> Rows:
    import duckdb

    hint = f"queries can only read; the tables are {', '.join([*schema.TABLES, *schema.VIEWS])}"
    try:
        if not duckdb.extract_statements(sql):
            raise InputError("the query is empty", hint)
        try:
            return _run(store, sql)
        except (duckdb.IOException, duckdb.SerializationException, duckdb.FatalException):
            # Damage inside the file shows only when that part is read.
            tables.update(store, rebuild=True)
            return _run(store, sql)
    except duckdb.Error as error:
        raise InputError(str(error), hint) from error


def _run(store: Store, sql: str) -> Rows:
    with tables.connect(store) as database:
        found = database.execute(sql)
        return Rows([column[0] for column in found.description], found.fetchall())
