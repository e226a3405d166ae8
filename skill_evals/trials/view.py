"""What a confined process may see of this machine: its programs, and nothing of the operator's."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from skill_evals.records import Record

SYSTEM = tuple(
    map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix"))
)
_SYSTEM_AND_ABOVE = {*SYSTEM, Path("/")}
# Machine-wide skills, memory and hooks; private keys; and our own examples with their evals.
ALWAYS_HIDDEN = (
    *(
        Path("/etc", name)
        for name in ("claude-code", "codex", "gemini-cli", "github-copilot", "opencode")
    ),
    *(Path("/etc", name) for name in ("shadow", "ssh", "ssl/private")),
    Path(__file__).resolve().parents[1],
    Path(sysconfig.get_path("purelib"), "skill_evals"),
)
CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)
PROXIES = tuple(
    spelling
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelling in (name, name.lower())
)


class View(Record, frozen=True):
    """Where one path lies inside another, the deeper one decides."""

    shown: tuple[Path, ...]
    hidden: tuple[Path, ...]
    path: tuple[str, ...]


def machine_view(hidden: tuple[Path, ...], mounts: tuple[Path, ...]) -> View:
    home = Path.home().resolve()
    private = [path for path in hidden if path != home and path not in home.parents]
    shown = [*SYSTEM, *mounts, Path("/etc/resolv.conf").resolve(), *_certificates()]
    programs = [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs += [Path(sys.base_prefix, "bin"), *map(Path, ("/usr/local/bin", "/usr/bin", "/bin"))]
    # A virtual environment's python is a link to an installation elsewhere.
    linked = [Path(found).resolve().parent for found in filter(None, [shutil.which("python3")])]
    for folder in (*programs, *linked):
        prefix = folder.parent
        if (
            folder.name == "bin"
            and (prefix / "lib").is_dir()
            and not (home / ".local").is_relative_to(prefix.resolve())
            and not lies_in(prefix.resolve(), private)
            and not lies_in(prefix, shown)
        ):
            shown.append(prefix)
    usable = [str(folder) for folder in programs if lies_in(folder, shown)]
    return View(
        shown=tuple(dict.fromkeys(path for path in shown if path.exists())),
        hidden=tuple(
            path
            for path in dict.fromkeys((home, *hidden, *ALWAYS_HIDDEN))
            if os.path.exists(path)  # noqa: PTH110 - Path.exists raises where it may not look
            and path not in _SYSTEM_AND_ABOVE
        ),
        path=tuple(dict.fromkeys(usable)),
    )


def container_view(hidden: tuple[Path, ...], mounts: tuple[Path, ...]) -> View:
    """The image brings the programs, so only mounts and certificates are shown."""
    shown = (*mounts, *_certificates())
    hidden = machine_view(hidden, mounts).hidden
    return View(tuple(path for path in shown if path.exists()), hidden, path=())


def lies_in(path: Path, folders: Iterable[Path]) -> bool:
    """Ten times quicker than `is_relative_to`, and every trial asks some hundred times."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def _certificates() -> list[Path]:
    return [Path(os.environ[name]) for name in CERTIFICATES if os.environ.get(name)]


def base_environment() -> dict[str, str]:
    """The operator's variables that a trial gets, and fixed values for the rest."""
    return {name: os.environ[name] for name in CERTIFICATES + PROXIES if name in os.environ} | {
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TERM": "dumb",
        "SHELL": "/bin/bash",
        "USER": "agent",
        "TZ": "UTC",
        "DO_NOT_TRACK": "1",
    }
