import json

import dagster as dg
import pytest

from skill_evals.defs.definitions import definitions
from skill_evals.defs.in_process import QUIET, open_instance
from skill_evals.defs.partitions import evaluation_key, evaluations
from skill_evals.store.store import Store
from skill_evals_tests.author import BODY, TASK


def test_a_capped_job_carries_on_and_the_terminal_applies_its_cut_for_nothing(author):
    author.configure(targets=["api:scripted"])
    page = author.skill([TASK], body=f"{BODY}\n\n## Lore\n\nThe harbour is old.") / "SKILL.md"
    key, job = evaluation_key("greeter", "api:scripted"), definitions().resolve_job_def("ablate")
    config = QUIET | {"ops": {"ablate_skill": {"config": {"margin": 50}}}}
    capped = config | {"resources": {"pipeline": {"config": {"max_trials": 5}}}}

    with open_instance(Store(author.root / ".skill-evals")) as instance:
        instance.add_dynamic_partitions(evaluations.name, [key])
        with pytest.raises(dg.Failure, match="launch it again"):
            job.execute_in_process(capped, instance, key)
        assert job.execute_in_process(config, instance, key).success

    assert "Lore" in page.read_text()
    applied = json.loads(author.cli("ablate", "--margin", 50, "--apply", "--json").stdout)
    assert applied["trials"]["ran"] == 0
    assert page.read_text().endswith(f"{BODY}\n")
