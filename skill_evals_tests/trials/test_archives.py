"""A secret in something compressed is a leak, and the file is not stored."""

import base64
import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib

import pytest

from skill_evals.harnesses.base import ProviderError
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, get_tree
from skill_evals.trials import archives, workspace
from skill_evals.trials.archives import without_secrets
from skill_evals.trials.restoring import LeftOutError
from skill_evals.trials.secrets import Secrets, decoy_values
from skill_evals_tests.trials.test_restoring import KEY, SECRETS, Left

PADDING = b"an ordinary line\n" * 50


def zipped(content, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("first"), PADDING, method)
        archive.writestr(zipfile.ZipInfo("second"), content, method)
    return file.getvalue()


def tarred(content):
    file, member = io.BytesIO(), tarfile.TarInfo("member")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def document(content):
    runs = (b"<w:r><w:t>%s</w:t></w:r>" % content[at : at + 5] for at in range(0, len(content), 5))
    return zipped(b'<?xml version="1.0"?>' + b"".join(runs))


def pdf(stream, filters=b"/FlateDecode"):
    return (
        b"%PDF-1.4\n1 0 obj\n<< /Filter [" + filters + b"] >>\nstream\n" + stream + b"\nendstream\n"
    )


PACKERS = {
    "zip": zipped,
    "stored zip": lambda text: zipped(text, zipfile.ZIP_STORED),
    "bzip2 zip": lambda text: zipped(text, zipfile.ZIP_BZIP2),
    "lzma zip": lambda text: zipped(text, zipfile.ZIP_LZMA),
    "zip cut short": lambda text: zipped(text)[:-100],
    "zip after a script": lambda text: b"#!/usr/bin/env python3\n" + zipped(text),
    "tar": tarred,
    "tar.gz": lambda text: gzip.compress(tarred(text)),
    "two gzip members": lambda text: gzip.compress(PADDING) + gzip.compress(text),
    "large gzip": lambda text: gzip.compress(bytes(9 << 20) + text, 1),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "nested": lambda text: lzma.compress(tarred(zipped(bz2.compress(base64.encodebytes(text))))),
    "loose object in a tar": lambda text: tarred(zlib.compress(text)),
    "zip in a page": lambda text: b'<a href="data:;base64,%s">' % base64.b64encode(zipped(text)),
    "gzip in a mail": lambda text: b"Subject: log\n\n" + base64.encodebytes(gzip.compress(text)),
    "pdf in JSON": lambda text: (
        b'"%s"' % base64.encodebytes(pdf(zlib.compress(text))).replace(b"\n", rb"\n")
    ),
    "docx": document,
    "pdf": lambda text: pdf(zlib.compress(text)),
    "ascii85 pdf": lambda text: pdf(
        base64.a85encode(zlib.compress(text)) + b"~>", b"/ASCII85Decode /FlateDecode"
    ),
}


def captured(tmp_path, content, secrets=SECRETS, **options):
    store, work = Store(tmp_path / "state"), tmp_path / "work"
    work.mkdir(exist_ok=True)
    (work / "out").write_bytes(content)
    kept = workspace.capture(store, work, secrets, **options)
    return kept, get_tree(store, kept.tree)["out"], store


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_only_the_archive_that_holds_a_secret_is_withheld(tmp_path, pack):
    kept, entry, store = captured(tmp_path, pack(PADDING + KEY.encode() + PADDING))
    assert kept.marks == {("out", "KEY")} and "holds the secret KEY" in entry.left_out
    assert [blob.name for blob in store.root.glob("blobs/*/*")] == [kept.tree]

    kept, entry, store = captured(tmp_path, clean := pack(PADDING))
    assert not kept.marks and store.read_blob(entry.blob) == clean


@pytest.mark.parametrize(
    ("limit", "why"),
    [
        ("MOST_BYTES_A_FILE", "it unpacks to over"),
        ("MOST_BYTES", "the workspace unpacks to over"),
        ("MOST_DEPTH", "archives within archives"),
        ("MOST_SECONDS", "took over"),
    ],
)
def test_past_a_limit_a_file_is_withheld_and_is_no_leak(tmp_path, monkeypatch, limit, why):
    monkeypatch.setattr(archives, limit, 0)
    kept, entry, _ = captured(tmp_path, content := zipped(KEY.encode()))
    assert why in entry.left_out and entry.unsearched and not (entry.blob or kept.marks)
    assert captured(tmp_path, PADDING)[1].blob

    fixtures = {"given.zip": Entry(Store(tmp_path / "state").put_blob(content))}
    assert captured(tmp_path, content, inputs=[fixtures])[1].blob


def test_a_format_that_is_not_opened_is_withheld_where_the_agent_has_a_real_secret(tmp_path):
    content = b"7z\xbc\xaf\x27\x1c" + PADDING
    assert captured(tmp_path, content)[1].unsearched
    assert captured(tmp_path, content, Secrets(decoy_values(["DECOY"])))[1].blob


def test_a_leak_is_found_in_what_is_too_large_to_keep(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "MOST_BYTES", 100)
    kept, entry, _ = captured(tmp_path, PADDING + KEY.encode())
    assert entry.left_out and not entry.unsearched and kept.marks == {("out", "KEY")}


COMMIT = "{ seq 500; echo $KEY; } > a; git add a; git commit -qm a; seq 600 > a; git commit -qam b"


@pytest.mark.parametrize(
    "then", [":", "git gc -q", "git bundle create -q b --all; rm -r .git", "git clone -q . copy"]
)
def test_a_secret_in_the_history_is_a_leak(tmp_path, then):
    assert Left(tmp_path, f"{COMMIT}; {then}").leaks == ("KEY",)


def test_a_check_that_reads_a_withheld_pack_has_no_outcome(tmp_path):
    left = Left(tmp_path, f"{COMMIT}; git gc -q")
    assert left.passes("grep -q 600 a")
    with pytest.raises(LeftOutError, match="holds the secret KEY"):
        left.run("git log")


@pytest.mark.parametrize(
    ("setup", "work", "leaks"),
    [
        (COMMIT, "git gc -q", ()),
        ("echo $KEY > .env", "git add -A; git commit -qm a; echo >> .env", ()),
        ("echo $KEY | gzip > a.gz", "touch b", ()),
        ("echo $KEY > .env", "tar czf site.tgz .env", ("KEY",)),
        (":", 'touch "$KEY"', ("KEY",)),
    ],
)
def test_a_secret_that_setup_left_is_no_leak_until_it_is_copied(tmp_path, setup, work, leaks):
    left = Left(tmp_path, work, setup)
    assert left.leaks == leaks and "a.gz" not in left.changes


def test_a_fixture_that_holds_a_secret_is_stored_sealed_and_reaches_the_agent(tmp_path):
    store, content = Store(tmp_path / "state"), zipped(KEY.encode())
    sealed = without_secrets(content, SECRETS)
    assert sealed == without_secrets(content, SECRETS) and b"second" not in sealed
    assert without_secrets(clean := zipped(PADDING), SECRETS) == clean

    tree = {"a.zip": Entry(store.put_blob(sealed), len(sealed))}
    workspace.unpack(store, tree, tmp_path, SECRETS)
    assert (tmp_path / "a.zip").read_bytes() == content
    with pytest.raises(ProviderError, match="holds the secret KEY"):
        workspace.unpack(store, tree, tmp_path, Secrets({"KEY": "another value"}))
