"""Tells a fault of Dagster's database from one of ours. Importing this does not import Dagster."""

from traceback import walk_tb

from skill_evals.errors import UserError

STORAGE_MODULES = ("dagster._core.storage", "sqlalchemy", "alembic")


def storage_fault(error: BaseException | None) -> BaseException | None:
    """The first cause that came from Dagster's storage. Half-made tables, a cut file and a full
    disk each raise another class."""
    chain: list[BaseException] = []
    # An error that is raised again from its own effect makes the chain a ring.
    while error is not None and not isinstance(error, UserError) and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return next(filter(_is_from_storage, reversed(chain)), None)


def _is_from_storage(error: BaseException) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(module.startswith(STORAGE_MODULES) for module in modules)
