"""Gives a box the packages of an environment, read-only, under a virtual environment of its own.

What setup or the agent installs goes into that one, and so ends with the trial.
"""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces.faults import Need

# In a box's home folder.
FOLDER = ".environment"
# In a built folder.
PYTHON, NODE = "python", "node_modules"

_PIP = "import sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"
# The first lines of a script that an installer wrote, with a short or a long path to Python.
_LAUNCHER = lazy(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n")
# Where a workspace has no package.json, npm would take our folder above it for the project's.
_NPM = """#!/bin/sh
npm=$(PATH=${{PATH#*/{folder}/bin:}} command -v npm)
case " $* " in *" install "* | *" i "* | *" add "*)
  [ "$("$npm" prefix)" != {above} ] || mkdir -p node_modules ;;
esac
exec "$npm" "$@"
"""


class Interpreter(Record, frozen=True):
    """The Python that a sandbox has. Packages built for it serve any of the same `kind`."""

    path: str
    release: str
    kind: str


class Packages(Record, frozen=True):
    folder: Path
    python: Interpreter | None = None

    def places(self, home: Path) -> dict[Path, Path]:
        """Where in a box each part goes. Node looks in every folder above a script."""
        parts = {home / FOLDER / "packages": PYTHON, home.parent / NODE: NODE}
        return {
            at: self.folder / part for at, part in parts.items() if (self.folder / part).is_dir()
        }

    def provides(self) -> Iterator[Need]:
        for name in (path.name.partition(".")[0] for path in self.folder.glob(f"{PYTHON}/*")):
            if name.isidentifier() and name not in ("bin", "__pycache__"):
                yield Need("Python module", name)
        for pattern in ("[!.@]*", "@*/*"):
            for path in (self.folder / NODE).glob(pattern):
                yield Need("Node module", str(path.relative_to(self.folder / NODE)))
        programs = [*self.folder.glob(f"{PYTHON}/bin/*"), *self.folder.glob(f"{NODE}/.bin/*")]
        own = ("python", "python3", "pip", "pip3") if self.python else ()
        yield from (Need("program", name) for name in (*own, *(path.name for path in programs)))

    def add_to(self, home: Path, inside: Callable[[Path], str]) -> None:
        """All but `places`, which each kind of box shows in its own way."""
        (programs := home / FOLDER / "bin").mkdir(parents=True)
        if self.python:
            self._add_python(self.python, home / FOLDER, inside)
        if (self.folder / NODE).is_dir():
            modules = PurePosixPath(inside(home.parent / NODE))
            for program in self.folder.glob(f"{NODE}/.bin/*"):
                _put(programs / program.name, modules / ".bin" / program.name)
            above = shlex.quote(str(modules.parent))
            _put(programs / "npm", _NPM.format(folder=FOLDER, above=above).encode())

    def _add_python(self, python: Interpreter, venv: Path, inside: Callable[[Path], str]) -> None:
        real, packages = PurePosixPath(python.path), inside(venv / "packages")
        (venv / "pyvenv.cfg").write_text(
            f"home = {real.parent}\ninclude-system-site-packages = false\n"
        )
        (site := venv / f"lib/python{python.release}/site-packages").mkdir(parents=True)
        (site / "environment.pth").write_text(f"import site; site.addsitedir({packages!a})\n")
        for name in ("python", "python3", f"python{python.release}"):
            _put(venv / "bin" / name, real)
        first_line = f"#!{inside(venv / 'bin/python3')}\n".encode()
        for name in ("pip", "pip3"):
            _put(venv / "bin" / name, first_line + _PIP.encode())
        for program in self.folder.glob(f"{PYTHON}/bin/*"):
            content: bytes | PurePosixPath = PurePosixPath(packages, "bin", program.name)
            if program.is_file() and not program.is_symlink():
                with program.open("rb") as file:
                    if launcher := _LAUNCHER.match(start := file.read(4096)):
                        content = first_line + start[launcher.end() :] + file.read()
            _put(venv / "bin" / program.name, content)


def _put(program: Path, content: bytes | PurePosixPath) -> None:
    """A script or a link. The first of a name stays."""
    if program.is_symlink() or program.exists():
        return
    if isinstance(content, bytes):
        program.write_bytes(content)
        program.chmod(0o755)
    else:
        program.symlink_to(content)
