"""Transforms that replace a mesh with what a stock model can take."""

import itertools
import math

import numpy as np
import pytest
import torch
from PIL import Image

import mmdata
from mmdata import DataError, DomainMesh, Mesh, Message
from mmdata.datasets.stages import MeshStage
from mmdata.mesh.rendering.paint import NAN_COLOR, RAMP
from mmdata.transforms import Compose, MeshToText, Normalize, RandomRotate, RenderViews
from tests.samples import BLUE, COLUMN_MAP, RED, strip

FRONT, BACK = [0, 0], [180, 0]
TETRAHEDRON = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


def square(z=0, **data):
    return Mesh([[0, 0, z], [1, 0, z], [1, 1, z], [0, 1, z]], [[0, 1, 2], [0, 2, 3]], **data)


def painted(color, z=0):
    return square(z, point_data={"colors": np.array([color] * 4, np.uint8)})


def cube():
    """Six tetrahedra around the diagonal."""
    cells = [[0, first, first + second, 7] for first, second, _ in itertools.permutations([1, 2, 4])]
    return Mesh(list(itertools.product([0, 1], repeat=3)), cells)


def picture(mesh, view=FRONT, **options):
    return np.array(RenderViews([view], size=64, **options)(mesh)[0]).astype(float)


def assert_hue(pixel, color):
    assert pixel / pixel.max() == pytest.approx(np.divide(color, max(color)), abs=0.08)


def test_views_are_different_rgb_pictures_on_the_background():
    images = RenderViews(3, size=40, background=[1, 2, 3])(Mesh(TETRAHEDRON, [[0, 1, 2, 3]]))
    assert [(each.mode, each.size, each.getpixel((0, 0))) for each in images] == [
        ("RGB", (40, 40), (1, 2, 3))
    ] * 3
    assert len({image.tobytes() for image in images}) == 3
    assert (picture(Mesh([])) == 255).all()


def test_a_square_covers_its_pixels_without_a_crack_at_any_offset_or_scale():
    covered = (picture(square()) != 255).any(2)
    expected = np.zeros((64, 64), bool)
    expected[10:54, 10:54] = True
    assert (covered == expected).all()
    assert len(np.unique(picture(square())[11:53, 11:53].reshape(-1, 3), axis=0)) == 1
    far = square().replace(points=square().points.double() / 1024 + 1e9)
    flat = Mesh([[0, 0], [1, 0], [1, 1], [0, 1], [9, 9]], square().cells)
    assert (picture(far) == picture(square())).all()
    assert (picture(flat) == picture(square())).all()


@pytest.mark.parametrize(("up", "order"), [("y", [0, 1, 2]), ("z", [0, 2, 1]), ("x", [1, 2, 0])])
def test_pictures_are_upright_and_not_mirrored(up, order):
    mesh = square(cell_data={"colors": [RED, BLUE]})
    mesh = mesh.replace(points=mesh.points[:, order])
    assert_hue(picture(mesh, up=up)[32, 48], RED)
    assert_hue(picture(mesh, up=up)[16, 32], BLUE)
    assert_hue(picture(mesh, BACK, up=up)[32, 16], RED)


def test_the_nearest_surface_hides_the_others_and_a_boundary_wins_a_tie():
    domain = DomainMesh(painted(RED, z=0.2), {"back": painted(BLUE), "lid": Mesh([])})
    assert_hue(picture(domain)[32, 32], RED)
    assert_hue(picture(domain, BACK)[32, 32], BLUE)
    assert_hue(picture(domain, [0, 40])[14, 32], BLUE)
    assert_hue(picture(domain, [40, 0])[32, 49], BLUE)
    assert_hue(picture(DomainMesh(painted(RED), {"wall": painted(BLUE)}), [30, 20])[32, 32], BLUE)


def test_the_three_faces_of_a_volume_in_view_are_shaded_differently():
    greens, counts = np.unique(picture(cube(), [35, 25])[..., 1], return_counts=True)
    *faces, background = greens[counts > 100]
    assert (len(faces), background) == (3, 255)
    assert np.diff(faces).min() > 10


def test_point_colours_blend_as_bytes_or_as_floats():
    colors = np.array([RED, BLUE, BLUE, RED], np.uint8)
    image = picture(square(point_data={"colors": colors}))
    assert_hue(image[32, 11], RED)
    assert_hue(image[32, 32], (255, 0, 255))
    assert (picture(square(point_data={"colors": colors / 255})) == image).all()


