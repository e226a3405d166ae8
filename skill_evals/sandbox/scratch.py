"""Where boxes live, and the reaper that clears them away however this process ends."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from skill_evals.errors import SetupError

# A socket's path may have 103 bytes on macOS. A box's own folders take 27 of them, and the name
# of a socket in Claude Code's sandbox takes 35.
LONGEST_SHORT_ROOT = 41
# Its standard input closes when we end, even by kill -9. Python starts only if a box is left.
_REAPER = 'read -r _; command -p rmdir "$2" || exec "$0" -P -m "$1" "$2"'
_lock = threading.Lock()
_reapers: dict[Path, subprocess.Popen[bytes]] = {}


def scratch_root(hidden: tuple[Path, ...], *, short: bool = False) -> Path:
    """The parent of all this user's boxes, outside the folders that agents may not see.

    A `short` one leaves room for the sockets that a harness's own sandbox makes in a box.
    """
    name = f"work-{os.getuid()}"
    places = [Path(place).resolve() for place in (tempfile.gettempdir(), "/tmp", "/var/tmp")]
    outside = [place for place in places if not any(map(place.is_relative_to, hidden))]
    fitting = [
        place
        for place in (outside if short else ())
        if len(bytes(place / name)) <= LONGEST_SHORT_ROOT and os.access(place, os.W_OK)
    ]
    root = (fitting or outside or places)[0] / name
    root.mkdir(mode=0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise SetupError(f"{root} belongs to another user", "remove it, or set TMPDIR")
    return root


def new_folder(root: Path) -> Path:
    with _lock:
        ours = next((folder for folder in _reapers if folder.parent == root), None)
        if ours is None:
            ours = Path(tempfile.mkdtemp(dir=root, prefix=""))
            _reapers[ours] = subprocess.Popen(
                ["/bin/sh", "-c", _REAPER, sys.executable, __name__, ours],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    ours.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(dir=ours, prefix=""))


def end_strays(folder: Path) -> None:
    """Kill what left its process group, known by a HOME inside `folder`."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("HOME", "").startswith(f"{folder}/"):
                group = os.getpgid(process.pid)
                process.kill()
                os.killpg(group, signal.SIGKILL)


def remove(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the agent took away permissions, or nested folders without end
        env = {"PATH": os.defpath}
        for argv in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*argv, folder], env=env, capture_output=True, check=False)


if __name__ == "__main__":
    abandoned = Path(sys.argv[1])
    end_strays(abandoned)
    remove(abandoned)
