import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_evals.shell import programs_sought, read_command


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ("cd app && gh pr list | jq . > out 2>&1 || true", "gh jq"),
        (
            "which soffice libreoffice; command -v uv >/dev/null; type -p rg",
            "which soffice libreoffice uv rg",
        ),
        ("sudo -u me env A=1 timeout -s KILL 5 pandoc a.md", "sudo env timeout pandoc"),
        ("ls | xargs -n 1 convert", "ls xargs convert"),
        ("uv run --with rich pytest; npx -y prettier .", "uv npx"),
        ("bash -lc 'a $(b) `c`'", "bash a b c"),
        ("find . -name x -exec optipng {} \\;", "find optipng"),
        ("sh <<E\nmake\nE", "sh make"),
        ("cat > n.md <<'E'\nmake $(all)\nE\necho gh # jq", "cat"),
        ("go() { ./run.sh; $CC a.c; }; go", ""),
    ],
)
def test_the_programs_that_a_command_starts_or_looks_for(command, programs):
    assert programs_sought(command) == set(programs.split())


PIECES = ["echo ", "cat ", "bash -c ", "sudo ", "<<E\n", "\nE\n", "$(", "é", *"'\"`()|&;#<>\\\n a"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_can_be_read(command):
    assert all(step.words for step in read_command(command).steps)


def test_nesting_without_end_is_taken_whole():
    command = "echo " + "$(echo " * 2000 + ")" * 2000
    assert read_command(command).text == command
