"""Makes a fair case of what a test passes to `skill_agent.run`."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.answer_key import without_the_skill
from skill_evals.cases.folders import Listing, real
from skill_evals.cases.formats import eval_yaml
from skill_evals.cases.model import Case, InputFile, Suite
from skill_evals.documents import suggest
from skill_evals.errors import InputError

CASE_KEYS = (
    *("follow_ups", "setup", "env", "secrets", "decoys", "stand_ins", "mcp_servers"),
    *("services", "invoke_skill", "network", "timeout", "max_turns"),
)
_TEST_MODULE = re.compile(r"(test_.*|.*_test|conftest)\.py")


def prepared_case(
    suite: Suite,
    test_file: Path,
    prompt: str,
    folder: Path | None,
    files: Mapping[str, str | bytes],
    keys: dict[str, Any],
) -> Case:
    case = replace(_written(prompt, keys, test_file), files=_files(suite, folder, files))
    return without_the_skill(case, suite.skill, [test_file])[0]


def without_tests(suite: Suite, test_file: Path) -> Suite:
    """Tests that live in the skill are its answer key."""

    def is_test(file: InputFile) -> bool:
        beside = isinstance(file.source, Path) and file.source.parent == test_file.parent
        named = _TEST_MODULE.fullmatch(PurePosixPath(file.path).name)
        return file.source == test_file or bool(beside and named)

    def kept(files: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
        return tuple(file for file in files if not is_test(file))

    skill = suite.skill
    plugin = skill.plugin and replace(skill.plugin, files=kept(skill.plugin.files))
    skill = replace(skill, files=kept(skill.files), plugin=plugin)
    return replace(suite, skill=skill, eval_paths=(*suite.eval_paths, test_file))


def _written(prompt: str, keys: dict[str, Any], test_file: Path) -> Case:
    for key in keys.keys() - set(CASE_KEYS):
        raise InputError(f'skill_agent.run takes no "{key}"', suggest(key, CASE_KEYS))
    [written] = eval_yaml.read(test_file, [{"id": "test", "prompt": prompt, **keys}]).cases
    if written.case is None:
        raise written.errors[0]
    if written.fixtures or not written.case.prompt:
        raise InputError("skill_agent.run needs a prompt, and takes files as `files`")
    return written.case


def _files(
    suite: Suite, folder: Path | None, files: Mapping[str, str | bytes]
) -> tuple[InputFile, ...]:
    found: dict[str, InputFile] = {}
    if folder is not None:
        source = real(folder)
        if not source.is_dir():
            raise InputError(f"{source}: no such folder")
        private = {suite.skill.folder, *suite.eval_paths}
        found = {f.path: f for f in Listing(source, source, private.__contains__).files}
    for name, content in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise InputError(f'the file "{name}" must have a relative path, with no ..')
        given = content.encode() if isinstance(content, str) else content
        found[str(path)] = InputFile(str(path), given)
    return tuple(found.values())
