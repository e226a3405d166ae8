"""What a confined command may do, and which of the operator's programs it finds."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skill_evals.sandbox import confine
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.sandbox.view import View
from skill_evals_tests.harnesses.programs.conversation import converse
from skill_evals_tests.scripted import Say, ScriptedModel, Shell, steps
from skill_evals_tests.scripted.programs import TARGETS

confined = pytest.mark.needs("bwrap")
SECRET = "PASSWORD=made-up-canary\n"
HELLO = "#!/bin/sh\necho hello\n"
READS_ITS_LIBRARY = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/words"\n'


def write(files):
    """Under the home folder. A Path is a link's target, and a script is made executable."""
    for name, content in files.items():
        path = Path.home() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(Path.home() / content)
        else:
            path.write_text(content)
            path.chmod(0o755 if content.startswith("#!") else 0o644)


@pytest.fixture
def said(monkeypatch):
    def run(command, *folders, **view):
        path = [*(str(Path.home() / folder) for folder in folders), "/usr/bin", "/bin"]
        monkeypatch.setenv("PATH", os.pathsep.join(path))
        with open_box(Sandbox("bubblewrap", **view)) as box:
            return box.run_command(command, 60).output.strip()

    return run


def files_at_home():
    return f"find {Path.home()} ! -type d -printf '%P\\n' 2>/dev/null | sort"


@confined
def test_a_command_has_no_capability_and_cannot_change_a_mount(said, tmp_path):
    (tmp_path / "f").write_text("original")
    change = f"mount -o remount,bind,rw {tmp_path}; echo changed > {tmp_path}/f"
    output = said(
        f"grep ^Cap /proc/self/status; {change}; unshare -Urm sh -c '{change}'; cat {tmp_path}/f",
        mounts=(tmp_path,),
    )
    assert re.findall(r"Cap\w+:\t(\w+)", output) == ["0" * 16] * 5
    assert output.endswith("original") and (tmp_path / "f").read_text() == "original"


@confined
@pytest.mark.parametrize(
    ("folder", "marks"),
    [
        ("venvs/work", ["venvs/work/pyvenv.cfg"]),
        ("miniforge3/envs/a", ["miniforge3/envs/a/conda-meta/history"]),
        (".nvm/versions/node/v24", [".nvm/.git/HEAD", ".nvm/nvm.sh", "{}/include/node/node.h"]),
        (".linuxbrew", ["{}/.git/HEAD", "{}/bin/brew", "{}/Cellar/jq/1/README"]),
        ("sdk/go", ["{}/pkg/tool/compile"]),
        (".pyenv/versions/3", [".pyenv/.git/x", ".pyenv/libexec/pyenv", "{}/lib/python3.9/os.py"]),
    ],
    ids=["venv", "conda", "nvm", "homebrew", "go", "pyenv"],
)
def test_a_toolchain_is_shown_whole_but_for_its_settings(said, folder, marks):
    write({mark.format(folder): "" for mark in marks})
    write({f"{folder}/bin/tool": READS_ITS_LIBRARY, f"{folder}/lib/words": "hello"})
    write({f"{folder}/.condarc": SECRET, "current": Path(folder)})
    write({f"{folder}/envs/other/conda-meta/state": SECRET})
    for name in (folder, "current"):
        settings = f"{Path.home()}/{name}/{{.condarc,envs/other/conda-meta/state}}"
        assert said(f"tool; cat {settings} 2>&-", f"{name}/bin") == "hello"


@confined
def test_the_shims_of_pyenv_and_rustup_find_their_programs(said):
    write(
        {
            ".pyenv/shims/snake": f"#!/bin/sh\nexec {Path.home()}/.pyenv/versions/3/bin/snake\n",
            ".pyenv/versions/3/bin/snake": HELLO,
            ".cargo/bin/rustup": '#!/bin/sh\nexec "$RUSTUP_HOME/toolchains/stable/cargo"\n',
            ".cargo/bin/cargo": Path(".cargo/bin/rustup"),
            ".cargo/credentials.toml": SECRET,
            ".rustup/toolchains/stable/cargo": HELLO,
            ".asdf/shims/cat": "#!/bin/sh\necho no version is set\n",
        }
    )
    command = f"snake; cargo; cat {Path.home()}/.cargo/credentials.toml 2>&-"
    assert said(command, ".asdf/shims", ".pyenv/shims", ".cargo/bin") == "hello\nhello"


