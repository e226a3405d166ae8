"""Loads the two kinds of plug-in, harnesses and checks, from entry points."""

import importlib
import inspect
import logging
import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

# Finding them reads every installed package's metadata.
_installed = cache(entry_points)


def plugin_classes(group: str, base: type, only: str | None = None) -> Iterator[Any]:
    """Subclasses of `base` in each module, or package of modules, that `group` names.

    With `only`, a package's other modules are not imported.
    """
    for entry in _installed().select(group=group):
        try:
            modules = _with_children(importlib.import_module(entry.module), only)
        except Exception as error:  # someone else's broken package must not stop ours
            logging.getLogger(__name__).warning("plug-in %s did not load: %r", entry.value, error)
            continue
        for module in modules:
            for value in vars(module).values():
                if inspect.isclass(value) and issubclass(value, base):
                    yield value


def _with_children(module: ModuleType, only: str | None) -> list[ModuleType]:
    names = [child.name for child in pkgutil.iter_modules(getattr(module, "__path__", []))]
    wanted = [f"{module.__name__}.{name}" for name in names if only in (None, name)]
    return [module, *map(importlib.import_module, wanted)]
