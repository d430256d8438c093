import base64
import datetime
import fcntl
import io
import json
import shutil

import datasets
import pytest
from PIL import Image

import mmdata
from tests.families.vision_families import save
from tests.runs.support import make_config, save_byte_model, section, write_run
from tests.samples import RED, write_jsonl, write_rows_with_media

QUESTIONS = ["Why?", "How so?", "When was it?", "Who?", "Where to?"]
SAMPLED = {"_component_": "mmdata.transforms.SamplePoints", "n": 7}


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def generated(file):
    return [row["generated"] for row in lines(file)]


def turn(role, content):
    return {"role": role, "content": content}


def set_dataset(run, dataset):
    record = json.loads((file := run / "final" / "run.json").read_text())
    record["config"]["dataset"] = dataset
    file.write_text(json.dumps(record))


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "data").mkdir()
    rows_file = write_jsonl(folder / "data" / "train.jsonl", [{"q": "Q", "a": "A"}])
    dataset = section(rows_file, column_map={"input": "q", "output": "a"}, split="train[:1]", on_error="skip")
    base = save_byte_model(folder / "base")
    write_run(make_config(base, rows_file, dataset=dataset, mesh_encoder=None, max_new_tokens=6))
    return folder / "run"


@pytest.fixture(scope="module")
def loaded(text_run):
    return mmdata.load_run(text_run)


@pytest.fixture(scope="module")
def vision_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    rows_file = write_rows_with_media(folder / "data")
    flip = {"_component_": "torchvision.transforms.v2.RandomInvert", "p": 1.0}
    keys = {"mesh_transform": SAMPLED, "new_system_prompt": "Be brief.", "image_transform": flip}
    dataset = section(rows_file, image_dir=str(rows_file.parent), **keys)
    write_run(make_config(save("smolvlm", folder / "base", stock=False), rows_file, dataset=dataset))
    return folder / "run"


@pytest.fixture
def questions(tmp_path):
    return write_jsonl(tmp_path / "new.jsonl", [{"id": n, "q": text} for n, text in enumerate(QUESTIONS)])


def test_answers_equal_those_of_eval(command, vision_run, rows_file, tmp_path):
    assert command("eval", vision_run, f"eval_dataset.source={rows_file}", "--output", tmp_path) == 0
    expected = generated(tmp_path / "predictions.jsonl")
    assert len(set(expected)) > 2
    unlabelled = [{key: cell for key, cell in row.items() if key != "answer"} for row in lines(rows_file)]
    # Under a name that only the folder of these rows has.
    (rows_file.parent / "red.png").rename(rows_file.parent / "new.png")
    unlabelled[0]["picture"], unlabelled[4]["picture"][1] = "new.png", "new.png"
    new = write_jsonl(rows_file.with_name("new.jsonl"), unlabelled)
    assert command("predict", vision_run, new, "--output", tmp_path / "a.jsonl", "--batch-size", 2) == 0
    assert lines(tmp_path / "a.jsonl") == [
        row | {"generated": answer} for row, answer in zip(unlabelled, expected, strict=True)
    ]
    # These have their answers, and red.png is now only in the run's image_dir.
    assert command("predict", vision_run, rows_file, "--output", tmp_path / "b.jsonl") == 0
    assert generated(tmp_path / "b.jsonl") == expected


def test_cells_that_json_lacks_are_kept(command, vision_run, tmp_path):
    cells = {"question": "Q", "picture": Image.new("RGB", (4, 2), RED), "on": datetime.date(2020, 1, 2)}
    datasets.Dataset.from_list([cells | {"x": float("nan"), "raw": b"\0"}]).to_parquet(
        tmp_path / "new.parquet"
    )
    words = [tmp_path / "new.parquet", "dataset.column_map.mesh=null", "--output", tmp_path / "a.jsonl"]
    assert command("predict", vision_run, *words) == command("predict", vision_run, *words) == 0
    (row,) = lines(tmp_path / "a.jsonl")
    image = Image.open(io.BytesIO(base64.b64decode(row["picture"].partition(",")[2])))
    assert (image.tobytes(), row["on"], row["x"], row["raw"]) == (
        bytes(RED * 8),
        "2020-01-02",
        None,
        "data:;base64,AA==",
    )


ALPACA = mmdata.AlpacaToMessages()({"instruction": "Why?", "output": "A"})["messages"][0].text_content
ASKED = [turn("user", "Why?")]
LONGER = [*ASKED, turn("assistant", "So."), turn("user", "And?")]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
OPENAI = "chat_dataset, conversation_column: messages, conversation_style: openai"


