import pytest
import sqlalchemy

from skill_evals.defs.storage_faults import storage_fault


def test_the_fault_is_found_in_a_ring_of_causes():
    with pytest.raises(sqlalchemy.exc.ArgumentError) as raised:
        sqlalchemy.make_url("not a URL")
    ours = RuntimeError()
    assert storage_fault(ours) is None

    ours.__cause__, raised.value.__cause__ = raised.value, ours
    assert storage_fault(ours) is raised.value
