"""Our datasets and collator under transformers' Trainer, TRL's SFTTrainer and a plain loop."""

import copy
import functools
import pickle
import warnings
from dataclasses import dataclass, field

import pytest
import torch
import trl
from accelerate.data_loader import prepare_data_loader
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader, Subset
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import mmdata
from mmdata import Collator, DataError, MeshEncoder, MeshLanguageModel, TRLDataset, TRLMeshModel
from mmdata.transforms import Normalize, SamplePoints
from tests.samples import COLUMN_MAP, strip

pytestmark = pytest.mark.hub

RATE = 0.05
# Plain descent on all rows at once: the order of the samples then changes nothing.
SETTINGS = {
    "optim": "sgd",
    "learning_rate": RATE,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0,
    "max_steps": 2,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 3,
    "logging_steps": 1,
    "save_strategy": "no",
    "use_cpu": True,
    "bf16": False,
    "disable_tqdm": True,
    "remove_unused_columns": False,
}


@pytest.fixture(autouse=True)
def output_in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hf_trainer(model, dataset, collator, **settings):
    arguments = TrainingArguments("run", **SETTINGS | settings)
    return Trainer(model, arguments, data_collator=collator, train_dataset=dataset, eval_dataset=dataset)


@functools.cache
def tokenizer_of(name):
    return AutoTokenizer.from_pretrained(name)


def trl_trainer(model, dataset, collator, peft_config=None, **settings):
    settings = SETTINGS | {"dataset_kwargs": {"skip_prepare_dataset": True}} | settings
    samples, tokenizer = TRLDataset(dataset), tokenizer_of(model.config.name_or_path)
    return trl.SFTTrainer(
        model,
        trl.SFTConfig("run", **settings),
        collator,
        samples,
        samples,
        tokenizer,
        peft_config=peft_config,
    )


def trained_losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def in_trainer(*arguments):
    return trained_losses(hf_trainer(*arguments))


def in_trl(*arguments):
    return trained_losses(trl_trainer(*arguments))


def in_loop(model, dataset, collator):
    loader = DataLoader(dataset, batch_size=len(dataset), collate_fn=collator)
    return descend(model, lambda: model(**next(iter(loader)))["loss"])


def descend(model, loss_of_all_rows):
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], RATE)
    losses = []
    for _ in range(2):
        optimizer.zero_grad()
        losses.append(loss_of_all_rows())
        losses[-1].backward()
        optimizer.step()
    return [loss.item() for loss in losses]


def reference_loss(model, samples):
    """One sample at a time through the stock model, with no collator, and with meshes put in by hand."""
    stock = getattr(model, "language_model", model)
    total = 0
    for sample in samples:

        def put_meshes(module, inputs, embeddings, sample=sample):
            embeddings = embeddings.clone()
            for start, mesh in zip(sample["mesh_starts"], sample["meshes"], strict=True):
                data, offsets = mesh.point_data, torch.tensor([0, mesh.n_points])
                encoded = model.mesh_encoder(mesh.points, data["normals"], data["heat"][:, None], offsets)
                embeddings[:, start : start + 3] = encoded
            return embeddings

        images = {key: value[None] for key, value in sample.items() if key.startswith("pixel_")}
        with stock.get_input_embeddings().register_forward_hook(put_meshes):
            logits = stock(input_ids=torch.tensor([sample["tokens"]]), **images).logits[0]
        labels = torch.tensor(sample["labels"])
        total = total + torch.nn.functional.cross_entropy(logits[:-1], labels[1:], reduction="sum")
    return total / sum(sample["mask"][1:].count(False) for sample in samples)


@pytest.fixture
def parts(request, rows_file):
    """Gives a model with LoRA, its transform and a dataset, for "text", "images", "meshes" or "both"."""

    def build(media, wrapper=MeshLanguageModel):
        sees, has_meshes = media in ("images", "both"), media in ("meshes", "both")
        name = "vlm" if sees else "lm"
        transform = request.getfixturevalue(f"{name}_transform")
        columns = COLUMN_MAP | {
            "image": "picture" if sees else None,
            "mesh": "geometry" if has_meshes else None,
        }
        dataset = mmdata.vqa_dataset(
            transform, source=rows_file, column_map=columns, mesh_transform=SamplePoints(8, seed=0)
        )
        torch.manual_seed(0)
        kind = AutoModelForImageTextToText if sees else AutoModelForCausalLM
        model = kind.from_pretrained(request.getfixturevalue(f"tiny_{name}"))
        model = get_peft_model(
            model, LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        )
        if has_meshes:
            model = wrapper(model, MeshEncoder(field_width=1, n_tokens=3, hidden_size=32, width=8))
        return model, transform, dataset

    return build


