"""Which of the operator's programs a sandbox shows: toolchains whole, other programs one by one,
and nothing that belongs to a project."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from glob import glob
from itertools import takewhile
from pathlib import Path

from skill_evals.patterns import lazy

# A `bin` folder belongs to a toolchain if one of these lies beside it.
TOOLCHAIN_MARKS = (
    "pyvenv.cfg",
    "conda-meta",
    "Cellar",  # Homebrew
    "pkg/tool",  # Go
    "include/node",
    "lib/node_modules",
    "lib/ruby",
    "lib/perl5",
    "lib/rustlib",
    "lib/jvm.cfg",
    "lib/pkgconfig",  # `make install`
    "lib/python3*/os.py",
    "lib/maven-core-*.jar",
    "lib/gradle-*.jar",
)
# Settings inside a toolchain, which may hold a registry's token.
# The last holds what `conda env config vars` has set.
TOOLCHAIN_SETTINGS = (".condarc", "condarc", "pip.conf", "etc/npmrc", ".npmrc", "conda-meta/state")
PROJECT_MARKS = (
    *(".git", ".hg", ".svn", ".jj", ".env", ".env.local", ".envrc", ".venv"),
    *("pyproject.toml", "setup.py", "requirements.txt", "package.json", "Gemfile", "Cargo.toml"),
    *("go.mod", "pom.xml", "build.gradle", "composer.json", "Makefile"),
)
# Version managers are often git clones, and are no projects.
MANAGER_MARKS = ("nvm.sh", "libexec/*env", "bin/asdf", "bin/brew", "bin/bun")
# A script, ELF, and Mach-O for one architecture or several.
PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# WSL puts Windows on PATH, where thousands of files are executable and slow to open.
WINDOWS_DRIVE = lazy(r"/mnt/[a-z]/")
LOCAL_PROGRAMS = Path("/usr/local/bin")
MOST_LINKS = 20


def lies_in(path: Path, folders: Iterable[Path]) -> bool:
    """Ten times quicker than `is_relative_to`, and every trial asks some hundred times."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


