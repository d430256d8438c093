"""`model_kwargs`, and what `train` and `inspect` refuse before a store is built."""

import json

import pytest
import torch
import transformers as hf

import mmdata
from mmdata import DataError, Mesh
from mmdata.config.config import load_config
from mmdata.models.language_model import load_language_model
from mmdata.report.inspection import inspect_source
from mmdata.report.survey import Scope
from mmdata.runs.run_evaluation import evaluate_run
from mmdata.training.data.mesh_search import may_hold_meshes
from tests.families.test_vision_families import WIDE
from tests.families.vision_families import build, processor_and_config, save, write_config
from tests.samples import write_jsonl
from tests.training.support import LOGGED, logged, run
from tests.transforms.tokens.chats import chat

pytestmark = pytest.mark.filterwarnings("ignore:.*held-out", "ignore:FSDP needs several")
NF4 = "model_kwargs.quantization_config={load_in_4bit: true, bnb_4bit_quant_type: nf4}"
NO_MESHES = ("dataset.column_map.mesh=null", "mesh_encoder.fields=[]")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save("qwen3_vl", tmp_path_factory.mktemp("qwen3_vl"))


@pytest.fixture
def config(folder, rows_file):
    return write_config(folder, rows_file)


def test_a_run_loads_with_the_arguments_that_it_was_trained_with(config):
    result = run(config, "model_kwargs={attn_implementation: eager, dtype: bfloat16}", "eval_dataset=null")
    model = mmdata.load_run(result.folder).model.language_model
    assert model.config.get_text_config()._attn_implementation == "eager"
    assert model.get_input_embeddings().weight.dtype == torch.bfloat16


def test_the_processor_comes_from_the_models_revision(config):
    transform = load_config(
        config, ["model_kwargs.revision=v2", "transform.processor_kwargs.max_pixels=256"]
    ).transform_component
    assert transform["processor_kwargs"] == {"revision": "v2", "max_pixels": 256}


def test_a_run_keeps_a_setting_that_its_processor_does_not_save(rows_file, tmp_path):
    config = write_config(save("internvl", tmp_path / "internvl"), rows_file)
    result = run(config, "transform.processor_kwargs.crop_to_patches=false", "eval_dataset=null")
    assert len(mmdata.load_run(result.folder).transform(chat([WIDE, "q"], "a"))["pixel_values"]) == 1


@pytest.mark.slow
def test_qlora_learns_resumes_exactly_and_loads_quantized(config):
    steps = (
        *LOGGED,
        NF4,
        "training.max_steps=4",
        "training.save_steps=2",
        "training.lr_scheduler_type=constant",
    )
    whole = run(config, *steps, "training.eval_on_start=true", "training.per_device_train_batch_size=5")
    assert logged(whole.log)[-1] < logged(whole.log)[0] - 0.1
    assert whole.metrics["loss"] < logged(whole.log, "eval_loss")[0] - 0.1
    again = [
        f"training.resume_from_checkpoint={whole.folder.parent / 'checkpoint-2'}",
        "training.per_device_train_batch_size=5",
        "training.output_dir=${config_dir}/again",
    ]
    with pytest.raises(DataError, match=r"model_kwargs\.quantization_config was"):
        run(config, *steps, *again, "model_kwargs.quantization_config=null")
    assert logged(run(config, *steps, *again).log) == logged(whole.log)
    layer = mmdata.load_run(whole.folder).model.language_model.get_decoder().layers[0].mlp.up_proj
    assert layer.weight.quant_state.quant_type == "nf4"
    assert evaluate_run(whole.folder)[0].metrics["loss"] == pytest.approx(whole.metrics["loss"], rel=1e-4)


