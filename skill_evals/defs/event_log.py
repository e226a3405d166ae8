"""Dagster's SQLite event log, with its engines kept. The files on disk are the same.

Dagster makes an engine, and so compiles its SQL again, for every statement. That is about half of
what a run costs, which someone at a terminal waits for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any, Self

from dagster._core.storage.event_log import SqliteEventLogStorage
from sqlalchemy import Connection, Engine, NullPool, QueuePool, create_engine

BUSY_SECONDS = 30


class EventLog(SqliteEventLogStorage):
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Connection]:
        with self._db_lock:
            url = self.conn_string_for_shard(shard)
            engine = self._index if shard == "index" else _run_engine(url)
            if shard not in self._initialized_dbs:
                self._initdb(engine)
                self._initialized_dbs.add(shard)
            with engine.begin() as connection:
                yield connection

    @cached_property
    def _index(self) -> Engine:
        return _engine(self.conn_string_for_shard("index"), QueuePool)

    def dispose(self) -> None:
        self._index.dispose()
        super().dispose()


@lru_cache(maxsize=4)
def _run_engine(url: str) -> Engine:
    """Not pooled: the UI follows a run by its file, which is written when a connection closes."""
    return _engine(url, NullPool)


def _engine(url: str, pool: type[NullPool | QueuePool]) -> Engine:
    options = {"timeout": BUSY_SECONDS, "check_same_thread": False}
    return create_engine(url, poolclass=pool, connect_args=options)
