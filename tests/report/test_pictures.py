"""The pictures of meshes on the page."""

import base64
import html
import io
import re

import numpy as np
import pytest
from PIL import Image

from mmdata import DomainMesh, Mesh
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.rendering.overview import choose_views
from mmdata.mesh.rendering.paint import RAMP
from tests.report.support import pair
from tests.samples import write_jsonl
from tests.shapes import grid

GRADED = [-50, -2, -1, -0.5, 0, 0.5, 1, 2, 90]
TILE = 192


def wall(low, high, **fields):
    return Mesh([[low, low, low], [high, low, high], [high, high, high]], [[0, 1, 2]], **fields)


@pytest.fixture
def page(inspect, write_config, tmp_path):
    """Inspect one mesh, and return the page's text and the caption and pixels of each sheet."""

    def run(mesh, fields, *steps):
        mesh.save(tmp_path / "case.mesh")
        rows = write_jsonl(tmp_path / "rows.jsonl", [pair("What?", mesh="case.mesh")])
        transform = {"_component_": "mmdata.transforms.Compose", "transforms": list(steps)}
        dataset = {"_component_": "mmdata.multimodal_instruct_dataset", "mesh_transform": transform}
        config = write_config(rows, dataset, mesh_encoder={"fields": fields})
        outcome = inspect(config, "--no-tokenizer", "--json", "--html", "page.html")
        assert outcome.status == 0, outcome.json["problems"]
        assert [list(each) for each in outcome.json["splits"][0]["examples"][0]["media"]] == [
            ["name", "size"]
        ] * 2
        text, sheets = (tmp_path / "page.html").read_text(), []
        for figure in re.findall(r'<figure class="sheet">(.*?)</figure>', text, re.DOTALL):
            data = re.search(r'base64,([^"]*)', figure)
            pixels = data and np.array(Image.open(io.BytesIO(base64.b64decode(data[1])))).astype(float)
            sheets.append((html.unescape(re.sub("<[^>]*>", "", figure)).strip(), pixels))
        return text, sheets

    return run


@pytest.mark.parametrize(
    ("mesh", "labels"),
    [
        (Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]]), [""]),
        (Mesh([[x, y] for x in GRADED for y in GRADED]), ["", "close-up"]),
        (
            grid(xs=[0, 0.1]),
            ["z up", "y up", "along x", "cut at x = 0.05", "cut at y = 0.5", "cut at z = 0.5"],
        ),
        (
            DomainMesh(grid(GRADED, GRADED, GRADED), {"body": wall(-1, 1), "far": wall(-50, 90)}),
            ["z up", "y up", "inner boundaries", "cut at y = 0", "close-up at y = 0", "close-up at z = 0"],
        ),
    ],
)
def test_the_views_suit_the_mesh(mesh, labels):
    views = choose_views([tensors_of(part) for part in parts_of(mesh)], with_cuts=True)
    assert [view.label for view in views] == labels
    assert all(view.surfaces for view in views)


def test_a_field_inside_a_volume_is_shown_before_and_after_the_transform_and_its_name_stays_text(page):
    name, mesh = '<script>"圧力"</script>', grid(*[np.linspace(-1, 1, 9)] * 3)
    is_core = mesh.points.abs().amax(1, keepdim=True) < 0.3
    mesh = Mesh(mesh.points, mesh.cells, {name: is_core * mesh.points.new_tensor([3, 0, -4])})
    text, sheets = page(mesh, [name], {"_component_": "mmdata.transforms.Normalize"})
    size, field = "729 points, 3,072 cells", f"{name} 0 to 5, by magnitude"
    assert [caption for caption, _ in sheets] == [f"case.mesh {size}", field, f"transformed {size}", field]
    assert "<script>" not in text
    assert len(text) < 200_000
    for _, pixels in sheets[1::2]:
        assert pixels.shape == (2 * TILE, 3 * TILE, 3)
        for row, color in {TILE // 2: RAMP[0], TILE + TILE // 2: RAMP[-1]}.items():
            assert pixels[row, 2 * TILE + TILE // 2] == pytest.approx(0.95 * np.array(color), abs=8)


def test_the_page_names_the_fields_that_it_does_not_draw(page):
    mesh = Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]], cell_data={name: [2.0] for name in "abcde"})
    _, sheets = page(mesh, list("abcde"), {"_component_": "mmdata.transforms.SamplePoints", "n": 9})
    drawn = [(f"{name} 2 to 2", True) for name in "abcd"]
    for shown in (sheets[1:6], sheets[7:]):
        assert [(caption, pixels is not None) for caption, pixels in shown] == [
            *drawn,
            ("e not drawn", False),
        ]


def test_parts_without_the_field_are_counted(page):
    domain = DomainMesh(grid(), {"wall": wall(0.4, 0.6, cell_data={"shear": [3.0]})})
    _, sheets = page(domain, ["shear"], {"_component_": "tests.report.support.walls_only"})
    assert sheets[1][0] == "shear 3 to 3, grey in 1 part without it"
    red, green, blue = sheets[1][1][TILE // 2, TILE // 2]
    assert red < green < blue < red + 30
