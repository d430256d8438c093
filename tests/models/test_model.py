import pytest
import torch
import transformers

from mmdata import Collator, DataError, multimodal_instruct_dataset
from mmdata.models.encoders.pointnet import MeshEncoder
from mmdata.models.language_model import load_language_model
from mmdata.models.model import MeshLanguageModel
from tests.samples import COLUMN_MAP, strip

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}


@pytest.fixture
def samples(vlm_transform, rows_file):
    return list(multimodal_instruct_dataset(vlm_transform, source=rows_file, column_map=COLUMN_MAP))


@pytest.fixture
def collate(vlm_transform):
    return Collator(vlm_transform, mesh_fields=["heat"])


def encoder(n_tokens=3):
    return MeshEncoder(field_width=1, width=16, n_tokens=n_tokens, hidden_size=32)


def build(folder, **options):
    torch.manual_seed(0)
    return MeshLanguageModel(load_language_model(str(folder), {}, bf16=False), encoder(), **options)


def test_encoder_ignores_point_order_and_batch_company(collate):
    model = encoder()

    def encode(*meshes):
        batch = collate([{"tokens": [1], "meshes": meshes}])
        return model(*(batch[f"mesh_{name}"] for name in ("points", "normals", "fields", "point_offsets")))

    together = encode(strip(9), strip(2).slice_points([]), strip(2).slice_points([3, 1, 0, 2]))
    assert together.shape == (3, 3, 32)
    assert together.isfinite().all()
    torch.testing.assert_close(together[[0, 2]], torch.cat([encode(strip(9)), encode(strip(2))]))


@pytest.mark.parametrize("cache", [False, True])
def test_loss_without_meshes_is_the_stock_models(tiny_vlm, samples, collate, cache):
    model = build(tiny_vlm, cache_image_features=cache).eval()
    batch = collate([samples[1], samples[3], samples[1]])
    torch.testing.assert_close(model(**batch)["loss"], model.language_model(**batch).loss)


def test_cached_tiles_skip_the_tower_and_change_no_gradient(tiny_vlm, samples, collate):
    gradients, tiles_seen = [], []
    for cache in (False, True):
        model, seen = build(tiny_vlm, cache_image_features=cache).eval(), []
        tower = model.language_model.get_base_model().model.connector
        tower.register_forward_hook(lambda _, inputs, output, seen=seen: seen.append(len(output)))
        for _ in range(2):
            model(**collate(samples))["loss"].backward()
        gradients.append([parameter.grad for parameter in model.parameters() if parameter.requires_grad])
        tiles_seen.append(sum(seen))
    assert tiles_seen == [8, 2]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SIZES),
        transformers.Gemma2Config(**SIZES, head_dim=8, final_logit_softcapping=0.05),
        transformers.GraniteConfig(**SIZES, logits_scaling=0.1),
        transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2),
    ],
    ids=lambda config: config.model_type,
)
def test_logits_for_labels_alone_give_the_stock_loss_and_gradients(config):
    torch.manual_seed(0)
    stock = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokens = torch.randint(50, (3, 9))
    batch = {"input_ids": tokens, "labels": tokens.masked_fill(torch.rand(3, 9) < 0.6, -100)}
    n_logits = []
    stock.get_output_embeddings().register_forward_hook(
        lambda *call: n_logits.append(call[2].shape[:2].numel())
    )
    losses = [model(**batch)["loss"] for model in (stock, MeshLanguageModel(stock, None))]
    torch.testing.assert_close(*([loss, *torch.autograd.grad(loss, stock.parameters())] for loss in losses))
    assert n_logits == [27, (batch["labels"][:, 1:] != -100).sum()]


def test_every_trained_weight_has_a_gradient_whatever_the_media(tiny_vlm, samples, collate):
    model = MeshLanguageModel(load_language_model(str(tiny_vlm), None, bf16=False), encoder())
    model(**collate([samples[3]]))["loss"].backward()
    assert [name for name, weights in model.named_parameters() if weights.grad is None] == []
    assert not any(weights.grad.any() for weights in model.mesh_encoder.parameters())


def test_frozen_parts_stay_in_evaluation_mode(tiny_vlm):
    model = build(tiny_vlm)
    tower = model.language_model.get_base_model().model.vision_model
    assert (model.train().mesh_encoder.training, tower.training) == (True, False)
    model.mesh_encoder.requires_grad_(False)
    assert (model.train().mesh_encoder.training, model.language_model.training) == (False, True)


def test_encoder_keeps_float32_under_autocast():
    model, inputs = (
        encoder(),
        (torch.ones(1, 3), torch.ones(1, 3), torch.tensor([[101_325.0]]), torch.tensor([0, 1])),
    )
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = model(*inputs)
    assert torch.equal(embeddings, model(*inputs))


def test_loss_of_a_mixed_batch_is_the_mean_over_its_tokens(tiny_vlm, samples, collate):
    model = build(tiny_vlm)
    n_trained = torch.tensor(sum(sample["mask"].count(False) for sample in samples))
    one_by_one = sum(model(**collate([sample]), num_items_in_batch=n_trained)["loss"] for sample in samples)
    torch.testing.assert_close(model(**collate(samples))["loss"], one_by_one)


@pytest.mark.parametrize("key", ["mesh_points", "mesh_normals", "mesh_fields", "pixel_values"])
def test_every_input_reaches_the_loss(tiny_vlm, samples, collate, key):
    model, batch = build(tiny_vlm), collate(samples[:1])
    assert abs(model(**batch)["loss"] - model(**{**batch, key: -batch[key]})["loss"]) > 1e-4


@pytest.mark.parametrize("beams", [1, 2])
def test_batched_generation_equals_one_by_one(tiny_vlm, vlm_transform, rows_file, beams):
    dataset = multimodal_instruct_dataset(vlm_transform, source=rows_file, column_map=COLUMN_MAP)
    prompts = [vlm_transform({"messages": dataset.messages(index)}, inference=True) for index in range(5)]
    model, collate = (
        build(tiny_vlm).eval(),
        Collator(vlm_transform, mesh_fields=["heat"], padding_side="left"),
    )
    alone = [model.generate(collate([prompt]), max_new_tokens=3, num_beams=beams) for prompt in prompts]
    assert (
        model.generate(collate(prompts), max_new_tokens=3, num_beams=beams).tolist()
        == torch.cat(alone).tolist()
    )


def test_media_that_would_be_ignored_is_an_error(tiny_vlm, samples, collate):
    model, batch = build(tiny_vlm), collate(samples[:1])
    for key, reason in [("pixel_values", "no 'pixel_values'"), ("mesh_token_mask", "0 mesh placeholders")]:
        with pytest.raises(DataError, match=reason):
            model(**{name: value for name, value in batch.items() if name != key})
    with pytest.raises(DataError, match="uint8 pixels"):
        model(**batch | {"pixel_values": batch["pixel_values"].byte()})
    for model.mesh_encoder, reason in [(encoder(n_tokens=4), "3 mesh placeholders for 4"), (None, "off")]:
        with pytest.raises(DataError, match=reason):
            model(**batch)


def test_lora_adapts_only_the_language_model(tiny_vlm):
    model = load_language_model(str(tiny_vlm), {"target_modules": ["q_proj"]}, bf16=False)
    assert model.targeted_module_names == [f"model.text_model.layers.{n}.self_attn.q_proj" for n in (0, 1)]
    with pytest.raises(DataError, match="Did you mean 'q_proj'"):
        load_language_model(str(tiny_vlm), {"target_modules": ["qproj"]}, bf16=False)
