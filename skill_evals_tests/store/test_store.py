import pytest

from skill_evals.errors import SetupError
from skill_evals.store.store import FORMAT, LostBlobError, Store


def test_a_store_from_a_later_release_is_refused(tmp_path):
    Store(tmp_path).put("format", FORMAT + 1)
    with pytest.raises(SetupError, match="upgrade skill-evals"):
        Store(tmp_path)


def test_a_truncated_blob_is_noticed_and_repaired_by_the_next_write(tmp_path):
    store = Store(tmp_path)
    name = store.put_blob(b"the whole content")
    store.blob_path(name).write_bytes(b"the whole")
    with pytest.raises(LostBlobError):
        store.read_blob(name)
    assert store.read_blob(store.put_blob(b"the whole content")) == b"the whole content"


@pytest.mark.parametrize(("name", "record"), [("novelties/a", "text"), ("trials/ab/abc", "text")])
def test_a_record_that_the_layout_does_not_list_is_not_written(tmp_path, name, record):
    with pytest.raises(TypeError, match="does not list a str"):
        Store(tmp_path).put(name, record)
    assert not list(tmp_path.iterdir())
