"""A domain with cached structures, as first written. The folder beside this file is never rewritten."""

from pathlib import Path

from mmdata import DomainMesh, Mesh
from tests.samples import strip


def domain_1():
    return DomainMesh(strip(40), {"wall": Mesh([])}, {"case": "wing"})


def test_domain_of_format_1():
    stored = DomainMesh.load(Path(__file__).parent / "domain-1")
    assert stored == domain_1()
    assert list(stored.interior._to_tree()["cache"].keys()) == ["cell_to_cells", "bvh"]
    assert stored.interior.cell_to_cells() == strip(40).cell_to_cells()
    assert stored.interior.crop([3, 0, 0], [18, 1, 0]) == strip(40).slice_points(slice(6, 38))
