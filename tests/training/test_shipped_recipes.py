"""Each config in recipes/ trains for two steps, on tiny models and a few rows in the places it names."""

import contextlib
import functools
import json
import math
import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from unittest import mock

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

import mmdata
from mmdata.config.building import build_transform
from mmdata.config.config import Config, load_config
from mmdata.config.stores.preparing import prepare_config
from mmdata.training import recipe
from tests.families import vision_families
from tests.tiny_models import SMOLLM, SMOLVLM
from tests.training import recipe_data

ROOT = Path(__file__).parents[2]
RECIPES = {file.stem: file for file in sorted((ROOT / "recipes").glob("*.yaml"))}
# A random model never ends its answer.
OVERRIDES = ["training.max_steps=2", "max_new_tokens=1"]
TRAINS = {
    "cauldron_full_fsdp": {"language_model", "connector"},
    "mesh_image_lora": {"language_model lora", "mesh_encoder"},
    "point_clouds_1_align": {"mesh_encoder"},
    "point_clouds_2_lora": {"language_model lora", "mesh_encoder"},
    "qwen3_vl_qlora": {"language_model lora", "mesh_encoder"},
    "rendered_views_lora": {"language_model lora"},
    "scienceqa_lora": {"language_model lora"},
    "shapes_1_align": {"mesh_encoder"},
    "shapes_2_lora": {"language_model lora"},
    "simulation_fields_lora": {"language_model lora", "mesh_encoder"},
}

pytestmark = pytest.mark.filterwarnings("ignore:FSDP needs several", "ignore:.*held-out")


@dataclass
class Trained:
    config: Config
    result: recipe.Result
    before: dict
    after: dict

    @property
    def store(self):
        return mmdata.PreparedDataset(self.config.store)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_vlm, tiny_lm):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "HuggingFaceTB").mkdir()
    for name, model in {
        SMOLVLM: tiny_vlm,
        "HuggingFaceTB/SmolVLM-Instruct": tiny_vlm,
        SMOLLM: tiny_lm,
    }.items():
        (folder / name).symlink_to(model)
    vision_families.save("qwen3_vl", folder / "Qwen" / "Qwen3-VL-8B-Instruct")
    with contextlib.chdir(folder), mock.patch("datasets.config.HF_DATASETS_CACHE", folder / "cache"):
        recipe_data.write_all()
        yield folder


@pytest.fixture(scope="module")
def trained(workspace):
    @functools.cache
    def train(name):
        config = load_config(RECIPES[name], OVERRIDES)
        if config.init_from is not None:
            train(Path(config.init_from).name)
        before, weights, build_model = {}, {}, recipe.build_model

        def watched(*arguments):
            model = build_model(*arguments)
            weights.update(model.named_parameters())
            before.update({name: each.detach().clone() for name, each in weights.items()})
            return model

        with mock.patch.object(recipe, "build_model", watched):
            return Trained(config, recipe.train(config), before, weights)

    return train


def kind_of(name):
    parts = {
        "mesh_encoder": "mesh_encoder",
        "vision_model": "vision_tower",
        "visual": "vision_tower",
        "connector": "connector",
    }
    part = next((parts[word] for word in name.split(".") if word in parts), "language_model")
    return part + " lora" * ("lora_" in name)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_trains_what_it_says_and_scores_it(trained, name):
    run = trained(name)
    assert {kind_of(key) for key, each in run.after.items() if not each.equal(run.before[key])} == TRAINS[
        name
    ]
    held_out = {"shapes_1_align": [], "shapes_2_lora": ["exact_match"]}.get(name, ["loss"])
    assert all(math.isfinite(run.result.metrics[score]) for score in ["train_loss", *held_out])
    assert (run.config.output_dir / "checkpoint-2").is_dir()


def test_recipes_keep_apart_and_are_all_in_the_manual():
    configs = [load_config(file) for file in RECIPES.values()]
    assert [config.output_dir.name for config in configs] == list(RECIPES)
    assert all(a.dataset == b.dataset for a, b in combinations(configs, 2) if a.store == b.store)
    assert set(re.findall(r"recipes/(\w+)\.yaml", (ROOT / "docs" / "recipes.md").read_text())) == set(RECIPES)


