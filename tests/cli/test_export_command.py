import json
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

import mmdata
from tests.families.vision_families import save
from tests.runs.support import make_config, save_byte_model, section, write_run
from tests.samples import COLUMN_MAP, write_rows_with_media

TEXT_ONLY = COLUMN_MAP | {"image": None, "mesh": None}
TOKENS = torch.arange(40, 70)[None]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_byte_model(tmp_path_factory.mktemp("base"), tie_word_embeddings=True)


def text_run(base, rows_file, name="run", **keys):
    keys = {"dataset": section(rows_file, column_map=TEXT_ONLY), "mesh_encoder": None} | keys
    config = make_config(base, rows_file, name, **keys)
    return config.output_dir, write_run(config).language_model


@pytest.fixture(scope="module")
def lora_run(base, tmp_path_factory):
    rows_file = write_rows_with_media(tmp_path_factory.mktemp("lora") / "data")
    return text_run(base, rows_file, transform={"template_kwargs": {"greeting": "It's me.\n"}})


def stock(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@torch.no_grad()
def assert_same_logits(model, trained, atol=1e-3):
    torch.testing.assert_close(model(TOKENS).logits, trained(TOKENS).logits, rtol=0, atol=atol)


@pytest.mark.filterwarnings("ignore:.*tie")
@pytest.mark.parametrize(
    ("keys", "stays_tied"),
    [
        ({}, True),
        ({"lora": {"use_dora": True}}, True),
        ({"lora": {"modules_to_save": ["lm_head"]}}, False),
        ({"lora": {"modules_to_save": ["embed_tokens"]}}, False),
        ({"lora": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}}, True),
        ({"lora": None}, True),
    ],
)
def test_stock_transformers_gives_the_trained_logits(command, base, rows_file, tmp_path, keys, stays_tied):
    run, trained = text_run(base, rows_file, **keys)
    assert command("export", run, tmp_path / "out") == 0
    assert_same_logits(model := stock(tmp_path / "out"), trained)
    assert (model.dtype, model.lm_head.weight is model.model.embed_tokens.weight) == (
        torch.float32,
        stays_tied,
    )
    assert not list((tmp_path / "out").glob("adapter*"))
    assert len({file.stat().st_mode for file in (tmp_path / "out").iterdir()}) == 1


def test_a_second_stage_holds_the_first(command, base, rows_file, tmp_path):
    first, _ = text_run(base, rows_file, "first", lora=None)
    second, trained = text_run(base, rows_file, "second", init_from=str(first))
    shutil.rmtree(first)
    assert command("export", second, tmp_path / "out") == 0
    assert_same_logits(stock(tmp_path / "out"), trained)


def test_a_quantized_base_keeps_the_values_that_training_saw(command, base, rows_file, tmp_path, capsys):
    run, trained = text_run(base, rows_file, model_kwargs={"quantization_config": {"load_in_4bit": True}})
    assert command("export", run, tmp_path / "out") == 0
    assert "quantized" in capsys.readouterr().out
    assert "quantization_config" not in json.loads((tmp_path / "out" / "config.json").read_text())
    assert_same_logits(stock(tmp_path / "out"), trained)


