"""`init --more`: finds what a suite lacks, and drafts a case for each gap.

No draft is tried here and no case is removed, so no trial chooses the case that it scores.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from skill_evals.cases.each import PLACEHOLDER
from skill_evals.cases.folders import children, texts
from skill_evals.cases.model import Case, Skill, Suite
from skill_evals.documents import read_yaml
from skill_evals.errors import InputError, SetupError
from skill_evals.features.authoring import drafts, eval_file
from skill_evals.features.authoring.drafts import SkillPage
from skill_evals.features.authoring.eval_file import NewCase, slug
from skill_evals.features.authoring.first_evals import can_trigger, eval_path
from skill_evals.features.improve.leakage import COPIED_WORDS
from skill_evals.features.improve.split import TELLING_WORDS, holds, passages, words
from skill_evals.grading.base import object_schema
from skill_evals.harnesses.base import ProviderError, Question
from skill_evals.planning.planner import invokes
from skill_evals.planning.suites import listed_description, load_suites, siblings_of
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import suite_secrets
from skill_evals.trials.spending import HaltedError
from skill_evals.verdicts import history
from skill_evals.verdicts.blind_spots import not_exercised
from skill_evals.verdicts.gate import counted

Kind = Literal["section", "file", "harder", "near"]

# Of each kind, counting those that an earlier run left for review.
MOST_DRAFTS = 3
# A task speaks of a section if it has this many of the words that few other sections have.
SHARED_WORDS = 2
SHOWN_CHARACTERS = 8000
_COMMON = (
    "about after also always answer asks asked been before does each every file files from have "
    "help into make must need never only other should skill some step than that their them then "
    "there these they this trigger user users using want what when whenever where which will with "
    "without work your"
)

COMMENT = "Drafts from `skill-evals init --more`. Read each, and remove `draft: true`."
_TASK = """\
Write one task, which is run with and without the {noun}. {wanted}

It is a job that a real user would ask for, and never a question about the {noun}. The "prompt" \
does not name the {noun} or give away its rules. The agent cannot ask questions, so put every \
input into "files" (short text files, relative paths) and name them in the prompt. Give 2 to 4 \
"expectations": one-sentence facts about the result, which a grader who has not seen the {noun} \
can check from the agent's steps, files and answer. Each must be false if the agent does nothing. \
Use your own words and examples throughout, and copy no phrase."""
_WANTED = {
    "section": "Doing it well must depend on this section:",
    "file": "Doing it well must depend on this file of the skill:",
    "harder": "Agents pass the following task with no help. Write a harder one of its kind, with "
    "other inputs, and with a trap that a careful user could really meet:",
}
_NEAR = """\
Write as "prompt" one short request, in a user's everyday words, that shares the subject or words \
of the skill above, and yet plainly calls for the following skill instead. Name neither."""


class Gap(NamedTuple):
    """`material` is what the model is shown of it. A near miss may have `prompts` at hand."""

    kind: Kind
    name: str
    material: str
    prompts: tuple[str, ...] = ()
    # Made from a description, so it is used only where there is no model.
    scaffold: tuple[str, ...] = ()

    @property
    def tag(self) -> str:
        """By this a later run knows that the gap has its case."""
        return f"{self.kind}:{self.name}"

    def __str__(self) -> str:
        return {
            "section": f'the section "{self.name}"',
            "file": f"the file {self.name}",
            "harder": f"a harder {self.name}",
            "near": f"a near miss from {self.name}",
        }[self.kind]


class Grown(NamedTuple):
    skill: str
    path: Path
    added: list[tuple[Gap, NewCase]]
    # By the reason.
    undrafted: dict[str, list[Gap]]
    has_result: bool


