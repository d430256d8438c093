"""A store sees through every wrapper, and through any other that has the two methods."""

import warnings

import pytest
import torch.utils.data

from mmdata import (
    ConcatDataset,
    MixedDataset,
    PackedDataset,
    PreparedDataset,
    TRLDataset,
    multimodal_instruct_dataset,
    prepare,
)
from mmdata.datasets.epoch import pass_epoch
from mmdata.transforms import SampleCells, SamplePoints
from tests.samples import COLUMN_MAP, assert_same, bytes_transform, strip


class Reversed:
    def __init__(self, inner):
        self.inner = inner

    def children(self):
        return [self.inner]

    def with_children(self, children):
        return Reversed(*children)

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[len(self) - 1 - index]


WRAPPERS = {
    "concat": lambda dataset: ConcatDataset([dataset, dataset]),
    "torch concat": lambda dataset: torch.utils.data.ConcatDataset([dataset]),
    "mix": lambda dataset: MixedDataset([dataset, dataset], [3, 2]),
    "subset": lambda dataset: torch.utils.data.Subset(dataset, [1, 0]),
    "packs": lambda dataset: PackedDataset(dataset, max_seq_len=128),
    "TRL": TRLDataset,
    "a user's": Reversed,
    "nested": lambda dataset: TRLDataset(
        PackedDataset(MixedDataset([Reversed(dataset)], [1]), max_seq_len=128)
    ),
}


@pytest.fixture(params=WRAPPERS)
def wrap(request):
    return WRAPPERS[request.param]


def samples_of(dataset):
    return [dataset[index] for index in range(len(dataset))]


def test_random_meshes_stay_fresh_and_pixels_compact(wrap, rows_file, vlm_transform, tmp_path):
    options = {"source": str(rows_file), "column_map": COLUMN_MAP, "mesh_transform": SamplePoints(5)}
    dataset = wrap(multimodal_instruct_dataset(vlm_transform, **options))
    with warnings.catch_warnings(action="error"):
        stored = prepare(dataset, tmp_path / "store")
    of_epochs = []
    for epoch in (0, 1):
        pass_epoch(dataset, epoch)
        stored.set_epoch(epoch)
        assert_same(samples_of(stored), samples_of(dataset))
        of_epochs.append([sample["meshes"] for sample in stored])
    assert of_epochs[0] != of_epochs[1]
    # Only a store that holds all its pixels as uint8 gives them so.
    compact = samples_of(PreparedDataset(stored.path, pixels="uint8"))
    singles = [each for sample in compact for each in sample.get("packed_samples", [sample])]
    assert {each["pixel_values"].dtype for each in singles if "pixel_values" in each} == {torch.uint8}


def test_skipped_rows_are_reported_once(wrap, tmp_path, capsys):
    rows = [{"input": "q", "output": "a", "image": image} for image in (None, "absent.png", None)]
    with pytest.warns(UserWarning, match="skipped 1 of 3"):
        dataset = multimodal_instruct_dataset(bytes_transform, source=rows, on_error="skip")
    prepare(wrap(dataset), tmp_path / "store")
    assert "Skipped 1 row, cut 0\nThe first skipped: row 1" in capsys.readouterr().err


def test_packs_are_held_to_their_cap_by_the_points_that_they_have(tmp_path):
    # Five neighbouring triangles have 7 points, and could have 15.
    rows = [{"input": "q", "output": "a", "mesh": strip(30)}] * 2
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SampleCells(5))
    packs = PackedDataset(dataset, max_seq_len=8, max_mesh_points=20)
    assert_same(list(prepare(packs, tmp_path / "store")), [packs[0]])


def test_a_subclass_that_changes_samples_is_stored_as_it_gives_them(tmp_path):
    class Counting(ConcatDataset):
        def __getitem__(self, index):
            return {"x": super().__getitem__(index)["meshes"][0].points[0, 0].item()}

    rows = [{"input": "q", "output": "a", "mesh": strip(30)}]
    dataset = Counting(
        [multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SamplePoints(5))]
    )
    with pytest.warns(UserWarning, match="sits inside a Counting"):
        assert list(prepare(dataset, tmp_path / "store")) == [dataset[0]]
