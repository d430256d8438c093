"""The name "normals" finds VTK's "Normals"."""

import numpy as np
import pytest

from mmdata import DomainMesh, Mesh
from mmdata.transforms import RenderViews, SamplePoints, SelectFields, StandardizeFields

pytestmark = pytest.mark.parametrize("name", ["normals", "point_data.normals"])


def cloud(*names):
    return Mesh([[0.0, 0, 0], [1, 1, 1]], point_data={name: [[0.0, 0, 0], [0, 0, 1]] for name in names})


@pytest.mark.parametrize("missing_ok", [False, True])
def test_each_part_keeps_the_normals_that_it_has(name, missing_ok):
    select = SelectFields([name], missing_ok)
    assert select(cloud("Normals", "U")) == cloud("Normals")
    domain = DomainMesh(cloud("Normals"), {"wall": cloud("normals", "Normals")})
    assert select(domain) == DomainMesh(cloud("Normals"), {"wall": cloud("normals")})


def test_they_weigh_colour_and_are_standardized(name):
    mesh = cloud("Normals")
    assert SamplePoints(2, 0, weights=name)(mesh).points.tolist() == [[1, 1, 1]] * 2
    render = RenderViews(field=name, size=16)
    np.testing.assert_array_equal(render(mesh), render(cloud("normals")))
    halved = StandardizeFields({name: {"mean": 0, "std": 2}}, [name])(mesh)
    assert halved.point_data["Normals"].tolist() == [[0, 0, 0], [0, 0, 0.5]]
