import pytest
import torch
import trimesh
from torch import nn

import mmdata
from mmdata import DataError, StoreError
from mmdata.config.components import instantiate
from mmdata.runs.weights import load_weights, save_weights
from tests.runs.support import (
    assemble,
    assert_same_weights,
    disturb,
    make_config,
    section,
    write_run,
)
from tests.samples import COLUMN_MAP, write_jsonl

PRETRAINED = ["language_model", "vision_tower", "connector"]
STAGE_ONE = {"lora": None, "freeze": PRETRAINED}
HERE = "tests.training.test_assembly"


class MeanEncoder(nn.Module):
    def __init__(self, field_width, n_tokens, hidden_size, gain=1.0, flat=False):
        super().__init__()
        self.gain, self.shape = gain, (-1,) if flat else (n_tokens, hidden_size)
        self.linear = nn.Linear(3 + field_width, n_tokens * hidden_size)

    def forward(self, points, normals, fields, offsets):
        means = [each.mean(0) for each in torch.cat([points, fields], 1).split(offsets.diff().tolist())]
        return self.gain * self.linear(torch.stack(means)).unflatten(1, self.shape)


@pytest.fixture
def config(tiny_vlm, rows_file):
    return lambda name="run", **keys: make_config(keys.pop("model", tiny_vlm), rows_file, name, **keys)


def trained_parts(model):
    words = ("lora_A", "vision_model", "connector", "text_model", "lm_head", "mesh_encoder")
    names = [
        name.replace("lora_B", "lora_A") for name, each in model.named_parameters() if each.requires_grad
    ]
    return {next(word for word in words if word in name.split(".")) for name in names}


@pytest.mark.parametrize(
    ("keys", "parts", "dtype"),
    [
        ({}, {"lora_A"}, torch.bfloat16),
        ({"lora": {"modules_to_save": ["lm_head"]}}, {"lora_A", "lm_head"}, torch.bfloat16),
        (STAGE_ONE, set(), torch.bfloat16),
        ({"lora": None, "freeze": PRETRAINED[:2]}, {"connector"}, torch.float32),
        ({"lora": None, "freeze": PRETRAINED[1:]}, {"text_model", "lm_head"}, torch.float32),
        ({"lora": None, "freeze": PRETRAINED[:1]}, {"vision_model", "connector"}, torch.float32),
    ],
)
def test_what_is_not_frozen_trains_in_float32(config, vlm_transform, keys, parts, dtype):
    model = assemble(config(**keys), vlm_transform, bf16=True)
    assert trained_parts(model) == {"mesh_encoder", *parts}
    assert {each.dtype for each in model.parameters() if each.requires_grad} == {torch.float32}
    assert {each.dtype for each in model.parameters() if not each.requires_grad} == {dtype}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"lora": None, "freeze": [*PRETRAINED, "mesh_encoder"]}, "nothing would train"),
        ({**STAGE_ONE, "mesh_encoder": None}, "nothing would train"),
        ({"freeze": ["language_model"]}, "set lora: null"),
        ({"freeze": ["mesh_encoder"]}, "keep its random weights"),
        ({"mesh_encoder": {"n_tokens": 2}}, "mesh_encoder.n_tokens cannot be set"),
        ({"mesh_encoder": {"width": 0}}, "at least 4"),
        ({"mesh_encoder": {"_component_": f"{HERE}.MeanEncoder", "flat": True}}, r"it gave \[2, 96\]"),
        ({"mesh_encoder": {"_component_": "torch.nn.Identity"}}, "forward must take"),
    ],
)
def test_senseless_models_are_refused(config, vlm_transform, keys, reason):
    with pytest.raises(DataError, match=reason):
        assemble(config(**keys), vlm_transform)


def test_stage_one_needs_meshes(config, vlm_transform, rows_file):
    dataset = section(rows_file, column_map=COLUMN_MAP | {"mesh": None})
    with pytest.raises(DataError, match="only the mesh encoder would train, but no sample has a mesh"):
        assemble(config(**STAGE_ONE, dataset=dataset, mesh_encoder={}), vlm_transform)