class Programs:
    """Gathers what must be shown, besides `given`, for the folders of a PATH to work.

    `shown` holds real paths, and `links` the other names by which they are reached."""

    def __init__(self, given: Sequence[Path], private: Sequence[Path]) -> None:
        self.shown: list[Path] = []
        self.masked: list[Path] = []
        self.links: dict[Path, Path] = {}
        self.variables: dict[str, str] = {}
        self._given, self._private = given, private
        # The parts of each path that is given or shown.
        self._seen = {path.parts for path in given}
        self._home = Path.home().resolve()
        # Folders that hold a little of everything, so no mark in them says what the rest is.
        self._shared = {self._home, self._home / ".local", *self._home.parents}
        self._shared |= {Path(place).resolve() for place in (tempfile.gettempdir(), "/tmp")}
        # Every box asks anew, and many programs lie in the same few folders.
        self._has, self._real = cache(_has), cache(_real)
        self._in_project = cache(self._is_in_project)
        self._toolchain_of = cache(self._find_toolchain)

    def add(self, folder: Path) -> bool:
        """Show what may be shown of a folder on PATH, and say whether that is anything."""
        if lies_in(folder, self._given):
            self._follow_python(folder)
            if folder == LOCAL_PROGRAMS:  # often links to what is installed elsewhere
                for entry in filter(Path.is_symlink, _entries(folder)):
                    self._add_program(entry)
            return True
        real = self._real(folder)
        if lies_in(real, self._given):
            self._link(folder)
            return True
        if not os.path.isdir(real) or WINDOWS_DRIVE.match(str(real)):  # noqa: PTH112
            return False
        if folder.name == "shims" or folder.parent.name == ".volta":
            return self._add_shims(folder)
        if self._add_toolchain(folder):
            self._link(folder)
            return True
        if not self._holds_single_programs(real):
            return False
        added = [self._add_program(entry, own=real) for entry in _entries(folder)]
        return any(added)

    def _add_shims(self, folder: Path) -> bool:
        """Those of pyenv and its kin. Others need the operator's home folder, and without it
        would only stand in the way of the system's programs."""
        root = self._real(folder.parent)
        if not _has(root, ["versions"]) or not self._may_show(root):
            return False
        self._show(folder.parent)
        variable = f"{root.name.lstrip('.').upper()}_VERSION"
        if variable in os.environ:
            self.variables[variable] = os.environ[variable]
        return True

    def _add_toolchain(self, folder: Path) -> bool:
        """Show the toolchain or the Node packages that `folder` is part of, if there are any."""
        root = self._toolchain_of(folder)
        if root and self._show(root):
            self._follow_python(root / "bin")
        return root is not None

    def _find_toolchain(self, folder: Path) -> Path | None:
        if "node_modules" in folder.parts:
            root = Path(*folder.parts[: folder.parts.index("node_modules") + 1])
        elif folder.name in ("bin", "sbin", "condabin") and _has(folder.parent, TOOLCHAIN_MARKS):
            root = folder.parent
        else:
            return None
        return root if self._may_show(self._real(root)) else None

    def _follow_python(self, folder: Path) -> None:
        """A virtual environment's python is a link to an installation elsewhere."""
        if _has(folder.parent, ["pyvenv.cfg"]):
            for hop in _hops(folder / "python")[1:]:
                self._add_toolchain(hop.parent)
                self._link(hop)

    def _add_program(self, path: Path, own: Path | None = None) -> bool:
        """`own` is a folder that is known to hold single programs."""
        real = self._real(path)
        if not (first_line := _first_line_of_program(real)):
            return False
        if not self._is_shown(real) and not self._add_toolchain(real.parent):
            if real.parent != own and not self._holds_single_programs(real.parent):
                return False
            self._note_shown(real)
        for hop in _hops(path) if self._is_shown(path) else [path]:
            self._link(hop)
        # pip writes the interpreter on the first line; pipx and uv keep it in a venv.
        if named := re.match(rb"#!\s*(/\S+)", first_line):
            interpreter = Path(os.fsdecode(named[1]))
            self._add_toolchain(interpreter.parent)
            self._link(interpreter)
        if path.name == "rustup":
            self._add_rust()
        return True

    def _add_rust(self) -> None:
        """cargo and rustc are rustup, which looks for the real ones in its own folder."""
        root = self._real(Path(os.environ.get("RUSTUP_HOME") or self._home / ".rustup"))
        if _has(root, ["toolchains"]) and self._may_show(root):
            self._show(root)
            self.variables["RUSTUP_HOME"] = str(root)

    def _holds_single_programs(self, real: Path) -> bool:
        if lies_in(real, self._private):
            return False
        if real in (self._home / "bin", self._home / ".local/bin"):
            return True
        # Programs with a `lib` beside them are no use alone, and may be anybody's.
        with_library = real.parent not in self._shared and _has(real.parent, ["lib"])
        return not (real.name == "bin" and with_library) and not self._in_project(real)

    def _may_show(self, real: Path) -> bool:
        if real in self._shared or lies_in(real, self._private):
            return False
        if real == self._real(Path(sys.prefix)):  # the operator chose it for this very work
            return not _has(real, PROJECT_MARKS)
        return not self._in_project(real)

    def _is_in_project(self, real: Path) -> bool:
        folders = list(takewhile(lambda one: one not in self._shared, (real, *real.parents)))
        marked = [folder for folder in folders if self._has(folder, PROJECT_MARKS)]
        # All that a version manager has installed is its own, whatever marks that holds.
        return bool(marked) and not any(
            self._has(folder, MANAGER_MARKS) for folder in folders[folders.index(marked[-1]) :]
        )

    def _is_shown(self, path: Path) -> bool:
        parts = path.parts
        return any(parts[:depth] in self._seen for depth in range(len(parts) + 1))

    def _note_shown(self, real: Path) -> None:
        self.shown.append(real)
        self._seen.add(real.parts)

    def _show(self, root: Path) -> bool:
        """Whether it was not shown before."""
        real = self._real(root)
        if new := not self._is_shown(real):
            self._note_shown(real)
            for folder in (real, *real.glob("envs/*")):
                self.masked += _files(*(folder / name for name in TOOLCHAIN_SETTINGS))
        self._link(root)
        return new

    def _link(self, path: Path) -> None:
        real = self._real(path)
        if not self._is_shown(path) and self._is_shown(real):
            self.links[path] = real


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this bears a loop of links."""
    return Path(os.path.realpath(path))


def _has(folder: Path, marks: Iterable[str]) -> bool:
    return any(
        glob(mark, root_dir=folder) if "*" in mark else os.path.lexists(f"{folder}/{mark}")  # noqa: PTH207
        for mark in marks
    )


def _files(*paths: Path) -> list[Path]:
    return list(filter(os.path.isfile, paths))


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return []


def _first_line_of_program(path: Path) -> bytes:
    """Empty for anything but a program."""
    with suppress(OSError):
        if path.is_file() and shutil.which(path):
            with path.open("rb") as file:
                line = file.readline(1000)
            return line if line.startswith(PROGRAM_STARTS) else b""
    return b""


def _hops(path: Path) -> list[Path]:
    """The path, what it links to, and so on."""
    hops = [path]
    with suppress(OSError):
        while len(hops) < MOST_LINKS:
            hops.append(Path(os.path.normpath(hops[-1].parent / hops[-1].readlink())))
    return hops
