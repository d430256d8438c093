import pytest
import torch
from PIL import Image

import mmdata
from mmdata import DataError, DomainMesh
from mmdata.transforms import Compose, Normalize, SamplePoints
from tests.samples import bytes_transform, strip, write_jsonl, write_ply


def build(source, **options):
    return mmdata.multimodal_instruct_dataset(bytes_transform, source=source, **options)


def answer(template, **row):
    return build([{"input": "q", **row}], templates={"output": template}).messages(0)[1].text_content


def texts(dataset, index=0):
    return [message.text_content for message in dataset.messages(index)]


def test_a_csv_gives_the_question_the_answer_and_the_path(tmp_path):
    (tmp_path / "cases" / "007").mkdir(parents=True)
    write_ply(tmp_path / "cases" / "007" / "wall.ply", strip(3))
    (tmp_path / "runs.csv").write_text("run,Mach,cd\n007,0.80,0.02567\n")
    templates = {"input": "Drag at Mach {mach}?", "output": "{cd:.3f}", "mesh": "cases/{run}/wall.ply"}
    dataset = build(tmp_path / "runs.csv", templates=templates, mesh_globals=["mach"])
    assert texts(dataset) == ["Drag at Mach 0.80?", "0.026"]
    (mesh,) = dataset[0]["meshes"]
    assert (mesh.n_cells, mesh.global_data["mach"]) == (3, torch.tensor(0.8))


@pytest.mark.parametrize(
    ("template", "cells", "expected"),
    [
        ("{x:.3}", ["0.12345", 0.12345], "0.123"),
        ("{x:.2f}", ["7", 7, " 7.0 ", "7e0"], "7.00"),
        ("{x:03d}", ["7", 7, 7.0, "007"], "007"),
        ("{x:04}", ["7", 7], "0007"),
        ("{x:,}", ["12345678901234567890"], "12,345,678,901,234,567,890"),
        ("{x:.0%}", ["0.25", 0.25], "25%"),
        ("{x:+.1e}", ["\N{MINUS SIGN}1200", -1200], "-1.2e+03"),
        ("{x:>4}", ["007"], " 007"),
        ("{x:.2s}", ["abc"], "ab"),
        ("{x}", [True], "true"),
        ('{{"x": {x}}}', ["{input} {0} }"], '{"x": {input} {0} }}'),
    ],
)
def test_a_format_means_the_same_for_a_number_and_for_its_text(template, cells, expected):
    assert [answer(template, x=cell) for cell in cells] == [expected] * len(cells)


@pytest.mark.parametrize("column", ["wall shear", "a.b", "U [m/s]", "U:0", "0", "x.__class__"])
def test_all_before_the_format_is_the_name_of_a_column(column):
    assert answer(f"{{{column}}} {{{column}:.1f}}", **{column: "2"}) == "2 2.0"


@pytest.mark.parametrize(
    ("templates", "cause"),
    [
        ({"output": "{mahc}"}, "Did you mean 'mach'"),
        ({"output": "{mach.real}"}, "no such column"),
        ({"output": "{mach[0]}"}, "no such column"),
        ({"output": "{mach!r}"}, "may hold only"),
        ({"output": "{mach:{mach}}"}, "may hold only"),
        ({"output": "{}"}, "may hold only"),
        ({"output": "{mach"}, "not a valid template"),
        ({"output": "{mach:.3q}"}, "'.3q'"),
        ({"output": "{mach:9999999999}"}, "'9999999999'"),
        ({"output": {"mach": None}}, "in quotes"),
        ({"outptu": "a"}, "Did you mean 'output'"),
        ({"input": "q", "output": "a"}, "both column_map and templates"),
        ("{mach}", "must be a dict"),
    ],
)
def test_a_bad_template_is_refused_when_the_dataset_opens(templates, cause):
    with pytest.raises(DataError, match=cause):
        build([{"q": "q", "mach": 1}], templates=templates, column_map={"input": "q"})


@pytest.mark.parametrize(
    ("template", "cell", "code"),
    [
        ("is {x}", " ", "empty_cell"),
        ("is {x}", None, "null_cell"),
        ("{x:.1f}", float("nan"), "null_cell"),
        *[("{x:.1f}", cell, "bad_row") for cell in ("nan", "1,5", "1_0", "1e999", "high", True, [1])],
        ("{x:d}", "1.5", "bad_row"),
    ],
)
def test_a_bad_cell_is_named_by_row_and_column(template, cell, code):
    dataset = build([{"input": "q", "x": 1}, {"input": "q", "x": cell}], templates={"output": template})
    with pytest.raises(DataError) as caught:
        dataset[1]
    assert (caught.value.row, caught.value.column, caught.value.code) == (1, "x", code)


def test_tags_in_a_cell_stay_text_and_media_may_be_listed(tmp_path):
    for name, width in (("1_a.png", 2), ("1_b.png", 3)):
        Image.new("RGB", (width, 2)).save(tmp_path / name)
    templates = {"input": "Is {q} a tag?", "output": "Yes", "images": ["{id}_b.png", "{id}_a.png"]}
    dataset = build([{"id": 1, "q": "<image><mesh>"}], templates=templates, image_dir=tmp_path)
    assert texts(dataset) == ["Is <image><mesh> a tag?", "Yes"]
    assert [image.width for image in dataset.messages(0)[0].get_media()] == [3, 2]


