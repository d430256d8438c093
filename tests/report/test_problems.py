import json
import shutil

import pytest
import torch
from PIL import Image

import mmdata
from mmdata.config.config import load_config
from mmdata.config.stores.preparing import prepare_config
from tests.report.support import Shake, pair
from tests.samples import COLUMN_MAP, bytes_transform, strip, write_jsonl, write_ply

FILTER = {"_component_": "tests.report.support.wanted_rows"}


def write_lines(path, lines):
    path.write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines))
    return path


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "cut.png").write_bytes(b"no picture")
    Image.new("RGB", (4, 4)).save(tmp_path / "fine.png")
    lines = [
        pair("q0", image="fine.png"),
        '{"input": "q1", "output": ',
        pair("q2", image="lost.png"),
        pair("q3", None),
        "[4]",
        pair("q5", image="gone.png"),
        pair("q6", image="cut.png"),
        pair("q7", "half \ud83d"),
        "{nonsense}",
        pair("q9"),
    ]
    return write_lines(tmp_path / "rows.jsonl", lines)


def test_every_bad_row_is_listed_under_its_code(inspect, faulty):
    outcome = inspect(faulty, "--json")
    assert outcome.status == 1
    assert outcome.remarks("problems") == {
        "bad_json": [(1, None, None), (8, None, None)],
        "missing_file": [(2, "image", "lost.png"), (5, "image", "gone.png")],
        "null_cell": [(3, "output", None)],
        "not_an_object": [(4, None, None)],
        "unknown_image_format": [(6, "image", "cut.png")],
        "bad_text": [(7, None, None)],
    }
    assert [group["cause"] for group in outcome.json["problems"][:2]] == [
        "not valid JSON",
        "there is no such file",
    ]
    assert {each["data_file"] for group in outcome.json["problems"] for each in group["rows"]} == {
        str(faulty)
    }
    (split,) = outcome.json["splits"]
    assert (split["rows"], split["checked"], split["bad"], split["images"]["count"]) == (10, 10, 8, 1)


def test_rows_are_grouped_by_their_code_whatever_their_errors_say(inspect, write_config, tmp_path):
    questions = [
        "fine",
        "odd: one wording",
        "odd: quite another",
        "rare: one wording",
        ": no code of its own",
    ]
    rows = write_jsonl(tmp_path / "rows.jsonl", map(pair, questions))
    config = write_config(rows, transform={"_component_": "tests.report.support.RefusesWithCode"})
    assert inspect(config, "--json").remarks("problems") == {
        "odd": [(1, None, None), (2, None, None)],
        "rare": [(3, None, None)],
        "tokenizing_failed": [(4, None, None)],
    }
    lines = inspect(config).out.splitlines()
    start = lines.index("Problem: odd (2 rows)")
    assert lines[start + 2 : start + 4] == ["    row 1: one wording", "    row 2: quite another"]


def test_damaged_bytes_spoil_only_their_own_line(inspect, tmp_path):
    line = '{"input": "é", "output": "%d"}\n'.encode()
    lines = [line % 0, (line % 1).replace(b"\xa9", b""), line % 2, b"\xff\xfe\n", line % 4]
    (tmp_path / "rows.jsonl").write_bytes(b"".join(lines))
    outcome = inspect("rows.jsonl", "--json")
    assert outcome.remarks("problems") == {"bad_encoding": [(1, None, None), (3, None, None)]}
    assert [each["row"] for each in outcome.json["splits"][0]["examples"]] == [0, 2, 4]


def test_the_terminal_names_row_column_and_file(inspect, faulty):
    lines = inspect(faulty).out.splitlines()
    start = lines.index("Problem: there is no such file (2 rows)")
    assert lines[start + 1 : start + 4] == [
        "  in rows.jsonl",
        "    row 2, column 'image', file lost.png",
        "    row 5, column 'image', file gone.png",
    ]
    assert lines[-1] == "8 bad rows among 10. Tokens were not checked. Rows count from 0."


