import pytest
from torch.utils.data import Dataset, Subset

from mmdata import (
    ConcatDataset,
    DataError,
    PreparedDataset,
    StoreError,
    multimodal_instruct_dataset,
    prepare,
    verify,
)
from mmdata.transforms import SamplePoints
from tests.samples import assert_same, bytes_transform, strip

VARIABLE = "MMDATA_TEST_K"
TEXT_ROW = {"input": "q", "output": "a", "mesh": None}


def random_dataset(**options):
    rows = [{**TEXT_ROW, "mesh": strip(4)}] * 2
    return multimodal_instruct_dataset(
        bytes_transform, source=rows, mesh_transform=SamplePoints(5), **options
    )


@pytest.mark.parametrize(
    "source",
    [
        "def f(sample): return {**base(sample), 'k': os.environ[KEY]}",
        "def f(sample, key=KEY): return {**base(sample), 'k': os.getenv(key)}",
        "class A:\n def __call__(s, x): return {**base(x), 'k': os.getenv(s.key)}\nf = A(); f.key = KEY",
    ],
)
def test_an_environment_variable_counts_wherever_its_name_is_kept(source, tmp_path, monkeypatch):
    namespace = {"__name__": "users_module", "KEY": VARIABLE, "base": bytes_transform}
    exec(f"import os\n{source}", namespace)
    dataset = multimodal_instruct_dataset(namespace["f"], source=[TEXT_ROW])
    for value in "12":
        monkeypatch.setenv(VARIABLE, value)
        assert prepare(dataset, tmp_path)[0]["k"] == value


@pytest.mark.parametrize("wrap", [lambda ds: ds, lambda ds: Subset(ConcatDataset([ds]), [1])])
@pytest.mark.parametrize("epochs", [(0, 3), (3, 0)])
def test_another_epoch_rebuilds_nothing(wrap, epochs, tmp_path, capsys):
    dataset = random_dataset()
    for epoch in epochs:
        dataset.set_epoch(epoch)
        stored = prepare(wrap(dataset), tmp_path)
        assert dataset.epoch == epoch
    assert "is up to date" in capsys.readouterr().err
    stored.set_epoch(epoch)
    assert_same(stored[0], wrap(dataset)[0])


class Wrapper(Dataset):
    def __init__(self, held):
        self.held, self.itself = held, self

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return (self.held["a"] if isinstance(self.held, dict) else self.held)[index]


@pytest.mark.parametrize("hold", [lambda ds: ds, lambda ds: {"a": ds}])
def test_a_users_wrapper_does_not_freeze_draws_silently(hold, tmp_path):
    with pytest.warns(UserWarning, match="sits inside a Wrapper"):
        prepare(Wrapper(hold(random_dataset())), tmp_path)


def test_the_epoch_counts_where_its_draw_is_stored(tmp_path):
    wrapper = Wrapper(dataset := random_dataset())
    for epoch in range(2):
        dataset.set_epoch(epoch)
        with pytest.warns(UserWarning, match="one draw"):
            assert_same(prepare(wrapper, tmp_path)[0], wrapper[0])


def test_an_undeclared_draw_is_noticed_after_a_row_without_a_mesh(tmp_path):
    shifts = iter(range(1000))
    dataset = multimodal_instruct_dataset(
        bytes_transform,
        source=[TEXT_ROW, {**TEXT_ROW, "mesh": strip(4)}],
        mesh_transform=lambda mesh: mesh.replace(points=mesh.points + next(shifts)),
    )
    with pytest.warns(UserWarning, match="another result each time"):
        prepare(dataset, tmp_path)


def test_a_used_up_generator_does_not_empty_the_store(tmp_path):
    samples = ({"a": a} for a in range(3))
    with pytest.warns(UserWarning, match="cannot be fingerprinted"):
        prepare(samples, tmp_path)
    with pytest.warns(UserWarning, match="fingerprinted"), pytest.raises(DataError, match="used up"):
        prepare(samples, tmp_path)
    assert list(PreparedDataset(tmp_path)) == [{"a": 0}, {"a": 1}, {"a": 2}]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    prepare([{"a": 1}], "~/store")
    verify("~/store")
    assert list(PreparedDataset("~/store")) == list(PreparedDataset(tmp_path / "store")) == [{"a": 1}]


def test_a_path_below_a_file_is_a_store_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot write a store here"):
        prepare([{"a": 1}], tmp_path / "file" / "store")
