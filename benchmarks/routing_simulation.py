"""How often a library's gate against a baseline fails, where the truth is known.

python -m benchmarks.routing_simulation [TRIES]
"""

import random
import sys
from collections import Counter
from collections.abc import Callable

from benchmarks.verdict_simulation import row
from skill_evals.settings import DEFAULT_MAX_RUNS, DEFAULT_RUNS, GateRules
from skill_evals.verdicts.evaluation import Evaluation, decide, raised_repeats
from skill_evals.verdicts.measurement import CaseResult, Listed
from skill_evals_tests.verdicts.libraries import library, prompt

PROMPTS = 4
# The comparison alone decides.
RULES = GateRules(min_recall=0, min_precision=0)
NEW = "newcomer"

Rate = Callable[[random.Random], float]
RATES: dict[str, Rate] = {
    "mixed": lambda rng: rng.betavariate(0.5, 0.5),
    "all 50%": lambda rng: 0.5,
    "all 90%": lambda rng: 0.9,
}


def gate(
    rng: random.Random, skills: int, rate: Rate, *, rounds: bool, stolen: int = 0, share: float = 1
) -> tuple[Evaluation, int]:
    """A new skill takes `share` of the trials on `stolen` of the first skill's prompts, which
    always reached it. It also loads on half of all other misses, which is no loss. Returns the
    result, and the trials that rounds added."""
    names = [f"skill{number}" for number in range(skills)]
    prompts = [(skill, f"{skill}-{number}") for skill in names for number in range(PROMPTS)]
    before = [1.0 if place < stolen else rate(rng) for place in range(len(prompts))]
    after = [1 - share if place < stolen else one for place, one in enumerate(before)]
    drawn: dict[tuple[str, str], list[tuple[str, ...]]] = {}
    raised: dict[str, int] = {}

    def side(version: str, rates: list[float]) -> list[CaseResult]:
        cases = []
        for place, ((skill, name), hits) in enumerate(zip(prompts, rates, strict=True)):
            trials = drawn.setdefault((version, name), [])
            while len(trials) < raised.get(f"{skill}/{name}", DEFAULT_RUNS):
                is_taken = version == "now" and (place < stolen or rng.random() < 0.5)
                trials.append((skill,) if rng.random() < hits else (NEW,) if is_taken else ())
            cases.append(prompt(skill, name, trials, version=version))
        return cases

    while True:
        runs, most = max([DEFAULT_RUNS, *raised.values()]), DEFAULT_MAX_RUNS if rounds else None
        then = library(names, *side("then", before), runs=runs, max_runs=most)
        found = decide(library([*names, Listed(NEW, "new")], *side("now", after)), RULES, then)
        if not (more := raised_repeats(found)):
            return found, sum(2 * (count - DEFAULT_RUNS) for count in raised.values())
        raised |= more


def outcomes(
    tries: int, skills: int, rates: str, *, rounds: bool, stolen: int = 0, share: float = 1
) -> tuple[float, float, str]:
    """The shares that fail and that are left open, and the mean of the added trials. With a
    theft, only a failure that names the thief and the owner counts."""
    rng = random.Random(f"{skills} {rates} {stolen} {share}")
    counts: Counter[str] = Counter()
    for _ in range(tries):
        found, added = gate(rng, skills, RATES[rates], rounds=rounds, stolen=stolen, share=share)
        said = [reason.text for reason in found.gate.failures]
        named = [text for text in said if text.startswith(NEW) and " from skill0:" in text]
        counts.update(failed=bool(named if stolen else said), open=found.gate.is_unproven)
        counts.update(added=added)
    return counts["failed"] / tries, counts["open"] / tries, f"{counts['added'] / tries:.0f}"


def main(tries: int) -> None:
    row("skills", "rates", "repeats", "stolen", "fails", "open", "added trials")
    for skills in (3, 12):
        for rounds in (True, False):
            repeats = "rounds" if rounds else "3"
            for rates in RATES:
                row(skills, rates, repeats, "none", *outcomes(tries, skills, rates, rounds=rounds))
            for stolen, share in ((1, 1.0), (PROMPTS, 0.5)):
                found = outcomes(tries, skills, "mixed", rounds=rounds, stolen=stolen, share=share)
                row(skills, "mixed", repeats, f"{stolen} at {share:.0%}", *found)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
