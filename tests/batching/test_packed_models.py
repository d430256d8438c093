"""A packed batch gives each sample the logits and loss that it has alone."""

import json
import pickle

import pytest
import torch
import transformers as hf

from mmdata import Collator, DataError, HuggingFaceTransform, PackedDataset, prepare, text_completion_dataset
from mmdata.datasets.sample import finish_sample
from mmdata.families.packs import TEXT_MODELS
from tests.families.test_vision_families import ROWS
from tests.families.vision_families import FAMILIES, build
from tests.transforms.tokens.chats import chat

pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template writes no end")

TINY = {
    "vocab_size": 40, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 4, "head_dim": 16,
    "num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 64, "sliding_window": 4,
    "initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
    "num_experts": 2, "num_local_experts": 2, "n_routed_experts": 2, "num_experts_per_tok": 1, "n_group": 1,
    "topk_group": 1, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16,
}  # fmt: skip
SLIDING = {"use_sliding_window": True, "max_window_layers": 2}
SETTINGS = {
    "qwen2": SLIDING,
    "qwen3": SLIDING,
    "qwen2_moe": SLIDING,
    "qwen3_moe": {"use_sliding_window": True},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gemma4_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "vocab_size_per_layer_input": 40,
    },
    "deepseek_v3": {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 16, "qk_nope_head_dim": 8},
    "gptj": {"rotary_dim": 8},
}


def tiny_model(kind, **settings):
    config_class = hf.CONFIG_MAPPING[kind]
    known = vars(config_class()).keys() | config_class.attribute_map.keys()
    config = config_class(**{k: v for k, v in TINY.items() if k in known} | SETTINGS.get(kind, {}) | settings)
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def text_samples():
    """Every token is trained, the first too."""
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(3, 40, (n,), generator=generator) for n in (9, 2, 14, 1, 7, 11, 1, 3)]
    return [finish_sample({"tokens": row, "mask": [False] * len(row)}, []) for row in rows]


@torch.no_grad()
def assert_packs_equal_samples(model, collate, samples, packs, tolerance=1e-3):
    batch = collate(list(packs))
    output = model(**batch)
    for row in range(len(packs)):
        alone = torch.cat([model(**collate([samples[i]])).logits[0] for i in packs.sample_indices(row)])
        torch.testing.assert_close(output.logits[row, : len(alone)], alone, atol=tolerance, rtol=tolerance)
    expected = model(**collate(list(samples))).loss
    torch.testing.assert_close(output.loss, expected, atol=tolerance / 10, rtol=tolerance / 10)


@pytest.mark.parametrize("kind", sorted(TEXT_MODELS))
def test_every_accepted_text_model_keeps_samples_apart(kind):
    model, samples = tiny_model(kind), text_samples()
    packs = PackedDataset(samples, max_seq_len=22)
    for attention in ["eager", "sdpa"] if model._supports_sdpa else ["eager"]:
        model.set_attn_implementation(attention)
        assert_packs_equal_samples(model, Collator(model=model), samples, packs)


@pytest.mark.parametrize("kind", sorted(TEXT_MODELS))
def test_packs_are_taken_under_flash_attention_only_if_it_is_given_their_positions(kind):
    model, seen = tiny_model(kind), []
    packs = list(PackedDataset(text_samples(), max_seq_len=100))

    def attention(module, query, key, value, mask, position_ids=None, **_):
        seen.append(position_ids is not None)
        return value.new_zeros(*query.transpose(1, 2).shape[:3], value.shape[-1]), None

    hf.AttentionInterface.register("watched", attention)
    model.set_attn_implementation("watched")
    model(**Collator(model=model)(packs))
    collate = Collator(
        model=type(model.config).from_dict(model.config.to_dict(), attn_implementation="flash_attention_2")
    )
    if seen and all(seen):
        assert "position_ids" in collate(packs)
    else:
        with pytest.raises(DataError, match="flash attention would mix"):
            collate(packs)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_one_batch_serves_half_precision_too(kind, attention, dtype):
    model, samples = tiny_model(kind).to(dtype), text_samples()
    model.set_attn_implementation(attention)
    packs = PackedDataset(samples, max_seq_len=22)
    assert_packs_equal_samples(model, Collator(model=model.config), samples, packs, tolerance=0.1)


def test_gradients_are_those_of_the_samples():
    model, samples, gradients = tiny_model("mistral").train(), text_samples(), []
    for items in (samples, list(PackedDataset(samples, max_seq_len=22))):
        gradients.append(torch.autograd.grad(model(**Collator(model=model)(items)).loss, model.parameters()))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_stock_trainer_takes_packs(tmp_path):
    losses = []
    for dataset in (text_samples(), PackedDataset(text_samples(), max_seq_len=22)):
        settings = {"max_steps": 2, "learning_rate": 1e-2, "use_cpu": True, "save_strategy": "no"}
        arguments = hf.TrainingArguments(tmp_path, remove_unused_columns=False, **settings)
        model = tiny_model("llama")
        trainer = hf.Trainer(model, arguments, data_collator=Collator(model=model), train_dataset=dataset)
        losses.append(trainer.train().training_loss)
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.fixture(scope="module", params=[name for name in FAMILIES if name != "qwen3_5"])
def family(request):
    processor, model = build(request.param)
    transform = HuggingFaceTransform(processor, mesh_tokens=3)
    return model, transform, [finish_sample(transform(chat(*row)), []) for row in ROWS]