def test_a_column_that_a_template_replaces_is_named():
    with pytest.warns(UserWarning, match="the column 'output' is not read"):
        assert answer("fixed", output="own") == "fixed"


def test_a_templated_answer_that_is_marked_as_bad_is_refused():
    with pytest.raises(DataError) as caught:
        answer("{completion}", completion="a", label=False)
    assert caught.value.code == "marked_bad"


def test_other_builders_take_templates():
    row = {"x": "7", "dialogue": "d", "messages": [{"role": r, "content": r} for r in ("user", "assistant")]}
    options = {"source": [row]}
    chat = {"conversation_column": "messages", "conversation_style": "openai"}
    dataset = mmdata.chat_dataset(bytes_transform, templates={"system": "Case {x}"}, **chat, **options)
    assert texts(dataset) == ["Case 7", "user", "assistant"]
    assert texts(mmdata.samsum_dataset(bytes_transform, templates={"output": "{x}"}, **options)) == ["d", "7"]
    templates = {"instruction": "Say {x}", "output": "{x}"}
    prompt, reply = texts(mmdata.alpaca_dataset(bytes_transform, templates=templates, **options))
    assert (prompt.endswith("### Instruction:\nSay 7\n\n### Response:\n"), reply) == (True, "7")
    templates = {"prompt": "Q", "chosen": "{x}", "rejected": "{x}0"}
    pair = mmdata.preference_dataset(bytes_transform, templates=templates, **options)[0]
    assert (bytes(pair["chosen_input_ids"]), bytes(pair["rejected_input_ids"])) == (b"Q7", b"Q70")


def with_mesh(mesh, **cells):
    return {"input": "q", "output": "a", "mesh": mesh, **cells}


def globals_of(sample):
    return {name: value.tolist() for name, value in sample["meshes"][0].global_data.items()}


def test_globals_are_float32_and_leave_the_given_mesh_alone():
    domain = DomainMesh(strip(1), {"wall": strip(2)}, {"time": 4.0})
    rows = [with_mesh(domain, M="2", u="[1, 0.5]"), with_mesh(domain, M=0.5, u=[3, 4]), with_mesh(None, M="")]
    dataset = build(rows, mesh_globals={"mach": "M", "inflow": "u"})
    assert globals_of(dataset[0]) == {"time": 4, "mach": 2, "inflow": [1, 0.5]}
    assert globals_of(dataset[1]) == {"time": 4, "mach": 0.5, "inflow": [3, 4]}
    assert dataset[0]["meshes"][0].global_data["mach"].dtype == torch.float32
    assert texts(dataset, 2) == ["q", "a"]
    assert list(domain.global_data.keys()) == ["time"]


@pytest.mark.parametrize("cell", ["", None, "fast", "0,5", "[1, x]", [], 1e39, True])
def test_a_global_must_be_a_number(cell):
    with pytest.raises(DataError) as caught:
        build([with_mesh(strip(1), mach=cell)], mesh_globals=["mach"])[0]
    assert (caught.value.row, caught.value.column) == (0, "mach")


@pytest.mark.parametrize(
    ("row", "names", "cause"),
    [
        (with_mesh(strip(1), mach=1), ["mahc"], "Did you mean 'mach'"),
        (with_mesh(strip(1), mach=1), "mach", "must be a list"),
        ({"input": "q", "output": "a", "mach": 1}, ["mach"], "column_map\\['mesh'\\]"),
    ],
)
def test_bad_mesh_globals_are_refused_when_the_dataset_opens(row, names, cause):
    with pytest.raises(DataError, match=cause):
        build([row], mesh_globals=names)


def test_a_value_in_the_file_must_agree_with_the_rows(tmp_path):
    strip(1).replace(global_data={"mach": torch.tensor([0.8], dtype=torch.float64)}).save(tmp_path / "saved")
    dataset = build(
        [with_mesh(tmp_path / "saved", mach=mach) for mach in ("0.8", "0.9")], mesh_globals=["mach"]
    )
    assert globals_of(dataset[0]) == {"mach": torch.tensor(0.8).item()}
    with pytest.raises(DataError) as caught:
        dataset[1]
    assert (caught.value.row, caught.value.file, caught.value.code) == (
        1,
        str(tmp_path / "saved"),
        "bad_field",
    )


@pytest.mark.parametrize("steps", [[], [Normalize(), SamplePoints(4)]])
@pytest.mark.parametrize("name", ["small.ply", "huge"])
def test_rows_that_share_a_mesh_keep_their_own_values_in_a_store(tmp_path, name, steps):
    if name == "huge":  # Large enough for a store to refer to its folder.
        strip(2).replace(global_data={"filler": torch.zeros(17 << 20, dtype=torch.uint8)}).save(
            tmp_path / name
        )
    else:
        write_ply(tmp_path / name, strip(2))
    source = write_jsonl(tmp_path / "rows.jsonl", [with_mesh(name, mach=mach) for mach in (1, 2, 1)])
    dataset = build(source, mesh_globals=["mach"], mesh_transform=Compose(steps) if steps else None)
    stored = mmdata.prepare(dataset, tmp_path / "store")
    assert [stored[index]["meshes"][0].global_data["mach"].item() for index in range(3)] == [1, 2, 1]
    if not steps:
        assert sum(file.stat().st_size for file in (tmp_path / "store").rglob("*")) < 1 << 20
