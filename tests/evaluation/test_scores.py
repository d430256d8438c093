import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdata.evaluation.scores import is_exact_match, is_vqa_match
from mmdata.evaluation.shuffling import MediaShuffle


@pytest.mark.parametrize(
    "pair",
    [
        *[("The red cube.", "red cube"), ("Two", "2"), ("none", "0"), ("1,000", "1000"), ("Don't", "dont")],
        *[("(B)", "b."), ("T-shirt", "t shirt"), ("a cat", "Cat!"), ("\N{MINUS SIGN}3", "-3"), ("3.", "3")],
        *[
            ("STRASSE", "stra\u00dfe"),
            ("cafe\u0301", "caf\u00e9"),
            ("\u662f\u3002", "\u662f"),
            ("red,\nblue", "red blue"),
        ],
    ],
)
def test_spelling_does_not_count_in_vqa_accuracy(pair):
    assert is_vqa_match(*pair)
    assert not is_exact_match(*pair)


@pytest.mark.parametrize(
    "pair",
    [
        *[
            ("-3", "3"),
            ("1.5", "15"),
            ("1,5", "15"),
            (".5", "5"),
            ("1/2", "1 2"),
            ("1e-3", "1e3"),
            ("<5", ">5"),
        ],
        *[
            ("A", ""),
            ("A", "the"),
            ("Answer: A", "Answer:"),
            ("A, C", "C"),
            ("?", "!"),
            ("C++", "C"),
            ("5%", "5"),
        ],
    ],
)
def test_values_and_choices_count_in_vqa_accuracy(pair):
    assert not is_vqa_match(*pair)


def test_exact_match_forgives_only_outer_white_space():
    assert (is_exact_match(" a b\n", "a b"), is_exact_match("a  b", "a b")) == (True, False)


@given(st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=6), st.integers(0, 9))
def test_a_shuffle_changes_each_medium_that_it_can(rows, seed):
    shuffle = MediaShuffle()
    for row, media in enumerate(rows):
        for position, item in enumerate(media):
            shuffle.add((row, position), "image", [item])
    distinct, donors = {item for media in rows for item in media}, shuffle.donors(seed)
    assert donors == shuffle.donors(seed)
    assert list(donors) == [row for row, media in enumerate(rows) if media and len(distinct) > 1]
    for row, places in donors.items():
        given_media = [rows[other][at] for other, at in places.values()]
        assert all(new != old for new, old in zip(given_media, rows[row], strict=True))
        assert set(rows[row]) == distinct or set(rows[row]).isdisjoint(given_media)
