import os

import pytest

from skill_evals.documents import MAX_BYTES, read_json, read_yaml
from skill_evals.errors import InputError

ALIASES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)
REFUSED = {
    "deep JSON": (read_json, "[" * 100_000, "deeper than the limit of 50"),
    "deep YAML": (read_yaml, "[" * 100_000, "deeper than the limit of 50"),
    "an alias of itself": (read_yaml, "&a [*a]", "deeper than the limit of 50"),
    "aliases": (read_yaml, ALIASES, "counting each use of an alias"),
    "size": (read_yaml, "#" * (MAX_BYTES + 1), "larger than the limit of 5 MB"),
    "a JSON key twice": (read_json, '{"a": 1, "a": 2}', '"a" is given twice'),
    "a YAML key twice": (read_yaml, "a: 1\na: 2", 'line 2: not valid YAML: the key "a" is given'),
    "a Python tag": (read_yaml, "!!python/name:os.system", "not valid YAML"),
    "half a character": (read_json, '"\\ud800"', "not valid JSON"),
}


@pytest.mark.parametrize(("read", "text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_file_is_refused_with_its_name_and_the_cause(tmp_path, read, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError) as refusal:
        read(tmp_path / "file")
    assert refusal.value.message.startswith(f"{tmp_path / 'file'}: ")
    assert message in refusal.value.message


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        read_yaml(tmp_path / "pipe")


def test_yaml_values_stay_as_they_were_typed(tmp_path):
    (tmp_path / "file").write_text("[no, 12:30, 007, 3.10, 2026-01-02, 3, 0.5, true, null]")
    expected = ["no", "12:30", "007", "3.10", "2026-01-02", 3, 0.5, True, None]
    assert read_yaml(tmp_path / "file") == expected