@confined
def test_single_programs_and_installed_tools_work_and_nothing_beside_them_is_shown(said):
    tool = Path.home() / ".local/share/uv/tools/greet"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tool], check=True)
    [packages] = tool.glob("lib/*/site-packages")
    write(
        {
            ".git/HEAD": "the home folder's own dotfiles",
            packages / "greeting.py": "print('hello')",
            tool / "bin/greet": f"#!{tool}/bin/python\nimport greeting\n",
            ".local/bin/greet": tool / "bin/greet",
            ".local/bin/wrapped": f"#!{tool}/bin/python\nimport greeting\n",
            ".local/lib/node_modules/a/bin/a": READS_ITS_LIBRARY,
            ".local/lib/node_modules/a/lib/words": "hello\n",
            ".local/bin/npm-tool": Path(".local/lib/node_modules/a/bin/a"),
            "apps/gh-2/gh": HELLO,
            "apps/gh-2/hosts.yml": SECRET,
            ".local/bin/gh": Path("apps/gh-2/gh"),
            ".local/bin/.env": SECRET,
            ".local/bin/notes.txt": SECRET,
            ".local/bin/key": Path(".local/share/keyring"),
            ".local/share/keyring": SECRET,
            ".local/bin/loop": Path(".local/bin/loop"),
            ".local/bin/gone": Path("nowhere"),
        }
    )
    shutil.copy("/bin/bash", Path.home() / ".local/bin/uv")
    command = f"uv -c 'echo hello'; greet; wrapped; npm-tool; gh; grep -rls canary {Path.home()}"
    assert said(command, ".local/bin").split() == ["hello"] * 5


@confined
@pytest.mark.parametrize(
    ("folder", "others"),
    [
        ("shop/bin", ["shop/lib/a.rb"]),
        ("shop/bin", ["shop/lib/a.rb", "shop/.env"]),
        ("shop/bin", ["shop/pyvenv.cfg", "shop/.git/HEAD"]),
        ("shop/.venv/bin", ["shop/.venv/pyvenv.cfg"]),
        ("shop/api/env/bin", ["shop/api/env/pyvenv.cfg", "shop/pyproject.toml"]),
        ("shop/node_modules/.bin", ["shop/package.json"]),
        ("shop/target/release", ["shop/Cargo.toml"]),
        ("scripts", ["scripts/.env"]),
    ],
)
def test_nothing_of_a_neighbouring_project_is_shown_even_through_a_link(said, folder, others):
    write(dict.fromkeys(others, SECRET) | {f"{folder}/tool": HELLO})
    write({".local/bin/linked": Path(folder, "tool"), ".local/bin/own": HELLO})
    assert said(files_at_home(), folder, ".local/bin") == ".local/bin/own"


@confined
def test_the_projects_own_programs_are_shown_only_as_a_mount(said):
    write({"project/tools/bin/tool": HELLO, "project/tools/pyvenv.cfg": ""})
    write({".local/bin/linked": Path("project/tools/bin/tool")})
    project, folders = Path.home() / "project", ("project/tools/bin", ".local/bin")
    assert said(files_at_home(), *folders, hidden=(project,)) == ""
    mounted = said("tool; linked", *folders, hidden=(project,), mounts=(project / "tools",))
    assert mounted == "hello\nhello"


@confined
def test_a_pytest_that_is_installed_beside_skill_evals_starts(said):
    command = "echo 'def test(): pass' > test_a.py; python3 -m pytest -q"
    assert "1 passed" in said(command, Path(sys.executable).parent)


def test_the_macos_profile_lets_mktemp_write_and_go_verify_certificates():
    temporary = "/private/var/folders/ab/cdef/T"
    project = Path(temporary, "tmp.0123456789")
    view = View(shown=(), hidden=(project,), path=())
    boxes = Path(temporary, "work-501")
    *argv, profile = confine.sandbox_exec(view, boxes, boxes / "a/b", network=True)

    [allowed] = re.findall(r'\(allow file-write\* \(regex #"(.*)"\)\)', profile)
    for made in ("tmp.3weETi2UK3", "tmp.3weETi2UK3/a/b", "notes.p9ZBhkfR"):
        assert re.search(allowed, f"{temporary}/{made}")
    for other in ("xcrun_db", "com.apple.mail/draft", "work-501/a/c", "../C/tmp.3weETi2UK3"):
        assert not re.search(allowed, f"{temporary}/{other}")
    [name] = (word.partition("=")[0] for word in argv if word.endswith(f"={project}"))
    assert profile.index(f'(deny file-write* (subpath (param "{name}")))') > profile.index(allowed)
    assert "(allow default)" in profile
    assert set(re.findall(r"\(deny ([\w*-]+)", profile)) == {"file-write*", "file-read-data"}


@pytest.mark.needs("bwrap", "socat")
@pytest.mark.parametrize("harness", ["claude", "codex"])
@pytest.mark.parametrize(("kind", "network"), [("bubblewrap", False), ("native", True)])
def test_the_harnesses_own_sandboxes_start_and_give_no_capability(
    monkeypatch, harness, kind, network
):
    write({".local/bin/own": HELLO})
    monkeypatch.setenv("PATH", f"{Path.home()}/.local/bin{os.pathsep}{os.environ['PATH']}")
    with ScriptedModel(steps(Shell("own; grep CapEff /proc/self/status"), Say("Done."))) as model:
        for name, value in model.env().items():
            monkeypatch.setenv(name, value)
        seen = converse(TARGETS[harness], sandbox=Sandbox(kind), network=network)
    assert seen.outputs[0].split() == ["hello", "CapEff:", "0" * 16]


@confined
def test_a_cases_loader_variables_act_only_inside_the_sandbox(tmp_path):
    env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "log")}
    with open_box(Sandbox("bubblewrap"), env) as box:
        # Without that folder inside, the loader has nowhere to write and carries on.
        assert "set to libs" in box.run_command("echo set to $LD_DEBUG", 60).output
    assert list(tmp_path.glob("log*")) == []
