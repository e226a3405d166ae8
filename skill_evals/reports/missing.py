"""What the sandbox lacked, which every form of a result says before anything else."""

from collections import Counter

from skill_evals.reports.terminal_text import one_line
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import Measurement

MOST_NAMED = 5


def missing_lines(measurement: Measurement) -> list[str]:
    trials = [trial for case in measurement.cases for trial in case.trials]
    counts = Counter(need for trial in trials for need in trial.missing)
    with_skill = {need for trial in trials if trial.arm == "with_skill" for need in trial.missing}
    lines = []
    for need, count in counts.most_common(MOST_NAMED):
        # An agent with nothing to go on may have made the name up.
        arm, doubt = ("", "") if need in with_skill else (" without the skill", "if it is real, ")
        where = counted(count, "trial") + arm
        lines.append(f"missing in {where}: the {one_line(str(need))}; {doubt}{need.remedy}")
    more = len(counts) - MOST_NAMED
    return lines + ([f"and {more} more are missing; --json has all"] if more > 0 else [])
