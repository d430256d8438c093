"""Training on joined and mixed datasets, and what is not done before the first step."""

import logging
from collections import Counter

import pytest
from torch.utils.data import Subset

import mmdata
from mmdata.store.building import contents
from mmdata.training.data import store_readers
from mmdata.transforms import SamplePoints
from tests.training.support import LOGGED, logged, run

rows_read = Counter()


def mix(transform, **options):
    options["mesh_transform"] = SamplePoints(6)
    return mmdata.MixedDataset(
        [mmdata.vqa_dataset(transform, seed=seed, **options) for seed in (0, 1)], [1, 2]
    )


def counting(row):
    rows_read[row["number"]] += 1
    return {"messages": [mmdata.Message("user", "q", masked=True), mmdata.Message("assistant", "a")]}


def many_rows(transform, kind):
    rows = [{"number": number} for number in range(500)]
    dataset = mmdata.SFTDataset(source=rows, message_transform=counting, model_transform=transform)
    return {
        "concat": mmdata.ConcatDataset([dataset]),
        "mix": mmdata.MixedDataset([dataset], [1]),
        "subset": Subset(mmdata.ConcatDataset([dataset]), range(400)),
    }[kind]


def test_a_mix_with_random_meshes_uses_the_store_and_the_feature_cache(config_file, caplog):
    settings = [*LOGGED, f"dataset._component_={__name__}.mix", "training.max_steps=6"]
    with caplog.at_level(logging.INFO, "mmdata"):
        stored = run(config_file, *settings)
    assert "Image features are cached in the store" in caplog.messages
    # Six steps reach into the second epoch, whose meshes are sampled anew.
    assert logged(stored.log) == pytest.approx(
        logged(run(config_file, *settings, "store=null").log), rel=1e-4
    )


@pytest.mark.parametrize("kind", ["concat", "mix", "subset"])
def test_without_a_store_only_a_few_rows_are_built_at_the_start(config_file, kind):
    rows_read.clear()
    section = f"dataset={{_component_: {__name__}.many_rows, kind: {kind}}}"
    run(config_file, "~dataset", section, "store=null", "mesh_encoder=null")
    # 32 to see if the transform is random, 16 for the system prompt, 5 for resume.json and 8 to train on.
    assert 8 <= len(rows_read) <= 80


def test_the_stores_contents_are_planned_once(config_file, monkeypatch):
    planned, make = [], contents.Contents
    monkeypatch.setattr(contents, "Contents", lambda *parts: planned.append(parts) or make(*parts))
    run(config_file)
    assert len(planned) == 1


def test_a_refused_resume_does_not_wait_for_the_vision_tower(config_file, monkeypatch):
    run(config_file, "training.save_steps=2", "cache_image_features=false")
    monkeypatch.delattr(store_readers, "with_image_features")
    with pytest.raises(mmdata.DataError, match="another run"):
        run(config_file, "training.resume_from_checkpoint=true", "training.learning_rate=0.5")