def test_colours_and_fields_of_a_file_reach_the_encoder(config, vlm_transform, rows_file):
    box = trimesh.creation.box()
    box.visual.vertex_colors = [255, 51, 0, 255]
    box.vertex_attributes["heat"] = (2 * box.vertices[:, 0]).astype("float32")
    box.export(rows_file.parent / "box.ply")
    write_jsonl(rows_file, [{"question": "Q", "answer": "A", "geometry": "box.ply", "picture": "red.png"}])
    fields = ["colors", "heat"]
    settings = config(
        dataset=section(rows_file, mesh_transform={"_component_": "mmdata.transforms.SamplePoints", "n": 50}),
        mesh_encoder={"_component_": f"{HERE}.MeanEncoder", "fields": fields, "gain": 2.0},
    )
    model, seen = assemble(settings, vlm_transform), []
    model.mesh_encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    batch = mmdata.Collator(vlm_transform, mesh_fields=fields)(
        [instantiate(settings.dataset, vlm_transform)[0]]
    )
    model(**batch)["loss"].backward()
    ((points, _, values, offsets),) = seen
    assert (offsets.tolist(), model.mesh_encoder.gain) == ([0, 50], 2.0)
    torch.testing.assert_close(values, torch.tensor([[1, 0.2, 0, 2 * x] for x in points[:, 0].tolist()]))
    assert model.mesh_encoder.linear.weight.grad.any(dim=0).tolist() == [True] * 5 + [False, True]


@pytest.mark.parametrize(
    ("keys", "tensor_files"),
    [
        ({}, ["adapter_model", "mesh_encoder"]),
        (
            {"lora": {"use_dora": True, "modules_to_save": ["lm_head"]}, "mesh_encoder": None},
            ["adapter_model"],
        ),
        (STAGE_ONE, ["mesh_encoder"]),
        ({"lora": None}, ["mesh_encoder", "model"]),
    ],
)
def test_a_gathered_state_is_saved_and_loads_in_place(config, vlm_transform, tmp_path, keys, tensor_files):
    trained, model = (assemble(config(**keys), vlm_transform) for _ in range(2))
    save_weights(model, tmp_path / "saved", disturb(trained).state_dict())
    others = [file for file in sorted((tmp_path / "saved").iterdir()) if file.suffix != ".json"]
    assert [file.name for file in others] == [f"{name}.safetensors" for name in tensor_files]
    parameters = list(map(id, model.parameters()))
    load_weights(model, tmp_path / "saved")
    assert list(map(id, model.parameters())) == parameters
    assert_same_weights(model, trained)


def test_weights_do_not_load_into_another_kind_of_model(config, vlm_transform, tmp_path):
    save_weights(assemble(config(), vlm_transform), tmp_path / "saved")
    with pytest.raises(StoreError, match="for a LoRA adapter, not for a frozen model"):
        load_weights(assemble(config(**STAGE_ONE), vlm_transform), tmp_path / "saved")


def test_stage_two_has_the_trained_encoder_and_a_fresh_adapter(config, tiny_lm, lm_transform, rows_file):
    keys = {"model": tiny_lm, "dataset": section(rows_file, column_map=COLUMN_MAP | {"image": None})}
    one = config("one", lora=None, freeze=["language_model"], **keys)
    first = write_run(one, lm_transform)
    second = assemble(config("two", init_from=str(one.output_dir), **keys), lm_transform)
    assert (trained_parts(first), trained_parts(second)) == ({"mesh_encoder"}, {"mesh_encoder", "lora_A"})
    assert_same_weights(second.mesh_encoder, first.mesh_encoder)
    assert_same_weights(second.language_model.unload(), first.language_model)


@pytest.mark.parametrize("keys", [{}, {"lora": None}])
def test_a_later_stage_goes_on_from_an_adapter_or_a_whole_model(config, vlm_transform, keys):
    first = write_run(one := config("one", **keys), vlm_transform)
    two = config("two", init_from=str(one.output_dir / "final"), freeze=["mesh_encoder"], **keys)
    second = assemble(two, vlm_transform)
    assert trained_parts(second) == trained_parts(first) - {"mesh_encoder"}
    assert_same_weights(second, first)


def test_a_later_stage_must_fit_the_earlier(config, vlm_transform, tiny_lm):
    write_run(one := config("one"), vlm_transform)
    for keys, reason in [
        ({"lora": None}, "needs the same lora section"),
        ({"lora": {"r": 4}}, r"is \[8, 48\] here, and \[4, 48\] in the model"),
        ({"lora": {"lora_alpha": 32}}, "lora.lora_alpha=8, not 32"),
        ({"lora": {"target_modules": ["q_proj"]}}, "absent in the model"),
        ({"mesh_encoder": {"width": 8}}, r"fields=\['heat'\], not \[\]"),
        ({"mesh_encoder": {"fields": ["heat"]}}, "mesh_encoder.safetensors.*do not fit"),
        ({"mesh_encoder": None}, "include a mesh encoder, and the model has none"),
        ({"model": tiny_lm}, "another base model"),
        ({"name": "one"}, "would replace"),
        ({"init_from": "nowhere"}, "not a finished run"),
    ]:
        with pytest.raises((DataError, StoreError), match=reason):
            assemble(config(**{"init_from": str(one.output_dir), **keys}), vlm_transform)
