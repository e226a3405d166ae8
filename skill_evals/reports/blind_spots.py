"""What a suite cannot show, in words, each with its next step."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from skill_evals.cases.nouns import nouns
from skill_evals.reports.text import case_name, dollars, interval, one_line, percent, printable
from skill_evals.shortening import first_few
from skill_evals.verdicts import scores
from skill_evals.verdicts.blind_spots import BlindSpots, Tasks, blind_spots
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import Measurement


class Remark(NamedTuple):
    finding: str
    step: str
    # Whether `init --more` takes that step.
    is_drafted: bool = False


def remarks(evaluation: Evaluation, most: int = 3) -> list[Remark]:
    """Each names at most `most` cases, files or checks."""
    found = blind_spots(evaluation)
    return list(_remarks(evaluation, found, most)) if found else []


def growing_command(measurement: Measurement, path: str) -> str:
    """Empty for a plugin or folder, whose cases are its skills'."""
    words = ["skill-evals", "init", "--more", path]
    return "" if measurement.flags else printable(shlex.join(words))


def blind_spot_lines(evaluation: Evaluation, path: str) -> Iterator[str]:
    if found := remarks(evaluation):
        yield "what this suite cannot show"
        yield from (f"  {one.finding}: {one.step}" for one in found)
    command = growing_command(evaluation.measurement, path)
    if command and any(one.is_drafted for one in found):
        yield f"  to draft such tasks: {command}"


def _remarks(evaluation: Evaluation, found: BlindSpots, most: int) -> Iterator[Remark]:
    subject = nouns(evaluation.measurement).the
    if found.always_pass.cases:
        yield Remark(_always("pass", found.always_pass, most), "add harder tasks", True)
    if found.always_fail.cases:
        step = "read a trial, or add a `solution` for `lint` to prove"
        yield Remark(_always("fail", found.always_fail, most), step)
    yield _power(evaluation, found.detectable_lift)
    if found.unopened:
        files = first_few([one_line(path, 60) for path in found.unopened], most)
        them = "it" if len(found.unopened) == 1 else "them"
        yield Remark(f"no trial opened {files}", f"add tasks that need {them}", True)
    if found.dictated:
        cases = dict.fromkeys(case_name(one.case, 32) for one in found.dictated)
        look, them = ("looks", "it") if len(found.dictated) == 1 else ("look", "them")
        lift = found.lift_without_dictated
        rest = f"without {them} the lift is {interval(lift, '')}" if lift else "no other is scored"
        names = first_few(list(cases), most)
        yield Remark(
            f"{counted(len(found.dictated), 'check')} ({names}) only {look} for "
            f"words that {subject} dictates, and {rest}",
            "check the outcome too",
        )


def _always(outcome: str, tasks: Tasks, most: int) -> str:
    names = first_few([case_name(case, 32) for case in tasks.cases], most)
    cost = f", {dollars(tasks.cost)}" if tasks.cost else ""
    which = f"{counted(len(tasks.cases), 'task')} ({names}; {counted(tasks.trials, 'trial')}{cost})"
    return f"both arms always {outcome} {which}"


def _power(evaluation: Evaluation, lift: float | None) -> Remark:
    measurement = evaluation.measurement
    tasks = counted(len(scores.paired_tasks(measurement)), "task")
    size = f"{tasks} × {counted(measurement.runs, 'repeat')}"
    if lift is not None:
        finding = f"{size} detect a lift of about {max(round(lift * 100), 1)} points (80% power)"
        return Remark(finding, "for a smaller one, add tasks or repeats")
    control = evaluation.without_skill.score
    finding = f"{size} detect no lift at 80% power, over a control at {percent(control)}"
    if control:
        return Remark(finding, f"add tasks that fail without {nouns(measurement).the}", True)
    return Remark(finding, "add tasks or repeats")