def test_scienceqa_trains_the_answer_line_alone(trained):
    run = trained("scienceqa_lora")
    labels = [label for label in run.store[0]["labels"] if label != -100]
    assert build_transform(run.config).decode(labels).strip() == "Answer: A. red"


def test_mesh_and_image_are_each_shuffled_and_the_store_draws_anew(trained):
    run = trained("mesh_image_lora")
    assert {"loss_images_shuffled", "loss_meshes_shuffled"} <= run.result.metrics.keys()
    store = run.store
    (first,) = store[0]["meshes"]
    store.set_epoch(1)
    assert (first.n_points, first == store[0]["meshes"][0]) == (2048, False)


def test_qlora_recipe_quantizes_the_decoder_and_its_run_answers_so(trained):
    run = trained("qwen3_vl_qlora")
    loaded = mmdata.load_run(run.result.folder)
    for weights in (run.after, dict(loaded.model.named_parameters())):
        packed = [name for name, each in weights.items() if each.dtype == torch.uint8]
        assert len(packed) == 2 * 7
        assert all(".language_model.layers." in name for name in packed)
    assert {"loss_images_shuffled", "loss_meshes_shuffled"} <= run.result.metrics.keys()
    media = {"image": "data/parts/red.png", "mesh": "data/parts/long.ply"}
    assert loaded.ask("Both?", **media) == run.result.predictions[0].generated
    assert any(Path(run.config.store, "features").iterdir())


def test_commented_step_of_the_mesh_recipe_works(workspace):
    text = RECIPES["mesh_image_lora"].read_text()
    Path("noisy.yaml").write_text(text.replace("# - {_component_", "- {_component_"))
    store = prepare_config(load_config(Path("noisy.yaml"), ["store=stores/noisy"]))
    # The mesh itself is flat.
    assert store[0]["meshes"][0].points[:, 2].std() == pytest.approx(0.005, rel=0.1)


def test_second_stage_starts_from_the_aligned_encoder(trained):
    first, second = trained("point_clouds_1_align"), trained("point_clouds_2_lora")
    aligned = {key: each for key, each in first.after.items() if kind_of(key) == "mesh_encoder"}
    torch.testing.assert_close({key: second.before[key] for key in aligned}, aligned, rtol=0, atol=0)
    assert second.store[0]["meshes"][0].point_data["colors"].shape == (1024, 3)


def test_shapes_of_any_form_and_unit_reach_the_encoder_alike(trained):
    run = trained("shapes_2_lora")
    clouds = [sample["meshes"][0].points for sample in run.store]
    assert [len(points) for points in clouds] == [1024] * 4
    assert all(0.65 < points.norm(dim=1).max() < 1.4001 for points in clouds)
    assert [each.expected for each in run.result.predictions] == ["ball", "ball", "cone", "cone"]
    metrics = json.loads(Path("runs/shapes_2_lora/metrics.json").read_text())
    scores = {score + end for score in ("exact_match", "vqa_accuracy") for end in ("", "_meshes_shuffled")}
    assert metrics.keys() == {"train_loss", *scores}


def test_views_take_the_place_of_the_mesh_in_a_plain_adapter(trained):
    run = trained("rendered_views_lora")
    assert (run.store[0]["meshes"], len(run.store[0]["pixel_values"])) == ([], 4)
    adapted = PeftModel.from_pretrained(
        AutoModelForImageTextToText.from_pretrained(SMOLVLM), run.result.folder
    )
    assert all(each.any() for key, each in adapted.named_parameters() if "lora_B" in key)


def test_simulation_store_holds_only_scaled_samples_of_the_chosen_fields(trained):
    (cloud,) = trained("simulation_fields_lora").store[1]["meshes"]
    expected = {"pressure": torch.full((8192,), 2.0), "velocity": torch.tensor([[1, 0, 0.5]] * 8192)}
    torch.testing.assert_close(cloud.point_data.to_dict(), expected, check_dtype=False)


def test_mesh_recipe_takes_real_files(corpus, workspace):
    overrides = [f"dataset.source={corpus / 'mixed.jsonl'}", "store=stores/real"]
    store = prepare_config(load_config(RECIPES["mesh_image_lora"], overrides))
    clouds = [mesh.points for sample in store for mesh in sample["meshes"]]
    assert (len(store), {len(points) for points in clouds}) == (36, {2048})
    assert all(0.5 < points.norm(dim=1).max() < 1.001 for points in clouds)
