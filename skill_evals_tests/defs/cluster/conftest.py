import shutil

import pytest

from skill_evals_tests.defs.cluster import servers


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("obstore")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not installed")
    with servers.s3(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(s3_server, isolated, monkeypatch, tmp_path):
    """An empty store on S3, chosen for this process."""
    variables = s3_server | {"SKILL_EVALS_STORE": f"s3://{servers.BUCKET}/{tmp_path.name}"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


@pytest.fixture
def folder(isolated, monkeypatch, tmp_path):
    (tmp_path / "share").mkdir()
    monkeypatch.setenv("SKILL_EVALS_STORE", str(tmp_path / "share"))
    return tmp_path / "share"


@pytest.fixture(params=["folder", "bucket"])
def shared(request):
    request.getfixturevalue(request.param)
