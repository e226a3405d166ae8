"""A library's routing under the sensor."""

from skill_evals_tests.author import POSITIVE
from skill_evals_tests.defs.instances import TARGET

LIBRARY = f"skills+routing on {TARGET}"


def test_a_new_skill_has_the_sensor_measure_its_librarys_routing_again(author, daemon):
    author.configure(targets=[TARGET], runs=1, routing=["skills"])
    author.skill([POSITIVE])
    daemon.tick("rerun_edits")

    author.skill(name="waver", description="Waves.")

    assert daemon.rerun().trials == [True]
    assert daemon.said(partition=LIBRARY)["trigger_recall"] == 1
