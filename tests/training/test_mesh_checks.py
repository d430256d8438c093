"""Every sample's meshes are checked before the first step."""

import pytest
import torch

from mmdata import DataError, Mesh
from mmdata.io.media import MediaLoader
from mmdata.store.format.pixels import PixelConverter
from tests.samples import write_jsonl
from tests.training.data_support import training_data

POINTS = [[0.0, 0, 0], [1, 0, 0]]
FAULTS = {
    "missing_field": Mesh(POINTS),
    "bad_field": Mesh(POINTS, point_data={"heat": torch.ones(2, 3)}),
    "non_finite_field": Mesh(POINTS, point_data={"heat": torch.tensor([1, torch.nan])}),
    "non_finite_points": Mesh([[0, 0, torch.nan]], point_data={"heat": torch.ones(1)}),
}
STORES = pytest.mark.parametrize("store", [[], ["store=null"]])


def section(config_file, last_mesh, builder="vqa_dataset"):
    """The last two of four rows. The very last has this mesh."""
    last_mesh.save(config_file.with_name("last"))
    row = {"input": "q", "prompt": "q", "output": "a", "chosen": "a", "rejected": "b", "mesh": "short.ply"}
    file = write_jsonl(config_file.with_name("four.jsonl"), [row] * 3 + [row | {"mesh": "last"}])
    return f"{{_component_: mmdata.{builder}, source: {file}, split: 'train[2:]'}}"


@STORES
@pytest.mark.parametrize("code", FAULTS)
def test_a_bad_mesh_in_the_last_row_is_found(config_file, store, code):
    with pytest.raises(DataError) as caught:
        training_data(config_file, f"dataset={section(config_file, FAULTS[code])}", *store)
    assert (caught.value.code, caught.value.row) == (code, 3)


@STORES
def test_the_item_of_a_list_of_pairs_is_named(config_file, store):
    bad = section(config_file, FAULTS["bad_field"], "preference_dataset")
    splits = ("dataset.0.split='train[:1]'", "dataset.1.split='train[3:]'")
    with pytest.raises(
        DataError, match=r"^row 3: in dataset\.1: the point field 'heat' has 3 columns, and 1"
    ):
        training_data(config_file, "objective=dpo", f"dataset=[{bad}, {bad}]", *splits, *store)


@STORES
def test_the_check_reads_no_pixels(config_file, store, monkeypatch):
    overrides = ("store_images=encoded", *store)
    training_data(config_file, *overrides)
    decoded, image = [], MediaLoader.image
    monkeypatch.delattr(PixelConverter, "process")
    monkeypatch.setattr(MediaLoader, "image", lambda self, path: decoded.append(path) or image(self, path))
    training_data(config_file, *overrides)
    # Only the first sample is built whole, to see whether it suits the objective.
    assert [path.name for path in decoded] == ["red.png"]
