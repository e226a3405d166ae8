import importlib
import re
from pathlib import Path

import skill_evals
from skill_evals.patterns import LazyPattern, lazy

PACKAGE = Path(skill_evals.__file__).parent


def test_a_lazy_pattern_matches_with_its_flags():
    assert lazy("a+", re.IGNORECASE).findall("Aa b a") == ["Aa", "a"]
    assert lazy(rb"a+").sub(b"-", b"Aa b a") == b"A- b -"


def test_every_lazy_pattern_compiles():
    """Importing its module no longer shows that."""
    files = (file for file in PACKAGE.rglob("*.py") if "= lazy(" in file.read_text())
    names = (".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts) for file in files)
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    patterns = [value for value in values if isinstance(value, LazyPattern)]
    assert len([pattern.groups for pattern in patterns]) > 100
