"""Made-up measurements. A task's trials are written as words with a letter for each check."""

from msgspec.structs import replace

from skill_evals.records import digest
from skill_evals.settings import GateRules
from skill_evals.traces.events import SkillLoad
from skill_evals.verdicts.evaluation import decide
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult

PASSED = {"p": True, "f": False, "?": None, "r": None}


def trial(word, arm, repeat, **fields):
    """`p` passed, `f` failed, `?` undecided; or `E` an error, `M` missing, `T` out of time,
    `R` refused by the provider. `r` is a check that the judge refused."""
    if word == "R":
        return TrialResult(arm, repeat, "done", refusal="flagged", **fields)
    if word in ("E", "M"):
        status = "error" if word == "E" else "missing"
        return TrialResult(arm, repeat, status, error="the agent crashed" if word == "E" else "")
    if word == "T":
        return TrialResult(arm, repeat, "done", limit="time", **fields)
    grades = tuple(
        Grade(
            f"check{index}",
            "judge",
            f"check {index}",
            PASSED[letter],
            "seen",
            refused=letter == "r",
        )
        for index, letter in enumerate(word)
    )
    return TrialResult(arm, repeat, "done", grades=grades, loaded=arm == "with_skill", **fields)


def task(name, with_skill, without_skill="", **fields):
    trials = tuple(
        trial(word, arm, repeat)
        for arm, words in (("with_skill", with_skill), ("without_skill", without_skill))
        for repeat, word in enumerate(words.split())
    )
    return CaseResult(name, "task", f"do {name}", f"key-{name}", trials, **fields)


def trigger(name, should_trigger, loads, **fields):
    """`y` loaded, `n` did not, `d` was denied, `s` loaded a sibling; or `E` or `R`."""
    events = {
        "y": (SkillLoad("triage", True),),
        "n": (),
        "d": (SkillLoad("triage", False, reason="permission denied"),),
        "s": (SkillLoad("paging", True),),
    }
    trials = tuple(
        trial(letter, "with_skill", repeat)
        if letter in "ER"
        else TrialResult(
            "with_skill", repeat, "done", loaded=letter == "y", skill_loads=events[letter]
        )
        for repeat, letter in enumerate(loads)
    )
    return CaseResult(name, "trigger", name, f"key-{name}", trials, should_trigger, **fields)


def tasks(count, with_skill, without_skill=""):
    return [task(f"case{number}", with_skill, without_skill) for number in range(count)]


def having(case, arm="with_skill", **values):
    """The case with one value for each trial of an arm, such as `cost=[1, 2, 3]`."""
    trials = tuple(
        replace(t, **{name: each[t.repeat] for name, each in values.items()}) if t.arm == arm else t
        for t in case.trials
    )
    return replace(case, trials=trials)


def marking(case, index, **fields):
    """The case with one of its checks changed in every trial."""

    def marked(grades):
        return tuple(replace(g, **fields) if i == index else g for i, g in enumerate(grades))

    return replace(case, trials=tuple(replace(t, grades=marked(t.grades)) for t in case.trials))


def measure(*cases, version="v1", sample="1", skill="triage", target="claude:sonnet", **fields):
    """Trials get ids as real ones do: only those with the skill depend on its version."""

    def named(case, t):
        key = digest(skill, target, case.key, t.arm, t.repeat, sample)
        key = digest(key, version) if t.arm == "with_skill" else key
        return t if t.status == "missing" else replace(t, id=key)

    cases = tuple(replace(c, trials=tuple(named(c, t) for t in c.trials)) for c in cases)
    runs = max((len(case.arm("with_skill")) for case in cases), default=3)
    return Measurement(
        skill, f"skills/{skill}", version, target, "1.0", sample, runs, "plan", cases, **fields
    )


def evaluate(*cases, baseline=None, rules=None, **fields):
    return decide(measure(*cases, **fields), GateRules(**rules or {}), baseline)
