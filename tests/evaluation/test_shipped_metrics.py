import math

import pytest
from rouge_score.rouge_scorer import RougeScorer

import mmdata
from mmdata import DataError, NumericAccuracy, RougeL, vqa_accuracy
from tests.samples import bytes_transform


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("Cd=-0.31, Cl: +.5 and \N{MINUS SIGN}2.", [-0.31, 0.5, -2]),
        ("1.5e-3 2E+4 3e2", [0.0015, 20000, 300]),
        ("1.5 \u00d7 10^-3, 2x10^{4}, 3\u00b710\u207b\u00b2, -10^3", [0.0015, 20000, 0.03, -1000]),
        ("1,234,567.5 and -$1,200, 12\u202f000", [1234567.5, -1200, 12000]),
        ("1,2,300 or 0,125 or 1,2345", [1, 2, 300, 0, 125, 1, 2345]),
        ("box (100,200),[300,400] of (1,200 N)", [100, 200, 300, 400, 1200]),
        ("4 m2, 5m^2, 6 m\u00b2, 7 kg m-3, 8 s^{-1}, 9 1/s, 2 (m/s)**2", [4, 5, 6, 7, 8, 9, 2]),
        ("CO2 and H2O on an F-16, v1.2: 412ppm", [412]),
        ("3-5, 10%-20%, 2x3x4, 5 eV", [3, 5, 10, 20, 2, 3, 4, 5]),
        ("\u7ea63.5\u7c73", [3.5]),
    ],
)
def test_numbers_are_read_as_people_write_them(text, numbers):
    scores = NumericAccuracy()(text, " ; ".join(map(str, numbers)))
    assert [scores[f"numeric_mae_{at + 1}"] for at in range(len(numbers))] == [0] * len(numbers)
    assert NumericAccuracy()("0 " * len(numbers), text)["numeric_mae_1"] == abs(numbers[0])


def test_each_number_is_scored_by_itself():
    assert NumericAccuracy(rtol=0.05)("1.05 and -7", "1 and 7") == {
        "numeric_accuracy": False,
        "numeric_unreadable": False,
        "numeric_accuracy_1": True,
        "numeric_mae_1": 0.05,
        "numeric_accuracy_2": False,
        "numeric_mae_2": 14,
    }


def test_the_tolerance_is_the_sum_of_both_parts():
    metric = NumericAccuracy(rtol=0.1, atol=1, name="near")
    answers = ["-12.01", "-12", "-8", "-7.99"]
    assert [metric(each, "-10")["near_accuracy"] for each in answers] == [False, True, True, False]


@pytest.mark.parametrize("generated", ["", "two", "2 or 3", "2e999"])
def test_an_answer_that_cannot_be_read_is_wrong_and_has_no_error(generated):
    assert list(NumericAccuracy(atol=5)(generated, "2").values()) == [False, True, False, None]


@pytest.mark.parametrize("tolerance", [-1, math.nan, "0.1"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(DataError, match="rtol"):
        NumericAccuracy(rtol=tolerance)


def test_vqa_accuracy_leaves_each_reference_out_in_turn():
    scores = [vqa_accuracy("red", ["red"] * n + ["blue"] * (10 - n)) for n in (0, 1, 2, 3, 4, 10)]
    assert scores == [0, 0.3, 0.6, 0.9, 1, 1]


@pytest.mark.parametrize(
    ("generated", "reference", "score"),
    [
        *[("The Two.", "2", 1), ("T-shirt", "t\nshirt", 1), ("1,000", "1000", 1), ("dont", "don't", 1)],
        *[("-3", "3", 1), ("1.5", "15", 0), ("dog's", "dogs", 0), ("a-b - c", "ab c", 1), ("3:30", "330", 0)],
    ],
)
def test_several_references_are_normalized_as_in_the_benchmark(generated, reference, score):
    assert vqa_accuracy(generated, [reference] * 4 + ["other"]) == score


def test_one_reference_keeps_its_sign():
    assert [vqa_accuracy("-3", each) for each in ("3", ["3"], "-3.", ["-3."])] == [0, 0, 1, 1]


def test_rouge_equals_the_librarys_on_english():
    pair = ("A small, red chair's 4 legs.", "the red chair has 4 small legs")
    expected = RougeScorer(["rougeL"]).score(*reversed(pair))["rougeL"].fmeasure
    assert RougeL()(*pair) == expected == pytest.approx(4 / 7)


@pytest.mark.parametrize(
    ("generated", "expected", "score"),
    [
        ("\u041a\u043e\u0442 \u0441\u043f\u0438\u0442", "\u043a\u043e\u0442", 2 / 3),
        ("\u7ea2\u8272\u6905\u5b50\u3002", "\u84dd\u8272\u6905\u5b50", 3 / 4),
        ("\u0915\u093f\u0924\u093e\u092c \u0939\u0948", "\u0915\u093f\u0924\u093e\u092c", 2 / 3),
        ("caf\u00e9", "caf\u00e8", 0),
        ("\u2713", "\u2713", 1),
        ("", "chair", 0),
        ("red chair", ["a lamp", "red chair"], 1),
    ],
)
def test_rouge_reads_any_script_and_takes_the_nearest_reference(generated, expected, score):
    assert RougeL()(generated, expected) == pytest.approx(score)


def sample(row, **column_map):
    return mmdata.vqa_dataset(bytes_transform, source=[{"input": "q", **row}], column_map=column_map)[0]


@pytest.mark.parametrize(
    ("row", "column_map"),
    [
        ({"output": "b", "answers": ["a", "a", "b"]}, {}),
        ({"answers": ["a", "b", "", "", "", "b"]}, {"output": "answers"}),
        ({"output": [{"answer": "b"}, {"answer": "a"}]}, {"answers": "output"}),
        ({"output": '["a", "b", "b"]'}, {"answers": "output"}),
        ({"output": "b"}, {"answers": "output"}),
    ],
)
def test_a_row_with_references_trains_on_one_answer(row, column_map):
    assert sample(row, **column_map) == sample({"output": "b"})


@pytest.mark.parametrize("cell", [[], [" "], ["a", None]])
def test_a_list_without_an_answer_is_refused(cell):
    with pytest.raises(DataError) as caught:
        sample({"answers": cell}, output="answers")
    assert (caught.value.row, caught.value.column) == (0, "answers")
