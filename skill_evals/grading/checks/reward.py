"""Runs a Harbor task's verifier on the container that the agent left, and reads its reward."""

import json
import math
import re
import shlex
from contextlib import suppress

from skill_evals.grading.base import CheckType, Evidence, Finding, UndecidedError
from skill_evals.grading.running import require_not_killed, run
from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.sandbox.container import INDEX, MOST_GATHERED
from skill_evals.shortening import brief, ending
from skill_evals.store.trees import get_tree

_LOGS = "/logs/verifier"
_SECONDS_TO_LOOK = 60
_NO_NETWORK = (
    r"Could not resolve (?:host|proxy)|Temporary failure (?:in name resolution|resolving)"
    r"|Name or service not known|Network is unreachable|ENOTFOUND|EAI_AGAIN"
)
_FAILED_DOWNLOAD = lazy(
    rf"(?m)^.*(?:{_NO_NETWORK}|Failed to (?:fetch|download)|No matching distribution found"
    r"|Unable to locate package|No solution found when resolving|Could not install packages"
    r"|error sending request|Failed to build).*|^curl: \(\d+\).*"
)
_TESTS_RAN = lazy(r"(?m)^[= ]*\d+ (?:failed|passed)\b.* in [\d.]+s|^Ran [1-9]\d* tests? in ")
_TEST_WITHOUT_NETWORK = lazy(rf"(?m)^E .*(?:{_NO_NETWORK}).*")
_KILLED = lazy(r"(?m)^/tests/\S+: line \d+: +\d+ Killed.*|^.*No space left on device.*")
# What the verifier's own code lacked. The agent's code fails in other words, or in other files.
_LACKED = lazy(
    r"(?m)^(?:bash|/tests/\S+: line \d+): ([\w.+-]+): command not found"
    r"|^\S*python[\d.]*: No module named (\w+)"
    r"|^\S*/tests/\S+\.py:\d+: in <module>\n.*\nE +ModuleNotFoundError: No module named '(\w+)"
)


class Reward(CheckType, frozen=True):
    kind = "reward"
    runs_commands = True

    timeout: float = 600
    env: dict[str, str] = {}

    def describe(self) -> str:
        return "tests/test.sh gives a reward of 1"

    def grade(self, evidence: Evidence) -> Finding:
        if not evidence.check_files:
            return Finding(None, "only a Harbor task has a verifier; use `verify`")
        try:
            with evidence.restore() as box:
                return self._verify(evidence, box)
        except UndecidedError as reason:
            return Finding(None, str(reason), fault="environment")

    def _verify(self, evidence: Evidence, box: Box) -> Finding:
        for path, entry in get_tree(evidence.store, evidence.check_files).items():
            (file := box.workspace / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(evidence.store.read_blob(entry.blob))
            file.chmod(0o755 if entry.executable else 0o644)
        env = shlex.join(f"{name}={value}" for name, value in self.env.items())
        # Not by `exec`, since Bash then runs a script that has no #! line.
        command = f"rm -f {_LOGS}/reward.*; {f'export {env}; ' if env else ''}/tests/test.sh; exit"
        result = run(box, command, self.timeout)
        if result.exit_code is None:
            found = f"the verifier did not end in {self.timeout:g} s: {ending(result.output)}"
            return Finding(False, found, timed_out=True)
        logs = box.run_command(
            f"tail -qc 50000 {_LOGS}/*.{{log,txt}} 2>&-", _SECONDS_TO_LOOK
        ).output
        asked = f"cd {_LOGS} && {{ [ -e reward.json ] && cat reward.json || cat reward.txt; }}"
        written = box.run_command(asked, _SECONDS_TO_LOOK)
        reward = _reward(written.output) if written.exit_code == 0 else None
        if reward is not None and reward >= 1:
            return Finding(True, f"reward {reward:g}", {"reward": reward})
        require_not_killed(result.exit_code)
        if obstacle := obstacle_in(f"{result.output}\n{logs}", evidence.prompts):
            raise UndecidedError(f"the verifier could not do its work: {brief(obstacle, 300)}")
        if reward is None:
            what = "no reward" if written.exit_code else f'the reward "{brief(written.output)}"'
            return Finding(None, f"the verifier left {what} in {_LOGS}: {ending(result.output)}")
        found = f"reward {reward:g}: {ending(result.output)}"
        if lost := _what_was_lost(evidence):
            raise UndecidedError(f"{lost}; {found}")
        return Finding(False, found, {"reward": reward})


def obstacle_in(output: str, prompt: str) -> str:
    """The line that shows that a low reward says nothing of the agent. Verifiers write 0 whatever
    went wrong. What the prompt names may have been the agent's to supply."""
    output = "\n".join(line[:1000] for line in output.splitlines())
    if found := _KILLED.search(output) or _TEST_WITHOUT_NETWORK.search(output):
        return found[0]
    if _TESTS_RAN.search(output):
        return ""
    if found := _FAILED_DOWNLOAD.search(output):
        return found[0]
    for found in _LACKED.finditer(output):
        name = found[found.lastindex or 0]
        if not re.search(rf"\b{re.escape(name)}\b", prompt):
            return f"it lacks {name}"
    return ""


def _reward(text: str) -> float | None:
    """Of several, the one called "reward", or else the lowest."""
    with suppress(ValueError, TypeError):
        found = json.loads(text) if text.lstrip().startswith("{") else {"reward": text}
        values = [found["reward"]] if "reward" in found else found.values()
        return lowest if math.isfinite(lowest := min(map(float, values))) else None
    return None


def _what_was_lost(evidence: Evidence) -> str:
    for path, entry in evidence.after.items():
        if entry.left_out:
            return f"{path} was not kept: {entry.left_out}"
    if INDEX in evidence.after:
        index = json.loads(evidence.store.read_blob(evidence.after[INDEX].blob))
        if index["cut"]:
            return f"the agent left over {MOST_GATHERED >> 30} GiB, and not all was kept"
        if index["running"]:
            return f"the agent left `{brief(index['running'][0])}` running, and only files are kept"
    return ""
