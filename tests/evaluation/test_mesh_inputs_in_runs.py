"""Global values, missing fields and augmentation, on their way through the checks, evaluation and runs."""

import pytest
import torch

import mmdata
from mmdata import DataError, DomainMesh
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.config import Config
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.evaluation.evaluator import Arguments, Evaluator
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.models.model import MeshLanguageModel
from mmdata.runs.prediction import predict_rows
from mmdata.transforms import Compose, Jitter, RandomScale, SamplePoints
from tests.runs.support import FROZEN_RUN
from tests.samples import strip, write_jsonl


class TakesMissing(torch.nn.Module):
    def forward(self, points, normals, fields, offsets, missing=None):
        raise NotImplementedError


@pytest.fixture
def run():
    return mmdata.load_run(FROZEN_RUN, device="cpu")


@pytest.fixture
def batches(monkeypatch):
    """The batches that a model is asked to answer, and that an evaluation scores with no model."""
    seen = []
    monkeypatch.setattr(
        MeshLanguageModel, "generate", lambda _, batch, **__: seen.append(batch) or batch["input_ids"][:, :0]
    )
    monkeypatch.setattr(Evaluator, "_summed_loss", lambda *_: (1.0, 1))
    return seen


def evaluator(run, meshes, mesh_transform, inputs):
    # With one question for all, a shuffle would make no new prompt.
    rows = [{"input": "Q" + " Q" * n, "output": "A", "mesh": mesh} for n, mesh in enumerate(meshes)]
    dataset = mmdata.vqa_dataset(run.transform, source=rows, mesh_transform=mesh_transform)
    return HeldOutSets(dataset, None, Arguments(2, 0, False), inputs, 3)


def requirements(**encoder):
    dataset = {"_component_": "mmdata.vqa_dataset"}
    values = {"model": "m", "dataset": dataset, "mesh_encoder": encoder, "training": {"output_dir": "o"}}
    return ModelRequirements.of(Config.from_dict(values))


def wall_domain():
    return DomainMesh(strip(2).replace(point_data={}), {"wall": strip(2)})


def test_the_checks_measure_global_values_and_refuse_another_width():
    checks, required = SampleChecks(None), requirements(globals=["mach", "wind"])
    with pytest.raises(DataError):
        checks.check_fields_were_seen(required)
    checks.check_meshes({"meshes": [strip(2).replace(global_data={"mach": 1, "wind": [1, 2]})]}, required)
    assert checks.global_widths == {"mach": 1, "wind": 2}
    with pytest.raises(DataError) as error:
        checks.check_meshes({"meshes": [strip(2).replace(global_data={"mach": 1, "wind": 1})]}, required)
    assert error.value.code == "bad_field"


def test_only_an_encoder_that_takes_the_mark_gets_a_field_of_some_parts(run):
    sample, checks = {"meshes": [wall_domain()]}, SampleChecks(None)
    checks.check_meshes(sample, requirements(_component_=f"{__name__}.TakesMissing", fields=["heat"]))
    assert checks.field_widths == {"heat": 1}
    with pytest.raises(DataError, match="PatchEncoder"):
        checks.check_meshes(sample, requirements(fields=["heat"]))
    with pytest.raises(DataError, match="PatchEncoder"):
        run.ask("Q", mesh=wall_domain())


@pytest.mark.parametrize("mesh_transform", [None, SamplePoints(4)])
def test_domains_that_differ_only_in_a_global_value_are_shuffled(run, batches, mesh_transform):
    domains = [DomainMesh(strip(2), global_data={"mach": mach}) for mach in (0.5, 2.0)]
    evaluator(run, domains, mesh_transform, MeshInputs(globals=["mach"])).evaluate(run.model)
    assert [batch["mesh_globals"].tolist() for batch in batches] == [[[0.5], [2]], [[2], [0.5]]]


def test_prompts_that_differ_only_in_a_global_value_are_each_answered(run, batches):
    domains = [DomainMesh(strip(2), global_data={"mach": mach}) for mach in (0.5, 2.0)]
    dataset = mmdata.vqa_dataset(
        run.transform, source=[{"input": "Q", "output": "A", "mesh": d} for d in domains]
    )
    HeldOutSets(dataset, None, Arguments(2, 0, False), MeshInputs(globals=["mach"]), 3).evaluate(run.model)
    assert [batch["mesh_globals"].tolist() for batch in batches] == [[[0.5], [2]]]


def test_evaluation_and_ask_leave_out_augmentation_that_has_no_seed(run, batches):
    meshes, doubled = [strip(2), strip(4)], RandomScale(2, 2, seed=0)
    augmented = Compose([doubled, Compose([RandomScale(), Jitter()]), SamplePoints(4)])
    for steps in (augmented, Compose([doubled, Compose([]), SamplePoints(4)])):
        evaluator(run, meshes, steps, MeshInputs()).evaluate(run.model, shuffles=False)
    assert torch.equal(batches[0]["mesh_points"], batches[1]["mesh_points"])
    for run.mesh_transform, factor in [(Jitter(), 1), (Compose([doubled, RandomScale()]), 2)]:
        run.ask("Q", mesh=meshes[0])
        assert torch.equal(batches[-1]["mesh_points"], factor * meshes[0].points)


def test_predict_leaves_out_augmentation(batches, tmp_path):
    strip(2).save(tmp_path / "strip")
    write_jsonl(tmp_path / "rows.jsonl", [{"input": "Q", "mesh": "strip"}])
    steps = "dataset.mesh_transform={_component_: mmdata.transforms.Jitter}"
    predict_rows(FROZEN_RUN, str(tmp_path / "rows.jsonl"), tmp_path / "out.jsonl", [steps])
    assert torch.equal(batches[0]["mesh_points"], strip(2).points)
