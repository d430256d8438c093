import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mmdata import DataError
from mmdata.cli.main import app
from mmdata.runs.run_evaluation import evaluate_run
from tests.evaluation.support import SIZES, section
from tests.runs.support import FROZEN_RUN
from tests.samples import strip, write_jsonl, write_ply
from tests.training.test_several_processes import torchrun

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be shuffled")
LENGTH = "tests.evaluation.support.length"
LISTED = [section("a.jsonl", weight=2), section("b.jsonl", split="train[:3]", weight=1)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FROZEN_RUN, "run")
    for size, n_cells in SIZES.items():
        write_ply(Path(f"{size}.ply"), strip(n_cells))
    rows = [{"input": "Size?", "output": size, "mesh": f"{size}.ply"} for size in SIZES]
    for name, repeats in {"a": 1, "b": 2, "c": 3}.items():
        write_jsonl(Path(f"{name}.jsonl"), rows * repeats)


def configure(**keys):
    record = json.loads(Path("run/run.json").read_text())
    record["config"] |= keys
    Path("run/run.json").write_text(json.dumps(record))


def evaluate(*overrides, **options):
    return evaluate_run(Path("run"), overrides, **options)[0]


@pytest.mark.parametrize(
    ("key", "overrides", "sets"),
    [
        ("eval_dataset", [], "aabbb"),
        ("eval_dataset", ["eval_dataset.1.split=train[:1]"], "aab"),
        ("eval_dataset", ["eval_dataset.1.source=c.jsonl"], "aacccccc"),
        ("eval_dataset", ["eval_dataset.1.split=train[:1]", "eval_dataset.1.source=c.jsonl"], "aac"),
        ("eval_dataset", ["~eval_dataset.0"], "---"),
        ("eval_dataset", ["eval_dataset.source=c.jsonl"], "------"),
        ("dataset", ["eval_dataset.source=c.jsonl"], "------"),
        ("dataset", ["eval_dataset.split=train[1:]"], "abbb"),
        ("dataset", ["eval_dataset.0.source=a.jsonl", "eval_dataset.1.split=train[3:]"], "aab"),
        ("dataset", ["~eval_dataset.0", "eval_dataset.source=a.jsonl"], "--"),
    ],
)
def test_overrides_of_a_list(key, overrides, sets):
    configure(**{key: LISTED})
    assert "".join(each.set or "-" for each in evaluate(*overrides).predictions) == sets


@pytest.mark.parametrize(
    ("dataset", "overrides", "reason"),
    [
        (LISTED, [], "has no eval_dataset"),
        (LISTED, ["~eval_dataset.0"], "has no eval_dataset"),
        (LISTED, ["eval_dataset.1.split=train[3:]"], r"eval_dataset\.0\.source=test"),
        (LISTED, ["eval_dataset.2.split=test"], "has 2"),
        (LISTED, ["eval_dataset=[]"], "needs a _component_"),
        (LISTED, ["eval_dataset.split=train", "eval_dataset.1.sed=1"], r"'eval_dataset\.1\.sed'"),
        ([LISTED[0], section("b", "alpaca_dataset")], ["eval_dataset.source=c.jsonl"], "different ways"),
        (section("a.jsonl"), ["eval_dataset.0.split=test"], "no list"),
        (section("a.jsonl"), ["eval_dataset.source=b.jsonl", "metrics=mmdata.RougeL"], "must be a list"),
    ],
)
def test_overrides_that_are_unclear_are_refused(dataset, overrides, reason):
    configure(dataset=dataset)
    with pytest.raises(DataError, match=reason):
        evaluate(*overrides)


def test_the_training_file_is_scored_if_it_is_named():
    configure(dataset=section("a.jsonl"))
    assert evaluate("eval_dataset.source=a.jsonl").metrics["exact_match"] == 1


@pytest.mark.parametrize("metric", [LENGTH, {"_component_": LENGTH}])
def test_a_runs_own_metric_needs_trust_and_a_typed_one_does_not(metric):
    configure(eval_dataset=section("a.jsonl"), metrics=["mmdata.RougeL", metric])
    for overrides in ([], ["metrics.0=mmdata.vqa_accuracy"]):
        with pytest.raises(DataError, match=f"names the code '{LENGTH}'"):
            evaluate(*overrides)
    assert (
        evaluate(trust_code=True).metrics["length"]
        == evaluate(f"metrics=[{LENGTH}]").metrics["length"]
        == 4.5
    )
    assert evaluate("~metrics.1").score_names == ["exact_match", "vqa_accuracy", "loss", "rouge_l"]
    assert evaluate("metrics=[]").score_names == ["exact_match", "vqa_accuracy", "loss"]


@pytest.mark.parametrize(
    "keys",
    [
        {"metrics": [{"_component_": "mmdata.NumericAccuracy", "rtol": {"_component_": LENGTH}}]},
        {"eval_dataset": [section("a.jsonl"), section("b.jsonl", filter_fn={"_component_": LENGTH})]},
    ],
)
def test_code_inside_a_list_needs_trust(keys):
    configure(**{"eval_dataset": section("a.jsonl")} | keys)
    with pytest.raises(DataError, match="names the code"):
        evaluate()


def test_the_table_shows_every_score_of_every_set():
    write_jsonl(Path("numbers.jsonl"), [{"input": "Size?", "output": "1"}])
    configure(eval_dataset=[section("a.jsonl"), section("numbers.jsonl")], metrics=["mmdata.NumericAccuracy"])
    *lines, _ = CliRunner().invoke(app, ["eval", "run"], catch_exceptions=False).stdout.splitlines()
    assert max(map(len, lines)) <= 100
    shown = {}
    for table in "\n".join(lines).split("\n\n"):
        (name, _, _, *scores), *rows = map(str.split, table.splitlines())
        prefix = {"a:": "a_", "numbers:": "numbers_", "all:": ""}[name]
        for row in rows:
            end = {"as": "", "meshes": "_meshes_shuffled"}[row[0]]
            cells = zip(scores, row[-len(scores) :], strict=True)
            shown |= {prefix + score + end: None if cell == "nan" else float(cell) for score, cell in cells}
    assert shown == pytest.approx(json.loads(Path("run/eval/metrics.json").read_text()), abs=5e-4)


@pytest.mark.slow
def test_two_ranks_write_what_one_does(tmp_path):
    configure(eval_dataset=[section(str(tmp_path / f"{name}.jsonl")) for name in "ac"])
    overrides = ["training.per_device_eval_batch_size=2", f"metrics=[{LENGTH}]"]
    printed = torchrun("-m", "mmdata", "eval", tmp_path / "run", *overrides, "--output", tmp_path / "two")
    assert printed.count("The predictions and scores are in") == printed.count("all: 8 rows") == 1
    alone = evaluate(*overrides)
    assert Path("two/predictions.jsonl").read_text() == Path("run/eval/predictions.jsonl").read_text()
    assert json.loads(Path("two/metrics.json").read_text()) == pytest.approx(alone.metrics, rel=1e-5)
