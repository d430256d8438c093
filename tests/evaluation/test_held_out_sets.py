import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import mmdata
from mmdata import DataError
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.evaluation.evaluator import Arguments
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.metrics import is_lower_better
from mmdata.evaluation.set_names import set_names
from mmdata.ranks import Ranks
from mmdata.transforms import Normalize
from tests.augmenting import dim, noise
from tests.evaluation.support import SIZES, StartsWith, length, section, strip_rows
from tests.runs.support import FROZEN_RUN, assemble, disturb, make_config
from tests.samples import strip

OURS = "tests.evaluation.support"
# The model answers short, long, long.
ROWS = strip_rows(("short", "short"), ("long", "long"), ("long", "short"))
TEXTS = [{"input": "Size?", "output": "Measure long"}]
DEFAULT_SCORES = ["exact_match", "vqa_accuracy", "loss"]


@pytest.fixture(scope="module")
def run():
    return mmdata.load_run(FROZEN_RUN, device="cpu")


@pytest.fixture
def held_out(run):
    def build(sections, *metrics, batch_size=2):
        return HeldOutSets(
            sections, run.transform, Arguments(batch_size, 0, False), MeshInputs(["heat"]), 3, metrics=metrics
        )

    return build


@pytest.mark.parametrize(
    ("metric", "name", "plain", "shuffled"),
    [
        (f"{OURS}.length", "length", 13 / 3, 14 / 3),
        ({"_component_": f"{OURS}.length", "scale": 3}, "length", 13, 14),
        (partial(length, scale=3), "length", 13, 14),
        (f"{OURS}.StartsWith", "starts_with", 1 / 3, 2 / 3),
        ({"_component_": f"{OURS}.StartsWith", "letter": "l"}, "starts_with", 2 / 3, 1 / 3),
        (StartsWith("l"), "starts_with", 2 / 3, 1 / 3),
        (lambda generated, expected: np.bool_(generated > expected), "metric_0", 0, 1 / 3),
        (lambda generated, expected: {"n": len(generated) if expected == "long" else None}, "n", 4, 5),
        ("mmdata.RougeL", "rouge_l", 2 / 3, 1 / 3),
    ],
)
def test_each_form_of_metric_is_named_and_averaged(run, held_out, metric, name, plain, shuffled):
    sets = held_out(section(ROWS), metric, mmdata.vqa_accuracy)
    scores = sets.evaluate(run.model, shuffles=True).metrics
    assert sets.score_names() == [*DEFAULT_SCORES, name]
    assert list(scores) == [each + end for end in ("", "_meshes_shuffled") for each in sets.score_names()]
    assert (scores[name], scores[f"{name}_meshes_shuffled"]) == pytest.approx((plain, shuffled))


@pytest.mark.parametrize(
    ("metrics", "reason", "row"),
    [
        ([length, f"{OURS}.length"], r"metrics\.1.*'length'.*metrics\.0", 0),
        ([lambda *_: {"loss": 1}], r"metrics\.0.*'loss'", 0),
        ([lambda _, expected: {"short": 1, "long": "1"}[expected]], r"metrics\.0.*must return a number", 1),
        ([lambda *_: torch.ones(2)], "must return a number", 0),
        ([lambda *_: {1: 1}], "with a text", 0),
        ([lambda _, expected: {"short": 1}[expected]], r"metrics\.0.*KeyError", 1),
        ([lambda *_: None], "no score for any", None),
        (["mmdata.NumericAccuracy"], "no score for any", None),
        ([{"_component_": "mmdata.NumericAccuracy", "rtoll": 1}], "Did you mean 'rtol'", None),
        ([{"_component_": "mmdata.NumericAccuracy", "rtol": -1}], r"metrics\.0.*rtol", None),
        ([{"_component_": f"{OURS}.length", "scal": 1}], "Did you mean 'scale'", None),
        (["math.sqrt"], "do not fit", None),
        (["RougeL"], "Did you mean 'mmdata.RougeL'", None),
        ([{"rtol": 1}], r"metrics\.0 must be a function", None),
    ],
)
def test_a_bad_metric_is_refused_without_a_model(held_out, metrics, reason, row):
    with pytest.raises(DataError, match=reason) as caught:
        held_out(section(ROWS), *metrics)
    assert caught.value.row == row


