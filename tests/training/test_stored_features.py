import logging
import pickle
import shutil

import pytest
import torch
from PIL import Image

import mmdata
from mmdata import Collator, StoreError, prepare
from mmdata.datasets.sizes import known_sizes, sample_sizes
from mmdata.ranks import Ranks
from mmdata.store.building.contents import plan_contents
from mmdata.store.format import features
from mmdata.store.format.pixels import PixelConverter
from mmdata.training.arguments import training_arguments
from mmdata.training.data.image_features import with_image_features
from tests.models.test_model import build
from tests.samples import COLUMN_MAP, assert_same
from tests.training.support import LOGGED, logged, run


@pytest.fixture
def dataset(tiny_vlm, rows_file):
    """Its images are split, into unequal numbers of tiles."""
    splitting = {"do_image_splitting": True, "size": {"longest_edge": 64}}
    transform = mmdata.HuggingFaceTransform(tiny_vlm, mesh_tokens=3, processor_kwargs=splitting)
    return mmdata.multimodal_instruct_dataset(transform, source=rows_file, column_map=COLUMN_MAP)


def cached(stored, model, **settings):
    """The samples with features, and how many tiles went through the tower for them."""
    seen = []
    arguments = training_arguments({"output_dir": str(stored.path.parent), "use_cpu": True, **settings})
    connector = model.language_model.get_base_model().model.connector
    with connector.register_forward_hook(lambda _, inputs, output: seen.append(len(output))):
        return with_image_features(stored, model.language_model, None, arguments, Ranks()), sum(seen)


@pytest.mark.parametrize("images", ["tiles", "encoded"])
def test_features_give_the_loss_and_gradients_of_pixels(tiny_vlm, dataset, tmp_path, images, monkeypatch):
    monkeypatch.setattr(features, "_VALUES_IN_A_PART", 64 * 32)
    model, results = build(tiny_vlm), []
    samples, _ = cached(prepare(dataset, tmp_path / "store", images=images), model)
    for method in ("from_tiles", "process"):
        monkeypatch.delattr(PixelConverter, method)
    collate = Collator(dataset.model_transform, mesh_fields=["heat"])
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    for items in (dataset, samples, mmdata.PackedDataset(samples, max_seq_len=200)):
        loss = model(**collate(list(items)))["loss"]
        results.append([loss, *torch.autograd.grad(loss, trained)])
    torch.testing.assert_close(results[1:], [results[0]] * 2, atol=1e-4, rtol=1e-3)
    assert_same(list(pickle.loads(pickle.dumps(samples))), list(samples))


def test_samples_with_features_keep_the_stores_sizes(tiny_vlm, dataset, tmp_path):
    samples, _ = cached(prepare(dataset, tmp_path / "store"), build(tiny_vlm))
    assert_same(known_sizes(samples), sample_sizes(dataset))


def test_features_are_made_again_only_for_other_weights_or_precision(tiny_vlm, dataset, tmp_path):
    model, stored = build(tiny_vlm), prepare(dataset, tmp_path / "store")
    # Every tile is all red or all blue.
    assert [cached(stored, model)[1], cached(prepare(dataset, stored.path), build(tiny_vlm))[1]] == [2, 0]
    assert cached(stored, model, bf16=True)[1] == 2
    backbone = model.language_model.get_base_model().model
    for module in (backbone.vision_model, backbone.connector):
        next(module.parameters()).view(-1)[-1] += 1e-3
        assert cached(stored, model)[1] == 2


def test_features_are_verified_and_go_with_their_shards(tiny_vlm, dataset, tmp_path):
    store = tmp_path / "store"
    cached(prepare(dataset, store), build(tiny_vlm))
    mmdata.verify(store)
    (file,) = store.glob("features/**/float32/values.memmap")
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(StoreError, match="image features are damaged"):
        mmdata.verify(store)
    prepare(torch.utils.data.Subset(dataset, [1]), store)
    assert list(store.glob("features/*")) == []


def test_recipe_says_when_it_skips_the_cache_and_has_the_same_losses(config_file, caplog):
    caplog.set_level(logging.INFO, "mmdata")
    stored = config_file.parent / "store" / "features"
    losses = []
    for override, reason in [("cache_image_features=false", "is false"), ("store=null", "names no store")]:
        losses.append(logged(run(config_file, *LOGGED, override).log))
        assert reason in caplog.text
    run(config_file, "lora=null")
    assert "not cached, since the vision tower or its connector trains" in caplog.text
    assert not stored.exists()
    assert losses == [pytest.approx(logged(run(config_file, *LOGGED).log), rel=1e-5)] * 2
    assert stored.exists()


def test_the_caches_size_is_said_first_and_a_full_disk_skips_it(config_file, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "mmdata")
    # Four images of 4 tokens, with 32 float32 values each.
    usage = shutil.disk_usage(config_file)._replace(free=2000)
    with monkeypatch.context() as full:
        # The run is on another disk.
        full.setattr(
            shutil,
            "disk_usage",
            lambda path, real=shutil.disk_usage: usage if path.name == "store" else real(path),
        )
        uncached = run(config_file, *LOGGED)
    assert "not cached, since they would take up to 2.0 kB" in caplog.text
    assert not (config_file.parent / "store" / "features").exists()
    assert logged(run(config_file, *LOGGED).log) == pytest.approx(logged(uncached.log), rel=1e-5)
    assert "will take up to 2.0 kB" in caplog.text


def test_augmentation_is_seen_behind_rows_of_plain_text(vlm_transform):
    def noisy(row):
        image = [{"type": "image", "content": Image.effect_noise((8, 8), 50)}] * row["has_image"]
        return {
            "messages": [mmdata.Message("user", image or "Q", masked=True), mmdata.Message("assistant", "A")]
        }

    rows = [{"has_image": number >= 40} for number in range(60)]
    dataset = mmdata.SFTDataset(source=rows, message_transform=noisy, model_transform=vlm_transform)
    with pytest.warns(UserWarning, match="keeps one draw"):
        assert plan_contents(dataset).frozen_reasons


def test_augmented_images_are_drawn_anew_each_epoch_and_not_cached(config_file, caplog):
    caplog.set_level(logging.INFO, "mmdata")
    steps = "[{_component_: mmdata.transforms.RandomRotate}, {_component_: mmdata.transforms.RenderViews}]"
    views = f"dataset.mesh_transform={{_component_: mmdata.transforms.Compose, transforms: {steps}}}"
    frozen = ["training.learning_rate=0", "dataset.split='train[:1]'", "mesh_encoder=null"]
    with pytest.warns(UserWarning, match="the store and its image features are not used"):
        losses = logged(run(config_file, *LOGGED, views, *frozen).log)
    assert len(set(losses)) == 2
    assert "not cached, since the samples are augmented" in caplog.text
    assert not (config_file.parent / "store").exists()
