"""A model's view of a failed trial: was the skill wrong, the agent, or the check?"""

from skill_evals.features.review.asking import ask_about
from skill_evals.features.review.inspection import find_trial
from skill_evals.grading.exhibit import excerpt
from skill_evals.records import Record, digest
from skill_evals.runner.bench import Bench
from skill_evals.store.store import Store, sharded
from skill_evals.verdicts import scores
from skill_evals.verdicts.measurement import Grade, TrialResult

# Without "skill", an agent that obeys a wrong instruction has done right, and the check is blamed.
QUESTION = (
    'Who is at fault? Give as "evidence" one short sentence on how the work differs from what the '
    'failed checks demand, and whether the skill told the agent to do that. Then give as "fault" '
    '"skill" if the agent obeyed the skill and the skill goes against a failed check, "agent" if '
    'the work is wrong or missing, or "check" if the work is right and every failed check is '
    "mistaken about it or demands something on which the task and the skill are silent."
)
_FAULT = {"type": "string", "enum": ["skill", "agent", "check"]}
_ANSWER = {"evidence": {"type": "string"}, "fault": _FAULT}


class Opinion(Record, frozen=True):
    check_at_fault: bool
    evidence: str
    model: str


def failed_grades(trial: TrialResult) -> list[Grade]:
    """The grades that made the trial fail."""
    failed = [grade for grade in trial.grades if grade.passed is False]
    return [grade for grade in failed if scores.is_scored(grade)] or failed


def stored_opinion(store: Store, trial: TrialResult) -> Opinion | None:
    return store.get(_name(trial), Opinion)


def ask_opinion(bench: Bench, judge: str, trial: TrialResult, instructions: str) -> Opinion:
    """`instructions` is the body of the skill, if the agent loaded it."""
    found = stored_opinion(bench.store, trial)
    if found and found.model == judge:
        return found
    # A check's text is a statement, which a small model takes for a false report of the work.
    failed = "\n".join(
        f"- demanded: {grade.text}\n  found instead: {excerpt(grade.evidence, 600)}"
        for grade in failed_grades(trial)
    )

    def question(size: int) -> str:
        # A grade's evidence quotes the agent, so it is data too.
        skill, checks = (excerpt(t.replace("<", "&lt;"), size // 2) for t in (instructions, failed))
        return (
            f"<record>\n<skill>\n{skill.strip() or '(not loaded)'}\n</skill>\n"
            f"<failed_checks>\n{checks}\n</failed_checks>\n</record>\n\n{QUESTION}"
        )

    answer = ask_about(bench, judge, find_trial(bench.store, trial.id or ""), question, _ANSWER)
    found = Opinion(answer["fault"] == "check", answer["evidence"].strip(), judge)
    bench.store.put(_name(trial), found)
    return found


def _name(trial: TrialResult) -> str:
    """An opinion is about these failures, so it goes when a check is edited."""
    return sharded("opinions", digest(trial.id, sorted(g.check for g in failed_grades(trial))))