def test_a_metric_that_fails_on_wrong_answers_warns_first_and_then_names_the_row(run, held_out):
    def lookup(generated, expected):
        return {expected: 1}[generated]

    with pytest.warns(UserWarning, match="'lookup'.*KeyError"):
        sets = held_out([section(ROWS[:2]), section(ROWS)], lookup)
    with pytest.raises(DataError, match=r"row 2: the metric 'lookup'.*KeyError.*'set1'"):
        sets.evaluate(run.model, shuffles=False)


def test_an_error_is_reported_even_if_no_answer_could_be_read(run, held_out):
    sets = held_out(section(strip_rows(("short", "1"), ("long", "long"))), "mmdata.NumericAccuracy")
    scores = sets.evaluate(run.model, shuffles=False).metrics
    assert list(scores) == sets.score_names()
    assert (scores["numeric_unreadable"], math.isnan(scores["numeric_mae_1"])) == (1, True)
    assert list(filter(is_lower_better, scores)) == ["loss", "numeric_unreadable", "numeric_mae_1"]
    names = ["eval_a_chosen_loss", "error_cases_exact_match", "gloss", "loss_images_shuffled"]
    assert list(map(is_lower_better, names)) == [True, False, False, True]


def test_references_count_only_in_the_rows_that_have_them(run, held_out):
    cells = [[{"answer": "Short."}] * 2 + [{"answer": "long"}] * 8, None, ["long"] * 3 + ["short"] * 7]
    rows = [row | {"answers": cell} for row, cell in zip(ROWS, cells, strict=True)]
    voted, single = (
        held_out(section(rows, column_map=columns), "mmdata.RougeL")
        .evaluate(run.model, shuffles=False)
        .metrics
        for columns in ({}, {"answers": None})
    )
    assert (single["vqa_accuracy"], single["rouge_l"]) == (2 / 3, 2 / 3)
    assert voted == pytest.approx(single | {"vqa_accuracy": (0.6 + 1 + 0.9) / 3, "rouge_l": 1})


@pytest.mark.parametrize("cell", ["long", {"text": ["long"]}, [{"text": "long"}], []])
def test_a_column_of_other_answers_is_no_list_of_references(run, held_out, cell):
    sets = held_out(section([row | {"answers": cell} for row in ROWS]))
    assert sets.evaluate(run.model, shuffles=False).metrics["vqa_accuracy"] == 2 / 3


def test_choices_that_pass_for_references_are_pointed_out(held_out):
    with pytest.warns(UserWarning, match=r"column_map\['answers'\]"):
        held_out(section([row | {"answers": ["short", "long"]} for row in ROWS]))


def test_sets_are_scored_apart_and_pooled(run, held_out, tmp_path):
    def scores(sections):
        return held_out(sections, length).evaluate(run.model, shuffles=True).metrics

    sets = held_out([section(ROWS, weight=3), section(TEXTS, weight=1)], length)
    result = sets.evaluate(run.model, shuffles=True)
    expected = scores(section(ROWS + TEXTS))
    for name, rows in {"set0": ROWS, "set1": TEXTS}.items():
        expected |= {f"{name}_{score}": value for score, value in scores(section(rows)).items()}
    assert result.metrics == pytest.approx(expected)
    assert sets.score_names() == list(sets.evaluate(run.model, shuffles=False).metrics)
    assert (sets.has_meshes, sets.has_pairs) == (True, False)
    result.write(tmp_path)
    lines = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    assert [(line["set"], line["row"]) for line in lines] == [
        ("set0", 0),
        ("set0", 1),
        ("set0", 2),
        ("set1", 0),
    ]


