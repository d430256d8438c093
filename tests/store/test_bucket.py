import pytest

from mmdata import DataError, StoreError
from mmdata.store.format.bucket import locate


def test_objects_are_written_listed_read_and_deleted(bucket, storage_options):
    store = locate(f"{bucket}/store/", storage_options)
    assert (store.sizes(), store.read("a")) == ({}, None)
    store.write("a", b"12345")
    (store / "shards").write("b/c", b"")
    locate(f"{bucket}/store2", storage_options).write("a", b"another store's")
    assert (store.sizes(), store.sizes("shards")) == ({"a": 5, "shards/b/c": 0}, {"b/c": 0})
    assert (store.read("a", 2), store.read_all(["a", "shards/b/c"])) == (b"12", [b"12345", b""])
    store.delete("a")
    assert store.sizes() == {"shards/b/c": 0}


def test_an_error_names_the_url_without_its_login():
    with pytest.raises(StoreError) as caught:
        locate("nowhere://me:hush@host/store?signature=hush").read("a")
    assert caught.value.file == "nowhere://host/store/a"
    assert "hush" not in str(caught.value)


def test_a_file_url_is_a_folder_and_a_url_in_a_path_is_refused(tmp_path):
    assert locate(f"file://{tmp_path}") == locate(f"file://localhost{tmp_path}") == tmp_path
    with pytest.raises(DataError, match="two slashes"):
        locate(type(tmp_path)("s3://bucket/store"))


@pytest.mark.parametrize("name", ["a b", "a%20b", "gr\u00f6\u00dfe #1"])
def test_a_file_url_names_the_folder_that_it_was_made_from(tmp_path, name):
    folder = tmp_path / name
    assert locate(folder.as_uri()) == locate(str(folder)) == folder


def test_a_back_ends_own_error_loses_the_login_too(storage_options):
    with pytest.raises(StoreError, match="Invalid bucket name") as caught:
        locate("s3://someone:hush-hush@bucket/store", storage_options).sizes()
    assert "hush" not in str(caught.value)
