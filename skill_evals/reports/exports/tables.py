"""The tables of docs/tables.md as CSV files, Parquet files and pandas frames."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from skill_evals.benchmark import schema, tables
from skill_evals.benchmark.tables import query
from skill_evals.errors import InputError
from skill_evals.features.review.inspection import latest_results
from skill_evals.reports.exports.folders import numbered
from skill_evals.reports.rows import as_csv
from skill_evals.settings import open_project
from skill_evals.store.store import Store
from skill_evals.verdicts import history

if TYPE_CHECKING:
    import pandas as pd

NAMES = (*schema.TABLES, *schema.VIEWS)


def frames(path: str | os.PathLike[str] = ".") -> dict[str, "pd.DataFrame"]:
    """Every table and view of the project around `path`, by name. Starts no agent."""
    if not Path(path).exists():
        raise InputError(f"no such file or folder: {path}")
    project = open_project(Path(path))
    latest_results(project)  # says so where there are none
    with tables.connect(Store(project.state)) as database:
        return {name: database.table(name).df() for name in NAMES}


def write_csv(store: Store, into: Path) -> Path:
    with numbered(into, "csv") as export:
        for name in NAMES:
            text = as_csv(query(store, f"SELECT * FROM {name}"))
            # Excel takes a file for UTF-8 only if it starts with the byte order mark.
            (export.folder / f"{name}.csv").write_text(text, "utf-8-sig", newline="")
    return export.folder


def write_parquet(store: Store, into: Path) -> Path:
    import duckdb

    from skill_evals.benchmark.loading import load

    # A database of its own, since a connection to the shared one may write no file.
    with numbered(into, "parquet") as export, tempfile.TemporaryDirectory() as folder:
        try:
            load(Path(folder, tables.FILE_NAME), store, history.names(store))
            with duckdb.connect(Path(folder, tables.FILE_NAME), read_only=True) as database:
                for name in NAMES:
                    file = export.folder.absolute() / f"{name}.parquet"
                    database.table(name).write_parquet(str(file))
        except duckdb.IOException as error:
            raise InputError(f"cannot write in {into}: {error}") from error
    return export.folder
