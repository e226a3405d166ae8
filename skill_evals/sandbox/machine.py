"""What a sandbox on this machine has: a fingerprint for each program, module and mounted path.

A fingerprint holds no place or time, so two machines with the same tools give the same ones.
"""

import hashlib
import os
import shlex
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box
from skill_evals.records import digest
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.sandbox.view import lies_in
from skill_evals.traces.faults import Need

ABSENT = ""
PROBE_SECONDS = 120
MOST_FILES = 2000
LARGEST_READ = 64 << 20
# The variables that decide where a module is found.
LOOKUP_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "NODE_PATH")

# A distribution rebuilds the well-known programs for every patch, so those go by their release.
# Others are not started, since `--version` may mean nothing to them. A script's first line holds
# the path of its interpreter, and a Python launcher says nothing of the package behind it.
_PROBE = r"""
program() {
  found=$(type -P -- "$2") && [ -x "$found" ] || { echo "@ $1 -"; return; }
  if [ "$(head -c 2 "$found" | tr -d '\0')" = '#!' ]; then
    echo "@ $1 $(tail -n +2 "$found" | cksum)"
    head -n 1 "$found" | grep -q python && name=${2##*/} && launchers+=("launcher$1" "${name%%.*}")
    return
  fi
  case ${2##*/} in
    python|python3|python3.*|node|git|curl|wget|jq|rg|make|gcc|cc|g++|perl|ruby|java|sqlite3|gh|uv)
      release=$("$found" --version 2>&1 | grep -oE '[0-9]+\.[0-9]+' | head -n 1) ;;
    *) release= ;;
  esac
  echo "@ $1 ${release:-$(cksum < "$found")}"
}
node_module() {
  local IFS=: above=$PWD/. folders=
  while [ "$above" ]; do above=${above%/*}; folders+=$above/node_modules:; done
  for folder in $folders$NODE_PATH; do
    found=$folder/$2/package.json
    [ -f "$found" ] && { echo "@ $1 $(cksum < "$found")"; return; }
  done
  echo "@ $1 -"
}
python_modules() {
  [ $# = 0 ] || "${python[@]}" -B - "$@" 2>/dev/null <<'END'
import sys
path, sys.path = sys.path, list(filter(None, sys.path))  # a workspace may have a glob.py
import glob, importlib.util, os, zlib
sys.path = path
for number, name in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        spec = importlib.util.find_spec(name)
    except Exception:
        spec = None
    if not spec:
        print("@", number.replace("launcher", "unknown"), "-")
    else:
        place = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
        beside = os.listdir(os.path.dirname(place)) if os.path.exists(place) else []
        releases = sorted(n for n in beside if n.lower().startswith(spec.name.lower() + "-"))
        files = [spec.origin or ""]
        if spec.submodule_search_locations and not releases:
            files = sorted(glob.glob(glob.escape(place) + "/**/*.py", recursive=True))[:2000]
        code = b"".join(open(file, "rb").read() for file in files if os.path.isfile(file))
        print("@", number.replace("launcher", ""), zlib.crc32(code), *releases)
END
}
"""
_DONE = "@ done"


class Machine:
    """Asks a sandbox once for each need, and remembers that for one command."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[tuple[str, Need], str] = {}
        self.content = cache(_of_files)

    def fingerprints(
        self,
        sandbox: Sandbox,
        env: Mapping[str, str],
        needs: Collection[Need],
        again: Collection[Need] = (),
        *,
        site: bool = True,
    ) -> dict[Need, str]:
        """Those in `again` are probed again. Without `site`, Python's installed packages are
        not seen, as from a virtual environment."""
        env = {name: env[name] for name in LOOKUP_VARIABLES if name in env}
        place = digest(sandbox.kind, sandbox.docker, env, site)
        with self._lock:
            unknown = [need for need in needs if need in again or (place, need) not in self._known]
            paths = {need for need in unknown if need.kind == "path"}
            found = {need: _mounted(Path(need.name), sandbox) for need in paths}
            found |= _in_box(sandbox, env, [need for need in unknown if need not in paths], site)
            self._known |= {(place, need): value for need, value in found.items()}
            return {need: self._known[place, need] for need in needs}


def probe(box: Box, needs: Sequence[Need], python: Sequence[str] = ("python3",)) -> dict[Need, str]:
    """Their fingerprints, as a command in the workspace finds them. Modules are left out where
    `python` does not start."""
    lines, modules = [_PROBE, "launchers=()", f"python=({shlex.join(python)})"], []
    for number, need in enumerate(needs):
        if need.kind == "Python module":
            modules += [str(number), need.name]
        else:
            function = "program" if need.kind == "program" else "node_module"
            lines.append(shlex.join([function, str(number), need.name]))
    lines += [f'python_modules "${{launchers[@]}}" {shlex.join(modules)}', f"echo {_DONE}"]
    # In a file, since a restored workspace takes a command to need whatever it names.
    with NamedTemporaryFile(dir=box.home, buffering=0) as script:
        script.write("\n".join(lines).encode(errors="replace"))
        command = f". {shlex.quote(box.inside(Path(script.name)))}"
        output = box.run_command(command, PROBE_SECONDS).output
    if _DONE not in output.splitlines():
        raise SetupError(
            f"cannot see which programs the sandbox has: {output.strip()[-300:] or 'no answer'}",
            "see `skill-evals doctor`",
        )
    said: dict[str, list[str]] = {}
    for words in (line.split() for line in output.splitlines() if line.startswith("@ ")):
        said.setdefault(words[1], []).extend(words[2:])
    found = {need: said[str(number)] for number, need in enumerate(needs) if str(number) in said}
    return {need: ABSENT if words == ["-"] else digest(words)[:12] for need, words in found.items()}


def _in_box(
    sandbox: Sandbox, env: Mapping[str, str], needs: Sequence[Need], site: bool
) -> dict[Need, str]:
    if not needs or sandbox.kind == "file_tools":
        return dict.fromkeys(needs, ABSENT)
    asked = {need: whole(need) for need in needs}
    with open_box(sandbox, env, network=False) as box:
        found = probe(box, [*{*asked.values()}], ("python3",) if site else ("python3", "-S"))
    return {need: found.get(asked[need], ABSENT) for need in needs}


def whole(need: Need) -> Need:
    """A Python package, for one of its modules."""
    return Need(need.kind, need.name.partition(".")[0]) if need.kind == "Python module" else need


def _mounted(path: Path, sandbox: Sandbox) -> str:
    path = Path(os.path.realpath(path))
    if not (lies_in(path, sandbox.mounts) and os.path.exists(path)):  # noqa: PTH110 - never raises
        return ABSENT
    return _of_files(path)


def _of_files(path: Path) -> str:
    files = islice(_files(path), MOST_FILES)
    return digest([(os.fsencode(file.relative_to(path)), _content(file)) for file in files])[:12]


def _files(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(set(folders) - {"__pycache__", ".git"})
        yield from (Path(folder, name) for name in sorted(names))


def _content(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            size = file.stat().st_size
            return (
                hashlib.sha256(file.read_bytes()).hexdigest() if size <= LARGEST_READ else str(size)
            )
    return ""
