"""A case whose workspace is a git repository: what the agent finds there, and what reruns."""

import errno
import json
import os
import shutil
import subprocess
import tempfile

import pytest

from skill_evals.sandbox import scratch
from skill_evals_tests.author import BODY, POSITIVE, greeter
from skill_evals_tests.sandbox.engine import IMAGE, running_engine
from skill_evals_tests.scripted import Say, Shell

ALL_OBJECTS = "git cat-file --batch-all-objects --batch | tr -d '\\0'; cat .git/packed-refs"
LONG_BODY = f"{BODY}\nNever greet anybody who is below the deck.\n"
SCRIPT = "# Rings the bell of the harbour.\n" * 10


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    person = ["-c", "user.name=Dev", "-c", "user.email=dev@example.invalid"]
    argv = ["git", *person, "-c", "init.defaultBranch=trunk", *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True, text=True)


def commit(author, message, files=None, folder="."):
    for path, text in (files or {}).items():
        author.write(f"{folder}/{path}", text)
    git(author.root / folder, "add", "-A")
    git(author.root / folder, "commit", "-m", message)


def task(repository=True, checks=({"answer_contains": "Ahoy"},), **keys):
    return (
        {"name": "ada", "prompt": "Greet Ada", "repository": repository}
        | keys
        | {"checks": [*checks]}
    )


def agent_runs(author, command):
    """In both arms, after loading the skill where there is one."""

    def script(request):
        if request.schema:
            return greeter(request)
        if request.step == request.offers("greeter"):
            return Shell(f"echo '<<'; {{ {command}; }} 2>&1; echo '>>'")
        return greeter(request) if request.step == 0 else Say("Ahoy")

    author.model.script = script


def outputs(ran):
    assert ran.json, ran.stderr
    results = (result for request in ran.requests for result in request.tool_results[-1:])
    results = (text.replace("\\n", "\n") for text in results)  # Codex's come as JSON
    return [text.partition("<<\n")[2].rpartition(">>")[0] for text in results if "<<" in text]


def notes_of(ran):
    return "\n".join(ran.evaluation["notes"])


@pytest.fixture
def shop(author):
    author.configure(targets=["api"], runs=1, jobs=1)
    git(author.root, "init")
    commit(author, "Open the shop", {"shop.py": "price = 1\n", "docs/hours.md": "9 to 5\n"})
    git(author.root, "tag", "-a", "v1", "-m", "The first release")
    author.skill([task()], body=LONG_BODY)
    commit(author, "Teach the crew")
    commit(author, "Raise the price", {"shop.py": "price = 2\n"})
    git(author.root, "tag", "v2")
    return author


def test_both_arms_get_the_history_and_tags_up_to_the_ref_with_a_clean_status(shop):
    commit(shop, "Plan the sale", {"sale.txt": "half price", ".gitignore": "x\n"})
    git(shop.root, "tag", "v3")
    shop.write("shop.py", "uncommitted")
    shop.skill([task({"ref": "v2"})])
    agent_runs(shop, "git status -sb; git log --format=%s%d; git describe; ls; cat shop.py")

    seen = outputs(shop.run())

    log = "Raise the price (HEAD -> main, tag: v2)\nOpen the shop (tag: v1)\n"
    assert len(seen) == 2 and seen[0] == seen[1]
    assert seen[0].startswith(f"## main\n{log}v1-1-g")
    assert seen[0].endswith("docs\nshop.py\nprice = 2\n")


