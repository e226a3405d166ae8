"""Starts pi."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from skill_evals.cases.model import Skill
from skill_evals.harnesses.base import Box, Identity, Login, Process, Reader
from skill_evals.harnesses.lines import as_line, own_line
from skill_evals.harnesses.pi import login
from skill_evals.harnesses.pi.reader import PiReader
from skill_evals.harnesses.program_harness import write_at_home
from skill_evals.harnesses.programs import Maker
from skill_evals.harnesses.session_reader import MOST_RETRIES, SKILLS, skills_in
from skill_evals.harnesses.sessions import Launch, Session, SessionHarness

FLAGS = ("--mode", "json", "--offline", "--session-id", "trial")
NO_TOOLS = ("--no-approve", "--no-tools", "--no-skills", "--no-context-files", "--no-extensions")
SETTINGS = {"retry": {"maxRetries": MOST_RETRIES, "baseDelayMs": 1000}, "cacheWarming": "off"}
READ = ("tool_execution_end", "auto_retry_start", "compaction_end", "agent_settled")


class Pi(SessionHarness):
    name = "pi"
    maker = Maker("pi", "@earendil-works/pi-coding-agent", tested=("1.11.0",))
    preference = 94
    efforts = ("off", "minimal", "low", "medium", "high", "xhigh", "max")

    def identity(self) -> Identity:
        version = self.maker.version(self.target.version)
        return login.find_provider(self.target).identity(version, self.target)

    def login(self) -> Login:
        return login.find_provider(self.target).login("pi", "~/.pi/agent/models.json")

    def loads_by_itself(self, skill: Skill) -> bool:
        return skill.frontmatter.get("disable-model-invocation") is not True

    def lists(self, skill: Skill) -> bool:
        return self.loads_by_itself(skill)

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f"/skill:{skill} {prompt}"

    def reader(self) -> Reader:
        return PiReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        provider = login.find_provider(self.target)
        for name, content in (login.files(provider) | {"settings.json": SETTINGS}).items():
            write_at_home(box, f".pi/agent/{name}", json.dumps(content))
        flags = [*FLAGS, "--provider", provider.name, "--model", provider.model]
        flags += ["--thinking", self.target.effort] if self.target.effort else []
        if system is None:
            flags.append("--approve")  # or it leaves out the workspace's skills
        else:
            flags += [*NO_TOOLS, "--system-prompt", write_at_home(box, ".pi/system.md", system)]
        env = {"PI_TELEMETRY": "0", "PI_CODING_AGENT_DIR": box.inside(box.home / ".pi/agent")}
        return PiSession(box, Launch(self.program, flags, env))


class PiSession(Session):
    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        match record:
            case {"type": "message_end", "message": {"role": "system", "sections": dict(parts)}}:
                yield own_line(SKILLS, skills=skills_in(str(parts.get("skills"))))
            case {"type": "message_end", "message": {"role": "toolResult"}}:
                pass
            case {"type": kind} if kind == "message_end" or kind in READ:
                yield as_line(record)
