import pytest

from skill_evals.errors import SetupError
from skill_evals.store.store import FORMAT, LostBlobError, Store


def test_a_store_from_a_later_release_is_refused(tmp_path):
    Store(tmp_path).put("format", FORMAT + 1)
    with pytest.raises(SetupError, match="upgrade skill-evals"):
        Store(tmp_path)


def test_a_truncated_blob_is_noticed_and_mended_by_the_next_write(tmp_path):
    store = Store(tmp_path)
    name = store.put_blob(b"the whole content")
    store.blob_path(name).write_bytes(b"the whole")
    with pytest.raises(LostBlobError):
        store.read_blob(name)
    assert store.read_blob(store.put_blob(b"the whole content")) == b"the whole content"
