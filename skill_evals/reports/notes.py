"""The sentences around a verdict, in the order shown. The terminal and the report share them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from skill_evals.cases.nouns import nouns
from skill_evals.records import Arm
from skill_evals.reports.text import (
    case_name,
    columns,
    dollars,
    one_line,
    percent,
    points,
    seconds,
    whole,
)
from skill_evals.settings import DEFAULT_MAX_RUNS
from skill_evals.shortening import first_few
from skill_evals.verdicts import advice, arms, fields, scores, stopping
from skill_evals.verdicts.advice import Pattern
from skill_evals.verdicts.arms import confusion
from skill_evals.verdicts.comparison import CaseChange, Comparison
from skill_evals.verdicts.evaluation import Evaluation, waived
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import Measurement, Pair, TrialResult
from skill_evals.verdicts.preference import Preference, Preferred

_MOST = 4
_MOST_NAMED = 5
_MOST_ROWS = 12
GATES = {0: "passed", 1: "failed", 3: "could not measure", 4: "not enough evidence"}
_PATTERNS: dict[Pattern, str] = {
    "only_without": "passes only without the skill",
    "always_fails": "never passes",
}
_PREFERRED: dict[Preferred, str] = {
    "better": "preferred to the {}",
    "worse": "the {} is preferred",
    "even": "even with the {}",
    "inconclusive": "no clear preference against the {}",
    "incomplete": "no win rate yet against the {}",
}


def missing_lines(measurement: Measurement) -> list[str]:
    trials = [trial for case in measurement.cases for trial in case.trials]
    counts = Counter(need for trial in trials for need in trial.missing)
    with_skill = {need for trial in trials if trial.arm == "with_skill" for need in trial.missing}
    lines = []
    for need, count in counts.most_common(_MOST_NAMED):
        # An agent with nothing to go on may have made the name up.
        control = f" without {nouns(measurement).the}", "if it is real, "
        arm, doubt = ("", "") if need in with_skill else control
        where = counted(count, "trial") + arm
        lines.append(f"missing in {where}: the {one_line(str(need))}; {doubt}{need.remedy}")
    more = len(counts) - _MOST_NAMED
    return lines + ([f"and {more} more are missing; --json has all"] if more > 0 else [])


def stop_line(evaluation: Evaluation) -> str:
    """Empty for a fixed number of repeats."""
    return "; ".join(filter(None, (_lift_stop(evaluation), _baseline_stop(evaluation))))


def _baseline_stop(evaluation: Evaluation) -> str:
    found = evaluation.comparison
    if found is None or found.max_runs is None or found.runs <= evaluation.measurement.runs:
        return ""
    return f"went on to {found.runs} repeats against the baseline"


def _lift_stop(evaluation: Evaluation) -> str:
    runs, max_runs = evaluation.measurement.runs, evaluation.measurement.max_runs
    if max_runs is None:
        return ""
    why = {
        "settled": f"the {'verdict' if evaluation.verdict else 'preference'} is settled",
        "hopeless": f"{max_runs} repeats are unlikely to settle it",
        "max_runs": "max_runs allows no more",
        "cut_short": "the next round was cut short, and none of it counts yet",
        None: "it is incomplete" if evaluation.verdict else "there is no lift to settle",
    }[evaluation.stop]
    return f"stopped at round {len(stopping.rounds(runs))} ({runs} repeats): {why}"


def waiver_lines(evaluation: Evaluation) -> Iterator[str]:
    if reasons := [one_line(reason.text, 200) for reason in waived(evaluation)]:
        yield f"passed only because `gate:` is looser than the default: {first_few(reasons)}"


def baseline_lines(comparison: Comparison) -> Iterator[str]:
    name = one_line(comparison.candidate or (comparison.commit or comparison.version)[:8])
    moved = [
        f"{kind} as a whole {change}"
        for kind, change in (("tasks", comparison.tasks), ("triggers", comparison.triggers))
        if change != "unchanged"
    ]
    summary = [f"{counted(len(comparison.cases), 'case')} compared", *moved]
    if not comparison.cases:
        summary = ["no score to compare"]
    elif not moved and all(case.change == "unchanged" for case in comparison.cases):
        summary.append("no significant change")
    yield f"against {name}: {', '.join(summary)}"
    if comparison.change and comparison.loss_ruled_out is not None:
        change, reached = comparison.change, counted(len(comparison.reached), "task")
        limit = "" if comparison.tasks == "worse" else f"; {loss_words(comparison.loss_ruled_out)}"
        yield (
            f"  change in {reached}: {points(change.estimate)} points "
            f"(99%: {points(change.low)} to {points(change.high)}){limit}"
        )
        yield f"  {_both_sides(comparison)}"
    lower = [case for case in comparison.named("unchanged") if case.after < case.before]
    for label, cases in (
        ("worse", comparison.named("worse")),
        ("lower, and not settled", comparison.named("unsettled")),
        ("better", comparison.named("better")),
        ("lower, not significantly", sorted(lower, key=lambda case: case.after - case.before)),
    ):
        if cases:
            yield f"  {label}: {first_few([_moved(case) for case in cases])}"
    if comparison.unmatched:
        unmatched = [case_name(case, 32) for case in comparison.unmatched]
        yield f"  not in the baseline: {first_few(unmatched)}"


def _both_sides(comparison: Comparison) -> str:
    cases = [case for case in comparison.cases if case.case in comparison.reached]
    ours, theirs = fmean(case.after for case in cases), fmean(case.before for case in cases)
    words = f"score {percent(ours)}, the baseline's {percent(theirs)}"
    if cost := comparison.cost_change:
        interval = f"99%: {points(cost.low)} to {points(cost.high)}"
        words += f"; cost a trial {points(cost.estimate)}% ({interval})"
    return words


def preference_lines(evaluation: Evaluation) -> Iterator[str]:
    """What the `prefer` checks came to, against the control and against the baseline."""
    for found, pairs, other, level in (
        (evaluation.preference, evaluation.measurement.pairs, "control", 95),
        (evaluation.baseline_preference, evaluation.baseline_pairs, "baseline", 99),
    ):
        if found:
            rate = f", win rate {win_rate_words(found, level)}" if found.rate else ""
            yield f"{_PREFERRED[found.verdict].format(other)}{rate}: {pair_counts(found)}"
            yield from (f"  {line}" for line in _pair_remarks(found, pairs))
        if excused := list(dict.fromkeys(p.case for p in pairs if p.known_issue)):
            names = first_few([case_name(case, 32) for case in excused])
            yield f"pairs with the {other} that have a known issue are not counted: {names}"


def win_rate_words(found: Preference, level: int | None = None) -> str:
    if (rate := found.rate) is None:
        return "-"
    label = f"{level}%: " if level else ""
    return f"{percent(rate.estimate)} ({label}{percent(rate.low)} to {percent(rate.high)})"


def pair_counts(found: Preference) -> str:
    rare = ((found.open, "open"), (found.missing, "not judged"))
    counts = [f"{found.wins} won", f"{found.ties} tied", f"{found.losses} lost"]
    return ", ".join([*counts, *(f"{count} {word}" for count, word in rare if count)])


def _pair_remarks(found: Preference, pairs: Sequence[Pair]) -> Iterator[str]:
    if 2 * found.by_position > found.pairs:
        yield (
            f"in {found.by_position} of {counted(found.pairs, 'pair')} the judge chose the same "
            "place in both orders: the work is alike, or try another --judge"
        )
    for outcome, word in (("missing", "not judged"), ("open", "open"), ("loss", "lost")):
        if pair := next((p for p in pairs if p.outcome == outcome and not p.known_issue), None):
            why = one_line(pair.evidence.partition("\n")[0], 200)
            yield f"{word} in {case_name(pair.case, 32)}: {why}"
            if pair.ours and pair.theirs and outcome == "loss":
                yield f"  skill-evals show {pair.ours[:8]}, against {pair.theirs[:8]}"


def loss_words(largest: float) -> str:
    if not largest:
        return "any loss is ruled out"
    size = max(round(largest * 100), 1)
    return f"a loss of up to {size} points is not ruled out" + ", a larger one is" * (size < 100)


def sample_lines(evaluation: Evaluation) -> list[str]:
    """Every sample of this version. Empty where there is only one."""
    if evaluation.pooled is None:
        return []
    *earlier, current = evaluation.samples
    named = [(f"sample {number}", one) for number, one in enumerate(earlier, 1)]
    named += [("this sample", current), ("all together", evaluation.pooled)]
    rows = [
        [
            "this version",
            "trials",
            "score",
            "verdict",
            "lift",
            "wins",
            "triggers",
            "change",
            "gate",
        ],
        *(
            [
                name,
                str(one.trials),
                percent(one.score, "-"),
                one.verdict or "-",
                points(one.lift.estimate) if one.lift else "-",
                percent(one.win_rate.estimate) if one.win_rate else "-",
                percent(one.trigger_accuracy, "-"),
                points(one.change.estimate) if one.change else "-",
                GATES[one.gate.exit_status],
            ]
            for name, one in named
        ),
    ]
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    return columns(list(zip(*filled, strict=True)))


def confusion_lines(measurement: Measurement) -> list[str]:
    table = confusion(measurement)
    wanted = {case.id: case.should_trigger for case in measurement.cases if case.id in table}
    others = sorted({name for row in table.values() for name in row if name} - {measurement.skill})
    takers = [measurement.skill, *others, None]

    def mistakes(case: str) -> int:
        ours = table[case][measurement.skill]
        return table[case].total() - ours if wanted[case] else ours

    rows = [
        [case_name(case, 32), "yes" if wanted[case] else "no"]
        + [str(table[case][name] or "·") for name in takers]
        for case in sorted(table, key=mistakes, reverse=True)
    ]
    header = ["loaded first", "should load", *(one_line(name or "no skill", 20) for name in takers)]
    return _table(header, rows, first_number=2)


def field_lines(measurement: Measurement) -> list[str]:
    summed = fields.across_cases(measurement)
    named: list[tuple[str, fields.Across | fields.Extraction]] = [
        *((counted(found.cases, "case"), found) for found in summed),
        *((case_name(found.case, 32), found) for found in fields.apart(measurement)),
    ]
    rows = [
        [name, found.arm.removesuffix("_skill"), percent(found.completeness)]
        + [percent(s, "-") for s in (found.field_agreement, found.value_agreement)]
        for name, found in named
    ]
    lines = _table(["fields", "", "complete", "same fields", "same values"], rows, first_number=2)
    for found in [one for one in summed if one.arm == "with_skill" and one.worst][:_MOST]:
        rare = [
            f"{one_line(n, 32)} {percent(share)}" for n, share in found.found.items() if share < 1
        ]
        lines.append(f"found least with {nouns(measurement).the}: {first_few(rare)}")
    return lines


def observation_lines(measurement: Measurement) -> Iterator[str]:
    # A task that fails altogether is among what the suite cannot show.
    scoring = {c.id for c in measurement.cases if any(map(scores.task_score, c.trials))}
    patterns = [one for one in advice.check_patterns(measurement) if one.case in scoring]
    for name, words in _PATTERNS.items():
        named = [
            f'"{one_line(found.text, 40)}" ({case_name(found.case, 32)})'
            for found in patterns
            if found.pattern == name
        ]
        if named:
            yield f"{nouns(measurement).worded(words)}: {first_few(named, 2)}"
    worst = sorted(advice.outliers(measurement), key=lambda o: o.usual / o.value)
    for outlier in worst[:2]:
        value, usual = f"{whole(outlier.value)} tokens", whole(outlier.usual)
        if outlier.quantity == "seconds":
            value, usual = seconds(outlier.value), seconds(outlier.usual)
        show = f"; skill-evals show {outlier.trial[:8]}" if outlier.trial else ""
        yield f"outlier: {case_name(outlier.case, 32)} took {value}, usually {usual}{show}"


def caveat_lines(measurement: Measurement) -> Iterator[str]:
    notes = [*_refusal_notes(measurement), *measurement.notes]
    if arms.is_time_apart(scores.paired_tasks(measurement)):
        notes.append("time is not compared: the arms ran at different times (--fresh runs both)")
    if measurement.descriptions_hidden:
        notes.append(_description_unseen(measurement.target))
    if measurement.partial:
        notes.append("only some of the suite's cases were run")
    if drafts := sum(case.draft for case in measurement.cases):
        notes.append(f"{counted(drafts, 'case')} still marked as a draft")
    if damaged := [trial for case in measurement.cases for trial in case.trials if trial.damage]:
        show = f"; skill-evals show {damaged[0].id[:8]}" if damaged[0].id else ""
        reason = one_line(damaged[0].damage[0], 100)
        notes.append(f"damaged output in {counted(len(damaged), 'trial')}: {reason}{show}")
    return (f"note: {one_line(note, 400)}" for note in notes)


def refused_word(measurement: Measurement) -> str:
    """For the outcome `refused`, which a trial with a gap in a service's answers has too."""
    trials = (trial for case in measurement.cases for trial in case.trials)
    words = {"open" if scores.is_open(t) else "refused" for t in trials if scores.is_refused(t)}
    return " or ".join(sorted(words, reverse=True)) or "refused"