def test_no_object_gives_away_the_skill_its_evals_or_what_came_later(author):
    author.configure(targets=["api"], runs=1)
    git(author.root, "init")
    notes = "How we hail a ship that comes in, by custom.\nWave a lantern twice at it.\n"
    commit(author, "Open the shop", {"shop.py": "price = 1\n", "notes.md": notes})
    (author.root / "old/hailer").mkdir(parents=True)
    git(author.root, "mv", "notes.md", "old/hailer/SKILL.md")
    commit(author, "Move the notes", {"old/hailer/scripts/bell.sh": SCRIPT})
    git(author.root, "checkout", "-b", "side")
    commit(author, "Ring twice", {"old/hailer/references/bell.md": "dingdong"})
    git(author.root, "checkout", "trunk")
    commit(author, "Add a readme", {"notes.md": "the shop's own notes"})
    git(author.root, "merge", "side", "-m", "Merge the ringing")
    git(author.root, "mv", "old", "skills")
    git(author.root, "mv", "skills/hailer", "skills/greeter")
    commit(author, "Rename")
    author.skill(
        [task({"ref": "release"}, checks=[{"answer_contains": "goldenanswer"}])], body=LONG_BODY
    )
    copies = {"tools/bell.sh": SCRIPT, ".cursor/rules/crew.mdc": f"Rules\r\n{LONG_BODY}"}
    copies |= {".claude/skills/copy/SKILL.md": "an older wording", "shop.py": "price = 2\n"}
    (author.root / "shortcut").symlink_to("skills/greeter")
    commit(author, "Say ahoy, and raise the price", copies)
    git(author.root, "tag", "greeter-1.0")
    git(author.root, "branch", "release")
    commit(author, "Plan the sale", {"sale.txt": "half price"})
    git(author.root, "gc")
    agent_runs(author, f"git log --format=%s; git fsck --unreachable; echo ==; {ALL_OBJECTS}")

    ran = author.run("skills/greeter")

    log, _, objects = outputs(ran)[0].partition("==\n")
    assert log == "Update files\nAdd a readme\nOpen the shop\n"
    assert "the shop's own notes" in objects and "price = 2" in objects
    for word in (
        "ahoy",
        "greeter",
        "hail",
        "lantern",
        "bell",
        "dingdong",
        "golden",
        "sale",
        "skill",
    ):
        assert word not in objects.lower()
    assert 'is without skills, evals and copies of them: ".claude/skills"' in notes_of(ran)


def test_the_skill_is_removed_from_archives_patches_and_generated_files_too(shop):
    shutil.make_archive(shop.root / "dist/all-1.0", "gztar", shop.root / "skills")
    shutil.make_archive(shop.root / "dist/greeter-1.0", "zip", shop.root / "skills/greeter")
    shutil.make_archive(shop.root / "dist/docs", "zip", shop.root / "docs")
    page = (shop.root / "skills/greeter/SKILL.md").read_text()
    forms = {"quote.md": "> {}\n", "index.html": "<p>{}</p>", "fix.patch": "+{}\r\n"}
    files = {path: "".join(map(form.format, page.splitlines())) for path, form in forms.items()}
    files |= {"index.json": json.dumps([{"text": page}]), "broken.tgz": "x", "motto.md": BODY}
    commit(shop, "Publish", files)
    agent_runs(shop, "git ls-files")

    seen = outputs(shop.run())[0].split()

    assert seen == ["broken.tgz", "dist/docs.zip", "docs/hours.md", "motto.md", "shop.py"]


@pytest.mark.parametrize("folder", ["", "scripts/"])
def test_a_check_newer_than_the_ref_imports_the_agents_code_and_not_the_authors(shop, folder):
    commit(shop, "Add tax", {f"{folder}tax.py": "rate = 1\n"})
    git(shop.root, "tag", "bug")
    check = f"{folder}check_tax.py"
    commit(shop, "Fix it", {f"{folder}tax.py": "rate = 2\n", check: "import tax; exit(tax.rate)"})
    verify = {"command": f"python3 {check}", "exit_code": 3}
    shop.skill([task({"ref": "bug"}, checks=[{"verify": verify}])])
    agent_runs(shop, f"test -d .agents && echo rate = 3 > {folder}tax.py")

    assert shop.run().evaluation["score"] == {"with_skill": 1, "without_skill": 0}


