"""Damage that the random rounds meet seldom or never."""

import os

import pytest

from skill_evals.store.store import Store
from skill_evals.trials.record import load_trial
from skill_evals_tests.author import JUDGED, TASK
from skill_evals_tests.scripted import Shell


def cut(author, pattern, which=0):
    path = sorted((author.root / ".skill-evals").glob(pattern))[which]
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("which", [0, 1])
def test_a_damaged_pointer_does_not_bring_back_an_earlier_sample(author, which):
    author.skill([TASK])
    author.run()
    fresh = author.run("--fresh").trials("ada")
    for one in (which, 1 - which):  # the first is mended before the second is cut
        cut(author, "store/samples/*", one)
        ran = author.run()
        assert ran.trials("ada") == fresh and not ran.requests


def test_a_damaged_record_does_not_hide_the_trial_behind_it(author):
    author.skill([TASK | {"max_turns": 1}])
    author.model.script, greeter = (lambda request: Shell("true")), author.model.script
    [stopped] = author.run().trials("ada")
    author.model.script = greeter
    author.skill([TASK])
    later = author.run().trials("ada")
    assert stopped["limit"] == "turns" and later[0]["outcome"] == "pass"
    cut(author, f"store/trials/*/{stopped['id']}.json")
    ran = author.run()
    assert ran.trials("ada") == later and not ran.requests


def test_a_trial_that_was_given_up_is_replaced_once_even_if_the_mark_is_damaged(author):
    author.skill([TASK])
    [trial] = author.run().trials("ada")
    cut(author, f"store/blobs/*/{stored_trial(author, trial).raw}")
    author.skill([TASK | {"checks": [{"answer_contains": "there"}]}])
    assert len(author.run().launches) == 1
    cut(author, "store/lost/*")
    assert not author.run().launches


def test_damaged_events_are_read_again_from_the_raw_output(author):
    author.skill([JUDGED])
    author.run()
    for row in author.sql("select events from trials"):
        cut(author, f"store/blobs/*/{row['events']}")
    author.skill([JUDGED | {"expectations": ["It is brief"]}])
    ran = author.run()
    assert ran.trials("grace")[0]["outcome"] == "pass" and not ran.launches


def stored_trial(author, trial):
    return load_trial(Store(author.root / ".skill-evals"), trial["id"])
