import base64
import json
import os
from urllib.parse import quote

import pytest

from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.trials import workspace
from skill_evals.trials.secrets import Secrets

VALUE = 'pa"ss/wörd+0123456789'
SECRETS = Secrets({"KEY": VALUE})


@pytest.mark.parametrize(
    "spelled",
    [
        VALUE,
        json.dumps(VALUE),
        json.dumps(json.dumps(VALUE, ensure_ascii=False)),
        quote(VALUE, safe=""),
        *(base64.b64encode(f"{start}{VALUE}\n".encode()).decode() for start in ("", "u:", "u:x=")),
    ],
)
def test_a_secret_is_recognised_however_it_is_spelled(spelled):
    redacted = SECRETS.redact(spelled.encode())
    assert b"[secret:KEY]" in redacted and len(redacted.replace(b"[secret:KEY]", b"")) <= 14


def test_a_workspace_comes_back_whole_and_its_links_are_never_followed(tmp_path):
    store, work, copy = Store(tmp_path / "state"), tmp_path / "work", tmp_path / "copy"
    (work / "empty").mkdir(parents=True)
    (tmp_path / "outside").write_text("the operator's")
    (work / "link").symlink_to(tmp_path / "outside")
    (work / "run.sh").write_text(f"echo {VALUE} twice {VALUE}", encoding="utf-8")
    (work / "run.sh").chmod(0o100)
    os.mkfifo(work / "pipe")

    kept = workspace.capture(store, work, SECRETS)
    tree = get_tree(store, kept.tree)
    assert store.read_blob(tree["run.sh"].blob) == b"echo [secret:KEY] twice [secret:KEY]"
    assert kept.marks == {("run.sh", "KEY")} and "pipe" in kept.left_out[0]
    assert not any(b"operator" in blob.read_bytes() for blob in store.root.glob("blobs/*/*"))

    workspace.unpack(store, tree, copy, SECRETS)
    assert (copy / "run.sh").read_bytes() == (work / "run.sh").read_bytes()
    assert (copy / "empty").is_dir() and (copy / "link").is_symlink()
    assert os.access(copy / "run.sh", os.X_OK)
