"""What comes with the package, wherever it was installed from: examples, the manual, extras."""

import shlex
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def examples() -> Path:
    return _folder("examples", "data/skills")


def manual(topic: str = "") -> Path:
    """A page for a hint to name, or with no topic the folder of them all."""
    folder = _folder("docs", "docs")
    return folder / f"{topic}.md" if topic else folder


def how_to_install(extra: str) -> str:
    """Names the extra's own packages: no index has ours, and the user may have no clone."""
    from importlib.metadata import distribution

    ours = distribution("skill-evals")
    lines = (line.partition(";") for line in ours.requires or ())
    wanted = [name.strip() for name, _, marker in lines if extra in shlex.split(marker)]
    # An environment that uv made has no pip.
    by_uv = (ours.read_text("INSTALLER") or "").strip() == "uv"
    pip = [sys.executable, "-m", "pip", "install"]
    installer = ["uv", "pip", "install", "--python", sys.executable] if by_uv else pip
    return f"run: {shlex.join([*installer, *wanted])}"


def _folder(in_wheel: str, in_checkout: str) -> Path:
    packaged = _PACKAGE / in_wheel
    return packaged if packaged.is_dir() else _PACKAGE.parent / in_checkout