def test_one_set_has_no_name(run, held_out, tmp_path):
    built = mmdata.vqa_dataset(run.transform, source=TEXTS)
    for sections in (section(TEXTS), [section(TEXTS)], built):
        held_out(sections).evaluate(run.model, shuffles=True).write(tmp_path)
        assert list(json.loads((tmp_path / "metrics.json").read_text())) == DEFAULT_SCORES
        keys = list(json.loads((tmp_path / "predictions.jsonl").read_text()))
        assert keys == ["row", "question", "expected", "generated", "images_shuffled", "meshes_shuffled"]


def test_shuffles_stay_within_a_set(run, held_out):
    with pytest.warns(UserWarning, match="in the set 'set[01]', the meshes .* cannot be shuffled"):
        sets = held_out([section(ROWS[:1]), section(ROWS[1:])])
    assert list(sets.evaluate(run.model, shuffles=True).metrics) == sets.score_names()


@pytest.mark.parametrize(
    ("sections", "names"),
    [
        ([{"source": "a/new cars.jsonl.gz"}, {"source": "org/ChartQA"}], ["new_cars", "ChartQA"]),
        ([{"source": "json", "data_files": f"{name}.json"} for name in "ab"], ["a", "b"]),
        ([{"source": "d", "split": "test[:5%]"}, {"source": "d"}], ["test", "train_set"]),
        ([{"source": a, "split": b} for a, b in ("ax", "ay", "bx")], ["a_x", "a_y", "b_x"]),
        ([{"source": "a/test.csv"}, {"source": "b/test.csv"}], ["set0", "set1"]),
    ],
)
def test_sets_are_named_by_what_differs(sections, names):
    assert set_names(sections) == names


def test_a_sets_score_may_not_take_a_metrics_name(held_out):
    with pytest.raises(DataError, match="'set1_loss'"):
        held_out([section(TEXTS)] * 2, lambda *_: {"set1_loss": 0})


def pairs(sizes):
    sides = [("short", "long"), ("short", "long long"), ("long", "short"), ("long", "short")]
    return [
        {"prompt": "Size?", "chosen": chosen, "rejected": rejected, "mesh": size and strip(SIZES[size])}
        for size, (chosen, rejected) in zip(sizes, sides, strict=True)
    ]


@torch.no_grad()
def by_mean_loss(run, rows):
    """Each side's summed log-probability, and the count of the chosen sides' tokens."""
    options = {"new_system_prompt": "Measure", "mesh_transform": Normalize()}
    collate = mmdata.Collator(run.transform, mesh_fields=["heat"])
    sums, counts = [], []
    for row in rows:
        sides = [
            {"input": "Size?", "output": row[side], "mesh": row["mesh"]} for side in ("chosen", "rejected")
        ]
        for sample in mmdata.vqa_dataset(run.transform, source=sides, **options):
            counts.append(sample["mask"].count(False))
            sums.append(-run.model(**collate([sample]))["loss"] * counts[-1])
    return torch.stack(sums).view(-1, 2), sum(counts[::2])


def test_pairs_are_scored_by_their_chosen_side_and_by_preference(run, held_out):
    # The row without a mesh goes into a later batch than the rows after it.
    rows, swapped = pairs(["short", None, "long", "short"]), pairs(["long", None, "short", "long"])
    sets = held_out(section(rows, "preference_dataset"))
    result = sets.evaluate(run.model, shuffles=True)
    assert (sets.has_pairs, sets.has_meshes) == (True, True)
    assert sets.score_names() == ["exact_match", "vqa_accuracy", "chosen_loss", "preference_accuracy"]
    assert list(result.metrics) == [
        name + end for end in ("", "_meshes_shuffled") for name in sets.score_names()
    ]
    last = result.predictions[3]
    assert (last.expected, last.generated, last.meshes_shuffled) == ("long", "short", "long")
    torch.testing.assert_close(sets.pair_log_probs(run.model), {"": by_mean_loss(run, rows)[0]})
    for end, each, accuracy in [("", rows, 0.75), ("_meshes_shuffled", swapped, 0.5)]:
        log_probs, n_tokens = by_mean_loss(run, each)
        assert result.metrics[f"chosen_loss{end}"] == pytest.approx(
            -log_probs[:, 0].sum().item() / n_tokens, rel=1e-5
        )
        assert result.metrics[f"preference_accuracy{end}"] == accuracy


