"""Input past each limit of the manual is refused, and input within it is read, in 2 GB of memory.

The large files are sparse. Reading one whole, where that is a fault, ends in MemoryError."""

import json
import resource
import sys

import pytest
import yaml

from skill_evals.errors import InputError
from skill_evals.planning.inputs import MOST_HELD, Blobs
from skill_evals.store.store import Store
from skill_evals.trials.secrets import Secrets
from skill_evals_tests.author import TASK
from skill_evals_tests.git import git

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MB, HUGE = 10**6, 3 * 10**9
SKILL = "skills/greeter"
EVALS, DATA = f"{SKILL}/EVAL.yaml", f"{SKILL}/evals/files"
FOLDER, DOCUMENT, TOGETHER = "20,000 files or 500 MB", "limit of 5 MB", "limit of 100 MB"


def capped(author, *arguments):
    cap = (2 * 10**9,) * 2
    process = author.start(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap)
    )
    said = "".join(process.communicate())
    assert "Traceback" not in said
    return process.returncode, said


def write(author, files):
    """A number is the size of a sparse file, and a function gives what is too large to keep."""
    for name, content in files.items():
        content = content() if callable(content) else content
        if isinstance(content, int):
            author.write(name, name)
            with (author.root / name).open("r+b") as file:
                file.truncate(content)
        else:
            author.write(name, content if isinstance(content, str) else json.dumps(content))


def case(**keys):
    return {"cases": [TASK | keys]}


def cases(count, **defaults):
    rows = [{"prompt": f"Greet person {number}"} for number in range(count)]
    return {"defaults": {"checks": TASK["checks"]} | defaults, "cases": rows}


def seven(folder, size):
    return {f"{folder}/{number}.bin": size for number in range(7)}


def page(name):
    return {f"skills/{name}/SKILL.md": f"---\nname: {name}\ndescription: Waves.\n---\nWave.\n"}


def long_text():
    return f"def check(trial):\n    return True\n#{'x' * 4 * MB}"


LISTED = {"prompt": "Greet Ada", "expectations": ["It greets"], "files": ["evals/files/a.bin"]}
ONE_HUGE, MANY_LARGE = {f"{DATA}/a.bin": HUGE}, seven(DATA, 450 * MB)
PAST = {
    "files": (FOLDER, ONE_HUGE | {EVALS: case(files=["evals/files/a.bin"])}),
    "source": (
        FOLDER,
        ONE_HUGE | {EVALS: case(files=[{"path": "b", "source": "evals/files/a.bin"}])},
    ),
    "fixture": (FOLDER, ONE_HUGE | {EVALS: case(fixture="evals/files")}),
    "many files": (FOLDER, MANY_LARGE | {EVALS: case(files=list(MANY_LARGE))}),
    "glob": (FOLDER, MANY_LARGE | {EVALS: case(files=["evals/files/*.bin"])}),
    "evals.json": (FOLDER, ONE_HUGE | {f"{SKILL}/evals/evals.json": {"evals": [LISTED]}}),
    "csv": (
        FOLDER,
        ONE_HUGE
        | {f"{SKILL}/evals/prompts.csv": "prompt,should_trigger,files\nHi,true,evals/files/a.bin"},
    ),
    "skill": (FOLDER, {f"{SKILL}/assets/a.bin": HUGE}),
    "plugin": (FOLDER, {".claude-plugin/plugin.json": {"name": "crew"}, "bin/a": HUGE}),
    "sibling": (
        FOLDER,
        page("waver")
        | {"skills/waver/a.bin": HUGE, "skill-evals.yaml": {"targets": ["api"], "siblings": True}},
    ),
    "SKILL.md": (DOCUMENT, {f"{SKILL}/SKILL.md": HUGE}),
    "eval file": (DOCUMENT, {EVALS: HUGE}),
    "configuration": (DOCUMENT, {"skill-evals.yaml": HUGE}),
    "manifest": (DOCUMENT, {".claude-plugin/plugin.json": 400 * MB}),
    ".gitignore": (DOCUMENT, {".gitignore": HUGE}),
    "schema": (
        DOCUMENT,
        {
            f"{SKILL}/s.json": HUGE,
            EVALS: case(checks=[{"json_schema": {"path": "a.json", "schema": "s.json"}}]),
        },
    ),
    "python": (DOCUMENT, {f"{SKILL}/c.py": 6 * MB, EVALS: case(checks=[{"python": "c.py:check"}])}),
    "nested folders": ("100 folders", {f"{SKILL}/assets/{'d/' * 101}a": ""}),
    "nested values": ("50 levels", {EVALS: "cases: " + "[" * 100_000}),
    "nested Python": (
        "nested too deeply",
        {f"{SKILL}/c.py": "-" * 100_000 + "1", EVALS: case(checks=[{"python": "c.py:check"}])},
    ),
    "cases": ("2,000 cases", {EVALS: cases(2001)}),
    "rows": (
        "200,000 values",
        {f"{SKILL}/evals/prompts.csv": lambda: "prompt,should_trigger\n" + "a,y\n" * 1_200_000},
    ),
    "lines": (
        "200,000 values",
        {f"{SKILL}/evals/evals.jsonl": lambda: '{"prompt":"a"}\n' * 300_000},
    ),
    "aliases": (
        "20 MB",
        {EVALS: lambda: yaml.safe_dump(case(files=[{"path": "a", "content": "x" * MB}] * 3000))},
    ),
    "long defaults": (TOGETHER, {EVALS: lambda: cases(2000, setup=["x" * 4 * MB])}),
    "many defaults": ("1,000,000 values", {EVALS: cases(2000, expectations=["Kind"] * 50_000)}),
    "a prompt file in every case": (
        TOGETHER,
        {
            f"{SKILL}/evals/ask.md": long_text,
            f"{SKILL}/evals/evals.json": {
                "evals": [{"prompt_file": "ask.md", "expectations": ["It greets"]}] * 2000
            },
        },
    ),
    "a function in every case": (
        TOGETHER,
        {
            f"{SKILL}/evals/c.py": long_text,
            EVALS: cases(2000, checks=[{"python": "evals/c.py:check"}]),
        },
    ),
    "a folder in every case": (
        "1,000,000 files",
        {f"{DATA}/{number}": "" for number in range(501)}
        | {EVALS: cases(2000, fixture="evals/files")},
    ),
    "a check's data": (
        TOGETHER,
        {f"{DATA}/a.bin": 101 * MB}
        | {EVALS: case(checks=[{"verify": "cmp out evals/files/a.bin"}])},
    ),
    "many checks' data": (
        TOGETHER,
        {f"{DATA}/{number}.bin": 90 * MB for number in range(5)}
        | {EVALS: case(checks=[{"verify": f"cmp a evals/files/{n}.bin"} for n in range(5)])},
    ),
}


