"""Files that an agent saves under /tmp."""

import pytest

from skill_evals_tests.grading.test_right_evidence import MARK, reading, working

pytestmark = pytest.mark.needs("bwrap")
WRITE = "printf 'MAR%s' K-7 >"


@pytest.mark.parametrize(
    ("command", "answer", "passes"),
    [
        (f"{WRITE} $TMPDIR/audit.md", "The report is in /tmp/audit.md.", True),
        (f"{WRITE} '/tmp/my audit.md'", "I left `my audit.md` in /tmp.", True),
        (f"mkdir -p /tmp/out/a; {WRITE} /tmp/out/a/b.md", "It is all in /tmp/out/.", True),
        (f"mkdir /tmp/out; {WRITE} /tmp/out/b.md; touch /tmp/out/a.md", "See /tmp/out/a.md", False),
        (f"{WRITE} /tmp/draft.md", "The report is in /tmp/audit.md", False),
        (f"{WRITE} ~/a.md; ln -s ~ /tmp/out", "The report is in /tmp/out/a.md", False),
    ],
)
def test_what_the_agent_saves_under_tmp_and_names_is_seen(author, command, answer, passes):
    working(author, command, answer, reading(file="/tmp/audit.md"))
    [trial] = author.run().trials("sum")
    assert author.show(trial)["grades"][0]["passed"] is passes


def test_what_setup_left_in_tmp_is_not_the_agents_work(author):
    working(author, "true", "The report is in /tmp/audit.md", reading())
    setup = [f"{WRITE} /tmp/audit.md"]
    author.skill([{"prompt": "Add up", "setup": setup, "checks": [{"judge": "It has the total"}]}])
    [question] = author.run().questions
    assert MARK not in question.prompt