def test_an_evaluation_leaves_qloras_gradients_as_they_were_on_any_cpu(folder, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    settings = {"quantization_config": {"load_in_4bit": True}}
    model = load_language_model(str(folder), {}, bf16=False, model_kwargs=settings)
    tokens, weights = torch.arange(8)[None], [each for each in model.parameters() if each.requires_grad]
    before = torch.autograd.grad(model.train()(tokens, labels=tokens).loss, weights)
    with torch.no_grad():
        model.eval()(tokens)
    after = torch.autograd.grad(model.train()(tokens, labels=tokens).loss, weights)
    torch.testing.assert_close(after, before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "settings", [{"attn_implementation": "someone/kernel"}, {"use_kernels": True}, {"weights_only": False}]
)
def test_a_runs_model_kwargs_load_no_code_unasked(config, settings):
    file = run(config, "eval_dataset=null").folder / "run.json"
    record = json.loads(file.read_text())
    record["config"]["model_kwargs"] = settings
    file.write_text(json.dumps(record))
    with pytest.raises(DataError, match="--trust-code"):
        mmdata.load_run(file.parent)


@pytest.mark.parametrize(
    ("overrides", "reason", "inspect_sees"),
    [
        (["model_kwargs.device_map=auto"], "device_map is not supported", True),
        (["model_kwargs.dtype=bf16"], "model_kwargs.dtype", True),
        (["model_kwargs.quantization_config.load_in_4_bit=true"], "Did you mean 'load_in_4bit'", True),
        ([NF4, "lora=null"], "quantized weights cannot train", True),
        ([NF4, "lora=null", "freeze=[language_model]"], "quantized weights cannot train", True),
        ([NF4, "training.fsdp=true"], "cannot be sharded", True),
        (
            [
                "dataset.packed=true",
                "transform.max_seq_len=99",
                "model_kwargs.attn_implementation=flash_attention_2",
            ],
            "one pack",
            True,
        ),
        (["mesh_encoder.fields=[pressure]"], "pressure", True),
        (["mesh_encoder=null"], "turns mesh_encoder off", True),
        (["model_kwargs.attn_implementaton=eager"], "Did you mean 'attn_implementation'", True),
        (["model_kwargs.dtpye=float32"], "Did you mean 'dtype'", True),
        (["model_kwargs.no_such_thing=1"], "no_such_thing", False),
        ([NF4, "model_kwargs.quantization_config.bnb_4bit_quant_type=nf5"], "bnb_4bit_quant_type", True),
        ([NF4, "lora.modules_to_save=[merger]"], "llm_int8_skip_modules", False),
        (["model_kwargs.dtype=float16", "lora=null"], "cannot train in float16", True),
        (["lora.target_modules=[qproj]"], "no layer 'qproj'", True),
    ],
)
def test_settings_that_cannot_train_are_refused_before_the_store(config, overrides, reason, inspect_sees):
    assert_refused(config, [*overrides, "eval_dataset=null"], reason, inspect_sees)


def assert_refused(config, overrides, reason, inspect_sees=True):
    with pytest.raises(DataError, match=reason):
        run(config, *overrides)
    assert not list(config.parent.glob("store*"))
    if inspect_sees:
        report = inspect_source(config, overrides, None, Scope())
        assert not report.ok
        assert reason in str(report.problems)


@pytest.mark.parametrize(
    ("model_config", "overrides", "reason"),
    [
        (hf.T5Config, [], "no class that generates text"),
        (hf.Florence2Config, [], "an encoder with a decoder"),
        (hf.LlamaConfig, [], "takes no images"),
        (lambda: processor_and_config("llava")[1], [], "does not take"),
        (
            lambda: processor_and_config("qwen3_5")[1],
            ["dataset.packed=true", "transform.max_seq_len=99"],
            "cannot take packs",
        ),
    ],
)
def test_a_model_that_cannot_train_is_refused_before_the_store(
    config, folder, tmp_path, model_config, overrides, reason
):
    model_config().save_pretrained(tmp_path / "other")
    assert_refused(config, [f"model={tmp_path / 'other'}", f"transform.model={folder}", *overrides], reason)


def test_a_late_mesh_without_an_encoder_is_refused_before_the_store(config, rows_file):
    rows = [
        {"question": "q", "answer": "a", "picture": None, "geometry": mesh} for mesh in (None, "long.ply")
    ]
    source = write_jsonl(rows_file.with_name("late.jsonl"), rows)
    overrides = [f"dataset.source={source}", "eval_dataset=null", "mesh_encoder=null"]
    assert_refused(config, overrides, "turns mesh_encoder off")


@pytest.mark.parametrize(
    "overrides",
    [
        ["lora.trainable_token_indices=[5, 6]", "model_kwargs.low_cpu_mem_usage=true"],
        [
            NF4,
            "lora.modules_to_save=[merger]",
            "model_kwargs.quantization_config.llm_int8_skip_modules=[model.visual.merger, lm_head]",
        ],
    ],
    ids=["tokens", "connector"],
)
def test_weights_that_train_beside_the_adapter_are_saved(config, overrides):
    result = run(config, *overrides, "training.learning_rate=0.01")
    assert evaluate_run(result.folder)[0].metrics["loss"] == pytest.approx(result.metrics["loss"], rel=1e-4)


@pytest.mark.parametrize("change", ["keep_tokens=['<|box_start|>']", "template_kwargs.style=short"])
def test_resuming_with_other_tokens_is_refused(config, tmp_path, change):
    processor, model = build("qwen3_vl")
    processor.tokenizer.add_tokens(["<|box_start|>"], special_tokens=True)
    for each in (processor, model):
        each.save_pretrained(tmp_path / "boxes")
    saving = (f"model={tmp_path / 'boxes'}", "training.save_steps=2", "training.resume_from_checkpoint=true")
    run(config, *saving, "eval_dataset=null")
    with pytest.raises(DataError, match=r"transform\.(keep_tokens|template_kwargs) was"):
        run(config, *saving, "eval_dataset=null", f"transform.{change}")


def test_pairs_are_refused_before_the_store(config, tmp_path):
    rows = write_jsonl(tmp_path / "pairs.jsonl", [{"prompt": "q", "chosen": "a", "rejected": "b"}])
    overrides = [
        f"dataset={{_component_: mmdata.preference_dataset, source: {rows}}}",
        "eval_dataset=null",
        "mesh_encoder=null",
    ]
    assert_refused(config, overrides, "set `objective: dpo`")


def test_plain_rows_and_packs_are_refused_under_dpo(config):
    assert_refused(config, ["objective=dpo"], "these rows have one answer")
    assert_refused(config, ["objective=dpo", "dataset.packed=true"], "leave out dataset.packed")


@pytest.mark.parametrize("store", [[], ["store=null"]])
def test_rows_without_meshes_make_a_run_without_an_encoder(config, store):
    saving = ("training.save_steps=2", "training.resume_from_checkpoint=true")
    run(config, *NO_MESHES, *store, *saving)
    result = run(config, *NO_MESHES, *store, *saving, "training.max_steps=3")
    assert not list(result.folder.parent.rglob("mesh_encoder*"))
    assert mmdata.load_run(result.folder).model.mesh_encoder is None
    with pytest.raises(DataError, match="the run has no mesh encoder"):
        evaluate_run(result.folder, ["eval_dataset.column_map.mesh=geometry"])


def test_an_encoder_stays_for_held_out_meshes_or_from_an_earlier_stage(config, rows_file):
    columns = "column_map: {input: question, output: answer, mesh: geometry}"
    held_out = f"eval_dataset={{_component_: mmdata.vqa_dataset, source: {rows_file}, {columns}}}"
    assert (run(config, *NO_MESHES, held_out).folder / "mesh_encoder.safetensors").exists()
    first = run(config, "mesh_encoder.fields=[]", "eval_dataset=null").folder
    second = run(config, *NO_MESHES, f"init_from={first}", "training.output_dir=${config_dir}/second").folder
    assert (second / "mesh_encoder.safetensors").exists()


def test_one_empty_mesh_in_the_last_row_counts(folder, tmp_path):
    rows = [{"input": "q", "output": "a", "mesh": mesh} for mesh in (None, None, Mesh(torch.empty(0, 3)))]
    transform = mmdata.HuggingFaceTransform(folder)
    for n_rows in (2, 3):
        dataset = mmdata.vqa_dataset(transform, source=rows[:n_rows])
        found = [may_hold_meshes(each) for each in (dataset, mmdata.prepare(dataset, tmp_path / "store"))]
        assert found == [n_rows == 3] * 2