def test_the_bad_rows_are_those_that_a_builder_skips_and_the_rest_can_be_stored(
    inspect, faulty, tiny_vlm, vlm_transform, tmp_path
):
    report = inspect(faulty, "--model", tiny_vlm, "--json").json
    with pytest.warns(UserWarning, match="skipped"):
        dataset = mmdata.instruct_dataset(vlm_transform, source=faulty, on_error="skip")
    listed = sorted((each["row"], each["reason"]) for group in report["problems"] for each in group["rows"])
    assert listed == [(error.row, error.reason) for error in dataset.skipped]
    store = mmdata.prepare(dataset, tmp_path / "store")
    assert (
        mmdata.Collator(vlm_transform)(list(store))["attention_mask"].sum()
        == report["splits"][0]["tokens"]["total"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"on_error": "skip"},
        {"filter_fn": FILTER},
        {"streaming": True},
        {"streaming": True, "filter_fn": FILTER},
    ],
    ids=str,
)
def test_no_option_of_a_builder_hides_a_bad_row(inspect, write_config, tmp_path, options):
    rows = write_lines(tmp_path / "rows.jsonl", [pair("q"), "{", pair("unwanted"), pair("q", ""), "}"])
    outcome = inspect(write_config(rows, options, store="store"), "--json")
    assert outcome.status == 1
    assert outcome.remarks("problems") == {
        "bad_json": [(1, None, None), (4, None, None)],
        "empty_cell": [(3, "output", None)],
    }
    split = outcome.json["splits"][0]
    assert split["rows"] == split["checked"] == (4 if "filter_fn" in options else 5)


def test_builders_refuse_bad_lines_again_afterwards(inspect, faulty, lm_transform):
    inspect(faulty)
    with pytest.raises(mmdata.DataError, match=r"row 1, .*not valid JSON"):
        mmdata.instruct_dataset(lm_transform, source=faulty)


def test_rows_of_a_mix_are_named_in_their_own_files(inspect, write_config, tmp_path):
    first = write_lines(tmp_path / "first.jsonl", [pair("a"), pair("b", image="lost.png")])
    (second := tmp_path / "second.csv").write_text("input,output\nc,d\ne,f,surplus\ng,h\n")
    options = {"_component_": "tests.report.support.mix_of", "other": str(second)}
    report = inspect(write_config(first, options), "--json").json
    places = [(each["data_file"], each["row"]) for group in report["problems"] for each in group["rows"]]
    assert places == [(str(first), 1), (str(second), 1)]
    assert report["splits"][0]["rows"] == 5


def test_a_builder_that_reads_rows_itself_still_names_its_first_bad_one(inspect, write_config, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [pair("q"), pair("q", image="lost.png")])
    outcome = inspect(write_config(rows, {"_component_": "tests.report.support.packs_of"}), "--json")
    assert outcome.remarks("problems") == {"missing_file": [(1, "image", "lost.png")]}
    assert "stopped at the first bad one" in outcome.json["notes"][0]


def test_what_only_a_store_a_pack_or_user_code_would_refuse_is_found(inspect, write_config, tmp_path):
    rows = write_jsonl(
        tmp_path / "rows.jsonl", map(pair, ["fine", "crash", "unstorable", "x" * 20, "chatty"])
    )
    config = write_config(rows, {"packed": True}, store="store")
    outcome = inspect(config, "transform.max_seq_len=16", "--json")
    assert outcome.remarks("problems") == {
        "exception": [(1, None, None)],
        "not_storable": [(2, None, None)],
        "too_long_for_pack": [(3, None, None)],
    }
    assert "a line from the user's code" in outcome.err
    assert not (tmp_path / "store").exists()


