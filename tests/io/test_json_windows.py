"""A JSON list is indexed a window at a time. No window's size may change a row or an error."""

import json
import tracemalloc

import pytest

from mmdata import DataError
from mmdata.io.rows import json_files
from mmdata.io.rows.json_files import JsonTable

ROWS = [{"a": 'é], {"'}, {}, {"a": [[1], {"b": -1.5e3}], "c": "x" * 90}, {"d": None}, {"a": 12345}]
TEXT = json.dumps(ROWS, indent=1, ensure_ascii=False)
WINDOWS = [*range(1, 70), 1 << 20]


@pytest.fixture
def table(tmp_path, monkeypatch):
    def table(text, window, **options):
        monkeypatch.setattr(json_files, "_WINDOW_BYTES", window)
        (tmp_path / "rows.json").write_text(text, encoding="utf-8")
        return JsonTable(tmp_path / "rows.json", "rows.json", **options)

    return table


@pytest.mark.parametrize("text", [TEXT, json.dumps(ROWS, separators=",:"), f"\ufeff \n{TEXT}{' ' * 99}"])
def test_rows_are_the_same_in_any_window(table, text):
    for window in WINDOWS:
        rows = table(text, window)
        assert ([rows[at] for at in range(len(rows))], rows.column_names) == (ROWS, ["a", "c", "d"])


def test_number_at_a_windows_end_stays_one_row(table):
    for window in WINDOWS:
        rows = table("[123456, {}, 1.5e10, -70, {},]", window, allow_bad_rows=True)
        assert list(rows.raw_rows(range(len(rows)))) == [b"123456", b"{}", b"1.5e10", b"-70", b"{}"]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('[{},\n{},\n {"é": 1} {},\n{}, {}]', "line 3, character 11"),
        ('[{},\n{},\n{"a": ', "line 3, character 7"),
        ("[{}, {},\n{}]\n[{}, {}, {}]", "line 2, character 4"),
        ("[{}, {},, {}, {}]", "line 1, character 9"),
        ('[{}, {}, {"a": 1, "a": 2} {}]', "row 2"),
    ],
)
def test_fault_keeps_its_place_in_any_window(table, text, place):
    for window in WINDOWS:
        with pytest.raises(DataError, match=f"{place}:"):
            table(text, window)


def test_list_is_never_in_memory_whole(tmp_path):
    file = tmp_path / "rows.json"
    file.write_text(json.dumps([{"text": "x" * 4000}] * 6000))
    tracemalloc.start()
    try:
        assert len(JsonTable(file, "rows.json")) == 6000
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 2
    finally:
        tracemalloc.stop()
