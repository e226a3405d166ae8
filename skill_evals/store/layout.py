"""Which record each folder of the store holds. `Store.put` writes nothing that is not listed.

A record's class belongs to the layer that writes it, above this one, so it is given by name.
"""

# A folder or a single record, and its type: builtins, and `module:Class` in skill_evals.
RECORDS = {
    "format": "int",
    # Planning.
    "plans": "planning.plan:Plan",
    "samples": "planning.plan:Sample",
    "left-samples": "planning.plan:Sample",
    "conditions": "list[planning.conditions:Draw]",
    "versions": "list[planning.borrowing:Version]",
    "draws": "dict[str, planning.borrowing:Drawn]",
    "forms": "planning.forms:Measured",
    "settled": "planning.stored:_Note",
    "baselines": "str",
    "environments": "sandbox.environments:Resolved",
    "recipes": "list[str]",
    # Trials.
    "trials": "trials.record:Trial",
    "errors": "trials.record:LastError",
    "lost": "str",
    "repositories": "str",
    "histories": "planning.repositories:Summary",
    "leaks": "list[str]",
    "ledgers": "trials.spending:Spent",
    "traces": "traces.trace:Trace",
    "pruned": "traces.trace:Trace",
    # Grades and verdicts.
    "grades": "grading.base:Finding",
    "pairs": "grading.pairs:Judgement",
    "answers": "harnesses.base:Answer",
    "judges": "str",
    "judge-costs": "list[planning.rates:Judged]",
    "views": "grading.viewing:View",
    "renderers": "str",
    "finishers": "str | list[str]",
    "idle": "bool",
    "results": "verdicts.history:Recorded",
    "tables": "benchmark.tables:Stamp",
    # Features.
    "feedback": "features.review.feedback:_Kept",
    "narratives": "features.review.opinions:Narrative",
    "opinions": "features.review.opinions:Opinion",
    "experiments/ablation": "features.ablate.ablation:Ablation",
    "experiments/fixes": "features.fix:Fixes",
    "experiments/improvement": "features.improve.outcome:Improvement",
    "splits": "list[features.improve.split:Placed]",
    "flags": "features.watch.fleet:Flags",
    "standings": "features.watch.standing:Standing",
    "last-night": "features.watch.standing:LastNight",
}


def type_of(name: str) -> str | None:
    """The type of the record with this name, as `RECORDS` gives it."""
    return RECORDS.get(name.partition("/")[0]) or RECORDS.get(name.rpartition("/")[0])


def require_listed(name: str, record: object) -> None:
    types = (type_of(name) or "").split(" | ")
    classes = {one.partition("[")[0].rpartition(":")[2] for one in types}
    if (found := type(record).__name__) not in classes:
        raise TypeError(f"store/layout.py does not list a {found} for {name}")
