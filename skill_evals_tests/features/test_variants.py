import subprocess
from pathlib import Path

import pytest

from skill_evals.errors import InputError
from skill_evals.features.experiment import apply, diff, open_experiment, write_patch
from skill_evals.planning.plan import current_sample
from skill_evals.runner.bench import Bench
from skill_evals.settings import open_project
from skill_evals.verdicts import history
from skill_evals.verdicts.scores import case_scores
from skill_evals_tests.author import BODY, TASK

SECRET = "hunter2-hunter2-hunter2"


@pytest.fixture
def opened(author):
    with Bench(open_project(Path())) as bench:
        yield lambda path: open_experiment(bench, path)


def silent(experiment):
    return {"SKILL.md": experiment.text("SKILL.md").replace(BODY, "Be brief.\nBe kind.")}


@pytest.mark.parametrize("place", ["skills/greeter", ".", "plugin/skills/greeter"])
def test_a_variant_is_measured_and_leaves_no_result(author, opened, place):
    written = author.skill([TASK])
    for name in ("SKILL.md", "EVAL.yaml"):
        text = (written / name).read_text()
        (written / name).unlink()
        author.write(Path(place, name), text)
    author.write("plugin/.claude-plugin/plugin.json", '{"name": "crew"}')
    experiment = opened(Path(place))
    fresh = experiment.fresh_sample(silent(experiment))
    plans = [experiment.plan(changes, runs=1, sample=fresh) for changes in ({}, silent(experiment))]

    found = experiment.measure(plans)

    assert [case_scores(one.cases[0], "with_skill") for one in found] == [[1], [0]]
    assert not any(one.cases[0].arm("without_skill") for one in found)
    store = experiment.bench.store
    assert history.history(store) == []
    assert current_sample(store, "greeter", found[0].target) == experiment.original.sample != fresh
    assert opened(Path(place)).fresh_sample(silent(experiment)) == fresh


@pytest.mark.parametrize("how", ["apply", "git apply", "patch -p1 --binary -i"])
def test_a_change_keeps_the_bom_and_each_line_ending(author, opened, how):
    folder = author.skill([TASK], body=f"{BODY}\nThe end.")
    page = folder / "SKILL.md"
    page.write_bytes(b"\xef\xbb\xbf" + page.read_bytes().rstrip().replace(b"\n", b"\r\n", 3))
    author.write(folder / "references/old notes.md", "Unused.")
    expected = page.read_bytes().replace(f"{BODY}\n".encode(), b"Be brief.\r\nBe kind.\r\n")
    experiment = opened(folder)
    experiment.bench.store.create()
    edits = experiment.edits(silent(experiment) | {"references/old notes.md": None})

    if how == "apply":
        apply(experiment, edits)
    else:
        subprocess.run([*how.split(), write_patch(experiment, edits, "x")], check=True)

    assert page.read_bytes() == expected
    assert not (folder / "references/old notes.md").exists()


def test_nothing_is_applied_over_an_edit_made_meanwhile(author, opened):
    experiment = opened(author.skill([TASK]))
    page = author.skill(body="Mine.") / "SKILL.md"

    with pytest.raises(InputError, match="has changed since it was measured"):
        apply(experiment, experiment.edits(silent(experiment)))
    assert page.read_text().endswith("Mine.\n")


def test_nothing_is_removed_from_a_folder_that_others_share(author, opened):
    folder = author.skill([TASK])
    author.write("shared/notes.md", "For all.")
    (author.root / ".git").mkdir(exist_ok=True)
    (folder / "references").symlink_to(author.root / "shared")
    experiment = opened(folder)

    with pytest.raises(InputError, match="leads out of the skill"):
        apply(experiment, experiment.edits({"references/notes.md": None}))
    assert (author.root / "shared/notes.md").exists()


def test_a_secret_stays_in_the_file_and_out_of_the_diff(author, opened, monkeypatch):
    monkeypatch.setenv("CREW_KEY", SECRET)
    folder = author.skill([TASK | {"secrets": ["CREW_KEY"]}], body=f"{BODY}\nKey: {SECRET}")
    experiment = opened(folder)
    copied = {"SKILL.md": experiment.text("SKILL.md") + "Again: [secret:CREW_KEY]\n"}
    edits = experiment.edits(silent(experiment))

    with pytest.raises(InputError, match="would get a"):
        apply(experiment, experiment.edits(copied))
    apply(experiment, edits)

    assert SECRET.encode() not in diff(edits)
    assert (folder / "SKILL.md").read_text().endswith(f"Be kind.\nKey: {SECRET}\n")
