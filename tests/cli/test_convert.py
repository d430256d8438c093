import gzip
import shutil

import pytest

from mmdata import DomainMesh, Mesh, multimodal_instruct_dataset, read_mesh
from tests.archives import member, size_of, stack, triangle, write_archive
from tests.samples import bytes_transform, strip, write_ply

SCATTERED = strip(6).slice_points([3, 7, 0, 5, 1, 6, 2, 4]).slice_cells([4, 0, 5, 2, 1, 3])


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw/deep").mkdir(parents=True)
    write_ply(tmp_path / "raw/a.ply", SCATTERED)
    write_ply(tmp_path / "raw/deep/b é.PLY", strip(1))
    return tmp_path / "raw"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], lambda mesh: mesh),
        (["--reorder"], Mesh.reorder),
        (["--reorder", "--keep-ids"], lambda mesh: mesh.reorder(keep_ids=True)),
    ],
)
def test_a_file_becomes_a_saved_mesh_with_a_bvh(command, raw, tmp_path, capsys, flags, expected):
    assert command("convert", raw / "a.ply", tmp_path / "out", *flags) == 0
    assert Mesh.load(tmp_path / "out") == expected(read_mesh(raw / "a.ply"))
    assert (tmp_path / "out/cache/bvh").is_dir()
    assert capsys.readouterr().out == f"Wrote 1 mesh to {tmp_path / 'out'}\n"


def test_rows_name_a_converted_folder_as_they_named_the_files(command, raw, tmp_path, capsys):
    (raw / "a.obj").write_text("v 0 0 0\n")
    (raw / "notes.txt").write_text("")
    (raw / "._a.ply").write_text("")
    (raw / "deep/loop").symlink_to(raw)
    DomainMesh(SCATTERED, {"wall": Mesh([])}).save(raw / "case")
    assert command("convert", raw, tmp_path / "out", "--reorder") == 0
    assert capsys.readouterr().out.splitlines() == [
        f"Wrote 4 meshes to {tmp_path / 'out'}",
        "Passed over 2 as hidden or not a mesh: ._a.ply, notes.txt",
    ]
    files = ["a.ply", "a.obj", "deep/b é.PLY"]
    rows = [{"input": "Q", "output": "A", "mesh": [*files, "case"]}]
    (sample,) = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_dir=tmp_path / "out")
    domain = DomainMesh(SCATTERED.reorder(), {"wall": Mesh([])})
    assert sample["meshes"] == [*(read_mesh(raw / name).reorder() for name in files), domain]


def test_a_saved_mesh_is_reordered_in_place(command, tmp_path):
    SCATTERED.save(tmp_path / "mesh")
    assert command("convert", tmp_path / "mesh", tmp_path / "mesh", "--reorder") == 0
    assert Mesh.load(tmp_path / "mesh") == SCATTERED.reorder() != SCATTERED


def test_output_inside_the_input_is_not_converted_again(command, raw, capsys):
    assert command("convert", raw, raw / "out") == command("convert", raw, raw / "out") == 0
    assert capsys.readouterr().out == f"Wrote 2 meshes to {raw / 'out'}\n" * 2


def test_a_bad_file_is_named_and_leaves_no_folder(command, raw, tmp_path, capsys):
    (raw / "bad.ply").write_text("ply\n")
    assert command("convert", raw, tmp_path / "out") == 1
    assert capsys.readouterr().err.startswith(f"Error: file '{raw / 'bad.ply'}'")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.ply"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.ply", "out"], "no such file"),
        (["empty", "out"], "holds no mesh files"),
        (["a.ply", "out", "--keep-ids"], "--keep-ids needs --reorder"),
        (["a.ply", "a.ply"], "exists and is not a folder"),
        (["a.ply", "deep"], "not written here by mmdata"),
        ([".", "."], "Give another folder"),
        (["deep", "a.ply"], "Give another folder"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(command, raw, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(raw)
    (raw / "empty").mkdir()
    before = sorted(raw.rglob("*"))
    assert command("convert", *arguments) == 1
    assert message in capsys.readouterr().err
    assert sorted(raw.rglob("*")) == before


TOLD_BY_CONTENT = {"b.msh": b'(0 "Fluent")', "b.tec": b"#!TDV112", "b.xyz": b"2 2\n" + b"0.5 " * 8}


@pytest.mark.parametrize("name", ["b.fbx", "b.usdz", "b.SLDPRT", "b.blend.gz", *TOLD_BY_CONTENT])
def test_a_mesh_that_cannot_be_read_fails_the_command_after_the_rest(command, raw, tmp_path, capsys, name):
    (raw / name).write_bytes(TOLD_BY_CONTENT.get(name, b"\0" * 99))
    (raw / "forces.dat").write_text("# time drag\n0.1 2.5\n")
    assert command("convert", raw, tmp_path / "out") == 1
    said = capsys.readouterr()
    assert said.out.splitlines() == [
        f"Wrote 2 meshes to {tmp_path / 'out'}",
        "Passed over 1 as hidden or not a mesh: forces.dat",
    ]
    assert f"1 mesh: {name}." in said.err


def test_compressed_files_and_archives_keep_their_names(command, tmp_path, capsys):
    (raw := tmp_path / "raw").mkdir()
    (raw / "a.obj.gz").write_bytes(gzip.compress(triangle(1)))
    write_archive(raw / "one.zip", {"d/b.obj": triangle(2)})
    many = write_archive(raw / "many.tar.gz", {"d/c.obj": triangle(3), "d/e/f.obj": triangle(4)})
    write_archive(raw / "notes.zip", {"a.md": b"."})
    out = tmp_path / "out"
    for source, sizes in [
        (raw, {"a.obj.gz": 1, "one.zip": 2, "many.tar.gz/d/c.obj": 3, "many.tar.gz/d/e/f.obj": 4}),
        (many, {"d/c.obj": 3, "d/e/f.obj": 4}),
        (member("d", many), {"c.obj": 3, "e/f.obj": 4}),
        (member("d/c.obj", many), {"": 3}),
    ]:
        assert command("convert", source, out) == 0
        assert {name: size_of(Mesh.load(out / name)) for name in sizes} == sizes
        shutil.rmtree(out)
    assert capsys.readouterr().out.splitlines()[1].endswith("not a mesh: notes.zip")


@pytest.mark.parametrize(
    "name", ["s.zip#index=1", "zip://s.npy#index=1::s.zip", "zip://s.npy::s.zip#index=1"]
)
def test_options_may_follow_the_name(command, tmp_path, monkeypatch, name):
    monkeypatch.chdir(write_archive(tmp_path / "s.zip", {"s.npy": stack(2, 3)}).parent)
    assert command("convert", name, "out") == 0
    assert size_of(Mesh.load("out")) == 3


def test_a_cases_companions_are_not_taken_for_meshes(command, raw, tmp_path, capsys):
    (raw / "deep/a.case").write_text("")
    for name in "deep/a.0000.mesh", "b.mesh":
        (raw / name).write_text("geometry")
    assert command("convert", raw, tmp_path / "out") == 1
    said = capsys.readouterr()
    assert "deep/a.0000.mesh" in said.out
    assert "1 mesh: b.mesh." in said.err
