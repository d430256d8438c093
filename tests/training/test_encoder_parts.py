"""The backbone and the projector: their freezing and rates, the globals, and the cached features."""

import json
import logging

import pytest
import torch
from torch import nn

import mmdata
from mmdata import DataError, DomainMesh, Mesh, StoreError
from mmdata.runs.export import export_run
from tests.samples import strip
from tests.training.support import logged, pairs_section, run, weights_of

PATCHES = "mesh_encoder={_component_: mmdata.PatchEncoder, width: 16, n_patches: 16}"
PRETRAINED = f"mesh_encoder={{_component_: {__name__}.Pretrained, width: 5}}"


class Pretrained(nn.Module):
    """A backbone of a user's: one vector for each mesh, and no word of the language model."""

    n_meshes_seen = 0

    def __init__(self, width, power=1):
        super().__init__()
        self.weight, self.power = nn.Parameter(torch.arange(3.0 * width).view(3, width).sin()), power

    def forward(self, points, normals, fields, offsets):
        Pretrained.n_meshes_seen += len(offsets) - 1
        means = torch.stack([each.mean(0) for each in points.split(offsets.diff().tolist())])
        return (means @ self.weight).sin() ** self.power


def changed_parts(config_file, folder, *overrides):
    still = ("mesh_encoder.learning_rate=0", "mesh_encoder.projector_learning_rate=0")
    before, after = (
        weights_of(run(config_file, PRETRAINED, *own, f"training.output_dir={folder / name}").folder)
        for name, own in {"before": still, "after": overrides}.items()
    )
    before, after = before["mesh_encoder.safetensors"], after["mesh_encoder.safetensors"]
    return {name.partition(".")[0] for name in before if not before[name].equal(after[name])}


@pytest.mark.parametrize(
    ("overrides", "trained"),
    [
        ([], {"backbone", "projector"}),
        (["freeze=[mesh_encoder]"], {"projector"}),
        (["mesh_encoder.projector_learning_rate=0"], {"backbone"}),
        (["mesh_encoder.learning_rate=0", "mesh_encoder.projector_learning_rate=0.1"], {"projector"}),
    ],
)
def test_each_part_has_its_own_freeze_and_rate(small_config, tmp_path, overrides, trained):
    assert changed_parts(small_config, tmp_path, *overrides) == trained


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ([PATCHES, "freeze=[mesh_encoder]"], "frozen mesh encoder would keep its random"),
        ([PRETRAINED, "freeze=[mesh_projector]"], "frozen mesh projector would keep its random"),
        (["freeze=[mesh_projector]"], "no separate projector"),
        (["mesh_encoder.projector_learning_rate=0.1"], "no separate projector"),
        ([PRETRAINED, "mesh_encoder.globals=[mach]"], "globals"),
    ],
)
def test_settings_that_would_do_nothing_or_harm_are_refused(small_config, overrides, reason):
    with pytest.raises(DataError, match=reason):
        run(small_config, *overrides)


def test_a_run_does_not_resume_with_an_argument_that_no_weight_shows(small_config):
    resumable = (PATCHES, "training.save_strategy=steps", "training.resume_from_checkpoint=true")
    run(small_config, *resumable, "training.save_steps=1", "mesh_encoder.dropout=0.5")
    with pytest.raises(DataError, match=r"mesh_encoder is built with was .*0\.5.* and is now"):
        run(small_config, *resumable)


@pytest.mark.parametrize("kind", ["plain", "packed", "pairs"])
def test_a_frozen_backbone_runs_once_on_each_mesh_and_the_loss_is_the_same(small_config, tmp_path, kind):
    own = {
        "plain": [],
        "packed": ["dataset.packed=true", "transform.max_seq_len=128"],
        "pairs": ["objective=dpo", "dataset=null", f"dataset={pairs_section(small_config.parent)}"],
    }[kind]

    def train(name, *overrides):
        Pretrained.n_meshes_seen = 0
        settings = (f"store={tmp_path / 'store'}", "freeze=[mesh_encoder]", "training.max_steps=9")
        result = run(
            small_config, PRETRAINED, *own, *settings, *overrides, f"training.output_dir={tmp_path / name}"
        )
        return logged(result.log), Pretrained.n_meshes_seen

    (expected, _), (losses, n_first), (again, n_again) = (
        train("direct", "cache_mesh_features=false"),
        train("first"),
        train("again"),
    )
    assert again == losses == pytest.approx(expected, rel=1e-4)
    assert n_first - n_again == (6 if kind == "pairs" else 4)
    # Two trial meshes size the projector, and the two of the largest row name the cache.
    assert n_again == 4
    mmdata.verify(tmp_path / "store")