def test_the_template_and_the_end_of_the_turn_are_as_trained(command, lora_run, tmp_path):
    assert command("export", lora_run[0], tmp_path / "out") == 0
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tmp_path / "out"), stock(tmp_path / "out")
    chat = [{"role": "user", "content": "Why?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    assert tokenizer.decode(inputs["input_ids"][0]) == "It's me.\nuser:Why?<|end|>assistant:"
    assert tokenizer.convert_tokens_to_ids("<|end|>") in model.generation_config.eos_token_id
    tokens = model.generate(**inputs, max_new_tokens=3)[0, -3:]
    assert tokenizer.decode(tokens).strip() == mmdata.load_run(lora_run[0]).ask("Why?")


def test_a_smaller_dtype_rounds_the_merged_weights(command, lora_run, tmp_path, capsys):
    assert command("export", lora_run[0], tmp_path / "full") == 0
    assert command("export", lora_run[0], tmp_path / "half", "--dtype", "bfloat16") == 0
    full, half = (load_file(tmp_path / name / "model.safetensors") for name in ("full", "half"))
    torch.testing.assert_close(half, {name: each.bfloat16() for name, each in full.items()}, rtol=0, atol=0)
    exact, rounded = map(float, re.findall(r"at most (\S+)", capsys.readouterr().out))
    assert exact < 1e-3 < rounded


def test_a_frozen_vision_model_comes_with_its_encoder(command, rows_file, tmp_path, capsys):
    base = save("smolvlm", tmp_path / "base", stock=False)
    transform = {"mesh_tokens": 3, "processor_kwargs": {"do_image_splitting": False}}
    frozen = ["language_model", "vision_tower", "connector"]
    trained = write_run(make_config(base, rows_file, transform=transform, lora=None, freeze=frozen))
    moved, out = base.rename(tmp_path / "moved"), tmp_path / "out"
    assert command("export", tmp_path / "run", out) == 1
    assert command("export", tmp_path / "run", out, "--base-model", moved) == 0
    printed = capsys.readouterr().out
    assert "cannot read meshes" in printed
    assert "other inputs" not in printed
    assert transformers.AutoProcessor.from_pretrained(out).image_processor.do_image_splitting is False
    torch.testing.assert_close(load_file(out / "model.safetensors"), load_file(moved / "model.safetensors"))
    description = json.loads((out / "mesh_encoder" / "config.json").read_text())
    assert (description["encoder"].pop("_component_"), description["fields"]) == (
        "mmdata.MeshEncoder",
        ["heat"],
    )
    encoder = mmdata.MeshEncoder(**description["encoder"])
    encoder.load_state_dict(load_file(out / "mesh_encoder" / "model.safetensors"))
    torch.testing.assert_close(encoder.state_dict(), trained.mesh_encoder.state_dict())


class OwnEncoder(mmdata.MeshEncoder):
    pass


def test_code_that_the_run_names_needs_trust(command, base, rows_file, tmp_path, capsys):
    dataset = section(rows_file, column_map=COLUMN_MAP | {"image": None})
    encoder = {"_component_": f"{__name__}.OwnEncoder", "width": 8}
    write_run(make_config(base, rows_file, dataset=dataset, mesh_encoder=encoder))
    assert command("export", tmp_path / "run", tmp_path / "out") == 1
    assert "--trust-code" in capsys.readouterr().err
    assert command("export", tmp_path / "run", tmp_path / "out", "--trust-code") == 0


def own_transform(model):
    plain = mmdata.HuggingFaceTransform(model)

    def transform(sample, inference=False):
        return plain({"messages": [mmdata.Message("system", "Mine"), *sample["messages"]]}, inference)

    transform.tokenizer, transform.pad_id, transform.mesh_tokens = plain.tokenizer, plain.pad_id, 1
    return transform


def test_inputs_that_the_processor_cannot_make_are_pointed_out(command, base, rows_file, tmp_path, capsys):
    run, _ = text_run(
        base, rows_file, transform={"_component_": f"{__name__}.own_transform", "model": str(base)}
    )
    assert command("export", run, tmp_path / "out", "--trust-code") == 0
    assert "other inputs" in capsys.readouterr().out


def test_only_a_new_or_empty_folder_is_written(command, lora_run, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    assert command("export", lora_run[0], tmp_path) == 1
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("config.json", "mine")]
    (tmp_path / "config.json").rename(tmp_path / ".DS_Store")
    assert command("export", lora_run[0], tmp_path) == 0


def test_an_export_with_other_logits_leaves_nothing(command, lora_run, tmp_path, monkeypatch, capsys):
    save_pretrained = transformers.LlamaForCausalLM.save_pretrained

    def save_wrongly(model, folder):
        model.model.norm.weight.mul_(1.1)
        save_pretrained(model, folder)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "save_pretrained", save_wrongly)
    assert command("export", lora_run[0], tmp_path / "out") == 1
    assert "other logits" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
