"""Starts Copilot CLI."""

import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from skill_evals.cases.model import Skill
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box, Identity, Login, Process, Reader
from skill_evals.harnesses.cache import cached
from skill_evals.harnesses.copilot import login
from skill_evals.harnesses.copilot.reader import READ, USAGE, CopilotReader
from skill_evals.harnesses.credentials import without_credentials
from skill_evals.harnesses.growing_files import GrowingFiles
from skill_evals.harnesses.lines import as_line, own_line
from skill_evals.harnesses.program_harness import let_exit
from skill_evals.harnesses.programs import Maker
from skill_evals.harnesses.sessions import Launch, Session, SessionHarness

FLAGS = (
    *("--output-format", "json", "--no-auto-update", "--disable-client-telemetry"),
    *("--disable-builtin-mcps", "--no-ask-user", "--no-remote-export"),
)
NO_TOOLS = ("--available-tools=none", "--no-custom-instructions")


class CopilotCli(SessionHarness):
    name = "copilot"
    maker = Maker("copilot", "@github/copilot", tested=("1.0.102",))
    preference = 95
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

    def identity(self) -> Identity:
        settings = login.provider_variables()
        endpoint = without_credentials(settings.pop(login.URL, login.github_host()))
        for name in (*login.KEYS, login.HEADERS, "COPILOT_PROVIDER_API_KEY_COMMAND"):
            settings.pop(name, None)
        if not self.target.model and (model := login.configured_model()):
            settings["model"] = model
        if self.target.effort:
            settings["effort"] = self.target.effort
        return Identity(self.maker.version(self.target.version), endpoint, settings)

    def login(self) -> Login:
        return login.find_access()[0]

    def prepare(self) -> None:
        self._unpacked()

    def loads_by_itself(self, skill: Skill) -> bool:
        return skill.frontmatter.get("disable-model-invocation") is not True

    def expands(self, skill: Skill) -> bool:
        return False  # only at a terminal

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        """The path serves where its tool refuses."""
        return f"Use the /{skill} skill ({self.skills_folder}/{skill}/SKILL.md). {prompt}"

    def reader(self) -> Reader:
        return CopilotReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        access = login.find_access()[1]
        # A case's variables must not change who is asked or pays.
        env = {name: "" for name in case_env if name.startswith("COPILOT_")} | access
        unpacked = self._unpacked()
        if unpacked:
            env["COPILOT_CLI_DIST_DIR"] = str(unpacked[0])
        model = self.target.model or login.configured_model()
        flags = [*FLAGS, f"--model={model}"] if model else [*FLAGS]
        flags += [f"--reasoning-effort={self.target.effort}"] if self.target.effort else []
        flags.append(f"--secret-env-vars={login.TOKENS[0]},{login.HEADERS}")
        flags += ["--allow-all"] if system is None else NO_TOOLS
        return CopilotSession(box, Launch(self.program, flags, env, unpacked), system)

    def _unpacked(self) -> list[Path]:
        """Or it would unpack 235 MB into every trial's home folder."""
        program = self.program

        def unpack(folder: Path) -> None:
            folder.mkdir()
            env = {"HOME": str(folder), "PATH": os.pathsep.join(os.get_exec_path())}
            argv = [*program.argv, "--no-auto-update", "--help"]
            done = subprocess.run(argv, env=env, input=b"", capture_output=True, check=False)
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip()[:300]
                raise SetupError(f"Copilot CLI does not start: {said}", "install it again")

        home = cached(f"programs/copilot-{program.version}-unpacked", unpack)
        return [file.parent for file in home.glob(f".cache/*/pkg/*/{program.version}/index.js")]


class CopilotSession(Session):
    def __init__(self, box: Box, launch: Launch, system: str | None) -> None:
        super().__init__(box, launch)
        self._id, self._system = str(uuid.uuid4()), system
        self._saved = box.home.resolve() / ".copilot/session-state" / self._id / "events.jsonl"
        self._files = GrowingFiles()

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        """Its system prompt cannot be replaced."""
        return ["--session-id", self._id], f"{self._system}\n{prompt}" if self._system else prompt

    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        if record["type"] not in READ:
            return
        if record["type"] == "result":
            let_exit(process, self.box)
        # Tokens are in the saved conversation alone.
        for saved in self._files.new_records(self._saved):
            if saved.get("type") == "session.usage_record":
                yield own_line(USAGE, data=saved.get("data"))
        yield as_line(record)
