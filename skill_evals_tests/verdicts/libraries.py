"""Made-up measurements of a library. A trial is a word with the initial of each skill to load."""

from skill_evals.records import digest
from skill_evals.traces.events import SkillLoad
from skill_evals.verdicts.measurement import CaseResult, Listed, Measurement, TrialResult


def prompt(skill, name, trials, should_trigger=True, version="then"):
    """`trials` are words, or tuples of names. A dash is a trial in which nothing loaded."""
    loads = [w.strip("-") for w in trials.split()] if isinstance(trials, str) else trials
    results = tuple(
        TrialResult(
            "with_skill",
            repeat,
            "done",
            id=f"{version}-{name}-{repeat}",
            loaded=skill in loaded,
            skill_loads=tuple(SkillLoad(one, True, call="call") for one in loaded),
        )
        for repeat, loaded in enumerate(loads, 1)
    )
    return CaseResult(
        f"{skill}/{name}", "trigger", name, name, results, should_trigger, member=skill
    )


def library(skills, *cases, runs=3, max_runs=None):
    """`skills` are names, or `Listed`."""
    listing = tuple(one if isinstance(one, Listed) else Listed(one, "same") for one in skills)
    return Measurement(
        "shelf", "skills", digest(listing), "api", "1.0", "first", runs, "plan", cases,
        subject="routing", listing=listing, max_runs=max_runs,
    )  # fmt: skip
