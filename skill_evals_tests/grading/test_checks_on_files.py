import pytest

from skill_evals.grading import matching, workspace
from skill_evals_tests.grading.finished_trials import Link, Trial, refusal

REPORT = "\ufeff# Report\r\nDeploy at 13:42\r\nTotal: 42\r\n"
BEFORE = {"keep.txt": "a", "edit.txt": "a", "gone.txt": "a", "out": None, "alias": Link("edit.txt")}
AFTER = {
    "keep.txt": "a",
    "edit.txt": "b",
    "alias": Link("edit.txt"),
    "out/report.md": REPORT,
    "app/[id]/page.tsx": "page",
    "latest": Link("out"),
    "absolute.md": Link("/workspace/out/report.md"),
    "outside": Link("../../etc/hostname"),
    "loop": Link("loop"),
    "empty": None,
    "tilde": Link("~/notes*\\"),
}


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path, before=BEFORE, after=AFTER)


def report(**params):
    return {"path": "out/report.md", **params}


@pytest.mark.parametrize(
    ("kind", "params", "passed", "evidence"),
    [
        ("file_exists", "./out/report.md", True, "out/report.md"),
        ("file_exists", "out/", True, ""),
        ("file_exists", "empty", True, ""),
        ("file_exists", "**/*.tsx", True, ""),
        ("file_exists", "app/[id]/page.tsx", True, ""),
        ("file_exists", "app/[id]/*.tsx", True, ""),
        ("file_exists", "latest/report.md", True, ""),
        ("file_exists", "*.tsx", False, 'nearest is "app/[id]/page.tsx"'),
        ("file_exists", "out/Report.md", False, 'nearest is "out/report.md"'),
        ("file_exists", "gone.txt", False, "was deleted"),
        ("file_exists", "outside", False, "is a link to ../../etc/hostname"),
        ("file_exists", "tilde", False, "is a link"),
        ("file_exists", "app/*", True, "page.tsx"),
        ("file_exists", "loop", False, "is a link"),
        ("file_exists", report(new=True), True, ""),
        ("file_exists", {"path": "edit.txt", "new": True}, False, "already there"),
        ("file_absent", "gone.txt", True, ""),
        ("file_absent", "out/*.md", False, "out/report.md"),
        ("file_absent", "outside", False, ""),
        ("file_unchanged", "keep.txt", True, ""),
        ("file_unchanged", "edit.txt", False, "edit.txt modified"),
        ("file_unchanged", "alias", False, "edit.txt modified"),
        ("file_unchanged", "gone.txt", False, "gone.txt deleted"),
        ("file_unchanged", "out", False, "out/report.md added"),
        ("file_unchanged", "typo.txt", None, "no typo.txt before"),
        ("file_contains", report(text="13:42"), True, 'line 2: "Deploy at 13:42"'),
        ("file_contains", report(text=42), True, ""),
        ("file_contains", report(text="13:42\nTotal"), True, ""),
        ("file_contains", report(text="total"), False, "case or spacing differs at line 3"),
        ("file_contains", report(text="Deploy at 13:43"), False, 'nearest is "Deploy at 13:42"'),
        ("file_contains", report(text="total", ignore_case=True), True, ""),
        ("file_contains", report(text="TODO", negate=True), True, ""),
        ("file_contains", report(text="Total", negate=True), False, "line 3"),
        ("file_contains", {"path": "absolute.md", "text": "Total"}, True, ""),
        ("file_contains", {"path": "**/*", "text": "Total"}, True, ""),
        ("file_contains", {"path": "no.md", "text": "x", "negate": True}, False, "no no.md"),
        ("file_contains", {"path": "empty", "text": "x", "negate": True}, False, "holds no file"),
        ("file_contains", {"path": "outside", "text": "x", "negate": True}, False, "is a link"),
        ("file_matches", report(pattern="^# Report"), True, "line 1"),
        ("file_matches", report(pattern=r"(?m)^Total: \d+$"), True, "line 3"),
        ("file_matches", report(pattern="^Total"), False, "would with (?m)"),
        ("file_matches", report(pattern="Total", negate=True), False, ""),
        ("file_matches", {"path": "no.md", "pattern": "x", "negate": True}, False, ""),
    ],
)
def test_a_file_check_says_what_it_found(trial, kind, params, passed, evidence):
    finding = trial.grade(kind, params)
    assert finding.passed is passed
    assert evidence in finding.evidence


def test_a_clean_tree_allows_only_the_named_changes_and_by_products(tmp_path):
    after = {"a.py": "2", "out/b.txt": "", ".git/index": "", "src/__pycache__/a.pyc": ""}
    trial = Trial(tmp_path, before={"a.py": "1", "out": None, "src/a.py": ""}, after=after)
    assert trial.passes("clean_tree", ["*.py", "out", "src/*"]) is True
    finding = trial.grade("clean_tree", "out/*")
    assert (finding.passed, finding.evidence) == (False, "a.py modified, src/a.py deleted")
    assert trial.passes("clean_tree") is False


def test_text_is_found_across_the_chunks_of_a_file_too_large_for_a_pattern(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "WHOLE_FILE_BYTES", 1000)
    lines = matching.CHUNK // 2 - 1
    trial = Trial(tmp_path, after={"big.log": "x\n" * lines + "needle\n"})
    found = trial.grade("file_contains", {"path": "big.log", "text": "needle"})
    assert found.evidence == f'big.log, line {lines + 1}: "needle"'
    assert trial.passes("file_matches", {"path": "*", "pattern": "y", "negate": True}) is None


def test_a_file_that_cannot_be_read_as_text_does_not_pass_a_negative_check(tmp_path):
    trial = Trial(tmp_path, after={"a.txt": "TODO".encode("utf-16"), "b.txt": b"\xff done"})
    assert trial.passes("file_contains", {"path": "*", "text": "TODO", "negate": True}) is None
    assert trial.passes("file_contains", {"path": "*", "text": "done"}) is True


def test_an_accent_is_found_however_it_is_composed(tmp_path):
    trial = Trial(tmp_path, after={"a.txt": "Zoe\u0308"})
    assert trial.passes("file_contains", {"path": "a.txt", "text": "Zo\u00eb"}) is True
    assert trial.passes("file_matches", {"path": "a.txt", "pattern": "^Zo\u00eb$"}) is True


def test_a_runaway_pattern_is_undecided(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "SECONDS", 0.05)
    trial = Trial(tmp_path, after={"a.txt": "a" * 80 + "!"})
    finding = trial.grade("file_matches", {"path": "a.txt", "pattern": "(a|aa)+$", "negate": True})
    assert finding.passed is None
    assert "did not finish" in finding.evidence


@pytest.mark.parametrize(
    ("kind", "params", "cause"),
    [
        ("file_exists", "/etc/hosts", "relative"),
        ("file_absent", "a/../../b", "relative"),
        ("file_absent", "out\\a.txt", "/ between folders"),
        ("file_unchanged", "", "empty"),
        ("clean_tree", ["../x"], "relative"),
        ("file_contains", report(text=""), "empty"),
        ("file_matches", report(pattern="(a"), "not a regular expression"),
    ],
)
def test_a_bad_file_check_is_refused_before_any_trial(kind, params, cause):
    assert cause in refusal(kind, params)