def two_or_three_packs(samples):
    lengths = [len(sample["tokens"]) for sample in samples]
    packs = PackedDataset(samples, max_seq_len=max(*lengths, sum(lengths) * 2 // 3))
    assert 1 < len(packs) < 4
    return packs


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_vision_families_keep_samples_with_images_and_meshes_apart(family, attention):
    model, transform, samples = family
    model.set_attn_implementation(attention)
    collate = pickle.loads(pickle.dumps(Collator(transform, model=model.config)))
    assert_packs_equal_samples(model, collate, samples, two_or_three_packs(samples))


def test_vision_families_from_a_store_and_known_only_by_their_processor(family, tmp_path):
    model, transform, samples = family
    packs = PackedDataset(prepare(samples, tmp_path / "store"), max_seq_len=10_000)
    with pytest.warns(UserWarning, match="the model is not known"):
        assert_packs_equal_samples(model, Collator(transform), samples, packs)


def test_vision_families_on_plain_text(family):
    model, transform, _ = family
    samples = text_completion_dataset(transform, [{"text": text} for text in ("one two", "three", "4 5 6")])
    packs = PackedDataset(samples, max_seq_len=100)
    assert_packs_equal_samples(model, Collator(transform, model=model), samples, packs)


@pytest.mark.filterwarnings("error:the model is not known")
@pytest.mark.parametrize("name", ["vlm", "lm"])
@pytest.mark.hub
def test_model_is_found_from_the_transform(request, name):
    folder, transform = (request.getfixturevalue(each) for each in (f"tiny_{name}", f"{name}_transform"))
    model_class = hf.AutoModelForImageTextToText if name == "vlm" else hf.AutoModelForCausalLM
    samples = [finish_sample(transform(chat(*row)), []) for row in (ROWS if name == "vlm" else ROWS[::3] * 2)]
    model = model_class.from_pretrained(folder)
    assert_packs_equal_samples(model, Collator(transform), samples, two_or_three_packs(samples))


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (hf.MambaConfig(), "a mamba model cannot take packs: 'mamba' is not among"),
        (hf.Qwen3NextConfig(), "'qwen3_next' is not among"),
        (hf.Qwen3_5Config(), "'qwen3_5' is not among"),
        (hf.GPTBigCodeConfig(attn_implementation="flash_attention_2"), "flash attention"),
        (hf.Lfm2Config(), "'lfm2' is not among"),
        (hf.BloomConfig(), "'bloom' is not among"),
        (hf.Llama4TextConfig(), "'llama4_text' is not among"),
        (hf.FalconConfig(alibi=True), "ALiBi"),
        (hf.LlavaConfig(text_config=hf.JambaConfig()), "a llava model cannot take packs: 'jamba' is not"),
        (hf.Gemma3TextConfig(use_bidirectional_attention=True), "not causal"),
        (hf.LlamaConfig(is_causal=False), "not causal"),
        (hf.MixtralConfig(output_router_logits=True), "would count the padding"),
        (hf.LlamaConfig(attn_implementation="flash_attention_2"), "only in a batch of one pack"),
    ],
    ids=lambda value: getattr(value, "model_type", ""),
)
def test_model_that_would_mix_samples_is_refused_packs_but_not_samples(config, reason):
    collate = Collator(model=config)
    assert collate(text_samples())["input_ids"].shape == (8, 14)
    with pytest.raises(DataError, match=reason):
        collate(list(PackedDataset(text_samples(), max_seq_len=22)))


@pytest.mark.parametrize("kind", ["mamba", "home_made"])
def test_refusal_names_the_transforms_model(lm_transform, tmp_path, kind):
    lm_transform.tokenizer.save_pretrained(tmp_path)
    transform = HuggingFaceTransform(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(DataError, match=rf"{tmp_path.name} \({kind}\) cannot take packs"):
        Collator(transform)(list(PackedDataset(text_samples(), max_seq_len=22)))


def test_unknown_model_is_an_error_where_a_guess_would_not_do(tmp_path):
    packs = list(PackedDataset([{"tokens": [1], "labels": [1], "mm_token_type_ids": [0]}], max_seq_len=2))
    with pytest.raises(DataError, match=r"\['mm_token_type_ids'\] depends on the model"):
        Collator()(packs)
    with pytest.raises(DataError, match="cannot find the config"):
        Collator(model=tmp_path)(packs)
    with pytest.raises(DataError, match="not a Linear"):
        Collator(model=torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("kinds", "reason"), [([0, 0, 0, 0], "must mark one image"), ([0, 1, 1, 1], "cannot have 3 tokens")]
)
def test_image_grid_must_match_its_tokens(kinds, reason):
    sample = {"tokens": [1] * 4, "labels": [1] * 4, "mm_token_type_ids": kinds, "image_grid_thw": [[1, 4, 4]]}
    with pytest.raises(DataError, match=reason):
        Collator(model=hf.Qwen2VLConfig())(list(PackedDataset([sample], max_seq_len=4)))
