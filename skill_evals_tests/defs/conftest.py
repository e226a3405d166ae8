import pytest

from skill_evals_tests.author import TASK


@pytest.fixture
def daemon(author):
    """On an instance in memory, which is several times quicker to make and to write to."""
    import dagster as dg

    from skill_evals_tests.defs.instances import TARGET, Daemon

    author.configure(targets=[TARGET], runs=1)
    author.skill([TASK])
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(author, instance)
        daemon.observe()
        yield daemon
