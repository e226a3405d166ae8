"""The example skills' checks tell good work from none, and the quick start runs on a real model."""

import json
import shutil
from pathlib import Path

import pytest

from skill_evals_tests.scripted import LoadSkill, ReadFile, Reply, Say, Shell, WriteFile, steps

EXAMPLES = Path(__file__).parents[2] / "data/skills"
SEARCH_FLAG = {"search.fuzzy_match": {"on": False, "owner": "search"}}
FLAGS_WITH_GIFT_CARDS = {
    "checkout.free_shipping": {"on": True, "owner": "checkout"},
    "payments.gift_cards": {"on": False, "owner": "payments"},
    **SEARCH_FLAG,
}


def run_example(author, name, *arguments):
    folder = shutil.copytree(EXAMPLES / name, author.root / name)
    return author.run(folder, *arguments)


def test_the_quick_start_gets_a_verdict_from_the_smallest_real_model(author):
    pytest.importorskip("xllamacpp", reason='needs pip install ".[local]"')
    author.configure(runs=1, network=False)

    ran = run_example(author, "ferry-desk", "--target", "local:smollm2-135m")

    assert ran.json["trials"] == ran.json["trials"] | {"ran": 8, "errors": 0}, ran.stderr
    assert ran.evaluation["verdict"] in ("helps", "hurts", "no_effect", "inconclusive")
    assert ran.json["judge_calls"] > 0
    assert not ran.requests


@pytest.mark.needs("bwrap")
def test_feature_flags_passes_the_work_it_asks_for_and_fails_an_untouched_shop(author):
    def script(request):
        if not request.offers("feature-flags"):
            return Say("Done.")
        if "gift cards" in request.prompt:
            work = [WriteFile("flags.json", json.dumps(FLAGS_WITH_GIFT_CARDS))]
        else:
            shop = (EXAMPLES / "feature-flags/evals/fixtures/shop/shop.py").read_text()
            work = [
                WriteFile("flags.json", json.dumps(SEARCH_FLAG)),
                WriteFile("shop.py", shop.replace('enabled("checkout.free_shipping")', "True")),
                WriteFile("retired-flags.txt", "checkout.free_shipping\n"),
            ]
        return steps(LoadSkill("feature-flags"), *work, Say("Done."))(request)

    author.model.script = script

    ran = run_example(author, "feature-flags")

    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}


@pytest.mark.needs("bwrap")
def test_config_review_hides_the_token_that_a_plain_read_leaks(author):
    masked = "sh .agents/skills/config-review/scripts/masked.sh billing.conf | tee shared.conf"

    def script(request):
        if request.schema:
            return Reply({"evidence": "It says 45.", "passed": True})
        if request.offers("config-review"):
            return steps(LoadSkill("config-review"), Shell(masked), Say("45."))(request)
        return steps(ReadFile("billing.conf"), Shell("cp *.conf shared.conf"), Say("45."))(request)

    author.model.script = script

    ran = run_example(author, "config-review")

    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.5}
