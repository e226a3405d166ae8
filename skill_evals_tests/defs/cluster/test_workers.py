import pytest

from skill_evals.store.store import Store
from skill_evals_tests.defs.cluster import servers


@pytest.mark.needs("redis-server")
@pytest.mark.skipif(not servers.POSTGRES, reason="PostgreSQL is not installed")
def test_only_trials_in_flight_on_a_killed_worker_run_again(bucket, tmp_path):
    pytest.importorskip("dagster_celery")
    pytest.importorskip("dagster_postgres")
    from skill_evals_tests.defs.cluster.workers import JOBS, lose_a_worker

    outcome = lose_a_worker(tmp_path, bucket, trials=16)
    assert outcome.runs == {"SUCCESS": 2, "FAILURE": 1}
    assert outcome.started == {"doomed": 4 + JOBS, "survivor": 16 - 4}
    assert (outcome.trials_stored, outcome.started_by_colleague) == (16, 0)
    assert len(Store(tmp_path).names("ledgers")) == 2, "the retry has no caps of its own"
