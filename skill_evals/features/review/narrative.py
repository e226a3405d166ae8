"""A trial's story in a few sentences, written by a model on demand and kept."""

from collections.abc import Iterable
from functools import partial

from skill_evals.errors import SetupError
from skill_evals.features.review.asking import ask_about, judge_for
from skill_evals.features.review.inspection import find_trial
from skill_evals.records import Record
from skill_evals.runner.bench import Bench
from skill_evals.store.store import Store, sharded

QUESTION = (
    'Give as "summary" two to four short sentences on what the agent did, in order: any skill '
    "that it loaded, its main steps, anything that went wrong, and how it ended. Do not grade it."
)


class Narrative(Record, frozen=True):
    text: str
    model: str


def stored_narrative(store: Store, trial_id: str) -> Narrative | None:
    """Spends nothing."""
    return store.get(sharded("narratives", trial_id), Narrative)


def narrate(bench: Bench, trial_id: str) -> str:
    """Asked for once a trial, under the caps. Raises SetupError where no model answers."""
    trial = find_trial(bench.store, trial_id)
    found = stored_narrative(bench.store, trial.id)
    if found is None:
        judge = judge_for(bench, trial.target)
        answer = ask_about(bench, judge, trial, lambda _: QUESTION, {"summary": {"type": "string"}})
        found = Narrative(answer["summary"].strip(), judge)
        bench.store.put(sharded("narratives", trial.id), found)
    return found.text


def narrate_all(bench: Bench, trial_ids: Iterable[str]) -> None:
    """Where no model answers, `bench.tally.notes` says why."""
    for asked in [bench.pool.submit(partial(narrate, bench, trial)) for trial in trial_ids]:
        try:
            asked.result()
        except SetupError as error:
            bench.tally.note(error.message)
