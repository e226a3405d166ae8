"""What a sandbox on this machine has: a fingerprint for each program, module and mounted path.

A fingerprint holds no place or time, so two machines with the same tools give the same ones.
"""

import hashlib
import os
import shlex
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from skill_evals.errors import SetupError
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
  found=$(type -P -- "$2") && [ -x "$found" ] || { echo "@ $1"; return; }
  if [ "$(head -c 2 "$found" | tr -d '\0')" = '#!' ]; then
    echo "@ $1 $(tail -n +2 "$found" | cksum)"
    head -n 1 "$found" | grep -q python && launchers+=("$1" "${2##*/}")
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
  local IFS=:
  for folder in $NODE_PATH; do
    found=$folder/$2/package.json
    [ -f "$found" ] && { echo "@ $1 $(cksum < "$found")"; return; }
  done
  echo "@ $1"
}
python_modules() {
  [ $# = 0 ] || ! type -P python3 >/dev/null || python3 -B - "$@" <<'END'
import glob, importlib.util, os, sys, zlib
for number, name in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        spec = None
    if spec:
        place = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
        beside = os.listdir(os.path.dirname(place)) if os.path.exists(place) else []
        releases = sorted(n for n in beside if n.lower().startswith(spec.name.lower() + "-"))
        files = [spec.origin or ""]
        if spec.submodule_search_locations and not releases:
            files = sorted(glob.glob(glob.escape(place) + "/**/*.py", recursive=True))[:2000]
        code = b"".join(open(file, "rb").read() for file in files if os.path.isfile(file))
        print("@", number, zlib.crc32(code), *releases)
END
}
"""
_DONE = "@ done"


class Machine:
    """Asks a sandbox once for each need, and remembers that for one command."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[tuple[str, Need], str] = {}

    def fingerprints(
        self,
        sandbox: Sandbox,
        env: Mapping[str, str],
        needs: Collection[Need],
        again: Collection[Need] = (),
    ) -> dict[Need, str]:
        """Those in `again` are looked at anew."""
        env = {name: env[name] for name in LOOKUP_VARIABLES if name in env}
        place = digest(sandbox.kind, sandbox.docker, env)
        with self._lock:
            unknown = [need for need in needs if need in again or (place, need) not in self._known]
            paths = {need for need in unknown if need.kind == "path"}
            found = {need: _mounted(Path(need.name), sandbox) for need in paths}
            found |= _in_box(sandbox, env, [need for need in unknown if need not in paths])
            self._known |= {(place, need): value for need, value in found.items()}
            return {need: self._known[place, need] for need in needs}


def _in_box(sandbox: Sandbox, env: Mapping[str, str], needs: Sequence[Need]) -> dict[Need, str]:
    if not needs or sandbox.kind == "file_tools":
        return dict.fromkeys(needs, ABSENT)
    lines, modules = [_PROBE, "launchers=()"], []
    for number, need in enumerate(needs):
        if need.kind == "Python module":
            modules += [str(number), need.name]
        else:
            probe = "program" if need.kind == "program" else "node_module"
            lines.append(shlex.join([probe, str(number), need.name]))
    lines += [f'python_modules "${{launchers[@]}}" {shlex.join(modules)}', f"echo {_DONE}"]
    with open_box(sandbox, env, network=False) as box:
        output = box.run_command("\n".join(lines), PROBE_SECONDS).output
    if _DONE not in output.splitlines():
        raise SetupError(
            f"cannot see which programs the sandbox has: {output.strip()[-300:] or 'no answer'}",
            "see `skill-evals doctor`",
        )
    said: dict[str, list[str]] = {}
    for words in (line.split() for line in output.splitlines() if line.startswith("@ ")):
        said.setdefault(words[1], []).extend(words[2:])
    found = (said.get(str(number)) for number in range(len(needs)))
    return {
        need: digest(words)[:12] if words else ABSENT
        for need, words in zip(needs, found, strict=True)
    }


def _mounted(path: Path, sandbox: Sandbox) -> str:
    path = Path(os.path.realpath(path))
    if not (lies_in(path, sandbox.mounts) and os.path.exists(path)):  # noqa: PTH110 - never raises
        return ABSENT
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
