import json
import math
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import mmdata
from mmdata import DataError, Message
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.cli.main import main
from mmdata.evaluation.evaluator import Evaluator
from mmdata.evaluation.generation import Answerer
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.results import Evaluation, Prediction
from mmdata.runs.run_evaluation import evaluate_run
from mmdata.transforms import MeshToText, Normalize, RenderViews, SamplePoints
from tests.runs.support import (
    FROZEN_RUN,
    assemble,
    disturb,
    make_config,
    save_smallest_model,
    section,
    write_run,
)
from tests.samples import COLUMN_MAP, strip, write_jsonl, write_ply

SIZES = {"short": 2, "long": 40}


def evaluator(dataset, batch_size=2, max_new_tokens=3, **options):
    arguments = SimpleNamespace(per_device_eval_batch_size=batch_size, seed=0, bf16=False)
    return HeldOutSets(dataset, None, arguments, MeshInputs(["heat"]), max_new_tokens, **options)


@pytest.fixture(scope="module")
def run():
    """It tells a short strip from a long one."""
    return mmdata.load_run(FROZEN_RUN, device="cpu")


def strips(transform, pairs, **options):
    rows = [{"input": "Size?", "output": answer, "mesh": strip(SIZES[size])} for size, answer in pairs]
    options = {"new_system_prompt": "Measure", "mesh_transform": Normalize()} | options
    return mmdata.vqa_dataset(transform, source=rows, **options)


def test_scores_fall_when_the_model_needs_the_shuffled_medium(run):
    pairs = [("short", "short"), ("long", "long"), ("long", "Long."), ("short", "long")]
    result = evaluator(strips(run.transform, pairs)).evaluate(run.model)
    assert result.predictions == [
        Prediction(row, "Size?", answer, size, None, "long" if size == "short" else "short")
        for row, (size, answer) in enumerate(pairs)
    ]
    swapped = [("long" if size == "short" else "short", answer) for size, answer in pairs]
    collate = mmdata.Collator(run.transform, mesh_fields=["heat"])
    losses = [
        run.model(**collate(list(strips(run.transform, each))))["loss"].item() for each in (pairs, swapped)
    ]
    plain = {"exact_match": 0.5, "vqa_accuracy": 0.75, "loss": losses[0]}
    shuffled = {"exact_match": 0.25, "vqa_accuracy": 0.25, "loss": losses[1]}
    assert result.metrics == pytest.approx(
        plain | {f"{k}_meshes_shuffled": v for k, v in shuffled.items()}, rel=1e-5
    )


@pytest.mark.parametrize(("questions", "n_prompts"), [(["Size?", "Size?"], 2), (["Size?", "Length?"], 4)])
def test_a_shuffle_generates_only_for_prompts_that_are_new(run, questions, n_prompts):
    rows = [
        {"input": question, "output": "a", "mesh": strip(size)}
        for question, size in zip(questions, SIZES.values(), strict=True)
    ]
    scorer = evaluator(mmdata.vqa_dataset(run.transform, source=rows))
    with mock.patch.object(run.model, "generate", wraps=run.model.generate) as generate:
        scorer.evaluate(run.model)
        scorer.evaluate(run.model)  # The weights may have changed.
    assert sum(len(call.args[0]["input_ids"]) for call in generate.call_args_list) == 2 * n_prompts


@pytest.mark.filterwarnings("ignore:.*longer than max_new_tokens")
def test_mixed_media_score_the_same_in_any_batch_size(tiny_vlm, vlm_transform, rows_file):
    model = disturb(
        assemble(make_config(tiny_vlm, rows_file, lora={"lora_dropout": 0.5}), vlm_transform)
    ).train()
    dataset = mmdata.vqa_dataset(vlm_transform, source=rows_file, column_map=COLUMN_MAP)
    state = torch.get_rng_state()
    alone, together = (evaluator(dataset, size, 2).evaluate(model) for size in (1, 5))
    assert (alone.predictions, alone.metrics) == (
        together.predictions,
        pytest.approx(together.metrics, rel=1e-5),
    )
    changed = [
        (each.images_shuffled is not None, each.meshes_shuffled is not None) for each in alone.predictions
    ]
    assert changed == [(True, True), (True, False), (False, True), (False, False), (True, True)]
    assert len({value for name, value in alone.metrics.items() if name.startswith("loss")}) == 3
    assert model.training
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture
def asked(monkeypatch):
    """The conversations that an evaluation asks about, with no model behind them."""
    chats = []
    monkeypatch.setattr(
        Answerer, "__call__", lambda _, model, batch, **__: chats.extend(batch) or [""] * len(batch)
    )
    monkeypatch.setattr(Evaluator, "_summed_loss", lambda *_: (1.0, 1))
    return chats