@pytest.mark.parametrize(
    ("builder", "rows", "prompts"),
    [
        (
            "instruct_dataset",
            [{"input": "Why?", "output": cell} for cell in ("So.", "", None, [1])],
            ["Why?"] * 4,
        ),
        ("alpaca_dataset", [{"instruction": "Why?"}], [ALPACA]),
        ("science_qa_dataset", [{"question": "Why?", "choices": ["x"]}], ["Why?\nA. x"]),
        (
            "the_cauldron_dataset",
            [{"texts": [{"user": "Why?", "assistant": "So."}, {"user": "And?"}]}],
            [LONGER],
        ),
        ("multimodal_chat_dataset", [{"conversations": [{"from": "human", "value": "Why?"}]}], ["Why?"]),
        (
            OPENAI,
            [
                {"messages": LONGER},
                {"messages": LONGER[:2], "label": False},
                {"messages": [*ASKED, turn("assistant", None)]},
                {"messages": ASKED, "tools": TOOLS},
            ],
            [LONGER, "Why?", "Why?", {"messages": ASKED, "tools": TOOLS}],
        ),
        (
            "preference_dataset",
            [{"prompt": "Why?"}, {"prompt": LONGER, "chosen": "A", "rejected": "B"}, {"chosen": LONGER[:2]}],
            ["Why?", LONGER, "Why?"],
        ),
    ],
)
def test_each_layout_gives_its_prompt(command, text_run, loaded, tmp_path, builder, rows, prompts):
    file, override = write_jsonl(tmp_path / "new.jsonl", rows), f"dataset={{_component_: mmdata.{builder}}}"
    assert command("predict", text_run, file, override, "--output", tmp_path / "a.jsonl") == 0
    expected = zip(rows, loaded.generate(prompts), strict=True)
    assert lines(tmp_path / "a.jsonl") == [row | {"generated": answer} for row, answer in expected]


def test_the_prompts_of_these_tests_have_different_answers(loaded):
    assert len(set(loaded.generate([*QUESTIONS, ALPACA, LONGER, {"messages": ASKED, "tools": TOOLS}]))) == 8


def test_a_csv_is_answered_with_the_given_settings(command, text_run, loaded, tmp_path):
    (tmp_path / "new.csv").write_text("generated;Q\n007;Why?\n")
    words = ["predict", text_run, tmp_path / "new.csv", "--output", tmp_path / "a.jsonl"]
    assert command(*words) == 1
    assert command(*words, "--column", "reply", "--num-beams", 3, "--max-new-tokens", 4) == 0
    reply = loaded.ask("Why?", num_beams=3, max_new_tokens=4)
    assert lines(tmp_path / "a.jsonl") == [{"generated": "007", "Q": "Why?", "reply": reply}]


@pytest.mark.parametrize(("n_lines", "n_bytes"), [(0, 9), (2, 0), (2, 9), (5, 0)])
def test_it_goes_on_where_it_stopped(command, text_run, questions, tmp_path, n_lines, n_bytes):
    words = ["predict", text_run, questions, "--output", output := tmp_path / "a.jsonl"]
    assert command(*words) == 0
    # Answers that the model would not give show that their rows were not answered again.
    whole = [row | {"generated": "kept"} if n < n_lines else row for n, row in enumerate(lines(output))]
    texts = write_jsonl(output, whole).read_text().splitlines(keepends=True)
    output.write_text("".join(texts[:n_lines]) + "".join(texts[n_lines:])[:n_bytes])
    assert command(*words, "--batch-size", 2) == 0
    assert lines(output) == whole


def test_an_output_of_something_else_is_left_alone(command, text_run, questions, tmp_path, capsys):
    def refuses(reason, run, rows, *words, output=tmp_path / "a.jsonl"):
        before = output.read_bytes()
        assert command("predict", run, rows, *words, "--output", output) == 1
        assert reason in capsys.readouterr().err
        assert output.read_bytes() == before

    assert command("predict", text_run, questions, "--output", tmp_path / "a.jsonl") == 0
    refuses("max_new_tokens", text_run, questions, "--max-new-tokens", 2)
    refuses("num_beams", text_run, questions, "--num-beams", 2)
    refuses("dataset section", text_run, questions, "dataset.new_system_prompt=Hi")
    refuses("line 1", text_run, write_jsonl(tmp_path / "other.jsonl", lines(questions)[1:]))
    refuses("line 3", text_run, write_jsonl(tmp_path / "other.jsonl", lines(questions)[:2]))
    refuses("folder of rows", text_run, shutil.copy(questions, text_run.parent))
    refuses("ROWS", text_run, questions, output=questions)
    refuses("no record", text_run, questions, output=tmp_path / "other.jsonl")
    other = shutil.copytree(text_run, tmp_path / "other")
    set_dataset(other, section(questions, column_map={"input": "q", "output": "a"}))
    refuses("another run", other, questions)
    with (tmp_path / "a.jsonl").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        refuses("another predict", text_run, questions)


