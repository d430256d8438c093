import logging

import pytest
import torch
from transformers import Qwen3_5MoeModel

import mmdata
from mmdata import Collator, HuggingFaceTransform
from mmdata.families.feature_trial import check_features
from mmdata.families.features import TESTED_TYPES, UnknownFeaturesError
from mmdata.families.parts import ModelParts
from tests.families.test_vision_families import WITHOUT_MESHES
from tests.families.vision_families import FAMILIES, UNLISTED, build, save, write_config
from tests.training.support import LOGGED, logged, run
from tests.transforms.tokens.chats import chat

pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template writes no end", "ignore:.*held-out")


def try_features(family, dtype=torch.float32):
    processor, model = build(family)
    transform = HuggingFaceTransform(processor)
    samples = [transform(chat(*row)) for row in WITHOUT_MESHES[1:]]
    with torch.autocast("cpu", enabled=dtype != torch.float32):
        return check_features(ModelParts(model.to(dtype)), samples, Collator(transform)(samples))


def misread(monkeypatch, change):
    forward = Qwen3_5MoeModel.forward

    def changed(model, *arguments, **named):
        if outputs := named.get("mm_encoder_outputs"):
            outputs["image"].pooler_output = [change(each) for each in outputs["image"].pooler_output]
        return forward(model, *arguments, **named)

    monkeypatch.setattr(Qwen3_5MoeModel, "forward", changed)


def test_only_the_tested_families_go_without_a_trial():
    assert set(FAMILIES) == TESTED_TYPES


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", [*FAMILIES, UNLISTED])
def test_models_that_take_their_features_pass(family, dtype):
    assert try_features(family, dtype) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("change", "reason"), [(lambda rows: rows.flip(0), "differently"), (lambda rows: rows[1:], "fails")]
)
def test_a_model_that_reads_features_otherwise_fails(monkeypatch, change, reason, dtype):
    misread(monkeypatch, change)
    with pytest.raises(UnknownFeaturesError, match=reason):
        try_features(UNLISTED, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("fits", [True, False])
def test_an_unlisted_model_trains_and_answers_with_a_cache_only_if_it_fits(
    rows_file, tmp_path, monkeypatch, caplog, fits
):
    config = write_config(save(UNLISTED, tmp_path / UNLISTED), rows_file)
    if not fits:
        misread(monkeypatch, lambda rows: rows.flip(0))
    with caplog.at_level(logging.INFO, "mmdata"):
        result = run(config, *LOGGED)
    assert ("features are cached" in caplog.text, "in a trial" in caplog.text) == (fits, not fits)
    unstored = run(config, *LOGGED, "store=null", "training.output_dir=${config_dir}/other")
    assert logged(result.log) == pytest.approx(logged(unstored.log), rel=1e-4)
    media = {"image": rows_file.parent / "red.png", "mesh": rows_file.parent / "long.ply"}
    assert mmdata.load_run(result.folder).ask("Both?", **media) == result.predictions[0].generated
