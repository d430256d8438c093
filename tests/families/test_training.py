"""Each family's tiny random model, from rows to a run that answers."""

import pytest
import torch

import mmdata
from mmdata import Collator, HuggingFaceTransform, MeshEncoder, MeshLanguageModel, PreparedDataset, prepare
from mmdata.datasets.sample import finish_sample
from mmdata.families.parts import ModelParts
from mmdata.models.language_model import load_language_model
from mmdata.ranks import Ranks
from mmdata.report.inspection import inspect_source
from mmdata.report.survey import Scope
from mmdata.runs.run_evaluation import evaluate_run
from mmdata.training.arguments import training_arguments
from mmdata.training.data.image_features import with_image_features
from tests.families.test_vision_families import MESH, ROWS, SQUARE, WITHOUT_MESHES, processors_own
from tests.families.vision_families import FAMILIES, build, save, write_config
from tests.samples import assert_same, strip
from tests.training.support import LOGGED, logged, run
from tests.transforms.tokens.chats import chat

pytestmark = pytest.mark.filterwarnings(
    "ignore:the model's chat template writes no end", "ignore:.*held-out", "error:8 bits cannot hold"
)
CLOSE = {"atol": 1e-4, "rtol": 2e-3}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def folder(family, tmp_path_factory):
    return save(family, tmp_path_factory.mktemp(family))


@pytest.fixture(scope="module")
def transform(folder):
    return HuggingFaceTransform(folder, mesh_tokens=3)


@pytest.fixture
def model(family):
    return MeshLanguageModel(
        build(family)[1], MeshEncoder(field_width=0, n_tokens=3, hidden_size=32, width=8)
    )


def dataset_of(transform, rows):
    source = [{"number": number} for number in range(len(rows))]
    return mmdata.SFTDataset(
        source=source, message_transform=lambda row: chat(*rows[row["number"]]), model_transform=transform
    )


def loss_and_gradients(loss, weights):
    return [loss, *torch.autograd.grad(loss, list(weights), materialize_grads=True)]


@pytest.mark.parametrize("rows", [WITHOUT_MESHES[1:], WITHOUT_MESHES[:1]], ids=["images", "text"])
def test_loss_and_gradients_are_the_stock_models_on_the_processors_own_batch(transform, model, rows):
    batch, stock = Collator(transform)(list(dataset_of(transform, rows))), model.train().language_model
    own = stock(**processors_own(transform.processor, rows), labels=batch["labels"]).loss
    ours = model(**batch)["loss"]
    torch.testing.assert_close(
        *(loss_and_gradients(each, stock.parameters()) for each in (ours, own)), **CLOSE
    )


@pytest.mark.parametrize("images", ["tiles", "encoded"])
def test_the_store_keeps_uint8_pixels_or_files_and_gives_the_same_batch(transform, tmp_path, images):
    dataset, collate = dataset_of(transform, ROWS), Collator(transform)
    stored = prepare(dataset, tmp_path / "store", images=images)
    assert_same(list(stored), list(dataset))
    small = PreparedDataset(stored.path, pixels="uint8")
    batch = collate(list(small))
    assert batch["pixel_values"].dtype == torch.uint8
    assert_same(small.normalize(batch), collate(list(dataset)))


@pytest.mark.parametrize("values_at_once", [0, 1 << 30], ids=["one by one", "as on a GPU"])
def test_cached_features_give_the_loss_and_gradients_of_pixels(
    family, transform, model, tmp_path, monkeypatch, values_at_once
):
    monkeypatch.setattr("mmdata.models.image_features._VALUES_AT_ONCE", {"cpu": values_at_once})
    dataset, collate = dataset_of(transform, ROWS), Collator(transform, model=model)
    arguments = training_arguments({"output_dir": str(tmp_path), "use_cpu": True})
    cached = with_image_features(
        prepare(dataset, tmp_path / "store"), model.language_model, collate, arguments, Ranks()
    )
    assert [("pixel_values" in each, "image_features" in each) for each in cached] == [
        (False, "pixel_values" in each) for each in dataset
    ]
    forms = [dataset, cached] + [mmdata.PackedDataset(cached, max_seq_len=2000)] * (family != "qwen3_5")
    weights = [*model.language_model.get_decoder().parameters(), *model.mesh_encoder.parameters()]
    expected, *others = (loss_and_gradients(model(**collate(list(each)))["loss"], weights) for each in forms)
    torch.testing.assert_close(others, [expected] * len(others), **CLOSE)


@pytest.mark.parametrize("beside", [[], [SQUARE]], ids=["alone", "with an image"])
def test_the_loss_depends_on_the_mesh(transform, model, beside):
    samples = [finish_sample(transform(chat([*beside, mesh, "q"], "a")), []) for mesh in (MESH, strip(30))]
    first, second = (model(**Collator(transform)([sample]))["loss"] for sample in samples)
    assert abs(first - second) > 1e-4
    assert all(each.any() for each in torch.autograd.grad(first, list(model.mesh_encoder.parameters())))


