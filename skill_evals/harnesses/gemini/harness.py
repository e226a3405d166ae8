"""Configures Gemini CLI."""

import json
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skill_evals.cases.model import Skill
from skill_evals.harnesses.base import Box, Identity, Login, Reader
from skill_evals.harnesses.credentials import GOOGLE_FILE, without_credentials
from skill_evals.harnesses.gemini import login
from skill_evals.harnesses.gemini.reader import GeminiReader
from skill_evals.harnesses.gemini.session import SYSTEM_PROMPT, GeminiSession
from skill_evals.harnesses.program_harness import hiding, write_at_home
from skill_evals.harnesses.programs import Maker
from skill_evals.harnesses.sessions import Launch, Session, SessionHarness

ENV = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true", "NO_BROWSER": "true"}
SETTINGS: dict[str, Any] = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    # Its first retry waits 5 s, and its second 10 s.
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 3},
}
NO_TOOLS: dict[str, Any] = {
    "tools": {"core": []},
    "skills": {"enabled": False},
    "experimental": {"enableAgents": False},
    "context": {"includeDirectoryTree": False},
}


class GeminiCli(SessionHarness):
    name = "gemini"
    maker = Maker("gemini", "@google/gemini-cli", tested=("0.72.0",))
    # Its own default picks a model for each prompt, so the arms could differ in that.
    default_model = "flash"
    preference = 96

    def identity(self) -> Identity:
        given = login.provider_variables()[1]
        urls = [without_credentials(url) for name, url in given.items() if name.endswith("_URL")]
        settings = {name: given[name] for name in given if name.startswith("GOOGLE_GENAI_")}
        settings["unignored"] = self.skills_folder
        return Identity(self.maker.version(self.target.version), " ".join(urls), settings)

    def login(self) -> Login:
        return login.find_access().login

    def expands(self, skill: Skill) -> bool:
        return False  # only at a terminal

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f'Activate the skill "{skill}" and follow it. {prompt}'

    def reader(self) -> Reader:
        return GeminiReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        access = login.find_access()
        # A case's own key or URL is for its commands, and must not change who is asked or pays.
        env = {name: "" for name in case_env if name.startswith(("GEMINI_", "GOOGLE_"))}
        env |= access.env
        env["BASH_ENV"] = write_at_home(box, ".gemini/env.sh", hiding(env, case_env))
        env["GEMINI_WRITE_SYSTEM_MD"] = box.inside(box.home / SYSTEM_PROMPT)
        settings = SETTINGS | {"security": {"auth": {"selectedType": access.kind}}}
        flags = [
            "--output-format=stream-json",
            f"--model={self.target.model or self.default_model}",
        ]
        if system is None:
            flags.append("--approval-mode=yolo")
            settings["context"] = {
                "fileFiltering": {"customIgnoreFilePaths": [self._unignore(box)]}
            }
        else:
            settings |= NO_TOOLS
            env["GEMINI_SYSTEM_MD"] = write_at_home(box, ".gemini/system.md", system)
            # Otherwise an @path in the text being judged is replaced by that file.
            (box.workspace / ".geminiignore").write_text("*\n")
        write_at_home(box, ".gemini/settings.json", json.dumps(settings))
        needs = [Path(access.env[name]) for name in (GOOGLE_FILE,) if name in access.env]
        return GeminiSession(box, Launch(self.program, flags, ENV | env, needs))

    def _unignore(self, box: Box) -> str:
        """Git is told to ignore the skills, and Gemini CLI reads no file that git ignores."""
        rule = write_at_home(box, ".gemini/ignore", f"!/{self.skills_folder}/\n")
        return posixpath.relpath(rule, box.inside(box.workspace))
