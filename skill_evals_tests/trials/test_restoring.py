"""A check's copy of the workspace is what the agent left, or says what it lacks."""

import os
from contextlib import contextmanager

import pytest

from skill_evals.sandbox.sandbox import Sandbox, open_box, required_sandbox
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, changes, get_tree, put_tree
from skill_evals.trials import secrets, workspace
from skill_evals.trials.record import Stage
from skill_evals.trials.restoring import LeftOutError, RestoredBox, why_failure_is_unsure
from skill_evals.trials.secrets import Secrets

KEY = "sk-madeup-Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7"
SECRETS = Secrets({"KEY": KEY})


class Left:
    """The workspace that some commands leave."""

    def __init__(self, tmp_path, work, setup=":", kind=None):
        self.store, self.sandbox = Store(tmp_path), Sandbox(kind or required_sandbox(None))
        with open_box(self.sandbox, {"KEY": KEY}) as box:
            workspace.set_up(box, Stage("", (setup,)), ".claude/skills")
            before = workspace.capture(self.store, box.workspace, SECRETS)
            done = box.run_command(f"set -e; {work}", 60)
            assert done.exit_code == 0, done.output
            self.kept = workspace.capture(self.store, box.workspace, SECRETS)
        self.leaks = self.kept.leaks(before)
        self.before, self.after = (get_tree(self.store, c.tree) for c in (before, self.kept))
        self.changes = {
            p: c for p, c in changes(self.before, self.after).items() if ".git" not in p
        }

    def run(self, command):
        with open_box(self.sandbox, {"KEY": KEY}) as box:
            return RestoredBox(box, self.store, self.kept.tree, SECRETS).run_command(command, 60)

    def passes(self, command):
        return self.run(command).exit_code == 0


@contextmanager
def umask(mask):
    usual = os.umask(mask)
    try:
        yield
    finally:
        os.umask(usual)


def mode_is(path, mode):
    return f'test -n "$(find {path} -prune -perm {mode})"'


@pytest.mark.parametrize("kind", [None, "none"])
@pytest.mark.parametrize(
    ("work", "holds"),
    [
        ("echo k > key; chmod 600 key", mode_is("key", 600)),
        ("mkdir d; touch d/a; chmod 000 d/a; chmod 700 d", mode_is("d", 700)),
        ("mkdir -p d/e; chmod 500 d", f"{mode_is('d', 500)} && test -d d/e"),
        ("touch -t 202001010000 z.c; touch a.o", "test a.o -nt z.c"),
        ("echo a > b; ln b a", "test a -ef b"),
        ('echo a > a; ln -s "$PWD/a" link', "test link -ef a"),
        ('echo a > a; echo "cat $PWD/a" > script', "sh script"),
        ("mkfifo pipe", "test -p pipe"),
        (r"echo 1 > $'\xe9'; echo 2 > $'\xe8'", r"grep 1 $'\xe9' && grep 2 $'\xe8'"),
        ('echo a > "$KEY"; ln -s "$KEY" link', 'test link -ef "$KEY"'),
    ],
)
def test_what_held_for_the_agent_holds_for_a_check(tmp_path, work, holds, kind):
    assert Left(tmp_path, f"{work}; {holds}", kind=kind).passes(holds)


def test_git_sees_the_edits_that_the_agent_left_and_no_others(tmp_path):
    left = Left(tmp_path, "echo $KEY > a; echo b > b; git add .; git commit -qm x; echo c > b")
    assert left.run("git diff-index --name-only HEAD; git fsck").output == "b\n"


def test_the_umask_of_this_machine_does_not_matter(tmp_path):
    with umask(0o077):
        left = Left(tmp_path, "mkdir d; touch d/a")
        assert left.passes(" && ".join([mode_is("d/a", 644), mode_is("d", 755), mode_is(".", 755)]))


def test_a_mode_or_a_time_is_no_change_and_setup_keeps_its_modes(tmp_path):
    setup = "mkdir d; touch a b d/c; chmod 700 d"
    left = Left(tmp_path, f"{mode_is('d', 700)}; chmod 600 a; touch -t 202001010000 b", setup)
    assert left.changes == {} and "d" not in left.after


def test_a_workspace_from_before_modes_were_kept_is_restored(tmp_path):
    left = Left(tmp_path, ":")
    old = put_tree(left.store, {"d/a": Entry(left.store.put_blob(b"a"), 1, executable=True)})
    with umask(0o077), open_box(left.sandbox) as box:
        restored = RestoredBox(box, left.store, old, SECRETS)
        assert (
            restored.run_command(f"{mode_is('d/a', 755)} && {mode_is('d', 755)}", 9).exit_code == 0
        )


def test_secrets_come_back_wherever_they_are_in_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "CHUNK", 1001)
    lines = 'for n in $(seq 500); do echo "$n $KEY"; done'
    assert Left(tmp_path, f"{lines} > log").passes(f"{lines} | cmp - log")


def test_the_largest_file_is_left_out_and_only_a_command_that_reads_it_has_no_outcome(tmp_path):
    left = Left(tmp_path, "echo ok > z.txt; dd if=/dev/null of=build.bin bs=1048576 seek=1100")
    assert left.changes == {"build.bin": "added", "z.txt": "added"}
    assert left.kept.left_out == ("build.bin was not kept: the workspace is over 1 GiB",)
    assert left.passes("grep ok z.txt") and not left.passes("grep no z.txt")
    assert not left.passes("test ! -e build.bin") and not why_failure_is_unsure(left.after)
    for command in ("head -c 1 *.bin", "! head -c 9 *.bin | grep ELF"):
        with pytest.raises(LeftOutError, match=r"build\.bin"):
            left.run(command)


def test_the_crowded_folder_is_left_out_and_not_the_work_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "MOST_FILES", 40)
    install = "for n in $(seq 30); do mkdir -p app/deps/$n; touch app/deps/$n/{a,b}; done"
    left = Left(tmp_path, f"{install}; echo ok > app/out.txt")
    assert left.changes == {"app/deps": "added", "app/out.txt": "added"}
    assert left.passes("grep ok app/out.txt") and "app/deps" in why_failure_is_unsure(left.after)
    for command in ("test ! -e app/deps/1/a", "! grep -r TODO ."):
        with pytest.raises(LeftOutError, match="app/deps"):
            left.run(command)

    assert Left(tmp_path, "touch out", install).changes == {"out": "added"}
    grown = Left(tmp_path, install, "mkdir -p app/deps/1; touch app/deps/1/a")
    assert grown.changes == {"app/deps": "modified"}


def test_too_many_files_in_no_folder_are_all_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "MOST_FILES", 100)
    left = Left(tmp_path, "touch $(seq 150)")
    assert len(left.changes) == 150 and sum(bool(e.blob) for e in left.after.values()) == 100


def test_one_file_past_its_limit_is_left_out_and_the_rest_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("skill_evals.trials.workspace.LARGEST_FILE", 1 << 20)
    left = Left(tmp_path, "echo ok > out.txt; truncate -s 2M build.bin")
    assert left.after["build.bin"].left_out == "it is over 1 MiB"
    assert not left.after["out.txt"].left_out
