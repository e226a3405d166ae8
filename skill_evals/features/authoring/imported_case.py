"""From one prompt of a transcript to a draft case."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from skill_evals.cases.model import Skill
from skill_evals.cases.skills import is_credential
from skill_evals.cases.written import quoted
from skill_evals.features.authoring.eval_file import NewCase, slug
from skill_evals.features.authoring.transcripts.exchange import Exchange
from skill_evals.records import digest

MOST_FILES = 10
LARGEST_INPUT = 20_000
# A shorter answer, such as "Done.", says nothing to compare with.
SHORTEST_ANSWER, LONGEST_ANSWER = 40, 600
CARRIED_OUT = "The request is carried out in full, and not only described."

_NOT_THE_WORK = re.compile(
    r"(^|/)(\.|(node_modules|__pycache__|_build|site-packages)/)|[.-]lock(\.\w+)?$|\.(pem|key)$"
)


def imported_case(
    exchange: Exchange,
    follow_ups: list[str],
    skill: Skill,
    clean: Callable[[str], str],
    should_trigger: bool | None,
    *,
    is_first: bool,
) -> NewCase:
    """A task, unless `should_trigger` is given."""
    prompt = clean(exchange.prompt)
    # Where not all can be kept, those that the case is to change come first.
    used = sorted(_of_the_work(exchange.inputs, skill), key=lambda p: p not in exchange.changed)
    inputs = {path: exchange.inputs[path] for path in used}
    whole = {p: text for p, text in inputs.items() if text and len(text) <= LARGEST_INPUT}
    kept = dict(list(whole.items())[:MOST_FILES])
    notes = (
        [] if is_first else ["It came later in a conversation, and may rely on what went before."]
    )
    if lacking := [path for path in inputs if path not in kept]:
        notes.append(f"Add the files that the agent used, under `files`: {quoted(lacking, 10)}.")
    if doubtful := _of_the_work(exchange.doubtful, skill):
        notes.append(f"Left out, since the agent may have made them: {quoted(doubtful, 10)}.")
    keys: dict[str, Any] = {
        "description": clean(" ".join(notes)),
        "prompt": prompt,
        "files": [{"path": clean(path), "content": clean(text)} for path, text in kept.items()],
    }
    if should_trigger is None:
        added = _of_the_work(exchange.added, skill)[:MOST_FILES]
        keys |= {
            "follow_ups": list(map(clean, follow_ups)),
            "expectations": _expectations(exchange, skill, clean),
            "checks": [{"file_exists": clean(path)} for path in added],
        }
    else:
        keys["should_trigger"] = should_trigger
    return NewCase(f"{slug(prompt)}-{digest(prompt, should_trigger is None)[:6]}", keys)


def _expectations(exchange: Exchange, skill: Skill, clean: Callable[[str], str]) -> list[str]:
    expectations = [CARRIED_OUT]
    if changed := _of_the_work(exchange.changed, skill):
        expectations.append(clean(f"It makes the changes asked for in {quoted(changed)}."))
    # Cut after cleaning: half of a credential would not be recognised.
    answer = " ".join(clean(exchange.answer).split())
    if len(answer) >= SHORTEST_ANSWER:
        cut = answer[:LONGEST_ANSWER] + "…" * (len(answer) > LONGEST_ANSWER)
        expectations.append(f"The outcome agrees in substance with this earlier answer: {cut}")
    return expectations


def _of_the_work(paths: Iterable[str], skill: Skill) -> list[str]:
    """Without credentials, litter, and the skill's own files, which the baseline must not get."""
    own = {skill.name, skill.folder.name}
    return [
        path
        for path in paths
        if not (_NOT_THE_WORK.search(path) or is_credential(Path(path)))
        and path.isprintable()
        and own.isdisjoint(PurePosixPath(path).parent.parts)
        and path not in {file.path for file in skill.files}
    ]
