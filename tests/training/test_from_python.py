import json

import pytest

import mmdata
from mmdata import DataError
from mmdata.config.text import read_values
from mmdata.runs.prompt_rows import open_prompts
from mmdata.runs.run_evaluation import evaluate_run
from mmdata.runs.run_folder import read_run
from mmdata.transforms import Normalize
from tests.samples import COLUMN_MAP, strip
from tests.training.support import AtStep, assert_same_weights

NORMALIZED = "dataset.mesh_transform={_component_: mmdata.transforms.Normalize}"


def logits_of(run, mesh):
    """What the run's model makes of a question about the mesh."""
    seen = []
    with run.model.language_model.get_output_embeddings().register_forward_hook(
        lambda _, inputs, output: seen.append(output.tolist())
    ):
        run.ask("Size?", mesh=mesh)
    return seen


@pytest.fixture
def values(small_config):
    return read_values(small_config, ())


def live_dataset(values, mesh_transform=None, system=None, **settings):
    transform = mmdata.HuggingFaceTransform(values["model"], **{"mesh_tokens": 2} | settings)
    return mmdata.multimodal_instruct_dataset(
        transform,
        source=values["dataset"]["source"],
        column_map=COLUMN_MAP | {"image": None},
        mesh_transform=mesh_transform,
        new_system_prompt=system,
    )


def test_a_path_gives_a_run_that_answers_as_the_saved_one(small_config, tmp_path):
    run = mmdata.train(str(small_config), NORMALIZED, "eval_dataset=${dataset}")
    assert isinstance(run, mmdata.Run)
    assert run.metrics == json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert logits_of(run, strip(9)) == logits_of(mmdata.load_run(run.folder), strip(9))


def test_live_objects_train_as_their_config_does_and_the_run_loads(small_config, values, tmp_path):
    configured = mmdata.train(small_config, NORMALIZED, "training.max_steps=3")
    del values["transform"]
    values["training"]["output_dir"] = tmp_path / "live"
    dataset, steps = live_dataset(values, Normalize()), []
    values |= {
        "dataset": dataset,
        "eval_dataset": dataset,
        "callbacks": (AtStep(3, steps.append),),
        "metrics": [lambda generated, expected: {"length": len(expected)}, mmdata.NumericAccuracy(rtol=0.5)],
        "objective": mmdata.SFT(),
    }
    run = mmdata.train(values, "training.max_steps=3")
    assert values["training"]["max_steps"] == 4
    assert len(steps) == 1
    assert [value for name, value in run.metrics.items() if name.endswith("length")] == [6]
    assert_same_weights(run.folder, configured.folder)
    assert logits_of(mmdata.load_run(run.folder), strip(9)) == logits_of(configured, strip(9))
    with pytest.raises(DataError, match="as a Python object"):
        evaluate_run(run.folder)


def test_objects_inside_a_section_are_recorded_where_they_can_be(values):
    rows = [{"input": "Is ${this} text?", "output": "${yes 1"}]
    section = {"_component_": mmdata.instruct_dataset, "source": rows, "mesh_transform": Normalize()}
    metrics = [mmdata.NumericAccuracy(rtol=0.5), lambda generated, expected: 1]
    run = mmdata.train(values | {"dataset": section, "eval_dataset": "${dataset}", "metrics": metrics})
    with pytest.warns(UserWarning, match="lambda"):
        evaluation, _ = evaluate_run(run.folder)
    assert [(each.question, each.expected) for each in evaluation.predictions] == [tuple(rows[0].values())]
    recorded = json.loads((run.folder / "run.json").read_text())["config"]
    assert recorded["metrics"][0]["rtol"] == 0.5
    assert recorded["dataset"]["mesh_transform"]["_component_"] == "mmdata.transforms.Normalize"


def test_a_users_mesh_function_serves_the_returned_run_and_is_missed_by_a_loaded_one(values):
    seen = []
    dataset = live_dataset(values, lambda mesh: seen.append(mesh.n_cells) or mesh)
    run = mmdata.train(values | {"dataset": dataset})
    run.ask("Size?", mesh=strip(9))
    assert seen[-1] == 9
    with pytest.raises(DataError, match="could not record its mesh transform"):
        mmdata.load_run(run.folder).ask("Size?", mesh=strip(9))


def test_transforms_that_disagree_are_refused(values):
    with pytest.raises(DataError, match=r"transform\.mesh_tokens is 2, but dataset was built with 3"):
        mmdata.train(values | {"dataset": live_dataset(values, mesh_tokens=3)})
    with pytest.raises(DataError, match="dataset and eval_dataset have different"):
        mmdata.train(
            values | {"dataset": live_dataset(values), "eval_dataset": live_dataset(values, mesh_tokens=3)}
        )


def test_a_dict_is_checked_as_a_file_is(values):
    with pytest.raises(DataError, match="Did you mean 'learning_rate'"):
        mmdata.train(values, "training.learning_rat=1")
    with pytest.raises(DataError, match="each override is a text"):
        mmdata.train(values, ["training.max_steps=1"])
    with pytest.raises(DataError, match="a path or a dict"):
        mmdata.train([values])


def test_a_transform_that_cannot_make_prompts_still_trains(values):
    def letters(sample):
        text = "".join(message.text_content for message in sample["messages"])
        return {"tokens": [ord(letter) % 8 for letter in text], "mask": [False] * len(text)}

    run = mmdata.train(values | {"transform": letters, "mesh_encoder": None}, "dataset.column_map.mesh=null")
    assert run.metrics["train_loss"] > 0
    with pytest.raises(DataError, match="must take inference=True"):
        run.ask("Size?")


def test_live_datasets_take_weights_and_a_resume_compares_their_transforms(values):
    def config(mesh_transform):
        parts = [{"_component_": live_dataset(values, mesh_transform), "weight": each} for each in (1, 3)]
        return values | {"dataset": parts}

    mmdata.train(config(Normalize()), "training.save_steps=4")
    with pytest.raises(DataError, match=r"mesh_transform was .*Normalize.* and is now \[\]"):
        mmdata.train(config(None), "training.resume_from_checkpoint=true")


def test_eval_and_predict_give_new_sections_the_preprocessing_of_a_live_dataset(values, rows_file, tmp_path):
    dataset = live_dataset(values, Normalize(), system="Measure.")
    run = mmdata.train(values | {"dataset": dataset, "eval_dataset": dataset, "metrics": [mmdata.RougeL]})
    evaluation, _ = evaluate_run(run.folder, [f"eval_dataset={json.dumps(values['dataset'])}"])
    assert evaluation.metrics == pytest.approx({key: run.metrics[key] for key in evaluation.metrics})
    assert "rouge_l" in evaluation.metrics

    def open_rows(*overrides):
        return open_prompts(read_run(run.folder), str(rows_file), run.transform, overrides, None, False)

    with pytest.raises(DataError, match=r"(?s)Python object.*Say how to read"):
        open_rows()
    opened = open_rows(f"dataset={json.dumps(values['dataset'])}").dataset
    assert opened.mesh_transform == Normalize()
    assert opened.messages(0)[0].text_content == "Measure."
