"""Makes a project whose store holds every trial of many skills, for large_store.py.

One skill really runs. Copies of its trials are filed under the other skills' keys, each with its
own id, output, trace and grades, by the code that files real ones.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from msgspec.structs import replace

from benchmarks.timing import SKILL_EVALS, timed
from skill_evals.benchmark import tables
from skill_evals.planning.stored import Stored
from skill_evals.runner.bench import Bench
from skill_evals.runner.conditions import note_conditions
from skill_evals.runner.runner import Runner
from skill_evals.runner.selection import select
from skill_evals.settings import open_project
from skill_evals.trials.record import save_trial
from skill_evals.trials.tracing import read_trace
from skill_evals_tests.author import BODY, Author
from skill_evals_tests.scripted import LoadSkill, Say, WriteFile

TASKS, REPEATS = 20, 5
TRIALS_A_SKILL = TASKS * REPEATS * 2
CHECKS = [{"answer_contains": "Ahoy"}, {"file_exists": "log.txt"}]
# In the real skill's answers, where each copy gets text of its own.
SIGNATURE = "the-harbour-crew"
SKILLS_A_PROCESS = 25


def skill_name(number: int) -> str:
    return f"greeter{number:04}"


REAL = skill_name(0)


def script(request):
    has_skill = request.offers(REAL)
    if has_skill and request.step == 0:
        return LoadSkill(REAL)
    if request.step == has_skill:
        return WriteFile("log.txt", "greeted")
    return Say(f"{'Ahoy' if BODY in request.text else 'Hello'}, from {SIGNATURE}")


def build(author: Author, skills: int, env: dict[str, str]) -> None:
    """Adds only what is missing, such as the grades of a check whose code has changed."""
    author.configure(targets=["api"], runs=REPEATS)
    names = [skill_name(number) for number in range(skills)]
    for name in names:
        prompts = (f"Greet sailor {task} of ship {name[-4:]}" for task in range(TASKS))
        cases = [
            {"name": f"task-{task}", "prompt": prompt, "checks": CHECKS}
            for task, prompt in enumerate(prompts)
        ]
        author.skill(cases, name=name, body=f"{BODY} This is {name}.")
    timed([SKILL_EVALS, "run", f"skills/{REAL}"], author.root, env)
    shares = [names[at : at + SKILLS_A_PROCESS] for at in range(1, skills, SKILLS_A_PROCESS)]
    with ProcessPoolExecutor(None, get_context("spawn"), _enter, (env,)) as workers:
        list(workers.map(partial(_fill, author.root), shares))
        workers.submit(_load_tables, author.root).result()


def _load_tables(root: Path) -> None:
    with Bench(open_project(root)) as bench:
        tables.update(bench.store)


def _enter(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


def _fill(root: Path, names: Sequence[str]) -> None:
    with Bench(open_project(root)) as bench:
        drafts = select(bench, [root / "skills" / name for name in (REAL, *names)]).drafts
        plans = {draft.plan.skill: draft.adopt(bench.store) for draft in drafts}
        originals = list(bench.all_stored(plans.pop(REAL)))
        for plan in plans.values():
            for original, stored in zip(originals, bench.all_stored(plan), strict=True):
                _copy(bench, original, stored)
            Runner(bench).record(plan)


def _copy(bench: Bench, original: Stored, stored: Stored) -> None:
    store, planned, trial = bench.store, stored.planned, stored.trial
    if trial is None:
        spec = planned.spec
        raw = store.read_blob(original.trial.raw).replace(REAL.encode(), spec.skill.encode())
        blob = store.put_blob(raw.replace(SIGNATURE.encode(), planned.key.encode()))
        own = {"skill": spec.skill, "prompts": spec.prompts, "installed": spec.installed}
        trial = save_trial(store, planned.key, spec, replace(original.trial, raw=blob, **own))
    note_conditions(bench, planned, trial)
    read_trace(store, trial, stored.harness)
    traced = bench.stored(planned)
    for check in traced.ungraded:
        store.put(traced.grade_name(check), original.finding(check))
