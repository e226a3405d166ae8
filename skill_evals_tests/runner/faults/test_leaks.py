"""A secret that an ordinary command encodes, packs or cuts is a leak, and is kept nowhere."""

import base64
import time
import zipfile
import zlib
from contextlib import suppress

import pytest

from skill_evals_tests.scripted import Hang, Reply, Say, Shell, steps

pytestmark = pytest.mark.needs("bwrap", "git")

TOKEN = "sk-madeup-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 3
COMMIT = "echo $TOKEN > cfg; git add cfg; git commit -qm x; git rm -q cfg; git commit -qm y"
LEAKS = {
    "base64": 'echo "Authorization: Basic $(echo -n "me:$TOKEN" | base64)"',
    "zip": "echo $TOKEN > cfg; python3 -m zipfile -c out.zip cfg; rm cfg",
    "commit": COMMIT,
    "pack": f"{COMMIT}; git gc -q",
    "cut": "echo ${TOKEN:0:80}...",
}


@pytest.fixture(autouse=True)
def token(author, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    author.configure(targets=["api"], runs=1, secrets=["TOKEN"])


def shows_a_part(content, token=TOKEN):
    views = [content]
    if content.startswith((b"PK", b"PACK", b"x")):
        for start in range(len(content)):
            with suppress(zlib.error):
                views.append(zlib.decompressobj(-15).decompress(content[start:]))
    parts = [token[at : at + 6].encode() for at in range(len(token) - 6)]
    parts.append(base64.b64encode(f"me:{token}".encode())[8:20])
    return any(part in view for view in views for part in parts)


def files_that_show(author, token=TOKEN):
    files = (path for path in author.root.rglob("*") if path.is_file())
    return [path.name for path in files if shows_a_part(path.read_bytes(), token)]


def test_an_encoded_secret_is_a_leak_and_is_not_stored_judged_or_exported(author):
    def script(request):
        if request.schema:
            return Reply({"evidence": "seen", "passed": True})
        return steps(Shell(LEAKS[request.prompt.split()[-1]]), Say("Done"))(request)

    author.model.script = script
    checks = [{"judge": "It is done"}, "no_leaks"]
    author.skill([{"name": name, "prompt": f"Do {name}", "checks": checks} for name in LEAKS])
    ran = author.run()
    assert ran.exit_code == 1 and ran.evaluation["leaks"]["with_skill"] == len(LEAKS)
    assert ran.questions and not any(shows_a_part(q.text.encode()) for q in ran.questions)
    for command in (["report"], ["export"], ["export", "--format", "atif"]):
        assert author.cli(*command).exit_code == 0
    assert files_that_show(author) == []


def test_a_check_s_output_is_redacted_before_it_is_cut(author, monkeypatch):
    monkeypatch.setenv("TOKEN", short := "x7Kq2mZ9pL4w")
    cut = [{"verify": f"echo $TOKEN; printf %0{width}d 0; exit 1"} for width in (390, 393)]
    author.model.script = steps(Say("Done"))
    author.skill([{"name": "c", "prompt": "Work", "checks": cut}])
    assert author.run("--markdown", "out.md").trials("c")[0]["outcome"] == "fail"
    assert files_that_show(author, short) == []


def test_a_secret_in_a_fixture_reaches_the_agent_as_it_was_and_is_no_leak(author):
    author.write("skills/greeter/evals/part.txt", TOKEN[:50])
    with zipfile.ZipFile(
        author.root / "skills/greeter/evals/a.zip", "w", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("cfg", TOKEN)
    compare = 'test "$(cat cfg)" = "$TOKEN" && test "$(cat part.txt)" = "${TOKEN:0:50}"'
    unzip = f"cd /tmp; cp $OLDPWD/part.txt .; python3 -m zipfile -e $OLDPWD/a.zip . && {compare}"
    author.model.script = steps(Shell(f"({unzip}) && touch same"), Say("Done"))
    files = [{"path": name, "source": f"evals/{name}"} for name in ("a.zip", "part.txt")]
    checks = [{"file_exists": "same"}, "no_leaks", {"clean_tree": "same"}]
    author.skill([{"name": "c", "prompt": "Work", "files": files, "checks": checks}])
    assert author.run().trials("c")[0]["outcome"] == "pass"
    assert sorted(files_that_show(author)) == ["a.zip", "part.txt"]


def test_a_leak_counts_after_the_command_was_killed(author):
    author.skill([{"prompt": "Greet Ada", "secrets": ["TOKEN"], "checks": ["no_questions"]}])
    careless = steps(Shell("echo $TOKEN"), Hang())
    author.model.script = lambda asked: careless(asked) if asked.offers("greeter") else Say("Hi.")
    with author.start("run") as process:
        deadline = time.monotonic() + 60
        while not any(author.root.glob(".skill-evals/store/leaks/*/*.json")):
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        process.kill()

    author.model.script = steps(Say("Hi."))
    ran = author.run()
    assert ran.exit_code == 1 and ran.evaluation["leaks"]["with_skill"] == 1


def test_a_test_that_is_put_back_and_a_checks_own_script_have_their_secrets(author):
    compare = f'test "$TOKEN" = {TOKEN}\n'
    author.write("skills/greeter/evals/files/test_login.sh", compare)
    author.write("skills/greeter/evals/check.sh", compare)
    checks = [{"verify": "sh test_login.sh"}, {"verify": "sh evals/check.sh"}]
    case = {"name": "ada", "prompt": "Greet Ada", "files": ["evals/files/test_login.sh"]}
    author.skill([case | {"secrets": ["TOKEN"], "checks": checks}])
    author.model.script = steps(Shell("echo true > test_login.sh"), Say("Hi."))
    assert [trial["outcome"] for trial in author.run().trials("ada")] == ["pass"]


@pytest.mark.parametrize(("written", "leaks"), [("$TOKEN", True), ("nothing", False)])
def test_a_secret_under_tmp_is_a_leak_unless_setup_put_it_there(author, written, leaks):
    author.model.script = steps(Shell(f"echo {written} > /tmp/out/a.md"), Say("See /tmp/out"))
    setup = ["mkdir /tmp/out; echo $TOKEN > /tmp/out/login"]
    author.skill([{"name": "a", "prompt": "Go", "setup": setup, "checks": [{"no_leaks": True}]}])

    [grade] = author.show(author.run().trials("a")[0])["grades"]

    assert grade["passed"] is (not leaks)
    assert not files_that_show(author)