@pytest.mark.parametrize(
    ("media", "form"),
    [
        ("text", "packs"),
        ("images", "rows"),
        ("images", "stored packs"),
        ("meshes", "stored"),
        ("both", "stored packs"),
    ],
)
def test_losses_and_weights_equal_a_plain_reference(parts, subtests, media, form):
    model, transform, dataset = parts(media)
    samples, reference = list(dataset), copy.deepcopy(model)
    expected = descend(reference, lambda: reference_loss(reference, samples))
    if "stored" in form:
        dataset = mmdata.prepare(dataset, "store")
    if "packs" in form:
        dataset = mmdata.PackedDataset(dataset, max_seq_len=100)
        assert 1 < len(dataset) < len(samples)
    assert expected[1] != pytest.approx(expected[0], rel=1e-3)

    for run in (in_trainer, in_trl, in_loop):
        with subtests.test(run.__name__):
            model = parts(media, TRLMeshModel if run is in_trl else MeshLanguageModel)[0]
            losses = run(model, dataset, Collator(transform, mesh_fields=["heat"], model=model))
            assert losses == pytest.approx(expected, rel=1e-4)
            torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("make", "wrapper"), [(hf_trainer, MeshLanguageModel), (trl_trainer, TRLMeshModel)])
def test_mesh_model_is_evaluated_saved_and_resumed(parts, make, wrapper):
    def trainer():
        model, transform, dataset = parts("meshes", wrapper)
        collator = Collator(transform, mesh_fields=["heat"], model=model)
        return make(model, dataset, collator, save_strategy="steps", save_steps=1)

    whole, resumed = trainer(), trainer()
    expected = reference_loss(whole.model, list(parts("meshes")[2])).item()
    assert whole.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-4)
    whole.train()
    resumed.train("run/checkpoint-1")
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize("make", [hf_trainer, trl_trainer])
@pytest.mark.parametrize("media", ["images", "meshes"])
def test_removing_unused_columns_is_an_error_that_names_the_setting(parts, make, media):
    model, transform, dataset = parts(media, TRLMeshModel)
    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        make(model, dataset, Collator(transform, model=model), remove_unused_columns=True).train()


@pytest.mark.parametrize("packed", [False, True])
def test_stock_model_is_not_given_meshes(parts, packed):
    model, transform, dataset = parts("meshes")
    samples = mmdata.PackedDataset(dataset, max_seq_len=100) if packed else dataset
    for stock in (model.language_model, model.language_model.get_base_model()):
        with pytest.raises(DataError, match="a stock model would pass over"):
            Collator(transform, model=stock)(list(samples))


def test_trl_cannot_tokenize_mask_or_cut_the_samples_again(parts):
    model, transform, dataset = parts("text")
    collator = Collator(transform, model=model)
    with pytest.raises(ValueError, match="skip_prepare_dataset"):
        trl_trainer(model, dataset, collator, dataset_kwargs=None)
    with pytest.raises(ValueError, match="not conversational"):
        trl_trainer(model, dataset, collator, assistant_only_loss=True)
    with pytest.raises(ValueError, match="custom data collator"):
        trl_trainer(model, dataset, collator, packing=True)
    with pytest.raises(KeyError, match="input_ids"):
        trl_trainer(model, dataset, None).train()
    trainer = trl_trainer(model, dataset, collator, max_length=4, per_device_eval_batch_size=5)
    torch.testing.assert_close(dict(next(iter(trainer.get_eval_dataloader()))), collator(list(dataset)))


def test_trl_cannot_freeze_the_encoder_or_skip_an_adapter(parts, tiny_lm):
    _, transform, dataset = parts("meshes")
    stock, encoder = (
        AutoModelForCausalLM.from_pretrained(tiny_lm),
        MeshEncoder(field_width=0, n_tokens=3, hidden_size=32),
    )
    with pytest.raises(DataError, match="would freeze the mesh encoder"):
        trl_trainer(
            TRLMeshModel(stock, encoder), dataset, Collator(transform), LoraConfig(target_modules=["q_proj"])
        )
    on_head = get_peft_model(
        AutoModelForCausalLM.from_pretrained(tiny_lm), LoraConfig(target_modules=["lm_head"])
    )
    with pytest.raises(DataError, match="lm_head would never train"):
        trl_trainer(TRLMeshModel(on_head, encoder), dataset, Collator(transform)).train()


