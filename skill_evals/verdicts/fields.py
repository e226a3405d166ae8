"""Completeness and consistency of extracted data, from the grades of `fields` checks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb
from statistics import fmean
from typing import Any

from skill_evals.records import Arm, Record, encode
from skill_evals.verdicts.measurement import Grade, Measurement


class Extraction(Record, frozen=True):
    """One check in one arm. An agreement is None where there is no pair of repeats to compare."""

    case: str
    text: str
    arm: Arm
    trials: int
    # The mean share of the expected fields that a trial found.
    completeness: float
    # Of the fields that either of two repeats found, the share that both found.
    field_agreement: float | None
    # Of the fields that both of two repeats found, the share with the same value.
    value_agreement: float | None
    # For each expected field, how many trials found it.
    found: dict[str, int]


class Across(Record, frozen=True):
    """One list of fields in one arm, over all the cases that check it. Each case counts once."""

    arm: Arm
    cases: int
    completeness: float
    field_agreement: float | None
    value_agreement: float | None
    # For each expected field, the share of a case's trials that found it, the lowest first.
    found: dict[str, float]
    # The ids of up to five cases with something missing, the least complete first.
    worst: tuple[str, ...]


def across_cases(measurement: Measurement) -> list[Across]:
    """For the lists of fields that several cases share."""
    groups: dict[tuple[frozenset[str], Arm], list[Extraction]] = defaultdict(list)
    for one in extractions(measurement):
        groups[frozenset(one.found), one.arm].append(one)
    return [_across(group) for group in groups.values() if len({one.case for one in group}) > 1]


def apart(measurement: Measurement) -> list[Extraction]:
    """Those that `across_cases` does not sum up."""
    summed = {(frozenset(one.found), one.arm) for one in across_cases(measurement)}
    return [
        one for one in extractions(measurement) if (frozenset(one.found), one.arm) not in summed
    ]


def _across(group: Sequence[Extraction]) -> Across:
    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if known else None

    found = {name: fmean(one.found[name] / one.trials for one in group) for name in group[0].found}
    lacking = sorted((one.completeness, one.case) for one in group if one.completeness < 1)
    return Across(
        arm=group[0].arm,
        cases=len({one.case for one in group}),
        completeness=fmean(one.completeness for one in group),
        field_agreement=mean([one.field_agreement for one in group]),
        value_agreement=mean([one.value_agreement for one in group]),
        found=dict(sorted(found.items(), key=lambda item: item[1])),
        worst=tuple(dict.fromkeys(case for _, case in lacking))[:5],
    )


def extractions(measurement: Measurement) -> list[Extraction]:
    groups: dict[tuple[str, str, Arm], list[Grade]] = defaultdict(list)
    for case in measurement.cases:
        for trial in case.trials:
            for grade in trial.grades:
                decided = trial.status == "done" and grade.passed is not None
                if grade.kind == "fields" and decided and grade.details.get("expected"):
                    groups[case.id, grade.check, trial.arm].append(grade)
    return [_extraction(case, arm, grades) for (case, _, arm), grades in groups.items()]


def _extraction(case: str, arm: Arm, grades: Sequence[Grade]) -> Extraction:
    found: list[dict[str, Any]] = [grade.details.get("found", {}) for grade in grades]
    names = Counter(name for fields in found for name in fields)
    values = Counter((name, _plain(value)) for fields in found for name, value in fields.items())
    both = sum(comb(count, 2) for count in names.values())
    either = both + sum(count * (len(found) - count) for count in names.values())
    same = sum(comb(count, 2) for count in values.values())
    expected = {name: names[name] for name in grades[0].details["expected"]}
    return Extraction(
        case=case,
        text=grades[0].text,
        arm=arm,
        trials=len(found),
        completeness=fmean(expected.values()) / len(found),
        field_agreement=both / either if either else None,
        value_agreement=same / both if both else None,
        found=expected,
    )


def _plain(value: object) -> bytes:
    """The value without differences of letter case, spacing, key order, or 12.0 for 12."""
    if isinstance(value, str):
        value = " ".join(value.casefold().split())
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return encode(value)
