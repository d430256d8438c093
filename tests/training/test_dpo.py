import math

import datasets
import pytest
import torch
import transformers
from peft import LoraConfig

import mmdata
from mmdata import DataError
from mmdata.config.config import load_config
from mmdata.training.objectives import dpo, reference
from mmdata.training.recipe import train
from tests.training.support import LOGGED, RESUME, assert_same_weights, logged, pairs_section, run

SAMPLED = "dataset.mesh_transform={_component_: mmdata.transforms.SamplePoints, n: 8}"


class Gradients(transformers.TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        named = ((name.removeprefix("language_model."), each.grad) for name, each in model.named_parameters())
        self.steps.append({name: each.clone() for name, each in named if each is not None})


def trl_steps(model, rows, lora, settings):
    import trl

    examples = [
        {
            "prompt": [{"role": "user", "content": row["prompt"]}],
            **{side: [{"role": "assistant", "content": row[side]}] for side in ("chosen", "rejected")},
            "images": [row["image"]],
        }
        for row in rows
    ]
    dataset = datasets.Dataset.from_list(examples).cast_column("images", datasets.List(datasets.Image()))
    stock = transformers.AutoModelForImageTextToText.from_pretrained(model)
    transformers.set_seed(42)
    trainer = trl.DPOTrainer(
        stock,
        None if lora else transformers.AutoModelForImageTextToText.from_pretrained(model),
        trl.DPOConfig(**settings, beta=0.5, max_length=None, bf16=False, activation_checkpointing=False),
        train_dataset=dataset,
        processing_class=transformers.AutoProcessor.from_pretrained(model),
        peft_config=lora and LoraConfig(**lora, task_type="CAUSAL_LM"),
        callbacks=[gradients := Gradients()],
    )
    collate = trainer.data_collator

    def without_line_break(examples):
        """TRL also trains on the line break after the end of the turn."""
        batch = collate(examples)
        batch["completion_mask"][range(2 * len(examples)), batch["attention_mask"].sum(dim=1) - 1] = 0
        return batch

    trainer.data_collator = without_line_break
    trainer.train()
    return trainer.state.log_history, gradients.steps


@pytest.mark.slow
@pytest.mark.parametrize(
    "lora",
    [None, {"r": 2, "lora_dropout": 0.5, "target_modules": r".*text_model.*\.(q|v)_proj"}],
    ids=["whole", "lora"],
)
def test_loss_and_gradients_equal_trls(tiny_vlm, rows_file, tmp_path, lora):
    answers = [
        ("Red.", "It is blue, I think.", "red"),
        ("Deep blue.", "Red", "blue"),
        ("Plain red", "No.", "red"),
    ]
    rows = [
        {
            "prompt": "What " * at + "colour?",
            "chosen": good,
            "rejected": bad,
            "image": str(rows_file.with_name(f"{name}.png")),
        }
        for at, (good, bad, name) in enumerate(answers)
    ]
    settings = {
        "output_dir": str(tmp_path / "run"),
        "max_steps": 3,
        "per_device_train_batch_size": 3,
        "optim": "sgd",
        "learning_rate": 0.1 if lora else 0.01,
        "max_grad_norm": 0,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    their_log, expected = trl_steps(tiny_vlm, rows, lora, settings)
    config = {
        "model": tiny_vlm,
        "objective": mmdata.DPO(beta=0.5),
        "dataset": {"_component_": "mmdata.preference_dataset", "source": rows},
        "store": tmp_path / "store",
        "mesh_encoder": None,
        "lora": lora,
        "callbacks": [gradients := Gradients()],
        # Ours splits each step unevenly, which must not matter.
        "training": settings | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2},
    }
    log = train(load_config(config)).log
    assert (tmp_path / "store" / "features").exists() == bool(lora)
    assert logged(log)[0] == pytest.approx(math.log(2))
    assert logged(log)[2] < 0.99 * math.log(2)
    assert logged(log) == pytest.approx(logged(their_log), rel=1e-4)
    assert logged(log, "reward_margin") == pytest.approx(logged(their_log, "rewards/margins"), abs=1e-4)
    assert logged(log, "reward_accuracy")[1:] == pytest.approx(logged(their_log, "rewards/accuracies")[1:])
    torch.testing.assert_close(gradients.steps, expected, rtol=1e-3, atol=1e-5)


@pytest.fixture
def pairs(rows_file):
    return ("objective=dpo", f"dataset={pairs_section(rows_file.parent)}")


def test_the_margin_rises_on_pairs_that_only_the_mesh_tells_apart(small_config, pairs, tiny_lm):
    settings = (*pairs, f"model={tiny_lm}", "dataset.split='train[:2]'", "training.max_steps=30")
    result = run(small_config, *settings, "eval_dataset=${dataset}", "training.eval_steps=15")
    # Without the mesh, the two pairs' margins are each other's negatives, and their mean stays 0.
    before, halfway, after = logged(result.log, "eval_reward_margin")
    assert before == 0 < halfway < after == result.metrics["reward_margin"]
    assert after > 0.1
    assert logged(result.log, "reward_accuracy")[-1] == result.metrics["reward_accuracy"] == 1
    assert result.metrics["loss"] < math.log(2) == pytest.approx(logged(result.log, "eval_loss")[0])
    assert result.metrics["preference_accuracy"] > result.metrics["preference_accuracy_meshes_shuffled"]


@pytest.fixture
def reference_passes(monkeypatch):
    """The number of pairs in each batch that the reference has run."""
    # `dpo` is imported before the patch, or it would take the patched function and count the model too.
    sizes, compute = [], dpo.pair_log_probs
    monkeypatch.setattr(
        reference, "pair_log_probs", lambda *given: sizes.append(len(out := compute(*given))) or out
    )
    return sizes


def test_the_reference_runs_once_on_each_pair_that_the_run_reaches(small_config, pairs, reference_passes):
    settings = (*pairs, "training.save_steps=1", "store=${config_dir}/store", RESUME)
    run(small_config, *settings, "training.max_steps=1")
    assert reference_passes == [2]
    run(small_config, *settings, "training.max_steps=7")
    assert reference_passes == [2, 2, 1]


@pytest.mark.parametrize("store", [[], ["store=${config_dir}/store"]])
def test_a_pair_that_is_edited_before_a_resume_gets_a_new_reference(small_config, pairs, store):
    still = ("training.learning_rate=0", "mesh_encoder.learning_rate=0", "training.save_steps=3", RESUME)
    run(small_config, *pairs, *still, *store, "training.max_steps=3")
    file = small_config.with_name("pairs.jsonl")
    file.write_text(file.read_text().replace("short.ply", "long.ply"))
    result = run(small_config, *pairs, *still, *store, "training.max_steps=6")
    assert logged(result.log) == pytest.approx([math.log(2)] * 6, abs=1e-5)


def test_pairs_with_equal_sides_are_counted_and_refused_if_all(small_config, pairs):
    file = small_config.with_name("pairs.jsonl")
    file.write_text(file.read_text().replace('"rejected": "long"', '"rejected": "short"'))
    with pytest.warns(UserWarning, match="1 of 5 pairs have the same tokens"):
        run(small_config, *pairs)
    with pytest.raises(DataError, match="all pairs have the same tokens"):
        run(small_config, *pairs, "dataset.split='train[:1]'")


def test_noise_in_the_margins_is_refused_or_named(small_config, pairs):
    with pytest.raises(DataError, match="neftune_noise_alpha"):
        run(small_config, *pairs, "training.neftune_noise_alpha=5")
    with pytest.warns(UserWarning, match="attention dropout"):
        run(small_config, *pairs, "model_kwargs.attention_dropout=0.1")


@pytest.mark.parametrize("lora", [[], ["lora=null"]], ids=["lora", "whole"])
def test_a_frozen_copy_gives_what_the_stored_values_do(small_config, pairs, reference_passes, lora):
    stored = run(small_config, *pairs, *lora)
    reference_passes.clear()
    # It counts as random, but keeps all the cells of these small meshes.
    every_cell = "dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 100}"
    swapped = run(small_config, *pairs, *lora, every_cell)
    assert reference_passes == [2, 2, 1, 2]
    for key in ("loss", "grad_norm"):
        assert logged(swapped.log, key) == pytest.approx(logged(stored.log, key), rel=1e-4)


@pytest.mark.parametrize("draws", [[], [SAMPLED]], ids=["fixed", "random"])
def test_the_reference_is_the_earlier_stage_also_after_a_resume(small_config, pairs, tmp_path, draws):
    first_stage = f"training.output_dir={tmp_path / 'sft'}"
    settings = (*pairs, *draws, f"init_from={run(small_config, first_stage).folder}", "training.save_steps=2")
    settings += ("eval_dataset=${dataset}", *LOGGED)
    whole = run(small_config, *settings)
    assert logged(whole.log)[0] == pytest.approx(math.log(2)) != logged(whole.log)[-1]
    settings += (f"training.resume_from_checkpoint={tmp_path / 'run' / 'checkpoint-2'}",)
    resumed = run(small_config, *settings, f"training.output_dir={tmp_path / 'resumed'}")
    assert_same_weights(resumed.folder, whole.folder)
    assert resumed.metrics == whole.metrics

    settings += (f"training.output_dir={tmp_path / 'refused'}",)
    with pytest.raises(DataError, match=r"objective was .*0\.1.* and is now .*0\.2"):
        run(small_config, *settings, "objective={_component_: mmdata.DPO, beta: 0.2}")
    run(small_config, first_stage, "training.max_steps=1")
    with pytest.raises(DataError, match="which are the reference"):
        run(small_config, *settings)
