"""Keeps benchmark.duckdb in step with the store, and queries it.

The file is never written in place: a changed copy takes its name, so that whoever has it open
neither blocks a run nor sees half of one."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from skill_evals.benchmark import schema
from skill_evals.errors import InputError, SetupError
from skill_evals.records import Record, digest
from skill_evals.store.store import Store
from skill_evals.verdicts import history

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FILE_NAME = "benchmark.duckdb"
_STAMP = "tables"
_READ_ONLY: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "lock_configuration": True,
}


class Stamp(Record, frozen=True):
    """What the file held when it was last written. Kept outside it, since opening it is slow
    and someone else may have it locked."""

    fingerprint: str
    results: tuple[str, ...]


def update(store: Store, rebuild: bool = False) -> Path:
    """The DuckDB file, with every result in the store. Quick when there is nothing new."""
    path = store.state / FILE_NAME
    if not rebuild and _is_current(store, path):
        return path
    store.create()
    try:
        with store.local.lock(digest(FILE_NAME)):
            if rebuild or not _is_current(store, path):
                _replace(store, path, rebuild)
    except OSError as error:
        raise _cannot_write(path, error) from error
    return path


@contextmanager
def connect(store: Store) -> Iterator["DuckDBPyConnection"]:
    """A connection to the updated tables that can change nothing and reach no other file."""
    import duckdb

    path = update(store)
    with tempfile.TemporaryDirectory() as folder:
        try:
            database = duckdb.connect(path, read_only=True, config=_READ_ONLY)
        except duckdb.Error:
            # Someone has it open for writing, or it is damaged. A new file is neither.
            copy = shutil.copyfile(update(store, rebuild=True), Path(folder, FILE_NAME))
            database = duckdb.connect(copy, read_only=True, config=_READ_ONLY)
        with database:
            yield database


def _is_current(store: Store, path: Path) -> bool:
    # Anyone who writes to a replaced file leaves a log that makes the new one unopenable.
    return _held(store, path) == tuple(history.names(store)) and not _log(path).exists()


def _held(store: Store, path: Path) -> tuple[str, ...] | None:
    """The results in the file, or None unless it is as this release left it."""
    stamp = store.local.get(_STAMP, Stamp)
    return stamp.results if stamp and stamp.fingerprint == _fingerprint(path) else None


def _fingerprint(path: Path) -> str | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return digest(schema.TABLES, schema.VIEWS, found.st_size, found.st_mtime_ns)


def _replace(store: Store, path: Path, rebuild: bool) -> None:
    import duckdb

    from skill_evals.benchmark.loading import load

    names = history.names(store)
    held = set(() if rebuild else _held(store, path) or ())
    if not held.issubset(names):
        held = set()
    # One name is enough under the lock, and clears away what a killed process left.
    partial = path.with_suffix(".part")
    try:
        for leftover in (partial, _log(partial)):
            leftover.unlink(missing_ok=True)
        if held:
            shutil.copyfile(path, partial)
        load(partial, store, [name for name in names if name not in held])
    except duckdb.Error as error:
        if not held:
            raise _cannot_write(path, error) from error
        _replace(store, path, rebuild=True)
        return
    fingerprint = _fingerprint(partial) or ""
    _log(path).unlink(missing_ok=True)
    partial.replace(path)
    store.local.put(_STAMP, Stamp(fingerprint, tuple(names)))


def _log(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _cannot_write(path: Path, error: Exception) -> SetupError:
    return SetupError(
        f"cannot write {path}: {error}",
        "every result is safe in the store; make room or allow writing there, and try again",
    )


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
            update(store, rebuild=True)
            return _run(store, sql)
    except duckdb.Error as error:
        raise InputError(str(error), hint) from error


def _run(store: Store, sql: str) -> Rows:
    with connect(store) as database:
        found = database.execute(sql)
        return Rows([column[0] for column in found.description], found.fetchall())