def test_a_script_of_the_ref_needs_no_copy_here_and_a_later_one_regrades_nothing(shop):
    commit(shop, "Add a check", {"scripts/check.sh": "true"})
    git(shop.root, "tag", "v3")
    git(shop.root, "rm", "-r", "scripts")
    shop.skill([task({"ref": "v3"}, checks=[{"verify": "sh scripts/check.sh"}])])
    assert "check.sh" not in shop.run().stderr

    commit(shop, "Change the check", {"scripts/check.sh": "false"})
    assert "grade 2" not in shop.cli("plan").output


def test_lint_warns_of_a_missing_script_unless_another_repository_may_have_it(shop):
    checks = [{"verify": "sh scripts/check.sh"}]
    shop.skill([task(checks=checks), task({"path": "a.bundle"}, checks=checks, name="other")])

    said = shop.cli("lint").output

    assert "case ada: verify needs" in said and "case other: verify needs" not in said


def test_the_status_is_clean_where_a_file_was_committed_against_its_attributes(shop):
    commit(shop, "Save on Windows", {"old [1].txt": "a\r\n"})
    shop.write(".gitattributes", "*.txt text\n")
    git(shop.root, "add", ".gitattributes")
    git(shop.root, "commit", "-m", "Normalise line endings")
    agent_runs(shop, "git status -s; touch *.txt; git status -s")

    assert outputs(shop.run()) == ["", ""]


def test_a_trial_is_kept_when_the_disk_has_no_room_to_keep_its_checkout(shop, monkeypatch):
    def full(root):
        raise OSError(errno.ENOSPC, "No space left on device")

    def script(request):
        monkeypatch.setattr(scratch, "new_folder", full)
        return Say("Ahoy")

    shop.model.script = script
    shop.skill([POSITIVE | {"repository": True}])

    assert shop.run().json["trials"] == {"ran": 1, "reused": 0, "errors": 0}


def test_at_head_only_a_commit_that_the_agent_can_see_reruns_the_control(shop):
    shop.run()
    git(shop.root, "checkout", "-b", "wording")
    shop.skill([task(checks=[{"answer_contains": "hoy"}])], body=f"{BODY} Be brief.")
    commit(shop, "Shorten it")
    git(shop.root, "checkout", "trunk")
    git(shop.root, "merge", "--no-ff", "wording", "-m", "Merge pull request 7")

    assert [launch.offers("greeter") for launch in shop.run().launches] == [True]

    commit(shop, "Lower the price", {"shop.py": "price = 0\n"})
    assert len(shop.run().launches) == 2


def test_at_a_tag_a_later_commit_reruns_nothing(shop):
    shop.skill([task({"ref": "v2"}), POSITIVE | {"repository": {"ref": "v2"}}])
    assert len(shop.run().launches) == 3

    commit(shop, "Lower the price", {"shop.py": "price = 0\n", "docs/SKILL.md": "Another."})
    git(shop.root, "tag", "v3")
    git(shop.root, "gc")

    assert shop.run("skills").launches == []


def test_a_trial_finds_nothing_of_the_one_before_and_checks_see_what_each_did(shop):
    checks = [
        {"file_contains": {"path": "docs/hours.md", "text": "9 to 5"}},
        {"file_unchanged": "docs/hours.md"},
        {"verify": 'test "$(git log -1 --format=%s)" = Mine && test ! -e draft.txt'},
        {"verify": "test \"$(git status -s)\" = ' M shop.py' && grep -q 9 shop.py"},
        {"judge": "It sounds like a sailor"},
    ]
    files = [{"path": "draft.txt", "content": "x"}]
    shop.skill([task(checks=checks, files=files, setup=["git switch -qc work"])])
    same_size_and_time = (
        "cp -p shop.py /tmp/t; echo 'price = 9' 1<>shop.py; touch -r /tmp/t shop.py"
    )
    look = "git status -sb; git log --oneline | wc -l; cat shop.py; stat -c %a docs"
    work = "rm draft.txt; touch new; git add new; git commit -qm Mine; chmod 500 docs"
    agent_runs(
        shop, f"{look}; {work}; {same_size_and_time}; git rm -q --cached shop.py; git reset -q"
    )

    ran = shop.run("--runs", 2)

    assert outputs(ran) == ["## work\n?? draft.txt\n2\nprice = 2\n755\n"] * 4
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}
    assert "price = 9" in ran.questions[0].prompt
    shown = shop.cli("show", ran.trials("ada")[0]["id"]).output
    assert "shop.py" in shown and "draft.txt" in shown


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no tmpfs")
def test_on_tmpfs_a_write_through_mmap_is_seen_and_does_not_reach_the_next_trial(shop, monkeypatch):
    checks = [{"verify": "grep 3 shop.py"}, {"file_unchanged": "docs/hours.md"}]
    shop.skill([task(checks=checks)])
    edit = "import mmap; f = open('shop.py', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[8] += 1"
    agent_runs(shop, f'cat docs/hours.md shop.py; git status -s; python3 -c "{edit}"')
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        ran = shop.run()

    assert outputs(ran) == ["9 to 5\nprice = 2\n"] * 2
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}


