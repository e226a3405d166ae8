"""Chooses the prompts of transcripts that make cases, and adds them to a skill's evals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.model import Skill, Suite
from skill_evals.cases.skills import is_credential
from skill_evals.cases.written import quoted
from skill_evals.features.authoring import eval_file
from skill_evals.features.authoring.eval_file import NewCase, slug
from skill_evals.features.authoring.replay import question_in, replayed
from skill_evals.features.authoring.scrubbing import Scrubber
from skill_evals.features.authoring.transcripts.exchange import SMALL_TALK, Exchange
from skill_evals.features.authoring.transcripts.reading import read_transcripts
from skill_evals.grading.matching import normal_form
from skill_evals.planning.planner import read_invocation
from skill_evals.records import digest
from skill_evals.settings import Project

COMMENT = (
    "Drafts from `skill-evals import`. Each describes what an agent once did, which may not have "
    "been right. Correct its checks, look for anything private, and remove `draft: true`."
)
# A later prompt this short, such as "yes, go ahead", only continues the one before.
SHORTEST_PROMPT = 20
_GO_ON = re.compile(r"(?i)(please )?(continue|go on|go ahead|keep going|carry on|proceed)\b.{0,30}")

MOST_FILES = 10
LARGEST_INPUT = 20_000
# A shorter answer, such as "Done.", says nothing to compare with.
SHORTEST_ANSWER, LONGEST_ANSWER = 40, 600
CARRIED_OUT = "The request is carried out in full, and not only described."

_NOT_THE_WORK = re.compile(
    r"(^|/)(\.|(node_modules|__pycache__|_build|site-packages)/)|[.-]lock(\.\w+)?$|\.(pem|key)$"
)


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
    replay: bool = False,
) -> Imported:
    """Nothing is written. Where the skill loaded for some prompts, only those become tasks.
    With `replay`, each gets `services` and a `user` that answer as the real ones did."""
    skill, imported = suite.skill, Imported(_destination(suite))
    conversations = [one for path in transcripts for one in read_transcripts(path)]
    names = {skill.name, skill.folder.name}
    loaded_anywhere = any(names & one.skills for whole in conversations for one in whole)
    only_loaded = loaded_anywhere and not every and should_trigger is None
    scrubber = Scrubber({*project.settings.secrets, *(n for c in suite.cases for n in c.secrets)})
    there = {case.id for case in suite.cases}
    there |= {_content(case.kind == "task", case.prompt) for case in suite.cases}
    if replay:
        conversations = list(map(_with_replies_joined, conversations))
    requests = [_requests(one, imported.left_out, replay=replay) for one in conversations]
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
            if replay:
                rest = conversation[conversation.index(exchange) + 1 :]
                own = takewhile(lambda later: not names & later.skills, rest)
                unsent = [later for later in own if later.prompt not in follow_ups]
                case = _with_keys(case, *replayed(exchange, unsent, clean))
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


def _with_replies_joined(conversation: list[Exchange]) -> list[Exchange]:
    """A message that answers the agent's question belongs to the request before it."""
    joined: list[Exchange] = []
    for exchange in conversation:
        question = question_in(joined[-1].answer) if joined else ""
        # After "Anything else?", a message that loads the skill again is a new request.
        if question and not (exchange.skills & joined[-1].skills):
            joined[-1].replies.append((question, exchange.prompt))
            joined[-1].skills |= exchange.skills
            joined[-1].go_on_with(exchange)
        else:
            joined.append(exchange)
    return joined


def _with_keys(case: NewCase, keys: dict[str, Any], notes: list[str]) -> NewCase:
    description = " ".join((case.keys["description"], *dict.fromkeys(notes))).strip()
    return replace(case, keys=case.keys | keys | {"description": description})


def _requests(
    conversation: list[Exchange], left_out: Counter[str], *, replay: bool
) -> list[tuple[Exchange, list[str]]]:
    """Each request, with the short replies that got it finished, and their work as its own."""
    requests: list[tuple[Exchange, list[str]]] = []
    for exchange in conversation:
        is_slight = len(exchange.prompt) < SHORTEST_PROMPT or _GO_ON.fullmatch(exchange.prompt)
        is_reply = requests and is_slight and not exchange.skills
        if is_reply and (exchange.added or exchange.changed or (replay and exchange.calls)):
            request, follow_ups = requests[-1]
            follow_ups += [exchange.prompt, *exchange.interjections]
            request.go_on_with(exchange)
        elif is_reply or SMALL_TALK.fullmatch(exchange.prompt):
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