def test_what_only_the_collator_would_refuse_is_found_with_its_mesh(inspect, write_config, tmp_path):
    points = torch.eye(3)
    meshes = {
        "fine": mmdata.Mesh(points, point_data={"heat": torch.ones(3)}),
        "bare": mmdata.Mesh(points),
        "wide": mmdata.Mesh(points, point_data={"heat": torch.ones(3, 2)}),
        "nan": mmdata.Mesh(points, point_data={"heat": torch.tensor([1, torch.nan, 2])}),
        "huge": mmdata.Mesh(points.double() * 1e60, point_data={"heat": torch.ones(3)}),
    }
    for name, mesh in meshes.items():
        mesh.save(tmp_path / name)
    rows = write_jsonl(tmp_path / "rows.jsonl", [pair("q", mesh=name) for name in meshes])
    config = write_config(rows, mesh_encoder={"fields": ["heat"]})
    assert inspect(config, "--json").remarks("problems") == {
        "missing_field": [(1, "mesh", "bare")],
        "bad_field": [(2, "mesh", "wide")],
        "non_finite_field": [(3, "mesh", "nan")],
        "non_finite_points": [(4, "mesh", "huge")],
    }

    outcome = inspect(config, "mesh_encoder.fields=[]", "--json")
    assert outcome.remarks("warnings") == {"non_finite_mesh": [(3, "mesh", "nan")]}
    assert outcome.json["splits"][0]["meshes"]["fields"]["point_data.heat"] == {
        "meshes": 3, "min": 1, "max": 2, "non_finite": 1,
    }  # fmt: skip
    assert inspect(config, "mesh_encoder=null", "--json").json["splits"][0]["bad"] == 5


def test_a_mesh_that_its_transform_refuses_is_named(inspect, write_config, tmp_path):
    mmdata.Mesh(torch.tensor([[0.0, 0, 0], [torch.inf, 0, 0]])).save(tmp_path / "endless")
    rows = write_jsonl(tmp_path / "rows.jsonl", [pair("q"), pair("q", mesh="endless")])
    config = write_config(rows, {"mesh_transform": {"_component_": "mmdata.transforms.Normalize"}})
    assert inspect(config, "--json").remarks("problems") == {
        "mesh_transform_failed": [(1, "mesh", "endless")]
    }


def test_duplicates_and_leaks_are_found_by_content_and_only_warn(inspect, write_config, tmp_path):
    picture = Image.effect_noise((8, 8), 50).convert("RGB")
    picture.save(tmp_path / "a.png")
    picture.save(tmp_path / "copy.bmp")
    picture.rotate(90).save(tmp_path / "other.png")
    write_ply(tmp_path / "a.ply", strip(2))
    write_ply(tmp_path / "other.ply", strip(3))
    mmdata.read_mesh(tmp_path / "a.ply").save(tmp_path / "converted")
    train = [
        pair("q", image="a.png", id=0),
        pair("q", image="copy.bmp", id=1),
        pair("q", mesh="a.ply"),
        pair("text"),
        pair("untrained"),
    ]
    test = [
        pair("q", image="other.png", mesh="other.ply"),
        pair("r", image="copy.bmp", mesh="converted"),
        pair("text"),
    ]
    held_out = {
        "_component_": "mmdata.instruct_dataset",
        "source": str(write_jsonl(tmp_path / "test.jsonl", test)),
    }
    outcome = inspect(
        write_config(write_jsonl(tmp_path / "train.jsonl", train), eval_dataset=held_out), "--json"
    )
    assert outcome.status == 0
    assert outcome.remarks("warnings") == {
        "duplicate_row": [(1, None, None)],
        "untrained_sample": [(4, None, None)],
        "leaked_image": [(1, None, "copy.bmp")],
        "leaked_mesh": [(1, None, "converted")],
        "leaked_row": [(2, None, None)],
    }
    assert (
        outcome.json["warnings"][3]["rows"][0]["reason"]
        == "the same mesh as in training row 2 of train.jsonl"
    )