def test_trl_dataset_only_gives_samples(parts):
    dataset = parts("text")[2]
    wrapped = TRLDataset(dataset)
    assert list(pickle.loads(pickle.dumps(wrapped))) == list(dataset)
    for change in (lambda: wrapped.select([1, 0]), wrapped.shuffle, lambda: wrapped.map(dict)):
        with pytest.raises(DataError, match="before you wrap"):
            change()[0]
    with pytest.raises(DataError, match="give it its store"):
        TRLDataset(iter(dataset))


@dataclass
class Draws:
    """A random mesh transform that notes what it draws."""

    seen: list = field(default_factory=list)
    random = True

    def __call__(self, mesh, rng):
        self.seen.append(rng.random())
        return mesh


def eight_rows(transform, mesh_transform):
    rows = [{"input": "Q", "output": "A", "mesh": strip(1)}] * 8
    return mmdata.vqa_dataset(transform, source=rows, mesh_transform=mesh_transform)


class SetEpoch(TrainerCallback):
    def __init__(self, dataset):
        self.dataset = dataset

    def on_epoch_begin(self, args, state, control, **_):
        self.dataset.set_epoch(int(state.epoch))


@pytest.mark.filterwarnings("error:the samples of epoch")
@pytest.mark.parametrize(
    ("make", "in_subset"),
    [(hf_trainer, False), (hf_trainer, True), (trl_trainer, True)],
)
def test_each_epoch_draws_anew(parts, make, in_subset):
    model, transform, _ = parts("meshes", TRLMeshModel)
    dataset = eight_rows(transform, draws := Draws())
    samples = Subset(dataset, range(8)) if in_subset else dataset
    trainer = make(
        model, samples, Collator(transform, mesh_fields=["heat"]), max_steps=-1, num_train_epochs=2
    )
    if in_subset and make is hf_trainer:
        trainer.add_callback(SetEpoch(dataset))
    trainer.train()
    assert len(set(draws.seen)) == 16


WRAPPERS = {
    "rows": lambda dataset: dataset,
    "store": lambda dataset: mmdata.prepare(dataset, "store"),
    "subset": lambda dataset: Subset(dataset, range(8)),
    "packs": lambda dataset: mmdata.PackedDataset(dataset, max_seq_len=64),
    "twice": lambda dataset: mmdata.ConcatDataset([dataset, Subset(dataset, range(8))]),
    "trl": TRLDataset,
}


def read(loader, passes):
    """How often the epoch was warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(passes):
            list(loader)
    return sum("set_epoch before each pass" in str(each.message) for each in caught)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_second_pass_without_an_epoch_warns_only_if_samples_are_random(lm_transform, wrap):
    dataset = WRAPPERS[wrap](eight_rows(lm_transform, SamplePoints(4)))
    loader = DataLoader(dataset, collate_fn=list)
    assert (read(loader, 1), read(loader, 1) > 0) == (0, True)
    (dataset.dataset if wrap == "subset" else dataset).set_epoch(0)
    assert read(loader, 1) == 0
    assert read(DataLoader(WRAPPERS[wrap](eight_rows(lm_transform, Normalize())), collate_fn=list), 3) == 0


def test_passes_are_counted_across_workers(lm_transform):
    dataset = eight_rows(lm_transform, SamplePoints(4))
    read(DataLoader(dataset, collate_fn=len, num_workers=1), 2)
    assert read(DataLoader(dataset, batch_size=8, collate_fn=len), 1) == 1


def test_rank_whose_loader_keeps_the_epoch_to_itself_warns(lm_transform, monkeypatch):
    """With several processes, accelerate gives the epoch to Trainer's sampler in place of the dataset."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = eight_rows(lm_transform, SamplePoints(4))
    loader = prepare_data_loader(
        DataLoader(dataset, shuffle=True, collate_fn=len),
        num_processes=2,
        process_index=0,
        use_seedable_sampler=True,
    )
    assert (read(loader, 1), read(loader, 1) > 0, dataset.epoch) == (0, True, 0)
