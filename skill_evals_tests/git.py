"""Git, as an author uses it."""

import subprocess

WHO = ("-c", "user.name=Author", "-c", "user.email=author@example.invalid")


def git(folder, *arguments):
    argv = ["git", *WHO, "-c", "init.defaultBranch=main", *map(str, arguments)]
    return subprocess.run(
        argv, cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", "Edit")
    return git(folder, "rev-parse", "HEAD")