def test_a_field_runs_along_the_ramp():
    mesh = square(point_data={"flow": {"u": [[3.0, 4], [0, -9], [9, 0], [-5, 0]]}})
    row = picture(mesh, field="flow.u")[32]
    for column, color in {11: RAMP[0], 32: RAMP[2], 52: RAMP[-1]}.items():
        assert_hue(row[column], color)
    assert_hue(picture(mesh, field="flow.u", value_range=[-10, 0])[32, 11], RAMP[-1])


def test_nans_stand_out_and_a_domain_has_one_scale():
    domain = DomainMesh(square(1, cell_data={"p": [1, math.nan]}), {"b": square(cell_data={"p": [0, 2]})})
    assert_hue(picture(domain, field="p")[32, 44], RAMP[2])
    assert_hue(picture(domain, field="p")[20, 32], NAN_COLOR)


def test_clouds_and_segments_are_drawn():
    ends = Mesh([[-1, 0, 0], [1, 0, 0]], point_data={"colors": [RED, BLUE]})
    dots, line = (
        picture(ends, background=[0, 0, 0]),
        picture(ends.replace(cells=[[0, 1]]), background=[0, 0, 0]),
    )
    assert_hue(dots[32, 2], RED)
    assert_hue(dots[32, 61], BLUE)
    assert not dots[:, 4:60].any()
    assert line[32, 2:62].any(1).all()
    assert not line[:30].any()


@pytest.mark.parametrize(
    ("mesh", "text"),
    [
        (square(), "v 0 0 2\nv 4 0 2\nv 4 4 2\nv 0 4 2\nf 1 2 3\nf 1 3 4\n"),
        (Mesh([[9, 9], [0, 0], [2, 1]], [[2, 1]]), "v 0 1 2\nv 4 3 2\nl 2 1\n"),
        (Mesh([[7, 7, 7]]), "v 2 2 2\n"),
        (Mesh([]), ""),
        (
            Mesh(TETRAHEDRON, [[0, 1, 2, 3]]),
            "v 0 0 0\nv 4 0 0\nv 0 4 0\nv 0 0 4\nf 2 3 4\nf 1 4 3\nf 1 2 4\nf 1 3 2\n",
        ),
    ],
)
def test_text_is_obj_on_a_grid_and_survives_the_way_back(mesh, text):
    transform = MeshToText(bins=5)
    assert transform(mesh) == text
    assert transform(transform.inverse(text)) == text


def test_the_inverse_is_within_the_grid_step_and_other_readers_agree(tmp_path):
    rng = np.random.default_rng(0)
    mesh = Mesh(rng.uniform(3, [9, 5, 4], (60, 3)).astype(np.float32), rng.permutation(60).reshape(20, 3))
    free, bounded = MeshToText(256), MeshToText(101, bounds=[0, 10])
    torch.testing.assert_close(free.inverse(free(mesh)).points, Normalize()(mesh).points, atol=0.01, rtol=0)
    torch.testing.assert_close(bounded.inverse(bounded(mesh)).points, mesh.points, atol=0.0501, rtol=0)
    (tmp_path / "mesh.obj").write_text(free(mesh))
    assert free.inverse(free(mesh)) == Normalize()(mmdata.read_mesh(tmp_path / "mesh.obj"))
    assert torch.equal(free.inverse(free(mesh)).cells, mesh.cells)


def test_a_domain_comes_back_from_text_with_its_boundaries():
    edge = Mesh([[0, 0, 3], [1, 2, 3]], [[1, 0]])
    domain = DomainMesh(square(), {"lid": Mesh([]), "in let\n#1": edge, "interior": square(2)})
    transform = MeshToText(5, bounds=[0, 4])
    assert transform.inverse(transform(domain)) == domain


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("Here is the mesh", "must start with"),
        ("v 1 2", "needs 3 whole numbers"),
        ("v 1 -2 3", "needs 3 whole numbers"),
        ("v 1 2 64", "run from 0 to 63"),
        ("l 1 3", "no earlier line"),
        ("l 0 1", "no earlier line"),
        ("f 1 2 2", "another kind of cell"),
        ("o wall", "belong to no object"),
    ],
)
def test_a_bad_line_of_text_is_named(line, reason):
    with pytest.raises(DataError, match=f"line 5 of the mesh text, {line!r}: .*{reason}"):
        MeshToText().inverse(f"v 0 0 0 # start\n\nv 1 1 1\nl 1 2\n{line}")


