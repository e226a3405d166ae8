import json

from skill_evals_tests.author import TASK


def test_a_case_finds_its_trials_in_either_arm(author):
    author.skill([TASK, TASK | {"name": "1", "prompt": "Greet Bo"}])
    ran = author.run("--runs", 2)
    ours, theirs = (ran.trials("ada", arm) for arm in ("with_skill", "without_skill"))

    listed = " ".join(author.cli("show", "ada").stdout.split())
    assert f"{ours[0]['id'][:8]} with 1 ✓ pass" in listed
    assert f"{theirs[1]['id'][:8]} without 2 ✗ fail the answer contains" in listed
    found = json.loads(author.cli("show", "ADA", "--arm", "without", "--json").stdout)
    assert [trial["id"] for trial in found["trials"]] == [trial["id"] for trial in theirs]
    one = author.cli("show", "ada", "skills/greeter", "--arm", "without", "--repeat", 2).stdout
    assert one == author.cli("show", theirs[1]["id"][:6]).stdout
    assert "greeter on api" in author.cli("show", "case 1").stdout

    for arguments, message in (
        (["adam"], 'did you mean "ada"?'),
        (["ada", "--repeat", 3], "ada has no such trial"),
        (["ada", "--raw"], "need one trial"),
    ):
        result = author.cli("show", *arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr
