"""Configures opencode."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skill_evals.cases.model import Skill
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box, Identity, Login, Reader
from skill_evals.harnesses.opencode import login
from skill_evals.harnesses.opencode.reader import OpencodeReader
from skill_evals.harnesses.opencode.session import OpencodeSession
from skill_evals.harnesses.program_harness import write_at_home
from skill_evals.harnesses.programs import Maker
from skill_evals.harnesses.sessions import Launch, Session, SessionHarness

FLAGS = (
    *("run", "--format=json", "--pure", "--auto", "--print-logs", "--log-level=INFO"),
    # Or it asks the model for one, and reports no tokens for that.
    "--title=trial",
)
SETTINGS: dict[str, Any] = {"autoupdate": False, "share": "disabled", "snapshot": False}
ENV = {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")}
# Or it fetches its package for plug-ins from npm at every start.
LOCK = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
# Its own commands, which hide a skill of the same name.
COMMANDS = ("init", "review")


class Opencode(SessionHarness):
    name = "opencode"
    maker = Maker("opencode", "opencode-ai", tested=("1.19.5",))
    preference = 97

    def identity(self) -> Identity:
        version = self.maker.version(self.target.version)
        _ripgrep()
        return login.find_provider(self.target).identity(version, self.target)

    def login(self) -> Login:
        provider = login.find_provider(self.target)
        return provider.login("opencode", "~/.config/opencode/opencode.json")

    def expands(self, skill: Skill) -> bool:
        return skill.name not in COMMANDS

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        if skill in COMMANDS:
            return f'Load the skill "{skill}" and follow it. {prompt}'
        return f"/{skill} {prompt}"

    def reader(self) -> Reader:
        return OpencodeReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        provider, ripgrep = login.find_provider(self.target), _ripgrep()
        table = login.provider_table(provider, case_env)
        settings = SETTINGS | {"provider": {provider.name: table}}
        if system is not None:
            prompt = f"{{file:{write_at_home(box, '.config/opencode/system.md', system)}}}"
            settings["agent"] = {"build": {"prompt": prompt, "permission": {"*": "deny"}}}
        logins = {provider.name: provider.saved} if provider.saved else {}
        write_at_home(box, ".local/share/opencode/auth.json", json.dumps(logins))
        write_at_home(box, ".config/opencode/opencode.json", json.dumps(settings))
        write_at_home(box, ".config/opencode/package-lock.json", json.dumps(LOCK))
        (box.home / ".config/opencode/node_modules").mkdir()
        (fetched := box.home / ".cache/opencode/bin").mkdir(parents=True)
        (fetched / "rg").symlink_to(ripgrep)
        flags = [*FLAGS, f"--model={provider.name}/{provider.model}"]
        launch = Launch(self.program, flags, ENV, [ripgrep])
        return OpencodeSession(box, launch, provider.model, is_trial=system is None)


def _ripgrep() -> Path:
    """Without it every trial would download one, and no skill loads where that fails."""
    if found := shutil.which("rg"):
        return Path(found).resolve()
    raise SetupError(
        "opencode needs ripgrep to load a skill, and `rg` is not on PATH",
        "install it, for example with `sudo apt install ripgrep`",
    )