def test_a_mesh_part_is_replaced_in_place_and_the_original_is_untouched():
    parts = [{"type": "text", "content": "See "}, {"type": "mesh", "content": square()}]
    messages = [Message("user", parts * 2, masked=True), Message("assistant", parts[1:], eot=False)]
    assert MeshStage(lambda mesh: "it")({"messages": messages}, (0,))["messages"] == [
        Message("user", [parts[0], {"type": "text", "content": "it"}] * 2, masked=True),
        Message("assistant", "it", eot=False),
    ]
    pictured = MeshStage(RenderViews(2, size=8))({"messages": messages}, (0,))["messages"][0]
    assert [part["type"] for part in pictured.content] == ["text", "image", "image"] * 2
    assert messages[0].content == parts * 2


def one_step(model, dataset, transform):
    batch = mmdata.Collator(transform)([dataset[index] for index in range(len(dataset))])
    assert not [key for key in batch if key.startswith("mesh_")]
    loss = model(**batch).loss
    loss.backward()
    assert loss.isfinite()


def test_a_stock_vision_model_trains_on_views(rows_file, vlm_transform, tiny_vlm):
    from transformers import AutoModelForImageTextToText

    views = RenderViews(2, size=32, field="heat")
    dataset = mmdata.multimodal_instruct_dataset(
        vlm_transform, source=rows_file, column_map=COLUMN_MAP, mesh_transform=Compose([Normalize(), views])
    )
    assert [len(dataset.messages(index)[0].get_media()) for index in range(5)] == [3, 1, 2, 0, 6]
    assert dataset.messages(2)[0].get_media() == views(Normalize()(strip(2)))
    assert dataset[2]["meshes"] == []
    one_step(AutoModelForImageTextToText.from_pretrained(tiny_vlm), dataset, vlm_transform)


def test_a_stock_language_model_trains_on_text(rows_file, lm_transform, tiny_lm):
    from transformers import AutoModelForCausalLM

    dataset = mmdata.multimodal_instruct_dataset(
        lm_transform,
        source=[{"input": "Cells?", "output": "2", "mesh": "short.ply"}],
        mesh_dir=rows_file.parent,
        mesh_transform=MeshToText(),
    )
    assert MeshToText()(strip(2)) + "Cells?" in lm_transform.tokenizer.decode(dataset[0]["tokens"])
    assert dataset[0]["meshes"] == []
    one_step(AutoModelForCausalLM.from_pretrained(tiny_lm), dataset, lm_transform)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (
            lambda: Compose([Compose([MeshToText()]), RandomRotate()])(square()),
            "last, not before RandomRotate",
        ),
        (lambda: Compose([lambda mesh: [Image.new("L", (1, 1)), mesh]])(square()), "a Mesh, not list"),
        (lambda: RenderViews(0), "views to be a positive integer"),
        (lambda: RenderViews([30, 20]), "each of views to be a list of 2 numbers"),
        (lambda: RenderViews(up="w"), "up to be"),
        (lambda: RenderViews(background=[0.5, 0.5, 0.5]), "three integers"),
        (lambda: RenderViews(field="p", value_range=[1, 1]), "value_range to be"),
        (lambda: RenderViews(field="hot")(strip(1)), "no point or cell field 'hot'.*'heat'"),
        (lambda: RenderViews()(Mesh(TETRAHEDRON, [[0, 1, 4]])), "a cell refers to point 4"),
        (lambda: RenderViews()(Mesh([[0, math.nan, 0]])), "NaN or infinite"),
        (lambda: RenderViews()(Mesh([[0, 0, 0, 0]])), "at most 3 dimensions"),
        (lambda: MeshToText(1), "at least 2"),
        (lambda: MeshToText(bounds=[0, 0.5])(square()), "outside the bounds"),
        (lambda: MeshToText()(Mesh([[0, math.inf, 0]])), "NaN or infinite"),
    ],
)
def test_bad_arguments_and_meshes_are_refused(run, message):
    with pytest.raises(DataError, match=message):
        run()


@pytest.mark.parametrize("scale", [1, 257])
def test_16_bit_colors_are_drawn_like_their_8_bit_equals(scale):
    def picture(colors):
        mesh = Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], {"colors": colors})
        return RenderViews([[0, 0]], 16)(mesh)[0]

    colors = np.array([[200, 10, 30]] * 3, np.uint8)
    assert picture(colors.astype(np.uint16) * scale) == picture(colors)