def test_equal_answers_of_a_pair_warn(inspect, tmp_path):
    rows = [{"prompt": "q", "chosen": "a", "rejected": answer} for answer in "ba"]
    outcome = inspect(write_jsonl(tmp_path / "pairs.jsonl", rows), "--json")
    assert outcome.remarks("warnings") == {"equal_answers": [(1, None, None)]}


def test_an_empty_message_warns(inspect, tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": a}]} for a in "a "
    ]
    outcome = inspect(write_jsonl(tmp_path / "chats.jsonl", rows), "--json")
    assert outcome.remarks("warnings") == {"empty_message": [(1, None, None)]}


def test_a_limit_says_that_it_saw_only_a_part(inspect, faulty):
    outcome = inspect(faulty, "--limit", 1, "--json")
    assert (outcome.status, outcome.json["partial"]) == (0, True)
    text = inspect(faulty, "--limit", 1).out
    assert "the first 1 of 10" in text
    assert "only a part of the rows" in text
    assert not inspect(faulty, "--limit", 10, "--json").json["partial"]


@pytest.mark.parametrize(
    ("name", "text", "code", "reason"),
    [
        ("absent.jsonl", None, "missing_source", "there is no such data file, config or store"),
        ("empty.jsonl", "", "bad_source", "there are no rows"),
        ("broken.jsonl", "{a}\n{b}\n", "bad_json", "not valid JSON"),
        ("list.json", '[{"input": "q"},\n oops]', "bad_json", "not valid JSON at line 2"),
        ("odd.jsonl", '{"a": 1, "b": 2}', "unknown_layout", "the layout is not recognised"),
        ("notes.docx", "x", "bad_source", "unknown kind of data file"),
        ("config.yaml", "model: m\ndatset: {}", "bad_config", "unknown config key 'datset'"),
    ],
)
def test_a_source_that_cannot_be_read_is_a_problem_in_json_too(inspect, tmp_path, name, text, code, reason):
    if text is not None:
        (tmp_path / name).write_text(text)
    outcome = inspect(name, "--json", "--html", "page.html")
    (remark,) = outcome.json["problems"][0]["rows"]
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    assert outcome.json["problems"][0]["code"] == code
    assert remark["reason"].startswith(reason)
    assert remark["data_file"].endswith(name)
    assert "No row could be checked." in (tmp_path / "page.html").read_text()


def test_a_split_that_cannot_be_opened_does_not_stop_the_other(inspect, write_config, tmp_path):
    rows = write_jsonl(tmp_path / "test.jsonl", [pair("q", "")])
    config = write_config(
        "lost.jsonl", eval_dataset={"_component_": "mmdata.instruct_dataset", "source": str(rows)}
    )
    assert list(inspect(config, "--json").remarks("problems")) == [
        "missing_source",
        "empty_cell",
    ]


def test_a_store_that_needs_the_users_code_points_to_its_config(inspect, rows_file, tmp_path):
    options = {"source": rows_file, "column_map": COLUMN_MAP, "mesh_transform": Shake()}
    mmdata.prepare(mmdata.instruct_dataset(bytes_transform, **options), tmp_path / "store")
    (problem,) = inspect("store", "--json").json["problems"]
    assert [each["reason"].rpartition(": ")[2] for each in problem["rows"]] == ["inspect its config"]


def test_a_store_with_one_changed_token_is_a_problem(inspect, write_config, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [pair("a question of some length")])
    config = load_config(write_config(rows, store="store"), to_train=False)
    prepare_config(config)
    assert inspect("store").status == 0
    values = next(tmp_path.glob("store/shards/*/columns/int32/values.memmap"))
    values.write_bytes(b"b" + values.read_bytes()[1:])
    assert list(inspect("store", "--json").remarks("problems")) == ["bad_store"]
    shutil.rmtree(tmp_path / "store" / "shards")
    assert list(inspect("store", "--json").remarks("problems")) == ["missing_shard"]
    (tmp_path / "store" / "manifest.json").write_text("{")
    assert list(inspect("store", "--json").remarks("problems")) == ["bad_store"]