@pytest.mark.parametrize("mesh_transform", [RenderViews(2, size=8, up="z"), MeshToText()])
def test_views_and_text_of_a_mesh_move_with_the_meshes(vlm_transform, asked, mesh_transform):
    dataset = strips(vlm_transform, [("short", "a"), ("long", "b")], mesh_transform=mesh_transform)
    metrics = evaluator(dataset).evaluate(None).metrics
    assert [name for name in metrics if name.startswith("loss")] == ["loss", "loss_meshes_shuffled"]
    assert [chat["messages"][1] for chat in asked] == [dataset.messages(row)[1] for row in (0, 1, 1, 0)]
    assert [chat["messages"][2].text_content for chat in asked] == ["a", "b", "a", "b"]


def test_samples_of_one_mesh_do_not_pass_for_other_meshes(run):
    dataset = strips(run.transform, [("long", "long")] * 2, mesh_transform=SamplePoints(9))
    with pytest.warns(UserWarning, match="meshes of 2 of 2 held-out rows cannot be shuffled"):
        scorer = evaluator(dataset)
    first = scorer.evaluate(run.model)
    dataset.set_epoch(5)
    assert list(first.metrics) == ["exact_match", "vqa_accuracy", "loss"]
    assert scorer.evaluate(run.model) == first


def test_the_last_answer_is_scored_and_never_shown(run):
    turns = [Message("user", "Measure"), Message("assistant", "long"), Message("user", "Size?")]
    chat = {"messages": [*turns, Message("assistant", "short"), Message("user", "?")]}
    dataset = mmdata.SFTDataset(
        source=[{"a": 1}], message_transform=lambda _: chat, model_transform=run.transform
    )
    (prediction,) = evaluator(dataset).evaluate(run.model).predictions
    assert (prediction.question, prediction.expected) == ("Size?", "short")
    prompt = Answerer(run.transform).prompt({"messages": chat["messages"][:4]})["tokens"]
    assert (
        run.transform.decode(prompt, False)
        == "<user> Measure <end> <assistant> long <end> <user> Size ? <end> <assistant>"
    )


def test_packs_mixes_and_subsets_are_scored_by_their_rows(run, asked):
    first, second = (strips(run.transform, [("short", a), ("long", b)]) for a, b in ("ab", "cd"))
    for dataset, options, expected in [
        (mmdata.PackedDataset(first, max_seq_len=64), {}, "ab"),
        (mmdata.ConcatDataset([first, second]), {"limit": 3}, "abc"),
        (mmdata.MixedDataset([first, second], [1, 1]), {}, "abcd"),
        (torch.utils.data.Subset(first + second, [3, 0]), {}, "ad"),
    ]:
        predictions = evaluator(dataset, **options).evaluate(None, shuffles=False).predictions
        assert sorted(each.expected for each in predictions) == list(expected)


def test_rows_are_scored_uncut_and_long_answers_are_pointed_out(run):
    short = mmdata.HuggingFaceTransform(run.transform.processor, max_seq_len=11, mesh_tokens=1)
    pairs = [("short", "short " * 4), ("long", "long")]
    with pytest.warns(UserWarning, match="1 of 2 held-out") as caught:
        results = [evaluator(strips(each, pairs)).evaluate(run.model) for each in (short, run.transform)]
    assert results[0] == results[1]
    assert ["max_seq_len=11" in str(each.message) for each in caught] == [True, False, False]
    assert "max_new_tokens=3, with up to 4 tokens" in str(caught[1].message)


def test_rows_that_cannot_be_scored_are_refused_before_a_model_loads(run, tmp_path):
    rows = [{"input": "Q", "output": "A", "mesh": mesh} for mesh in (strip(2), mmdata.Mesh([[0, 0, 0]]))]
    texts = write_jsonl(tmp_path / "texts.jsonl", [{"text": "long", "input": "Q", "output": "A"}])
    for dataset, reason in [
        (mmdata.vqa_dataset(run.transform, source=rows), "row 1: .*no point field 'heat'"),
        (mmdata.vqa_dataset(run.transform, source=texts, streaming=True), "without streaming"),
        (mmdata.text_completion_dataset(run.transform, source=texts), "must be conversations"),
    ]:
        with pytest.raises(DataError, match=reason):
            evaluator(dataset)