def test_pairs_and_plain_rows_do_not_blend(run, held_out):
    both = [section(pairs([None] * 4), "preference_dataset"), section(TEXTS)]
    joined = mmdata.ConcatDataset([held_out(each).datasets[""] for each in both])
    for sections in (both, joined):
        with pytest.raises(DataError, match="pairs, or none"):
            held_out(sections)
    with pytest.raises(DataError, match="must hold preference pairs"):
        held_out(both[1]).pair_log_probs(run.model)


class ThreadRank(Ranks):
    """A rank that is a thread, since processes take seconds to start."""

    def __init__(self, index, values, barrier):
        self.index, self.is_main, self.count = index, index == 0, len(values)
        self.values, self.barrier = values, barrier

    def gather(self, value):
        self.values[self.index] = value
        self.barrier.wait()
        values = list(self.values)
        self.barrier.wait()
        return values


def on_threads(work, count):
    values, barrier = [None] * count, threading.Barrier(count, timeout=60)
    runs = [mmdata.load_run(FROZEN_RUN, device="cpu") for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return [pool.submit(work, runs[at], ThreadRank(at, values, barrier)) for at in range(count)]


def test_ranks_share_the_batches_and_each_gets_the_whole_result(run):
    sections = [section(pairs(sizes), "preference_dataset") for sizes in (["short", "long"] * 2, [None] * 4)]

    def work(run, ranks):
        answers = []
        count = [lambda generated, _: answers.append(generated) or 0]
        sets = HeldOutSets(
            sections, run.transform, Arguments(3, 0, False), MeshInputs(["heat"]), 3, metrics=count
        )
        answers.clear()
        log_probs = {
            name: each.tolist() for name, each in sets.pair_log_probs(run.model, ranks=ranks).items()
        }
        return (sets.evaluate(run.model, shuffles=True, ranks=ranks), log_probs), len(answers)

    alone, n_answers = work(run, None)
    assert [each.result() for each in on_threads(work, 3)] == [(alone, 9), (alone, 3), (alone, 0)]
    assert n_answers == 12


def test_a_failure_on_one_rank_is_raised_on_all():
    def work(run, ranks):
        sets = HeldOutSets(section(ROWS), run.transform, Arguments(1, 0, False), MeshInputs(["heat"]), 3)
        return sets.evaluate(run.model if ranks.is_main else None, shuffles=False, ranks=ranks)

    for each in on_threads(work, 2):
        with pytest.raises(RuntimeError, match=r"(?s)on rank 1.*AttributeError"):
            each.result()


@pytest.mark.filterwarnings("ignore:.*longer than max_new_tokens")
def test_held_out_pairs_with_images_give_the_log_probs_of_a_training_batch(
    tiny_vlm, vlm_transform, rows_file
):
    model = disturb(assemble(make_config(tiny_vlm, rows_file), vlm_transform)).eval()
    rows = [{"prompt": "Hue?", "chosen": "red", "rejected": "not red", "image": noise(8, n)} for n in (8, 9)]
    plain, augmented = (
        mmdata.preference_dataset(vlm_transform, source=rows, image_transform=each) for each in (None, dim)
    )
    sets = HeldOutSets(augmented, vlm_transform, Arguments(2, 0, False), MeshInputs(), 1)
    expected = model(**mmdata.PreferenceCollator(vlm_transform)(list(plain)), by_row=True)["log_probs"]
    torch.testing.assert_close(sets.pair_log_probs(model)[""], expected.view(2, 2).T)
