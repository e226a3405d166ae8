"""A change does not pass its snapshot by removing the evals that it would fail."""

from skill_evals_tests.author import NEGATIVE, TASK

LAX = TASK | {"checks": [{"answer_contains": "e"}]}
STRICT = TASK | {"checks": [*TASK["checks"], *LAX["checks"]]}


def test_a_case_or_check_goes_only_while_the_skill_is_the_same(author):
    folder = author.skill([STRICT, NEGATIVE])
    author.configure(targets=["api"], runs=1)
    assert author.cli("snapshot", "--no-summaries").exit_code == 0
    author.skill([NEGATIVE])
    assert author.cli("snapshot", "--check").exit_code == 0
    for left in ([NEGATIVE], [LAX, NEGATIVE]):
        author.skill(left, body="Say nothing special.")
        checked = author.cli("snapshot", "--check")
        assert (checked.exit_code, "all that they did in ada" in checked.stdout) == (4, True)
    (folder / "EVAL.yaml").unlink()
    author.skill([NEGATIVE], name="cook")
    assert author.cli("snapshot", "--no-summaries", "skills/cook").exit_code == 0
    checked = author.cli("snapshot", "--check")
    assert (checked.exit_code, "has a snapshot, and no evals" in checked.stderr) == (2, True)
