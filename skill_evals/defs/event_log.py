"""Dagster's SQLite event log, made quicker. The files on disk are the same.

Dagster makes an engine, and so compiles its SQL again, for every statement, and loads all its
migrations twice for every run. That is over half of what a run costs, which someone at a terminal
waits for.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, Self

from dagster._core.storage.event_log import SqliteEventLogStorage
from sqlalchemy import Connection, Engine, NullPool, QueuePool, create_engine, inspect

BUSY_SECONDS = 30
INDEX = "index"


class EventLog(SqliteEventLogStorage):
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Connection]:
        with self._db_lock:
            engine = self._index if shard == INDEX else _run_engine(self.path_for_shard(shard))
            if shard not in self._initialized_dbs:
                if shard == INDEX or not self._copy_tables(shard):
                    self._initdb(engine)
                self._initialized_dbs.add(shard)
            with engine.begin() as connection:
                yield connection

    def has_table(self, table_name: str) -> bool:
        return inspect(self._index).has_table(table_name)

    def _copy_tables(self, shard: str) -> bool:
        """Gives a new run's file the index's tables. False where the file has some already."""
        with self._index.connect() as index:
            listed = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
            statements = index.exec_driver_sql(listed).scalars().all()
            revision = index.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        with closing(_open(self.path_for_shard(shard), "OFF")) as new:
            with new:
                new.execute("BEGIN IMMEDIATE")
                if new.execute(listed).fetchone():
                    return False
                for statement in statements:
                    new.execute(statement)
                new.execute("INSERT INTO alembic_version VALUES (?)", [revision])
            new.execute("PRAGMA journal_mode=WAL")
        return True

    @cached_property
    def _index(self) -> Engine:
        opener = partial(_open, self.path_for_shard(INDEX), "NORMAL")
        return create_engine("sqlite://", creator=opener, poolclass=QueuePool)

    def dispose(self) -> None:
        self._index.dispose()
        super().dispose()


@lru_cache(maxsize=4)
def _run_engine(path: str) -> Engine:
    """Not pooled: the UI follows a run by its file, which is written when a connection closes.
    Not synced: a power cut can then spoil the log of the one run that it ended."""
    return create_engine("sqlite://", creator=partial(_open, path, "OFF"), poolclass=NullPool)


def _open(path: str, synchronous: Literal["OFF", "NORMAL"]) -> sqlite3.Connection:
    connection = sqlite3.connect(path, BUSY_SECONDS, check_same_thread=False)
    connection.execute(f"PRAGMA synchronous={synchronous}")
    return connection
