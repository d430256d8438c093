import json

import pytest
import yaml

import mmdata
from tests.folders import make
from tests.runs.support import save_byte_model


def proposed(inspect, *arguments):
    outcome = inspect(*arguments, "--json")
    assert outcome.json["problems"] == []
    return yaml.safe_load(outcome.json["proposal"]["config"]), outcome.json


@pytest.mark.slow
def test_the_config_of_a_folder_of_classes_trains_and_is_scored_on_its_test_split(inspect, tmp_path):
    folder = make(tmp_path / "set", "a/train/x.off", "b/train/x.off", "a/test/y.off")
    config, report = proposed(inspect, folder)
    assert config["dataset"]["templates"] == {"input": "What is this?", "output": "{label}"}
    assert config["eval_dataset"] == config["dataset"] | {"split": "test"}
    assert config["mesh_encoder"] == {"_component_": "mmdata.PatchEncoder"}
    assert [split["rows"] for split in report["splits"]] == [2, 1]
    model = save_byte_model(tmp_path / "base")
    assert mmdata.train(config, f"model={model}", "max_new_tokens=1").metrics["loss"] > 0


def test_a_folder_of_images_gets_a_vision_model(inspect, tmp_path):
    config, _ = proposed(
        inspect, make(tmp_path / "set", "a/x.png", "b/x.png", "a/x.off"), "dataset.extensions=[.png]"
    )
    assert (config["model"], config["mesh_encoder"]) == ("HuggingFaceTB/SmolVLM-256M-Instruct", None)
    assert "eval_dataset" not in config


@pytest.mark.parametrize(
    ("table", "templates"),
    [
        (
            "run,mach,cd\n1,1,0.1\n2,1,0.2\n",
            {"input": "What is cd at mach {mach}?", "output": "{cd}", "mesh": "cases/run_{run}/wall.off"},
        ),
        (
            "id,file,mach,aoa,cd\n1,cases/run_1/wall.off,0.8,2,0.1\n",
            {"input": "What is cd at mach {mach}, aoa {aoa}?", "output": "{cd}"},
        ),
        ("file,Class\ncases/run_1/wall.off,3\n", {"input": "What is this?", "output": "{Class}"}),
        ("image,caption\nx.png,A square.\n", {"input": "Describe this.", "output": "{caption}"}),
        ("image,ask,answer\nx.png,Which?,4\n", None),
    ],
)
def test_a_table_without_questions_gets_templates(inspect, tmp_path, table, templates):
    (make(tmp_path, "cases/run_1/wall.off", "cases/run_2/wall.off", "x.png") / "t.csv").write_text(table)
    config, _ = proposed(inspect, "t.csv")
    assert config["dataset"].get("templates") == templates


def test_overrides_switch_a_key_between_a_column_and_a_template(inspect, tmp_path):
    (make(tmp_path, "x.off") / "t.csv").write_text("question,name,mach,answer\nWhy?,x,1,a\nWhy?,x,2,a\n")
    overrides = ["dataset.templates.input=Drag?", "dataset.templates.mesh='{name}.off'"]
    config, report = proposed(inspect, "t.csv", *overrides, "dataset.mesh_globals=[mach]")
    assert (config["dataset"]["column_map"], config["mesh_encoder"]) == ({"output": "answer"}, {})
    assert "the config does not name the columns 'question'" in report["notes"]
    # The rows differ only in their meshes' global data.
    assert report["warnings"] == []


def simulations(folder):
    make(folder, *(f"cases/{run}/wall.off" for run in (1, 2, 3)))
    (folder / "t.csv").write_text("n_engines,run,cd\n1,1,0.1\n2,2,0.2\n2,3,0.3\n")
    return folder / "t.csv"


def test_the_column_that_gives_the_most_paths_names_the_cases(inspect, tmp_path):
    config, _ = proposed(inspect, simulations(tmp_path))
    assert config["dataset"]["templates"]["mesh"] == "cases/{run}/wall.off"


def test_simulations_keep_their_size_unless_the_transform_is_replaced(inspect, tmp_path):
    config, report = proposed(inspect, simulations(tmp_path))
    normalize = config["dataset"]["mesh_transform"]["transforms"][1]
    assert normalize == {"_component_": "mmdata.transforms.Normalize", "record": True}
    assert config["mesh_encoder"] == {"_component_": "mmdata.PatchEncoder", "globals": ["scale"]}
    assert sum("mesh_encoder.fields" in note and "mesh_globals" in note for note in report["notes"]) == 1
    config, _ = proposed(inspect, "t.csv", "dataset.mesh_transform=null")
    assert config["mesh_encoder"] == {"_component_": "mmdata.PatchEncoder"}


@pytest.mark.slow
def test_the_config_of_a_table_of_simulations_trains(inspect, tmp_path):
    config, _ = proposed(inspect, simulations(tmp_path))
    mmdata.train(config, f"model={save_byte_model(tmp_path / 'base')}")
    weights = json.loads((tmp_path / "run" / "final" / "weights.json").read_text())
    assert weights["global_width"] == 1