def test_a_deleted_folder_is_missing_for_checks_and_back_for_the_next_trial(shop):
    shop.skill([task(checks=[{"verify": "test -L docs && test ! -e shop.py -a ! -e .git"}])])
    agent_runs(shop, "cat docs/hours.md; rm -rf docs shop.py .git; ln -s /tmp docs")

    ran = shop.run()

    assert outputs(ran) == ["9 to 5\n"] * 2
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}


def test_files_go_over_the_checkout_and_are_not_the_agents_changes(shop):
    files = [{"path": "docs/hours.md", "content": "late"}, {"path": "new/a.txt", "content": "a"}]
    checks = [{"file_unchanged": path} for path in ("docs/hours.md", "new/a.txt", "shop.py")]
    shop.skill([task(files=files, checks=checks)])
    agent_runs(shop, "git status -s")

    ran = shop.run()

    assert outputs(ran) == [" M docs/hours.md\n?? new/\n"] * 2
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}


def test_in_a_container_the_checkout_is_the_agents_to_change(shop, monkeypatch):
    shop.skill([task(checks=[{"verify": "grep 3 shop.py"}, {"file_unchanged": "docs/hours.md"}])])
    agent_runs(shop, "git status -s; git log --format=%s; cat shop.py; echo 3 >> shop.py")
    with running_engine() as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.host)
        docker = {"image": IMAGE, "network": "none"}
        mounts = ["/usr/bin/git"]  # the image of the tests has none
        shop.configure(targets=["api"], runs=1, sandbox="docker", docker=docker, mounts=mounts)
        ran = shop.run()

    assert outputs(ran) == ["Raise the price\nOpen the shop\nprice = 2\n"] * 2
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("target", ["claude", "codex"])
def test_the_status_is_clean_where_the_project_commits_its_skills_folder(shop, target):
    shop.configure(targets=[target], runs=1, jobs=1)
    commit(shop, "Track more", {".gitignore": ".*\n!.*/\n!.*/skills/\n", "AGENTS.md": "Be kind."})
    agent_runs(shop, "git status -s; cat AGENTS.md")

    ran = shop.run()

    assert outputs(ran) == ["Be kind."] * 2
    assert [launch.offers("greeter") for launch in ran.launches].count(True) == 1


