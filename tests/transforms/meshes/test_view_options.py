"""Edges, axes, colour bars, cuts and textures in RenderViews."""

import numpy as np
import pytest

from mmdata import DataError, DomainMesh, Mesh
from mmdata.mesh.rendering.marks import distinct_labels
from mmdata.mesh.rendering.paint import PLAIN, RAMP
from mmdata.transforms import RenderViews
from mmdata.transforms.meshes.as_config import arguments_of
from tests.shapes import grid, textured_sign

# The brightness of a face that looks at the camera.
HEAD_ON = 0.89


def picture(mesh, view=(0, 0), **options):
    return np.array(RenderViews([view], size=128, **options)(mesh)[0]).astype(int)


def lit(color):
    return [int(channel * HEAD_ON + 0.5) for channel in color]


def test_edges_show_a_pocket_that_is_seen_head_on():
    block = grid(range(4), range(4), [0, 0.9, 1])
    is_pocket = (
        (block.points[block.cells].mean(1) - block.points.new_tensor([1.5, 1.5, 1.4])).abs() < 0.5
    ).all(1)
    plate = block.slice_cells(~is_pocket)
    assert (picture(plate)[64, 30:98] == lit(PLAIN)).all()
    row = picture(plate, edges=True)[64, :, 0]
    # The pocket is 2.2% of the picture deep, and a depth of 3% would take 28% of the light.
    face, floor = lit(PLAIN)[0], 125
    assert (row[30:48] == face).all()
    assert (row[52:76] == floor).all()
    assert max(row[48:52].min(), row[76:80].min()) < 0.8 * floor
    assert (row[:20] == 255).all()


def test_edges_leave_the_points_of_a_cloud_their_colour():
    cloud = Mesh(np.random.default_rng(0).normal(size=(200, 3)))
    assert (picture(cloud, edges=True) >= 0.72 * picture(cloud) - 1).all()


@pytest.mark.parametrize(("up", "view", "right", "above"), [("y", (0, 0), 0, 1), ("z", (90, 0), 1, 2)])
def test_the_axes_are_red_green_and_blue_and_turn_with_the_camera(up, view, right, above):
    image = picture(Mesh([]), view, up=up, axes=True)
    rows, columns = (np.nonzero(image[..., axis] - np.median(image, 2) > 60) for axis in (above, right))
    assert rows[0].mean() < columns[0].mean() - 5
    assert rows[1].mean() < columns[1].mean() - 5
    assert not (image[..., 3 - right - above] - np.median(image, 2) > 60).any()
    assert (image[:96] == 255).all()


def test_the_colour_bar_runs_along_the_ramp_and_its_labels_follow_the_range():
    first, second = (picture(grid(), field="p", colorbar=True, value_range=[-9, top]) for top in (9, 20))
    for column, color in {62: RAMP[0], 93: RAMP[2], 124: RAMP[-1]}.items():
        assert first[125, column] == pytest.approx(color, abs=12)
    assert (first[:112] == picture(grid(), field="p", value_range=[-9, 9])[:112]).all()
    assert (first[112:, :90] == second[112:, :90]).all()
    assert (first[112:, 100:] != second[112:, 100:]).any()


def test_labels_have_the_digits_that_the_range_needs():
    assert distinct_labels(-0.123456, 1234.56) == ("-0.123", "1230")
    assert distinct_labels(101325.02, 101325.5) == ("101325.02", "101325.5")


@pytest.mark.parametrize("is_cloud", [False, True])
def test_a_cut_shows_a_peak_that_the_outside_hides(is_cloud):
    mesh = grid(*[np.linspace(-1, 1, 9)] * 3)
    mesh = Mesh(
        mesh.points, None if is_cloud else mesh.cells, {"p": (mesh.points.abs().amax(1) < 0.3).double()}
    )
    outside, inside = (picture(mesh, field="p", value_range=[0, 1], cut=cut)[64, 64] for cut in (None, "z"))
    assert outside / outside.max() == pytest.approx(np.divide(RAMP[0], max(RAMP[0])), abs=0.02)
    assert inside / inside.max() == pytest.approx(np.divide(RAMP[-1], max(RAMP[-1])), abs=0.02)


def test_a_cut_that_shows_nothing_is_refused():
    with pytest.raises(DataError):
        picture(DomainMesh(grid(), {"far": grid(zs=[5, 6, 7])}), cut="z")


@pytest.mark.parametrize("options", [{"edges": "yes"}, {"axes": 1}, {"colorbar": True}, {"cut": [0, 0, 1]}])
def test_bad_options_are_refused(options):
    with pytest.raises(DataError):
        RenderViews(**options)


def test_the_default_options_are_recorded_as_earlier_runs_recorded_them():
    assert list(arguments_of(RenderViews())) == ["views", "size", "field", "value_range", "up", "background"]
    step = RenderViews(field="p", edges=True, axes=True, colorbar=True, cut="x")
    assert RenderViews(**arguments_of(step)) == step


def test_each_pixel_has_the_textures_colour(tmp_path):
    sign = textured_sign(tmp_path)
    image = picture(sign)
    assert [image[at].tolist() for at in [(64, 64), (64, 28), (48, 48), (80, 48)]] == [
        lit(color) for color in [(255, 0, 0), (255, 255, 255), (0, 0, 255), (255, 0, 0)]
    ]
    cover = Mesh([[0, 0, 0.1], [1, 0, 0.1], [1, 1, 0.1]], [[0, 1, 2]])
    for domain in (DomainMesh(sign, {"cover": cover}), DomainMesh(cover, {"sign": sign})):
        assert picture(domain)[[72, 60], [72, 60]].tolist() == [lit(PLAIN), lit((255, 0, 0))]