class Growth:
    """Making one spends nothing."""

    def __init__(self, bench: Bench, suite: Suite) -> None:
        self._bench, self._suite, self._skill = bench, suite, suite.skill
        self._page, self._path = SkillPage(suite.skill), _place(suite)
        self._texts = dict(texts(suite.skill.files))
        self._own_words = words("\n".join(self._texts.values()))
        self._prompts = {words(case.prompt) for case in suite.cases}
        self._names = {case.id for case in suite.cases}
        self._tasks = [case for case in suite.cases if case.kind == "task"]
        self._has_result = False
        tags = {tag for case in suite.cases for tag in case.tags}
        unreviewed = {tag for case in suite.cases if case.draft for tag in case.tags}
        taken = Counter(tag.partition(":")[0] for tag in unreviewed)
        self._gaps: list[Gap] = []
        self._later: list[Gap] = []
        for gap in (*self._sections(), *self._from_results(), *self._near_misses()):
            if gap.tag not in tags:
                taken[gap.kind] += 1
                (self._gaps if taken[gap.kind] <= MOST_DRAFTS else self._later).append(gap)

    @property
    def requests(self) -> int:
        return sum(not gap.prompts for gap in self._gaps)

    def write(self, *, use_model: bool | None) -> Grown:
        """What was drafted before a cap or a failure is kept."""
        added: list[tuple[Gap, NewCase]] = []
        undrafted: dict[str, list[Gap]] = {}
        no_model = "a model has to write it" if use_model is False else ""
        for gap in self._gaps:
            case, why = self._first_fair(gap.prompts), ""
            if not (case or no_model):
                try:
                    case, why = self._drafted(gap)
                except (SetupError, ProviderError, HaltedError) as error:
                    no_model = error.message if isinstance(error, SetupError) else str(error)
            if not (case or use_model):
                case = self._first_fair(gap.scaffold)
            if case:
                added.append((gap, self._accepted(case, gap)))
            else:
                undrafted.setdefault(why or no_model, []).append(gap)
        if self._later:
            undrafted[f"{MOST_DRAFTS} of a kind are drafted for each review"] = self._later
        if cases := [case for _, case in added]:
            if self._path.exists():
                eval_file.append(self._path, cases)
            else:
                eval_file.create(self._path, COMMENT, cases)
        if use_model and no_model:
            kept = f"{counted(len(added), 'draft')} added to {os.path.relpath(self._path)}"
            raise SetupError(f"drafting stopped: {no_model}", f"{kept}; run it again to go on")
        return Grown(self._skill.name, self._path, added, undrafted, self._has_result)

    def _sections(self) -> Iterator[Gap]:
        """A trial reads the whole page, so only the tasks' words can tell. The longest first."""
        topics = {above: _stems(f"{above} {text}") for above, text in self._page.topics.items()}
        spread = Counter(stem for stems in topics.values() for stem in stems)
        spoken = [_stems(_said(case)) for case in self._tasks]
        for above, text in sorted(self._page.topics.items(), key=lambda item: -len(item[1])):
            telling = {stem for stem in topics[above] if spread[stem] <= max(1, len(topics) // 4)}
            is_spoken_of = any(len(telling & stems) >= SHARED_WORDS for stems in spoken)
            # What stands above the sections bears on every task.
            is_opening = above == next(iter(topics)) and "##" not in above
            if not (is_spoken_of or (is_opening and self._tasks)):
                name = " ".join(above.replace("#", "").replace("*", "").split()) or "opening"
                yield Gap("section", name, f"{above}\n{text.strip()}")

    def _from_results(self) -> Iterator[Gap]:
        """A file is unopened, and a task easy, if the last result on every target says so."""
        store, name = self._bench.store, self._skill.name
        newest = {found.rpartition("/")[0]: found for found in history.names(store, name)}
        results = (store.get(found, history.Recorded) for found in newest.values())
        whole = (
            history.current(history.newest_first(store, name, one.evaluation.target))
            for one in results
            if one
        )
        measured = [one.evaluation.measurement for one in whole if one]
        self._has_result = bool(measured)
        spots = list(map(not_exercised, measured))
        known = [spot.unopened for spot in spots if spot.unopened is not None]
        said = "\n".join(map(_said, self._tasks))
        for file in () if self._skill.page else self._skill.files[1:]:
            base = PurePosixPath(file.path).name
            is_missed = base not in said and base in self._page.text
            if all(file.path in unopened for unopened in known) if known else is_missed:
                text = self._texts.get(file.path, "")
                yield Gap("file", file.path, file.path if "\0" in text else f"{file.path}\n{text}")
        tried = [{(case.id, words(case.prompt)) for case in one.cases} for one in measured]
        for case in self._tasks if spots else ():
            is_same = any((case.id, words(case.prompt)) in cases for cases in tried)
            if is_same and all(case.id in spot.always_pass for spot in spots):
                files = "".join(
                    f"\n\n{path}:\n{text[:1000]}" for path, text in texts(case.files[:3])
                )
                yield Gap("harder", case.id, _said(case) + files)

    def _near_misses(self) -> Iterator[Gap]:
        """From the neighbours whose descriptions share most with this one, the nearest first."""
        if not can_trigger(self._skill):
            return
        project, ours = self._bench.project, _stems(listed_description(self._skill))
        beside = project.overridden(siblings=project.settings.siblings or True)

        def nearness(text: str) -> int:
            return len(ours & _stems(text))

        others = siblings_of(self._suite, beside)
        near = [other for other in others if nearness(listed_description(other))]
        near.sort(key=lambda other: -nearness(listed_description(other)))
        for other in near:
            cases = (c for suite in load_suites([other.folder], project) for c in suite.cases)
            own = [c.prompt for c in cases if _is_plain_positive(c, other) and nearness(c.prompt)]
            own.sort(key=lambda prompt: -nearness(prompt))
            page = SkillPage(other)
            made = (*page.requests, f"I need help with this: {page.purpose}")
            yield Gap("near", other.name, listed_description(other), tuple(own), made)

    def _first_fair(self, prompts: Sequence[str]) -> NewCase | None:
        cases = (NewCase("", {"prompt": prompt, "should_trigger": False}) for prompt in prompts)
        return next((case for case in cases if not self._fault(case)), None)

    def _drafted(self, gap: Gap) -> tuple[NewCase | None, str]:
        """A draft that is turned down gets one more try. Else says why there is none."""
        bench, noun = self._bench, "instructions" if self._skill.page else "skill"
        judge = bench.judge(bench.targets.names[0])
        bench.store.create()
        room = judge.harness.question_size
        page = f"<{noun}>\n{self._page.text[: room // 2]}\n</{noun}>\n\n"
        material = f"\n<{noun}>\n{gap.material[: min(SHOWN_CHARACTERS, room // 4)]}\n</{noun}>"
        wanted, schema = _NEAR + material, object_schema(prompt={"type": "string"})
        if gap.kind != "near":
            wanted = _TASK.format(noun=noun, wanted=_WANTED[gap.kind] + material)
            schema = drafts.TASK
        system = drafts.FOR_A_FILE if self._skill.page else drafts.INSTRUCTIONS
        secrets, fault = suite_secrets(bench.project, self._suite), ""
        for _ in range(2):
            again = f"\n\nAn earlier draft was turned down: {fault}." if fault else ""
            text = secrets.redact_record(page + wanted + again)
            answer = judge.ask(Question(system, text, schema, max_tokens=drafts.MAX_TOKENS))
            case: NewCase | None = NewCase(
                "", {"prompt": answer["prompt"], "should_trigger": False}
            )
            if gap.kind != "near":
                case = next(drafts.usable_tasks([answer], self._skill), None)
            fault = self._fault(case) if case else "it lacks a prompt, checks or relative paths"
            if not fault:
                return case, ""
        return None, f"the model's draft was turned down, as {fault}"

    def _fault(self, case: NewCase) -> str:
        prompt, files = case.keys["prompt"], case.keys.get("files", ())
        asked, paths = words(prompt), [file["path"] for file in files]
        if not asked or asked in self._prompts:
            return "the suite has that prompt already" if asked else "it has no prompt"
        if invokes(Case("", "task", prompt, self._path), self._skill):
            return "it invokes the skill"
        if any(other.startswith(f"{path}/") for path in paths for other in paths):
            return "one of its paths is both a file and a folder"
        for text in (prompt, *case.keys.get("expectations", ()), *(f["content"] for f in files)):
            for passage in passages(text, COPIED_WORDS):
                if len(passage.split()) >= TELLING_WORDS and holds(self._own_words, passage):
                    return f'it quotes "{passage}"'
        return ""

    def _accepted(self, case: NewCase, gap: Gap) -> NewCase:
        first = f"{gap.kind}-{slug(gap.name)}"
        numbered = (f"{first}-{number}" for number in count(2))
        name = next(name for name in chain([first], numbered) if name not in self._names)
        self._names.add(name)
        self._prompts.add(words(case.keys["prompt"]))
        return NewCase(name, {**case.keys, "tags": [gap.tag]})


def _place(suite: Suite) -> Path:
    """Our own file if new cases can stand in it, else one beside it."""
    usual = eval_path(suite.skill)
    spare = usual.with_suffix(".yml") if suite.skill.page else usual.with_name(f"more.{usual.name}")
    for wanted in (usual, spare):
        there = [Path(e) for e in children(wanted.parent) if e.name.lower() == wanted.name.lower()]
        if not there:
            return wanted
        if there == [wanted] and eval_file.can_append(wanted):
            document = read_yaml(wanted)
            defaults = document.get("defaults") if isinstance(document, dict) else None
            if not PLACEHOLDER.search(json.dumps(defaults, ensure_ascii=False)):
                return wanted
    hint = "write its cases as a list with dashes"
    raise InputError(f"{os.path.relpath(spare)}: no case can be added to it", hint)


def _is_plain_positive(case: Case, skill: Skill) -> bool:
    return case.kind == "trigger" and bool(case.should_trigger) and not invokes(case, skill)


def _said(case: Case) -> str:
    return "\n".join((case.prompt, *case.follow_ups, *(check.text for check in case.checks)))


def _stems(text: str) -> set[str]:
    """The starts of its longer words. In scripts without spaces, each character is a word."""
    found = (word for word in words(text).split() if len(word) > 3 or not word.isascii())
    return {word[:5].removesuffix("s") for word in found if not holds(_COMMON, word)}


def grown_lines(grown: Grown) -> Iterator[str]:
    if grown.added:
        yield f"added {counted(len(grown.added), 'draft')} to {os.path.relpath(grown.path)}"
    else:
        yield f"{grown.skill}: nothing was added" + "; no gap was found" * (not grown.undrafted)
    yield from (f"  {case.name}: {one_line(str(gap))}" for gap, case in grown.added)
    for why, gaps in grown.undrafted.items():
        yield f"  not drafted ({one_line(why, 200)}):"
        yield from (f"    {one_line(str(gap))}" for gap in gaps[:12])
        yield from [f"    and {len(gaps) - 12} more"] * (len(gaps) > 12)
    if not grown.has_result:
        yield "  with no stored result, easy tasks and unopened files are not known"