def test_features_are_not_stale_after_a_change_that_leaves_the_weights(small_config, tmp_path):
    settings = (PRETRAINED, f"store={tmp_path / 'store'}", "freeze=[mesh_encoder]")
    run(small_config, *settings)
    cached, direct = (
        logged(run(small_config, *settings, "mesh_encoder.power=2", f"cache_mesh_features={flag}").log)
        for flag in ("true", "false")
    )
    assert cached == pytest.approx(direct, rel=1e-4)


def test_meshes_that_are_drawn_anew_are_not_cached(small_config, tmp_path, caplog):
    drawn = "dataset.mesh_transform={_component_: mmdata.transforms.SamplePoints, n: 4}"
    with caplog.at_level(logging.INFO, "mmdata"):
        run(small_config, PRETRAINED, f"store={tmp_path / 'store'}", "freeze=[mesh_encoder]", drawn)
    assert "Mesh features are not cached, since the samples are drawn anew" in caplog.text
    assert not (tmp_path / "store" / "features").exists()


def test_weights_of_another_number_of_patches_are_refused(small_config, tmp_path):
    later = (f"init_from={run(small_config, PATCHES).folder}", f"training.output_dir={tmp_path / 'later'}")
    with pytest.raises(StoreError, match=r"n_patches' is \[16\] here, and \[32\]"):
        run(small_config, PATCHES, "mesh_encoder.n_patches=32", *later)


def test_a_forward_that_cached_features_would_pass_by_is_refused():
    with pytest.raises(TypeError, match="must not override forward"):
        type("Own", (mmdata.ProjectedEncoder,), {"forward": print})


def test_dpo_refuses_a_new_encoder_that_has_not_measured_its_fields(small_config):
    pairs = ("objective=dpo", "dataset=null", f"dataset={pairs_section(small_config.parent)}")
    with pytest.raises(DataError, match="init_from"):
        run(small_config, PATCHES, *pairs, "mesh_encoder.fields=[heat]")


def test_dpo_starts_from_a_margin_of_zero_despite_batch_normalization(small_config):
    pairs = ("objective=dpo", "dataset=null", f"dataset={pairs_section(small_config.parent)}")
    log = run(
        small_config, PATCHES, *pairs, "mesh_encoder.n_layouts=2", "training.per_device_train_batch_size=5"
    ).log
    assert logged(log, "reward_margin")[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.filterwarnings("ignore:the field 'shear' is missing")
def test_globals_and_a_field_of_one_part_reach_a_saved_run_and_its_export(small_config, tmp_path):
    def case(mach, shear):
        wall = Mesh(strip(2).points, point_data={"shear": torch.full((strip(2).n_points,), shear)})
        return DomainMesh(Mesh(strip(6).points), {"wall": wall}, global_data={"mach": mach, "wind": [1.0, 2]})

    rows = [{"input": "Fast?", "output": "Yes"[:n], "mesh": case(n / 4, n * 1.0)} for n in (1, 2, 3)]
    dataset = {"_component_": "mmdata.multimodal_instruct_dataset", "source": rows}
    settings = (PATCHES, "mesh_encoder.fields=[shear]", "mesh_encoder.globals=[mach, wind]")
    result = run(small_config, *settings, dataset=dataset)
    loaded = mmdata.load_run(result.folder)
    collate = mmdata.Collator(result.transform, mesh_fields=["shear"], mesh_globals=["mach", "wind"])
    sample = result.dataset[0]
    batches = [
        collate([sample | {"meshes": [case(*each)]}]) for each in [(0.25, 1.0), (0.7, 1.0), (0.25, 3.0)]
    ]
    losses = [loaded.model(**batch)["loss"].item() for batch in batches]
    assert losses == pytest.approx([result.model.eval()(**batch)["loss"].item() for batch in batches])
    assert len(set(losses)) == 3
    export_run(result.folder, tmp_path / "out")
    described = json.loads((tmp_path / "out" / "mesh_encoder" / "config.json").read_text())
    assert (described["globals"], described["encoder"]["global_width"]) == (["mach", "wind"], 3)