@pytest.mark.parametrize("way", PAST)
def test_input_past_a_limit_is_refused_before_it_is_read(author, way):
    limit, files = PAST[way]
    author.skill([TASK])
    write(author, files)
    status, said = capped(author, "plan", SKILL)
    assert status == 2 and limit in said, said[-1000:]


def test_a_baseline_past_the_limit_is_refused(author):
    author.skill([TASK])
    write(author, {f"{SKILL}/assets/0.bin": "x" * MB})
    git(author.root, "init")
    git(author.root, "add", ".")
    blob = git(author.root, "rev-parse", f":{SKILL}/assets/0.bin").strip()
    copies = (f"--cacheinfo=100644,{blob},{SKILL}/assets/{n}.bin" for n in range(1, 501))
    git(author.root, "update-index", "--add", *(w for one in copies for w in one.split("=")))
    git(author.root, "commit", "-m", "Too much")
    status, said = capped(author, "plan", "--baseline", "HEAD")
    assert status == 2 and FOLDER in said, said


@pytest.mark.parametrize(
    ("command", "name", "limit"),
    [
        (["import", "big.jsonl", "--skill", SKILL], "big.jsonl", "limit of 64 MB"),
        (["feedback", "import", "feedback.json"], "feedback.json", DOCUMENT),
        (["snapshot", "--check"], f"{SKILL}/__snapshots__/*", DOCUMENT),
    ],
    ids=["transcript", "feedback", "snapshot"],
)
def test_a_commands_own_input_past_its_limit_is_refused(author, command, name, limit):
    author.skill([TASK])
    assert author.cli("snapshot", "--no-summaries").exit_code == 0
    write(author, {str(next(author.root.glob(name), name)): HUGE})
    status, said = capped(author, *command)
    assert status == 2 and limit in said, said


def test_inputs_that_are_each_within_the_limit_need_not_fit_in_memory_together(author):
    author.skill([TASK])
    author.write(f"{SKILL}/evals/check.sh", "true")
    task = TASK | {"checks": [{"verify": "sh evals/check.sh"}]}
    rows = [task | {"name": str(n), "files": [f"evals/files/{n}.bin"]} for n in range(3)]
    write(author, {f"{DATA}/{n}.bin": 499 * MB for n in range(3)} | {EVALS: {"cases": rows}})
    write(author, page("waver") | {f"skills/{one}/a.bin": 499 * MB for one in ("greeter", "waver")})
    author.configure(targets=["api"], runs=1, siblings=True)
    status, said = capped(author, "plan", SKILL)
    assert status == 0, said


def test_inline_content_that_every_case_shares_is_held_once(author):
    author.skill([TASK])
    write(author, {EVALS: cases(600, files=[{"path": "a", "content": "x" * 4 * MB}])})
    status, said = capped(author, "plan")
    assert status == 0, said


def test_a_large_file_is_stored_redacted_and_never_under_the_hash_of_another_version(tmp_path):
    store, file = Store(tmp_path / "state"), tmp_path / "large"
    store.create()
    file.write_text(f"{'.' * MOST_HELD} made-up-secret")
    blobs = Blobs(Secrets({"KEY": "made-up-secret"}))
    name = blobs.add_file(file).blob
    file.write_text("edited")
    with pytest.raises(InputError, match="changed while"):
        blobs.save(store)
    assert not store.has_blob(name)
    file.write_text(f"{'.' * MOST_HELD} made-up-secret")
    blobs.save(store)
    assert store.read_blob(name).endswith(b" [secret:KEY]")