@pytest.mark.parametrize("form", ["folder", "bundle", "shallow"])
def test_another_repository_keeps_its_commit_ids(shop, tmp_path_factory, form):
    other = tmp_path_factory.mktemp("other")
    git(other, "init")
    git(other, "commit", "--allow-empty", "-m", "Start")
    (other / ".gitattributes").write_text("*.png filter=lfs\n")
    git(other, "add", ".")
    git(other, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(other, "commit", "-m", "Add a library")
    path, log = other, git(other, "log", "--format=%H").stdout
    if form == "bundle":
        git(other, "bundle", "create", path := other / "it.bundle", "--all")
    if form == "shallow":
        git(other, "clone", "--depth=1", other.as_uri(), path := other / "clone")
    shop.skill([task({"path": str(path)})])
    agent_runs(shop, "git status -s; git log --format=%H")

    ran = shop.run()

    seen, said = outputs(ran)[0], notes_of(ran)
    assert len(seen.split()) == 1 if form == "shallow" else seen == log
    assert 'submodules: "vendor"' in said and "Git LFS" in said
    assert ("shallow clone" in said) == (form == "shallow")


def test_a_committed_secret_reaches_neither_the_agent_nor_the_store(shop, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", key := "sk-shop-4f9a1c77e2b8")
    commit(shop, f"Use {key}", {"key.txt": key})
    commit(shop, "Hide it", {"key.txt": "gone"})
    checks = [{"verify": "test $(cat out) = $SHOP_KEY"}, "no_leaks"]
    shop.skill([task(secrets=["SHOP_KEY"], checks=checks)])
    agent_runs(shop, f"{ALL_OBJECTS}; echo $SHOP_KEY > out")

    ran = shop.run()

    assert key not in outputs(ran)[0] and outputs(ran)[0].count("[redacted:SHOP_KEY]") == 2
    assert ran.trials("ada")[0]["score"] == 0.5
    kept = (shop.root / ".skill-evals/store").rglob("*")
    assert not any(key.encode() in path.read_bytes() for path in kept if path.is_file())


def test_prune_drops_a_repository_with_its_last_trial_and_it_comes_back_when_needed(shop):
    def packs():
        blobs = (shop.root / ".skill-evals/store/blobs").glob("*/*")
        return sum(blob.read_bytes().startswith(b"PACK") for blob in blobs)

    def run_at(ref, command):
        shop.skill([task({"ref": ref}, checks=[{"verify": command}])])
        return shop.run()

    run_at("v1", "git fsck")
    run_at("v2", "git fsck")
    assert packs() == 2

    assert shop.cli("prune", "--older-than", 0).exit_code == 0

    assert packs() == 1
    regraded = run_at("v2", "git grep -q 'price = 2'")
    assert (regraded.launches, regraded.evaluation["score"]["with_skill"]) == ([], 1)
    assert run_at("v1", "git grep -q 'price = 1'").evaluation["score"]["with_skill"] == 1


def test_a_baseline_gets_the_same_repository(shop):
    shop.skill(body=f"{BODY} Be brief.")
    commit(shop, "Lower the price", {"shop.py": "price = 0\n"})
    agent_runs(shop, "git rev-parse HEAD; cat shop.py")

    seen = outputs(shop.run("--baseline", "v2", "--runs", 1))

    assert len(seen) == 3 and len(set(seen)) == 1 and "price = 0" in seen[0]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"ref": "v9"}, 'has no commit "v9"'),
        ({"ref": "--all"}, 'has no commit "--all"'),
        ({"ref": 1.4}, "put the text in quotes"),
        ({"branch": "v1"}, 'unknown key "branch"'),
        ({"path": "nowhere"}, 'no folder or bundle "nowhere"'),
        ({"path": "docs"}, '"docs" is not a git repository'),
        ({"path": "shop.py"}, "is not a whole git bundle"),
        ({"path": "https://example.invalid/shop.git"}, "clone it"),
    ],
)
def test_a_repository_that_cannot_be_had_is_refused_before_anything_is_spent(shop, written, said):
    shop.skill([task(written)])

    result = shop.cli("run")

    assert result.exit_code == 2 and not shop.model.requests
    assert said in " ".join(result.output.split()) and "case ada" in result.output


@pytest.mark.parametrize("keys", [{"fixture": "files"}, {"files": ["files/*"]}])
def test_a_fixture_says_what_it_leaves_out(author, keys):
    for path in ("a.txt", ".git/HEAD", "node_modules/pad/index.js", "a.txt~", ".DS_Store"):
        author.write(f"skills/greeter/files/{path}", "x")
    author.skill([task(False, **keys)])

    said = " ".join(author.cli("lint").output.split())

    assert "node_modules" in said and "`environment`" in said and "a.txt~" in said
    assert ("`repository: {path: FOLDER}`" in said) == ("fixture" in keys)
    assert "DS_Store" not in said
