"""The operator's settings for reaching package indexes. Only an installer's box gets them."""

import ast
import netrc
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from skill_evals.patterns import lazy
from skill_evals.sandbox.view import PROXIES

_UV_VARIABLE = lazy(
    r"UV_(INDEX.*|(DEFAULT|NO)_INDEX|EXTRA_INDEX_URL|FIND_LINKS|INSECURE_HOST|NATIVE_TLS"
    r"|SYSTEM_CERTS|HTTP_.*|EXCLUDE_NEWER|OFFLINE|NO_BUILD)|SSL_CLIENT_CERT"
)
# uv does not read pip's settings.
_FROM_PIP = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "no-index": "UV_NO_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
_NPM_SETTING = lazy(
    r"(@.+:)?registry|//.+|_auth|(https-|no)?proxy|ca(file|\[\])?|cert|key|strict-ssl"
    r"|ignore-scripts|before|min-release-age|offline|legacy-peer-deps"
)
_NAMED = lazy(r"\$\{(\w+)\??\}")
# A password in an address, a token in place of its user, and npm's own.
_SECRET = lazy(
    r"""://[^/\s:@]*:([^/\s@]+)@|://([^/\s:@]{16,}):?@|(?:_auth|_authToken|_password)="?([^\s"]+)"""
)


@dataclass
class Indexes:
    """`files` go in the box's home folder, and `shown` are the local indexes and certificates."""

    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    shown: list[Path] = field(default_factory=list)
    _secrets: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, project: Path, requirements: str | None, node: bool) -> "Indexes":
        indexes = cls()
        if requirements is not None:
            indexes._add_python(requirements)
        if node:
            indexes._add_node(project)
        return indexes

    @property
    def secrets(self) -> list[str]:
        """The longest first."""
        proxies = (os.environ.get(name, "") for name in PROXIES)
        text = "\n".join((*self.variables.values(), *self.files.values(), *proxies))
        found = {*self._secrets, *map("".join, _SECRET.findall(text))}
        return sorted({*found, *map(unquote, found)} - {""}, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        return text

    def without_passwords(self) -> dict[str, str]:
        """The indexes for a Dockerfile's `ARG`s, whose values Docker keeps in the image."""
        python = self.variables.get("UV_DEFAULT_INDEX") or self.variables.get("UV_INDEX_URL", "")
        node = ["", *re.findall(r"(?m)^registry=(.*)", self.files[".npmrc"])][-1]
        found = {"PIP_INDEX_URL": python, "UV_DEFAULT_INDEX": python, "NPM_CONFIG_REGISTRY": node}
        return {name: url for name, url in found.items() if url and "@" not in url}

    def _add_python(self, requirements: str) -> None:
        """Where both say something, uv's settings win over pip's."""
        own = {name: value for name, value in os.environ.items() if _UV_VARIABLE.fullmatch(name)}
        self._secrets |= {value for name, value in own.items() if name.endswith("_PASSWORD")}
        configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        places = (os.environ.get("UV_CONFIG_FILE"), configuration / "uv/uv.toml", "/etc/uv/uv.toml")
        toml = self.files[".config/uv/uv.toml"] = next(filter(None, map(_text, places)), "")
        from_pip = {_FROM_PIP[key]: value for key, value in _pip().items() if key in _FROM_PIP}
        names_index = re.search(
            r"(?m)^(-i|--index-url|index-url|default *= *true)\b", f"{requirements}\n{toml}"
        )
        if names_index or "UV_DEFAULT_INDEX" in own:
            from_pip.pop("UV_INDEX_URL", None)
        if "UV_FIND_LINKS" in from_pip:
            from_pip["UV_FIND_LINKS"] = ",".join(
                filter(_is_there, from_pip["UV_FIND_LINKS"].split())
            )
        if "UV_EXTRA_INDEX_URL" in from_pip:  # as pip does; uv would stop at the first that has it
            from_pip["UV_EXTRA_INDEX_URL"] = " ".join(
                filter(_is_there, from_pip["UV_EXTRA_INDEX_URL"].split())
            )
            from_pip["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        self.variables |= {name: value for name, value in (from_pip | own).items() if value}
        settings = "\n".join((*self.variables.values(), toml))
        self._show(settings)
        named = {name: os.environ.get(name, "") for name in _NAMED.findall(requirements)}
        self.variables |= named
        self._secrets |= set(named.values())
        self._add_logins(f"{settings}\n{requirements}")

    def _add_node(self, project: Path) -> None:
        own = os.environ.get("NPM_CONFIG_USERCONFIG") or os.environ.get("npm_config_userconfig")  # noqa: SIM112
        files = (_global_npmrc(), own or Path.home() / ".npmrc", project / ".npmrc")
        pairs = [line.partition("=")[::2] for file in files for line in _text(file).splitlines()]
        for name, value in os.environ.items():
            if name.lower().startswith("npm_config_"):
                key = name[len("npm_config_") :]
                pairs.append((key if key[:1] in "/_" else key.lower().replace("_", "-"), value))
        wanted = (f"{k.strip()}={v.strip()}" for k, v in pairs if _NPM_SETTING.fullmatch(k.strip()))
        text = _NAMED.sub(lambda named: os.environ.get(named[1], ""), "\n".join(wanted))
        self.files[".npmrc"] = text
        self._show("\n".join(re.findall(r"file=(.*)", text)))

    def _show(self, settings: str) -> None:
        for path in re.findall(r"""(?:^|[\s,="']|file://)(/[^\s,"']+)""", settings):
            if os.path.exists(place := unquote(path)):  # noqa: PTH110 - never raises
                self.shown.append(Path(place))
                # A local index's pages link to files beside it.
                self.shown += [Path(place).parent] if Path(place).name == "simple" else []

    def _add_logins(self, settings: str) -> None:
        """Of the indexes alone: the file may hold many more."""
        with suppress(OSError, netrc.NetrcParseError):
            logins = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
            hosts = set(re.findall(r"://(?:[^/\s@]*@)?([\w.-]+)", settings)) & logins.keys()
            self._secrets |= {logins[host][2] for host in hosts}
            self.files[".netrc"] = "".join(
                f"machine {host} login {logins[host][0]} password {logins[host][2]}\n"
                for host in hosts
            )


def _pip() -> dict[str, str]:
    """From its files and variables, with pip's own order of precedence."""
    listed = _output(sys.executable, "-P", "-m", "pip", "config", "list")
    found = re.findall(r"(?m)^(global|install|:env:)\.([\w-]+)=(.*)", listed)
    found.sort(key=lambda setting: ("global", "install", ":env:").index(setting[0]))
    return {key: ast.literal_eval(value) for _, key, value in found}


def _is_there(index: str) -> bool:
    """pip passes over a folder that is not, and uv fails."""
    path = unquote(index.removeprefix("file://"))
    return "://" in path or os.path.exists(path)  # noqa: PTH110


def _global_npmrc() -> str:
    npm = shutil.which("npm")
    return _output(npm, "config", "get", "globalconfig", "--logs-max=0").strip() if npm else ""


def _output(*argv: str) -> str:
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/", check=False
    ).stdout


def _text(file: str | Path | None) -> str:
    with suppress(OSError):
        return Path(file).read_text("utf-8-sig", "replace") if file else ""
    return ""