def _refusal_notes(measurement: Measurement) -> Iterator[str]:
    """Those of the provider, and then the grades that have no result."""
    found: defaultdict[tuple[bool, Arm], list[tuple[str, TrialResult]]] = defaultdict(list)
    for case in measurement.cases:
        for trial in filter(scores.is_refused, case.trials):
            found[not trial.refusal, trial.arm].append((case.id, trial))
    for (is_grade, arm), refused in sorted(found.items(), key=lambda entry: entry[0]):
        first = refused[0][1]
        why = first.refusal or next(grade.evidence for grade in first.grades if grade.refused)
        what = "a check has no result in" if is_grade else "the provider refused"
        cases = first_few([case_name(case, 32) for case in dict.fromkeys(c for c, _ in refused)])
        yield (
            f"{what} {counted(len(refused), 'trial')} {arm.removesuffix('_skill')} "
            f"{nouns(measurement).the} ({cases}): {one_line(why, 120)}"
        )


def _description_unseen(target: str) -> str:
    note = (
        "the model never saw this skill's description, only its name, so loading does not test it"
    )
    if not re.match(r"claude(?:[@:+]|$)", target):
        return note
    return (
        f"{note}; Claude Code drops descriptions past its listing budget: install fewer skills, "
        "shorten their descriptions, or raise skillListingBudgetFraction in ~/.claude/settings.json"
    )


