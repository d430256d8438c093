import json

import pytest

import mmdata
from tests.folders import make
from tests.runs.support import make_config, save_byte_model, section, write_run
from tests.samples import strip, write_ply

TEMPLATES = {"input": "Cost in ${{}} at {aoa:.1f}?", "output": "{cd:.2f}", "mesh": "{run}.ply"}


class MachAsText:
    def __call__(self, mesh):
        return f"M{float(mesh.global_data['mach'])}"


def generated(file):
    return [json.loads(line)["generated"] for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run that reads each mesh as its Mach number."""
    (data := tmp_path_factory.mktemp("templated") / "data").mkdir()
    write_ply(data / "01.ply", strip(2))
    (data / "train.csv").write_text("run,aoa,mach,cd\n01,2,0.5,1\n01,2,8,2\n01,987654,8,3\n")
    dataset = {
        "_component_": "mmdata.multimodal_instruct_dataset",
        "source": str(data / "train.csv"),
        "templates": TEMPLATES,
        "mesh_globals": ["mach"],
        "mesh_transform": {"_component_": f"{__name__}.MachAsText"},
    }
    base = save_byte_model(data.parent / "base")
    write_run(make_config(base, data / "train.csv", dataset=dataset, mesh_encoder=None, max_new_tokens=6))
    return data.parent


def test_eval_predict_and_ask_word_the_rows_alike(command, folder, tmp_path, capsys):
    run, data = folder / "run", folder / "data"
    trusted = (run, "--trust-code")
    assert command("eval", *trusted, f"eval_dataset.source={data / 'train.csv'}", "--output", tmp_path) == 0
    expected = generated(tmp_path / "predictions.jsonl")
    assert len(set(expected)) == 3

    (data / "new.csv").write_text("run,aoa,mach\n01,2,0.5\n01,2,8\n01,987654,8\n")
    assert command("predict", *trusted, data / "new.csv", "--output", tmp_path / "new.jsonl") == 0
    assert generated(tmp_path / "new.jsonl") == expected

    (data / "own.csv").write_text("run,q,mach\n01,Cost in ${} at 987654.0?,8\n")
    arguments = ("--output", tmp_path / "own.jsonl", "dataset.column_map.input=q")
    assert command("predict", *trusted, data / "own.csv", *arguments) == 0
    assert generated(tmp_path / "own.jsonl") == expected[2:]

    mesh = mmdata.read_mesh(data / "01.ply").replace(global_data={"mach": 0.5})
    assert mmdata.load_run(run, trust_code=True).ask("Cost in ${} at 2.0?", mesh=mesh) == expected[0]
    capsys.readouterr()
    assert (
        command("ask", *trusted, "Cost in ${} at 2.0?", "--mesh", data / "01.ply", "--global", "mach=8") == 0
    )
    assert capsys.readouterr().out[:2] == expected[1][:2] != expected[0][:2]


def test_predict_needs_no_labels_for_a_run_on_a_folder_of_classes(command, folder, tmp_path):
    classes = make(tmp_path / "set", "a/train/x.off", "b/train/x.off")
    dataset = section(classes, column_map=None, split="train", templates={"input": "Q", "output": "{label}"})
    write_run(make_config(folder / "base", classes / "a", dataset=dataset, mesh_encoder={"width": 8}))
    new = make(tmp_path / "new", "y.off")
    assert command("predict", tmp_path / "run", new, "--output", tmp_path / "a.jsonl") == 0
    answer = mmdata.load_run(tmp_path / "run").ask("Q", mesh=new / "y.off")
    assert json.loads((tmp_path / "a.jsonl").read_text()) == {"mesh": str(new / "y.off"), "generated": answer}