@pytest.mark.parametrize("beams", [1, 3])
def test_answers_in_a_mixed_batch_are_those_of_single_rows_and_of_the_stock_model(transform, model, beams):
    collate, stock = Collator(transform, padding_side="left"), model.eval().language_model
    settings = {
        "max_new_tokens": 3,
        "min_new_tokens": 3,
        "num_beams": beams,
        "pad_token_id": transform.pad_id,
    }
    prompts = [transform(chat(*row), inference=True) for row in ROWS]
    alone = [model.generate(collate([prompt]), **settings)[0].tolist() for prompt in prompts]
    for row, answer in zip(WITHOUT_MESHES, alone, strict=False):
        own = processors_own(transform.processor, [row[:-1]], add_generation_prompt=True)
        assert stock.generate(**own, **settings)[0, -3:].tolist() == answer
    caching = MeshLanguageModel(stock.requires_grad_(False), model.mesh_encoder, cache_image_features=True)
    for each in (model, caching.eval()):
        assert each.generate(collate(prompts), **settings).tolist() == alone


@torch.no_grad()
def test_an_answer_is_what_the_model_predicts_in_training(transform, model):
    """Decoding steps must keep the meshes and the positions of the first pass."""
    prompt = transform(chat([SQUARE, MESH, "q"], "a"), inference=True)
    settings = {
        "max_new_tokens": 3,
        "output_logits": True,
        "return_dict_in_generate": True,
        "eos_token_id": None,
    }
    media = [transform.tokenizer.convert_tokens_to_ids(each) for each in transform.special_tokens]
    output = model.eval().generate(Collator(transform)([prompt]), suppress_tokens=media, **settings)
    answer = output.sequences[0].tolist()
    types = {key: prompt[key] + [0] * 3 for key in prompt if key.endswith("token_type_ids")}
    whole = (
        prompt
        | types
        | {"tokens": prompt["tokens"] + answer, "labels": [-100] * len(prompt["tokens"]) + answer}
    )
    expected = torch.nn.functional.cross_entropy(torch.cat(output.logits), torch.tensor(answer))
    torch.testing.assert_close(model(**Collator(transform)([whole]))["loss"], expected, **CLOSE)


def test_freeze_knows_each_part(folder):
    def trained(*frozen, lora=None):
        stock = load_language_model(str(folder), lora, bf16=False, frozen=frozen)
        return {name for name, each in stock.named_parameters() if each.requires_grad}

    words = ("merger", "projector", "connector", "image_newline", "embed_vision")
    connector = {name for name in trained() if any(word in name for word in words)}
    tower = {name for name in trained() - connector if name.startswith("model.vis")}
    assert all((connector, tower))
    assert trained("language_model", "vision_tower") == connector
    assert trained("language_model", "connector") == tower
    assert trained("vision_tower", "connector") == trained() - connector - tower
    assert {name.split(".")[3] for name in trained(lora={})} <= {"language_model", "text_model"}


@pytest.mark.parametrize("frozen", [["vision_tower"], []])
def test_checkpointing_runs_no_backward_pass_through_a_frozen_tower(folder, transform, frozen):
    model = MeshLanguageModel(load_language_model(str(folder), None, bf16=False, frozen=frozen), None).train()
    batch = Collator(transform)(list(dataset_of(transform, WITHOUT_MESHES)))
    weights = [each for each in model.parameters() if each.requires_grad]
    expected, tower, needs_gradient = (
        loss_and_gradients(model(**batch)["loss"], weights),
        ModelParts(model.language_model).tower,
        [],
    )
    model.activation_checkpointing_enable()
    first = next(each for each in tower.modules() if isinstance(each, torch.nn.ModuleList))[0]
    first.register_forward_pre_hook(lambda _, inputs: needs_gradient.append(inputs[0].requires_grad))
    torch.testing.assert_close(loss_and_gradients(model(**batch)["loss"], weights), expected, **CLOSE)
    assert set(needs_gradient) == {not frozen}


@pytest.mark.slow
@pytest.mark.parametrize("lora", ["{}", "null"])
def test_inspect_train_eval_and_ask(folder, rows_file, lora):
    config = write_config(folder, rows_file)
    assert inspect_source(config, [], None, Scope()).ok
    result = run(config, *LOGGED, f"lora={lora}")
    unstored = run(
        config,
        *LOGGED,
        f"lora={lora}",
        "store=null",
        "eval_dataset=null",
        "training.output_dir=${config_dir}/other",
    )
    assert logged(result.log) == pytest.approx(logged(unstored.log), rel=1e-4)
    assert any(rows_file.parent.glob("store-*/features")) == (lora == "{}")
    scores = evaluate_run(result.folder)[0].metrics
    assert scores == pytest.approx({name: result.metrics[name] for name in scores}, rel=1e-4)
    assert scores["loss"] not in (scores["loss_meshes_shuffled"], scores["loss_images_shuffled"])
    loaded = mmdata.load_run(result.folder)
    media = {"image": rows_file.parent / "red.png", "mesh": rows_file.parent / "long.ply"}
    assert loaded.ask("Both?", **media) == result.predictions[0].generated
    beams = loaded.generate([{"question": "Both?", **media}, "Neither?"], num_beams=2)
    assert beams == [loaded.ask("Both?", **media, num_beams=2), loaded.ask("Neither?", num_beams=2)]
