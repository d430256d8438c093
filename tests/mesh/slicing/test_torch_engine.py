"""The path for gradients and other devices."""

import warnings

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mmdata import DataError, Mesh
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.slicing.compiled_engine import CompiledEngine
from mmdata.mesh.slicing.operations import choose_engine
from mmdata.mesh.slicing.torch_engine import TorchEngine
from tests.mesh.slicing.support import ENGINES, compact, mesh_with_fields, slice_cells, slice_points

each_algorithm = pytest.mark.parametrize("algorithm", ["torch-table", "torch-search"])
each_selection = pytest.mark.parametrize(
    ("selection", "waits"),
    [(torch.arange(40).flip(0) - 3, 1), ([3, 1, 2], 1), (slice(5, 45), 1), (torch.arange(50) % 5 > 0, 2)],
    ids=["tensor", "list", "slice", "mask"],
)


class HostWaits(TorchDispatchMode):
    """Counts the operations whose value or shape the host could only learn by waiting for a device."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.index.Tensor:
            self.count += any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            self.count += bool(
                {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {*function.tags}
            )
        return function(*args, **(kwargs or {}))


@pytest.fixture
def mesh():
    return mesh_with_fields(50, np.random.default_rng(0).integers(50, size=(50, 3)))


@pytest.fixture
def no_unseen_reads(monkeypatch):
    # These read a tensor without passing through the dispatcher.
    for name in ("tolist", "numpy"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_: pytest.fail("a tensor was read on the host"))


@each_algorithm
@each_selection
@pytest.mark.usefixtures("no_unseen_reads")
def test_slicing_waits_once_and_once_more_for_a_mask(mesh, algorithm, selection, waits):
    mesh.point_data.update({f"extra {number}": torch.zeros(50) for number in range(10)})
    for operation in (slice_points, slice_cells):
        with HostWaits() as seen:
            operation(mesh, selection, ENGINES[algorithm])
        assert seen.count == waits


@each_algorithm
@pytest.mark.usefixtures("no_unseen_reads")
def test_compact_waits_once(mesh, algorithm):
    with HostWaits() as seen:
        compact(mesh, ENGINES[algorithm])
    assert seen.count == 1


def test_a_slice_of_a_cloud_never_waits():
    cloud = Mesh(torch.zeros(9, 3))
    with HostWaits() as seen:
        slice_points(cloud, slice(2, 5), TorchEngine())
    assert seen.count == 0


def test_only_cpu_meshes_without_gradients_take_the_compiled_path(mesh):
    assert isinstance(choose_engine(tensors_of(mesh)), CompiledEngine)
    assert isinstance(choose_engine(tensors_of(mesh.to("meta"))), TorchEngine)
    mesh.point_data["flow", "speed"].requires_grad_()
    assert isinstance(choose_engine(tensors_of(mesh)), TorchEngine)


def test_gradients_reach_the_kept_rows():
    points, load = torch.zeros(4, 1, requires_grad=True), torch.zeros(2, requires_grad=True)
    result = Mesh(points, [[0, 1], [2, 3]], cell_data={"load": load}).slice_points([3, 2, 2]).compact()
    (result.points.sum() + result.cell_data["load"].sum()).backward()
    assert points.grad.flatten().tolist() == [0, 0, 1, 1]
    assert load.grad.tolist() == [0, 1]


@pytest.mark.gpu
@each_algorithm
@each_selection
def test_cuda_gives_the_same_mesh_with_the_same_waits(mesh, algorithm, selection, waits):
    on_device = mesh.to("cuda")
    indices = selection.cuda() if isinstance(selection, torch.Tensor) else selection
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = slice_points(on_device, indices, ENGINES[algorithm])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == waits
    assert result.to("cpu") == mesh.slice_points(selection)
    assert compact(result, ENGINES[algorithm]).to("cpu") == mesh.slice_points(selection).compact()


@pytest.mark.gpu
def test_cuda_reports_indices_out_of_range_without_a_device_assert(mesh):
    with pytest.raises(DataError, match="index 50 is out of range"):
        mesh.to("cuda").slice_points([50])
    with pytest.raises(DataError, match="a cell refers to point 3"):
        Mesh(torch.zeros(3, 3), [[0, 1, 3]]).to("cuda").compact()