def test_results_replace_earlier_ones_and_are_valid_json(tmp_path):
    Evaluation({"loss": 1.0}, [Prediction(0, "\u2028\n", "\ud800", "")]).write(tmp_path)
    (line,) = (tmp_path / "predictions.jsonl").read_text().splitlines()
    assert Prediction(**json.loads(line)) == Prediction(0, "\u2028\n", "\ud800", "")
    Evaluation({"loss": math.nan}, []).write(tmp_path)
    assert {file.name: json.loads(file.read_text()) for file in tmp_path.iterdir()} == {
        "metrics.json": {"loss": None}
    }


@pytest.fixture
def held_out(tmp_path, monkeypatch):
    """A copy of the frozen run, whose config has no eval_dataset, and rows for it."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FROZEN_RUN, "run")
    for size, n_cells in SIZES.items():
        write_ply(Path(f"{size}.ply"), strip(n_cells))
    write_jsonl(
        Path("test.jsonl"), [{"input": "Size?", "output": size, "mesh": f"{size}.ply"} for size in SIZES]
    )


def test_eval_command_reads_other_rows_as_training_read_its_own(held_out, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["mmdata", "eval", "run", "eval_dataset.source=test.jsonl", "--num-beams=2"]
    )
    with pytest.raises(SystemExit) as ending:
        main()
    assert not ending.value.code
    metrics = json.loads(Path("run/eval/metrics.json").read_text())
    assert [line.split() for line in capsys.readouterr().out.splitlines()[:3]] == [
        ["2", "rows", "exact_match", "vqa_accuracy", "loss"],
        ["as", "they", "are", "1.000", "1.000", "0.007"],
        ["meshes", "shuffled", "0.000", "0.000", f"{metrics['loss_meshes_shuffled']:.3f}"],
    ]
    lines = Path("run/eval/predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["generated"] for line in lines] == ["short", "long"]


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ([], "has no eval_dataset"),
        (["max_new_tokens=2"], "has no eval_dataset"),
        (["eval_dataset=null"], "needs a _component_"),
        (["eval_dataset=test.jsonl"], "pass eval_dataset.source=FILE"),
        (["eval_dataset.sorce=test.jsonl"], "Did you mean 'source'"),
        (["eval_dataset.source=absent.jsonl"], "absent.jsonl"),
        (["transform.mesh_tokens=2"], "cannot change 'transform.mesh_tokens'"),
        (["eval_dataset.source=test.jsonl", "training.per_device_eval_batch_size=0"], "at least 1"),
    ],
)
def test_eval_refuses_what_it_would_ignore(held_out, overrides, reason):
    with pytest.raises(DataError, match=reason):
        evaluate_run(Path("run"), overrides)
    assert not Path("run/eval").exists()


def test_eval_points_out_meshes_that_skip_the_transform_of_training(held_out):
    with pytest.warns(UserWarning, match="trained with a mesh_transform"):
        evaluate_run(Path("run"), ["eval_dataset={_component_: mmdata.vqa_dataset, source: test.jsonl}"])


@pytest.mark.filterwarnings("ignore:.*held-out")
def test_eval_of_the_configs_own_rows(rows_file, tmp_path):
    rows = section(rows_file, column_map=COLUMN_MAP | {"image": None}, new_system_prompt="${no.such.key}")
    jitter = "{_component_: transforms.jitter.Jitter}"
    held = rows | {"split": "train[:2]", "mesh_transform": {"_component_": "transforms.jitter.Jitter"}}
    config = make_config(save_smallest_model(tmp_path / "model"), rows_file, dataset=rows, eval_dataset=held)
    write_run(config)

    def n_rows(*overrides, **options):
        return len(evaluate_run(config.output_dir, overrides, **options)[0].predictions)

    with pytest.raises(DataError, match=r"names the code 'transforms\.jitter\.Jitter'"):
        n_rows()
    assert (n_rows(trust_code=True), n_rows(f"eval_dataset.mesh_transform={jitter}")) == (2, 2)
    assert n_rows(f"eval_dataset.source={rows_file}", "~eval_dataset.mesh_transform") == 5
    assert n_rows(trust_code=True, limit=1, output=tmp_path / "out") == 1
    assert len((tmp_path / "out" / "predictions.jsonl").read_text().splitlines()) == 1
    with pytest.raises(DataError, match="choose an --output"):
        n_rows(trust_code=True, output=rows_file)
    write_run(config)
    assert not (config.output_dir / "final" / "eval").exists()