def next_step(evaluation: Evaluation) -> tuple[str, tuple[str, ...]]:
    """What to do, if anything, and the flags of the `run` that does it, if one does."""
    # Against a baseline the question is what changed, which more repeats of both arms do not ask.
    if against := evaluation.comparison:
        if evaluation.undecided or against.is_open:
            return _to_decide(against), ()
        is_level = against.candidate and against.reached and against.tasks == "unchanged"
        if is_level and evaluation.measurement.max_runs is None:
            flags = ("--baseline", against.candidate, "--runs", "auto")
            return "more rounds may show which is better", flags
        return "", ()
    if evaluation.rules.preferred and evaluation.preference:
        if evaluation.gate.passed:
            return "", ()
        if evaluation.gate.is_unproven and evaluation.measurement.max_runs is None:
            return "more rounds may decide the gate", ("--runs", "auto")
    if evaluation.verdict != "inconclusive":
        return "", ()
    if any(scores.has_gap(trial) for case in evaluation.measurement.cases for trial in case.trials):
        return "close the gaps before paying for more repeats: a new answer reruns its cases", ()
    if not evaluation.with_skill.score and not evaluation.without_skill.score:
        return "no check passes in either arm: read a trial before paying for more repeats", ()
    found = advice.to_settle(evaluation)
    if found is None:
        control = f"without {nouns(evaluation.measurement).the}"
        return f"too small a difference to settle: add tasks that the agent fails {control}", ()
    cost = "cost unknown" if found.cost is None else f"about {dollars(found.cost)}"
    cost += f" and up to {counted(found.judge_calls, 'judge call')}" if found.judge_calls else ""
    max_runs = evaluation.measurement.max_runs
    limit = () if max_runs in (None, DEFAULT_MAX_RUNS) else ("--max-runs", str(max_runs))
    aim = "rule out a loss" if evaluation.savings and not evaluation.gate.passed else "settle it"
    words = f"more rounds may {aim} (the next is {counted(found.trials, 'trial')}, {cost})"
    return words, ("--runs", found.runs, *limit)


def _to_decide(comparison: Comparison) -> str:
    if comparison.max_runs is None:
        return (
            "the repeats are fixed by `runs`: without it, more are added until the gate is decided"
        )
    if comparison.runs < comparison.max_runs:
        return "the next round was cut short, and none of it counts yet: the next run resumes it"
    return f"max_runs allows no more than {comparison.max_runs} repeats: add tasks, or raise it"


def _table(header: list[str], rows: list[list[str]], first_number: int) -> list[str]:
    if not rows:
        return []
    lines = columns([header, *rows[:_MOST_ROWS]], right=range(first_number, len(header)))
    more = len(rows) - _MOST_ROWS
    return lines + ([f"and {more} more; --json has all"] if more > 0 else [])


def _moved(case: CaseChange) -> str:
    return f"{case_name(case.case, 32)} ({percent(case.before)} to {percent(case.after)})"
