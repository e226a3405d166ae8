"""A run as JUnit XML: a suite for each evaluation, a test for its gate and one for each case.

It has a failure or an error exactly when the command's exit status is not 0.
"""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import click

from skill_evals.cases.model import Suite
from skill_evals.patterns import lazy
from skill_evals.reports.notes import missing_lines, pair_counts, win_rate_words
from skill_evals.reports.runs import why_lost
from skill_evals.reports.suites import problem_lines
from skill_evals.reports.terminal import render
from skill_evals.reports.text import one_line, printable
from skill_evals.runner.outcome import Run, Unevaluated
from skill_evals.verdicts import scores
from skill_evals.verdicts.arms import count_outcomes
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import CaseResult, Pair
from skill_evals.verdicts.preference import Preference

_NOT_XML = lazy("[\ud800-\udfff\ufffe\uffff]")
# Jenkins and GitLab attach the file that such a line in a test's output names.
_ATTACHMENT = lazy(r"\[\[(?=ATTACHMENT|PROPERTY)", re.IGNORECASE)
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def run_junit(run: Run) -> str:
    root = Element("testsuites", name="skill-evals")
    root.extend([*map(_suite, run.evaluations), *map(_broken, run.broken)])
    root.extend([*map(_unevaluated, run.unevaluated)])
    for element in (root, *root):
        element.attrib |= {name: str(len([*element.iter(tag)])) for name, tag in _COUNTS.items()}
    indent(root)
    document = tostring(root, encoding="unicode")
    inert = _ATTACHMENT.sub("[ [", _NOT_XML.sub("\ufffd", printable(document)))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{inert}\n'


def _suite(evaluation: Evaluation) -> Element:
    suite = Element("testsuite", name=f"{evaluation.skill} on {evaluation.target}")
    gate, shown = _test(suite, "gate"), click.unstyle(render([evaluation]))
    if evaluation.gate.passed:
        SubElement(gate, "system-out").text = shown
    else:
        reasons = (reason.text for reason in evaluation.gate.reasons)
        why = "; ".join([*missing_lines(evaluation.measurement), *reasons])
        _mark(gate, "error" if evaluation.exit_status == 3 else "failure", why, shown)
    for case in evaluation.measurement.cases:
        _case(suite, case, evaluation)
    for other, found, pairs in (
        ("control", evaluation.preference, evaluation.measurement.pairs),
        ("baseline", evaluation.baseline_preference, evaluation.baseline_pairs),
    ):
        if found:
            _preference(_test(suite, f"preference against the {other}"), found, pairs, evaluation)
    return suite


def _preference(
    test: Element, found: Preference, pairs: Sequence[Pair], evaluation: Evaluation
) -> None:
    message = f"{found.verdict}, win rate {win_rate_words(found)}: {pair_counts(found)}"
    details = "\n".join(
        f"{pair.case}, repeat {pair.repeat}: {pair.outcome}; {one_line(pair.evidence, 600)}"
        for pair in pairs
        if pair.outcome != "win"
    )
    is_gated = evaluation.rules.preferred and not evaluation.gate.passed
    if found.verdict not in ("worse", "incomplete"):
        SubElement(test, "system-out").text = f"{message}\n{details}"
    elif is_gated:
        _mark(test, "failure" if found.verdict == "worse" else "error", message, details)
    else:
        _mark(test, "skipped", f"{message}, which the gate allows", details)


def _case(suite: Element, case: CaseResult, evaluation: Evaluation) -> None:
    trials = case.arm("with_skill")
    test = _test(suite, f"{case.kind} {case.id}")
    test.set("time", f"{sum(trial.seconds or 0 for trial in trials):.3f}")
    outcomes = {scores.outcome(case, trial) for trial in case.trials}
    tally = count_outcomes([case], "with_skill")
    message, evidence = f"{tally.passed}/{len(trials)} repeats pass", "\n".join(_evidence(case))
    if case.known_issue:
        _mark(test, "skipped", f"known issue: {case.known_issue}; {message}", evidence)
    elif outcomes & {"error", "missing"} and not evaluation.gate.passed:
        _mark(test, "error", f"could not measure; {message}", evidence)
    elif "refused" in outcomes and evaluation.exit_status in (3, 4) and not tally.failed:
        cause = "gaps in a service" if any(map(scores.has_gap, case.trials)) else "refusals"
        _mark(test, "error", f"could not measure, because of {cause}; {message}", evidence)
    elif tally.passed < len(trials) and _is_blamed(case, evaluation):
        _mark(test, "failure", message, evidence)
    elif tally.passed < len(trials):
        _mark(test, "skipped", f"{message}, which the gate allows", evidence)


def _is_blamed(case: CaseResult, evaluation: Evaluation) -> bool:
    """Against a baseline, a case that failed as often before is not this change's doing."""
    changes = evaluation.comparison.cases if evaluation.comparison else ()
    no_lower = any(one.case == case.id and one.after >= one.before for one in changes)
    return not evaluation.gate.passed and not no_lower


def _evidence(case: CaseResult) -> Iterator[str]:
    for trial in case.trials:
        outcome = scores.outcome(case, trial)
        if outcome == "pass" or (outcome == "fail" and trial.arm == "without_skill"):
            continue
        show = f"; skill-evals show {trial.id[:8]}" if trial.id else ""
        word = "open" if outcome == "refused" and scores.is_open(trial) else outcome
        yield f"{trial.arm}, repeat {trial.repeat}: {word}{show}"
        if trial.error or trial.refusal:
            yield f"  {one_line(trial.error or trial.refusal, 600)}"
        elif case.kind == "trigger" and outcome == "fail":
            yield "  loaded when it should not" if trial.loaded else "  did not load the skill"
        elif trial.limit:
            yield f"  used up its {trial.limit}"
        for grade in trial.grades:
            if not grade.passed:
                yield f"  {one_line(grade.text, 200)}: {one_line(grade.evidence, 600)}"


def _broken(broken: Suite) -> Element:
    suite = Element("testsuite", name=broken.skill.name)
    problems = click.unstyle("\n".join(problem_lines([broken])))
    _mark(_test(suite, "gate"), "error", "not run: the skill or its evals have errors", problems)
    return suite


def _unevaluated(skill: Unevaluated) -> Element:
    suite = Element("testsuite", name=skill.skill)
    if skill.lost:
        _mark(_test(suite, "gate"), "failure", why_lost(skill), "")
    else:
        _mark(_test(suite, "gate"), "skipped", "no evals; `skill-evals init` drafts some", "")
    return suite


def _test(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.get("name", ""), name=name)


def _mark(test: Element, tag: str, message: str, details: str) -> None:
    SubElement(test, tag, message=one_line(message, 1000)).text = details