@pytest.mark.parametrize(
    ("last", "words", "reason"),
    [
        ({"id": 1}, [], "There are: 'id'\n"),
        ({"q": " "}, [], "row 1, column 'q'"),
        ({"q": "Q", "image": "absent.png"}, [], "absent.png"),
        ({"q": "Q"}, ["dataset.column_map.input=query"], "column 'query'"),
        ({"q": "Q"}, ["training.seed=1"], "cannot change"),
        ({"q": "Q"}, ["--section", "dataset.1"], "no section"),
        ({"q": "Q"}, ["dataset={_component_: mmdata.text_completion_dataset, column: q}"], "another builder"),
    ],
)
def test_mistakes_are_found_before_the_model_loads(command, text_run, tmp_path, capsys, last, words, reason):
    rows = write_jsonl(tmp_path / "new.jsonl", [{"q": "Q"}, last])
    options = ["--output", tmp_path / "a.jsonl", "--base-model", tmp_path / "absent"]
    assert command("predict", text_run, rows, *words, *options) == 1
    assert reason in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [rows]


def shouting_dataset(transform, *, source):
    def to_messages(row):
        return {
            "messages": [
                mmdata.Message("user", row["q"].upper()),
                mmdata.Message("assistant", row.get("a", "")),
            ]
        }

    return mmdata.SFTDataset(source=source, message_transform=to_messages, model_transform=transform)


def test_a_builder_of_ones_own_needs_trust(command, text_run, loaded, questions, tmp_path, capsys):
    run = shutil.copytree(text_run, tmp_path / "run")
    set_dataset(run, {"_component_": f"{__name__}.shouting_dataset", "source": "gone.jsonl"})
    assert command("predict", run, questions, "--output", tmp_path / "a.jsonl") == 1
    assert "--trust-code" in capsys.readouterr().err
    assert command("predict", run, questions, "--output", tmp_path / "a.jsonl", "--trust-code") == 0
    assert generated(tmp_path / "a.jsonl") == loaded.generate(map(str.upper, QUESTIONS))


def test_the_first_section_that_fits_is_used(command, text_run, loaded, questions, tmp_path):
    run = shutil.copytree(text_run, tmp_path / "run")
    record = json.loads((file := run / "final" / "run.json").read_text())
    fitting = record["config"]["dataset"] | {"weight": 2}
    record["config"] |= {
        "dataset": {"_component_": "mmdata.PreparedDataset", "path": "gone"},
        "eval_dataset": fitting,
    }
    file.write_text(json.dumps(record))
    assert command("predict", run, questions, "--output", tmp_path / "a.jsonl", "--section", "dataset") == 1
    assert command("predict", run, questions, "--output", tmp_path / "a.jsonl") == 0
    assert generated(tmp_path / "a.jsonl") == loaded.generate(QUESTIONS)


def test_of_a_mix_the_section_for_meshes_is_used_unless_they_differ(command, vision_run, tmp_path, capsys):
    run = shutil.copytree(vision_run, tmp_path / "run")
    meshes = json.loads((run / "final" / "run.json").read_text())["config"]["dataset"]
    text = {key: value for key, value in meshes.items() if key != "mesh_transform"}
    rows = write_rows_with_media(tmp_path / "new")
    assert command("predict", run, rows, "--output", tmp_path / "alone.jsonl") == 0
    set_dataset(run, [text, meshes])
    assert command("predict", run, rows, "--output", tmp_path / "mix.jsonl") == 0
    assert generated(tmp_path / "mix.jsonl") == generated(tmp_path / "alone.jsonl")
    set_dataset(run, [text | {"new_system_prompt": "Chat."}, meshes])
    assert command("predict", run, rows, "--output", tmp_path / "other.jsonl") == 1
    assert "dataset.1 and dataset.0 both fit" in capsys.readouterr().err
