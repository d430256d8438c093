import json
from unittest import mock

import pytest
import torch

import mmdata
from mmdata import DataError
from mmdata.config.config import load_config
from mmdata.training import recipe
from tests.samples import write_jsonl
from tests.training.support import RESUME, assert_same_weights, logged, run

ALIGN = ("objective=align", "lora=null")
PATCHES = ("mesh_encoder={_component_: mmdata.PatchEncoder, width: 16, n_patches: 16}",)

pytestmark = pytest.mark.filterwarnings("ignore:.*learns nothing from rows")


def rows_of(config_file, *rows):
    named = [dict(zip(("question", "answer", "geometry"), row, strict=True)) for row in rows]
    return f"dataset.source={write_jsonl(config_file.parent / 'own.jsonl', named)}"


def embedded(result):
    """Yield each sample's mesh embeddings and the ids of its answer."""
    collator = mmdata.Collator(result.transform)
    for sample in result.dataset:
        batch = collator([sample])
        inputs = (batch[f"mesh_{name}"] for name in ("points", "normals", "fields", "point_offsets"))
        yield result.model.mesh_encoder.eval()(*inputs)[0], [n for n in sample["labels"] if n != -100]


@pytest.mark.parametrize("n_tokens", [1, 3, 12])
def test_loss_equals_a_plain_reference(small_config, n_tokens):
    rows = rows_of(small_config, ("A?", "a long caption", "long.ply"), ("B?", "no", "short.ply"))
    settings = (f"transform.mesh_tokens={n_tokens}", "mesh_encoder.learning_rate=0", "training.max_steps=1")
    result = run(small_config, *ALIGN, rows, *settings)
    table, pairs = result.model.language_model.get_input_embeddings().weight, list(embedded(result))
    background = sorted({int(each) for each in torch.linspace(0, len(table) - 1, 128)})
    rivals = sorted({*background, *(token for _, answer in pairs for token in answer)})
    losses = []
    for embeddings, answer in pairs:
        answer += answer[-1:] * (n_tokens - len(answer))
        for place, embedding in enumerate(embeddings):
            distances = (embedding - table).square().sum(1) / table[background].var(0).sum()
            own = [token for at, token in enumerate(answer) if int(at / len(answer) * n_tokens) == place]
            losses.append((6 * distances[own] + (-5 * distances[rivals]).logsumexp(0)).mean().item())
    assert logged(result.log) == pytest.approx([sum(losses) / len(losses)], rel=1e-4)


def test_embeddings_come_to_spell_the_answer_with_no_pass_through_the_language_model(small_config):
    rows = rows_of(small_config, ("Size?", "long", "long.ply"), ("Size?", "short", "short.ply"))
    passes, build_model = [], recipe.build_model

    def watched(*arguments):
        model = build_model(*arguments)
        model.language_model.get_decoder().register_forward_hook(lambda *_: passes.append(1))
        return model

    settings = ("transform.mesh_tokens=8", "training.max_steps=60", "mesh_encoder.learning_rate=1e-2")
    with mock.patch.object(recipe, "build_model", watched):
        result = run(small_config, *ALIGN, *PATCHES, rows, *settings, "eval_dataset=${dataset}")
    table = result.model.language_model.get_input_embeddings().weight
    for embeddings, answer in embedded(result):
        assert torch.cdist(embeddings, table).argmin(1).tolist() == (answer + answer[-1:] * 8)[:8]
    assert (passes, result.metrics["token_accuracy"], result.predictions) == ([], 1, [])
    assert result.metrics["loss"] < logged(result.log, "eval_loss")[0] / 10


def test_loss_does_not_depend_on_how_a_step_is_split(small_config, tmp_path):
    with pytest.warns(UserWarning, match="learns nothing from rows without a mesh"):
        whole = run(small_config, *ALIGN, "training.per_device_train_batch_size=4")
    split = ("training.per_device_train_batch_size=1", "training.gradient_accumulation_steps=4")
    parts = run(small_config, *ALIGN, *split, f"training.output_dir={tmp_path / 'parts'}")
    assert logged(parts.log) == pytest.approx(logged(whole.log), rel=1e-4)


def test_it_resumes_exactly_and_sft_starts_from_it(small_config, tmp_path):
    stage = (*ALIGN, *PATCHES, "training.save_steps=2")
    whole = run(small_config, *stage)
    checkpoint = f"training.resume_from_checkpoint={tmp_path / 'run' / 'checkpoint-2'}"
    assert_same_weights(
        whole.folder,
        run(small_config, *stage, checkpoint, f"training.output_dir={tmp_path / 'again'}").folder,
    )
    assert json.loads((whole.folder / "weights.json").read_text())["language_model"] == "frozen"
    frozen = ("freeze=[mesh_encoder, mesh_projector]", f"init_from={whole.folder}", RESUME)
    second = run(small_config, *PATCHES, *frozen, f"training.output_dir={tmp_path / 'second'}")
    loaded = mmdata.load_run(second.folder).model.mesh_encoder
    torch.testing.assert_close(loaded.state_dict(), whole.model.mesh_encoder.state_dict(), rtol=0, atol=0)


def test_held_out_rows_without_meshes_are_refused(small_config):
    held_out = {"_component_": "mmdata.instruct_dataset", "source": [{"input": "A?", "output": "B"}]}
    with pytest.raises(DataError, match="eval_dataset has none"):
        run(small_config, *ALIGN, eval_dataset=held_out)


def test_it_needs_no_word_on_lora_or_freezing(small_config):
    config = load_config(
        {
            "model": "m",
            "dataset": load_config(small_config).dataset,
            "objective": "align",
            "training": {"output_dir": "run"},
        }
    )
    assert (config.lora, config.freeze) == (None, ["language_model", "vision_tower", "connector"])


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("lora={r: 2}", "lora"),
        ("mesh_encoder=null", "mesh_encoder"),
        ("dataset.packed=true", "packed"),
        ("training.neftune_noise_alpha=5", "neftune"),
        ("dataset.train_on_input=true", "train_on_input"),
        ("objective={_component_: mmdata.Align, temperature: 0}", "temperature"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_config(small_config, override, named):
    with pytest.raises(DataError, match=named):
        load_config(small_config, [*ALIGN, override])
