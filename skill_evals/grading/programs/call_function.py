"""Calls an author's function with the trace and the workspace, and writes the finding."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any


def read_events(path: str) -> Iterator[SimpleNamespace]:
    with Path(path).open("rb") as lines:
        for line in lines:
            yield SimpleNamespace(**json.loads(line))


def explain(error: BaseException, job: dict[str, Any]) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    numbers = [frame.lineno or 1 for frame in frames if frame.filename == job["file"]]
    cause = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    if not numbers:
        return cause
    line = job["source"].split("\n")[numbers[-1] - 1].strip()
    return f"{cause} ({job['file']}, line {numbers[-1]}: {line})"


def show_errors_of_children() -> None:
    """What a child process lacked is told from its complaints, which a function may swallow."""
    communicate = subprocess.Popen.communicate

    def and_show(self: Any, *arguments: Any, **options: Any) -> Any:
        output, errors = communicate(self, *arguments, **options)
        said = (errors or output or "")[-5000:] if self.returncode else ""
        print(said.decode(errors="replace") if isinstance(said, bytes) else said, flush=True)
        return output, errors

    subprocess.Popen.communicate = and_show  # type: ignore[method-assign]


def came_from(error: BaseException, workspace: Path) -> bool:
    """Whether the workspace's code raised it, or could not be imported."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    files.append(str(getattr(error, "filename", "")))
    return isinstance(error, ImportError) or any(name.startswith(f"{workspace}/") for name in files)


def is_own_mistake(error: BaseException, job: dict[str, Any], trace: object) -> bool:
    """Whether the function uses a name that nothing in the workspace could have defined."""
    if traceback.extract_tb(error.__traceback__)[-1].filename != job["file"]:
        return False
    if type(error) is NameError:
        return not re.search(r"import \*|\bexec\(|\bglobals?\b", job["source"])
    return isinstance(error, AttributeError) and getattr(error, "obj", None) is trace


def call(job: dict[str, Any]) -> tuple[bool | None, str]:
    workspace = Path.cwd()
    module = sys.modules["skill_check"] = ModuleType("skill_check")
    if job["path"]:
        module.__file__ = job["path"]
        sys.path.append(str(Path(job["path"]).parent))
    # Last, so that a file of the agent's cannot stand in for another module.
    sys.path.append(str(workspace))
    show_errors_of_children()
    try:
        exec(compile(job["source"], job["file"], "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        passed = False if came_from(error, workspace) else None
        return passed, f"{job['file']} did not load: {explain(error, job)}"
    trace = SimpleNamespace(**job["trace"], events=lambda: read_events(job["events"]))
    try:
        returned = getattr(module, job["name"])(trace, workspace)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        if is_own_mistake(error, job, trace):
            return None, f"the check is broken: {explain(error, job)}"
        return False, explain(error, job)
    if isinstance(returned, bool):
        return returned, f"{job['name']} returned {returned}"
    if isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[0], bool):
        return returned[0], str(returned[1])
    if returned is None and job["asserts"]:
        return True, f"every assert in {job['name']} held"
    return None, f"{job['name']} returned {returned!r:.80}, not True, False or (passed, evidence)"


def main() -> None:
    written = Path(sys.argv[2])
    passed, evidence = call(json.loads(Path(sys.argv[1]).read_bytes()))
    if len(evidence) > 500:  # between words, since the stump of a secret would not be redacted
        evidence = re.sub(r"\s\S{0,64}\Z", "", evidence[:500])
    evidence = evidence.encode(errors="replace").decode()
    if not passed:
        print(evidence)
    written.write_text(json.dumps({"passed": passed, "evidence": evidence}))


if __name__ == "__main__":
    main()
