"""How long a report of a thousand made-up trials takes to write, and to open in Chromium.

python -m benchmarks.report_opening [SKILLS]
"""

import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from skill_evals.records import ARMS, Arm, digest, encode
from skill_evals.reports.html.page import write_report
from skill_evals.settings import GateRules, open_project
from skill_evals.store.store import Store, sharded
from skill_evals.store.trees import Entry, put_tree
from skill_evals.trials.record import Limits, Trial
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import decide
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult

TASKS, RUNS, CHECKS, CALLS, OPENINGS = 10, 5, 5, 15, 5
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
rng = random.Random(0)
WORDS = [digest(number)[: 2 + number % 8] for number in range(3000)]


def prose(words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def made_up_trial(store: Store, skill: str, case: int, arm: Arm, repeat: int) -> TrialResult:
    """About 30 kB of trace, in the `api` harness's own output, and one file."""
    result = {"type": "result", "failed": False, "denied": False, "exit_code": 0, "skill": None}
    lines = []
    for call in map(str, range(CALLS)):
        asked = {"id": call, "name": "shell", "arguments": {"command": prose(10)}, "skill": None}
        lines += [{"type": "call", **asked}, {**result, "id": call, "output": prose(300)}]
    raw = store.put_blob(b"\n".join(map(encode, lines)))
    empty, content = put_tree(store, {}), prose(600).encode()
    after = put_tree(store, {"notes.md": Entry(store.put_blob(content), len(content))})
    name, has_skill = digest(skill, case, arm, repeat), arm == "with_skill"
    trial = Trial(
        skill, has_skill, "api", "", ("go",), Limits(1, 1), raw, empty, after, empty, name
    )
    store.put(sharded("trials", name), trial)
    grades = tuple(
        Grade(digest(n), "judge", f"check {n}", rng.random() < 0.5 + 0.4 * has_skill, prose(25))
        for n in range(CHECKS)
    )
    spent = {"cost": rng.uniform(0.02, 0.06), "seconds": rng.uniform(10, 40)}
    return TrialResult(arm, repeat, "done", name, grades=grades, loaded=has_skill, **spent)


def made_up_result(store: Store, skill: str) -> Recorded:
    places = [(arm, repeat) for arm in ARMS for repeat in range(1, RUNS + 1)]
    cases = []
    for case in range(TASKS):
        trials = tuple(made_up_trial(store, skill, case, *place) for place in places)
        cases.append(CaseResult(f"task-{case}", "task", prose(20), digest(case), trials))
    measurement = Measurement(skill, skill, "v1", "api", "1", "first", RUNS, "plan", tuple(cases))
    return history.record(store, decide(measurement, GateRules()))


def processor_seconds(browser: Browser) -> float:
    found = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")
    return sum(process["cpuTime"] for process in found["processInfo"])


def time_openings(report: Path) -> list[float]:
    """Medians: seconds until the page is loaded and painted, the processor seconds that all of
    Chromium used for that, which a busy machine stretches less, and seconds to open a trial."""
    opened, worked, clicked = [], [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(OPENINGS):
            page = browser.new_page()
            began, used = time.perf_counter(), processor_seconds(browser)
            page.goto(report.as_uri())
            page.evaluate(PAINTED)
            opened.append(time.perf_counter() - began)
            worked.append(processor_seconds(browser) - used)
            began = time.perf_counter()
            page.evaluate("document.querySelector('.cell a').click()")
            page.wait_for_selector("dialog[open]")
            page.evaluate(PAINTED)
            clicked.append(time.perf_counter() - began)
            page.close()
    return [median(times) for times in (opened, worked, clicked)]


def main(skills: int = 10) -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = open_project(Path(folder))
        store, report = Store(project.state), Path(folder, "report.html")
        results = [made_up_result(store, f"skill-{number}") for number in range(skills)]
        write_report(project, results, report)  # reads the traces, as `run` would have
        began = time.process_time()
        write_report(project, results, report)
        written = time.process_time() - began
        opened, worked, clicked = time_openings(report)
        print(f"{skills * TASKS * RUNS * len(ARMS)} trials, {report.stat().st_size / 1e6:.1f} MB")
    print(f"written in {written:.1f} s of processor time")
    print(
        f"opened in {opened:.2f} s ({worked:.2f} s of processor time), a trial in {clicked:.2f} s"
    )
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
