import pytest

from skill_evals_tests.runner.faults.rig import can_mount
from skill_evals_tests.runner.faults.rounds import run_rounds


@pytest.mark.needs("bwrap")
def test_one_round_of_each_fault_loses_nothing(tmp_path):
    if not can_mount(tmp_path):
        pytest.skip("a small disk of the test's own needs unshare and user namespaces")
    played = run_rounds(5, capture_output=True, text=True)
    assert played.returncode == 0, played.stderr
    assert "5 of 5 rounds lost nothing" in played.stdout
