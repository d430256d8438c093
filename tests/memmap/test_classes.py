import json
import subprocess
import sys

import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorClass, TensorDict, lazy_stack, tensorclass

from mmdata import DataError, Mesh, StoreError, load_memmap, save_memmap
from tests.memmap.trees import Particles, Scene, assert_comes_back, particles, round_trip, triangle


def rewrite(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


def test_empty_tensors_are_restored_before_a_class_validates_them(tmp_path):
    loaded = assert_comes_back(particles(), tmp_path)
    assert (loaded.pairs.shape, loaded.charge, loaded.label) == ((0, 2), None, "ions")


def test_tensorclasses_nest_with_values_and_meshes(tmp_path):
    scene = Scene(particles=particles(), settings=NonTensorData({"steps": [1, 2]}), surface=triangle())
    loaded = assert_comes_back(TensorDict({"scene": scene}), tmp_path)["scene"]
    assert (type(loaded.particles), type(loaded.surface), loaded.settings) == (
        Particles,
        Mesh,
        {"steps": [1, 2]},
    )


def test_a_lazy_stack_of_tensorclasses_comes_back(tmp_path):
    assert_comes_back(lazy_stack([particles(), particles()]), tmp_path)


def test_a_field_held_beside_the_tensordict_comes_back(tmp_path):
    tree = Particles.from_tensordict(
        particles().to_tensordict().select("positions", "pairs"), {"label": "gas"}
    )
    assert round_trip(tree, tmp_path).label == "gas"


def test_fields_may_shadow_the_attributes_of_a_tensordict(tmp_path):
    class Shadowed(TensorClass["shadow"]):
        shape: torch.Tensor
        batch_size: torch.Tensor

    assert_comes_back(TensorDict({"x": Shadowed(shape=torch.ones(1), batch_size=torch.ones(2))}), tmp_path)


def test_a_frozen_class_comes_back_locked(tmp_path):
    @tensorclass(frozen=True)
    class Frozen:
        x: torch.Tensor

    assert round_trip(Frozen(torch.ones(1)), tmp_path).is_locked


def test_a_class_that_is_defined_again_loads_as_its_last_definition(tmp_path):
    for _ in range(5):

        @tensorclass
        class Local:
            x: torch.Tensor

        assert type(round_trip(Local(torch.ones(1)), tmp_path)) is Local


def test_a_class_that_refuses_its_data_names_the_folder(tmp_path):
    tree = particles()
    tree.pairs = torch.ones(2)
    save_memmap(tree, tmp_path)
    with pytest.raises(StoreError, match="does not hold a valid Particles: pairs must be int32") as caught:
        load_memmap(tmp_path)
    assert caught.value.file == str(tmp_path)


def test_a_module_is_not_imported_because_a_file_names_it(tmp_path, monkeypatch):
    (tmp_path / "unimported.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    save_memmap(particles(), tmp_path / "tree")
    rewrite(tmp_path / "tree/meta.json", _type="<class 'unimported.Particles'>")
    with pytest.raises(StoreError, match=r"tensorclass unimported\.Particles: import the module"):
        load_memmap(tmp_path / "tree")
    assert "unimported" not in sys.modules


def test_a_mesh_without_points_comes_back(tmp_path):
    assert_comes_back(Mesh(torch.empty(0, 3), point_data={"wind": torch.empty(0, 3)}), tmp_path)


def test_a_mesh_is_tagged_with_its_public_name(tmp_path):
    save_memmap(triangle(), tmp_path)
    assert json.loads((tmp_path / "meta.json").read_text())["_mmdata"] == {"class": "mmdata.Mesh"}


def test_meshes_come_back_from_a_batch(tmp_path):
    tree = TensorDict({"shared": triangle(), "each": NonTensorStack(triangle(2.0), None)}, [2])
    assert assert_comes_back(tree, tmp_path)[0]["each"].points[2].tolist() == [0.0, 2.0, 0.0]


def test_a_subclass_that_could_not_be_loaded_is_not_saved(tmp_path):
    class Painted(Mesh):
        pass

    with pytest.raises(DataError, match="the key 'x': Painted is not one of mmdata's own classes"):
        save_memmap(TensorDict({"x": Painted(torch.ones(1, 3))}), tmp_path)


@pytest.mark.parametrize("tag", ["mmdata.DataError", "mmdata.save_memmap", "mmdata.Later", "other.Mesh"])
def test_a_tag_must_name_one_of_our_saveable_classes(tmp_path, tag):
    save_memmap(triangle(), tmp_path)
    rewrite(tmp_path / "meta.json", _mmdata={"class": tag})
    with pytest.raises(StoreError, match=f"holds a '{tag}', which is not a class"):
        load_memmap(tmp_path)


def test_a_tree_that_is_not_a_valid_mesh_names_the_folder(tmp_path):
    save_memmap(triangle()._to_tree().set("cells", torch.ones(1, 3)), tmp_path)
    rewrite(tmp_path / "meta.json", _mmdata={"class": "mmdata.Mesh"})
    with pytest.raises(StoreError, match="does not hold a valid Mesh") as caught:
        load_memmap(tmp_path)
    assert caught.value.file == str(tmp_path)


FRESH_PROCESS = """
import mmdata
mesh = mmdata.load_memmap("mesh")
print(type(mesh).__name__, mesh.cells.tolist())
try:
    mmdata.load_memmap("particles")
except mmdata.StoreError as error:
    print(error.reason.partition(":")[0])
"""


@pytest.mark.slow
def test_a_fresh_process_loads_a_mesh_and_names_a_class_that_it_lacks(tmp_path):
    save_memmap(triangle(), tmp_path / "mesh")
    save_memmap(particles(), tmp_path / "particles")
    done = subprocess.run([sys.executable, "-c", FRESH_PROCESS], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "Mesh [[0, 1, 2]]",
        "holds the tensorclass tests.memmap.trees.Particles",
    ]
