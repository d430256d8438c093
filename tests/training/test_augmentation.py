import logging

import pytest

from mmdata import load_run
from mmdata.runs.run_evaluation import evaluate_run
from tests.training.support import LOGGED, logged, run

JITTER = "dataset.image_transform={_component_: torchvision.transforms.v2.ColorJitter, brightness: 0.9}"
# Split into tiles, an image's tokens depend on its shape, which a rotation changes.
STRETCH = (
    "transform.processor_kwargs={do_image_splitting: true, size: {longest_edge: 64}}",
    "dataset.image_transform={_component_: torchvision.transforms.RandomRotation, degrees: 90, expand: true}",
)

pytestmark = pytest.mark.filterwarnings("ignore:.*held-out")


@pytest.mark.slow
def test_training_through_the_store_has_the_losses_of_the_dataset(config_file, caplog):
    caplog.set_level(logging.INFO, "mmdata")
    settings = [*LOGGED, "training.max_steps=4"]
    stored = logged(run(config_file, *settings, JITTER).log)
    assert "not cached, since the dataset has an image_transform" in caplog.text
    assert [path.name for path in sorted((config_file.parent / "store").glob("[!.]*"))] == [
        "manifest.json",
        "shards",
    ]
    assert stored == logged(run(config_file, *settings, JITTER, "store=null").log)
    assert stored != logged(run(config_file, *settings, "store=null").log)


@pytest.mark.slow
def test_a_resumed_run_with_another_number_of_workers_repeats_the_losses(config_file, tmp_path):
    settings = [*LOGGED, JITTER, "lora.lora_dropout=0.3", "training.max_steps=5", "training.save_steps=3"]
    whole = run(config_file, *settings)
    resumed = run(
        config_file,
        *settings,
        f"training.resume_from_checkpoint={whole.folder.parent / 'checkpoint-3'}",
        f"training.output_dir={tmp_path / 'resumed'}",
        "training.dataloader_num_workers=1",
    )
    assert logged(resumed.log) == logged(whole.log)


def test_sizes_that_no_store_can_hold_are_trained_from_the_dataset(config_file):
    with pytest.warns(UserWarning, match="the store and its image features are not used"):
        losses = logged(run(config_file, *LOGGED, *STRETCH).log)
    assert not (config_file.parent / "store").exists()
    assert losses == logged(run(config_file, *LOGGED, *STRETCH, "store=null").log)


@pytest.mark.slow
def test_evaluation_leaves_the_transform_out_and_needs_no_trust(config_file):
    trained = run(config_file, JITTER, "eval_dataset=${dataset}")
    plain, _ = evaluate_run(trained.folder, ["~eval_dataset.image_transform"])
    as_saved, _ = evaluate_run(trained.folder)
    assert as_saved == plain
    assert trained.predictions == plain.predictions
    assert trained.metrics["loss"] == pytest.approx(plain.metrics["loss"], rel=1e-6)
    image = config_file.parent / "blue.png"
    assert load_run(trained.folder).ask("Colour?", image=image) == plain.predictions[1].generated
