import base64
import io
import re
from xml.etree import ElementTree

import datasets
import pytest
import torch
from PIL import Image

from mmdata import ConcatDataset, DomainMesh, Mesh, Message, MixedDataset, instruct_dataset, prepare
from mmdata.transforms import RenderViews
from tests.samples import bytes_transform, write_jsonl

POINTS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
ROW = {"input": "q", "output": "a"}
# Clears a terminal, and turns the text around.
HOSTILE = "\x1b[2J\x9b\u202e<b>"


def picture_in(mesh):
    source = re.search(r'src="data:image/png;base64,([^"]*)"', mesh._repr_html_())
    return source and Image.open(io.BytesIO(base64.b64decode(source[1])))


@pytest.mark.parametrize(
    ("mesh", "expected"),
    [
        (Mesh([]), "Mesh(0 points)"),
        (Mesh([[1, 2]]), "Mesh(1 point in 2D)"),
        (Mesh(POINTS, [[0], [1]]), "Mesh(4 points in 3D, 2 vertices)"),
        (Mesh(POINTS, [[0, 1, 2, 3]] * 1000), "Mesh(4 points in 3D, 1,000 tetrahedra)"),
        (
            Mesh(POINTS, point_data={"flow": {"U": torch.zeros(4, 3)}, "name": list("abcd")}),
            "Mesh(4 points in 3D, point_data={'flow.U': float32[3], 'name': object})",
        ),
        (
            Mesh([], global_data={"times": torch.nested.nested_tensor([[1], [2, 3]], layout=torch.jagged)}),
            "Mesh(0 points, global_data={'times': int64[nested]})",
        ),
    ],
)
def test_mesh_gives_its_sizes_and_fields(mesh, expected):
    assert repr(mesh) == expected


def test_huge_mesh_is_not_read():
    # Reading a value on the meta device is an error.
    mesh = Mesh(torch.empty(10**10, 3, device="meta"), torch.empty(5, 3, dtype=torch.int64, device="meta"))
    assert repr(mesh) == "Mesh(10,000,000,000 points in 3D, 5 triangles, device='meta')"
    assert "<mesh: 10,000,000,000 points>" in repr(Message("user", [{"type": "mesh", "content": mesh}]))
    for shown in (mesh, DomainMesh(Mesh([]).to("meta"), {"wall": mesh})):
        assert "Not drawn: it has over 1,000,000 points and cells" in shown._repr_html_()


def test_notebook_shows_the_picture_that_render_views_draws():
    solid = Mesh(POINTS, [[0, 1, 2, 3]])
    for mesh in (solid, DomainMesh(solid, {"none": Mesh([])})):
        assert picture_in(mesh).tobytes() == RenderViews(views=1)(mesh)[0].tobytes()
    flat = Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]])
    assert picture_in(flat).tobytes() == RenderViews(views=[[0, 0]])(flat)[0].tobytes()


@pytest.mark.parametrize(
    ("mesh", "reason"),
    [
        (Mesh([[0, 0, 0, 0]]), "at most 3 dimensions"),
        (Mesh(POINTS, [[0, 1, 9]]), "9"),
        (Mesh([[0, 0, torch.nan]]), "NaN"),
        (Mesh(POINTS).to("meta"), "meta device"),
    ],
)
def test_notebook_says_why_a_mesh_is_not_drawn(mesh, reason):
    why, line = ElementTree.fromstring(mesh._repr_html_())
    assert reason in why.text
    assert line.text == repr(mesh)


def test_users_text_is_cut_and_stays_text():
    names = [f"{HOSTILE * 1000}{number}" for number in range(100)]
    mesh = Mesh(POINTS, point_data={name: torch.zeros(4) for name in names})
    domain = DomainMesh(Mesh(POINTS), dict.fromkeys(names, Mesh([])))
    message = Message("user", [{"type": "text", "content": name} for name in names])
    for value in (mesh, domain, message):
        assert repr(value).isprintable()
        assert (repr(value).count("'...'"), repr(value).count(", ...")) == (8, 1)
    assert "<b>" not in mesh._repr_html_() + domain._repr_html_()


def test_message_shows_only_the_unusual_flags():
    call = Message("assistant", "a" * 200 + "b", ipython=True, eot=False)
    text = f"'{'a' * 100}'...'{'a' * 99}b'"
    assert repr(call) == f"Message(role='assistant', content=[{text}], masked=False, ipython=True, eot=False)"


@pytest.mark.filterwarnings("ignore:skipped 1 of 3 rows")
def test_datasets_give_their_lengths_and_sources(tmp_path):
    def build(source, **options):
        return instruct_dataset(bytes_transform, source=source, **options)

    write_jsonl(tmp_path / "a\x1b.jsonl", [ROW, {"input": "q"}])
    write_jsonl(tmp_path / "b.jsonl", [ROW])
    one, stored = build([ROW]), prepare([{"tokens": [1]}] * 2, tmp_path / "store")
    stream = datasets.Dataset.from_list([ROW]).to_iterable_dataset()
    expected = {
        "SFTDataset(1 sample)": one,
        r"SFTDataset(2 samples from 'a\x1b.jsonl' and 1 other file, 1 skipped)": build(
            tmp_path / "*.jsonl", on_error="skip"
        ),
        "StreamingDataset(1 row from 'b.jsonl')": build(tmp_path / "b.jsonl", streaming=True),
        "StreamingDataset(uncounted rows)": build(stream, streaming=True),
        "ConcatDataset(3 samples: 1 of SFTDataset, 2 of PreparedDataset)": ConcatDataset([one, stored]),
        "ConcatDataset(0 samples)": ConcatDataset([]),
        f"MixedDataset(99 samples: {'1 from 1, ' * 8}...)": MixedDataset([one] * 99, [1] * 99),
        f"PreparedDataset('{tmp_path}/store', 2 samples)": stored,
    }
    assert list(map(repr, expected.values())) == list(expected)
