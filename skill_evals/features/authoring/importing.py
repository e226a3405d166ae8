"""Chooses the prompts of transcripts that make cases, and adds them to a skill's evals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.model import Suite
from skill_evals.features.authoring import eval_file
from skill_evals.features.authoring.eval_file import NewCase
from skill_evals.features.authoring.imported_case import imported_case
from skill_evals.features.authoring.scrubbing import Scrubber
from skill_evals.features.authoring.transcripts.exchange import Exchange
from skill_evals.features.authoring.transcripts.reading import read_transcripts
from skill_evals.grading.texts import normal_form
from skill_evals.planning.invocation import read_invocation
from skill_evals.settings import Project

COMMENT = (
    "Drafts from `skill-evals import`. Each describes what an agent once did, which may not have "
    "been right. Correct its checks, look for anything private, and remove `draft: true`."
)
# A later prompt this short, such as "yes, go ahead", only continues the one before.
SHORTEST_PROMPT = 20
_GO_ON = re.compile(r"(?i)(please )?(continue|go on|go ahead|keep going|carry on|proceed)\b.{0,30}")
_SMALL_TALK = re.compile(r"(?i)(ok(ay)?|yes|no|hi|hello|thanks|thank you|continue|go on)\W*")


@dataclass
class Imported:
    path: Path
    cases: list[NewCase] = field(default_factory=list)
    # How many prompts were left out, by reason.
    left_out: Counter[str] = field(default_factory=Counter)
    credentials: int = 0

    def save(self) -> None:
        if self.cases and self.path.exists():
            eval_file.append(self.path, self.cases)
        elif self.cases:
            eval_file.create(self.path, COMMENT, self.cases)


def import_cases(
    transcripts: Sequence[Path],
    suite: Suite,
    project: Project,
    *,
    every: bool = False,
    should_trigger: bool | None = None,
) -> Imported:
    """Nothing is written. Where the skill loaded for some prompts, only those become tasks."""
    skill, imported = suite.skill, Imported(_destination(suite))
    conversations = [one for path in transcripts for one in read_transcripts(path)]
    names = {skill.name, skill.folder.name}
    loaded_anywhere = any(names & one.skills for whole in conversations for one in whole)
    only_loaded = loaded_anywhere and not every and should_trigger is None
    scrubber = Scrubber({*project.settings.secrets, *(n for c in suite.cases for n in c.secrets)})
    there = {case.id for case in suite.cases}
    there |= {_content(case.kind == "task", case.prompt) for case in suite.cases}
    requests = [_requests(conversation, imported.left_out) for conversation in conversations]
    answered = {exchange.prompt for some in requests for exchange, _ in some if exchange.answer}
    for conversation, its_requests in zip(conversations, requests, strict=True):
        for exchange, follow_ups in its_requests:
            loaded = bool(names & exchange.skills)
            if only_loaded and not loaded:
                imported.left_out["the skill did not load (--all takes them)"] += 1
                continue
            if not exchange.answer and exchange.prompt in answered and should_trigger is None:
                imported.left_out["unanswered, and asked again"] += 1
                continue
            removed_before = scrubber.removed
            clean = partial(scrubber.clean, folder=exchange.folder)
            is_first = exchange.prompt == conversation[0].prompt
            case = imported_case(
                exchange, follow_ups, skill, clean, should_trigger, is_first=is_first
            )
            marks = {case.name, _content(case.is_task, case.keys["prompt"])}
            if marks & there:
                imported.left_out["already among the cases"] += 1
                continue
            there |= marks
            chose_it = loaded and read_invocation(exchange.prompt, skill).arguments is None
            if case.is_task and chose_it and is_first:
                case = replace(case, keys=case.keys | {"should_trigger": True})
            imported.cases.append(case)
            imported.credentials += scrubber.removed - removed_before
    return imported


def _requests(
    conversation: list[Exchange], left_out: Counter[str]
) -> list[tuple[Exchange, list[str]]]:
    """Each request, with the short replies that got it finished, and their work as its own."""
    requests: list[tuple[Exchange, list[str]]] = []
    for exchange in conversation:
        is_slight = len(exchange.prompt) < SHORTEST_PROMPT or _GO_ON.fullmatch(exchange.prompt)
        is_reply = requests and is_slight and not exchange.skills
        if is_reply and (exchange.added or exchange.changed):
            request, follow_ups = requests[-1]
            follow_ups += [exchange.prompt, *exchange.interjections]
            request.go_on_with(exchange)
        elif is_reply or _SMALL_TALK.fullmatch(exchange.prompt):
            left_out["too short to be a request"] += 1
        else:
            requests.append((exchange, [*exchange.interjections]))
    return requests


def _content(is_task: bool, prompt: str) -> str:
    return f"{is_task} {' '.join(normal_form(prompt).split())}"


def _destination(suite: Suite) -> Path:
    """The skill's own EVAL.yaml, wherever it keeps one."""
    used = (case.source for case in suite.cases if case.source.name == eval_file.NAME)
    return next(used, suite.skill.folder / eval_file.NAME)
