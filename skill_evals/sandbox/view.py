"""What a confined process may see of this machine: its programs, and nothing of the operator's."""

import os
import re
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from skill_evals.records import Record
from skill_evals.sandbox.toolchains import Programs, lies_in

__all__ = ["PROXIES", "View", "base_environment", "container_view", "lies_in", "machine_view"]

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
    *(Path("/etc", name) for name in ("shadow", "shadow-", "gshadow", "gshadow-")),
    *(Path("/etc", name) for name in ("ssh", "ssl/private")),
    Path(__file__).resolve().parents[1],
    Path(sysconfig.get_path("purelib"), "skill_evals"),
)
# Hidden where they hold a password: an agent's own installer may need the rest.
INDEX_SETTINGS = (
    *(Path("/etc", name) for name in ("pip.conf", "xdg/pip/pip.conf", "uv/uv.toml", "npmrc")),
    *(Path(prefix, "etc/npmrc") for prefix in ("/usr", "/usr/local")),
)
CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CODEX_CA_CERTIFICATE",
    "CARGO_HTTP_CAINFO",
    "BUNDLE_SSL_CA_CERT",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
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
    # Other names for what is shown, and the variables by which toolchains find their parts.
    links: dict[Path, Path] = {}
    variables: dict[str, str] = {}


def machine_view(hidden: tuple[Path, ...], mounts: tuple[Path, ...]) -> View:
    home = Path.home().resolve()
    private = [path for path in hidden if path != home and path not in home.parents]
    given = [*SYSTEM, *mounts, Path("/etc/resolv.conf").resolve(), *_certificates()]
    folders = [Path(os.path.normpath(entry)) for entry in os.get_exec_path() if entry[:1] == "/"]
    folders += [Path(sys.base_prefix, "bin"), *map(Path, ("/usr/local/bin", "/usr/bin", "/bin"))]
    programs = Programs(given, private)
    usable = [folder for folder in dict.fromkeys(folders) if programs.add(folder)]
    # A project under /opt or /usr is shown with the system, but its secrets are not.
    beside = [one / ".env" for folder in usable for one in (folder, folder.parent)]
    secrets = [path for path in beside if lies_in(path, SYSTEM) and not lies_in(path, mounts)]
    secrets += filter(_holds_password, INDEX_SETTINGS)
    return View(
        shown=tuple(dict.fromkeys(path for path in (*given, *programs.shown) if path.exists())),
        hidden=_hidden(*hidden, *programs.masked, *filter(os.path.isfile, secrets)),
        path=tuple(map(str, usable)),
        links=programs.links,
        variables=programs.variables,
    )


def container_view(hidden: tuple[Path, ...], mounts: tuple[Path, ...]) -> View:
    """The image brings the programs, so only mounts and certificates are shown."""
    shown = (*mounts, *_certificates())
    return View(tuple(path for path in shown if path.exists()), _hidden(*hidden), path=())


def _hidden(*paths: Path) -> tuple[Path, ...]:
    return tuple(
        path
        for path in dict.fromkeys((Path.home().resolve(), *paths, *ALWAYS_HIDDEN))
        if os.path.exists(path)  # noqa: PTH110 - Path.exists raises where it may not look
        and path not in _SYSTEM_AND_ABOVE
    )


def _holds_password(file: Path) -> bool:
    with suppress(OSError):
        return bool(re.search(rb"://[^/\s]+@|_auth|_password", file.read_bytes()))
    return False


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
        # Our package is hidden, and a pytest installed beside it would fail on its entry point.
        "PYTEST_ADDOPTS": "-p no:skill_evals",
    }
